"""Reading one tool's definition, however badly it is written."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from msgspec import DecodeError, Raw

from mcpgw.catalog.listing import Tool
from mcpgw.catalog.signature import signature, summarize
from mcpgw.protocol import wire

_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_ONE = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_MANY = ("allOf", "anyOf", "oneOf", "prefixItems", "items")
_NAMED = ("properties", "patternProperties", "$defs", "definitions")
_FIELDS = {"description": str, "title": str, "annotations": dict, "_meta": dict, "icons": list, "outputSchema": dict}


def read_tool(name: str, definition: Raw) -> Tool:
    try:
        fields = wire.plain(definition)
        schema = _part(fields, "inputSchema", dict)
        properties = _part(schema, "properties", dict)
        return Tool(
            name=name,
            summary=summarize(_part(fields, "description", str) or _part(fields, "title", str)),
            signature=signature(schema),
            read_only=_part(fields, "annotations", dict).get("readOnlyHint") is True,
            parameters=tuple(properties),
            required=tuple(key for key in _part(schema, "required", list) if _must_be_sent(key, properties)),
            containers=tuple(key for key, value in properties.items() if _wants_container(schema, value)),
            flaw=next(_flaws(fields), ""),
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
        yield from map(str, _part(schema, "type", list) or [schema["type"]])
    elif "$ref" in schema:
        yield from _types(root, _target(root, schema["$ref"]), hops - 1)
    elif branches := [branch for key in ("anyOf", "oneOf", "allOf") for branch in _part(schema, key, list)]:
        for branch in branches[:16]:
            yield from _types(root, branch, hops - 1)
    else:
        yield "object" if "properties" in schema else "array" if "items" in schema else "any"


def _flaws(fields: dict[str, Any]) -> Iterator[str]:
    """What makes a strict client refuse a whole list for this one tool."""
    for key, kind in _FIELDS.items():
        if fields.get(key) is not None and not isinstance(fields[key], kind):
            yield f"its {key} has the wrong type"
    for key, value in _part(fields, "annotations", dict).items():
        if key.endswith("Hint") and not isinstance(value, bool | None):
            yield f"its {key} is not true or false"
    schema = fields.get("inputSchema") or {}
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        yield "its inputSchema is not of type object"
    for key in ("inputSchema", "outputSchema"):
        root = _part(fields, key, dict)
        yield from (f"its {key} {flaw}" for flaw in _schema_flaws(root, root))


def _schema_flaws(root: dict[str, Any], schema: Any) -> Iterator[str]:
    if not isinstance(schema, dict):
        if not isinstance(schema, bool):
            yield "holds a schema that is not an object"
        return
    if "type" in schema and any(name not in _TYPES for name in _part(schema, "type", list) or [schema["type"]]):
        yield "names an unknown type"
    if "$ref" in schema and _target(root, schema["$ref"]) is None:
        yield "has a $ref that leads nowhere"
    required = schema.get("required", [])
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        yield "has a `required` that is not a list of names"
    if not isinstance(schema.get("properties", {}), dict):
        yield "has `properties` that are not an object"
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            value = list(value.values())
        elif key in _ONE and not isinstance(value, list):
            value = [value]
        elif key not in _MANY or not isinstance(value, list):
            continue
        for child in value:
            yield from _schema_flaws(root, child)


def _target(root: dict[str, Any], reference: object) -> Any:
    """Where a reference leads. One that is no pointer into this schema is not followed, and allows anything."""
    if not isinstance(reference, str):
        return None
    if reference != "#" and not reference.startswith("#/"):
        return True
    target: Any = root
    for step in reference.split("/")[1:]:
        if isinstance(target, list):
            target = {str(at): item for at, item in enumerate(target)}
        target = target.get(unquote(step).replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return target


def _part(fields: dict[str, Any], key: str, kind: type) -> Any:
    value = fields.get(key)
    return value if isinstance(value, kind) else kind()
