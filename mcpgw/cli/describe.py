"""`mcpgw describe`."""

import argparse

import msgspec

from mcpgw.cli.common import agent_option, json_option, print_json, printable
from mcpgw.cli.oneshot import ask_tool, with_gateway


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="server::tool")
    agent_option(parser)
    json_option(parser)


def run(args: argparse.Namespace) -> int:
    definition = with_gateway(args, lambda gateway: ask_tool(gateway, args.agent, "gateway_describe", {"id": args.id}))
    if args.json:
        print_json(definition)
    else:
        print(printable(msgspec.json.format(bytes(definition)).decode()))
    return 0
