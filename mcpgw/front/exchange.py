"""One client's request, as the call path sees it."""

import os
from typing import TYPE_CHECKING, Any

from msgspec import Raw, Struct

from mcpgw.front.parking import Parked
from mcpgw.protocol import eras, errors, wire
from mcpgw.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, Failure, RpcError
from mcpgw.protocol.peer import Request
from mcpgw.protocol.wire import Result
from mcpgw.upstream.call import Caller

if TYPE_CHECKING:
    from mcpgw.front.session import Session

_NOT_THE_CALLERS_FAULT = ("SERVER_UNAVAILABLE", "AUTH_REQUIRED", "UPSTREAM_ERROR", "TIMEOUT", "OUTCOME_UNKNOWN")
# Codes that the modern revision forbids, and those that blame our request to a server, not the client's to us.
_RENUMBERED = {
    errors.RESOURCE_NOT_FOUND: INVALID_PARAMS,
    errors.URL_ELICITATION_REQUIRED: INTERNAL_ERROR,
    errors.HEADER_MISMATCH: INTERNAL_ERROR,
    errors.UNSUPPORTED_VERSION: INTERNAL_ERROR,
}


class Exchange(Struct, eq=False):
    """A `Requester`."""

    session: "Session"
    request: Request
    caller: Caller
    progress_token: Raw | None = None
    parked: Parked | None = None

    def done(self, result: Result) -> None:
        if self.parked and not self.request.open:
            self.parked.keep(lambda: self.done(result))
        else:
            self.request.reply(eras.for_client(result, self.request.method, self.caller.version))

    def fail(self, failure: Failure) -> None:
        if self.parked and not self.request.open:
            self.parked.keep(lambda: self.fail(failure))
        elif isinstance(failure, RpcError):
            code = _RENUMBERED.get(failure.code, failure.code) if self.caller.version == eras.MODERN else failure.code
            self.request.fail(RpcError(code, failure.message, failure.data))
        elif self.request.method == "tools/call":
            self.done(wire.error_result(failure))
        else:
            code = INTERNAL_ERROR if failure.code in _NOT_THE_CALLERS_FAULT else INVALID_PARAMS
            self.request.fail(RpcError(code, f"{failure.code}: {failure.message}", failure.body()))

    def notify(self, method: str, params: dict[str, Any]) -> None:
        if method == "notifications/progress":
            if self.progress_token:
                self.request.notify(method, params | {"progressToken": self.progress_token})
        elif passed := self.session.screened(self.caller, method, params):
            self.request.notify(method, passed)

    async def ask(self, method: str, params: dict[str, Any]) -> Result:
        if self.caller.version != eras.MODERN:
            if wire.plain(params.get("mode")) == "url":
                params = {"elicitationId": os.urandom(8).hex(), **params}
            return await self.session.peer.ask(method, params, self.request.channel)
        if self.request.method not in eras.ROUND_TRIP_METHODS:
            raise RpcError(INTERNAL_ERROR, f"the client cannot be asked during {self.request.method}")
        self.parked = self.parked or Parked(self)
        return await self.parked.ask(method, params)
