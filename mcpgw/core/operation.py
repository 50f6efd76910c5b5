"""The one call path. Whatever a client, a job or a command does is an Operation:

identity --> policy --> upstream --> audit
"""

import logging
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from time import monotonic
from typing import TYPE_CHECKING, Any

from msgspec import Raw, Struct, field
from msgspec.structs import replace

from mcpgw.catalog.listing import Tool
from mcpgw.config.policy import ArgRule, Kind, Verdict, arg_rules, breach
from mcpgw.core import arguments
from mcpgw.core.arguments import Arguments
from mcpgw.core.audit import Entry, public_uri
from mcpgw.core.view import View
from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, Failure, GatewayError, RpcError
from mcpgw.protocol.wire import Result
from mcpgw.upstream.call import Call, Refused
from mcpgw.upstream.instance import Instance
from mcpgw.upstream.loop import spawn

if TYPE_CHECKING:
    from mcpgw.core.gateway import Gateway

log = logging.getLogger("mcpgw")

# What a step gives: the answer; or something to wait for, which gives the next; or None, once the call has been sent.
Outcome = Result | Coroutine[Any, Any, "Outcome"] | None

_REFUSALS = {"DENIED_BY_POLICY", "INVALID_AGENT_ID", "FALLBACK_AGENT_NOT_IN_RULES", "NO_FALLBACK_CONFIGURED"}


class Route(Struct):
    """What is known of an allowed target before its arguments are seen."""

    instance: Instance
    rule: str
    tool: Tool | None
    limits: list[ArgRule]


