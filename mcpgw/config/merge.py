"""Several configs, in any format, as one of ours in YAML. Variables stay references."""

import os
import re
from typing import Any

import msgspec
import yaml

from mcpgw.config.adapters import other_projects
from mcpgw.config.discovery import gateway_arguments
from mcpgw.config.problems import KeyPath, plain
from mcpgw.config.reading import Setup, sets_default
from mcpgw.config.schema import Config
from mcpgw.config.variables import REFERENCE, fix_folders, literal, map_text

Tree = dict[str, Any]


def merge(setups: list[Setup], folder: str, cwd: str) -> tuple[Tree, list[str]]:
    """The config to be saved in `folder`, and what the user should know. In a clash, the earlier file wins."""
    merged: Tree = {"servers": {}}
    notes: list[str] = []
    for setup in setups:
        path, typed = setup.document.path, setup.document.tree
        tree = _moved(msgspec.to_builtins(setup.config), os.path.dirname(path), folder)
        for name, server in tree.pop("servers", {}).items():
            if note := _add_server(merged["servers"], name, server, setup.refusals.get(name)):
                notes.append(f"{path}: `{name}` {note}")
        if others := other_projects(typed, cwd):
            notes.append(f"{path}: the servers of other projects are left out: {', '.join(others)}")
        for section in (tree.get("search", {}), *tree.get("agents", {}).values()):
            for key in [key for key, value in section.items() if value == {} and key != "semantic"]:
                del section[key]
        if "agents" in tree:
            only_rules = setup.format == "mcpgw" and "servers" not in typed and not sets_default(typed)  # as --rules
            tree["defaults"] = {"deny_on_missing_agent": only_rules or setup.config.defaults.deny_on_missing_agent}
        for key, section in tree.items():
            if key == "agents":
                ours = merged.setdefault(key, {})
                clashes = [f"agents.{name}" for name, agent in section.items() if ours.setdefault(name, agent) != agent]
            else:
                clashes = [key] if section != {} and merged.setdefault(key, section) != section else []
            notes += [f"{path}: `{clash}` differs from an earlier file's, and is left out" for clash in clashes]
    return {key: merged[key] for key in Config.__struct_fields__ if key in merged}, notes


def _add_server(servers: Tree, name: str, server: Tree, refusal: str | None) -> str | None:
    command = server.get("command", [])
    words = [*(command.split() if isinstance(command, str) else command), *server.get("args", [])]
    if gateway_arguments(tuple(words)) is not None or "agent-mcp-gateway" in words:
        return "is left out, since it starts a gateway"
    if isinstance(command, str) and "args" in server and not re.search(r"[\s\"']", command):
        server["command"] = [command, *server.pop("args")]
    if plain(server.get("transport", "")) in ("stdio", "http", "streamablehttp"):  # these follow from the rest
        del server["transport"]
    if refusal:
        server["enabled"] = False
    if servers.setdefault(name, server) == server:
        return refusal and f"is switched off: {refusal}"
    # It is switched off because the rules that name the first would not bind it.
    other = next(other for n in range(2, len(servers) + 3) if (other := f"{name}-{n}") not in servers)
    servers[other] = server | {"enabled": False}
    return f"differs from an earlier file's, so it is kept as `{other}`, switched off"


def _moved(tree: Tree, old: str, new: str) -> Tree:
    """What was relative to the old file still means the same place."""

    def rebased(path: str) -> str:
        fixed = os.path.isabs(path) or path.startswith("~") or re.match(REFERENCE, path)
        return path if fixed else literal(old + os.sep) + path.removeprefix("./")

    def rewritten(match: re.Match[str]) -> str:
        body = match["braced"] or ""
        if body.startswith("file:") and not body.startswith("file:~"):
            return f"${{file:{os.path.normpath(os.path.join(old, body[5:]))}}}"
        return match[0].replace("${env:", "${", 1)  # so that two clients' spellings are no clash

    def move(text: str, at: KeyPath) -> str:
        if old == new:
            return text
        is_path = at == ("audit", "path") or (at[0] == "servers" and at[2:] in (("cwd",), ("env_file",)))
        if is_path or (at == ("search", "semantic", "model") and text.startswith(".")):
            text = rebased(text)
        return re.sub(REFERENCE, rewritten, fix_folders(text, {"configDir": old}))

    moved: Tree = map_text(tree, move)
    return moved


class _Dumper(yaml.SafeDumper):
    """Lists on one line, mappings as blocks, and no anchors."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, flow_style=True)

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def as_yaml(tree: Tree) -> str:
    sections = ({key: section} for key, section in tree.items())
    return "\n".join(yaml.dump(one, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=118) for one in sections)
