"""The Plan: a config with everything resolved. The core reads nothing else, and a reload swaps it whole."""

from functools import cached_property
from itertools import chain
from typing import Any, Literal

from msgspec import Struct

from mcpgw.config.masking import hidden_texts, issued
from mcpgw.config.policy import Policy, matches
from mcpgw.config.schema import Audit, Globs, Http, Jobs, Limits, OAuth, Results, Search, Surface


class Local(Struct, frozen=True):
    argv: tuple[str, ...]
    env: dict[str, str]  # the child's whole environment
    cwd: str  # absolute


class Remote(Struct, frozen=True):
    url: str
    transport: Literal["auto", "http", "sse", "websocket"]  # auto: Streamable HTTP, else legacy SSE
    headers: dict[str, str]
    oauth: OAuth | None  # None: never log in

    @property
    def logs_in(self) -> bool:
        """Credentials in the config leave no place for a token."""
        has_own = "authorization" in map(str.lower, self.headers) or "@" in self.url.split("/")[2].partition("?")[0]
        return self.oauth is not None and not has_own


class Unusable(Struct, frozen=True):
    reason: str  # an unset variable, say, and what to do about it


class ServerPlan(Struct, frozen=True):
    name: str
    description: str
    label: str  # all that may be shown of the endpoint: the program's name, or the URL's origin
    endpoint: Local | Remote | Unusable
    key: str  # a digest of what the user defined, resolved; it names the cached listing
    notes: tuple[str, ...] = ()  # added to this server's errors, such as variables that became empty
    include_tools: Globs | None = None
    exclude_tools: Globs = ()
    eager: bool = False
    idle_timeout: float | None = None  # seconds, like the next two
    timeout: float | None = None
    startup_timeout: float = 60
    prefix: bool = True
    shared: bool = False

    def keeps(self, tool: str) -> bool:
        included = self.include_tools is None or any(matches(tool, glob) for glob in self.include_tools)
        return included and not any(matches(tool, glob) for glob in self.exclude_tools)


class Plan(Struct, frozen=True, dict=True):
    servers: dict[str, ServerPlan]  # the enabled ones, in the file's order
    agents: dict[str, Policy] | None  # None: there are no rules
    default_agent: str | None  # GATEWAY_DEFAULT_AGENT
    deny_on_missing_agent: bool
    surfaces: tuple[Surface, ...]
    pinned: Globs
    search: Search
    jobs: Jobs
    results: Results
    audit: Audit  # its path is absolute, or None for the default
    http: Http
    limits: Limits
    debug: bool
    secrets: tuple[str, ...]  # the values that `mask` hides
    config_path: str  # absolute; it also tells which stored jobs are this gateway's
    rules_path: str | None
    warnings: tuple[str, ...]
    variables: tuple[str, ...] = ()  # names of the environment variables that the config refers to

    def mask(self, text: str) -> str:
        """Others' text, such as a server's stderr, with our secrets taken out."""
        for secret in chain(*issued.values(), self._hidden):
            text = text.replace(secret, "***")
        return text

    def mask_data(self, value: Any) -> Any:
        """`mask`, for each string in decoded JSON."""
        if isinstance(value, dict):
            return {self.mask(key): self.mask_data(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask_data(item) for item in value]
        return self.mask(value) if isinstance(value, str) else value

    @cached_property
    def _hidden(self) -> list[str]:
        names, paths = [*self.variables, *(self.agents or ())], [self.config_path]
        for server in self.servers.values():
            names += [server.name, server.label]
            if isinstance(server.endpoint, Local):
                names += server.endpoint.env
                paths += [server.endpoint.cwd, server.endpoint.env.get("HOME", "")]
        return hidden_texts(self.secrets, names, paths)
