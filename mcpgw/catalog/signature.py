"""A tool in a few tokens: the first sentence of its description, and its parameters on one line."""

import re
from typing import Any

import msgspec

from mcpgw.catalog.schema import Schema, member, target

SUMMARY_CHARS = 110
OPTIONAL_CHARS = 70  # optional parameters are shown while the line is shorter than this
REQUIRED_CHARS = 600
ENUM_CHARS = 90
DEPTH = 2  # objects within objects
HOPS = 8  # references and unions followed for one value


_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!^\d)[.!?](?= [^a-z]|$)|[。！？।]")
_PARAGRAPH_END = re.compile(r"\n\s*\n|\n\s*(?:[-*•] |\d+\. |[A-Z]\w+:\s)")
_PLAIN = re.compile(r"[\w$@./+#-]+")
_SHORT = {"integer": "int", "number": "num", "boolean": "bool", "string": "str", "object": "{}", "array": "[]"}


def summarize(description: str) -> str:
    paragraphs = (" ".join(part.split()) for part in _PARAGRAPH_END.split(description[:2000]))
    text = next((part for part in paragraphs if part and not part.startswith("#")), description[:2000].strip("# \n"))
    text = " ".join(text.split())
    if end := _SENTENCE_END.search(text):
        text = text[: end.start() + (end[0] in "!?")]
    if len(text) <= SUMMARY_CHARS:
        return text
    space = text.rfind(" ", SUMMARY_CHARS // 2, SUMMARY_CHARS)
    return text[: space if space > 0 else SUMMARY_CHARS - 1].rstrip(",;:") + "…"


def signature(schema: object) -> str:
    """Such as `owner, repo, state?:open|closed, labels?:str[], …`.

    A bare name is a string, `?` is optional, and `…` stands for what was left out. Required parameters come first.
    """
    return _Writer(schema).members(schema, 0) if isinstance(schema, dict) else ""


class _Writer:
    def __init__(self, root: Schema) -> None:
        self.root = root
        self.visits = 2000  # references can make a small schema describe a huge one

    def members(self, schema: Schema, depth: int) -> str:
        properties, required = self.gather(schema, HOPS)
        parts: list[str] = []
        length = 0
        for name in sorted(properties, key=lambda name: name not in required):
            needed = name in required
            kind = self.kind(properties[name], depth if needed else DEPTH, HOPS)
            part = _literal(name) + ("" if needed else "?") + ("" if kind == "str" else f":{kind}")
            length += len(part) + 2
            if length > (REQUIRED_CHARS >> depth if needed else OPTIONAL_CHARS):
                parts.append("…")
                break
            parts.append(part)
        return ", ".join(parts)

    def gather(self, schema: object, hops: int) -> tuple[Schema, set[str]]:
        """An object's properties, and which are required, through references and combinations."""
        schema = self.resolve(schema, hops)
        properties = dict(member(schema, "properties", dict))
        required = {name for name in member(schema, "required", list) if isinstance(name, str)}
        for key in ("allOf", "anyOf", "oneOf"):
            branches = [self.gather(branch, hops - 1) for branch in member(schema, key, list)[:20]]
            for more, _ in branches:
                properties |= {name: value for name, value in more.items() if name not in properties}
            if branches:
                required |= (set.union if key == "allOf" else set.intersection)(*(names for _, names in branches))
        return properties, required

    def kind(self, schema: object, depth: int, hops: int) -> str:
        schema = self.resolve(schema, hops)
        values = [schema["const"]] if "const" in schema else member(schema, "enum", list)
        if choices := [_literal(value) for value in values[:50] if isinstance(value, str | int | float)]:
            return _either(choices)
        if branches := member(schema, "anyOf", list) or member(schema, "oneOf", list):
            return _either([self.kind(branch, depth, hops - 1) for branch in branches[:20]])
        if len(branches := member(schema, "allOf", list)) == 1:
            return self.kind(branches[0], depth, hops - 1)
        types = member(schema, "type", list) or [schema.get("type")]
        if "array" in types or "items" in schema:
            item = self.kind(schema.get("items"), depth, hops - 1)
            return "[]" if item == "any" else f"({item})[]" if "|" in item and item[0] != "{" else f"{item}[]"
        if "object" in types or "properties" in schema or branches:
            return "{" + (self.members(schema, depth + 1) if depth < DEPTH else "") + "}"
        if types == ["null"]:
            return "null"
        return _either([_SHORT[name] for name in types if isinstance(name, str) and name in _SHORT] or ["any"])

    def resolve(self, schema: Any, hops: int) -> Schema:
        """The schema that a local reference leads to; the empty one where there is none, or no end."""
        self.visits -= 1
        if not isinstance(schema, dict) or hops < 0 or self.visits < 0:
            return {}
        reference = schema.get("$ref")
        if not isinstance(reference, str) or not reference.startswith("#"):
            return schema
        beside = {key: value for key, value in schema.items() if key != "$ref"}
        return self.resolve(target(self.root, reference), hops - 1) | beside


def _literal(value: str | float) -> str:
    """Quoted only where the bare text would be misread."""
    if isinstance(value, str):
        value = value[:100]
        if _PLAIN.fullmatch(value) and not value.isdigit() and value not in ("true", "false", "null"):
            return value
    return msgspec.json.encode(value).decode()


def _either(choices: list[str]) -> str:
    first, *others = [choice for choice in dict.fromkeys(choices) if choice != "null"] or ["null"]
    for choice in others:
        if len(first) + len(choice) > ENUM_CHARS:
            return first + "|…"
        first += "|" + choice
    return first
