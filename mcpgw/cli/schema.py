"""`mcpgw schema`."""

import argparse
from typing import Any

import msgspec

from mcpgw.config.schema import Config, Rules

_SCALAR = {"type": ["string", "number", "boolean"]}  # each means the text that was typed


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", choices=("config", "rules"), default="config", help="which file's schema")


def run(args: argparse.Namespace) -> int:
    print(schema_text(args.kind), end="")
    return 0


def schema_text(kind: str) -> str:
    root = Config if kind == "config" else Rules
    sections = msgspec.json.schema(root)["$defs"]
    for section in sections.values():
        section["patternProperties"] = {r"^(x-|\$schema$)": {}}
        _loosen(section)
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **sections.pop(root.__name__)}
    schema |= {"title": f"mcpgw {kind}", "type": "object", "$defs": sections}
    return msgspec.json.format(msgspec.json.encode(schema)).decode() + "\n"


def _loosen(schema: dict[str, Any]) -> None:
    """An editor should not mark what the loader accepts: an empty section, or a number among words."""
    for key in ("items", "additionalProperties"):
        if schema.get(key) == {"type": "string"}:
            schema[key] = _SCALAR
    if schema.get("type") in ("object", "array"):
        schema["type"] = [schema["type"], "null"]
    inside = (schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", ()))
    for child in (*inside, *schema.get("properties", {}).values()):
        if isinstance(child, dict):
            _loosen(child)
