"""Finds the rules that would not do what their author meant. What could widen access is an error."""

from collections.abc import Collection, Mapping

from mcpgw.config.document import Document
from mcpgw.config.policy import matches
from mcpgw.config.problems import KeyPath, closest
from mcpgw.config.schema import Agent, Deny

_KINDS = ("tools", "resources", "prompts")


class RuleChecker:
    def __init__(self, document: Document, servers: Collection[str]) -> None:
        """`servers` includes those that are switched off: to name one is no mistake."""
        self._document, self._servers = document, servers
        self._findings: dict[str, tuple[bool, str] | None] = {}

    def check(self, agents: Mapping[str, Agent]) -> None:
        for name, agent in agents.items():
            if not name.strip():
                self._document.error(("agents", name), "an agent's name cannot be empty")
            self._check_side(("agents", name, "allow"), agent.allow)
            self._check_side(("agents", name, "deny"), agent.deny)
            self._check_allow(("agents", name, "allow"), agent)

    def check_id(self, path: KeyPath, pattern: str) -> None:
        server, _, tool = pattern.partition("::")
        if server and tool:
            self._check_server(path, server)
        else:
            self._document.error(path, "must be `server::tool`; `server::*` means all of a server's tools")

    def _check_side(self, path: KeyPath, side: Deny) -> None:
        for index, server in enumerate(side.servers):
            if server not in self._servers:
                self._check_server((*path, "servers", index), server)
        for kind in _KINDS:
            for server, patterns in getattr(side, kind).items():
                self._check_server((*path, kind, server), server)
                for index, pattern in enumerate(patterns):
                    if pattern.startswith(f"{server}::") or pattern != pattern.strip() or ", " in pattern:
                        message = "would match nothing; write one bare name or glob in each item, without `server::`"
                        self._document.error((*path, kind, server, index), message)

    def _check_allow(self, path: KeyPath, agent: Agent) -> None:
        allowed = agent.allow.servers
        for kind in _KINDS:
            for server, patterns in getattr(agent.allow, kind).items():
                if not patterns:
                    message = (
                        f'an empty list is ambiguous; write ["*"] for all, or put ["*"] under deny.{kind} for none'
                    )
                    self._document.error((*path, kind, server), message)
                elif server in self._servers and not any(matches(server, pattern) for pattern in allowed):
                    self._document.warn((*path, kind, server), "has no effect until allow.servers names this server")
        for pattern, limits in agent.allow.args.items():
            self.check_id((*path, "args", pattern), pattern)
            if not limits:
                self._document.error((*path, "args", pattern), "limits nothing; write argument: [allowed values]")

    def _check_server(self, path: KeyPath, pattern: str) -> None:
        if pattern == "*" or pattern in self._servers:
            return
        if pattern not in self._findings:
            self._findings[pattern] = self._judge(pattern)
        if finding := self._findings[pattern]:
            fatal, message = finding
            (self._document.error if fatal else self._document.warn)(path, message)

    def _judge(self, pattern: str) -> tuple[bool, str] | None:
        if any(matches(server, pattern) for server in self._servers):
            return None
        if "::" in pattern:
            return True, "a server's name has no `::`; name tools as tools: {server: [tool]}"
        if "," in pattern and any(part.strip() in self._servers for part in pattern.split(",")):
            return True, "names several servers at once; give each its own item"
        meant = next((server for server in self._servers if matches(server.casefold(), pattern.casefold())), None)
        if meant := meant or closest(pattern, self._servers, 2 if len(pattern) >= 8 else 1):
            advice = "If not, remove the rule or add that server with `enabled: false`"
            return True, f"no server matches `{pattern}`; did you mean `{meant}`? {advice}"
        return False, f"no server matches `{pattern}`"
