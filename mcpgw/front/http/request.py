"""Reading a request's headers and body, within limits."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import DecodeError

from mcpgw.front.http.response import Receive, Refusal
from mcpgw.protocol import wire
from mcpgw.protocol.errors import PARSE_ERROR, RpcError

BATCH_ITEMS, BATCH_MB = 1000, 1  # a batch is handled at one go, while other clients wait

_SINGLE = ("host", "origin", "authorization", "content-type")
_ARRAY = re.compile(rb"\s*\[")


def headers_of(scope: Mapping[str, Any]) -> dict[str, str]:
    sent = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    if len(sent) < len(scope["headers"]):
        sent.clear()
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            if name not in sent:
                sent[name] = value
            elif name not in _SINGLE and not name.startswith("mcp-"):
                sent[name] += f", {value}"
            elif sent[name] != value:  # a proxy in front of us may have believed the other one
                raise Refusal(400, f"the {name} header is sent twice")
    return sent


def require_accept(sent: dict[str, str], *kinds: str) -> None:
    accept = sent.get("accept", "*/*").lower()
    for kind in kinds:
        if kind not in accept and "*/*" not in accept and kind.split("/")[0] + "/*" not in accept:
            raise Refusal(406, f"the Accept header must list {' and '.join(kinds)}")


async def body(sent: dict[str, str], receive: Receive, megabytes: int) -> bytes:
    if sent.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "the Content-Type must be application/json")
    if sent.get("content-encoding", "identity").lower() != "identity":
        raise Refusal(415, "the body must not be compressed", accept_encoding="identity")
    declared = int(sent.get("content-length", "")[-20:] or 0)  # the parser lets only zeros come before that
    parts, size, more = list[bytes](), 0, True
    while max(size, declared) <= megabytes << 20:
        if not more:
            return _checked(b"".join(parts))
        event = await receive()
        if event["type"] != "http.request":
            raise Refusal(400, "the body was cut short")
        parts.append(event["body"])
        size, more = size + len(event["body"]), event["more_body"]
    raise Refusal(413, f"the message is larger than {megabytes} MB (limits.message_mb)")


def _checked(data: bytes) -> bytes:
    if not data or data.isspace():
        raise Refusal(400, RpcError(PARSE_ERROR, "the body is empty"))
    if _ARRAY.match(data):
        with suppress(DecodeError, RecursionError):  # the peer says what is wrong with it
            if len(data) > BATCH_MB << 20 or len(wire.items(data)) > BATCH_ITEMS:
                raise Refusal(413, f"a batch may hold {BATCH_ITEMS} messages and {BATCH_MB} MB; send them one by one")
    return data
