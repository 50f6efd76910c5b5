"""What search reads of the catalog: as it is sent to a child process, and as texts."""

from collections.abc import Iterator

from msgspec import DecodeError, Struct, json

from mcpgw.catalog.schema import member

FIELD_CHARS = 10_000  # of one field of one tool; the rest is not searched
SCHEMA_NODES = 500


class Shelf(Struct, array_like=True):
    """One server's tools."""

    name: str
    description: str
    tools: list[tuple[str, str, bytes]]  # the name, the summary and the definition


class Document(Struct):
    name: str
    title: str
    summary: str
    description: str
    server: str
    server_description: str
    parameters: str  # their names, and the values of enums
    parameter_descriptions: str


def documents(shelf: Shelf) -> Iterator[Document]:
    for name, summary, definition in shelf.tools:
        try:
            tool = json.decode(definition)
        except (DecodeError, UnicodeDecodeError, RecursionError):  # such as a number too large: it is still callable
            tool = {"description": summary}
        names: list[str] = []
        descriptions: list[str] = []
        nodes = [tool.get("inputSchema")]
        for _, node in zip(range(SCHEMA_NODES), nodes, strict=False):  # breadth first: the list grows as it is read
            properties = member(node, "properties", dict)
            names += [*properties, *(value for value in member(node, "enum", list) if isinstance(value, str))]
            descriptions.append(member(node, "description", str))
            nodes += [*properties.values(), *member(node, "$defs", dict).values()]
            nodes += [branch for key in ("anyOf", "oneOf", "allOf") for branch in member(node, key, list)]
            if items := member(node, "items", dict):
                nodes.append(items)
        title = member(tool, "title", str) or member(tool.get("annotations"), "title", str)
        texts = [title, summary, member(tool, "description", str), shelf.name, shelf.description]
        yield Document(name, *(text[:FIELD_CHARS] for text in [*texts, " ".join(names), " ".join(descriptions)]))
