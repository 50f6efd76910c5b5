"""JSON-RPC messages as bytes. Payloads stay `Raw`, so every field and every number's spelling survives."""

import os
import re
from itertools import accumulate
from typing import Any, Literal, TypeVar

from msgspec import UNSET, DecodeError, Raw, Struct, UnsetType, ValidationError
from msgspec.json import Decoder, Encoder

from mcpgw.protocol.errors import GatewayError

T = TypeVar("T")
Id = int | str
Result = dict[str, Any]  # a JSON object, opened one level. What came from a peer has Raw values

ABSENT = Raw()
encode = Encoder().encode
encode_lines = Encoder().encode_lines


class Incoming(Struct, gc=False):
    jsonrpc: Literal["2.0"]
    id: Id | UnsetType | None = UNSET
    method: str | None = None
    params: Raw = ABSENT
    result: dict[str, Raw] | None = None
    error: Raw = ABSENT


class Outgoing(Struct, tag_field="jsonrpc", tag="2.0", omit_defaults=True, gc=False):
    id: Id | UnsetType | None = UNSET
    method: str | None = None
    params: Any = None
    result: Any = None
    error: Any = None


MESSAGE = Decoder(Incoming)
_MEMBERS, _ITEMS = Decoder(dict[str, Raw]), Decoder(list[Raw])
ANY: Decoder[Any] = Decoder(float_hook=float)  # the hook reads 1e400, which is valid JSON

_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_NOT_A_NUMBER = _STRING + rb"|(-?Infinity|NaN)"
_LONE_SURROGATE = rb"(?i)\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|u(d[89a-f][0-9a-f]{2})|\\)"


def one_line(data: bytes) -> bytes:
    """The same JSON without line breaks: a reader that splits on them would find a second message inside it."""
    return data.replace(b"\r", b" ").replace(b"\n", b" ") if 13 in data or 10 in data else data


def decode(data: Raw | bytes, decoder: Decoder[T]) -> T:
    """Half a surrogate pair, as JavaScript leaves when it cuts a string, reads as U+FFFD. A Raw field keeps it."""
    try:
        return decoder.decode(data)
    except ValidationError:
        raise
    except DecodeError:
        if not re.search(rb"\\u[dD]", bytes(data)):
            raise
        value = decoder.decode(re.sub(_LONE_SURROGATE, lambda m: rb"\ufffd" if m[1] else m[0], bytes(data)))
    if isinstance(value, Struct):
        for name, raw in members(data).items():
            if isinstance(getattr(value, name, None), Raw):
                setattr(value, name, raw)
            elif isinstance(value, Incoming) and name == "result" and value.result:
                value.result = members(raw)
    return value


def members(data: Result | Raw | bytes) -> Result:
    """Open a JSON object one level. Its values stay exactly as they were written."""
    if isinstance(data, dict):
        return data
    try:
        return _MEMBERS.decode(data)
    except ValidationError:
        raise
    except DecodeError:  # msgspec refuses half a surrogate pair, so hide each from it
        hidden, mark = _hide_halves(data)
        return {
            re.sub(mark.decode() + "....", "\ufffd", key): Raw(bytes(value).replace(mark, rb"\u"))
            for key, value in _MEMBERS.decode(hidden).items()
        }


def items(data: Raw | bytes) -> list[Raw]:
    """`members`, for an array."""
    try:
        return _ITEMS.decode(data)
    except ValidationError:
        raise
    except DecodeError:
        hidden, mark = _hide_halves(data)
        return [Raw(bytes(item).replace(mark, rb"\u")) for item in _ITEMS.decode(hidden)]


def _hide_halves(data: Raw | bytes) -> tuple[bytes, bytes]:
    mark = b"~" + os.urandom(8).hex().encode()  # a leading digit would complete a broken escape before it
    return re.sub(_LONE_SURROGATE, lambda m: mark + m[1] if m[1] else m[0], bytes(data)), mark


def plain(value: Any) -> Any:
    """A member of a `Result` as Python objects."""
    return decode(value, ANY) if isinstance(value, Raw) else value


def opens_with(value: Raw) -> str:
    """The first character, which tells a JSON value's type. Empty for ABSENT."""
    return chr(memoryview(value)[0]) if value else ""


def without_nan(frame: bytes) -> bytes:
    """Python's `json` writes NaN and Infinity, which no strict client reads. They become null, as in JavaScript."""
    return re.sub(_NOT_A_NUMBER, lambda m: b"null" if m[1] else m[0], frame)


def nests_deeper(value: Raw, limit: int) -> bool:
    data = bytes(value)
    if data.count(b"[") + data.count(b"{") <= limit:
        return False
    brackets = re.sub(_STRING + rb'|[^][{}"]+', b"", data)
    return any(depth > limit for depth in accumulate(1 if byte in b"[{" else -1 for byte in brackets))


def text_result(value: object) -> dict[str, Any]:
    """The gateway's own answer: one text block of compact JSON."""
    return {"content": [{"type": "text", "text": encode(value).decode()}]}


def error_result(error: GatewayError) -> dict[str, Any]:
    return {**text_result({"error": error.body()}), "isError": True}
