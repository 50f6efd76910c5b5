"""`mcpgw check --connect`: start every server, and report what its tools cost."""

import asyncio
import sys
from typing import Any

from mcpgw.cli.common import count, print_table, printable
from mcpgw.core.gateway import Gateway
from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import GatewayError
from mcpgw.surfaces import tools
from mcpgw.surfaces.instructions import instructions

Report = dict[str, Any]


async def connect(gateway: Gateway, agent: str | None) -> Report:
    names = list(gateway.view(agent).servers if agent else gateway.plan.servers)
    waiting, clock = list(names), asyncio.get_running_loop().time

    async def start(name: str) -> Report:
        began, error = clock(), None
        try:
            await gateway.pool.any_instance(name).start(background=True)
        except GatewayError as failure:
            error = failure.message
        waiting.remove(name)
        _show_progress(len(names), waiting)
        return {"state": "failed" if error else "ok", "seconds": round(clock() - began, 2), "error": error}

    _show_progress(len(names), waiting)
    servers = dict(zip(names, await asyncio.gather(*map(start, names)), strict=True))
    view = gateway.view(agent)
    for name, server in servers.items():
        listing = None if server["error"] else gateway.catalog.listings.get(name)
        offered = (view.tools(name) if agent else listing.tools) if listing else {}
        size = sum(len(tool.definition) for tool in offered.values()) + len(listing.instructions if listing else "")
        server |= {"tools": len(offered), "tokens": size // 4, "protocol": listing and listing.version}
    size = len(wire.encode(tools.listed(view, eras.MODERN))) + len(instructions(view))
    direct = sum(server["tokens"] for server in servers.values())
    return {"servers": servers, "tokens_without_gateway": direct, "tokens_with_gateway": size // 4}


def _show_progress(total: int, waiting: list[str]) -> None:
    if sys.stderr.isatty():
        line = f"{total - len(waiting)}/{total}, waiting for {' '.join(', '.join(waiting).split())}" if waiting else ""
        print(f"\r\x1b[K{printable(line)[:78]}", end="", file=sys.stderr, flush=True)


def print_report(report: Report) -> None:
    servers = report["servers"]
    rows = [
        [
            name,
            each["state"],
            str(each["tools"]),
            f"{each['tokens']:,}",
            each["protocol"] or "-",
            f"{each['seconds']} s",
        ]
        for name, each in servers.items()
    ]
    print()
    print_table(["SERVER", "STATE", "TOOLS", "TOKENS", "PROTOCOL", "READY"], rows)
    for server in servers.values():
        if server["error"]:
            print("\n" + printable(server["error"]).replace("\n", "\n    "))
    print(
        f"\n{count(sum(server['tools'] for server in servers.values()), 'tool')}: "
        f"about {report['tokens_without_gateway']:,} tokens of context without the gateway, "
        f"{report['tokens_with_gateway']:,} with it (at four characters to a token)."
    )
