"""Server-sent events, as bytes: the data is a JSON-RPC frame, which must arrive as it was written."""

import re
from collections.abc import Iterator
from typing import NamedTuple, cast

_FIELD = re.compile(rb"(?:\xef\xbb\xbf)?(data|event|id|retry)(?:: ?|$)")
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
        self._line, self._data = bytearray(), bytearray()
        self._kind, self._id = b"", self.last_id
        self._oversize = self._after_return = False

    def feed(self, chunk: bytes) -> Iterator[Event]:
        view, start = memoryview(chunk), int(self._after_return and chunk.startswith(b"\n"))
        self._after_return = chunk.endswith(b"\r")
        for stop, following in _breaks(chunk, start):
            self._keep(view[start:stop])
            start = following
            if self._line:
                self._read_field()
                continue
            event = Event(self._kind or b"message", cast(bytes, self._data), self._oversize)
            self._kind, self._data, self._oversize, self.last_id = b"", bytearray(), False, self._id
            if event.data:
                yield event
        self._keep(view[start:])

    def _keep(self, piece: memoryview) -> None:
        self._line += piece
        if self._oversize or len(self._line) + len(self._data) > self._limit:
            self._oversize = True
            del self._line[_EDGE:-_EDGE], self._data[_EDGE:-_EDGE]

    def _read_field(self) -> None:
        value, self._line = self._line, bytearray()
        if not (field := _FIELD.match(value)):
            return
        name = field[1]
        del value[: field.end()]
        if name == b"data" and self._data:
            self._data += b"\n" + value
        elif name == b"data":
            self._data = value  # handed over, not copied: it may be large
        elif name == b"event":
            self._kind = bytes(value)
        elif name == b"id" and 0 not in value:
            self._id = value.decode(errors="replace")
        elif name == b"retry" and value.isdigit():
            self.retry = float(value) / 1000


def _breaks(chunk: bytes, start: int) -> Iterator[tuple[int, int]]:
    """Where each line ends, and the next begins. Searching for one byte is many times faster than for a pattern."""
    feed, ret = chunk.find(10, start), chunk.find(13, start)
    while feed >= 0 or ret >= 0:
        stop = max(feed, ret) if min(feed, ret) < 0 else min(feed, ret)
        start = stop + 2 if stop == ret and feed == ret + 1 else stop + 1
        yield stop, start
        feed = chunk.find(10, start) if 0 <= feed < start else feed
        ret = chunk.find(13, start) if 0 <= ret < start else ret
