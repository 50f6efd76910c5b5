"""Asking a server what it offers: every page of every list."""

import logging
from collections.abc import Mapping
from typing import Any

import anyio
from anyio.lowlevel import checkpoint
from msgspec import DecodeError, Raw
from msgspec.json import Decoder

from mcpgw.catalog.definition import read_tool
from mcpgw.catalog.listing import Tool
from mcpgw.protocol import headers, wire
from mcpgw.protocol.errors import METHOD_NOT_FOUND, GatewayError, RpcError
from mcpgw.upstream.connection import Connection

log = logging.getLogger("mcpgw")

_ITEMS = Decoder(list[Raw] | None)


async def fetch(connection: Connection, kind: str, known: Mapping[str, Tool]) -> dict[str, Any]:
    """The fields of a Listing that `kind` covers. Tools that are `known` and unchanged are not read again."""
    if kind not in (connection.capabilities or ["tools"]):
        return {kind: {}}
    with anyio.fail_after(connection.server.startup_timeout):
        if kind == "prompts":
            return {"prompts": await _list(connection, "prompts/list", "prompts", "name")}
        if kind == "resources":
            return {
                "resources": await _list(connection, "resources/list", "resources", "uri"),
                "templates": await _list(connection, "resources/templates/list", "resourceTemplates", "uriTemplate"),
            }
        tools = {}
        for count, (name, raw) in enumerate((await _list(connection, "tools/list", "tools", "name")).items(), 1):
            tools[name] = known[name] if name in known and known[name].definition == raw else read_tool(name, raw)
            if count % 100 == 0:
                await checkpoint()  # calls in flight come first
        if connection.modern and connection.mirrored is not None:
            connection.mirrored = _mirrored(connection, tools)
        return {"tools": tools}


def _mirrored(connection: Connection, tools: dict[str, Tool]) -> dict[str, headers.Mirrored]:
    """Which arguments go as headers too. A tool that asks for impossible ones is taken out, as the spec demands."""
    found = {}
    for name, tool in list(tools.items()):
        if headers.ANNOTATION.encode() in bytes(tool.definition):
            try:
                found[name] = headers.mirrored(wire.plain(tool.definition).get("inputSchema"))
            except ValueError as error:
                log.warning("tool %r is left out, because %s", f"{connection.server.name}::{name}", error)
                del tools[name]
    return found


async def _list(connection: Connection, method: str, field: str, key: str) -> dict[str, Raw]:
    limits, size = connection.plan.limits, 0
    items: dict[str, Raw] = {}
    cursors: set[str] = set()
    cursor = None
    while True:
        try:
            page = await connection.ask(method, None if cursor is None else {"cursor": cursor})
        except RpcError as error:
            if error.code == METHOD_NOT_FOUND or cursor == "":  # some servers write "" for "no more"
                return items
            raise
        size += sum(map(len, page.values()))
        for item in wire.decode(page.get(field, b"null"), _ITEMS) or ():
            if name := _name(item, key):
                items.setdefault(name, item.copy())
        if (large := size > limits.message_mb << 20) or max(len(items), len(cursors)) > limits.tools_per_server:
            limit = f"message_mb ({limits.message_mb})" if large else f"tools_per_server ({limits.tools_per_server})"
            why = f"server {connection.server.name!r} lists more {field} than limits.{limit} allows"
            raise GatewayError("LIMIT_EXCEEDED", why)
        cursor = wire.plain(page.get("nextCursor"))
        if not isinstance(cursor, str) or cursor in cursors:
            return items
        cursors.add(cursor)


def _name(item: Raw, key: str) -> str | None:
    try:
        name = wire.plain(wire.members(item).get(key))
    except DecodeError:
        return None
    return name if isinstance(name, str) else None
