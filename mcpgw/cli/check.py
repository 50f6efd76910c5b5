"""`mcpgw check`."""

import argparse
import asyncio
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from mcpgw.catalog import cache
from mcpgw.cli.common import (
    agent_option,
    config_argument,
    json_option,
    print_json,
    print_table,
    printable,
    require_agent,
    source_of,
)
from mcpgw.config.extras import missing
from mcpgw.config.masking import masked, masked_server, masked_url
from mcpgw.config.plan import Plan, Unusable
from mcpgw.config.reading import Setup
from mcpgw.config.rules import warn_of_unknown_tools
from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import GatewayError

if TYPE_CHECKING:
    from mcpgw.core.gateway import Gateway

Report = dict[str, Any]


def arguments(parser: argparse.ArgumentParser) -> None:
    config_argument(parser)
    parser.add_argument("--connect", action="store_true", help="start every server, and show what its tools cost")
    agent_option(parser)
    json_option(parser)


def run(args: argparse.Namespace) -> int:
    plan, setup = source_of(args).load_with_setup()
    require_agent(plan, args.agent)
    connected: Report = {}
    if args.connect:
        from mcpgw.cli.oneshot import run_gateway

        connected = run_gateway(plan, lambda gateway: _connect(gateway, args.agent))
    listings = {name: cache.load(server.key) for name, server in plan.servers.items()}
    located = setup.warnings()
    others = [warning for warning in plan.warnings if warning not in located]
    warn_of_unknown_tools(setup, plan.servers, {name: listing.tools for name, listing in listings.items() if listing})
    warnings = [*others, *setup.warnings(), *_missing_extras(plan)]

    if args.json:
        print_json(_masked_plan(plan, setup) | {"warnings": warnings} | ({"connect": connected} if connected else {}))
    else:
        for warning in warnings:
            print(printable(f"warning: {warning}"), file=sys.stderr)
        print(printable(_summary(plan, setup, len(warnings))))
        if connected and connected["servers"]:
            _print_connected(connected)
    return 1 if any(server["error"] for server in connected.get("servers", {}).values()) else 0


def _missing_extras(plan: Plan) -> Iterator[str]:
    if plan.search.semantic and (advice := missing("semantic")):
        yield f"search.semantic has no effect: {advice}."
    if plan.jobs.store != "sqlite" and (advice := missing("redis")):
        yield f"jobs.store cannot be used: {advice}."


def _summary(plan: Plan, setup: Setup, warnings: int) -> str:
    counts = {
        "of them unavailable": sum(isinstance(server.endpoint, Unusable) for server in plan.servers.values()),
        "more switched off": sum(not server.enabled for server in setup.config.servers.values()),
    }
    aside = ", ".join(f"{number} {what}" for what, number in counts.items() if number)
    parts = [_count(len(plan.servers), "server") + (aside and f" ({aside})")]
    rules = "no rules" if plan.agents is None else "rules for " + _count(len(plan.agents), "agent")
    parts += [rules + (f" in {plan.rules_path}" if plan.rules_path else "")]
    parts += [_count(warnings, "warning")] if warnings else []
    format = "" if setup.format == "mcpgw" else f" ({setup.format} format)"
    return f"{plan.config_path}{format} is valid: {', '.join(parts)}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _masked_plan(plan: Plan, setup: Setup) -> Report:
    """The Plan, with all that may be secret taken from the config as it was typed, and masked."""
    typed = setup.config
    shown: Report = {key: _with_defaults(value) for key, value in msgspec.structs.asdict(plan).items()}
    del shown["secrets"]
    shown["servers"] = {
        name: masked_server(typed.servers[name], server.label)
        | ({"unavailable": server.endpoint.reason} if isinstance(server.endpoint, Unusable) else {})
        for name, server in plan.servers.items()
    }
    shown["agents"] = typed.agents
    shown["http"]["tokens"] = {agent: masked(token) for agent, token in typed.http.tokens.items()}
    if typed.http.metrics_token:
        shown["http"]["metrics_token"] = masked(typed.http.metrics_token)
    if typed.jobs.store != "sqlite":
        shown["jobs"]["store"] = masked_url(typed.jobs.store)
    return shown


def _with_defaults(value: object) -> object:
    if isinstance(value, msgspec.Struct):
        return {key: _with_defaults(item) for key, item in msgspec.structs.asdict(value).items()}
    return value


async def _connect(gateway: "Gateway", agent: str | None) -> Report:
    from mcpgw.surfaces import tools
    from mcpgw.surfaces.instructions import instructions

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


def _print_connected(report: Report) -> None:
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
        f"\n{_count(sum(server['tools'] for server in servers.values()), 'tool')}: "
        f"about {report['tokens_without_gateway']:,} tokens of context without the gateway, "
        f"{report['tokens_with_gateway']:,} with it (at four characters to a token)."
    )
