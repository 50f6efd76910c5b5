"""What every server offers: read from the cache, and listed again when there is reason to."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import DecodeError, Struct
from msgspec.structs import replace

from mcpgw.catalog import cache
from mcpgw.catalog.listing import Listing
from mcpgw.config.plan import Plan, ServerPlan, Unusable
from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import GatewayError, RpcError
from mcpgw.upstream.instance import Owner
from mcpgw.upstream.loop import spawn
from mcpgw.upstream.pool import Pool

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection

log = logging.getLogger("mcpgw")

STALE = 86_400  # seconds
_EMPTY = Listing("", 0, "", {}, "", {}, {}, {}, {})


class _Work(Struct):
    """A listing under way."""

    server: str
    kind: str  # a list's name; or "first", or "old", for a start in the background
    began: float
    over: "asyncio.Future[None]"  # done when it is no longer worth waiting for
    again: bool = False


class Catalog:
    def __init__(self, plan: Plan, on_change: Callable[[], None]) -> None:
        self.pool = Pool(plan, self)
        self.patience = 4.0  # seconds for which a listing under way is waited for
        self.listings: dict[str, Listing] = {}  # without the tools that the config leaves out
        self._on_change = on_change
        self._whole: dict[str, Listing] = {}  # by the server's key
        self._private: dict[Connection, dict[str, Any]] = {}  # prompts and resources that one agent's calls made
        self._work: dict[object, _Work] = {}
        self._newest: dict[tuple[str, str], float] = {}  # by key and kind: when the published list was asked for
        self._read(plan)

    @property
    def settled(self) -> bool:
        return not self._work and len(self.listings) == len(self.pool.plan.servers)

    def apply(self, plan: Plan) -> None:
        self.pool.apply(plan)
        self._read(plan)

    def seen_by(self, owner: Owner) -> dict[str, Listing]:
        listings = dict(self.listings)
        for connection, parts in self._private.items():
            if connection.instance.owner in (owner, ()) and (name := connection.server.name) in listings:
                listings[name] = replace(listings[name], **parts)
        return listings

    def refresh(self, eager: bool = False) -> None:
        """List, in the background, each server that has no listing or an old one."""
        for name, server in self.pool.plan.servers.items():
            listing = self.listings.get(name)
            wanted = not listing or listing.listed_at < time.time() - STALE or (eager and server.eager)
            if wanted and server.key not in self._work and not isinstance(server.endpoint, Unusable):
                # A server that has failed is tried again, but nobody waits for it twice.
                first = not listing and not self.pool.any_instance(name).error
                self._begin(server.key, name, "first" if first else "old", self._visit(name))

    async def settle(self, *kinds: str, server: str | None = None, begin: bool = True) -> None:
        """Wait a little for these lists, where they are being fetched, and for servers that have no listing yet."""
        if begin and len(self.listings) < len(self.pool.plan.servers):
            self.refresh()
        while awaited := [
            work
            for work in self._work.values()
            if work.kind in ("first", *kinds)
            and server in (None, work.server)
            and work.began + self.patience > time.monotonic()
            and not work.over.done()
        ]:
            await asyncio.wait([awaited[0].over], timeout=awaited[0].began + self.patience - time.monotonic() + 0.002)

    def trouble(self, name: str) -> str:
        """Why a server has no listing."""
        if isinstance(endpoint := self.pool.plan.servers[name].endpoint, Unusable):
            return endpoint.reason
        errors = [instance.error for instance in self.pool.instances_of(name) if instance.error]
        return errors[0].message if errors else "it is still starting; try again shortly"

    def may_be_modern(self, server: ServerPlan) -> bool:
        listing = self._whole.get(server.key)
        return not listing or listing.version == eras.MODERN or listing.listed_at < time.time() - STALE

    async def on_connect(self, connection: "Connection") -> None:
        """Calls wait for the tools alone. The other lists follow."""
        await self._list(connection, "tools")
        for kind in ("prompts", "resources"):
            if kind in connection.capabilities:
                self.on_list_changed(connection, kind)

    def on_list_changed(self, connection: "Connection", kind: str) -> None:
        if work := self._work.get((connection, kind)):
            work.again = True
        elif connection.version and kind in eras.LIST_CHANGES:
            self._begin((connection, kind), connection.server.name, kind, self._relist(connection, kind))

    def on_disconnect(self, connection: "Connection") -> None:
        if self._private.pop(connection, None):
            self._on_change()

    def _begin(self, key: object, server: str, kind: str, job: Coroutine[Any, Any, None]) -> None:
        async def run() -> None:
            try:
                await job
            finally:
                self._work.pop(key).over.cancel()

        self._work[key] = _Work(server, kind, time.monotonic(), asyncio.get_running_loop().create_future())
        spawn(run())

    async def _visit(self, name: str) -> None:
        if name in self.pool.plan.servers:
            instance = self.pool.any_instance(name)
            if instance.connection:
                for kind in eras.LIST_CHANGES:
                    self.on_list_changed(instance.connection, kind)
            with suppress(GatewayError):  # the instance has logged it, and keeps it
                await instance.start(background=True)

    async def _relist(self, connection: "Connection", kind: str) -> None:
        work, pause = self._work[connection, kind], 0.01
        while not connection.peer.closed:
            work.again = False
            try:
                await self._list(connection, kind)
            except (GatewayError, RpcError, DecodeError, TimeoutError) as error:
                if not connection.peer.closed:
                    why = connection.plan.mask(str(error)) or "no answer"
                    log.warning("server %r could not list its %s: %s", connection.server.name, kind, why)
                    self._publish(connection, kind, {})
            if not work.again:
                return
            if pause > 0.05:  # some servers announce a change each time they are listed
                work.over.cancel()
            await asyncio.sleep(pause := min(pause * 2, 5))

    async def _list(self, connection: "Connection", kind: str) -> None:
        from mcpgw.catalog.fetch import fetch

        server, began, private = connection.server, time.monotonic(), connection.called and kind != "tools"
        parts = await fetch(connection, kind, self._whole.get(server.key, _EMPTY).tools)
        if private:
            if connection is connection.instance.connection:
                self._private[connection] = self._private.get(connection, {}) | parts
                self._on_change()
        elif began >= self._newest.get((server.key, kind), 0):
            self._newest[server.key, kind] = began
            self._publish(connection, kind, parts)

    def _publish(self, connection: "Connection", kind: str, parts: dict[str, Any]) -> None:
        from hashlib import blake2b

        server = self.pool.plan.servers.get(connection.server.name)
        if server is None or server.key != connection.server.key or not (kind == "tools" or server.key in self._whole):
            return
        old = self._whole.get(server.key, _EMPTY)
        offered = connection.capabilities
        gone: dict[str, Any] = {field: {} for field in ("prompts", "resources") if field not in offered}
        gone |= {"templates": {}} if "resources" in gone else {}
        new = replace(old, digest="", listed_at=0, version=connection.version, capabilities=offered, **(gone | parts))
        new = replace(new, instructions=connection.instructions)
        digest = blake2b(wire.encode(new), digest_size=16).hexdigest()
        # A listing counts as made when its last list is in.
        last = next(name for name in ("resources", "prompts", "tools") if name in offered or name == "tools")
        listed_at = time.time() if kind == last else old.listed_at
        if digest == old.digest and listed_at < old.listed_at + 60:
            return
        self._whole[server.key] = new = replace(new, digest=digest, listed_at=listed_at)
        cache.store(server.key, new)
        for name, tool in new.tools.items():
            if tool.flaw and name not in old.tools:
                log.warning("tool %r is mended for strict clients, because %s", f"{server.name}::{name}", tool.flaw)
        self._select(self.pool.plan)
        if digest != old.digest:
            self._on_change()

    def _read(self, plan: Plan) -> None:
        usable = [server for server in plan.servers.values() if not isinstance(server.endpoint, Unusable)]
        found = {server.key: self._whole.get(server.key) or cache.load(server.key) for server in usable}
        self._whole = {key: listing for key, listing in found.items() if listing}
        self._select(plan)

    def _select(self, plan: Plan) -> None:
        self.listings = {
            name: _without_excluded(server, listing)
            for name, server in plan.servers.items()
            if (listing := self._whole.get(server.key)) and not isinstance(server.endpoint, Unusable)
        }


def _without_excluded(server: ServerPlan, listing: Listing) -> Listing:
    include, exclude = server.include_tools, server.exclude_tools
    if include is None and not exclude:
        return listing
    tools = {name: tool for name, tool in listing.tools.items() if server.keeps(name)}
    return replace(listing, tools=tools, digest=f"{listing.digest}{include}{exclude}")
