"""Server-sent events, as bytes: the data is a JSON-RPC frame, which must arrive as it was written."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_FIELD = re.compile(rb"(?:\xef\xbb\xbf)?(data|event|id|retry)(?:: ?|(?=\n))")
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
        while 10 in data or 13 in data:  # the bulk of a large event is passed over at the speed of memchr
            if (end := pending.find(b"\n\n", searched)) < 0:
                break
            event = self._read(end)
            del pending[: end + 2]
            self._oversize, searched = False, 0
            if event.data:
                yield event
        if len(pending) > self._limit + 1 or self._oversize:
            self._oversize = True
            del pending[_EDGE:-_EDGE]

    def _read(self, end: int) -> Event:
        """The event that ends there. Its data may be large, and is copied once."""
        kind, lines, view, at = b"", [], memoryview(self._pending), 0
        while at < end:
            field, stop = _FIELD.match(view, at), self._pending.find(10, at)
            name, value, at = field and field[1], view[field.end() if field else stop : stop], stop + 1
            if name == b"data":
                lines.append(value)
            elif name == b"event":
                kind = bytes(value)
            elif name == b"id" and 0 not in value:
                self.last_id = str(value, errors="replace")
            elif name == b"retry" and bytes(value).isdigit():
                self.retry = float(value) / 1000
        return Event(kind or b"message", b"\n".join(lines), self._oversize or end > self._limit)
