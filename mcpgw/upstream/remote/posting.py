"""What the two transports share in which each message is a POST of its own, and may overtake another or get lost."""

import asyncio
from typing import TYPE_CHECKING

import aiohttp
from yarl import URL

from mcpgw.config.plan import Remote
from mcpgw.protocol import wire
from mcpgw.protocol.errors import GatewayError
from mcpgw.protocol.wire import Id, Outgoing
from mcpgw.upstream.remote.events import Event
from mcpgw.upstream.remote.failures import Rejected
from mcpgw.upstream.remote.link import CONNECT, GRACE, Link

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection

STREAM = {"accept": "text/event-stream", "cache-control": "no-store"}
INITIALIZED = "notifications/initialized"
# POSTs on the wire at once. More wait their turn, so that the process keeps file descriptors to spare.
# Notices count apart, since the requests may be waiting for them.
REQUESTS, NOTICES = 256, 32
HEAD_START = 5.0  # seconds for which no request may overtake a message that sets the session up
_PAUSES = (0, 0.25, 1)  # seconds before each try of a notice


class Posting(Link):
    """A notice is a message that gets no reply: a notification, or an answer to the server's question."""

    def __init__(self, remote: Remote, connection: "Connection") -> None:
        super().__init__(remote, connection)
        self.sockets = asyncio.Semaphore(REQUESTS)
        self.first: asyncio.Task[object] | None = None  # what a request must wait for
        self._notices: set[asyncio.Task[None]] = set()
        self._notice_sockets = asyncio.Semaphore(NOTICES)

    def keep_ahead(self, method: str | None, task: "asyncio.Task[None]") -> None:
        if method in (INITIALIZED, "logging/setLevel"):
            self.first = self.begin(asyncio.wait([task], timeout=HEAD_START))

    def tell(self, url: URL, headers: dict[str, str], notice: Outgoing | list[Outgoing]) -> "asyncio.Task[None]":
        answered: list[object] = [item.id for item in (notice if isinstance(notice, list) else [notice])]
        self._notices.add(task := self.begin(self._tell(url, headers, wire.encode(notice), answered)))
        task.add_done_callback(self._count)
        self._count(task)
        return task

    async def flush(self) -> None:
        if self._notices:
            await asyncio.wait(self._notices, timeout=GRACE)

    def take(self, event: Event, parent: Id | None = None) -> None:
        if event.oversize:
            self.connection.peer.oversize(event.data, parent=parent)
        elif event.kind == b"message":
            self.connection.peer.receive(event.data, parent=parent)

    def _count(self, notice: "asyncio.Task[None]") -> None:
        if notice.done():
            self._notices.remove(notice)
        self.connection.on_full(len(self._notices) > self.connection.plan.limits.calls_in_flight + NOTICES)

    async def _tell(self, url: URL, headers: dict[str, str], body: bytes, answered: list[object]) -> None:
        """Unlike a call, a notice does no harm if it arrives twice."""
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            try:
                async with self._notice_sockets, asyncio.timeout(CONNECT):
                    (await self.request("POST", url, headers, body)).release()
                return
            except (Rejected, GatewayError, aiohttp.ClientError, TimeoutError, ValueError) as error:
                why = self.failure(error).message
                if isinstance(error, GatewayError) or (isinstance(error, Rejected) and not error.is_outage):
                    break
        lost = "An answer to its question did not reach it, so the call was cancelled. It may have partly run"
        for call in [call for call in self.connection.calls if any(id in call.asked for id in answered)]:
            call.cancel(GatewayError("OUTCOME_UNKNOWN", f"{why} {lost}: check before you repeat it."))
