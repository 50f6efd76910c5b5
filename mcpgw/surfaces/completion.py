"""Completing an argument of a prompt or of a resource template."""

from typing import Any

from mcpgw.core.operation import Operation, Outcome
from mcpgw.protocol import wire
from mcpgw.protocol.errors import INVALID_PARAMS, RpcError
from mcpgw.surfaces import prompts, resources


async def complete(op: Operation, params: dict[str, Any]) -> Outcome:
    ref = wire.plain(params.get("ref"))
    if not isinstance(ref, dict) or ref.get("type") not in ("ref/prompt", "ref/resource"):
        raise RpcError(INVALID_PARAMS, "ref must be of type ref/prompt or ref/resource")
    key, aim = ("name", prompts.aim) if ref["type"] == "ref/prompt" else ("uri", resources.aim)
    await aim(op, ref.get(key))
    op.authorize()
    listing = op.view.listings.get(op.server)
    if listing and "completions" not in listing.capabilities and listing.version > "2024-11-05":
        return {"completion": {"values": []}}
    op.method, op.params = "completion/complete", {**params, "ref": {**ref, key: op.target}}
    return op.forward()
