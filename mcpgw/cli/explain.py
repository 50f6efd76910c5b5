"""`mcpgw explain`."""

import argparse
import os
import sys
from collections.abc import Iterator
from typing import Any, get_args

from msgspec import Raw

from mcpgw.cli import UsageError
from mcpgw.cli.common import json_option, print_json, print_table, printable
from mcpgw.cli.oneshot import with_gateway
from mcpgw.config.policy import Kind, Verdict, arg_rules
from mcpgw.core.arguments import read, unquote_containers
from mcpgw.core.gateway import Gateway
from mcpgw.core.view import View
from mcpgw.protocol.errors import GatewayError

Row = dict[str, Any]


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="AGENT")
    parser.add_argument("id", nargs="?", metavar="ID", help="server::tool, or a server; without it, all in reach")
    parser.add_argument("arguments", nargs="?", metavar="JSON", help="judge a call with these arguments")
    parser.add_argument("--kind", choices=get_args(Kind), default="tools", help="what ID names (default: tools)")
    parser.add_argument("--all", action="store_true", help="without ID: also list what is denied")
    json_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.id is None:
        return _print_reach(with_gateway(args, lambda gateway: _reach(gateway, args.agent, args.all)), args.json)
    row = with_gateway(args, lambda gateway: _judge(gateway, args))
    if args.json:
        print_json({"agent": args.agent, **row})
    else:
        how = "allowed by" if row["allowed"] else "denied by"
        print(printable(f"{row['id']}: {how} {row['rule']}{_why_not(row)}"))
        for note in filter(None, [_limits(row), row.get("unavailable"), row.get("not_found")]):
            print(printable(f"    {note}"))
    return 0 if row["allowed"] and "not_found" not in row else 1


async def _judge(gateway: Gateway, args: argparse.Namespace) -> Row:
    view, kind = gateway.view(args.agent), args.kind
    server, name = view.split(args.id)
    if not name and server not in view.plan.servers:
        raise UsageError(f"{view.no_server(server).message} A tool is named as server::tool.")
    if args.arguments is not None and not (name and kind == "tools"):
        raise UsageError("only a tool's arguments can be judged; name it as server::tool")
    try:
        given = None if args.arguments is None else read(Raw(os.fsencode(args.arguments)), view.plan.limits.nesting)
    except GatewayError as error:
        raise UsageError(error.message) from None
    verdict = view.verdict(server, kind if name else None, name, by_name=True)
    notes = {}
    if verdict.allowed and server not in view.plan.servers:
        notes["not_found"] = view.no_server(server).message
    elif verdict.allowed and name and kind == "tools":
        view = await _listed(gateway, args.agent)
        tool = view.offered.get(server, {}).get(name)
        if tool and given:
            unquote_containers(given, tool, view.plan.limits.nesting)
        verdict = view.verdict(server, kind, name, given)
        if server not in view.listings:
            notes["unavailable"] = f"its tools are not known: {gateway.catalog.trouble(server)}"
        elif tool is None:
            notes["not_found"] = view.not_found(args.id).message
    elif verdict.allowed and name and kind == "prompts":
        view = await _listed(gateway, args.agent, kind)
        if server in view.listings and name not in view.listings[server].prompts:
            notes["not_found"] = "the server lists no such prompt"
    return _row(view, server, kind if name else None, name, verdict) | notes


async def _listed(gateway: Gateway, agent: str, *kinds: str) -> View:
    gateway.catalog.refresh()
    await gateway.catalog.settle("old", *kinds)
    return gateway.view(agent)


async def _reach(gateway: Gateway, agent: str, denied_too: bool) -> Row:
    view = await _listed(gateway, agent, "prompts", "resources")
    rows = [row for row in _everything(view) if row["allowed"] or denied_too]
    unavailable = {name: gateway.catalog.trouble(name) for name in view.servers if name not in view.listings}
    return {"agent": agent, "rate_limit": view.policies[0].rate_limit, "access": rows, "unavailable": unavailable}


def _everything(view: View) -> Iterator[Row]:
    for server in view.plan.servers:
        yield _row(view, server, None, "", view.verdict(server))
        if server in view.servers and (listing := view.listings.get(server)):
            offers = ([*listing.tools], [*listing.resources, *listing.templates], [*listing.prompts])
            for kind, names in zip(get_args(Kind), offers, strict=True):
                yield from (_row(view, server, kind, name, view.verdict(server, kind, name)) for name in names)


def _row(view: View, server: str, kind: Kind | None, name: str, verdict: Verdict) -> Row:
    row: Row = {"kind": (kind or "servers")[:-1], "id": f"{server}::{name}" if kind else server}
    row |= {"allowed": verdict.allowed, "rule": verdict.rule}
    if kind == "tools" and view.allows(server, name) and (limits := arg_rules(view.policies[0], server, name)):
        row["args"] = [{"name": limit.parameter, "values": view.plan.mask_data([*limit.values])} for limit in limits]
    return row


def _limits(row: Row) -> str:
    return "; ".join(f"{limit['name']} must be {' or '.join(limit['values'])}" for limit in row.get("args", ()))


def _why_not(row: Row) -> str:
    """Unless the rule is an item that matched, or the limits that follow say it."""
    rule = row["rule"]
    if row["allowed"] or "args" in row or rule.endswith("]"):
        return ""
    if ".allow.args." in rule:
        return " (no known tool that it matches has this parameter)"
    return " (not known to be marked read-only)" if rule.endswith(".read_only") else " (nothing there matches)"


def _print_reach(report: Row, as_json: bool) -> int:
    if as_json:
        print_json(report)
        return 0
    rows = [
        [row["kind"], row["id"], "allowed" if row["allowed"] else "denied", row["rule"], _limits(row)]
        for row in report["access"]
    ]
    if rows:
        print_table(["KIND", "ID", "VERDICT", "RULE", ""], rows)
    else:
        print(printable(f"Agent {report['agent']} may use nothing."))
    if report["rate_limit"]:
        print(f"\nAt most {report['rate_limit']} calls a minute.")
    for server, why in report["unavailable"].items():
        print(printable(f"not listed: {server}: {why}"), file=sys.stderr)
    return 0
