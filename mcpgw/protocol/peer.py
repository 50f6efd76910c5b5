"""One end of a JSON-RPC conversation. The same class faces clients and servers.

It runs on callbacks, not tasks: a relayed call costs no task, future or timer.
Each request, in either direction, ends exactly once: with a reply, a failure or a cancellation.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from msgspec import UNSET, DecodeError, Raw, Struct, ValidationError
from msgspec.json import Decoder

from mcpgw.protocol import salvage, wire
from mcpgw.protocol.batch import Batch
from mcpgw.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    Failure,
    GatewayError,
    RpcError,
)
from mcpgw.protocol.wire import Id, Incoming, Outgoing, Result

log = logging.getLogger("mcpgw")

CANCELLED = "notifications/cancelled"
OVERSIZE = "the message is larger than limits.message_mb; send or ask for less, or raise that limit"
TOO_DEEP = GatewayError("LIMIT_EXCEEDED", "the message nests too deep")


class Channel(Protocol):
    """Where messages go: a pipe, or the response to one POST."""

    def send(self, message: Outgoing | list[Outgoing], /) -> None: ...

    def skip(self) -> None:
        """A request that came this way was cancelled, so its reply will not come."""


class Handler(Protocol):
    def on_request(self, request: "Request", /) -> None:
        """Answer now or later. Raising RpcError is an answer."""

    def on_notification(self, method: str, params: Raw, parent: Id | None, /) -> None: ...


class Waiter(Protocol):
    def on_result(self, result: Result, /) -> None: ...
    def on_error(self, failure: Failure, /) -> None: ...


class Request(Struct, eq=False):
    """A request from the other side."""

    peer: "Peer"
    channel: Channel
    id: Id
    method: str
    params: Raw
    parent: Id | None  # our request that caused it, where the transport can tell
    on_cancel: Callable[[], object] | None = None
    open: bool = True

    def reply(self, result: Any) -> None:
        if self._end():
            self.channel.send(Outgoing(self.id, None, None, result))

    def fail(self, error: RpcError) -> None:
        if self._end():
            self.channel.send(error_reply(self.id, error))

    def notify(self, method: str, params: Any = None) -> None:
        if self.open:
            self.channel.send(Outgoing(UNSET, method, params))

    def cancel(self) -> None:
        on_cancel = self.on_cancel
        if self._end():
            self.channel.skip()
            if on_cancel:
                on_cancel()

    def _end(self) -> bool:
        if not self.open:
            return False
        self.open, self.on_cancel = False, None
        del self.peer.owed[self.id]
        return True


class Peer:
    """Facing a client, bad input gets an error. Facing a server (`on_noise` given), it is mended or passed over."""

    def __init__(self, channel: Channel, handler: Handler, on_noise: Callable[[bytes], object] | None = None) -> None:
        self.channel, self._handler, self._on_noise = channel, handler, on_noise
        self.owed: dict[Id, Request] = {}
        self.awaited: dict[Id, Waiter] = {}
        self.standing: set[Id] = set()  # awaited, but not expected to be answered: a subscription
        self.next_id = 1
        self.closed: Failure | None = None
        self._after_notice = 0  # the id of the request that follows our latest notification
        self._suspects: list[tuple[set[Id], Failure]] = []  # for each lost reply, whose it may have been

    def request(self, method: str, params: Any, waiter: Waiter | None, channel: Channel | None = None) -> None:
        """Send a request under `next_id`. Without a waiter, its reply is dropped."""
        if self.closed:
            if waiter is not None:
                waiter.on_error(self.closed)
            return
        id, self.next_id = self.next_id, self.next_id + 1
        if waiter is not None:
            self.awaited[id] = waiter
        (channel or self.channel).send(Outgoing(id, method, params))

    async def ask(self, method: str, params: Any = None, channel: Channel | None = None) -> Result:
        """`request`, for code off the call path."""
        id, waiter = self.next_id, _Awaited(asyncio.get_running_loop().create_future())
        self.request(method, params, waiter, channel)
        try:
            return await waiter.future
        finally:
            # Old servers must not be told of a handshake that we gave up on.
            self.cancel(id, channel, quietly=method in ("initialize", "server/discover"))

    def notify(self, method: str, params: Any = None) -> None:
        if not self.closed:
            self._after_notice = self.next_id
            self.channel.send(Outgoing(UNSET, method, params))

    def cancel(self, id: Id, channel: Channel | None = None, quietly: bool = False) -> None:
        """Stop waiting for a reply. If it comes late, it is dropped."""
        if self.awaited.pop(id, None) is not None:
            self._suspects = [entry for entry in self._suspects if id not in entry[0]]
            if not quietly:
                self._after_notice = self.next_id
                (channel or self.channel).send(Outgoing(UNSET, CANCELLED, {"requestId": id}))

    def fail(self, id: Id, failure: Failure) -> None:
        """End one of our requests without a reply."""
        if (waiter := self.awaited.pop(id, None)) is not None:
            waiter.on_error(failure)

    def hang_up(self, failure: Failure) -> None:
        """Nothing more will be received."""
        self.closed = self.closed or failure
        for id in list(self.awaited):
            self.fail(id, failure)

    def close(self, failure: Failure) -> None:
        """Nothing more will be received or sent."""
        self.closed = self.closed or failure
        for request in list(self.owed.values()):
            request.cancel()
        self.hang_up(failure)

    def receive(self, frame: bytes, channel: Channel | None = None, parent: Id | None = None) -> bool:
        """Take one frame. True if it is answered, now or later, on `channel`."""
        channel = channel or self.channel
        try:
            frame = wire.one_line(frame)
            if not frame.isascii():
                frame.decode()  # Raw would let bad UTF-8 through
            message = wire.decode(frame, wire.MESSAGE)
        except (DecodeError, UnicodeDecodeError, RecursionError) as error:
            return self._unreadable(frame, error, channel, parent)
        return self._dispatch(message, channel, parent)

    def oversize(self, ends: bytes, channel: Channel | None = None, parent: Id | None = None) -> bool:
        """Take the two ends of a frame that was past the size limit."""
        failure = GatewayError("LIMIT_EXCEEDED", OVERSIZE)
        return self._refuse(ends, INVALID_REQUEST, failure, channel or self.channel, parent)

    def _dispatch(self, message: Incoming, channel: Channel, parent: Id | None) -> bool:
        id, method = message.id, message.method
        if method is None and (message.result is not None or message.error or self._on_noise):
            self._replied(message, parent)
            return False
        if method is not None and id is UNSET:
            with suppress(DecodeError, RecursionError):  # there is nobody to tell of a malformed notification
                if method != CANCELLED:
                    self._handler.on_notification(method, message.params, parent)
                elif cancelled := self.owed.get(wire.decode(message.params, _CANCELLATION).requestId):
                    cancelled.cancel()
            return False
        if method is None or id is None or id is UNSET or id in self.owed:
            why = "a request needs a method, and a string or integer id that is not in use"
            channel.send(error_reply(None if id is UNSET else id, RpcError(INVALID_REQUEST, why)))
            return True
        request = self.owed[id] = Request(self, channel, id, method, message.params, parent)
        try:
            self._handler.on_request(request)
        except RpcError as error:
            request.fail(error)
        except Exception:
            log.exception("could not handle %r", method)
            request.fail(RpcError(INTERNAL_ERROR, "internal error in the gateway"))
        return True

    def _replied(self, message: Incoming, parent: Id | None) -> None:
        id = message.id
        if id is None or id is UNSET:
            error = _error_of(message)
            if message.error and (parent is not None or not self._answers_notice(error)):
                self._lost(error, parent)  # the other side could not read one of our requests
        elif (waiter := self.awaited.pop(id, None)) is not None:
            try:
                if message.result is not None:
                    waiter.on_result(message.result)
                else:
                    waiter.on_error(_error_of(message))
            except RecursionError:  # what could just be read may be too deep to open further down the stack
                waiter.on_error(TOO_DEEP)
            if self._suspects:
                self._clear(id)

    def _answers_notice(self, error: RpcError) -> bool:
        """Simple servers answer a notification with an error, whose null id must not fail the next request."""
        return error.code == METHOD_NOT_FOUND or (error.code != PARSE_ERROR and self._after_notice in self.awaited)

    def _unreadable(self, frame: bytes, error: Exception, channel: Channel, parent: Id | None) -> bool:
        frame = bytes(frame).strip()
        if not frame:
            return False
        if self._on_noise and b"{" not in frame:
            self._on_noise(frame)
            return False
        if frame.startswith(b"[") and not isinstance(channel, Batch):
            with suppress(DecodeError, RecursionError):
                if items := wire.items(frame):
                    return Batch(channel).run(self, items, parent)
        if isinstance(error, RecursionError):
            return self._refuse(frame, INVALID_REQUEST, TOO_DEEP, channel, parent)
        if self._on_noise and (message := salvage.mended(frame)):
            return self._dispatch(message, channel, parent)
        code = INVALID_REQUEST if isinstance(error, ValidationError) else PARSE_ERROR
        return self._refuse(frame, code, RpcError(code, f"not a JSON-RPC 2.0 message: {error}"), channel, parent)

    def _refuse(self, frame: bytes, code: int, failure: Failure, channel: Channel, parent: Id | None) -> bool:
        """Fail the one request that an unusable frame belongs to, in whichever direction."""
        left = salvage.remains(frame, from_server=bool(self._on_noise))
        if left.is_request:
            why = failure.message if isinstance(failure, RpcError) else f"{failure.code}: {failure.message}"
            channel.send(error_reply(left.id, RpcError(code, why)))
        elif left.is_reply:
            self._lost(failure, parent) if left.id is None else self.fail(left.id, failure)
        elif self._on_noise:
            self._on_noise(frame)
        return left.is_request

    def _lost(self, failure: Failure, parent: Id | None) -> None:
        """A reply came without a readable id. It was for `parent`, or else whichever request is left unanswered."""
        if parent is not None:
            self.fail(parent, failure)
            return
        ids = self.awaited.keys() - self.standing
        if len(self._suspects) < len(ids):
            self._suspects.append((ids, failure))
            self._clear(None)

    def _clear(self, answered: Id | None) -> None:
        for ids, _ in self._suspects:
            ids.discard(answered)
        # Earlier sets lie within later ones, so the first n of them account for n requests.
        for count, (ids, failure) in enumerate(self._suspects, 1):
            if len(ids) <= count:
                self._suspects = [(later - ids, why) for later, why in self._suspects[count:]]
                for id in ids:
                    self.fail(id, failure)
                self._clear(None)
                return


def error_reply(id: Id | None, error: RpcError) -> Outgoing:
    body = {"code": error.code, "message": error.message}
    return Outgoing(id, error=body if error.data is None else {**body, "data": error.data})


class _Cancellation(Struct):
    requestId: Id


class _Error(Struct):
    code: int
    message: str
    data: Raw = wire.ABSENT


_CANCELLATION, _ERROR = Decoder(_Cancellation), Decoder(_Error)


def _error_of(message: Incoming) -> RpcError:
    try:
        error = wire.decode(message.error, _ERROR)
    except (DecodeError, RecursionError):
        return RpcError(INTERNAL_ERROR, "the reply has neither a result object nor a well-formed error")
    return RpcError(error.code, error.message, error.data or None)


class _Awaited(Struct):
    future: "asyncio.Future[Result]"

    def on_result(self, result: Result) -> None:
        if not self.future.done():
            self.future.set_result(result)

    def on_error(self, failure: Failure) -> None:
        if not self.future.done():
            self.future.set_exception(failure)
