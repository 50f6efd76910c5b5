"""An agent's rules, and the one function that applies them."""

import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Literal, Protocol

from msgspec import Struct

from mcpgw.config.schema import Agent, Globs

Kind = Literal["tools", "resources", "prompts"]


class Verdict(Struct, frozen=True):
    allowed: bool
    rule: str  # the key path of the rule that decided, such as agents.backend.deny.tools.postgres[0]


class Rule(Struct, frozen=True):
    path: str
    kind: Kind | Literal["servers"]
    server: str  # a glob, like `name`
    name: str = "*"


class ArgRule(Struct, frozen=True):
    path: str
    server: str
    tool: str
    parameter: str
    values: Globs


class Policy(Struct, frozen=True):
    agent: str
    description: str
    deny: tuple[Rule, ...]
    allow: tuple[Rule, ...]
    args: tuple[ArgRule, ...]
    read_only: bool
    rate_limit: int | None


class ToolFacts(Protocol):
    """What the rules need to know of a tool."""

    @property
    def read_only(self) -> bool: ...
    @property
    def parameters(self) -> Collection[str]: ...


Offered = Mapping[str, Mapping[str, ToolFacts]]  # by server, then by tool


def compile_policy(name: str, agent: Agent) -> Policy:
    def rules(side: Literal["allow", "deny"]) -> Iterator[Rule]:
        section, path = getattr(agent, side), f"agents.{name}.{side}"
        for i, server in enumerate(section.servers):
            yield Rule(f"{path}.servers[{i}]", "servers", server)
        for kind in ("tools", "resources", "prompts"):
            for server, patterns in getattr(section, kind).items():
                for i, pattern in enumerate(patterns):
                    yield Rule(f"{path}.{kind}.{server}[{i}]", kind, server, pattern)

    args = tuple(
        ArgRule(f"agents.{name}.allow.args.{ids}.{parameter}", *ids.partition("::")[::2], parameter, values)
        for ids, limits in agent.allow.args.items()
        for parameter, values in limits.items()
    )
    deny, allow = tuple(rules("deny")), tuple(rules("allow"))
    return Policy(name, agent.description, deny, allow, args, agent.read_only, agent.rate_limit)


def decide(
    policy: Policy,
    server: str,
    kind: Kind | None = None,
    name: str = "",
    offered: Offered | None = None,
    arguments: Mapping[str, object] | None = None,
) -> Verdict:
    """May this agent use the server or, given `kind` and `name`, that thing on it?

    Without `offered` only names are judged, so a denial is known before the server is asked what exists.
    With `offered` and `arguments`, the verdict is that of a call.
    """
    base = f"agents.{policy.agent}"
    hits = _may_lead_to if kind == "resources" else matches
    for rule in policy.deny:
        if matches(server, rule.server) and (rule.kind == "servers" or (rule.kind == kind and hits(name, rule.name))):
            return Verdict(False, rule.path)
    allows = [rule for rule in policy.allow if matches(server, rule.server)]
    grant = next((rule for rule in allows if rule.kind == "servers"), None)
    if grant is None:
        return Verdict(False, f"{base}.allow.servers")
    if kind is None:
        return Verdict(True, grant.path)

    listed = [rule for rule in allows if rule.kind == kind]
    if listed or (kind != "tools" and _limited(policy, server)):
        fits = _within if kind == "resources" else matches
        grant = next((rule for rule in listed if fits(name, rule.name)), None)
        if grant is None:
            return Verdict(False, f"{base}.allow.{kind}" + (f".{listed[0].server}" if listed else ""))
    if kind != "tools" or offered is None:
        return Verdict(True, grant.path)

    tool = offered.get(server, {}).get(name)
    if policy.read_only and not (tool and tool.read_only):
        return Verdict(False, f"{base}.read_only")
    for limit in arg_rules(policy, server, name):
        declared = tool is not None and limit.parameter in tool.parameters
        if not (declared or has_parameter(limit, offered)):
            return Verdict(False, limit.path)  # a typo, which must not leave the real parameter open
        if arguments is not None and not _passes(limit, arguments, required=declared):
            return Verdict(False, limit.path)
    return Verdict(True, grant.path)


def matches(name: str, pattern: str) -> bool:
    """A case-sensitive glob. A name with brackets in it still matches itself."""
    return pattern in ("*", name) or fnmatchcase(name, pattern)


def arg_rules(policy: Policy, server: str, tool: str) -> list[ArgRule]:
    return [rule for rule in policy.args if matches(server, rule.server) and matches(tool, rule.tool)]


def has_parameter(rule: ArgRule, offered: Offered) -> bool:
    """Whether any tool that the rule matches has the parameter that it limits."""
    return any(
        rule.parameter in tool.parameters and matches(name, rule.tool)
        for server, tools in offered.items()
        if matches(server, rule.server)
        for name, tool in tools.items()
    )


def _limited(policy: Policy, server: str) -> bool:
    on_tools = [rule for rule in policy.allow + policy.deny if rule.kind == "tools"]
    limits: list[Rule | ArgRule] = [*on_tools, *policy.args]
    return policy.read_only or any(matches(server, rule.server) for rule in limits)


def _passes(rule: ArgRule, arguments: Mapping[str, object], required: bool) -> bool:
    """`arguments` holds each scalar as text. Some servers read keys in any case, so every spelling is checked."""
    if required and rule.parameter not in arguments:
        return False
    sent = (value for key, value in arguments.items() if key.casefold() == rule.parameter.casefold())
    return all(isinstance(value, str) and any(_within(value, glob) for glob in rule.values) for value in sent)


def _within(value: str, pattern: str) -> bool:
    """Like `matches`, but a path cannot climb out of the glob."""
    return value == pattern or (not _climbs(value) and matches(value, pattern))


def _may_lead_to(uri: str, pattern: str) -> bool:
    """Like `matches`, but a denied URI stays denied when it is spelled another way."""
    from urllib.parse import unquote

    def plain(text: str) -> str:
        scheme, colon, rest = unquote(text).partition(":")
        return scheme.lower() + colon + re.sub(r"[/\\](\.?[/\\])*", "/", rest)

    bare = re.split("[?#]", uri, maxsplit=1)[0]
    return _climbs(uri) or matches(uri, pattern) or any(matches(plain(text), plain(pattern)) for text in (uri, bare))


def _climbs(path: str) -> bool:
    """Whether it has a `..` segment, plain or percent-encoded."""
    return bool(re.search(r"(?i)(^|[/\\]|%2f|%5c)(\.|%2e){2}($|[/\\?#]|%2f|%5c)", path))
