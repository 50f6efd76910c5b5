"""What both fronts share: a gateway that follows its config, and a signal to stop."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcpgw.config.plan import Plan
from mcpgw.config.source import Source
from mcpgw.core.gateway import Gateway
from mcpgw.core.reload import Reloader
from mcpgw.front.parking import Lot
from mcpgw.upstream.loop import spawn
from mcpgw.upstream.pipes import system


class Service:
    def __init__(self, plan: Plan) -> None:
        self.gateway = Gateway(plan)
        self.lot: Lot = {}
        self.listens = defaultdict[str | None, set[object]](set)  # open listen streams, by pinned agent
        self.stopping = asyncio.Event()


@asynccontextmanager
async def running(source: Source, plan: Plan) -> AsyncIterator[Service]:
    service = Service(plan)
    reloader = Reloader(source, plan, service.gateway.apply)
    service.gateway.reloads = reloader.status
    system.on_stop_signal(service.stopping.set)
    watching = spawn(reloader.run())
    try:
        yield service
    finally:
        watching.cancel()
        await service.gateway.close()
