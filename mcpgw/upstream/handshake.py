"""Opening a connection: find out which era the server speaks, and survive those that die of the question."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import anyio
from msgspec import DecodeError, Struct
from msgspec.json import Decoder

from mcpgw.config.plan import Local, Remote
from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import UNSUPPORTED_VERSION, GatewayError, RpcError
from mcpgw.upstream.connection import Connection

if TYPE_CHECKING:
    from mcpgw.upstream.instance import Instance

PATIENCE = 1.0  # seconds before a silent server is also offered the older handshake
HTTP_PATIENCE = 20.0  # an HTTP server answers everything, so its silence means only that it is slow


class _Greeting(Struct):
    capabilities: dict[str, Any] | None = None
    instructions: Any = None
    protocolVersion: str = ""
    supportedVersions: list[str] = []


_GREETING = Decoder(_Greeting)


async def connect(
    instance: "Instance", endpoint: Local | Remote, probe: bool, prepare: Callable[[Connection], Awaitable[None]]
) -> Connection:
    """A connection on which `prepare` has run, all within the server's start-up time."""
    if isinstance(endpoint, Remote):
        await asyncio.to_thread(import_module, "aiohttp")  # other servers' calls go on meanwhile
        probe = probe and endpoint.transport != "sse"
    connection, seconds = Connection(instance, endpoint), instance.server.startup_timeout
    try:
        if isinstance(endpoint, Local):  # this cannot hang, and the process starts up while anyio loads
            await connection.transport.open()
        with anyio.fail_after(seconds):
            if isinstance(endpoint, Remote):
                await connection.transport.open()
            try:
                await _negotiate(connection, probe)
            except GatewayError:
                if not (probe and connection.peer.closed):
                    raise
                instance.pool.discard(connection)
                connection = Connection(instance, endpoint)
                await connection.transport.open()
                await _negotiate(connection, probe=False)
            await prepare(connection)
        if connection.peer.closed:
            raise connection.peer.closed
    except BaseException as error:
        instance.pool.discard(connection)
        if isinstance(error, TimeoutError):
            raise connection.unavailable(f"was not ready in {seconds:g} s (startup_timeout_ms)") from None
        if isinstance(error, RpcError | DecodeError):
            raise connection.unavailable(f"failed to start: {error}") from None
        raise
    return connection


async def _negotiate(connection: Connection, probe: bool) -> None:
    discovery = asyncio.create_task(_discover(connection)) if probe else None
    try:
        if discovery:
            await asyncio.wait([discovery], timeout=PATIENCE if connection.mirrored is None else HTTP_PATIENCE)
            if discovery.done() and (greeting := discovery.result()):
                return _adopt(connection, eras.MODERN, greeting)
        hello = {
            "protocolVersion": eras.LEGACY[0],
            "capabilities": connection.instance.pool.capabilities,
            "clientInfo": eras.IMPLEMENTATION,
        }
        try:
            greeting = await _greet(connection, "initialize", hello)
        except RpcError:  # the probe won after all, or a server that was old has been upgraded
            if greeting := await (discovery or _discover(connection)):
                return _adopt(connection, eras.MODERN, greeting)
            raise
        _adopt(connection, greeting.protocolVersion or eras.LEGACY[-1], greeting)
        return connection.peer.notify("notifications/initialized")
    finally:
        if discovery and not discovery.cancel() and not discovery.cancelled():
            discovery.exception()  # seen: the handshake reports the same failure


async def _discover(connection: Connection, again: bool = True) -> _Greeting | None:
    meta = eras.request_meta(connection.instance.pool.capabilities)
    try:
        greeting = await _greet(connection, "server/discover", {"_meta": meta})
    except RpcError as error:
        offered = error.code == UNSUPPORTED_VERSION and eras.MODERN.encode() in wire.encode(error.data)
        return await _discover(connection, again=False) if offered and again else None
    except DecodeError:
        return None
    return greeting if eras.MODERN in greeting.supportedVersions else None


async def _greet(connection: Connection, method: str, params: dict[str, Any]) -> _Greeting:
    return wire.decode(wire.encode(await connection.peer.ask(method, params)), _GREETING)


def _adopt(connection: Connection, version: str, greeting: _Greeting) -> None:
    connection.version, connection.modern = version, bool(version == eras.MODERN and greeting.supportedVersions)
    connection.capabilities = {
        name: value for name, value in (greeting.capabilities or {}).items() if value is not None
    }
    connection.instructions = greeting.instructions if isinstance(greeting.instructions, str) else ""
