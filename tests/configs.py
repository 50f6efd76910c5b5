"""Loading configs in this process, which is quick enough for tables of cases. Commands are tested on the built file."""

import json
from pathlib import Path

import msgspec
import pytest
import yaml

from mcpgw.config.problems import ConfigError
from mcpgw.config.source import Source

SAMPLES = Path(__file__).parent / "client_configs"


class Machine:
    """A home folder, with a project as the working folder."""

    def __init__(self, path):
        self.home, self.cwd = path, path / "project"
        self.cwd.mkdir()

    def write(self, name, content):
        """`name` is relative to the project, or starts with ~/. Content that is not text is written as JSON."""
        path = self.home / name[2:] if name.startswith("~/") else self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def find(self, config=None, rules=None, **environ):
        named = [path and str(path) for path in (config, rules)]
        return Source(*named, (), False, {"HOME": str(self.home), **environ}).load()

    def load(self, content, name="config.yaml", **environ):
        return self.find(self.write(name, content), **environ)

    def server(self, entry, **environ):
        """The plan of one server, given as YAML on one line."""
        return self.load(f"servers:\n  a: {entry}\n", **environ).servers["a"]

    def refusal(self, content, name="config.yaml", **environ):
        with pytest.raises(ConfigError) as caught:
            self.load(content, name, **environ)
        return str(caught.value).replace(f"{self.cwd}/", "")


def own_env(server):
    return {name: value for name, value in server.endpoint.env.items() if name not in ("HOME", "MCPGW_PARENTS")}


def meaning(plan):
    """A Plan, without what names its file."""
    tree = msgspec.to_builtins(plan)
    for server in tree["servers"].values():
        server["endpoint"].get("env", {}).pop("MCPGW_PARENTS", None)
    return tree | {"config_path": None, "rules_path": None, "warnings": len(plan.warnings)}


def in_every_syntax(tree):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return f"[{', '.join(map(toml, value))}]"
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

    return {
        "config.json": json.dumps(tree),
        "config.yaml": yaml.safe_dump(tree, sort_keys=False),
        "config.toml": "".join(f"{key} = {toml(value)}\n" for key, value in tree.items()),
    }
