"""Reading one tool's definition, however badly it is written."""

from collections.abc import Iterator
from typing import Any

from msgspec import DecodeError, Raw

from mcpgw.catalog.listing import Tool
from mcpgw.catalog.mend import mend
from mcpgw.catalog.schema import member, target
from mcpgw.catalog.signature import signature, summarize
from mcpgw.protocol import wire


def read_tool(name: str, definition: Raw) -> Tool:
    try:
        fields = wire.plain(definition)
        schema = member(fields, "inputSchema", dict)
        properties = member(schema, "properties", dict)
        return Tool(
            name=name,
            summary=summarize(member(fields, "description", str) or member(fields, "title", str)),
            signature=signature(schema),
            read_only=member(fields, "annotations", dict).get("readOnlyHint") is True,
            parameters=tuple(properties),
            required=tuple(key for key in member(schema, "required", list) if _must_be_sent(key, properties)),
            containers=tuple(key for key, value in properties.items() if _wants_container(schema, value)),
            flaw=next(iter(mend(fields)), ""),  # last, since it changes `fields`
            definition=definition,
        )
    except (DecodeError, RecursionError):
        plain = Raw(wire.encode({"name": name, "inputSchema": {"type": "object"}}))
        return Tool(name, "", "", False, (), (), (), "its definition cannot be read", plain)


def _must_be_sent(key: object, properties: dict[str, Any]) -> bool:
    """Some generators call a parameter with a default required. The server can judge those."""
    return isinstance(key, str) and not (isinstance(properties.get(key), dict) and "default" in properties[key])


def _wants_container(root: dict[str, Any], schema: Any) -> bool:
    types = set(_types(root, schema, 4)) - {"null"}
    return bool(types & {"object", "array"}) and not types & {"string", "any"}


def _types(root: dict[str, Any], schema: Any, hops: int) -> Iterator[str]:
    if not isinstance(schema, dict) or hops == 0:
        yield "any"
    elif "type" in schema:
        yield from map(str, member(schema, "type", list) or [schema["type"]])
    elif "$ref" in schema:
        yield from _types(root, target(root, schema["$ref"]), hops - 1)
    elif branches := [branch for key in ("anyOf", "oneOf", "allOf") for branch in member(schema, key, list)]:
        for branch in branches[:16]:
            yield from _types(root, branch, hops - 1)
    else:
        yield "object" if "properties" in schema else "array" if "items" in schema else "any"
