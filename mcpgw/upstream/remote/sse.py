"""HTTP with SSE, from revision 2024-11-05: the server speaks on one stream, which first says where to POST."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

import aiohttp
from yarl import URL

from mcpgw.config.plan import Remote
from mcpgw.protocol import wire
from mcpgw.protocol.wire import Id, Outgoing
from mcpgw.upstream.remote.events import Events
from mcpgw.upstream.remote.failures import Rejected, Unanswered
from mcpgw.upstream.remote.link import GRACE, Link

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection

STREAM = {"accept": "text/event-stream", "cache-control": "no-store"}
COMES_FIRST = ("notifications/initialized", "logging/setLevel")  # no later request may overtake these


class Sse(Link):
    def __init__(self, remote: Remote, connection: "Connection") -> None:
        super().__init__(remote, connection)
        self._endpoint: asyncio.Future[URL] = asyncio.get_running_loop().create_future()
        self._first: asyncio.Task[None] | None = None
        self._last: asyncio.Task[None] | None = None

    async def open(self) -> None:
        await super().open()
        self.begin(self._listen())
        await self._endpoint

    async def stop(self) -> None:
        if self._last:  # it may be a cancellation
            await asyncio.wait([self._last], timeout=GRACE)
        await super().stop()

    def send(self, message: Outgoing | list[Outgoing]) -> None:
        if isinstance(message, Outgoing) and message.method:
            self.post(message.method, message.id if isinstance(message.id, int) else None, wire.encode(message))
        else:
            self.post("", None, wire.encode(message))

    def post(self, method: str, id: Id | None, body: bytes) -> None:
        self._last = self.begin(self._post(id, body, self._first))
        if method in COMES_FIRST:
            self._first = self._last

    async def _post(self, id: Id | None, body: bytes, first: "asyncio.Task[None] | None") -> None:
        if first and not first.done():
            await asyncio.wait([first])
        try:
            sent = {"content-type": "application/json"}
            async with await self.request("POST", self._endpoint.result(), sent, body) as response:
                with suppress(aiohttp.ClientError):
                    await response.content.read(1024)  # "Accepted". Once it is read, the connection is free.
        except Exception as error:
            forgotten = isinstance(error, Rejected) and error.status == 404
            if id is not None:
                self.connection.peer.fail(id, self.forgotten() if forgotten else self.failure(error, id))

    async def _listen(self) -> None:
        peer, events = self.connection.peer, Events(self.limit)
        try:
            async with await self.request("GET", self.url, STREAM) as response:
                if response.content_type != STREAM["accept"]:
                    raise Unanswered(f"answered with {response.content_type}, not an event stream. Check its url")
                while data := await self.chunk(response):
                    for event in events.feed(data):
                        if event.oversize:
                            peer.oversize(event.data)
                        elif event.kind == b"message":
                            peer.receive(event.data)
                        elif event.kind == b"endpoint" and not self._endpoint.done():
                            self._endpoint.set_result(_endpoint(response.url, event.data))
            raise Unanswered("ended its event stream")
        except Exception as error:
            if not self._endpoint.done():
                self._endpoint.set_exception(self.failure(error))
            elif not self._endpoint.cancelled():
                self.connection.lost("ended its event stream")


def _endpoint(stream: URL, data: bytes) -> URL:
    url = stream.join(URL(data.decode().strip(), encoded=data.isascii())).with_user(None)
    if (url.scheme, url.host, url.port) != (stream.scheme, stream.host, stream.port):
        raise Unanswered(f"wants messages sent to another origin, {url.origin()}. Put that in its url")
    return url
