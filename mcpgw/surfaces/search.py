"""The search surface: find a tool, read its definition, call it."""

import asyncio
from typing import Any

from msgspec import Raw, Struct

from mcpgw.core.operation import Operation, Outcome
from mcpgw.protocol import wire
from mcpgw.protocol.errors import GatewayError
from mcpgw.surfaces.own import INTEGER, OBJECT, READS, STRING, Given, Milliseconds, OwnTool
from mcpgw.upstream.loop import spawn

INVOKE_TIMEOUT = 30.0
DESCRIBE_PATIENCE = 5.0  # seconds for which a start is waited for, when the cache can answer


class Filters(Struct):
    server: str | None = None


class Search(Given):
    query: str
    limit: int | None = None
    filters: Filters | None = None


class Describe(Given):
    id: str


class Invoke(Given):
    id: str
    args: Raw = wire.ABSENT
    timeoutMs: Milliseconds | None = None


def search(op: Operation, given: Search) -> Outcome:
    server = given.filters.server if given.filters else None
    if server:
        require_server(op, server)
    if op.gateway.catalog.settled and op.gateway.finder.ready:
        return _found(op, given, server)
    return _search_when_ready(op, given, server)


async def _search_when_ready(op: Operation, given: Search, server: str | None) -> Outcome:
    await op.gateway.catalog.settle("tools", server=server)
    while not op.gateway.finder.ready:
        await op.gateway.finder.prepare()
    op.identify(op.declared)
    return _found(op, given, server)


def _found(op: Operation, given: Search, server: str | None) -> Outcome:
    view, limit = op.view, min(given.limit or 10, 50)
    hits = op.gateway.finder.search(given.query, limit, lambda server, tool: tool in view.tools(server), server)
    results = []
    for hit in hits:
        tool = view.tools(hit.server)[hit.tool]
        id = f"{hit.server}::{hit.tool}"
        results.append({"id": id, "description": tool.summary, "params": tool.signature, "score": hit.score})
    answer: dict[str, Any] = {"query": given.query, "found": len(results), "results": results}
    if unavailable := [name for name in view.servers if name not in view.listings and server in (None, name)]:
        answer["unavailable"] = {name: op.gateway.catalog.trouble(name)[:300] for name in unavailable}
    return wire.text_result(answer)


def require_server(op: Operation, server: str) -> None:
    op.server = server
    op.require(op.view.verdict(server))
    if server not in op.view.servers:
        raise op.view.no_server(server)


def describe(op: Operation, given: Describe) -> Outcome:
    op.server, op.target = op.view.split(given.id)
    route = op.authorize()
    return _definition(op) if route.tool and route.instance.connection else _describe_when_listed(op)


async def _describe_when_listed(op: Operation) -> Outcome:
    """The server is started now, since a call is likely to follow, and so that the definition is current."""
    route = op.authorize()
    if route.tool is None:
        await op.reach(route)
        return _definition(op)

    async def start() -> str | None:
        try:
            await route.instance.start()
        except GatewayError as error:
            return error.message
        return None

    started = spawn(start())
    await asyncio.wait([started], timeout=DESCRIBE_PATIENCE)
    op.fresh = True
    op.identify(op.declared)
    op.authorize()
    return _definition(op, started.result() if started.done() else None)


def _definition(op: Operation, trouble: str | None = None) -> Outcome:
    listing = op.view.listings[op.server]
    tool, id = listing.tools[op.target], f"{op.server}::{op.target}"
    notes = {"instructions": listing.instructions, "warning": tool.flaw, "unavailable": trouble}
    return wire.text_result({"id": id, **wire.members(tool.definition)} | {"id": id} | _filled(notes))


def _filled(notes: dict[str, str | None]) -> dict[str, str]:
    return {key: text for key, text in notes.items() if text}


def invoke(op: Operation, given: Invoke) -> Outcome:
    server, tool = op.view.split(given.id)
    op.aim(server, tool, given.args, given.timeoutMs, INVOKE_TIMEOUT)
    return op.forward()


SEARCH = OwnTool(
    "gateway_search",
    "Find tools by keywords: service, verb, object. An empty query lists the servers.",
    {"query": STRING, "limit": INTEGER, "filters": {**OBJECT, "properties": {"server": STRING}}},
    Search,
    search,
    READS,
)
DESCRIBE = OwnTool("gateway_describe", "Get a tool's full schema.", {"id": STRING}, Describe, describe, READS)
INVOKE = OwnTool(
    "gateway_invoke",
    "Call a tool by the id that a search gave. args is an object, or its JSON as a string.",
    {"id": STRING, "args": OBJECT, "timeoutMs": INTEGER},
    Invoke,
    invoke,
)
