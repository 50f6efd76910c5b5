"""From a Setup to a Plan. It changes nothing, and takes the environment from the Host that it is given."""

import os
import re
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from mcpgw.config.discovery import starts_gateway_on
from mcpgw.config.document import Document, encoded
from mcpgw.config.environment import base_environment
from mcpgw.config.masking import url_secrets
from mcpgw.config.plan import Local, Plan, ServerPlan
from mcpgw.config.policy import compile_policy
from mcpgw.config.problems import ConfigError, KeyPath, closest
from mcpgw.config.reading import Setup
from mcpgw.config.rules import RuleChecker
from mcpgw.config.schema import Agent, Config, Semantic
from mcpgw.config.servers import ServerCompiler
from mcpgw.config.variables import Host, Variables, map_text

T = TypeVar("T")

SHORTEST_TOKEN = 16


def compile_plan(setup: Setup, host: Host) -> Plan:
    document, rules, environ = setup.document, setup.rules or setup.document, host.environ
    folder = os.path.dirname(document.path)
    names: list[str] = []
    outside = Variables(host, folder)
    config = _expand(replace(setup.config, servers={}, agents=None), Config, (), document, outside)
    tokens = {environ.get("MCPGW_TOKEN", ""), config.http.metrics_token or "", *config.http.tokens.values()} - {""}
    secrets = [*tokens, *url_secrets(config.jobs.store)]
    servers = _compile_servers(setup, host, names, secrets, tokens)

    agents = setup.config.agents
    if agents:
        agents = _expand(agents, dict[str, Agent], ("agents",), rules, outside)
        RuleChecker(rules, setup.config.servers).check(agents, legacy=rules is not document and rules.syntax == "json")
    checker = RuleChecker(document, setup.config.servers)
    for index, pattern in enumerate(config.pinned):
        checker.check_id(("pinned", index), pattern)
    for name, server in servers.items():
        checker.check_names(("servers", name, "include_tools"), server.include_tools or ())
        checker.check_names(("servers", name, "exclude_tools"), server.exclude_tools)
    _check_tokens(config.http.tokens, agents, document)
    if (token := config.http.metrics_token) is not None:
        shared = "an agent has the same token; give this its own" if token in config.http.tokens.values() else None
        if flaw := token_flaw(token) or shared:
            document.error(("http", "metrics_token"), flaw)
    _check_sections(config, setup)
    setup.raise_errors()

    notices = list(setup.warnings())
    default_agent = environ.get("GATEWAY_DEFAULT_AGENT") or None
    if default_agent and default_agent not in (agents or ()):
        notices.append(f"GATEWAY_DEFAULT_AGENT is `{default_agent}`, but there are no rules for such an agent")
    audit, search = config.audit, config.search
    if log := environ.get("GATEWAY_AUDIT_LOG"):
        audit = replace(audit, path=host.path(log))
    elif audit.path:
        audit = replace(audit, path=host.path(audit.path, folder))
    if isinstance(search.semantic, Semantic) and search.semantic.model.startswith((".", "~")):
        search = replace(search, semantic=replace(search.semantic, model=host.path(search.semantic.model, folder)))
    return Plan(
        servers=servers,
        agents=None if agents is None else {name: compile_policy(name, agent) for name, agent in agents.items()},
        default_agent=default_agent,
        deny_on_missing_agent=config.defaults.deny_on_missing_agent,
        surfaces=(config.surface,) if isinstance(config.surface, str) else tuple(dict.fromkeys(config.surface)),
        pinned=config.pinned,
        search=search,
        jobs=config.jobs,
        results=config.results,
        audit=audit,
        http=config.http,
        limits=config.limits,
        debug=environ.get("GATEWAY_DEBUG", "").lower() in ("true", "1", "yes"),
        secrets=tuple(sorted(set(secrets))),
        config_path=document.path,
        rules_path=setup.rules.path if setup.rules else None,
        warnings=tuple(notices),
        variables=tuple(sorted({*names, *outside.names})),
    )


