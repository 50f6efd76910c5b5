"""One client's conversation, in either era: who it is, and which method serves each request."""

import asyncio
from typing import Any

from msgspec import DecodeError, Raw, Struct, field
from msgspec.json import Decoder
from msgspec.structs import replace

from mcpgw.front import methods
from mcpgw.front.exchange import Exchange
from mcpgw.front.service import Service
from mcpgw.front.watch import Watch
from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    UNSUPPORTED_VERSION,
    RpcError,
)
from mcpgw.protocol.peer import Channel, Peer, Request
from mcpgw.protocol.wire import Id, Result
from mcpgw.surfaces import tools
from mcpgw.upstream.call import Caller

GONE = RpcError(INTERNAL_ERROR, "the client has gone")


class Params(Struct, gc=False):
    """What is read of every request, and all that is read of a tool call."""

    name: str | None = None
    arguments: Raw = wire.ABSENT
    meta: dict[str, Raw] | None = field(default=None, name="_meta")
    inputResponses: dict[str, dict[str, Raw]] | None = None
    requestState: str | None = None


_PARAMS, _CAPABILITIES = Decoder(Params | None), Decoder(dict[str, Any])
_NO_PARAMS = Params()


class Session:
    """`sole` is true on stdio, where servers can be told what their one client can do."""

    openers: tuple[str, ...] = ("initialize", "ping")  # what may be asked before the revision is known
    how_to_open = f"send initialize first, or put {eras.VERSION} in params._meta"

    def __init__(self, service: Service, channel: Channel, pinned: str | None, sole: bool = False) -> None:
        self.service, self.gateway = service, service.gateway
        self.peer = Peer(channel, self)
        self.caller = Caller(pinned, self)  # it gets a version from `initialize`
        self.watch: Watch | None = None
        self._sole = self._unheard = sole

    def on_request(self, request: Request) -> None:
        try:
            params = (request.params and wire.decode(request.params, _PARAMS)) or _NO_PARAMS
        except DecodeError as error:
            raise RpcError(INVALID_PARAMS, f"bad params: {error}") from None
        exchange = Exchange(self, request, self.caller)
        if params.meta:
            self.read_meta(exchange, params, params.meta)
        version, method = exchange.caller.version, request.method
        if not version and method not in self.openers:
            raise RpcError(INVALID_PARAMS, self.how_to_open)
        if params.requestState and (parked := self.service.lot.get(params.requestState)):
            return parked.resume(exchange, params.inputResponses or {})
        if method == "tools/call":
            if params.name is None:
                raise RpcError(INVALID_PARAMS, "tools/call needs a name")
            request.on_cancel = tools.call(self.gateway, exchange, params.name, params.arguments).cancel
        elif serve := (methods.MODERN if version == eras.MODERN else methods.LEGACY).get(method):
            fields = {} if params is _NO_PARAMS else wire.members(request.params)
            try:
                serve(
                    exchange, {key: fields[key] for key in fields.keys() - ("_meta", "inputResponses", "requestState")}
                )
            except DecodeError as error:
                raise RpcError(INVALID_PARAMS, f"bad params for {method}: {error}") from None
        else:
            raise RpcError(METHOD_NOT_FOUND, f"method not found: {method[:100]}")
        return None

    def on_notification(self, method: str, params: Raw, parent: Id | None) -> None:
        if method == "notifications/roots/list_changed" and self._sole:
            for connection in self.gateway.pool.connections():
                if not connection.modern:
                    connection.peer.notify(method)

    def initialize(self, version: str, capabilities: dict[str, Any]) -> None:
        self.caller = replace(self.caller, version=version, capabilities=eras.relayable(capabilities))
        if self.watch:
            self.watch.close()
        self.watch = Watch(self.gateway, self.caller, eras.LIST_CHANGES, self.peer.notify)
        if self._sole:
            self.gateway.pool.sole_client = self
            self._introduce(self.caller)

    def notify(self, method: str, params: dict[str, Any]) -> None:
        if passed := self.screened(self.caller, method, params):
            self.peer.notify(method, passed)

    async def ask(self, method: str, params: dict[str, Any]) -> Result:
        return await self.peer.ask(method, params)

    def screened(self, caller: Caller, method: str, params: dict[str, Any]) -> dict[str, Any] | None:
        """A server's notification as this caller should get it, if at all."""
        modern = caller.version == eras.MODERN
        if method != "notifications/message":
            return None if modern else params
        level, least = wire.plain(params.get("level")), (caller if modern else self.caller).log_level
        if level not in eras.LOG_LEVELS or (modern and not least):
            return None
        if least and eras.LOG_LEVELS.index(level) < eras.LOG_LEVELS.index(least):
            return None
        data = wire.plain(params.get("data"))
        masked = self.gateway.plan.mask_data(data)
        return params if masked == data else params | {"data": masked}

    def end_streams(self) -> None:
        """A subscription never ends by itself, so it must not be waited for."""
        for request in list(self.peer.owed.values()):
            if request.method == "subscriptions/listen" and (stop := request.on_cancel):
                stop()
                request.reply(eras.for_client({"_meta": {eras.SUBSCRIPTION: request.id}}, request.method, eras.MODERN))

    def close(self) -> None:
        if self.watch:
            self.watch.close()
        self.peer.close(GONE)

    def read_meta(self, exchange: Exchange, params: Params, meta: dict[str, Raw]) -> None:
        exchange.progress_token = meta.pop("progressToken", None)
        if eras.VERSION not in meta:
            exchange.caller = replace(self.caller, meta=meta) if meta else self.caller
            return
        version = wire.plain(meta.pop(eras.VERSION))
        if version != eras.MODERN:
            data = {"supported": eras.SUPPORTED, "requested": version}
            raise RpcError(UNSUPPORTED_VERSION, "unsupported protocol version; older ones begin with initialize", data)
        level = wire.plain(meta.pop(eras.LOG_LEVEL, None))
        try:
            capabilities = eras.relayable(_CAPABILITIES.decode(meta.pop(eras.CAPABILITIES, b"")))
        except DecodeError:
            raise RpcError(INVALID_PARAMS, f"params._meta needs an object under {eras.CAPABILITIES}") from None
        if level is not None and level not in eras.LOG_LEVELS:
            raise RpcError(INVALID_PARAMS, f"the log level must be one of {', '.join(eras.LOG_LEVELS)}")
        meta.pop(eras.CLIENT_INFO, None)
        retry = {"inputResponses": params.inputResponses, "requestState": params.requestState}
        resumption = {key: value for key, value in retry.items() if value is not None}
        exchange.caller = Caller(self.caller.pinned, self, eras.MODERN, capabilities, level, meta, resumption)
        if self._unheard:
            self._introduce(exchange.caller)

    def _introduce(self, caller: Caller) -> None:
        self._unheard = False
        self.gateway.pool.capabilities, self.gateway.pool.attended = caller.capabilities, True
        asyncio.get_running_loop().call_soon(self.gateway.begin, caller.pinned)  # after the answer
