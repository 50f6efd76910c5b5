"""`mcpgw client-config`. The entry goes to stdout, and advice to stderr. Variables are named, never shown."""

import argparse
import json
import os
import re
import sys
from typing import Any, NamedTuple

from mcpgw.cli import UsageError
from mcpgw.cli.common import agent_option, printable, require_agent, source_of, surface_option
from mcpgw.cli.launcher import command_option, start_command
from mcpgw.config import adapters
from mcpgw.config.adapters import CODEX, DESKTOP, MCP_SERVERS, OPENCODE, Dialect
from mcpgw.config.variables import REFERENCE


class Client(NamedTuple):
    dialect: Dialect
    file: str
    type: str | None = None
    forward: str | None = None  # how it hands on a variable by name, if it would withhold it otherwise


CLIENTS = {
    "claude-code": Client(MCP_SERVERS, ".mcp.json, or ~/.claude.json", "stdio"),
    "claude-desktop": Client(DESKTOP, "claude_desktop_config.json (Settings, Developer, Edit Config)"),
    "codex": Client(CODEX, "~/.codex/config.toml"),
    "cursor": Client(MCP_SERVERS, ".cursor/mcp.json, or ~/.cursor/mcp.json", "stdio", "${env:%s}"),
    "gemini": Client(adapters.GEMINI, ".gemini/settings.json, or ~/.gemini/settings.json", None, "${%s:-}"),
    "opencode": Client(OPENCODE, "opencode.json, or ~/.config/opencode/opencode.json", "local"),
    "vscode": Client(adapters.VS_CODE, ".vscode/mcp.json, or the profile's mcp.json", "stdio"),
    "windsurf": Client(MCP_SERVERS, "~/.config/devin/mcp_config.json", None, "${env:%s}"),
    "zed": Client(adapters.ZED, ".zed/settings.json, or ~/.config/zed/settings.json"),
}
# Settings that are written out, so that the client's gateway is the one that this shell's commands see.
_PATHS = ("MCPGW_STATE", "MCPGW_CACHE", "GATEWAY_AUDIT_LOG")
_WORDS = ("GATEWAY_DEFAULT_AGENT", "GATEWAY_INIT_STRATEGY")
_NETWORK = r"(?i)(https?|all|no)_proxy|.*(ssl_cert_(file|dir)|ca_certs|ca_bundle)"


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("client", choices=CLIENTS, metavar="CLIENT", help=", ".join(CLIENTS))
    agent_option(parser)
    surface_option(parser)
    command_option(parser)


def run(args: argparse.Namespace) -> int:
    client, plan = CLIENTS[args.client], source_of(args).load()
    require_agent(plan, args.agent)
    dialect, command = client.dialect, start_command(args, plan)
    env = {name: os.path.abspath(os.path.expanduser(os.environ[name])) for name in _PATHS if os.environ.get(name)}
    env |= {name: os.environ[name] for name in _WORDS if os.environ.get(name)}
    for word in () if args.command else (*command, *env.values()):
        if found := re.search(dialect.references or REFERENCE, word):
            raise UsageError(f"{args.client} would take {found[0]} in {word} for a variable; move or rename that")
    notes = [f"Add this to {client.file}."]
    if client.forward:
        env |= {name: client.forward % name for name in plan.variables if name not in env}
    elif dialect is DESKTOP:
        env["PATH"] = os.environ.get("PATH", os.defpath)  # a desktop program's own has neither npx nor uvx
        if names := ", ".join(name for name in plan.variables if name not in env):
            notes += [f"It cannot pass on {names}. Write their values under env, or give their servers an env_file."]

    entry: dict[str, Any] = {"type": client.type} if client.type else {}
    entry |= {"command": command} if dialect is OPENCODE else {"command": command[0], "args": command[1:]}
    if dialect is CODEX:
        entry["env_vars"] = sorted({*plan.variables, *(name for name in os.environ if re.fullmatch(_NETWORK, name))})
    entry["environment" if dialect is OPENCODE else "env"] = env
    entry = {key: value for key, value in entry.items() if value or key == "args"}
    print(printable("\n".join(notes)), file=sys.stderr)
    print(printable(_toml(entry) if dialect is CODEX else _json({dialect.root: {"mcpgw": entry}}, indent=2)))
    return 0


def _toml(entry: dict[str, Any]) -> str:
    """JSON's strings and arrays are TOML's too."""
    lines = [f"{key} = {_json(value)}" for key, value in entry.items() if key != "env"]
    lines += [f"env.{name} = {_json(value)}" for name, value in entry.get("env", {}).items()]
    return "\n".join([f"[{CODEX.root}.mcpgw]", *lines])


def _json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)
