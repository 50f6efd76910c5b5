"""Where a Plan comes from."""

import hashlib
import os
import re
from typing import Any

import msgspec
from msgspec import Struct

from mcpgw.config.plan import Local, Plan, Remote, ServerPlan
from mcpgw.config.policy import compile_policy
from mcpgw.config.problems import ConfigError
from mcpgw.config.schema import Config, OAuth


class Source(Struct, frozen=True):
    config: str | None
    rules: str | None
    surfaces: tuple[str, ...]
    debug: bool
    environ: dict[str, str]

    def load(self) -> Plan:
        path = os.path.abspath(self.config or self.environ.get("MCP_GATEWAY_CONFIG", "config.yaml"))
        values = {**self.environ, "configDir": os.path.dirname(path)}
        decode: Any = {".json": msgspec.json, ".toml": msgspec.toml}.get(os.path.splitext(path)[1], msgspec.yaml).decode

        def expand(value: Any) -> Any:
            if isinstance(value, str):
                form = r"(?:<env:|\$<|\$\{(?:env:)?|\{env:)(\w+)(?::-([^}]*))?[>}]"
                return re.sub(form, lambda m: values.get(m[1], m[2] or ""), value)
            if isinstance(value, dict):
                return {k: expand(v) for k, v in value.items()}
            return [expand(v) for v in value] if isinstance(value, list) else value

        try:
            with open(path, "rb") as file:
                config = msgspec.convert(expand(decode(file.read())), Config)
        except (OSError, msgspec.MsgspecError) as error:
            raise ConfigError(f"{path}: {error}") from None
        servers = {}
        for name, s in config.servers.items():
            endpoint: Any
            if s.url:
                kind: Any = s.transport or ("websocket" if s.url.startswith("ws") else "auto")
                endpoint = Remote(s.url, kind, s.headers, OAuth() if s.oauth is True else s.oauth or None)
                label = "/".join(s.url.split("/")[:3])
            else:
                argv = (*([s.command] if isinstance(s.command, str) else s.command), *s.args)
                base = {k: v for k, v in self.environ.items() if k in ("PATH", "HOME") or s.inherit_env}
                cwd = os.path.join(os.path.dirname(path), s.cwd) if s.cwd else os.getcwd()
                endpoint, label = Local(argv, base | s.env, cwd), os.path.basename(argv[0])
            key = hashlib.sha256(msgspec.json.encode([s.command, s.args, s.env, s.url, s.headers])).hexdigest()[:32]
            if s.enabled:
                servers[name] = ServerPlan(
                    name, s.description, label, endpoint, key, (), s.include_tools, s.exclude_tools, s.start == "eager",
                    s.idle_timeout_ms and s.idle_timeout_ms / 1000, s.timeout_ms and s.timeout_ms / 1000,
                    s.startup_timeout_ms / 1000, s.prefix, s.scope == "shared",
                )  # fmt: skip
        surfaces: Any = self.surfaces or ((config.surface,) if isinstance(config.surface, str) else config.surface)
        agents = None if config.agents is None else {n: compile_policy(n, a) for n, a in config.agents.items()}
        return Plan(
            servers, agents, self.environ.get("GATEWAY_DEFAULT_AGENT"), config.defaults.deny_on_missing_agent, surfaces,
            config.pinned, config.search, config.jobs, config.results, config.audit, config.http, config.limits,
            self.debug, (), path, None, (),
        )  # fmt: skip
