"""Every method but `tools/call`, by era."""

import asyncio
from collections.abc import Callable
from itertools import compress
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from mcpgw.core.awaited import Awaited
from mcpgw.core.operation import Outcome
from mcpgw.front.exchange import Exchange
from mcpgw.front.watch import MOST, Watch, too_many
from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import INVALID_PARAMS, GatewayError, RpcError
from mcpgw.surfaces import completion, lists, prompts, resources
from mcpgw.surfaces.instructions import instructions
from mcpgw.upstream.loop import spawn

Params = dict[str, Raw]
Method = Callable[[Exchange, Params], None]

CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}


class _Filter(Struct, omit_defaults=True):
    toolsListChanged: bool = False
    promptsListChanged: bool = False
    resourcesListChanged: bool = False
    resourceSubscriptions: list[str] = []


_FILTER = Decoder(_Filter)


def _greeting(exchange: Exchange) -> dict[str, Any]:
    view = exchange.session.gateway.view(exchange.caller.pinned)
    return {"capabilities": CAPABILITIES, "instructions": view.memo(instructions)}


def initialize(exchange: Exchange, params: Params) -> None:
    asked, capabilities = wire.plain(params.get("protocolVersion")), wire.plain(params.get("capabilities"))
    version = asked if asked in eras.LEGACY else eras.LEGACY[0]
    exchange.session.initialize(version, capabilities if isinstance(capabilities, dict) else {})
    exchange.request.reply({"protocolVersion": version, "serverInfo": eras.IMPLEMENTATION, **_greeting(exchange)})


def discover(exchange: Exchange, params: Params) -> None:
    exchange.done({"supportedVersions": eras.SUPPORTED, **_greeting(exchange)})


def ping(exchange: Exchange, params: Params) -> None:
    exchange.request.reply({})


def set_level(exchange: Exchange, params: Params) -> None:
    if (level := wire.plain(params.get("level"))) not in eras.LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f"level must be one of {', '.join(eras.LOG_LEVELS)}")
    exchange.session.caller = replace(exchange.session.caller, log_level=level)
    exchange.done({})


def list_(exchange: Exchange, params: Params) -> None:
    session, caller, method = exchange.session, exchange.caller, exchange.request.method
    if wire.plain(params.get("cursor")):
        raise RpcError(INVALID_PARAMS, "unknown cursor: every list comes in one page")

    def answer() -> None:
        view = session.gateway.view(caller.pinned)
        if session.watch:
            session.watch.seen[method] = view
        exchange.done(view.memo(lists.answer, method, caller.version))

    async def answer_when_listed() -> None:
        await session.gateway.catalog.settle(lists.KINDS[method])
        answer()

    if session.gateway.catalog.settled or not lists.needs_catalog(session.gateway.view(caller.pinned), method):
        answer()
    else:
        exchange.request.on_cancel = spawn(answer_when_listed()).cancel


def relayed(step: Callable[..., Outcome]) -> Method:
    def serve(exchange: Exchange, params: Params) -> None:
        operation = exchange.session.gateway.operation(exchange, exchange.request.method)
        exchange.request.on_cancel = operation.run(step, params).cancel

    return serve


def subscribe(exchange: Exchange, params: Params) -> None:
    assert exchange.session.watch
    exchange.request.on_cancel = exchange.session.watch.subscribe(exchange, wire.plain(params.get("uri"))).cancel


def unsubscribe(exchange: Exchange, params: Params) -> None:
    assert exchange.session.watch
    exchange.session.watch.unsubscribe(wire.plain(params.get("uri")))
    exchange.done({})


def listen(exchange: Exchange, params: Params) -> None:
    request, wanted = exchange.request, wire.decode(params.get("notifications", b"null"), _FILTER)
    if len(wanted.resourceSubscriptions) > MOST:
        raise too_many()
    listens = exchange.session.service.listens[exchange.caller.pinned]
    if len(listens) >= (most := exchange.session.gateway.plan.http.max_sessions):
        raise RpcError(INVALID_PARAMS, f"LIMIT_EXCEEDED: {most} listen streams are open (http.max_sessions); end one")
    tag = {"_meta": {eras.SUBSCRIPTION: request.id}}
    held: list[tuple[str, dict[str, Any]]] | None = []  # nothing may come before the acknowledgement

    def send(method: str, params: dict[str, Any]) -> None:
        if held is None:
            request.notify(method, params | tag)
        else:
            held.append((method, params))

    async def granted(uri: str) -> bool:
        awaited = Awaited(exchange.caller)
        try:
            await awaited.result(watch.subscribe(awaited, uri))
        except (GatewayError, RpcError):
            return False
        return True

    async def stream() -> None:
        nonlocal held
        asked = dict.fromkeys(wanted.resourceSubscriptions)
        uris = list(compress(asked, await asyncio.gather(*map(granted, asked))))
        early, held = held or [], None
        send("notifications/subscriptions/acknowledged", {"notifications": replace(wanted, resourceSubscriptions=uris)})
        for notification in early:
            send(*notification)
        await asyncio.Future()

    def cancel() -> None:
        listens.discard(task)
        task.cancel()

    kinds = [kind for kind, flag in eras.LIST_CHANGES.items() if getattr(wanted, flag)]
    watch = Watch(exchange.session.gateway, exchange.caller, kinds, send)
    listens.add(task := spawn(stream()))
    task.add_done_callback(lambda _: watch.close())
    request.on_cancel = cancel


_BOTH: dict[str, Method] = {
    **dict.fromkeys(lists.KINDS, list_),
    "prompts/get": relayed(prompts.get),
    "resources/read": relayed(resources.read),
    "completion/complete": relayed(completion.complete),
}
MODERN: dict[str, Method] = {**_BOTH, "server/discover": discover, "subscriptions/listen": listen}
LEGACY: dict[str, Method] = {
    **_BOTH,
    "initialize": initialize,
    "ping": ping,
    "logging/setLevel": set_level,
    "resources/subscribe": subscribe,
    "resources/unsubscribe": unsubscribe,
}
