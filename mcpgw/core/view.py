"""Identity, and what follows from it: all that one caller may see and do."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeVar

from msgspec import Raw
from msgspec.structs import replace

from mcpgw.catalog.listing import Listing, Tool
from mcpgw.config.plan import Plan, ServerPlan
from mcpgw.config.policy import Facts, Kind, Policy, Verdict, decide
from mcpgw.protocol.errors import GatewayError
from mcpgw.upstream.instance import Owner

T = TypeVar("T")

_NO_RULES, _NOBODY = Verdict(True, ""), Verdict(False, "agents")
_WHERE_TO_LOOK = {
    "search": "An id is server::tool; find one with a search.",
    "browse": "See what there is with list_servers and get_server_tools.",
    "direct": "Use a name from the list of tools.",
}


def identify(plan: Plan, pinned: str | None, declared: str | None) -> Owner:
    """The agents whose rules all apply. A declared name adds rules to the pinned one's, so it can only narrow."""
    if plan.agents is None and pinned is None:
        return ()
    agents = plan.agents or {}
    if names := tuple(dict.fromkeys(name for name in (pinned, declared) if name)):
        for name in names:
            if name not in agents:
                why = f"there is no agent named {name[:100]!r}. Use the agent_id that your instructions give."
                raise GatewayError("INVALID_AGENT_ID", why)
        return names
    advice = "Pass the agent_id that your instructions give, or have the gateway started with --agent."
    if plan.deny_on_missing_agent:
        raise GatewayError("INVALID_AGENT_ID", f"agent_id is missing, and deny_on_missing_agent is set. {advice}")
    if plan.default_agent and plan.default_agent not in agents:
        why = f"GATEWAY_DEFAULT_AGENT is {plan.default_agent!r}, which is not an agent in the rules. {advice}"
        raise GatewayError("FALLBACK_AGENT_NOT_IN_RULES", why)
    if not plan.default_agent and "default" not in agents:
        raise GatewayError("NO_FALLBACK_CONFIGURED", f"agent_id is missing, and no agent is named default. {advice}")
    return (plan.default_agent or "default",)


class View:
    """It holds for one Plan and one state of the catalog, so all that is worked out from it can be kept."""

    def __init__(
        self, plan: Plan, listings_of: Callable[[Owner], dict[str, Listing]], pinned: str | None, declared: str | None
    ) -> None:
        self.plan, self.pinned = plan, pinned
        self.refusal: GatewayError | None = None  # why the caller is nobody, who may use nothing
        try:
            self.owner = identify(plan, pinned, declared)
        except GatewayError as error:
            self.owner, self.refusal = (), error
        self.agent = "/".join(self.owner) or None
        self.policies: tuple[Policy, ...] = tuple((plan.agents or {})[name] for name in self.owner)
        self.rate_limited = any(policy.rate_limit for policy in self.policies)
        self.listings = listings_of(self.owner)  # of all servers, allowed or not
        self.routes: dict[tuple[str, str], Any] = {}  # the call path's
        self._tools: dict[str, dict[str, Tool]] = {}
        self._memo: dict[object, Any] = {}

    def verdict(
        self,
        server: str,
        kind: Kind | None = None,
        name: str = "",
        arguments: Mapping[str, Raw] | None = None,
        by_name: bool = False,
    ) -> Verdict:
        """`by_name` judges without the catalog, so it may allow what the tool's definition will rule out."""
        verdict = _NOBODY if self.refusal else _NO_RULES
        for policy in self.policies:
            verdict = decide(policy, server, kind, name, None if by_name else self._facts, arguments)
            if not verdict.allowed:
                break
        return verdict

    @cached_property
    def offered(self) -> dict[str, dict[str, Tool]]:
        return {name: listing.tools for name, listing in self.listings.items()}

    @cached_property
    def _facts(self) -> Facts:
        return Facts(self.offered)

    @cached_property
    def servers(self) -> dict[str, ServerPlan]:
        return {name: server for name, server in self.plan.servers.items() if self.verdict(name).allowed}

    def tools(self, server: str) -> dict[str, Tool]:
        if server not in self._tools:
            if server not in self.servers or server not in self.listings:
                return {}
            tools = self.listings[server].tools
            if self.policies:
                tools = {name: tool for name, tool in tools.items() if self.allows(server, name)}
            self._tools[server] = tools
        return self._tools[server]

    @cached_property
    def searchable(self) -> dict[str, Listing]:
        """The listings, less the servers and tools that are denied."""
        listed = [name for name in self.servers if name in self.listings]
        return {name: replace(self.listings[name], tools=self.tools(name)) for name in listed}

    def allows(self, server: str, tool: str) -> bool:
        return self.verdict(server, "tools", tool).allowed

    def memo(self, make: Callable[..., T], *arguments: object) -> T:
        """`make(view, *arguments)`, worked out once."""
        key = (make, *arguments)
        if key not in self._memo:
            self._memo[key] = make(self, *arguments)
        value: T = self._memo[key]
        return value

    def split(self, id: str) -> tuple[str, str]:
        server, _, tool = id.partition("::")
        if tool[:1] == ":" and server + ":" in self.plan.servers:
            return server + ":", tool[1:]
        return server, tool

    def not_found(self, id: str) -> GatewayError:
        """Suggestions come only from what the caller may see."""
        from rapidfuzz import fuzz, process, utils

        ids = {f"{server}::{name}": name for server in self.servers for name in self.tools(server)}
        asked, scores = id[:200], dict[str, float]()
        # The whole id may be misspelled, or the tool's name may be right and its server wrong.
        for query, choices, weight in ((asked, {id: id for id in ids}, 1), (asked.rpartition("::")[2], ids, 0.9)):
            found = process.extract(query, choices, scorer=fuzz.ratio, processor=utils.default_process, score_cutoff=65)
            for _, score, near in found:
                scores[near] = max(scores.get(near, 0), score * weight)
        nearest = sorted(scores, key=lambda near: -scores[near])[:5]
        advice = f"Did you mean {nearest[0]}?" if nearest else _WHERE_TO_LOOK[self.plan.surfaces[0]]
        return GatewayError("TOOL_NOT_FOUND", f"there is no tool {asked!r}. {advice}", near=nearest)

    def no_server(self, server: str) -> GatewayError:
        known = ", ".join(list(self.servers)[:50]) or "none"
        return GatewayError("SERVER_UNAVAILABLE", f"there is no server named {server[:100]!r}. Servers: {known}.")
