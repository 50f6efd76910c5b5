"""What a job store keeps and does, and the thread that waits for it so that the event loop need not."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from importlib import import_module
from queue import SimpleQueue
from time import monotonic
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Raw, Struct
from msgspec.json import Decoder

from mcpgw.config.extras import missing
from mcpgw.protocol import wire
from mcpgw.protocol.errors import GatewayError
from mcpgw.upstream.instance import Owner

T = TypeVar("T")
Status = Literal["queued", "running", "completed", "failed", "cancelled", "interrupted"]

FORMAT = 1
PATIENCE = 5.0  # seconds for which a lock or a reply is waited for
RUNNER = os.urandom(8).hex()  # this process


class Record(Struct, frozen=True, omit_defaults=True):
    id: str
    owner: Owner
    runner: str
    status: Status
    progress: Raw = wire.ABSENT
    error: Raw = wire.ABSENT

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")


RECORD = Decoder(Record)


class Store(Protocol):
    """Each method blocks, connects if need be, and raises GatewayError when the store fails."""

    def put(self, record: Record, result: bytes, keep_ms: int, limit: int | None = None, /) -> bool:
        """Write durably, unless the job has finished already. Refuse if the store would pass `limit` bytes."""

    def get(self, id: str, /) -> Record | None: ...
    def result(self, id: str, /) -> bytes | None: ...

    def attend(self) -> None:
        """Let others see that this process lives, for as long as it does."""

    def alive(self, runner: str, /) -> bool | None:
        """None while it is too early to tell."""

    def unfinished(self, runner: str, /) -> set[str]: ...

    def tidy(self) -> set[str]:
        """Delete what has expired. Gives the runners that have unfinished jobs."""

    def close(self) -> None: ...


class Clerk:
    """Does one store's work, in the order asked. Its thread is a daemon: a store that hangs must not delay an exit."""

    def __init__(self, address: str, config_path: str) -> None:
        self.used = False  # it holds something of ours
        self._address, self._config_path = address, config_path
        self._store: Store | None = None
        self._inbox: SimpleQueue[tuple[Callable[[Store], Any], Future[Any], float]] = SimpleQueue()
        if address == "sqlite":
            import_module("filelock")  # it registers fork hooks, which another thread could do in mid-fork
        threading.Thread(target=self._serve, name="mcpgw-jobs", daemon=True).start()

    def do(self, work: Callable[[Store], T]) -> "asyncio.Future[T]":
        future: Future[T] = Future()
        self._inbox.put((work, future, monotonic()))
        return asyncio.wrap_future(future)

    def _serve(self) -> None:
        stall: tuple[float, Exception] | None = None  # all that waited behind a slow failure shares it
        while True:
            work, future, asked = self._inbox.get()
            if future.set_running_or_notify_cancel():
                began = monotonic()
                try:
                    if stall and asked < stall[0]:
                        raise stall[1].with_traceback(None)
                    future.set_result(work(self._opened()))
                except Exception as error:
                    stall = (monotonic(), error) if monotonic() - began > PATIENCE / 2 else stall
                    future.set_exception(error)
            del work, future  # they may hold a large result

    def _opened(self) -> Store:
        if self._store is None and self._address == "sqlite":
            from mcpgw.core.jobs.sqlite import SqliteStore

            self._store = SqliteStore(self._config_path)
        elif self._store is None:
            if advice := missing("redis"):
                raise unusable("in Redis", advice)
            from mcpgw.core.jobs.redis import RedisStore

            self._store = RedisStore(self._address)
        return self._store


def unusable(where: str, why: str) -> GatewayError:
    return GatewayError(
        "SERVER_UNAVAILABLE", f"the job store {where} cannot be used: {why}. gateway_invoke still works."
    )


def full(why: str = "it has reached jobs.max_store_mb, and has room again when results expire") -> GatewayError:
    return GatewayError("LIMIT_EXCEEDED", f"the job store is full: {why}. gateway_invoke still works.")


def check_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise unusable(where, f"a newer mcpgw wrote it (format {found}; this one reads {FORMAT}). Upgrade mcpgw")
