"""Where a Plan comes from: the command line's choices, and the environment."""

import os

from msgspec import Struct, field
from msgspec.structs import replace

from mcpgw.config.compiler import compile_plan
from mcpgw.config.discovery import find_config
from mcpgw.config.environment import parents
from mcpgw.config.files import Files
from mcpgw.config.plan import Plan
from mcpgw.config.problems import ConfigError
from mcpgw.config.reading import Setup, read_setup
from mcpgw.config.schema import Surface
from mcpgw.config.variables import Host


class Source(Struct):
    config: str | None
    rules: str | None
    surfaces: tuple[Surface, ...]
    debug: bool
    environ: dict[str, str]
    files: Files = field(default_factory=Files)  # what the last load looked at, even if it failed

    def load(self) -> Plan:
        return self.load_with_setup()[0]

    def load_with_setup(self) -> tuple[Plan, Setup]:
        host = self.host()
        self.files = host.files
        found = find_config(self.config, host)
        above = parents(self.environ)
        if os.path.realpath(found.path) in map(os.path.realpath, above):
            chain = " starts ".join([*above, found.path])
            raise ConfigError(f"a loop of gateways: {chain}; remove the server that starts mcpgw from one of them")
        setup = read_setup(found, self.rules, host)
        plan = compile_plan(setup, host)
        surfaces = tuple(dict.fromkeys(self.surfaces)) or plan.surfaces
        return replace(plan, surfaces=surfaces, debug=self.debug or plan.debug), setup

    def host(self) -> Host:
        try:
            return Host(self.environ, os.getcwd(), Files())
        except FileNotFoundError:
            raise ConfigError("the working folder no longer exists; start the gateway in another") from None
