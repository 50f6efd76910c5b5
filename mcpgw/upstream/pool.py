"""All server instances: whose they are, how many start at once, and their end."""

import asyncio
from typing import TYPE_CHECKING, Any, Protocol

from msgspec.structs import replace

from mcpgw.config.plan import Plan, ServerPlan, Unusable
from mcpgw.upstream.call import Audience
from mcpgw.upstream.instance import Instance, Owner
from mcpgw.upstream.loop import spawn

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection

SPARES = 32  # servers that may run on after they were listed, in case they are called


class Lister(Protocol):
    """The catalog, as instances see it."""

    def may_be_modern(self, server: ServerPlan, /) -> bool: ...
    async def on_connect(self, connection: "Connection", /) -> None: ...
    def on_list_changed(self, connection: "Connection", kind: str, /) -> None: ...
    def on_disconnect(self, connection: "Connection", /) -> None: ...


class Pool:
    def __init__(self, plan: Plan, lister: Lister) -> None:
        self.plan, self.lister = plan, lister
        self.capabilities: dict[str, Any] = {}  # what older servers are told that their client can do
        self.sole_client: Audience | None = None  # on stdio: who hears what no call caused
        self.attended = False  # on stdio: a person is at hand, and can be asked to log in
        self.instances: dict[tuple[str, Owner | None], Instance] = {}
        self.gates = self._gates()
        self._held = self._closed = False
        self._leaving: dict[Connection, asyncio.Task[None]] = {}

    def instance(self, name: str, owner: Owner) -> Instance:
        """The owner's instance. One that ran only to be listed holds nobody's state, so it is taken over."""
        server = self._server(name)
        owner = () if server.shared else owner
        if (name, owner) not in self.instances:
            instance = self.instances.pop((name, None), None) or Instance(self, server, owner)
            instance.owner, self.instances[name, owner] = owner, instance
        return self.instances[name, owner]

    def instances_of(self, name: str) -> list[Instance]:
        return [instance for (server, _), instance in self.instances.items() if server == name]

    def any_instance(self, name: str) -> Instance:
        """One to list the server through."""
        if instances := self.instances_of(name):
            return max(instances, key=lambda instance: instance.state in ("running", "starting"))
        return self.instances.setdefault((name, None), Instance(self, self._server(name), None))

    def connections(self) -> list["Connection"]:
        return [instance.connection for instance in self.instances.values() if instance.connection]

    def apply(self, plan: Plan) -> None:
        old, self.plan = self.plan, plan
        if old.limits.starting_servers != plan.limits.starting_servers:
            self.gates = self._gates()
        for key, instance in list(self.instances.items()):
            name, owner = key
            server = plan.servers.get(name)
            if server and server.shared == instance.server.shared and set(owner or ()) <= set(plan.agents or ()):
                instance.replace(server)
            else:
                del self.instances[key]
                instance.replace(replace(instance.server, endpoint=Unusable("a reload removed or changed it")))

    def on_running(self, instance: Instance) -> None:
        if self._held and instance.connection:
            instance.connection.transport.hold(True)
        spares = [other for other in self.instances.values() if other.owner is None and other.connection]
        for spare in spares[:-SPARES]:
            if not (spare.busy or spare.server.eager):
                spare.stop()

    def hold(self, held: bool) -> None:
        self._held = held
        for connection in (*self.connections(), *self._leaving):
            connection.transport.hold(held)

    def discard(self, connection: "Connection", when_lost: bool = False) -> "asyncio.Task[None]":
        """Close a connection, once its calls have finished."""

        async def leave() -> None:
            try:
                while (connection.calls or when_lost) and not (connection.peer.closed or self._closed):
                    await asyncio.sleep(0.02)
                await connection.close()
            finally:
                del self._leaving[connection]

        if connection not in self._leaving:
            self._leaving[connection] = spawn(leave())
        return self._leaving[connection]

    async def close(self) -> None:
        self._closed = True
        for (name, _), instance in self.instances.items():
            instance.replace(self._server(name))
        await asyncio.sleep(0.001)  # cancelled starts hand in their connections
        while self._leaving:
            await asyncio.wait(self._leaving.values())

    def _server(self, name: str) -> ServerPlan:
        server = self.plan.servers[name]
        return replace(server, endpoint=Unusable("the gateway is shutting down")) if self._closed else server

    def _gates(self) -> dict[bool, asyncio.Semaphore]:
        """Background listing queues apart, so that a call never waits behind it."""
        return {background: asyncio.Semaphore(self.plan.limits.starting_servers) for background in (False, True)}