class Operation(Call, kw_only=True):
    gateway: "Gateway"
    name: str  # as the audit log shows it
    view: View
    declared: str | None = None
    started: float = field(default_factory=monotonic)
    kind: Kind = "tools"
    server: str = ""
    target: str = ""  # a tool's or prompt's name, or a URI
    arguments: Arguments | None = None
    rule: str = ""
    fresh: bool = False  # the server has just been listed, so the catalog's word is final
    charged: bool = False  # against the rate limit
    mended: tuple[str, ...] = ()  # the causes for which a server has turned it away
    concealed: dict[str, str] | None = None  # for the audit log: a denial of which the caller must not learn
    rewrite: Callable[[Result], Result] | None = None

    def run(self, step: Callable[..., Outcome], *given: Any) -> "Operation":
        """Take `step(self, *given)`, and see the operation through to its end, whatever happens."""
        try:
            outcome = step(self, *given)
            if outcome is None:
                return self
            if isinstance(outcome, dict):
                self.end(outcome, None)
            else:
                self.task = spawn(self._follow(outcome))
                self.task.add_done_callback(lambda _: outcome.close())  # it may be cancelled before it begins
        except Exception as error:
            self._failed(error)
        return self

    def identify(self, declared: str | None) -> View:
        """Also called after each wait, since a reload may have changed the rules."""
        self.declared = declared
        view = self.view = self.gateway.view(self.view.pinned, declared)
        if view.refusal:
            raise view.refusal.with_traceback(None)
        return view

    def aim(self, server: str, tool: str, raw: Raw, timeout_ms: float | None, default_timeout: float | None) -> None:
        """Make this a call of a tool."""
        self.method, self.server, self.target = "tools/call", server, tool
        self.arguments = arguments.read(raw, self.view.plan.limits.nesting)
        self.params = {"name": tool, "arguments": self.arguments}
        if not timeout_ms:
            defined = self.view.plan.servers.get(server)
            self.timeout = (defined and defined.timeout) or default_timeout
        else:
            self.timeout, self.renews = timeout_ms / 1000, False

    def forward(self) -> Outcome:
        """Send the call. This is the only way to a server."""
        route = self.authorize()
        if not self.charged:
            self.charge()
        connection = route.instance.connection
        if connection is None or (route.tool is None and self.kind == "tools"):
            return self._forward_when_listed(route)
        if route.tool and route.tool.required:
            arguments.check_required(self.arguments or {}, route.tool)
        connection.send(self)
        return None

    def authorize(self) -> Route:
        view, key = self.view, (self.server, self.target)
        route: Route = (self.kind == "tools" and view.routes.get(key)) or self._route()
        self.rule = route.rule
        if route.tool and self.arguments is not None:
            if route.tool.containers:
                arguments.unquote_containers(self.arguments, route.tool, view.plan.limits.nesting)
            if route.limits and (denial := breach(route.limits, route.tool, self.arguments)):
                parameter = next(limit.parameter for limit in route.limits if limit.path == denial.rule)
                self.require(denial, f" unless {parameter!r} is sent, with a value that its rules allow")
        return route

    def require(self, verdict: Verdict, how: str = "") -> None:
        self.rule = verdict.rule
        if not verdict.allowed:
            what = f"{self.server}::{self.target}" if self.target else f"server {self.server}"
            why = f"agent {self.view.agent!r} may not use {what[:300]}{how}. Only the gateway's owner can change that."
            raise GatewayError("DENIED_BY_POLICY", why, rule=verdict.rule)

    def charge(self) -> None:
        if self.gateway.audit.failure:
            self.gateway.audit.check()
        if self.view.rate_limited:
            self.gateway.rates.charge(self.view.policies)
        self.charged = True

    async def reach(self, route: Route) -> Route:
        """Wait until the server runs and the catalog is true to it, and judge again."""
        catalog = self.gateway.catalog
        if running := route.instance.connection:
            catalog.on_list_changed(running, self.kind)
            await catalog.settle(self.kind, server=self.server)
        await route.instance.start()
        if any(policy.args for policy in self.view.policies):
            await catalog.settle()  # a rule's parameter may be another server's
        self.fresh = True
        self.identify(self.declared)
        return self.authorize()

    def on_error(self, failure: Failure) -> None:
        if isinstance(failure, Refused) and self.open and self.connection and not self.rounds:
            self.connection.release(self)
            self.connection = None
            self.run(Operation._resend, failure)
        else:
            self.end(None, failure)

    def finish(self, result: Result | None, failure: Failure | None) -> None:
        view = self.view
        if result is not None:
            outcome = _outcome(result)
        elif failure is None:
            outcome = "cancelled"
        else:
            failure = self._from_upstream(failure) if self.connection and isinstance(failure, RpcError) else failure
            outcome = failure.code if isinstance(failure, GatewayError) else "error"
        refused_by = failure.details.get("rule") if isinstance(failure, GatewayError) else None
        entry = Entry(
            datetime.now(UTC),
            view.agent or view.pinned or self.declared,
            view.pinned is not None,
            self.name,
            self.server or None,
            (public_uri(self.target) if self.kind == "resources" else self.target) or None,
            "deny" if refused_by or outcome in _REFUSALS else "allow",
            refused_by or self.rule or None,
            outcome,
            int((monotonic() - self.started) * 1e6) / 1000,
            tuple(self.arguments or ()),
        )
        if self.concealed and not self.connection:
            entry = replace(entry, decision="deny", outcome="DENIED_BY_POLICY", **self.concealed)
        if result is not None:
            result = self.rewrite(result) if self.rewrite else result
            if not (view.plan.results.max_chars and self._paged(result, view.plan.results.max_chars)):
                self.requester.done(result)
        elif failure is not None:
            self.requester.fail(failure)
        self.gateway.audit.record(entry, view.agent)  # last: if the answer cannot be given, `end` comes here again

    def _paged(self, result: Result, size: int) -> bool:
        """A tool's long result reaches a client in pages. A job or a command, which has no revision, takes it whole."""
        if not (self.connection and self.method == "tools/call" and self.requester.caller.version):
            return False
        if len(result.get("content", "")) <= size:
            return False  # too few bytes for that many characters
        from mcpgw.core.jobs.paging import Pages

        if (pages := Pages(result)).chars > size:
            self.gateway.jobs.answer_in_pages(self.requester, self.view.owner, result, pages, size)
        return pages.chars > size

    def _route(self) -> Route:
        view, server, name, gateway = self.view, self.server, self.target, self.gateway
        if view.refusal:
            raise view.refusal.with_traceback(None)
        if self.kind == "tools" and not name:  # a slip, which must not pass for a final denial
            raise self._not_found()
        tool = view.offered.get(server, {}).get(name) if self.kind == "tools" else None
        limits = [limit for policy in view.policies for limit in arg_rules(policy, server, name)]
        if limits and not self.fresh and not gateway.catalog.settled and not view.allows(server, name):
            tool = None  # the verdict may be for want of a listing
        # Policy comes before existence, so that a denial tells nothing of what is there.
        final = tool is not None or self.fresh or server not in view.plan.servers
        self.require(view.verdict(server, self.kind, name, by_name=not final))
        if server not in view.plan.servers and self.kind != "tools":
            raise RpcError(INVALID_PARAMS, view.no_server(server).message)
        if server not in view.plan.servers or (final and tool is None and self.kind == "tools"):
            raise self._not_found()
        route = Route(gateway.pool.instance(server, view.owner), self.rule, tool, limits)
        if tool:
            view.routes[server, name] = route
        return route

    async def _forward_when_listed(self, route: Route) -> Outcome:
        try:
            await self.reach(route)
        except Refused as refusal:
            return await self._resend(refusal)
        return self.forward()

    async def _resend(self, refusal: Refused) -> Outcome:
        if refusal.cause in self.mended:
            raise refusal
        self.mended += (refusal.cause,)
        if refusal.mend:
            await refusal.mend(self)
        self.identify(self.declared)
        return self.forward()

    async def _follow(self, outcome: Outcome) -> None:
        try:
            while isinstance(outcome, Coroutine):
                outcome = await outcome
        except Exception as error:
            self._failed(error)
        else:
            self.task = None
            if outcome is not None:
                self.end(outcome, None)

    async def _suggest_when_listed(self) -> Outcome:
        await self.gateway.catalog.settle()
        self.fresh = True
        self.identify(self.declared)
        raise self._not_found()

    def _not_found(self) -> GatewayError:
        return self.view.not_found(f"{self.server}::{self.target}" if self.target else self.server)

    def _failed(self, error: Exception) -> None:
        missing = isinstance(error, GatewayError) and error.code == "TOOL_NOT_FOUND"
        if missing and not (self.fresh or self.gateway.catalog.settled):
            self.run(Operation._suggest_when_listed)
            return
        if not isinstance(error, GatewayError | RpcError):
            log.error("%s failed", self.name, exc_info=error)
            error = RpcError(INTERNAL_ERROR, "internal error in the gateway; its log has the details")
        self.end(None, error)

    def _from_upstream(self, error: RpcError) -> Failure:
        plan = self.view.plan
        error = RpcError(error.code, plan.mask(error.message), plan.mask_data(wire.plain(error.data)))
        caller = self.requester.caller
        if self.method != "tools/call" or eras.client_acts_on(error.code, caller.version, bool(caller.resumption)):
            return error
        upstream = {"code": error.code} | ({} if error.data is None else {"data": error.data})
        return GatewayError("UPSTREAM_ERROR", f"server {self.server!r} says: {error.message}", upstream=upstream)


def _outcome(result: Result) -> str:
    if "resultType" in result and wire.plain(result["resultType"]) == "input_required":
        return "input_required"
    return "tool_error" if "isError" in result and wire.plain(result["isError"]) else "ok"
