"""One job in the memory of the gateway that runs it."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from mcpgw.core.jobs.store import Clerk, Record
from mcpgw.core.operation import Operation, Outcome
from mcpgw.protocol import wire
from mcpgw.protocol.errors import INTERNAL_ERROR, Failure, GatewayError, RpcError
from mcpgw.protocol.wire import Result
from mcpgw.upstream.call import Caller

_PROGRESS_BYTES = 4096


class Job:
    """A `Requester`. Its record runs ahead of the store, so no caller is shown a finished status from here."""

    def __init__(self, record: Record, clerk: Clerk, caller: Caller, step: Callable[[Operation], Outcome]) -> None:
        self.record, self.clerk, self.caller, self.step = record, clerk, caller, step
        self.saved: Record | None = None  # the last that was sent to the store
        self.result = b""
        self.trouble = ""  # why the store does not have its record
        self.operation: Operation | None = None
        self.wake = asyncio.Event()  # its turn has come, or its end
        self.gone = asyncio.Event()  # only the store knows it now

    def change(self, **fields: Any) -> None:
        if not self.record.finished:
            self.record = replace(self.record, **fields)
            if self.record.finished:
                self.wake.set()

    def stop(self, status: str) -> None:
        self.change(status=status)
        if self.operation:
            self.operation.cancel()

    def done(self, result: Result) -> None:
        self.result = wire.encode(result)
        self.change(status="completed", progress=wire.ABSENT)

    def fail(self, failure: Failure) -> None:
        error = failure if isinstance(failure, GatewayError) else GatewayError("UPSTREAM_ERROR", failure.message)
        self.change(status="failed", error=Raw(wire.encode(error.body())))

    def notify(self, method: str, params: dict[str, Any]) -> None:
        if method == "notifications/progress":
            progress = wire.encode({key: params[key] for key in ("progress", "total", "message") if key in params})
            if len(progress) <= _PROGRESS_BYTES:
                self.change(progress=Raw(progress))

    async def ask(self, method: str, params: dict[str, Any]) -> Result:
        raise RpcError(INTERNAL_ERROR, "a job has no client to ask")
