"""What the commands share: options, the way to a Plan, and safe output."""

import argparse
import os
import re
from typing import get_args

import msgspec

from mcpgw.cli import UsageError
from mcpgw.config.plan import Plan
from mcpgw.config.schema import Surface
from mcpgw.config.source import Source


def config_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config_file", nargs="?", metavar="CONFIG", help="the same as -c")


def agent_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--agent", metavar="NAME", help="act as this agent, under its rules")


def surface_option(parser: argparse.ArgumentParser) -> None:
    surfaces = get_args(Surface)
    parser.add_argument("--surface", action="append", choices=surfaces, help="the tools to list; may be repeated")


def json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def source_of(args: argparse.Namespace) -> Source:
    given = vars(args)
    if args.config and given.get("config_file") not in (None, args.config):
        raise UsageError(f"two configs are named, {args.config_file} and {args.config}; `init --from` merges files")
    return Source(
        config=given.get("config_file") or args.config,
        rules=args.rules,
        surfaces=tuple(given.get("surface") or ()),
        debug=given.get("debug", False),
        environ=dict(os.environ),
    )


def require_agent(plan: Plan, agent: str | None) -> None:
    if agent is None:
        return
    if plan.agents is None:
        raise UsageError(f"--agent {agent} needs rules, but {plan.config_path} has no `agents` section")
    if agent not in plan.agents:
        raise UsageError(f"there is no agent named {agent!r}. The agents are: {', '.join(plan.agents) or 'none'}")


def printable(text: str) -> str:
    """Others' text, unable to steer a terminal."""
    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    return re.sub(controls, lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_json(value: object) -> None:
    print(printable(msgspec.json.encode(value).decode()))


def print_table(header: list[str], rows: list[list[str]]) -> None:
    cells = [[printable(" ".join(cell.split())) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
