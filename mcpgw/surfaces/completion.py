"""Completing an argument of a prompt or of a resource template."""

import re
from functools import partial
from typing import Any

from mcpgw.core.operation import Operation, Outcome
from mcpgw.protocol import wire
from mcpgw.protocol.errors import INVALID_PARAMS, RpcError
from mcpgw.protocol.wire import Result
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
    rules = (rule for policy in op.view.policies for rule in policy.allow + policy.deny)
    if key == "uri" and any(rule.kind == "resources" for rule in rules):
        argument, context = wire.plain(params.get("argument")), wire.plain(params.get("context")) or {}
        known = context.get("arguments", {}) if isinstance(context, dict) else None
        if not (isinstance(argument, dict) and isinstance(argument.get("name"), str) and isinstance(known, dict)):
            raise RpcError(INVALID_PARAMS, "argument needs a name, and context.arguments must be an object")
        op.rewrite = partial(_without_denied, op, argument["name"], known)
    return op.forward()


def _without_denied(op: Operation, argument: str, known: dict[str, Any], result: Result) -> Result:
    """A suggestion would show that a denied resource is there, and so would their total."""

    def allowed(value: object) -> bool:
        given = known | {argument: value}

        def expand(found: re.Match[str]) -> str:
            return found[1].replace("+", "") + str(given[found[2]]) if found[2] in given else found[0]

        return op.view.verdict(op.server, "resources", re.sub(r"\{([+#./]?)([^{}*]+)\*?\}", expand, op.target)).allowed

    completion = wire.plain(result.get("completion"))
    if not (isinstance(completion, dict) and isinstance(values := completion.get("values"), list)):
        return result
    kept = list(filter(allowed, values))
    return result | {"completion": {"values": kept, "hasMore": bool(completion.get("hasMore"))}}
