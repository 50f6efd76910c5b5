"""`mcpgw init`."""

import argparse
import os
import shlex
from contextlib import suppress
from importlib.resources import files

from mcpgw.cli import UsageError
from mcpgw.cli.common import printable, source_of
from mcpgw.cli.schema import schema_text
from mcpgw.config.compiler import compile_plan
from mcpgw.config.discovery import HOME_CONFIGS, LEGACY_CONFIG, LEGACY_HOME, Found, NoConfig, find_config
from mcpgw.config.merge import as_yaml, merge
from mcpgw.config.problems import ConfigError
from mcpgw.config.reading import Setup, read_setup
from mcpgw.config.variables import Host

SCHEMA_FILE = "config.schema.json"
CLIENT_FILES = (
    "~/.claude.json",
    ".mcp.json",
    "{apps}/Claude/claude_desktop_config.json",
    "~/.cursor/mcp.json",
    ".cursor/mcp.json",
    "{apps}/Code/User/mcp.json",
    ".vscode/mcp.json",
    "~/.copilot/mcp-config.json",
    *(f"{folder}/opencode.{extension}" for folder in ("~/.config/opencode", ".") for extension in ("json", "jsonc")),
    "~/.codex/config.toml",
    ".codex/config.toml",
    "~/.gemini/settings.json",
    ".gemini/settings.json",
    "~/.config/devin/mcp_config.json",
    "~/.codeium/windsurf/mcp_config.json",
    "~/.config/zed/settings.json",
    ".zed/settings.json",
)
_APPS = ("~/.config", "~/Library/Application Support", "~/AppData/Roaming")


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from", dest="sources", nargs="+", action="extend", default=[], metavar="FILE", help="files to convert"
    )


def run(args: argparse.Namespace) -> int:
    given = source_of(args).host()
    # The files at hand are converted, whatever this shell's variables point to.
    pointers = ("MCP_GATEWAY_CONFIG", "GATEWAY_MCP_CONFIG", "GATEWAY_RULES")
    host = Host({name: value for name, value in given.environ.items() if name not in pointers}, given.cwd, given.files)
    target = host.path(args.config or HOME_CONFIGS[0])
    if not target.lower().endswith((".yaml", ".yml")):
        raise UsageError(f"init writes YAML, so name a .yaml file instead of {target}")
    if os.path.lexists(target):
        raise UsageError(f"{target} already exists; edit it, or name a new file with -c")

    rules = args.rules or given.environ.get("GATEWAY_RULES")
    found = [*_hidden_by(target, host), *(Found(host.path(name)) for name in args.sources)]
    paths = [each.path for each in found]
    setups = [read_setup(each, rules, host) for at, each in enumerate(found) if each.path not in paths[:at]]
    for setup in setups:
        compile_plan(setup, host)  # a mistake is told at its own line, and nothing is written
    if setups:
        tree, notes = merge(setups, os.path.dirname(target), host.cwd)
        text = as_yaml(tree)
    else:
        text, notes = files("mcpgw.templates").joinpath("starter.yaml").read_text("utf-8"), []
    _write(target, f"# yaml-language-server: $schema={SCHEMA_FILE}\n{text}")
    with suppress(FileExistsError):
        _write(os.path.join(os.path.dirname(target), SCHEMA_FILE), schema_text("config"))

    lines = [f"Wrote {target}, and {SCHEMA_FILE} beside it for editors."]
    lines += dict.fromkeys(f"  converted {document.path}" for setup in setups for document in setup.documents)
    code = 0
    try:
        notes += compile_plan(read_setup(Found(target), None, host), host).warnings if setups else ()
    except ConfigError as error:  # such as one file's rule that nearly names another's server
        code, notes = 2, [*notes, f"mend the new file before using it: {error}"]
    lines += [f"note: {note}" for note in notes]
    lines += [f"note: unset {name}, which still points elsewhere" for name in pointers if given.environ.get(name)]
    if not args.sources:
        lines += _offer(host, setups, target)
    named = f" {shlex.quote(target)}" if args.config else ""
    print(printable("\n".join([*lines, f"Next: mcpgw check{named} --connect"])))
    return code


def _hidden_by(target: str, host: Host) -> list[Found]:
    """The setups that discovery finds today, and would not find once the target exists."""
    places = list(map(host.path, HOME_CONFIGS))
    if target not in places:
        return []
    try:
        found = find_config(None, host)
    except NoConfig:
        return []
    if found.path in places[: places.index(target)]:
        raise UsageError(f"{found.path} already exists, and would hide {target}")
    elsewhere = host.path(os.path.join(LEGACY_HOME, LEGACY_CONFIG))  # what other working folders use
    return [found, Found(elsewhere)] if found.by_trust and host.files.exists(elsewhere) else [found]


def _write(path: str, text: str) -> None:
    """Private, since converted files often hold tokens."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)


def _offer(host: Host, converted: list[Setup], target: str) -> list[str]:
    paths = dict.fromkeys(host.path(place.format(apps=apps)) for place in CLIENT_FILES for apps in _APPS)
    counts = {}
    for path in paths.keys() - {setup.document.path for setup in converted}:
        with suppress(ConfigError):
            if os.path.isfile(path) and (servers := read_setup(Found(path), None, host).config.servers):
                counts[path] = len(servers)
    if not counts:
        return []
    listed = [path for path in paths if path in counts]
    return [
        "These files on this machine define servers:",
        *(f"  {path} ({counts[path]})" for path in listed),
        "To start from them instead, delete the new file and run:",
        "  " + shlex.join(["mcpgw", "init", "-c", target, "--from", *listed]),
    ]
