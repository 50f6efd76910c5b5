"""`mcpgw render-agents-md`. It reads only the config, so CI can check its output without any server or secret."""

import argparse
import difflib
import json
import os
import re
import stat
import sys
import traceback
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError
from jinja2.sandbox import SandboxedEnvironment

from mcpgw.cli import UsageError
from mcpgw.cli.blocks import marked, merged
from mcpgw.cli.common import config_argument, printable, require_agent, source_of, surface_option
from mcpgw.cli.launcher import command_option, start_command
from mcpgw.config.files import Files
from mcpgw.config.folders import write_atomically
from mcpgw.config.plan import Plan
from mcpgw.config.schema import Config
from mcpgw.core.view import View
from mcpgw.surfaces.names import prefixed

LONGEST = 300  # characters of one description

_CURSOR_RULE = "---\ndescription: How to find and call MCP tools through mcpgw\nalwaysApply: true\n---\n"


def arguments(parser: argparse.ArgumentParser) -> None:
    config_argument(parser)
    parser.add_argument("--agent", metavar="NAME", help="write for this agent (default: for all)")
    parser.add_argument("--pinned", action="store_true", help="the client pins that agent, so agent_id is left out")
    parser.add_argument("--format", choices=("agents", "claude-subagent", "cursor-rule"), default="agents")
    parser.add_argument("--template", metavar="FILE", help="a jinja2 template of your own")
    parser.add_argument("--write", metavar="FILE", help="put the marked block into this file, and keep the rest")
    parser.add_argument("--check", action="store_true", help="with --write: change nothing; exit 1 if it is stale")
    surface_option(parser)
    command_option(parser)


def run(args: argparse.Namespace) -> int:
    subagent = args.format == "claude-subagent"
    if args.check and not args.write:
        raise UsageError("--check needs the file to compare with: --write FILE --check")
    if (subagent or args.pinned) and not args.agent:
        raise UsageError(f"{'--format claude-subagent' if subagent else '--pinned'} needs --agent NAME")
    plan, setup = source_of(args).load_with_setup()
    require_agent(plan, args.agent)
    text = marked(_render(args.template, _context(plan, setup.config, args.agent, args.pinned or subagent)))
    if subagent:
        text = _subagent(args, plan, setup.config) + text
    elif args.format == "cursor-rule":
        text = _CURSOR_RULE + text
    if args.write is None:
        print(text, end="")
        return 0
    return _write(args.write, text.encode(), args.check)


def _context(plan: Plan, typed: Config, agent: str | None, pinned: bool) -> dict[str, Any]:
    """Descriptions are taken as they were typed: a variable's value may be secret, and differs between machines."""
    fallback = View(plan, lambda _: {}, None, None).agent
    can_declare = not pinned and plan.surfaces != ("direct",)
    views = [
        View(plan, lambda _: {}, name, None) for name in ([agent] if agent or plan.agents is None else plan.agents)
    ]
    servers = {
        name: {"name": _line(name), "description": _text(typed.servers[name].description)} for name in plan.servers
    }

    def agent_id(view: View) -> str | None:
        return view.agent if can_declare and view.agent != fallback else None

    def about(view: View) -> dict[str, Any]:
        return {
            "name": view.agent and _line(view.agent),
            "description": _text(typed.agents[view.agent].description) if view.agent and typed.agents else "",
            "agent_id": agent_id(view),
            "read_only": any(policy.read_only for policy in view.policies),
            "servers": [servers[name] for name in view.servers],
        }

    def example(view: View, server: str, tool: str | None = None) -> dict[str, Any]:
        topic = [
            word
            for word in re.findall(r"\w{4,30}", typed.servers[server].description.lower())
            if word != server.lower()
        ]
        return {
            "agent": view.agent and _line(view.agent),
            "identity": {"agent_id": agent_id(view)} if agent_id(view) else {},
            "server": server,
            "tool": tool,
            "query": " ".join([server, *(re.findall(r"[^\W_]+", tool) if tool else topic[:1])]),
            "listed": prefixed(server, tool or "TOOL") if plan.servers[server].prefix else tool or "TOOL",
        }

    real = (example(view, *named) for view in views for named in _named_tools(view, typed))
    blank = (example(view, server) for view in views for server in view.servers)
    return {
        "agents": [*map(about, views)],
        "example": next(real, None) or next(blank, None),
        "surfaces": plan.surfaces,
        "has_rules": plan.agents is not None,
    }


