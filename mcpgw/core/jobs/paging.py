"""A result as one run of text that can be read from any offset.

An offset counts the characters of its text blocks and embedded text resources.
A block without text comes on the page that holds its place. `structuredContent` usually repeats the whole text, so it
has the last page to itself.
"""

import json
from bisect import bisect_left
from itertools import accumulate
from typing import Any

from msgspec import Raw

from mcpgw.protocol import wire
from mcpgw.protocol.errors import GatewayError
from mcpgw.protocol.wire import Result


class Block:
    """Opened once, so that a page costs its own size and not the result's."""

    def __init__(self, raw: Raw) -> None:
        self.raw, self._fields = raw, _object(raw)
        self._resource = {} if "text" in self._fields else _object(self._fields.get("resource", wire.ABSENT))
        text = (self._resource or self._fields).get("text", wire.ABSENT)
        # The standard library keeps half a surrogate pair as it is.
        self.text: str = json.loads(bytes(text)) if wire.opens_with(text) == '"' else ""

    def cut(self, start: int, end: int) -> dict[str, Any]:
        text = {"text": Raw(json.dumps(self.text[start:end], ensure_ascii=False).encode(errors="backslashreplace"))}
        return self._fields | ({"resource": self._resource | text} if self._resource else text)


class Pages:
    def __init__(self, result: Result | bytes) -> None:
        self._fields = dict(wire.members(result))
        if self._fields.get("structuredContent") == Raw(b"null"):  # some servers write that for "none"
            del self._fields["structuredContent"]
        self._blocks = [Block(raw) for raw in _blocks(self._fields.pop("content", None))]
        *self._starts, self.chars = accumulate((len(block.text) for block in self._blocks), initial=0)

    def page(self, status: dict[str, Any], offset: int, size: int | None) -> dict[str, Any]:
        """The status block, and after it the result's own."""
        if offset > self.chars:
            raise GatewayError("INVALID_ARGUMENTS", f"offset is past the end of the result, which is at {self.chars}")
        fields, end = self._fields, min(offset + (size or self.chars), self.chars)
        if (offset, end) == (0, self.chars):
            blocks: list[Any] = [block.raw for block in self._blocks]
        else:
            blocks, continued = self._between(offset, end) if offset < end else ([], False)
            status = status | {"offset": offset, "chars": self.chars} | ({"continued": True} if continued else {})
            if offset < end:
                fields = {key: value for key, value in fields.items() if key != "structuredContent"}
                status |= self._onward(end)
        return {"content": [*wire.text_result(status)["content"], *blocks], **fields}

    def _onward(self, end: int) -> dict[str, Any]:
        if end < self.chars:
            return {"nextOffset": end, "note": "For more, call gateway_invoke_status with offset = nextOffset."}
        if "structuredContent" in self._fields:
            size = len(self._fields["structuredContent"])
            return {"nextOffset": end, "note": f"The text ends here. Only structuredContent is left ({size} bytes)."}
        return {}

    def _between(self, offset: int, end: int) -> tuple[list[Any], bool]:
        """The blocks of a page, and whether the first is the rest of one that began before it."""
        first = bisect_left(self._starts, offset)
        continued = self._starts[first : first + 1] != [offset]
        span = slice(first - continued, bisect_left(self._starts, end) if end < self.chars else None)
        blocks = [
            block.cut(max(offset - start, 0), end - start) if block.text else block.raw
            for start, block in zip(self._starts[span], self._blocks[span], strict=True)
        ]
        return blocks, continued


def _blocks(content: Raw | None) -> list[Raw]:
    if content is None or wire.opens_with(content) == "n":
        return []
    if wire.opens_with(content) != "[":  # against the spec, but it must not be lost
        return [Raw(wire.encode({"type": "text", "text": bytes(content).decode()}))]
    return wire.items(content)


def _object(value: Raw) -> dict[str, Any]:
    return wire.members(value) if wire.opens_with(value) == "{" else {}
