"""One live conversation with a server: its calls, their deadlines, and what the server says on its own."""

import asyncio
import logging
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import DecodeError, Raw

from mcpgw.config.plan import Local, Remote
from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, GatewayError, RpcError
from mcpgw.protocol.peer import Channel, Peer, Request
from mcpgw.protocol.wire import Id, Result
from mcpgw.upstream.call import Audience, Call
from mcpgw.upstream.loop import spawn

if TYPE_CHECKING:
    from mcpgw.protocol.headers import Mirrored
    from mcpgw.upstream.instance import Instance

log = logging.getLogger("mcpgw")

AFTERMATH = 30.0  # seconds for which a cancelled call may still be the one that speaks


class Transport(Channel, Protocol):
    """Carries messages. It gives frames to `connection.peer`, and reports its own end to `connection.lost`."""

    async def open(self) -> None: ...
    async def stop(self) -> None: ...

    def hold(self, held: bool, /) -> None:
        """Stop reading for a while: the client is not keeping up."""

    def last_words(self) -> str:
        """What helps to explain a failure, with secrets masked."""


class Connection:
    def __init__(self, instance: "Instance", endpoint: Local | Remote) -> None:
        self.instance, self.server, self.plan = instance, instance.server, instance.pool.plan
        self.version = ""
        self.modern = False
        self.capabilities: dict[str, Any] = {}
        self.instructions = ""
        self.mirrored: dict[str, Mirrored] | None = None  # by tool, on a transport that has headers
        self.calls: dict[Call, None] = {}  # in the order sent
        self.called = self.served = False
        self.used_at = monotonic()
        self._full = False
        self._log_level: str | None = None
        self._abandoned: dict[object, float] = {}  # by client, until when
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = inf
        self.transport = _transport(endpoint, self)
        self.peer = Peer(self.transport, self, self._on_noise)

    def send(self, call: Call) -> None:
        if self._full or len(self.calls) >= self.plan.limits.calls_in_flight:
            why = "is not reading its input" if self._full else "has limits.calls_in_flight unanswered calls"
            raise GatewayError("LIMIT_EXCEEDED", f"server {self.server.name!r} {why}. Try again later.")
        if (resumption := call.requester.caller.resumption) and "requestState" in resumption and not self.modern:
            # This server would take the retry for a new call, and do its work twice.
            raise RpcError(INVALID_PARAMS, "this requestState has expired, was used, or is another replica's")
        call.connection = self
        self.calls[call] = None
        self.called = True
        if call.timeout:
            call.deadline = deadline = monotonic() + call.timeout
            if deadline < self._alarm_at:
                self.wake_by(deadline)
        self.transmit(call, resumption)

    def transmit(self, call: Call, resumption: dict[str, Any] | None) -> None:
        caller = call.requester.caller
        call.id = self.peer.next_id
        meta: dict[str, Any] = {"progressToken": call.id}  # always, since progress renews deadlines
        if caller.meta:
            meta |= caller.meta
        params = call.params
        params["_meta"] = meta
        if self.modern:
            meta |= eras.request_meta(caller.capabilities, caller.log_level)
            if resumption:
                params = params | resumption
        elif caller.log_level and "logging" in self.capabilities:
            self._lower_log_level(caller.log_level)
        self.peer.request(call.method, params, call)

    async def ask(self, method: str, params: dict[str, Any] | None = None) -> Result:
        """A request of the gateway's own."""
        return await self.peer.ask(method, self.stamped(params or {}))

    def stamped(self, params: dict[str, Any]) -> dict[str, Any]:
        return {**params, "_meta": eras.request_meta(self.instance.pool.capabilities)} if self.modern else params

    def release(self, call: Call) -> None:
        del self.calls[call]
        self.used_at = monotonic()

    def abandon(self, call: Call) -> None:
        self.peer.cancel(call.id)
        self._abandoned[call.requester.caller.client] = monotonic() + AFTERMATH
        self.wake_by(monotonic() + AFTERMATH)

    def wake_by(self, moment: float) -> None:
        """One timer serves all deadlines: it is set for the earliest, and most calls never touch it."""
        if moment < self._alarm_at and not self.peer.closed:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at = moment
            self._alarm = asyncio.get_running_loop().call_later(max(moment - monotonic(), 0.005), self._sweep)

    def unavailable(self, what: str) -> GatewayError:
        return GatewayError("SERVER_UNAVAILABLE", self.account(what))

    def on_full(self, full: bool) -> None:
        self._full = full

    def on_ending(self) -> None:
        """No more calls may be sent, though replies may still come."""
        self.instance.on_ending(self)

    def lost(self, what: str) -> None:
        if self.peer.closed:
            return
        self.on_ending()
        self.peer.closed = failure = self.unavailable(what)
        unknown = self.account(f"{what} before it answered. The call may have run: check before you repeat it")
        for call in list(self.calls):
            call.on_error(GatewayError("OUTCOME_UNKNOWN", unknown))
        self.peer.close(failure)
        self.instance.on_lost(self, failure)
        if self._alarm:
            self._alarm.cancel()

    async def close(self) -> None:
        for call in self.calls:
            self.peer.cancel(call.id)
        self.lost("was stopped")
        await self.transport.stop()

    def on_request(self, request: Request) -> None:
        if self._full:  # answers that it does not read would only fill memory
            return request.cancel()
        if len(self.peer.owed) > self.plan.limits.calls_in_flight:
            raise RpcError(INTERNAL_ERROR, "too many of your requests are unanswered (limits.calls_in_flight)")
        if request.method == "ping":
            return request.reply({})
        try:
            params = wire.members(request.params or {})
        except DecodeError:
            raise RpcError(INVALID_PARAMS, "params must be an object") from None
        call, audience = self._cause(request.parent)
        if call:
            call.asked += (request.id,)
        if audience is None:
            raise RpcError(INTERNAL_ERROR, "the gateway cannot tell which of its clients this request is for")
        if not eras.can_answer(audience.caller.capabilities, request.method, params):
            raise RpcError(METHOD_NOT_FOUND, f"the client does not support {request.method}")
        request.on_cancel = spawn(_relay(request, call or audience, params)).cancel
        return None

    def on_notification(self, method: str, raw: Raw, parent: Id | None) -> None:
        params = wire.members(raw or {})
        if method == "notifications/progress":
            token = wire.plain(params.get("progressToken"))
            call = self.peer.awaited.get(token) if isinstance(token, int) else None
            if isinstance(call, Call):
                if call.renews and call.timeout and not call.questions:
                    call.deadline = monotonic() + call.timeout
                call.requester.notify(method, params)
        elif method in ("notifications/message", "notifications/elicitation/complete"):
            if audience := self._cause(parent)[1]:
                audience.notify(method, params)
        else:
            self.instance.on_notice(self, method, params)

    def _cause(self, parent: Id | None) -> tuple[Call | None, Audience | None]:
        """Whose call made the server speak. Over a pipe it does not say, so only a sole candidate counts."""
        if parent is not None:
            call = self.peer.awaited.get(parent)
            return (call, call.requester) if isinstance(call, Call) else (None, None)
        if not self.calls:
            return None, self.instance.pool.sole_client
        if len({call.requester.caller.client for call in self.calls} | self._abandoned.keys()) > 1:
            return None, None
        call = min(reversed(self.calls), key=lambda call: call.questions)
        return call, call.requester

    def _sweep(self) -> None:
        now, self._alarm_at = monotonic(), inf
        self._abandoned = {client: until for client, until in self._abandoned.items() if until > now}
        for call in [call for call in self.calls if call.deadline <= now and not call.questions]:
            waited = f"server {self.server.name!r} did not answer in {call.timeout:g} s, so the call was cancelled"
            advice = "It may have partly run. Give it a longer timeout, or run it with gateway_invoke_async."
            call.cancel(GatewayError("TIMEOUT", f"{waited}. {advice}"))
        deadlines = [call.deadline for call in self.calls if not call.questions]
        self.wake_by(min([inf, *deadlines, *self._abandoned.values()]))

    def _lower_log_level(self, level: str) -> None:
        """An older server has one level for all. It gets the lowest that anyone wants, and each client is filtered."""
        if self._log_level is None or eras.LOG_LEVELS.index(level) < eras.LOG_LEVELS.index(self._log_level):
            self._log_level = level
            self.peer.request("logging/setLevel", {"level": level}, None)

    def account(self, what: str) -> str:
        said = self.plan.mask(" ".join([f"({self.server.label}) {what}.", *self.server.notes]))
        return f"server {self.server.name!r} {said} {self.transport.last_words()}".strip()

    def _on_noise(self, line: bytes) -> None:
        if log.isEnabledFor(logging.DEBUG):
            log.debug("%s printed: %.500s", self.server.name, self.plan.mask(line.decode(errors="replace")))


async def _relay(request: Request, audience: Call | Audience, params: dict[str, Any]) -> None:
    try:
        request.reply(await audience.ask(request.method, params))
    except RpcError as error:
        request.fail(error)
    except GatewayError as error:
        request.fail(RpcError(INTERNAL_ERROR, error.message))


def _transport(endpoint: Local | Remote, connection: Connection) -> Transport:
    if isinstance(endpoint, Local):
        from mcpgw.upstream.stdio import Stdio

        return Stdio(endpoint, connection)
    from mcpgw.upstream.remote import http, sse, websocket

    return {"sse": sse.Sse, "websocket": websocket.WebSocket}.get(endpoint.transport, http.Http)(endpoint, connection)
