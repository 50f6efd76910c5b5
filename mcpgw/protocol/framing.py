"""One message a line, as stdio carries them."""

from collections.abc import Callable
from typing import Any, cast

from msgspec import Raw

from mcpgw.protocol.wire import Outgoing, encode_lines

LARGE = 1 << 16
_HOLE = b"\0"  # which valid JSON never holds
_EDGE = 512  # how much of each end of an oversized line is kept, to find its id


class Lines:
    """Cuts a stream into lines. A line past the limit costs no more memory: only its two ends are reported."""

    def __init__(self, on_line: Callable[[bytes], object], on_oversize: Callable[[bytes], object], limit: int) -> None:
        self.limit = limit
        self._on_line, self._on_oversize = on_line, on_oversize
        self._partial = bytearray()
        self._oversize = False

    def feed(self, data: bytes) -> None:
        if 10 not in data:
            self._keep(data)
            return
        lines = data.split(b"\n")
        rest = lines.pop()
        for line in lines:
            if self._partial or len(line) > self.limit:
                self._keep(line)
                self.flush()
            elif line:
                self._on_line(line)
        if rest:
            self._keep(rest)

    def flush(self) -> None:
        """End the line that has begun, as the end of the stream does."""
        line, self._partial = cast(bytes, self._partial), bytearray()  # handed over, not copied: it may be large
        oversize, self._oversize = self._oversize, False
        if line:
            (self._on_oversize if oversize else self._on_line)(line)

    def _keep(self, data: bytes) -> None:
        self._partial += data
        if self._oversize or len(self._partial) > self.limit:
            self._oversize = True
            del self._partial[_EDGE:-_EDGE]


def write_lines(messages: list[Any], write: Callable[[Any], object]) -> None:
    """Write messages together. A result's large content is written from where it lies, without a copy."""
    start = 0
    for at, message in enumerate(messages):
        result = getattr(message, "result", None)
        if type(result) is dict and type(content := result.get("content")) is Raw and len(content) > LARGE:
            hollow = Outgoing(message.id, result=result | {"content": Raw(_HOLE)})
            before, after = encode_lines([*messages[start:at], hollow]).split(_HOLE)
            for part in (before, memoryview(content), after):
                write(part)
            start = at + 1
    write(encode_lines(messages[start:] if start else messages))
