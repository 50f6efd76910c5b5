"""`mcpgw check`."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import msgspec

from mcpgw.catalog import cache
from mcpgw.cli.common import (
    agent_option,
    config_argument,
    count,
    json_option,
    print_json,
    printable,
    require_agent,
    source_of,
)
from mcpgw.config.extras import missing
from mcpgw.config.masking import masked, masked_server, masked_url
from mcpgw.config.plan import Plan, Unusable
from mcpgw.config.reading import Setup
from mcpgw.config.rules import warn_of_unknown_tools


def arguments(parser: argparse.ArgumentParser) -> None:
    config_argument(parser)
    parser.add_argument("--connect", action="store_true", help="start every server, and show what its tools cost")
    agent_option(parser)
    json_option(parser)


def run(args: argparse.Namespace) -> int:
    plan, setup = source_of(args).load_with_setup()
    require_agent(plan, args.agent)
    connected: dict[str, Any] = {}
    if args.connect:
        from mcpgw.cli.connect import connect, print_report
        from mcpgw.cli.oneshot import run_gateway

        connected = run_gateway(plan, lambda gateway: connect(gateway, args.agent))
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
            print_report(connected)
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
    parts = [count(len(plan.servers), "server") + (aside and f" ({aside})")]
    rules = "no rules" if plan.agents is None else "rules for " + count(len(plan.agents), "agent")
    parts += [rules + (f" in {plan.rules_path}" if plan.rules_path else "")]
    parts += [count(warnings, "warning")] if warnings else []
    format = "" if setup.format == "mcpgw" else f" ({setup.format} format)"
    return f"{plan.config_path}{format} is valid: {', '.join(parts)}."


def _masked_plan(plan: Plan, setup: Setup) -> dict[str, Any]:
    """The Plan, with all that may be secret taken from the config as it was typed, and masked."""
    typed = setup.config
    shown: dict[str, Any] = {key: _with_defaults(value) for key, value in msgspec.structs.asdict(plan).items()}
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
