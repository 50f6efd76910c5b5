"""A modern client, and an older server that asks it something.

The server's call stays open while the client's request ends with `input_required`. The client's retry, which names the
parked call in `requestState`, brings the answers and takes the call over.
"""

import asyncio
import os
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING, Any

from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import INVALID_PARAMS, RpcError
from mcpgw.protocol.wire import Result

if TYPE_CHECKING:
    from mcpgw.front.exchange import Exchange

EXPIRY = 600.0  # seconds

Lot = dict[str, "Parked"]  # by state; any other state is a modern server's own


class Parked:
    def __init__(self, exchange: "Exchange") -> None:
        self._exchange, self.session, self._lot = exchange, exchange.session, exchange.session.service.lot
        self._state = ""
        self._cancel = exchange.request.on_cancel
        self._binding = _binding(exchange)
        self._keys = map(str, count(1))
        self._questions: dict[str, tuple[dict[str, Any], asyncio.Future[Result]]] = {}
        self._ending: Callable[[], None] | None = None
        self._expiry: asyncio.TimerHandle | None = None

    async def ask(self, method: str, params: dict[str, Any]) -> Result:
        key, answer = next(self._keys), asyncio.Future[Result]()
        self._questions[key] = {"method": method, "params": params}, answer
        self._park()
        try:
            return await answer
        finally:
            self._questions.pop(key, None)

    def keep(self, ending: Callable[[], None]) -> None:
        """The call has ended while the client was away."""
        self._ending = ending

    def abandon(self) -> None:
        self._leave()
        if self._cancel:
            self._cancel()

    def resume(self, retry: "Exchange", answers: dict[str, Result]) -> None:
        """A state serves once, and only for the agent and the request that it was given for."""
        if self._binding != _binding(retry):
            raise RpcError(INVALID_PARAMS, "this requestState belongs to another request")
        self._leave()
        self._exchange.request, self._exchange.progress_token = retry.request, retry.progress_token
        retry.request.on_cancel = self._cancel
        for key in answers.keys() & self._questions.keys():
            if not (answer := self._questions.pop(key)[1]).done():
                answer.set_result(answers[key])
        if self._ending:
            self._ending()
        elif self._questions:
            self._park()

    def _park(self) -> None:
        request = self._exchange.request
        if request.open:
            state = self._state = os.urandom(16).hex()
            self._lot[state] = self
            self._expiry = asyncio.get_running_loop().call_later(EXPIRY, self.abandon)
            asked = {key: question for key, (question, _) in self._questions.items()}
            result = {"resultType": "input_required", "inputRequests": asked, "requestState": state}
            request.reply(eras.for_client(result, request.method, eras.MODERN))

    def _leave(self) -> None:
        del self._lot[self._state]
        if self._expiry:
            self._expiry.cancel()


def _binding(exchange: "Exchange") -> object:
    params = wire.members(exchange.request.params)
    target = [wire.plain(params.get(key)) for key in ("name", "uri", "arguments")]
    return exchange.caller.pinned, exchange.caller.version, exchange.request.method, target
