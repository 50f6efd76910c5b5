"""One request on its way to a server, and who waits for it."""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import DecodeError, Struct

from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import Code, Failure, GatewayError, RpcError
from mcpgw.protocol.peer import TOO_DEEP
from mcpgw.protocol.wire import Id, Result
from mcpgw.upstream.loop import spawn

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection

MAX_ROUNDS = 10


class Caller(Struct, frozen=True):
    """Who asks, and what they can take."""

    pinned: str | None = None  # the agent that `--agent` or a token fixes
    client: object = None  # the same object for all calls of one client
    version: str = ""  # its protocol revision; empty for a job or a command
    capabilities: dict[str, Any] = {}
    log_level: str | None = None
    meta: dict[str, Any] | None = None  # what travels on in `_meta`, such as trace context
    resumption: dict[str, Any] | None = None  # a modern client's answers to a modern server's questions


class Audience(Protocol):
    """Whom a server can speak to."""

    @property
    def caller(self) -> Caller: ...

    def notify(self, method: str, params: dict[str, Any], /) -> None:
        """Progress, or a log message."""

    async def ask(self, method: str, params: dict[str, Any], /) -> Result:
        """Put a question that `caller.capabilities` allows."""


class Requester(Audience, Protocol):
    """Who waits for an answer: a client's request, a job, a command."""

    def done(self, result: Result, /) -> None: ...
    def fail(self, failure: Failure, /) -> None: ...


class Refused(GatewayError):
    """A server turned the request away unread. It may be sent again, once for each cause, after `mend` has run."""

    def __init__(
        self, code: Code, message: str, cause: str, mend: Callable[["Call"], Awaitable[None]] | None = None
    ) -> None:
        super().__init__(code, message)
        self.cause, self.mend = cause, mend


class Call(Struct, eq=False):
    """It ends exactly once, in `finish`."""

    requester: Requester
    method: str = ""
    params: dict[str, Any] = {}
    timeout: float | None = None  # seconds
    renews: bool = True  # progress restarts the timeout, unless the caller chose it
    connection: "Connection | None" = None  # set once it is sent
    id: int = 0
    deadline: float = inf
    questions: int = 0  # while a person is being asked, the clock stands still
    asked: tuple[Id, ...] = ()  # the ids of an older server's questions
    rounds: int = 0
    task: "asyncio.Task[None] | None" = None  # whatever it waits for, other than the server's reply
    open: bool = True

    def finish(self, result: Result | None, failure: Failure | None) -> None:
        """With neither a result nor a failure, it was cancelled."""
        raise NotImplementedError

    def on_result(self, result: Result) -> None:
        connection = self.connection
        assert connection
        connection.served = True
        if not connection.modern:
            return self.end(result, None)
        fields = eras.from_modern(result)
        if "resultType" not in fields or self.requester.caller.version == eras.MODERN:
            return self.end(fields, None)
        self.task = spawn(self._answer_and_retry(connection, fields))
        return None

    def on_error(self, failure: Failure) -> None:
        self.end(None, failure)

    def cancel(self, failure: Failure | None = None) -> None:
        if self.open and self.connection:
            self.connection.abandon(self)
        self.end(None, failure)

    def end(self, result: Result | None, failure: Failure | None) -> None:
        if self.open:
            self.open = False
            if self.connection:
                self.connection.release(self)
            if self.task and self.task is not asyncio.current_task():
                self.task.cancel()
            try:
                self.finish(result, failure)
            except RecursionError:
                self.finish(None, TOO_DEEP)
            except DecodeError as error:  # valid JSON that Python cannot hold, such as a number of 5,000 digits
                self.finish(None, GatewayError("UPSTREAM_ERROR", f"the server's answer cannot be read: {error}"))

    async def ask(self, method: str, params: dict[str, Any]) -> Result:
        self.questions += 1
        if self.questions == 1:
            self.deadline -= monotonic()  # now the time that is left
        try:
            return await self.requester.ask(method, params)
        finally:
            self.questions -= 1
            if self.questions == 0 and self.connection:
                self.deadline += monotonic()
                self.connection.wake_by(self.deadline)

    async def _answer_and_retry(self, connection: "Connection", result: dict[str, Any]) -> None:
        """A modern server asks by ending the request. An older client expects to be asked while it runs."""
        try:
            self.rounds += 1
            if wire.plain(result["resultType"]) != "input_required" or self.rounds > MAX_ROUNDS:
                raise ValueError(f"it is no final result, in round {self.rounds}")
            answers = {}
            for key, question in wire.members(result.get("inputRequests", {})).items():
                fields = wire.members(question)
                method, params = str(wire.plain(fields.get("method"))), wire.members(fields.get("params", {}))
                if not eras.can_answer(self.requester.caller.capabilities, method, params):
                    raise ValueError(f"it asks for {method}, which this caller cannot answer")
                answers[key] = await self.ask(method, params)
        except (ValueError, RpcError, GatewayError) as error:
            why = f"server {connection.server.name!r} could not finish the call: {error}"
            return self.end(None, GatewayError("UPSTREAM_ERROR", why))
        retry = {"inputResponses": answers, "requestState": result.get("requestState")}
        return connection.transmit(self, {key: value for key, value in retry.items() if value})