def _compile_servers(
    setup: Setup, host: Host, names: list[str], secrets: list[str], tokens: set[str]
) -> dict[str, ServerPlan]:
    document = setup.document
    strategy = host.environ.get("GATEWAY_INIT_STRATEGY", "").lower()
    if strategy not in ("", "eager", "lazy"):
        raise ConfigError("GATEWAY_INIT_STRATEGY must be `eager` or `lazy`")
    base = base_environment(host.environ, document.path)
    secrets += [part for value in base.values() if "@" in value for part in url_secrets(value)[:3]]  # a proxy's login
    heritable = {name: value for name, value in host.environ.items() if value not in tokens}
    servers = {}
    for name, server in setup.config.servers.items():
        if server.enabled:
            compiler = ServerCompiler(name, server, document, host, heritable)
            plan = compiler.compile(base, strategy == "eager", setup.refusals.get(name))
            if isinstance(plan.endpoint, Local) and starts_gateway_on(document.path, plan.endpoint):
                document.warn(("servers", name), "skipped, since it starts mcpgw on this same config")
                continue
            servers[name] = plan
            names += compiler.variables.names
            secrets += compiler.secrets
    return servers


def _expand(section: T, kind: type[T], path: KeyPath, document: Document, variables: Variables) -> T:
    """Outside `servers`, a variable without a value is an error: an empty one could widen a rule."""

    def expand(text: str, at: KeyPath) -> str:
        variables.failures.clear()
        variables.values.clear()
        value = variables.expand(text, quote=_as_glob if path else str)
        if variables.failures:
            document.error(at, variables.failures[0])
        elif "" in variables.values and ":-}" not in text:
            document.error(at, "a variable in it is empty; give it a value")
        return value

    text = encoded(document, section)
    if b"$" not in text and b"env:" not in text:
        return section
    return msgspec.convert(map_text(msgspec.to_builtins(section), expand, path), kind)


def _as_glob(text: str) -> str:
    return re.sub(r"[*?\[]", r"[\g<0>]", text)


def token_flaw(token: str) -> str | None:
    if len(token) < SHORTEST_TOKEN:
        return f"a token needs {SHORTEST_TOKEN} characters or more; try `openssl rand -hex 32`"
    if not re.fullmatch("[!-~]+", token):
        return "a token is ASCII without spaces or line breaks; leave out `Bearer`"
    return None


def _check_tokens(tokens: dict[str, str], agents: dict[str, Agent] | None, document: Document) -> None:
    holders: dict[str, str] = {}
    for agent, token in tokens.items():
        path = ("http", "tokens", agent)
        if agents is None:
            document.error(path, "a token pins an agent, but there is no `agents` section; add one, or use MCPGW_TOKEN")
        elif agent not in agents:
            meant = closest(agent, agents, 2)
            document.error(
                path, "there is no such agent; " + (f"did you mean `{meant}`?" if meant else "add its rules")
            )
        elif flaw := token_flaw(token):
            document.error(path, flaw)
        elif holders.setdefault(token, agent) != agent:
            document.error(path, f"`{holders[token]}` has the same token; give each agent its own")


def _check_sections(config: Config, setup: Setup) -> None:
    document = setup.document
    if config.jobs.store != "sqlite" and not re.match(r"(rediss?|unix)://.", config.jobs.store):
        document.error(("jobs", "store"), "must be `sqlite`, or an address such as redis://host:6379/0")
    elif re.match(r"rediss?://[^/?#]*[/?#].*@", config.jobs.store):  # a part of the password would pass for the host
        document.error(("jobs", "store"), "has a / ? or # before its last @; the password must be percent-encoded")
    if not config.surface:
        document.error(("surface",), "needs at least one of `search`, `browse`, `direct`")
    if not setup.config.servers:
        document.warn(("servers",), "there are no servers")
    if setup.config.agents == {}:
        (setup.rules or document).warn(("agents",), "there are no agents, so nothing is allowed")
    if setup.config.agents is None and config.defaults.deny_on_missing_agent:
        document.error(("defaults", "deny_on_missing_agent"), "needs an `agents` section; without one, all is allowed")
