"""Finds the rules that would not do what their author meant. What could widen access is an error."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import get_args

from mcpgw.config.document import Document
from mcpgw.config.policy import Kind, Offered, matches
from mcpgw.config.problems import KeyPath, closest
from mcpgw.config.reading import Setup
from mcpgw.config.schema import Agent, Deny, Globs
from mcpgw.config.variables import REFERENCE

_KINDS = get_args(Kind)
_CURLY, _STRAIGHTEN = ("“", "”", "‘", "’", "„"), 'would match nothing; use straight "quotes", not curly ones'
_ONLY_GLOBS = "would match nothing; a pattern is a glob (* ? [abc]), and what is to be left out goes under `deny`"


class RuleChecker:
    def __init__(self, document: Document, servers: Collection[str]) -> None:
        """`servers` includes those that are switched off: to name one is no mistake."""
        self._document, self._servers = document, servers
        self._finding, self._flaw = cache(self._judge_server), cache(self._judge_name)

    def check(self, agents: Mapping[str, Agent], legacy: bool) -> None:
        """`legacy` rules may have been written for agent-mcp-gateway."""
        for name, agent in agents.items():
            if not name.strip():
                self._document.error(("agents", name), "an agent's name cannot be empty")
            self._check_side(("agents", name, "allow"), agent.allow)
            self._check_side(("agents", name, "deny"), agent.deny)
            self._check_allow(("agents", name, "allow"), agent)
            self._check_overlaps(("agents", name, "allow", "tools"), agent.allow.tools, legacy)

    def check_id(self, path: KeyPath, pattern: str) -> None:
        server, _, tool = pattern.partition("::")
        if server and tool:
            self._check_server(path, server)
            if flaw := self._flaw(tool, False):
                self._document.error(path, flaw)
        else:
            self._document.error(path, "must be `server::tool`; `server::*` means all of a server's tools")

    def check_names(self, path: KeyPath, patterns: Globs, are_uris: bool = False) -> None:
        for index, pattern in enumerate(patterns):
            if flaw := self._flaw(pattern, are_uris):
                self._document.error((*path, index), flaw)

    def _judge_name(self, pattern: str, is_uri: bool) -> str | None:
        if pattern.startswith(_CURLY):
            return _STRAIGHTEN
        if pattern.startswith(("!", "^")):
            return _ONLY_GLOBS
        server, colons, _ = pattern.partition("::")
        as_listed = pattern.startswith("mcp__") and pattern.split("__")[1] in self._servers
        if as_listed or (colons and (server == "*" or server in self._servers)):
            return "would match nothing; write the bare name, without its server"
        if pattern != pattern.strip() or any(sign in pattern for sign in ((", ",) if is_uri else ",|")):
            return "would match nothing; write one name or glob in each item"
        if not pattern.isprintable():
            return "holds an invisible character; between double quotes, write a backslash as \\\\"
        return None

    def _check_side(self, path: KeyPath, side: Deny) -> None:
        for index, server in enumerate(side.servers):
            self._check_server((*path, "servers", index), server)
        for kind in _KINDS:
            for server, patterns in getattr(side, kind).items():
                self._check_server((*path, kind, server), server)
                self.check_names((*path, kind, server), patterns, are_uris=kind == "resources")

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

    def _check_overlaps(self, path: KeyPath, tools: Mapping[str, Globs], legacy: bool) -> None:
        """Lists add up, so one under "*" widens a server's own. agent-mcp-gateway ignores that key."""
        for_all = set(tools.get("*", ()))
        for server, own in tools.items() if for_all else ():
            if server == "*" or "*" in own or for_all.issubset(own):
                continue
            if legacy:
                advice = "remove that key, or copy its items into this list"
                self._document.error((*path, server), f'the list under "*" would widen this one; {advice}')
            elif "*" in for_all:
                self._document.warn((*path, server), 'limits nothing, since the list under "*" adds every tool to it')

    def _check_server(self, path: KeyPath, pattern: str) -> None:
        if pattern == "*" or pattern in self._servers:
            return
        if finding := self._finding(pattern):
            fatal, message = finding
            (self._document.error if fatal else self._document.warn)(path, message)

    def _judge_server(self, pattern: str) -> tuple[bool, str] | None:
        globbed = self._servers if re.search(r"[*?\[]", pattern) else ()
        if any(matches(server, pattern) for server in globbed):
            return None
        if pattern.startswith(_CURLY):
            return True, _STRAIGHTEN
        if pattern.startswith(("!", "^")):
            return True, _ONLY_GLOBS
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
