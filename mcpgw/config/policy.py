"""An agent's rules, and the one function that applies them."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase, translate
from functools import cache, cached_property
from typing import Any, Literal, Protocol, get_args

from msgspec import DecodeError, Raw, Struct
from msgspec.json import Decoder

from mcpgw.config.schema import Agent, Globs
from mcpgw.protocol import wire

Kind = Literal["tools", "resources", "prompts"]

_STRING = Decoder(str)


class Verdict(Struct, frozen=True):
    allowed: bool
    rule: str  # the key path of the rule that decided, such as agents.backend.deny.tools.postgres[0]


class Rule(Struct, frozen=True):
    """One list of names or globs, such as agents.backend.deny.tools.postgres."""

    path: str
    kind: Kind | Literal["servers"]
    server: str  # a glob: the servers that the list is about
    places: dict[str, int]  # each pattern's place in the list
    globs: Globs  # those that can match more than themselves

    def find(self, name: str, fits: Callable[[str, str], bool]) -> str | None:
        """The key path of an item that the name fits. Only a URI has other spellings, so plain names are looked up."""
        tried = self.places if self.kind == "resources" else self.globs
        found = name if name in self.places else next((glob for glob in tried if fits(name, glob)), None)
        return None if found is None else f"{self.path}[{self.places[found]}]"


class ArgRule(Struct, frozen=True, dict=True):
    path: str
    server: str
    tool: str
    parameter: str
    values: Globs

    def admits(self, value: Raw) -> bool:
        """A scalar is compared as it was written. Null is not one, since it means that the value is left out."""
        try:
            text = _STRING.decode(value)
        except DecodeError:
            if (first := wire.opens_with(value)) in "{[n":
                return False
            text = wire.plain(value) if first == '"' else bytes(value).decode()
        return text in self.values or (self._globs.match(text) is not None and not _climbs(text))

    @cached_property
    def _globs(self) -> re.Pattern[str]:
        """All in one, since they are tried on every call. Without any, it matches nothing."""
        return re.compile("|".join(translate(glob) for glob in self.values if _is_glob(glob)) or "(?!)")


class Policy(Struct, frozen=True):
    agent: str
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


class Facts:
    """What the servers offer, as far as it is known."""

    def __init__(self, offered: Offered) -> None:
        self.offered = offered
        self.has_parameter = cache(self._has_parameter)

    def _has_parameter(self, rule: ArgRule) -> bool:
        """Whether any tool that the rule matches has the parameter that it limits."""
        return any(
            rule.parameter in tool.parameters and matches(name, rule.tool)
            for server, tools in self.offered.items()
            if matches(server, rule.server)
            for name, tool in tools.items()
        )


def compile_policy(name: str, agent: Agent) -> Policy:
    def rules(side: Literal["allow", "deny"]) -> Iterator[Rule]:
        section, path = getattr(agent, side), f"agents.{name}.{side}"
        lists: list[tuple[str, Any, str, Globs]] = [(f"{path}.servers", "servers", "*", section.servers)]
        for kind in get_args(Kind):
            lists += [(f"{path}.{kind}.{key}", kind, key, items) for key, items in getattr(section, kind).items()]
        for at, kind, server, patterns in lists:
            if patterns:
                globs = tuple(pattern for pattern in patterns if _is_glob(pattern))
                yield Rule(at, kind, server, {pattern: place for place, pattern in enumerate(patterns)}, globs)

    args = tuple(
        ArgRule(f"agents.{name}.allow.args.{ids}.{parameter}", *ids.partition("::")[::2], parameter, values)
        for ids, limits in agent.allow.args.items()
        for parameter, values in limits.items()
    )
    deny, allow = tuple(rules("deny")), tuple(rules("allow"))
    return Policy(name, deny, allow, args, agent.read_only, agent.rate_limit)


def decide(
    policy: Policy,
    server: str,
    kind: Kind | None = None,
    name: str = "",
    facts: Facts | None = None,
    arguments: Mapping[str, Raw] | None = None,
) -> Verdict:
    """May this agent use the server or, given `kind` and `name`, that thing on it?

    Without `facts` only names are judged, so a denial is known before the server is asked what exists.
    With `facts` and `arguments`, the verdict is that of a call.
    """
    base = f"agents.{policy.agent}"
    denial = _find(policy.deny, server, "servers", server)
    if denial := denial or (kind and _find(policy.deny, server, kind, name, _may_lead_to)):
        return Verdict(False, denial)
    grant = _find(policy.allow, server, "servers", server)
    if grant is None:
        return Verdict(False, f"{base}.allow.servers")
    if kind is None:
        return Verdict(True, grant)

    listed = [rule for rule in policy.allow if rule.kind == kind and matches(server, rule.server)]
    if listed or (kind != "tools" and _limited(policy, server)):
        grant = _find(listed, server, kind, name, _within)
        if grant is None:
            return Verdict(False, listed[0].path if listed else f"{base}.allow.{kind}")
    if kind != "tools" or facts is None:
        return Verdict(True, grant)

    tool, limits = facts.offered.get(server, {}).get(name), arg_rules(policy, server, name)
    if policy.read_only and not (tool and tool.read_only):
        return Verdict(False, f"{base}.read_only")
    for limit in limits:
        if not facts.has_parameter(limit):
            return Verdict(False, limit.path)  # a typo, which must not leave the real parameter open
    return (arguments is not None and breach(limits, tool, arguments)) or Verdict(True, grant)


def breach(limits: Iterable[ArgRule], tool: ToolFacts | None, arguments: Mapping[str, Raw]) -> Verdict | None:
    """The last step of `decide`, and the only one that is taken anew for each call.

    Some servers read keys in any case, so every spelling is checked.
    """
    for limit in limits:
        if tool and limit.parameter in tool.parameters and limit.parameter not in arguments:
            return Verdict(False, limit.path)
        folded = limit.parameter.casefold()
        for key in arguments:
            if key.casefold() == folded and not limit.admits(arguments[key]):
                return Verdict(False, limit.path)
    return None


def matches(name: str, pattern: str) -> bool:
    """A case-sensitive glob. A name with brackets in it still matches itself."""
    return pattern in ("*", name) or (_is_glob(pattern) and fnmatchcase(name, pattern))


def arg_rules(policy: Policy, server: str, tool: str) -> list[ArgRule]:
    return [rule for rule in policy.args if matches(server, rule.server) and matches(tool, rule.tool)]


def _find(
    rules: Iterable[Rule], server: str, kind: str, name: str, uri_fits: Callable[[str, str], bool] = matches
) -> str | None:
    fits = uri_fits if kind == "resources" else matches
    for rule in rules:
        if rule.kind == kind and matches(server, rule.server) and (path := rule.find(name, fits)):
            return path
    return None


def _is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "[" in pattern


def _limited(policy: Policy, server: str) -> bool:
    on_tools = [rule for rule in policy.allow + policy.deny if rule.kind == "tools"]
    limits: list[Rule | ArgRule] = [*on_tools, *policy.args]
    return policy.read_only or any(matches(server, rule.server) for rule in limits)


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
    return (".." in path or "%" in path) and bool(
        re.search(r"(?i)(^|[/\\]|%2f|%5c)(\.|%2e){2}($|[/\\?#]|%2f|%5c)", path)
    )
