"""Servers' prompts, named like the direct surface's tools."""

from typing import Any

from mcpgw.core.operation import Operation, Outcome
from mcpgw.core.view import View
from mcpgw.protocol import wire
from mcpgw.protocol.errors import INVALID_PARAMS, RpcError
from mcpgw.surfaces import names


def listed(view: View) -> list[dict[str, Any]]:
    return [
        wire.members(view.listings[server].prompts[own_name]) | {"name": name}
        for name, (server, own_name) in view.memo(names.table, "prompts", ()).items()
        if view.verdict(server, "prompts", own_name).allowed
    ]


async def get(op: Operation, params: dict[str, Any]) -> Outcome:
    await aim(op, wire.plain(params.get("name")))
    op.method, op.params = "prompts/get", {**params, "name": op.target}
    if wire.opens_with(params.get("arguments", wire.ABSENT)) == "{":
        op.arguments = wire.members(params["arguments"])
    return op.forward()


async def aim(op: Operation, name: object) -> None:
    if not isinstance(name, str):
        raise RpcError(INVALID_PARAMS, "name must be a string")
    op.kind, op.target = "prompts", name
    if name not in op.view.memo(names.table, "prompts", ()):
        await op.gateway.catalog.settle("prompts")
    view = op.identify(None)
    target = names.resolve(op, "prompts", name, ())
    if target is None:
        raise RpcError(INVALID_PARAMS, f"unknown prompt: {name[:200]}")
    op.server, op.target = target
    op.timeout = server.timeout if (server := view.servers.get(op.server)) else None
