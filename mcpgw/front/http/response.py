"""One HTTP response as a `Channel`: plain JSON if the reply is all there is to say, else a stream of events."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from time import monotonic
from typing import Any

from mcpgw.protocol import wire
from mcpgw.protocol.errors import INVALID_REQUEST, RpcError
from mcpgw.protocol.peer import error_reply
from mcpgw.protocol.wire import Id, Outgoing
from mcpgw.upstream.loop import spawn, turn

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Any], Awaitable[None]]

BACKLOG = 16 << 20  # unread bytes at which a client's notifications are dropped
QUIET = 10.0  # seconds of silence after which a comment is sent, so that no proxy gives up

JSON = b"application/json"
_EVENTS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


class Refusal(Exception):
    """A request that gets no further than HTTP."""

    def __init__(self, status: int, why: str | RpcError, **headers: str) -> None:
        error = why if isinstance(why, RpcError) else RpcError(INVALID_REQUEST, why)
        self.status, self.body = status, wire.encode(error_reply(None, error))
        self.headers = [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]


class Response:
    def __init__(self, receive: Receive, send: Send) -> None:
        self.receive, self._send = receive, send
        self.headers: list[tuple[bytes, bytes]] = []
        self.statuses: Mapping[int, int] | None = None  # by error code; None until the request is found well-formed
        self.ended = False
        self.questions: list[Id] = []  # the requests that we have put to the client here
        self._reply: tuple[int, bytes] | None = None
        self._events: list[bytes] = []
        self._unread = 0
        self._streaming = False
        self._spoke_at = monotonic()
        self._wake: asyncio.Future[None] | None = None

    def send(self, message: Outgoing | list[Outgoing]) -> None:
        if isinstance(message, Outgoing) and message.method is not None:
            if message.id:
                self.questions.append(message.id)
            if not self.ended and (message.id or self._unread < BACKLOG):
                self._event(b"data: %b\n\n" % wire.encode(message))
            return
        if self.ended:
            return
        if self._streaming:
            self._event(b"data: %b\n\n" % wire.encode(message))
        else:
            code = message.error["code"] if isinstance(message, Outgoing) and message.error else 0
            self._reply = 400 if self.statuses is None else self.statuses.get(code, 200), wire.encode(message)
        self.skip()

    def skip(self) -> None:
        """End without a reply."""
        self.ended = True
        self._rouse()

    def comment(self) -> None:
        """Make this a stream, and say nothing on it."""
        self._event(b":\n\n")

    def keep_alive(self, now: float) -> None:
        if now > self._spoke_at + QUIET and not (self.ended or self._events):
            self.comment()

    async def whole(self, status: int, body: bytes = b"", kind: bytes = JSON) -> None:
        described = [(b"content-type", kind)] if body else []
        headers = [*self.headers, *described, (b"content-length", b"%d" % len(body))]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    async def deliver(self, watch: bool) -> None:
        """Write what is sent, until the reply. A hang-up ends a stream and, with `watch`, the wait before it."""
        if watch and not self.ended:
            spawn(self._end_on_disconnect())
        await self._news()
        if reply := self._reply:
            self._reply = None  # it may be large, and this object waits for the collector
            return await self.whole(*reply)
        if not watch:
            spawn(self._end_on_disconnect())
        await self._send({"type": "http.response.start", "status": 200, "headers": self.headers + _EVENTS})
        while self._events:
            data, self._unread = b"".join(self._events), 0
            self._events.clear()
            await self._send({"type": "http.response.body", "body": data, "more_body": True})
            await self._news()
        return await self._send({"type": "http.response.body"})

    async def _end_on_disconnect(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":  # which also follows a finished response
            pass
        self.skip()

    async def _news(self) -> None:
        if not (self.ended or self._events):
            self._wake = asyncio.get_running_loop().create_future()
            await self._wake
        turn.end()  # an answer's audit line is written first

    def _event(self, data: bytes) -> None:
        self._events.append(data)
        self._unread += len(data)
        self._streaming, self._spoke_at = True, monotonic()
        self._rouse()

    def _rouse(self) -> None:
        if self._wake and not self._wake.done():
            self._wake.set_result(None)
