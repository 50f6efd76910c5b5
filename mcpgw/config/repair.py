"""The slow way from a tree to a Struct, taken when msgspec refuses the tree or might misread it.

It puts right what has one meaning (`yes`, `true` in `env`, an empty section, `x-` keys), and reports every other
misfit where msgspec would stop at the first. What is reported is left out, so that later checks can still run.
"""

import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import inspect as types

from mcpgw.config.document import Document
from mcpgw.config.problems import KeyPath, closest
from mcpgw.config.schema import Config

_LEFT_OUT: Any = object()
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_OTHERS_KEYS = {
    "environment": "env",
    "type": "transport",
    "timeout": "timeout_ms",
    "idleTimeout": "idle_timeout_ms",
    "lazy": "start",
    "mcpServers": "servers",
    "rules": "agents",
}


def repaired(document: Document, tree: dict[str, Any], struct: type[msgspec.Struct]) -> Any:
    """A file with no key that resembles ours gets one message, not one for each key."""
    known = [*struct.__struct_fields__, *_OTHERS_KEYS]
    if tree and not any(_is_server(value) or closest(key, known, 2) for key, value in tree.items()):
        needed = "`servers`, or a client's own section such as `mcpServers`" if struct is Config else "`agents`"
        raise document.refuse(1, f"nothing here is for mcpgw; the file needs {needed}")
    return _fit(document, tree, types.type_info(struct), ())


def _options(kind: types.Type) -> list[types.Type]:
    if isinstance(kind, types.Metadata):
        return _options(kind.type)
    if isinstance(kind, types.UnionType):
        return [option for member in kind.types for option in _options(member)]
    return [kind]


def _fit(document: Document, value: Any, kind: types.Type, path: KeyPath) -> Any:
    options = _options(kind)
    for option in options:
        if (fitted := _fit_option(document, value, option, path)) is not _LEFT_OUT:
            return fitted
    wanted = " or ".join(_describe(option) for option in options if not isinstance(option, types.NoneType))
    hint = ""
    if value is None:
        hint = ", but has no value"
    elif isinstance(value, dict) and wanted == "text":
        hint = '; put it in "quotes" if it holds braces or `: `'
    elif isinstance(value, list) and wanted == "a mapping":
        hint = " (name: value), not a list"
    elif isinstance(value, str) and wanted == "a list":
        hint = ': write ["first", "second"]'
    document.error(path, f"must be {wanted}{hint}")
    return _LEFT_OUT


def _fit_option(document: Document, value: Any, option: types.Type, path: KeyPath) -> Any:
    blank = value is None or value == "~"
    match option:
        case types.StructType() if blank or isinstance(value, dict):
            return _fit_section(document, {} if blank else value, option, path)
        case types.DictType() if blank or isinstance(value, dict):
            pairs = () if blank else value.items()
            fitted = {key: _fit(document, item, option.value_type, (*path, key)) for key, item in pairs}
            return {key: item for key, item in fitted.items() if item is not _LEFT_OUT}
        case types.VarTupleType() if blank or isinstance(value, list):
            items = [
                _fit(document, item, option.item_type, (*path, i)) for i, item in enumerate(() if blank else value)
            ]
            return [item for item in items if item is not _LEFT_OUT]
        case types.NoneType() if blank:
            return None
        case _ if value is None or isinstance(value, dict | list):
            return _LEFT_OUT
        case types.StrType():
            return value if isinstance(value, str) else document.spelling(path, value)
        case types.BoolType():
            return _BOOLEANS.get(str(value).lower(), _LEFT_OUT)
        case types.LiteralType() if str(value).lower() in option.values:
            return value.lower()
        case types.IntType() | types.FloatType():
            return _number(str(value), option)
    return _LEFT_OUT


def _fit_section(document: Document, section: dict[str, Any], kind: types.StructType, path: KeyPath) -> dict[str, Any]:
    fields = {field.encode_name: field for field in kind.fields}
    result = {}
    for key, value in section.items():
        if key not in fields:
            if key != "$schema" and not key.startswith("x-"):
                # A stray word in a {flow: mapping} is read as a key, and it may be a secret.
                named = value is not None or re.fullmatch(r"[A-Za-z_]{1,24}|.*[:=].*", key)
                document.error((*path, key if named else "…"), _unknown(key, value, list(fields)))
        elif value is None and fields[key].default not in (None, True, False):
            continue  # the default; but an empty `agents` is not an absent one, and a switch needs its value
        elif (fitted := _fit(document, value, fields[key].type, (*path, key))) is not _LEFT_OUT:
            result[key] = fitted
    return result


def _unknown(key: str, value: Any, known: list[str]) -> str:
    if key == "disabled" and "enabled" in known:
        return "unknown key; write `enabled: false`"
    if (meant := _OTHERS_KEYS.get(key)) in known or (meant := closest(key, known, 1 + len(key) // 5)):
        return f"unknown key; did you mean `{meant}`?"
    if "jobs" in known and _is_server(value):
        return "unknown key; a server belongs under `servers`"
    if value is None and ":" in key:
        return "unknown key; put a space after the colon"
    return f"unknown key; the keys here are {', '.join(known)}"


def _is_server(value: Any) -> bool:
    return isinstance(value, dict) and ("command" in value or "url" in value)


def _number(text: str, kind: types.IntType | types.FloatType) -> Any:
    with suppress(ValueError, msgspec.ValidationError):
        number = msgspec.convert(float(text), int if isinstance(kind, types.IntType) else float, strict=False)
        above = (kind.ge is None or number >= kind.ge) and (kind.gt is None or number > kind.gt)
        if above and (kind.le is None or number <= kind.le):
            return number
    return _LEFT_OUT


def _describe(kind: types.Type) -> str:
    match kind:
        case types.IntType() | types.FloatType():
            noun = "a whole number" if isinstance(kind, types.IntType) else "a number"
            least = (
                f" from {kind.ge:g}" if kind.ge is not None else f" above {kind.gt:g}" if kind.gt is not None else ""
            )
            return noun + least + (f" up to {kind.le:,.0f}" if kind.le is not None else "")
        case types.LiteralType():
            return "one of " + ", ".join(f"`{value}`" for value in kind.values)
        case types.BoolType():
            return "true or false"
        case types.StrType():
            return "text"
    return "a list" if isinstance(kind, types.VarTupleType) else "a mapping"
