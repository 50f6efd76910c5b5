"""`mcpgw call`."""

import argparse
import sys
from typing import Any

from msgspec import DecodeError, Raw

from mcpgw.cli import UsageError
from mcpgw.cli.common import agent_option, json_option, print_json, printable
from mcpgw.cli.oneshot import call_tool, with_gateway
from mcpgw.protocol import wire


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="server::tool")
    parser.add_argument("arguments", nargs="?", default="{}", metavar="JSON", help="an object, or - to read stdin")
    parser.add_argument("--timeout-ms", type=int, metavar="MS", help="default: the server's timeout_ms, or 30000")
    agent_option(parser)
    json_option(parser)


def run(args: argparse.Namespace) -> int:
    try:
        data = (sys.stdin.buffer.read().decode("utf-8-sig") if args.arguments == "-" else args.arguments).encode()
        wire.members(data)
    except (DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"""the arguments must be a JSON object, such as '{{"path": "a.txt"}}': {error}""") from None
    given = {"id": args.id, "args": Raw(wire.one_line(data)), "timeoutMs": args.timeout_ms}
    result = with_gateway(args, lambda gateway: call_tool(gateway, args.agent, "gateway_invoke", given))
    if args.json:
        print_json(result)
    elif blocks := _blocks(result):
        for text in map(_shown, blocks):
            print(printable(text) if sys.stdout.isatty() else text, end="" if text.endswith("\n") else "\n")
    else:
        print_json(result.get("structuredContent", result))
    return 1 if wire.plain(result.get("isError")) else 0


def _blocks(result: dict[str, Any]) -> list[Any]:
    try:
        blocks = wire.plain(result.get("content"))
    except (DecodeError, RecursionError):
        return []
    return blocks if isinstance(blocks, list) else []


def _shown(block: Any) -> str:
    if isinstance(block, dict) and block.get("type") == "text":
        return str(block.get("text"))
    if isinstance(block, dict) and isinstance(block.get("data"), str):
        return f"[{block.get('mimeType')}, about {len(block['data']) * 3 // 4} bytes; --json has the data]"
    return wire.encode(block).decode()
