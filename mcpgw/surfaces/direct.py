"""The direct surface, and pinned tools: servers' tools under names of their own."""

from collections.abc import Collection
from typing import Any

from msgspec import Raw

from mcpgw.catalog.listing import Tool
from mcpgw.catalog.mend import mend
from mcpgw.config.policy import matches
from mcpgw.core.operation import Operation, Outcome
from mcpgw.core.view import View
from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import INVALID_PARAMS, RpcError
from mcpgw.surfaces import names


def listed(view: View, version: str, taken: Collection[str]) -> list[dict[str, Any]]:
    everything = "direct" in view.plan.surfaces
    if not (everything or view.plan.pinned):
        return []
    return [
        _definition(view, name, tool, version)
        for name, (server, own_name) in view.memo(names.table, "tools", taken).items()
        if (everything or any(matches(f"{server}::{own_name}", glob) for glob in view.plan.pinned))
        and (tool := view.tools(server).get(own_name))
    ]


def call(op: Operation, name: str, arguments: Raw, taken: Collection[str], waited: bool = False) -> Outcome:
    op.target = name
    view = op.identify(None) if op.view.refusal and "__" in name else op.view
    target = view.memo(names.table, "tools", taken).get(name)
    if target is None and not (waited or op.gateway.catalog.settled):
        return _call_when_listed(op, name, arguments, taken)
    if target not in view.routes:  # which holds only what is allowed
        target = names.resolve(op, "tools", name, taken)
    if target is None:
        raise RpcError(INVALID_PARAMS, f"unknown tool: {name[:200]}")
    op.aim(*target, arguments, None, None)
    return op.forward()


async def _call_when_listed(op: Operation, name: str, arguments: Raw, taken: Collection[str]) -> Outcome:
    server = name.partition("__")[0]
    await op.gateway.catalog.settle("tools", server=server if server in op.view.plan.servers else None)
    op.view = op.gateway.view(op.view.pinned)
    return call(op, name, arguments, taken, waited=True)


def _definition(view: View, name: str, tool: Tool, version: str) -> dict[str, Any]:
    definition = tool.definition
    if tool.flaw:
        mend(mended := wire.plain(definition))
        definition = Raw(wire.encode(mended))
    fields = _without_nulls(wire.members(definition))
    schema = (
        wire.members(fields["inputSchema"]) if wire.opens_with(fields.get("inputSchema", wire.ABSENT)) == "{" else {}
    )
    fields |= {"name": name, "inputSchema": schema if "type" in schema else {"type": "object", **schema}}
    fields.pop("execution", None)  # tasks are not relayed
    if "annotations" in fields:
        fields["annotations"] = _without_nulls(wire.members(fields["annotations"]))
    # An older client takes only objects as output, and a result that is cut into pages fits no schema.
    if "outputSchema" in fields:
        is_object = wire.plain(wire.members(fields["outputSchema"]).get("type")) == "object"
        if view.plan.results.max_chars or not (is_object or version == eras.MODERN):
            del fields["outputSchema"]
    return fields


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if wire.opens_with(value) != "n"}
