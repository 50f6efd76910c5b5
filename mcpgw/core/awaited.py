"""Waiting for an operation with `await`, for code off the call path."""

import asyncio
from typing import Any

from mcpgw.core.operation import Operation
from mcpgw.protocol.errors import INTERNAL_ERROR, Failure, RpcError
from mcpgw.protocol.wire import Result
from mcpgw.upstream.call import Caller


class Awaited:
    """A requester for code that can simply wait: a command, or the gateway itself."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self._future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()

    async def result(self, operation: Operation) -> Result:
        try:
            return await self._future
        finally:
            operation.cancel()

    def done(self, result: Result) -> None:
        if not self._future.done():
            self._future.set_result(result)

    def fail(self, failure: Failure) -> None:
        if not self._future.done():
            self._future.set_exception(failure)

    def notify(self, method: str, params: dict[str, Any]) -> None:
        pass

    async def ask(self, method: str, params: dict[str, Any]) -> Result:
        raise RpcError(INTERNAL_ERROR, "there is no client to ask")
