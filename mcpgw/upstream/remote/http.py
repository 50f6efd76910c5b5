"""Streamable HTTP, in both eras: each message is a POST, and a request's reply comes back as JSON or as events."""

import asyncio
import re
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

import aiohttp

from mcpgw.config.plan import Remote
from mcpgw.protocol import eras, headers, wire
from mcpgw.protocol.errors import (
    HEADER_MISMATCH,
    INVALID_REQUEST,
    UNSUPPORTED_VERSION,
    Failure,
    GatewayError,
    RpcError,
)
from mcpgw.protocol.peer import CANCELLED, OVERSIZE
from mcpgw.protocol.wire import Id, Outgoing
from mcpgw.upstream.call import Call, Refused
from mcpgw.upstream.loop import spawn
from mcpgw.upstream.remote.events import Events
from mcpgw.upstream.remote.failures import UNSENT, Rejected, Unanswered, error_in, gist
from mcpgw.upstream.remote.link import GRACE
from mcpgw.upstream.remote.posting import INITIALIZED, STREAM, Posting
from mcpgw.upstream.remote.sse import Sse

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection

RESUMPTIONS = 3  # failures in a row to take up a reply's stream again
_POST = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
_NO_SESSION = re.compile(rb"(?i)session[- ](?:id|not found)|(?:invalid|unknown) session|not initialized")
_DISCOVER, _LISTEN = "server/discover", "subscriptions/listen"  # a server may refuse these in any way, and still work


