"""Server-sent events, as bytes: the data is a JSON-RPC frame, which must arrive as it was written."""

from collections.abc import Iterator
from typing import NamedTuple

_EDGE = 512  # how much of each end of an oversized event is kept, to find its id


class Event(NamedTuple):
    kind: bytes
    data: bytes
    oversize: bool  # then `data` is only its two ends


class Events:
    """`last_id` and `retry` say where and when a stream that broke can be taken up again."""

    def __init__(self, limit: int) -> None:
        self.last_id = ""
        self.retry: float | None = None  # seconds
        self._limit = limit
        self.reset()

    def reset(self) -> None:
        """A new stream begins."""
        self._pending = bytearray()
        self._oversize = self._after_return = False

    def feed(self, data: bytes) -> Iterator[Event]:
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        pending = self._pending
        searched = max(len(pending) - 1, 0)
        pending += data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if 13 in data else data
        while (end := pending.find(b"\n\n", searched)) >= 0:
            block, oversize = bytes(memoryview(pending)[:end]), self._oversize or end > self._limit
            del pending[: end + 2]
            self._oversize, searched = False, 0
            if (event := self._read(block, oversize)).data:
                yield event
        if len(pending) > self._limit + 1 or self._oversize:
            self._oversize = True
            del pending[_EDGE:-_EDGE]

    def _read(self, block: bytes, oversize: bool) -> Event:
        kind, lines = b"", []
        for line in block.removeprefix(b"\xef\xbb\xbf").split(b"\n"):
            name, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if name == b"data":
                lines.append(value)
            elif name == b"event":
                kind = value
            elif name == b"id" and 0 not in value:
                self.last_id = value.decode(errors="replace")
            elif name == b"retry" and value.isdigit():
                self.retry = float(value) / 1000
        return Event(kind or b"message", b"\n".join(lines), oversize)
