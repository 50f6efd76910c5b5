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
from mcpgw.upstream.remote.posting import STREAM, Posting

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection

_POST = {"content-type": "application/json"}


class Sse(Posting):
    def __init__(self, remote: Remote, connection: "Connection") -> None:
        super().__init__(remote, connection)
        self._endpoint: asyncio.Future[URL] = asyncio.get_running_loop().create_future()

    async def open(self) -> None:
        await super().open()
        self.begin(self._listen())
        await self._endpoint

    async def stop(self) -> None:
        await self.flush()
        await super().stop()

    def send(self, message: Outgoing | list[Outgoing]) -> None:
        method = message.method if isinstance(message, Outgoing) else None
        if isinstance(message, Outgoing) and method and isinstance(message.id, int):
            task = self.ask(message.id, wire.encode(message))
        else:
            task = self.tell(self._endpoint.result(), _POST, message)
        self.keep_ahead(method, task)

    def ask(self, id: Id, body: bytes) -> "asyncio.Task[None]":
        return self.begin(self._ask(id, body, self.first))

    async def _ask(self, id: Id, body: bytes, first: "asyncio.Task[object] | None") -> None:
        peer = self.connection.peer
        if first and not first.done():
            await asyncio.wait([first])
        try:
            async with self.sockets, await self.request("POST", self._endpoint.result(), _POST, body) as response:
                with suppress(aiohttp.ClientError):
                    await response.content.read(1024)  # "Accepted". Once it is read, the connection is free.
        except Exception as error:
            forgotten = isinstance(error, Rejected) and error.status == 404
            peer.fail(id, self.forgotten() if forgotten else self.failure(error, id))

    async def _listen(self) -> None:
        events = Events(self.limit)
        try:
            async with await self.request("GET", self.url, STREAM) as response:
                if response.content_type != STREAM["accept"]:
                    raise Unanswered(f"answered with {response.content_type}, not an event stream. Check its url")
                while data := await self.chunk(response):
                    for event in events.feed(data):
                        self.take(event)
                        if event.kind == b"endpoint" and not self._endpoint.done():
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
