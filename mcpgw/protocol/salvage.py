"""What can still be learned from a frame that does not parse, so that only its own request need fail."""

import re
from contextlib import suppress

from msgspec import DecodeError, Struct

from mcpgw.protocol import wire
from mcpgw.protocol.wire import Id, Incoming

_END = 512  # bytes that are read at each end
_ID = rb'"id"\s*:\s*(-?\d{1,30}|"[^"\\]{0,200}")\s*'
_OTHER = rb'"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*'
_LEADING_ID = rb"\s*\{\s*(?:%b,\s*)*%b[,}]" % (_OTHER, _ID)
_TRAILING_ID = rb"%b(?:,\s*%b)*\}\s*$" % (_ID, _OTHER)
_ENVELOPE = rb'\{\s*(?:%b,\s*)?"(?:jsonrpc|result|error)"' % _ID


class Remains(Struct):
    id: Id | None
    is_reply: bool
    is_request: bool


def mended(frame: bytes) -> Incoming | None:
    """A server's reply may follow a banner on its line, or hold NaN or bad UTF-8."""
    if start := re.search(_ENVELOPE, frame):
        with suppress(DecodeError, RecursionError):
            valid = wire.without_nan(frame[start.start() :].decode(errors="replace").encode())
            message = wire.decode(valid, wire.MESSAGE)
            if start.start() == 0 or message.method is None:
                return message
    return None


def remains(frame: bytes, from_server: bool) -> Remains:
    """A client's line is a request unless it shows otherwise. A server's may be neither, but a line of its log."""
    head, tail, id = bytes(frame[:_END]), bytes(frame[-_END:]), None
    if found := re.match(_LEADING_ID, head) or re.search(_TRAILING_ID, tail):
        with suppress(DecodeError, UnicodeDecodeError):
            id = wire.ANY.decode(found[1])
    kind = re.search(rb'"(method|result|error)"\s*:', head)
    answers = kind[1] != b"method" if kind else from_server
    addressed = id is not None or b'"jsonrpc"' in head or b'"jsonrpc"' in tail  # a log line may begin {"error": too
    is_reply = answers and addressed and bool(re.match(_ENVELOPE, head))
    return Remains(id, is_reply, not is_reply and (not from_server or (id is not None and b'"jsonrpc"' in head)))
