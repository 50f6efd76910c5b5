"""`tools/list` and `tools/call`: which tools a caller is shown, and where a name leads."""

from typing import Any

from msgspec import Raw, ValidationError

from mcpgw.core.gateway import Gateway
from mcpgw.core.operation import Operation, Outcome
from mcpgw.core.view import View
from mcpgw.protocol import wire
from mcpgw.protocol.errors import GatewayError
from mcpgw.surfaces import browse, direct, jobs, search, status
from mcpgw.surfaces.instructions import server_names
from mcpgw.surfaces.own import OwnTool
from mcpgw.upstream.call import Requester

SURFACES: dict[str, tuple[OwnTool, ...]] = {
    "search": (search.SEARCH, search.DESCRIBE, search.INVOKE, jobs.SUBMIT, jobs.STATUS),
    "browse": browse.TOOLS,
    "direct": (),
}
_OWN = {tool.name: tool for tools in (*SURFACES.values(), [status.TOOL]) for tool in tools}
# Dotted names are accepted, but never listed: some clients reject a whole list for one dot.
_OWN |= {name.replace("_", ".", 1): tool for name, tool in _OWN.items() if name.startswith("gateway_")}
OWN_NAMES = frozenset(_OWN)
_NO_ARGUMENTS = Raw(b"{}")


def listed(view: View, version: str) -> list[dict[str, Any]]:
    plan = view.plan
    own = [tool for surface in plan.surfaces for tool in SURFACES[surface]]
    own += [jobs.STATUS] if plan.results.max_chars else []
    own += [status.TOOL] if plan.debug else []
    with_agent_id = plan.agents is not None and view.pinned is None
    definitions = {tool: tool.definition(with_agent_id) for tool in own}
    if search.SEARCH in definitions:  # many clients never show the instructions
        definitions[search.SEARCH]["description"] += server_names(view, with_agent_id)
    return [*definitions.values(), *direct.listed(view, version, OWN_NAMES)]


def call(gateway: Gateway, requester: Requester, name: str, arguments: Raw) -> Operation:
    if tool := _OWN.get(name):
        return gateway.operation(requester, tool.name).run(_call_own, tool, arguments)
    return gateway.operation(requester, "tools/call").run(direct.call, name, arguments, OWN_NAMES)


def _call_own(op: Operation, tool: OwnTool, arguments: Raw) -> Outcome:
    try:
        given = wire.decode(arguments if len(arguments) > 4 else _NO_ARGUMENTS, tool.decoder)  # absent, or null
    except ValidationError as error:
        schema = tool.definition(with_agent_id=False)["inputSchema"]
        raise GatewayError("INVALID_ARGUMENTS", f"{tool.name}: {error}", schema=schema) from None
    if given.agent_id or op.view.refusal:
        try:
            op.identify(given.agent_id or None)
        except GatewayError:  # the audit log should show what a stranger was after
            named = getattr(given, "server", ""), getattr(given, "tool", "")
            op.server, op.target = op.view.split(given.id) if hasattr(given, "id") else named
            raise
    return tool.run(op, given)
