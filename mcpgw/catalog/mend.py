"""Making a tool's definition one that strict clients accept. They refuse a whole list for one bad tool."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from mcpgw.catalog.schema import Schema, target

_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_FIELDS = {"description": str, "title": str, "annotations": dict, "_meta": dict, "icons": list, "outputSchema": dict}
_ONE = "items additionalItems additionalProperties not if then else contains propertyNames unevaluatedProperties"
_KEYWORDS: dict[str, tuple[type, ...]] = {
    keyword: kinds
    for kinds, keywords in {
        (dict, bool): _ONE + " unevaluatedItems",
        (dict,): "properties patternProperties $defs definitions dependentSchemas",
        (list,): "allOf anyOf oneOf prefixItems enum required examples",
        (int, float): "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
        (int,): "minLength maxLength minItems maxItems minProperties maxProperties minContains maxContains",
        (str,): "title description pattern format $ref $schema $comment $id $anchor",
        (bool,): "uniqueItems readOnly writeOnly deprecated",
    }.items()
    for keyword in keywords.split()
} | {"items": (dict, bool, list)}
_DIALECTS = r"https?://json-schema\.org/(draft-0[67]|draft/2019-09|draft/2020-12)/schema#?"
_PATTERN_PARTS = (
    r"\\[dDwWsSbBnrt^$\\.*+?()\[\]{}|/]|\(\?[:=!]|\{\d+(?:,\d*)?\}(?!\+)"
    r"|\[(?:\\[dDwWsSnrt^$\\.*+?()\[\]{}|/-]|[^\\\[\]])++\]"
)


def mend(fields: dict[str, Any]) -> list[str]:
    """Take out what is wrong, in place, and say what it was. A mended schema allows more, and the server judges."""
    flaws = []
    for key, kind in _FIELDS.items():
        if fields.get(key) is not None and not isinstance(fields[key], kind):
            flaws.append(f"its {key} has the wrong type")
            del fields[key]
    for key, value in list((fields.get("annotations") or {}).items()):
        if not isinstance(value, (bool if key.endswith("Hint") else str if key == "title" else object) | None):
            flaws.append(f"its annotation {key[:50]} has the wrong type")
            del fields["annotations"][key]
    if not all(map(_is_icon, fields.get("icons") or ())):
        flaws.append("its icons are malformed")
        del fields["icons"]

    schema = fields.get("inputSchema")
    if schema is not None and (not isinstance(schema, dict) or schema.get("type", "object") != "object"):
        flaws.append("its inputSchema is not of type object")
        schema = fields["inputSchema"] = (schema if isinstance(schema, dict) else {}) | {"type": "object"}
    flaws += [f"its inputSchema {flaw}" for flaw in _mend_schema(schema, schema, False)] if schema else []
    # Clients compile this one and hold results to it, so a doubtful one is left out whole.
    if (schema := fields.get("outputSchema")) and (flaw := next(_mend_schema(schema, schema, True), None)):
        flaws.append(f"its outputSchema {flaw}")
        del fields["outputSchema"]
    return flaws


def _mend_schema(root: Schema, schema: Schema, compiled: bool) -> Iterator[str]:
    for key, value in list(schema.items()):
        if flaw := _flaw(root, key, value) or (compiled and _doubt(root, schema, key, value)):
            del schema[key]
            yield flaw
            continue
        kinds = _KEYWORDS.get(key, ())
        if dict in kinds and bool in kinds and isinstance(value, dict):
            yield from _mend_schema(root, value, compiled)
        elif kinds == (dict,) or (key in ("allOf", "anyOf", "oneOf", "prefixItems", "items") and type(value) is list):
            for at, child in list(value.items() if isinstance(value, dict) else enumerate(value)):
                if isinstance(child, dict):
                    yield from _mend_schema(root, child, compiled)
                elif not isinstance(child, bool) or (schema is root and key == "properties"):
                    value[at] = {"not": {}} if child is False else {}
                    yield "holds a schema that is not an object"
    if not compiled and "array" in _listed(schema.get("type")) and "items" not in schema:
        schema["items"] = {}
        yield "has an array without `items`"


def _flaw(root: Schema, key: str, value: Any) -> str | None:
    if key == "type":
        return None if value and all(name in _TYPES for name in _listed(value)) else "names an unknown type"
    if key in _KEYWORDS and (
        type(value) not in _KEYWORDS[key]
        or (key == "required" and not all(isinstance(name, str) for name in value))
        or (key in ("enum", "allOf", "anyOf", "oneOf") and not value)
    ):
        return f"has a malformed `{key}`"
    if key == "$ref" and not isinstance(target(root, value), dict | bool):
        return "has a $ref that leads nowhere"
    return None


def _doubt(root: Schema, schema: Schema, key: str, value: Any) -> str | None:
    """What may be valid, but can stop a client's validator from compiling."""
    if key == "$ref":
        found = target(root, value)
        sure = isinstance(found, dict) and "$ref" not in found
    elif key in ("pattern", "patternProperties"):
        sure = all(map(_is_portable, [value] if key == "pattern" else value))
    elif key == "$schema":
        sure = bool(re.fullmatch(_DIALECTS, value))
    elif key == "nullable":
        sure = value is True and "type" in schema
    else:
        sure = key not in ("id", "$id", "$anchor", "$async", "$dynamicRef", "$recursiveRef", "dependencies")
    return None if sure else f"has a `{key}` that not every client can compile"


def _is_portable(pattern: str) -> bool:
    """Whether it keeps to what every dialect of regular expressions reads."""
    if len(pattern) > 2000 or re.search(r"[\\\[\]{}]|\(\?|[*+?]\+", re.sub(_PATTERN_PARTS, "x", pattern)):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(re.compile(pattern))
    except (re.error, OverflowError):
        return False


def _is_icon(icon: Any) -> bool:
    if not isinstance(icon, dict) or not isinstance(sizes := icon.get("sizes", []), list):
        return False
    texts = [icon.get("src"), icon.get("mimeType", ""), *sizes]
    return all(isinstance(text, str) for text in texts) and icon.get("theme", "dark") in ("light", "dark")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