class Http(Posting):
    def __init__(self, remote: Remote, connection: "Connection") -> None:
        super().__init__(remote, connection)
        connection.mirrored = {}
        self._session_id: str | None = None
        self._requests: dict[Id, asyncio.Task[None]] = {}
        self._listening = False

    def send(self, message: Outgoing | list[Outgoing]) -> None:
        method = message.method if isinstance(message, Outgoing) else None
        if isinstance(message, Outgoing) and method and isinstance(message.id, int):
            work = self._ask(message.id, method, self._headers_for(message), wire.encode(message), self.first)
            task = self._requests[message.id] = self.begin(work)
        else:
            if isinstance(message, Outgoing) and method == CANCELLED:
                if cancelled := self._requests.pop(message.params["requestId"], None):
                    cancelled.cancel()
                if self.connection.modern:  # closing the response is the cancellation
                    return
            task = self.tell(self.url, _POST | self._in_session(), message)
        self.keep_ahead(method, task)
        if method == INITIALIZED:
            self.begin(self._listen())

    async def stop(self) -> None:
        await self.flush()
        if self._session_id:
            with suppress(Exception):  # the session will expire
                async with asyncio.timeout(GRACE), await self.request("DELETE", self.url, self._in_session()):
                    pass
        await super().stop()

    def _headers_for(self, message: Outgoing) -> dict[str, str]:
        method, params = str(message.method), message.params
        if not (self.connection.modern or method == _DISCOVER):
            return _POST | self._in_session()
        tools = self.connection.mirrored
        arguments = tools.get(params["name"]) if tools and method == "tools/call" else None
        return _POST | {headers.VERSION: eras.MODERN} | headers.mirror(method, params, arguments)

    def _in_session(self) -> dict[str, str]:
        known = {headers.VERSION: self.connection.version, headers.SESSION: self._session_id}
        return {name: value for name, value in known.items() if value}

    async def _ask(
        self, id: Id, method: str, sent: dict[str, str], body: bytes, first: "asyncio.Task[object] | None"
    ) -> None:
        peer = self.connection.peer
        try:
            if first and not first.done():
                await asyncio.wait([first])
            async with self.sockets:
                try:
                    response = await self.request("POST", self.url, sent, body)
                except Rejected as error:
                    if method == "initialize" and await self._fall_back(error, body, id):
                        return
                    raise
                await self._read(response, id, method)
        except Exception as error:
            peer.fail(id, self._verdict(error, id, method))
        finally:
            self._requests.pop(id, None)

    async def _read(self, response: aiohttp.ClientResponse, id: Id, method: str) -> None:
        peer = self.connection.peer
        async with response:
            if method == "initialize":
                self._session_id = response.headers.get(headers.SESSION)
            if response.content_type == STREAM["accept"]:
                return await self._follow(response, id)
            pieces, size = [], 0
            while data := await self.chunk(response):
                pieces.append(data)
                if (size := size + len(data)) > self.limit:
                    raise GatewayError("LIMIT_EXCEEDED", OVERSIZE)
        body = b"".join(pieces)
        pieces.clear()
        if response.content_type != "text/html":
            peer.receive(body, parent=id)
        while id in peer.awaited and response.status == 202 and self._listening:
            await asyncio.sleep(0.1)  # against the spec, some servers reply on their own stream
        if id in peer.awaited:
            said = gist(self.mask(body))
            raise error_in(body) or Unanswered(f"answered HTTP {response.status} with {said}, not an MCP reply")
        return None

    async def _follow(self, response: aiohttp.ClientResponse, id: Id) -> None:
        """Read events up to the reply. An older server may end the stream early, and go on when it is asked to."""
        events, awaited = Events(self.limit), self.connection.peer.awaited
        broken: Exception = Unanswered("ended its event stream before the reply")
        try:
            await self._relay(response, events, id)
        except aiohttp.ClientError as error:
            broken = error
        failures = 0
        while id in awaited:
            if self.connection.modern or not events.last_id or failures == RESUMPTIONS:
                raise broken
            await asyncio.sleep(0.25 * 2**failures if events.retry is None else min(max(events.retry, 0.05), 60))
            failures += 1
            with suppress(Rejected, GatewayError, Unanswered, aiohttp.ClientError):
                async with await self._reopen(events) as resumed:
                    failures = 0
                    await self._relay(resumed, events, id)

    async def _relay(self, response: aiohttp.ClientResponse, events: Events, id: Id | None) -> None:
        peer = self.connection.peer
        while (id is None or id in peer.awaited) and (data := await self.chunk(response)):
            for event in events.feed(data):
                self.take(event, id)
        if response.method == "POST" and not response.content.at_eof():
            with suppress(TimeoutError):  # a connection can be used again only once its stream has ended
                async with asyncio.timeout(GRACE):
                    while await response.content.readany():
                        pass

    async def _reopen(self, events: Events, renew: bool = True) -> aiohttp.ClientResponse:
        events.reset()
        after = {"last-event-id": events.last_id} if events.last_id else {}
        response = await self.request("GET", self.url, STREAM | self._in_session() | after, renew=renew)
        if response.content_type != STREAM["accept"]:
            response.release()
            raise Unanswered("has no event stream")
        return response

    async def _listen(self) -> None:
        """What an older server says outside any request comes on a stream of its own, if it has one."""
        events, pause, worked = Events(self.limit), 0.5, False
        if self.first:
            await asyncio.wait([self.first])
        for attempt in count():
            try:
                # A server without such a stream may say so with a 401, whatever the token.
                async with await self._reopen(events, renew=worked) as response:
                    self._listening = worked = True
                    if attempt and not events.last_id:
                        self.connection.instance.on_gap(self.connection)
                    began = asyncio.get_running_loop().time()
                    await self._relay(response, events, None)
                    pause = 0.5 if asyncio.get_running_loop().time() - began > 5 else pause
            except Rejected as error:
                if worked and self._is_forgotten(error):
                    self.forgotten()
                    return
                if error.status in (400, 404, 405, 406, 501):
                    return
            except Unanswered:
                if not worked:
                    return
            except (GatewayError, aiohttp.ClientError, ValueError):
                pass
            finally:
                self._listening = False
            await asyncio.sleep(max(pause := min(pause * 2, 60), events.retry or 0))

    async def _fall_back(self, error: Rejected, body: bytes, id: Id) -> bool:
        """A server that takes no POST may be one from before Streamable HTTP. If so, hand the connection over."""
        said = error_in(error.body)
        modern = said and said.code in range(UNSUPPORTED_VERSION, HEADER_MISMATCH + 1)
        if self.remote.transport != "auto" or error.status not in (400, 404, 405) or modern:
            return False
        connection, sse = self.connection, Sse(self.remote, self.connection)
        try:
            async with asyncio.timeout(10):
                await sse.open()
        except BaseException as refusal:
            await sse.stop()
            if isinstance(refusal, TimeoutError) or getattr(refusal, "code", "") == "SERVER_UNAVAILABLE":
                return False
            raise
        connection.transport = connection.peer.channel = sse
        sse.ask(id, body)
        spawn(self.stop())
        return True

    def _is_forgotten(self, error: Rejected, id: Id | None = None) -> bool:
        """The spec says 404, and servers on the TypeScript SDK say 400. The request's own error may have either."""
        if self._session_id is None or error.status not in (400, 404):
            return False
        own = error_in(error.body, id) if id else None
        if _NO_SESSION.search(error.body):
            return own is None or own.code in (INVALID_REQUEST, -32000, -32001)
        return error.status == 404 and own is None

    def _verdict(self, error: Exception, id: Id, method: str) -> Failure:
        connection = self.connection
        if isinstance(error, RpcError):
            return error
        if isinstance(error, Rejected) and not error.is_outage:
            if self._is_forgotten(error, id):
                return self.forgotten()
            said = error_in(self.mask(error.body).encode(), id if error.status >= 500 else None)
            if said and said.code == HEADER_MISMATCH and method == "tools/call":
                why = connection.account(f"rejects the call's headers: {said.message}")
                return Refused("UPSTREAM_ERROR", why, "headers", self._relist)
            if said:
                return said
        failure = self.failure(error, id)
        declined = isinstance(error, Rejected) and not error.is_outage
        cut = isinstance(error, Unanswered | aiohttp.ClientPayloadError)
        if (method == _DISCOVER and (declined or cut)) or (method == _LISTEN and declined):
            return RpcError(INVALID_REQUEST, failure.message)
        if method == _LISTEN and isinstance(error, UNSENT):
            connection.instance.renew(connection)  # the server is gone, and the next call will look for it
        return failure

    async def _relist(self, call: Call) -> None:
        """The tool's schema, which says what the headers are, may have changed."""
        with suppress(RpcError, TimeoutError, ValueError):
            await self.connection.instance.pool.lister.on_connect(self.connection)
