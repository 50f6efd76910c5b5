"""The two ends of a stream of lines, for servers' pipes and for our own."""

import asyncio
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any, cast

from mcpgw.protocol.framing import LARGE, write_lines
from mcpgw.protocol.wire import Outgoing
from mcpgw.upstream.loop import turn

if sys.platform == "win32":
    from mcpgw.upstream import windows as system
else:
    from mcpgw.upstream import posix as system

__all__ = ["Reader", "Writer", "system"]

_SLICE = 1024  # bytes of whole lines between two looks at the clock
_SHARE = 0.001  # seconds after which the other streams get their turn


class Reader(asyncio.Protocol):
    """A flood of lines is worked off a share at a time, so that it slows only whoever writes it."""

    transport: asyncio.ReadTransport

    def __init__(self, feed: Callable[[bytes], object]) -> None:
        self._feed = feed
        self._narrow = True
        self._held = self._behind = False
        self.ended = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.ReadTransport, transport)

    def data_received(self, data: bytes) -> None:
        if len(data) <= _SLICE:
            return self._receive(data)
        self._take_share(data, 0)
        if self._narrow and len(data) >= LARGE:
            self._narrow = False
            system.widen(self.transport.get_extra_info("pipe"))
        return None

    def connection_lost(self, error: Exception | None) -> None:
        self.ended.set_result(None)

    def hold(self, held: bool) -> None:
        self._held = held
        if not self.transport.is_closing():
            self.transport.pause_reading() if held or self._behind else self.transport.resume_reading()

    def _receive(self, lines: bytes) -> None:
        turn.reading = True
        try:
            self._feed(lines)
        finally:
            turn.end()

    def _take_share(self, data: bytes, start: int) -> None:
        until = monotonic() + _SHARE
        try:
            while start < len(data):
                lines = data[start : data.find(10, start + _SLICE) + 1 or None]
                start += len(lines)
                self._receive(lines)  # what each slice causes is written at once, so the next process can begin
                if monotonic() > until:
                    break
        finally:
            if behind := start < len(data) and not self.transport.is_closing():
                asyncio.get_running_loop().call_soon(self._take_share, data, start)
            if behind != self._behind:
                self._behind = behind
                self.hold(self._held)


class Writer(asyncio.Protocol):
    """A `Channel`. `on_full` learns when more than `backlog` bytes wait for the other side, and when that is over."""

    transport: asyncio.WriteTransport

    def __init__(self, backlog: int, on_full: Callable[[bool], object]) -> None:
        self._backlog, self._on_full = backlog, on_full
        self._queue: list[Any] = []
        self.ended = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.WriteTransport, transport)
        self.transport.set_write_buffer_limits(self._backlog)

    def send(self, message: Outgoing | list[Outgoing]) -> None:
        if not self._queue:
            turn.at_end(self._flush)
        self._queue.append(message)

    def skip(self) -> None:
        pass

    def close(self) -> None:
        """End the stream once all is written."""
        turn.end()
        self.transport.close()

    def eof_received(self) -> bool:
        """uvloop also reads from a socket that we only write. Its other end may shut that direction, and listen on."""
        return True

    def pause_writing(self) -> None:
        self._on_full(True)

    def resume_writing(self) -> None:
        self._on_full(False)

    def connection_lost(self, error: Exception | None) -> None:
        self.ended.set_result(None)

    def _flush(self) -> None:
        queue, self._queue = self._queue, []
        if not self.transport.is_closing():
            write_lines(queue, self.transport.write)
