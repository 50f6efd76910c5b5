"""Finds the rules that would not do what their author meant. What could widen access is an error."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache

from mcpgw.config.document import Document
from mcpgw.config.policy import Offered, matches
from mcpgw.config.problems import KeyPath, closest
from mcpgw.config.reading import Setup
from mcpgw.config.schema import Agent, Deny
from mcpgw.config.variables import REFERENCE

_KINDS = ("tools", "resources", "prompts")
_CURLY, _STRAIGHTEN = ("“", "”", "‘", "’", "„"), 'would match nothing; use straight "quotes", not curly ones'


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
                    elif pattern.startswith(_CURLY):
                        self._document.error((*path, kind, server, index), _STRAIGHTEN)

    def _check_allow(self, path: KeyPath, agent: Agent) -> None:
        allowed = set(agent.allow.servers)
        for kind in _KINDS:
            for server, patterns in getattr(agent.allow, kind).items():
                if not patterns:
                    message = (
                        f'an empty list is ambiguous; write ["*"] for all, or put ["*"] under deny.{kind} for none'
                    )
                    self._document.error((*path, kind, server), message)
                elif server in self._servers and not (server in allowed or any(matches(server, p) for p in allowed)):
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
        globbed = self._servers if re.search(r"[*?\[]", pattern) else ()
        if any(matches(server, pattern) for server in globbed):
            return None
        if pattern.startswith(_CURLY):
            return True, _STRAIGHTEN
        if "::" in pattern:
            return True, "a server's name has no `::`; name tools as tools: {server: [tool]}"
        if "," in pattern and any(part.strip() in self._servers for part in pattern.split(",")):
            return True, "names several servers at once; give each its own item"
        meant = next((server for server in globbed if matches(server.casefold(), pattern.casefold())), None)
        if meant := meant or closest(pattern, self._servers, 2 if len(pattern) >= 8 else 1):
            advice = "If not, remove the rule or add that server with `enabled: false`"
            return True, f"no server matches `{pattern}`; did you mean `{meant}`? {advice}"
        return False, f"no server matches `{pattern}`"


def warn_of_unknown_tools(setup: Setup, servers: Collection[str], offered: Offered) -> None:
    """Patterns that match no tool. Each is judged only if every server that it could match has been listed."""

    @cache
    def complaint(server: str, tool: str, parameter: str | None = None) -> str | None:
        named = [name for name in servers if matches(name, server)]
        if not named or not offered.keys() >= set(named) or re.search(REFERENCE, tool):
            return None
        tools = [item for name in named for item in offered[name].items()]
        matched = [facts for name, facts in tools if matches(name, tool)]
        if not matched:
            return f"matches no known tool{_suggestion(tool, (name for name, _ in tools))}"
        known = {name for facts in matched for name in facts.parameters}
        if parameter and parameter not in known:
            return f"no tool that it matches has this parameter, so they are all denied{_suggestion(parameter, known)}"
        return None

    def check(document: Document, path: KeyPath, server: str, tool: str, parameter: str | None = None) -> None:
        if message := complaint(server, tool, parameter):
            document.warn(path, message)

    config, rules = setup.config, setup.rules or setup.document
    for name, agent in (config.agents or {}).items():
        for side, section in (("allow", agent.allow), ("deny", agent.deny)):
            for server, patterns in section.tools.items():
                for index, pattern in enumerate(patterns):
                    check(rules, ("agents", name, side, "tools", server, index), server, pattern)
        for ids, limits in agent.allow.args.items():
            for parameter in limits:
                check(rules, ("agents", name, "allow", "args", ids, parameter), *ids.partition("::")[::2], parameter)
    for index, ids in enumerate(config.pinned):
        check(setup.document, ("pinned", index), *ids.partition("::")[::2])
    for name in servers:
        for key in ("include_tools", "exclude_tools"):
            for index, pattern in enumerate(getattr(config.servers[name], key) or ()):
                check(setup.document, ("servers", name, key, index), name, pattern)


def _suggestion(word: str, known: Iterable[str]) -> str:
    meant = closest(word, known, 2)
    return f"; did you mean `{meant}`?" if meant else ""
