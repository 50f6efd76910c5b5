"""Listening, keeping time, and letting calls finish at the end."""

import asyncio
import gc
import logging
from collections.abc import Callable
from email.utils import formatdate
from time import monotonic
from typing import cast

from uvicorn import Config
from uvicorn.server import ServerState

from mcpgw.config.plan import Plan
from mcpgw.config.source import Source
from mcpgw.front.http.access import Access
from mcpgw.front.http.app import App
from mcpgw.front.http.connection import Connection
from mcpgw.front.http.sessions import cut_off
from mcpgw.front.service import running
from mcpgw.protocol import eras
from mcpgw.upstream.loop import spawn
from mcpgw.upstream.pipes import system

log = logging.getLogger("mcpgw")

DRAIN = 25.0  # seconds for calls to finish; Kubernetes kills after 30


async def serve(source: Source, plan: Plan, host: str, port: int, access: Access) -> None:
    system.allow_more_files()
    gc.set_threshold(20_000)  # at the usual 700, walking over requests in flight takes a fifth of the time under load
    state = ServerState()
    connections = cast(set[Connection], state.connections)
    async with running(source, plan) as service:
        app = App(service, access)
        config = Config(
            app, ws="none", lifespan="off", log_config=None, access_log=False, proxy_headers=False, interface="asgi3"
        )
        config.load()
        loop = asyncio.get_running_loop()
        try:
            listener = await loop.create_server(lambda: Connection(config, state, {}), host, port, backlog=2048)
        except (OSError, UnicodeError) as error:
            raise OSError(f"cannot listen on {host}, port {port}: {error}") from None
        bound = listener.sockets[0].getsockname()[1]
        log.info("serving http://%s:%d/mcp", f"[{host}]" if ":" in host else host, bound)
        service.gateway.pool.capabilities = eras.EVERY_CAPABILITY  # clients differ, so each question is checked
        service.gateway.begin()
        chores = [spawn(_keep_time(app, state)), spawn(_await_listings(app))]
        await service.stopping.wait()
        listener.close()
        service.stopping.clear()
        log.info("stopping once calls have finished; a second signal stops at once")
        await _drain(app, connections)
    for session in set(app.responses.values()):
        cut_off(session, "the gateway is shutting down")
    await _wait_while(lambda: connections, 2)
    for connection in list(connections):
        connection.transport.abort()
    await _wait_while(lambda: state.tasks, 1)
    for chore in chores:
        chore.cancel()


async def _drain(app: App, connections: set[Connection]) -> None:
    """A connection that is closed just as a request sets out loses that request. So the next answer closes it."""
    for connection in connections:
        connection.retire(within=0)

    def working() -> bool:
        for session in set(app.responses.values()):
            session.end_streams()
        return bool(app.responses or any(session.peer.owed for session in app.sessions))

    await _wait_while(lambda: working() or connections, 0.25)
    for connection in list(connections):
        connection.shutdown()
    await _wait_while(lambda: (working() or connections) and not app.service.stopping.is_set(), DRAIN)


async def _wait_while(condition: Callable[[], object], seconds: float) -> None:
    deadline = monotonic() + seconds
    while condition() and monotonic() < deadline:
        await asyncio.sleep(0.01)


async def _keep_time(app: App, state: ServerState) -> None:
    """One clock for all deadlines, so that a request costs no timer."""
    while True:
        state.default_headers = [(b"date", formatdate(usegmt=True).encode())]
        now = monotonic()
        app.tick(now)
        for connection in cast(list[Connection], list(state.connections)):
            connection.tick(now)
        await asyncio.sleep(1)


async def _await_listings(app: App) -> None:
    await app.gateway.catalog.settle()
    app.listed = True
