"""The HTTP headers that repeat parts of a modern request, so that a proxy can route it without reading the body.

`mirror` writes them and `check` holds them against the body. Header names are in lower case throughout.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import DecodeError

from mcpgw.protocol import wire
from mcpgw.protocol.errors import HEADER_MISMATCH, RpcError

VERSION = "mcp-protocol-version"
SESSION = "mcp-session-id"
METHOD = "mcp-method"
NAME = "mcp-name"
PARAM = "mcp-param-"
ANNOTATION = "x-mcp-header"

Mirrored = dict[str, tuple[str, ...]]  # by header, the keys that lead to the argument

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
_DATA = ("const", "default", "enum", "examples")  # keywords that hold values, not schemas
_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")  # names, then schemas


def wrap(text: str) -> str:
    """A header value that stands for `text`, whatever it holds."""
    if text.isascii() and text.isprintable() and text == text.strip() and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="


def unwrap(value: str) -> str:
    """Raises ValueError if it is badly wrapped."""
    wrapped = _WRAPPED.fullmatch(value)
    return b64decode(wrapped[1], validate=True).decode() if wrapped else value


def mirrored(schema: Any) -> Mirrored:
    """The arguments that a tool's input schema sends as headers too. ValueError says why the tool is unusable."""
    found: Mirrored = {}
    for path, node in _annotated(schema):
        name = node[ANNOTATION]
        if not path:
            raise ValueError(f"{ANNOTATION} stands where `properties` alone does not lead")
        if not (isinstance(name, str) and _TOKEN.fullmatch(name)):
            raise ValueError(f"{ANNOTATION} of {path[-1]!r} is not a header name")
        if node.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"{ANNOTATION} stands on {path[-1]!r}, which is not a string, integer or boolean")
        if found.setdefault(PARAM + name.lower(), path) != path:
            raise ValueError(f"{ANNOTATION} {name!r} is used twice")
    return found


def mirror(method: str, params: Mapping[str, Any], arguments: Mirrored | None = None) -> dict[str, str]:
    """The headers for a request, other than the version. `params` is opened one level; its values may be Raw."""
    return {header: wrap(text) for header, text in _expected(method, params, arguments).items() if text is not None}


def check(
    headers: Mapping[str, str], method: str, params: Mapping[str, Any], arguments: Mirrored | None = None
) -> None:
    """Raise -32020 unless the headers say what the body says. The caller compares the version."""
    for header, text in _expected(method, params, arguments).items():
        try:
            sent = unwrap(headers[header]) if header in headers else None
        except ValueError:
            raise RpcError(HEADER_MISMATCH, f"the {header} header is not valid base64 of UTF-8") from None
        if sent == text:
            continue
        whole = _WHOLE.fullmatch(sent or "")  # 42.0 is the integer 42
        if whole and whole[1] == text and arguments and type(_at(params, arguments.get(header, ()))) in (int, float):
            continue
        problem = "is missing" if sent is None else "does not match the request's body"
        raise RpcError(HEADER_MISMATCH, f"the {header} header {problem}")


def _expected(method: str, params: Mapping[str, Any], arguments: Mirrored | None) -> dict[str, str | None]:
    """What each header must say, or None where it must be absent."""
    expected: dict[str, str | None] = {METHOD: method}
    if method in _NAMED_BY and isinstance(name := wire.plain(params.get(_NAMED_BY[method])), str):
        expected[NAME] = name
    for header, path in (arguments or {}).items():
        value = _at(params, path)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        text = str(value).lower() if isinstance(value, int | float) else value
        expected[header] = text if isinstance(text, str) else None
    return expected


def _at(params: Mapping[str, Any], path: tuple[str, ...]) -> Any:
    value = params.get("arguments")
    try:
        for key in path:
            value = wire.members(value or {}).get(key)
        return wire.plain(value)
    except (DecodeError, TypeError):  # something on the way is not an object
        return None


def _annotated(schema: Any) -> Iterator[tuple[tuple[str, ...] | None, dict[str, Any]]]:
    """Each annotated subschema, with its path of property names, or None if another keyword lies on the way."""
    stack: list[tuple[tuple[str, ...] | None, Any]] = [((), schema)]
    while stack:
        path, node = stack.pop()
        if isinstance(node, list):
            stack += [(None, item) for item in node]
        elif isinstance(node, dict):
            if ANNOTATION in node:
                yield path, node
            for keyword, value in node.items():
                if keyword in _MAPS and isinstance(value, dict):
                    direct = path if keyword == "properties" else None
                    stack += [(None if direct is None else (*direct, name), item) for name, item in value.items()]
                elif keyword not in _DATA:
                    stack.append((None, value))
