"""The two ends of a stream of lines, for servers' pipes and for our own."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any, cast

from mcpgw.protocol.framing import LARGE, write_lines
from mcpgw.protocol.wire import Outgoing
from mcpgw.upstream.loop import turn

if sys.platform == "win32":
    from mcpgw.upstream import windows as system
else:
    from mcpgw.upstream import posix as system

__all__ = ["Reader", "Writer", "system"]


class Reader(asyncio.Protocol):
    transport: asyncio.ReadTransport

    def __init__(self, feed: Callable[[bytes], object]) -> None:
        self._feed = feed
        self._narrow = True
        self.ended = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.ReadTransport, transport)

    def data_received(self, data: bytes) -> None:
        turn.reading = True
        try:
            self._feed(data)
        finally:
            turn.end()
        if self._narrow and len(data) >= LARGE:
            self._narrow = False
            system.widen(self.transport.get_extra_info("pipe"))

    def connection_lost(self, error: Exception | None) -> None:
        self.ended.set_result(None)

    def hold(self, held: bool) -> None:
        if not self.transport.is_closing():
            self.transport.pause_reading() if held else self.transport.resume_reading()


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
