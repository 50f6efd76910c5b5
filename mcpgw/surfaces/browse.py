"""The browse surface: servers, then their tools, then a call. Its shapes are agent-mcp-gateway's."""

from typing import Annotated, Any

from msgspec import Meta, Raw

from mcpgw.config.plan import Local, Remote, ServerPlan
from mcpgw.config.policy import matches
from mcpgw.core.operation import Operation, Outcome
from mcpgw.protocol import wire
from mcpgw.surfaces.own import ARGS, BOOLEAN, INTEGER, READS, STRING, Given, Milliseconds, OwnTool
from mcpgw.surfaces.search import require_server


class ListServers(Given):
    include_metadata: bool | None = None


class GetServerTools(Given):
    server: str
    names: str | list[str] | None = None
    pattern: str | None = None
    max_schema_tokens: Annotated[int, Meta(ge=0)] | None = None


class ExecuteTool(Given):
    server: str
    tool: str
    args: Raw = wire.ABSENT
    timeout_ms: Milliseconds | None = None


def list_servers(op: Operation, given: ListServers) -> Outcome:
    return wire.text_result(
        [
            {"name": name, "description": server.description or None}
            | (metadata(server) if given.include_metadata else {})
            for name, server in op.view.servers.items()
        ]
    )


def metadata(server: ServerPlan) -> dict[str, str]:
    if isinstance(server.endpoint, Local):
        return {"transport": "stdio", "command": server.label}
    if isinstance(server.endpoint, Remote):
        return {"transport": server.endpoint.transport.replace("auto", "http"), "url": server.label}
    return {"unavailable": server.endpoint.reason}


def get_server_tools(op: Operation, given: GetServerTools) -> Outcome:
    require_server(op, given.server)
    return _tools(op, given) if op.gateway.catalog.settled else _tools_when_listed(op, given)


async def _tools_when_listed(op: Operation, given: GetServerTools) -> Outcome:
    if given.server not in op.view.listings:
        await op.gateway.pool.instance(given.server, op.view.owner).start()
    await op.gateway.catalog.settle("tools", server=given.server)
    op.identify(op.declared)
    require_server(op, given.server)
    return _tools(op, given)


def _tools(op: Operation, given: GetServerTools) -> Outcome:
    available = op.view.tools(given.server)
    names = given.names.split(",") if isinstance(given.names, str) else given.names or ()
    wanted = {name.strip() for name in names} - {""}
    tools: list[dict[str, Any]] = []
    budget, used = given.max_schema_tokens, 0
    for name, tool in available.items():
        if (wanted and name not in wanted) or not matches(name, given.pattern or "*"):
            continue
        cost = len(tool.definition) // 4  # an estimate: four characters to a token
        if budget is not None and used + cost > budget:
            break
        used += cost
        tools.append({"name": name, "description": "", "inputSchema": {}} | wire.members(tool.definition))
    answer = {"tools": tools, "server": given.server, "total_available": len(available), "returned": len(tools)}
    answer["tokens_used"] = None if budget is None else used
    if tools and (instructions := op.view.listings[given.server].instructions):
        answer["instructions"] = instructions
    return wire.text_result(answer)


def execute_tool(op: Operation, given: ExecuteTool) -> Outcome:
    op.aim(given.server, given.tool, given.args, given.timeout_ms, None)
    return op.forward()


TOOLS = (
    OwnTool(
        "list_servers",
        "List the MCP servers that you may use. Start here, then call get_server_tools.",
        {"include_metadata": BOOLEAN},
        ListServers,
        list_servers,
        READS,
    ),
    OwnTool(
        "get_server_tools",
        "Get one server's tools with their schemas. Narrow by names (comma-separated) or a pattern such as get_*.",
        {"server": STRING, "names": STRING, "pattern": STRING, "max_schema_tokens": INTEGER},
        GetServerTools,
        get_server_tools,
        READS,
    ),
    OwnTool(
        "execute_tool",
        "Call a server's tool. args is an object, or its JSON as a string.",
        {"server": STRING, "tool": STRING, "args": ARGS, "timeout_ms": INTEGER},
        ExecuteTool,
        execute_tool,
    ),
)