def _named_tools(view: View, typed: Config) -> Iterator[tuple[str, str]]:
    """Those that the config spells out, and that the agent may call whatever their definitions say."""
    granted = typed.agents[view.agent].allow.tools if view.agent and typed.agents else {}
    named = [*map(view.split, typed.pinned)]
    named += [(server, tool) for server, tools in granted.items() for tool in tools]
    named += [(server, tool) for server in view.servers for tool in typed.servers[server].include_tools or ()]
    for server, tool in named:
        is_plain = server in view.servers and re.fullmatch(r"[\w.-]+", tool)  # no glob, and no variable
        if is_plain and view.servers[server].keeps(tool) and view.allows(server, tool):
            yield server, tool


def _render(path: str | None, context: dict[str, Any]) -> str:
    jinja = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {"code": _code, "json": _json}
    if path is None:
        return jinja.from_string(files("mcpgw.templates").joinpath("agents.md.j2").read_text("utf-8")).render(context)
    source = Files().read(path)
    try:
        return jinja.from_string(source).render(context).encode().decode()
    except TemplateSyntaxError as error:
        raise UsageError(f"{path}:{error.lineno}: {error.message}") from None
    except Exception as error:  # a template is a program, and can fail like one
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
        raise UsageError(f"{path}:{lines[-1] if lines else 1}: {error}") from None


def _subagent(args: argparse.Namespace, plan: Plan, typed: Config) -> str:
    """Front matter that gives the subagent a pinned gateway, and takes away the one of the main conversation."""
    name = re.sub(r"[^a-z0-9]+", "-", args.agent.lower()).strip("-") or "agent"
    program, *words = start_command(args, plan)
    about = (typed.agents or {})[args.agent].description or f"Works with the MCP tools of agent {args.agent}."
    lines = [
        f"name: {_json(name)}",
        f"description: {_json(_line(about))}",
        "disallowedTools: mcp__mcpgw",
        "mcpServers:",
        f"  - mcpgw-{name}:",
        "      type: stdio",
        f"      command: {_json(program)}",
        f"      args: {_json(words)}",
    ]
    return "---\n" + marked("\n".join(lines), "# {}") + "---\n"


def _write(path: str, fresh: bytes, check: bool) -> int:
    real = os.path.realpath(path)  # CLAUDE.md is often a link to AGENTS.md
    old, mode = b"", None
    if os.path.exists(real):
        if not os.path.isfile(real):
            raise UsageError(f"{path}: not a file")
        with open(real, "rb") as file:
            old, mode = file.read(), stat.S_IMODE(os.fstat(file.fileno()).st_mode)
    new = merged(old, fresh, path)
    if new != old and check:
        before, after = (data.decode(errors="replace").splitlines() for data in (old, new))
        print(printable("\n".join(difflib.unified_diff(before, after, path, path, lineterm=""))))
    elif new != old:
        os.makedirs(os.path.dirname(real), exist_ok=True)
        write_atomically(real, new, 0o666 if mode is None else mode)
        if mode is not None:
            os.chmod(real, mode)  # whatever the umask
    state = "is up to date" if new == old else "is out of date; run this without --check" if check else "was written"
    print(printable(f"{path} {state}."), file=sys.stderr)
    return int(check and new != old)


def _line(text: str) -> str:
    return printable(" ".join(text.split()))


def _text(text: str) -> str:
    """One line that Markdown shows as it is. In CLAUDE.md, a word that starts with @ would import a file."""
    line = _line(text)
    line = line if len(line) <= LONGEST else line[: LONGEST - 1] + "…"
    return re.sub(r"[\\`*\[\]<>|~]|&(?=#?\w+;)|(?<![^\W_])[_@#]|_(?![^\W_])", r"\\\g<0>", line)


def _code(text: str) -> str:
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _json(value: object) -> str:
    text = printable(json.dumps(value, ensure_ascii=False))
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")
