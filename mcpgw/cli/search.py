"""`mcpgw search`."""

import argparse
import sys

from msgspec import Raw

from mcpgw.cli.common import agent_option, json_option, print_json, printable
from mcpgw.cli.oneshot import ask_tool, with_gateway
from mcpgw.core.gateway import Gateway
from mcpgw.protocol import wire


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", nargs="*", metavar="QUERY", help="keywords; without any, the servers are listed")
    parser.add_argument("--server", help="search only this server")
    parser.add_argument("--limit", type=int, default=10, help="at most this many results (default 10)")
    agent_option(parser)
    json_option(parser)


def run(args: argparse.Namespace) -> int:
    async def search(gateway: Gateway) -> Raw:
        gateway.catalog.refresh()
        await gateway.catalog.settle("old")
        given = {"query": " ".join(args.query), "limit": args.limit, "filters": {"server": args.server}}
        return await ask_tool(gateway, args.agent, "gateway_search", given)

    raw = with_gateway(args, search)
    answer = wire.plain(raw)
    if args.json:
        print_json(raw)
    else:
        for result in answer["results"]:
            print(printable(f"{result['id']}({result['params']})\n    {result['description']}"))
        for server, why in answer.get("unavailable", {}).items():
            print(printable(f"not searched: {server}: {why}"), file=sys.stderr)
    return 0 if answer["results"] else 1
