"""The search surface: find a tool, read its definition, call it."""

import asyncio
from typing import Annotated, Any

from msgspec import DecodeError, Meta, Raw, Struct, json

from mcpgw.core.operation import Operation, Outcome
from mcpgw.protocol import wire
from mcpgw.protocol.errors import GatewayError
from mcpgw.surfaces.own import ARGS, INTEGER, OBJECT, READS, STRING, Given, Milliseconds, OwnTool
from mcpgw.upstream.loop import spawn

RESULTS, MOST_RESULTS = 10, 50
MOST_NAMES = 200  # in a list of bare names
QUERY_CHARS = 1000  # the rest of a query is not read
INVOKE_TIMEOUT = 30.0
DESCRIBE_PATIENCE = 5.0  # seconds for which a start is waited for, when the cache can answer


class Filters(Struct):
    server: str | None = None


class Search(Given):
    query: str
    limit: Annotated[int, Meta(ge=0)] | None = None  # 0, like null, asks for the default
    filters: Filters | str | None = None
    explain: bool = False  # for the command line; models are not told of it


class Result(Struct, omit_defaults=True, gc=False):
    id: str
    description: str
    params: str
    score: int  # a fraction would cost two more tokens
    why: tuple[str, ...] = ()


class Describe(Given):
    id: str


class Invoke(Given):
    id: str
    args: Raw = wire.ABSENT
    timeoutMs: Milliseconds | None = None


def search(op: Operation, given: Search) -> Outcome:
    if server := _server_filter(given):
        require_server(op, server)
    if op.gateway.catalog.settled and op.gateway.finder(op.view).ready:
        return _answer(op, given, server)
    return _search_when_ready(op, given, server)


def _server_filter(given: Search) -> str | None:
    filters = given.filters
    if filters and isinstance(filters, str):  # some clients send every object as its JSON
        try:
            filters = json.decode(filters, type=Filters)
        except DecodeError:
            raise GatewayError("INVALID_ARGUMENTS", 'filters must be an object, such as {"server": "name"}.') from None
    return filters.server or None if isinstance(filters, Filters) else None


async def _search_when_ready(op: Operation, given: Search, server: str | None) -> Outcome:
    if len(op.view.searchable) < len(op.view.servers):
        op.gateway.finder(op.view).expect_work()
    await op.gateway.catalog.settle("tools", server=server)
    prepared: list[object] = []  # a server whose tools keep changing must not put the answer off for ever
    while not (finder := op.gateway.finder(op.identify(op.declared))).ready and prepared.count(finder) < 2:
        await finder.prepare()
        prepared.append(finder)
    return _answer(op, given, server)


def _answer(op: Operation, given: Search, server: str | None) -> Outcome:
    view, query = op.view, given.query[:QUERY_CHARS]
    results: list[Result] = []
    notes: dict[str, Any] = {}
    if any(map(str.isalnum, query)):
        limit = min(given.limit or RESULTS, MOST_RESULTS)
        for hit in op.gateway.finder(view).search(query, limit, server, given.explain):
            if tool := view.tools(hit.server).get(hit.tool):  # the index may be a change behind
                id = f"{hit.server}::{hit.tool}"
                results.append(Result(id, tool.summary, tool.signature, round(hit.score) or 1, hit.why))
        if not results:
            hint = "No tool fits. Try other keywords, or list a server's tools with an empty query and filters.server."
            notes = {"hint": hint, "servers": list(view.servers)[:MOST_NAMES]}
    elif server:
        tools, limit = list(view.tools(server).values()), min(given.limit or MOST_RESULTS, MOST_RESULTS)
        results = [Result(f"{server}::{tool.name}", tool.summary, tool.signature, 0) for tool in tools[:limit]]
        if others := [tool.name for tool in tools[limit:]]:
            notes = {"total": len(tools), "more": others[:MOST_NAMES]}
    else:
        notes["servers"] = [
            {"name": name, "description": plan.description, "tools": len(view.tools(name))}
            for name, plan in view.servers.items()
        ]
    if len(given.query) > QUERY_CHARS:
        notes["warning"] = f"Only the first {QUERY_CHARS} characters of the query were read."
    if unavailable := [name for name in view.servers if name not in view.listings and server in (None, name)]:
        notes["unavailable"] = {name: op.gateway.catalog.trouble(name)[:300] for name in unavailable}
    return wire.text_result({"query": query, "found": len(results), "results": results, **notes})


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
    "Find tools by keywords: service, verb, object. An empty query lists servers.",
    {"query": STRING, "limit": INTEGER, "filters": {**OBJECT, "properties": {"server": STRING}}},
    Search,
    search,
    READS,
)
DESCRIBE = OwnTool(
    "gateway_describe", "Get a tool's full schema, if params is not enough.", {"id": STRING}, Describe, describe, READS
)
INVOKE = OwnTool(
    "gateway_invoke",
    "Call a tool by the id that a search gave. args is an object, or its JSON.",
    {"id": STRING, "args": ARGS, "timeoutMs": INTEGER},
    Invoke,
    invoke,
)
