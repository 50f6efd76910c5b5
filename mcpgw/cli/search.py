"""`mcpgw search`."""

import argparse
import os
import sys
from typing import Any

from msgspec import Raw

from mcpgw.cli import UsageError
from mcpgw.cli.common import agent_option, json_option, print_json, print_table, printable
from mcpgw.cli.oneshot import ask_tool, with_gateway
from mcpgw.core.gateway import Gateway
from mcpgw.protocol import wire


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", nargs="*", metavar="QUERY", help="keywords; without any, the servers are listed")
    parser.add_argument("--server", default="", help="search only this server; without QUERY, list its tools")
    parser.add_argument("--limit", type=int, help="at most this many results (default 10, at most 50)")
    parser.add_argument("--explain", action="store_true", help="show where each result's points come from")
    agent_option(parser)
    json_option(parser)


def run(args: argparse.Namespace) -> int:
    if (args.limit or 0) < 0:
        raise UsageError("--limit cannot be negative")

    async def search(gateway: Gateway) -> Raw:
        gateway.catalog.refresh()
        await gateway.catalog.settle("old")
        await gateway.finder(gateway.view(args.agent)).prepare_fully()  # it will not live to finish in the background
        query, server = (os.fsencode(text).decode(errors="replace") for text in (" ".join(args.query), args.server))
        given = {"query": query, "limit": args.limit, "filters": {"server": server}}
        return await ask_tool(gateway, args.agent, "gateway_search", given | {"explain": args.explain})

    raw = with_gateway(args, search)
    answer = wire.plain(raw)
    if args.json:
        print_json(raw)
    else:
        _show(answer)
    return 1 if "hint" in answer else 0


def _show(answer: dict[str, Any]) -> None:
    for result in answer["results"]:
        lines = [f"{result['id']}({result['params']})", result["description"]]
        if "why" in result:
            lines += [*result["why"], f"{result['score']:4}     in all"]
        print("\n    ".join(printable(line.replace("\n", " ")) for line in lines if line))
    notes = [f"not searched: {server}: {why}" for server, why in answer.get("unavailable", {}).items()]
    if "hint" in answer:
        servers = ", ".join(answer["servers"]) or "none"
        notes.append(f"No tool fits. Try other words, or list a server's tools with --server. Servers: {servers}")
    elif "servers" in answer:
        rows = [[server["name"], str(server["tools"]), server["description"]] for server in answer["servers"]]
        print_table(["SERVER", "TOOLS", "DESCRIPTION"], rows)
    elif "more" in answer:
        notes.append(f"{answer['total'] - answer['found']} more: {', '.join(answer['more'])}")
    for note in filter(None, [*notes, answer.get("warning")]):
        print(printable(note), file=sys.stderr)
