"""One agent's copy of one server, through all its starts and stops.

stopped --start()--> starting --listed--> running --idle, changed by a reload--> stopped
                        |                    |
                        +------> failed <----+   the next start waits out a backoff
"""

import asyncio
import logging
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

from mcpgw.config.plan import ServerPlan, Unusable
from mcpgw.protocol import eras
from mcpgw.protocol.errors import GatewayError
from mcpgw.upstream.call import Refused
from mcpgw.upstream.loop import spawn
from mcpgw.upstream.subscriptions import Subscriptions

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection
    from mcpgw.upstream.pool import Pool

log = logging.getLogger("mcpgw")

Owner = tuple[str, ...]  # the agent's names; empty for everyone

LINGER = 10.0  # seconds that a server runs on if nobody calls it
SLOT = 10.0  # seconds after which a slow starter no longer keeps others waiting
BACKOFF = (0, 0.25, 0.5, 1, 2, 4, 8, 15, 30)


class Instance:
    def __init__(self, pool: "Pool", server: ServerPlan, owner: Owner | None) -> None:
        self.pool, self.server = pool, server
        self.owner = owner  # None while it runs only to be listed
        self.connection: Connection | None = None  # while it takes calls
        self.error: GatewayError | None = None
        self.subscriptions = Subscriptions()
        self._starting: asyncio.Task[None] | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._ending: Connection | None = None
        self._waiting = self._failures = 0
        self._retry_at = 0.0
        self._idle_timer: asyncio.TimerHandle | None = None

    @property
    def state(self) -> str:
        return "running" if self.connection else "starting" if self._starting else "failed" if self.error else "stopped"

    async def start(self, background: bool = False) -> "Connection":
        if not background and self._waiting >= self.pool.plan.limits.calls_in_flight:
            why = "is starting, and limits.calls_in_flight calls wait for it. Try again later."
            raise GatewayError("LIMIT_EXCEEDED", f"server {self.server.name!r} {why}")
        self._waiting += not background
        try:
            while not self.connection:
                if self._starting:
                    await self._attempt(None)
                else:
                    async with self.pool.gates[background]:
                        await self._attempt(SLOT)
        finally:
            self._waiting -= not background
        self.connection.used_at = monotonic()
        return self.connection

    def replace(self, server: ServerPlan) -> None:
        """Take a new definition. If the process must change, it goes once its calls have finished."""
        old, self.server = self.server, server
        if (old.key, old.endpoint) != (server.key, server.endpoint):
            self.stop()
            self.forgive()
            self._revive()
        elif self.connection:
            self.connection.server, self.connection.plan = server, self.pool.plan
            self._check_idle()

    def forgive(self) -> None:
        """What made it fail has changed, so the next start need not wait."""
        self.error, self._failures, self._retry_at = None, 0, 0.0

    def stop(self) -> None:
        if self._starting:
            self._starting.cancel()
            self._starting = None
        if connection := self._detach():
            self._stopping = self.pool.discard(connection)

    def renew(self, connection: "Connection") -> None:
        """A remote server has no more use for this connection. The next call makes another, without waiting."""
        if connection is self.connection:
            self.stop()
            self._stopping = None
            self._revive()

    def on_gap(self, connection: "Connection") -> None:
        """Notices of change may have been missed."""
        for kind in eras.LIST_CHANGES:
            self.pool.lister.on_list_changed(connection, kind)

    def on_ending(self, connection: "Connection") -> None:
        if connection is self.connection:
            self._ending = self._detach()
            self._back_off(afresh=connection.served)
            self._stopping = self.pool.discard(connection, when_lost=True)

    def on_lost(self, connection: "Connection", failure: GatewayError) -> None:
        if connection is self._ending:
            self._ending, self.error = None, failure
            log.warning("%s", failure.message)
            self._revive()

    def on_notice(self, connection: "Connection", method: str, params: dict[str, Any]) -> None:
        if method.endswith("/list_changed"):
            self.pool.lister.on_list_changed(connection, method.split("/")[1])
        else:
            self.subscriptions.on_notice(method, params)

    async def _attempt(self, patience: float | None) -> None:
        if self.connection:
            return
        if self.error and not self._starting and (wait := self._retry_at - monotonic()) > 1:
            if isinstance(self.error, Refused):  # a call may be able to mend it
                raise self.error.with_traceback(None)
            message = f"{self.error.message}\nIt will not be tried again for {wait:.0f} s."
            raise GatewayError(self.error.code, message, **self.error.details)
        task = self._starting = self._starting or spawn(self._start())
        await asyncio.wait([task], timeout=patience)
        if task.done() and not task.cancelled():
            task.result()
            if self.error:
                raise self.error.with_traceback(None)

    async def _start(self) -> None:
        from mcpgw.upstream.handshake import connect

        server = self.server
        try:
            if isinstance(server.endpoint, Unusable):
                why = f"server {server.name!r} is unavailable: {server.endpoint.reason}"
                self.error = GatewayError("SERVER_UNAVAILABLE", why)
                return
            if self._stopping and not self._stopping.done():
                await asyncio.wait([self._stopping], timeout=2)  # the old process may hold a lock or a port
            if (wait := self._retry_at - monotonic()) > 0:
                await asyncio.sleep(wait)
            self.connection = await connect(
                self, server.endpoint, self.pool.lister.may_be_modern(server), self._prepare
            )
            self.error = None
            self.connection.used_at = monotonic()
            self.pool.on_running(self)
            self._check_idle()
        except GatewayError as error:
            if not self.error or self.error.message != error.message:
                log.warning("%s", error.message)
            self.error = error
            self._back_off(afresh=False)
            self._revive()
        finally:
            if self._starting is asyncio.current_task():
                self._starting = None

    async def _prepare(self, connection: "Connection") -> None:
        self.subscriptions.attach(connection)
        await self.pool.lister.on_connect(connection)

    def _detach(self) -> "Connection | None":
        connection, self.connection = self.connection, None
        if connection:
            self.pool.lister.on_disconnect(connection)
        if self._idle_timer:
            self._idle_timer.cancel()
        return connection

    def _back_off(self, afresh: bool) -> None:
        self._failures = 0 if afresh else self._failures
        self._retry_at = monotonic() + BACKOFF[min(self._failures, len(BACKOFF) - 1)]
        self._failures += 1

    def _revive(self) -> None:
        """Subscribers make no call that would bring the server back."""

        async def revive() -> None:
            await asyncio.sleep(max(self._retry_at - monotonic(), 0.1))
            with suppress(GatewayError):
                if self.subscriptions.listeners:
                    await self.start(background=True)

        if self.subscriptions.listeners and not isinstance(self.server.endpoint, Unusable):
            spawn(revive())

    def _check_idle(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        connection, server = self.connection, self.server
        if connection is None:
            return
        limit = server.idle_timeout
        if not (connection.called or server.eager):
            limit = min(LINGER, limit or LINGER)
        if limit is None:
            return
        left = limit if self.busy else connection.used_at + limit - monotonic()
        if left > 0:
            self._idle_timer = asyncio.get_running_loop().call_later(max(left, 0.05), self._check_idle)
        else:
            log.debug("stopping %s, which is idle", server.name)
            self.stop()

    @property
    def busy(self) -> bool:
        peer = self.connection.peer if self.connection else None
        asked = peer is not None and not peer.standing.issuperset(peer.awaited)
        return bool(
            asked or self._waiting or self.subscriptions.listeners or (self.connection and self.connection.calls)
        )
