"""A gateway that lives for one command."""

import argparse
import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec import Raw

from mcpgw.cli.common import require_agent, source_of
from mcpgw.cli.logs import log_to_stderr
from mcpgw.config.plan import Plan
from mcpgw.core.awaited import Awaited
from mcpgw.core.gateway import Gateway
from mcpgw.protocol import wire
from mcpgw.protocol.errors import GatewayError, RpcError
from mcpgw.surfaces import tools
from mcpgw.upstream import loop
from mcpgw.upstream.call import Caller
from mcpgw.upstream.pipes import system

T = TypeVar("T")

PATIENCE = 8.0  # seconds. Longer than when serving, since servers that are still starting end with the command.


def with_gateway(args: argparse.Namespace, work: Callable[[Gateway], Awaitable[T]]) -> T:
    plan = source_of(args).load()
    require_agent(plan, getattr(args, "agent", None))
    return run_gateway(plan, work)


def run_gateway(plan: Plan, work: Callable[[Gateway], Awaitable[T]]) -> T:
    log_to_stderr(plan, logging.ERROR)

    async def main() -> T:
        gateway = Gateway(plan)
        gateway.catalog.patience = PATIENCE
        task = asyncio.ensure_future(work(gateway))
        system.on_stop_signal(task.cancel)
        try:
            result = await task
            gateway.catalog.patience = 2
            await gateway.catalog.settle("prompts", "resources", begin=False)  # so that the cache is whole
            return result
        except asyncio.CancelledError:
            raise SystemExit(130) from None
        finally:
            await gateway.close()

    return loop.run(main())


async def call_tool(gateway: Gateway, agent: str | None, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """One of the gateway's own tools, just as a client calls it."""
    awaited = Awaited(Caller(agent))
    try:
        return await awaited.result(tools.call(gateway, awaited, name, Raw(wire.encode(arguments))))
    except RpcError as error:
        raise GatewayError("UPSTREAM_ERROR", error.message) from None


async def ask_tool(gateway: Gateway, agent: str | None, name: str, arguments: dict[str, Any]) -> Raw:
    """The JSON that one of the gateway's own tools answers with."""
    return Raw((await call_tool(gateway, agent, name, arguments))["content"][0]["text"])
