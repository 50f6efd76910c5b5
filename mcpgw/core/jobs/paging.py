"""A result as one run of text that can be read from any offset. An offset counts the characters of all its blocks.

A block without text comes on the page that holds its place. `structuredContent` usually repeats the whole text, so it
has the last page to itself.
"""

import json
from typing import Any

from msgspec import Raw

from mcpgw.protocol import wire
from mcpgw.protocol.errors import GatewayError
from mcpgw.protocol.wire import Result


class Pages:
    def __init__(self, result: Result | bytes) -> None:
        self._fields = dict(wire.members(result))
        content = self._fields.pop("content", None)
        self._blocks = [(block, _text_of(block)) for block in _blocks(content)]
        self.chars = sum(len(text) for _, text in self._blocks)

    def page(self, status: dict[str, Any], offset: int, size: int | None) -> dict[str, Any]:
        """The status block, and after it the result's own."""
        if offset > self.chars:
            raise GatewayError("INVALID_ARGUMENTS", f"offset is past the end of the result, which is at {self.chars}")
        fields, end = self._fields, min(offset + (size or self.chars), self.chars)
        if (offset, end) == (0, self.chars):
            blocks: list[Any] = [block for block, _ in self._blocks]
        else:
            blocks, continued = self._between(offset, end)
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
        blocks: list[Any] = []
        at, continued = 0, False
        for block, text in self._blocks if offset < end else ():
            start, at = at, at + len(text)
            if not text and (offset <= start < end or start == end == self.chars):
                blocks.append(block)
            elif text and start < end and at > offset:
                continued |= start < offset
                blocks.append(_with_text(block, text[max(offset - start, 0) : end - start]))
        return blocks, continued


def _blocks(content: Raw | None) -> list[Raw]:
    if content is None or wire.opens_with(content) == "n":
        return []
    if wire.opens_with(content) != "[":  # against the spec, but it must not be lost
        return [Raw(wire.encode({"type": "text", "text": bytes(content).decode()}))]
    return wire.items(content)


def _text_of(block: Raw) -> str:
    """Of a text block or an embedded text resource. The standard library keeps half a surrogate pair as it is."""
    fields = _object(block)
    text = fields.get("text") or _object(fields.get("resource", wire.ABSENT)).get("text", wire.ABSENT)
    return json.loads(bytes(text)) if wire.opens_with(text) == '"' else ""


def _with_text(block: Raw, text: str) -> dict[str, Any]:
    fields = wire.members(block)
    if "text" not in fields:
        return fields | {"resource": _with_text(fields["resource"], text)}
    return fields | {"text": Raw(json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace"))}


def _object(value: Raw) -> dict[str, Raw]:
    return wire.members(value) if wire.opens_with(value) == "{" else {}
