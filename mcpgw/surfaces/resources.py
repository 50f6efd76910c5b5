"""Servers' resources. A URI is listed as `mcpgw://server/its-own-uri`, so that two servers' files stay apart."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, Literal
from urllib.parse import quote, unquote

from msgspec import DecodeError

from mcpgw.core.operation import Operation, Outcome
from mcpgw.core.view import View
from mcpgw.protocol import wire
from mcpgw.protocol.errors import INVALID_PARAMS, RESOURCE_NOT_FOUND, RpcError
from mcpgw.protocol.wire import Result

SCHEME = "mcpgw://"


def listed(view: View, field: Literal["resources", "templates"]) -> list[dict[str, Any]]:
    key = "uri" if field == "resources" else "uriTemplate"
    return [
        wire.members(definition) | {key: _prefix(name) + uri if server.prefix else uri}
        for name, server in view.servers.items()
        if name in view.listings
        for uri, definition in getattr(view.listings[name], field).items()
        if view.verdict(name, "resources", uri).allowed
    ]


async def read(op: Operation, params: dict[str, Any]) -> Outcome:
    prefix = await aim(op, wire.plain(params.get("uri")))
    if prefix or op.view.policies:
        op.rewrite = partial(_as_seen, op.view, op.server, prefix)
    op.method, op.params = "resources/read", {**params, "uri": op.target}
    return op.forward()


async def subscribe(
    op: Operation, uri: object, tell: Callable[[str], None], keep: Callable[[Callable[[], None]], None]
) -> Outcome:
    prefix = await aim(op, uri)
    route = op.authorize()
    op.charge()
    instance = (route if route.instance.connection else await op.reach(route)).instance

    def listener(changed: str) -> None:
        if op.gateway.view(op.view.pinned).verdict(op.server, "resources", changed).allowed:
            tell(prefix + changed)

    connection = await instance.start()
    try:
        await instance.subscriptions.add(connection, op.target, listener)
    except RpcError as error:
        raise RpcError(error.code, op.view.plan.mask(error.message)) from None
    keep(partial(instance.subscriptions.remove, op.target, listener))
    return {}


async def aim(op: Operation, uri: object) -> str:
    """Point the operation at a URI. Gives the prefix that was taken off it."""
    if not isinstance(uri, str):
        raise RpcError(INVALID_PARAMS, "uri must be a string")
    op.kind, op.target, prefix = "resources", uri, ""
    if uri.startswith(SCHEME):
        server, _, op.target = uri.removeprefix(SCHEME).partition("/")
        op.server, prefix = unquote(server), f"{SCHEME}{server}/"
        op.identify(None)
    else:
        await op.gateway.catalog.settle("resources")
        op.identify(None)
        op.server = _holder(op, uri)
    op.timeout = defined.timeout if (defined := op.view.servers.get(op.server)) else None
    return prefix


def _holder(op: Operation, uri: str) -> str:
    """Whose URI this is. Results pass unchanged, so the links in them come back without a prefix."""
    view = op.view
    offering = [
        name for name in view.servers if name in view.listings and "resources" in view.listings[name].capabilities
    ]
    # Policy comes before existence: a denied URI must fare the same whether or not it is listed.
    able = {name: view.listings[name] for name in offering if view.verdict(name, "resources", uri).allowed}
    if offering and not able:
        return offering[0]
    exact = [name for name, listing in able.items() if uri in listing.resources or uri in listing.templates]
    names = exact or [name for name, listing in able.items() if any(_fits(uri, t) for t in listing.templates)]
    bare = [name for name in names or able if not view.servers[name].prefix]
    used = [
        connection.server.name
        for connection in op.gateway.pool.connections()
        if connection.called and connection.instance.owner in (view.owner, ())
        if connection.server.name in (names or able)
    ]
    for choice in (bare if names else [], names, used, bare):
        if len(choice) == 1:
            return choice[0]
    advice = f"Write it as {SCHEME}SERVER/{uri[:300]}"
    raise RpcError(
        RESOURCE_NOT_FOUND,
        f"{'several servers have' if names else 'no server lists'} this resource. {advice}",
        {"uri": uri},
    )


def _fits(uri: str, template: str) -> bool:
    """Loosely: the template's fixed parts, in order."""
    first, *others = re.split(r"\{[^{}]*\}", template)
    at = len(first) if uri.startswith(first) else -1
    for part in others:
        if at >= 0 and (at := uri.find(part, at)) >= 0:
            at += len(part)
    return at >= 0 and uri.endswith(others[-1] if others else first)


def _prefix(server: str) -> str:
    return f"{SCHEME}{quote(server, safe='')}/"


def _as_seen(view: View, server: str, prefix: str, result: Result) -> Result:
    """Reading one resource, such as a folder, may give others. Those that the agent may not read are left out."""
    try:
        contents = list(map(wire.members, wire.items(result["contents"])))
    except (KeyError, DecodeError):
        return result
    seen = []
    for part in contents:
        if not isinstance(uri := wire.plain(part.get("uri")), str):
            seen.append(part)
        elif view.verdict(server, "resources", uri).allowed:
            seen.append(part | {"uri": prefix + uri})
    return result | {"contents": seen}
