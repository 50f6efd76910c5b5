"""A server on the Python SDK, current or 1.x, on the loopback port PORT. The argument is the transport."""

import os
import sys

import anyio
import uvicorn
from pydantic import BaseModel

try:
    from mcp.server.mcpserver import Context, MCPServer
except ImportError:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("sdk", log_level="CRITICAL")
cancelled = []


class Name(BaseModel):
    name: str


@server.tool(structured_output=False)
async def echo(message: str = "", times: int = 1) -> str:
    return message * times


@server.tool()
async def wait(ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    try:
        await anyio.sleep_forever()
    finally:
        cancelled.append(True)


@server.tool()
async def cancellations() -> int:
    return len(cancelled)


@server.tool()
async def greet(ctx: Context) -> str:
    return (await ctx.elicit("Who?", Name)).data.name


@server.tool()
async def grow(ctx: Context, name: str) -> None:
    server.add_tool(lambda: name, name=name)
    await ctx.session.send_tool_list_changed()
    if hasattr(ctx, "notify_tools_changed"):  # for modern clients
        await ctx.notify_tools_changed()


async def websocket(scope, receive, send):
    from mcp.server.websocket import websocket_server

    async with websocket_server(scope, receive, send) as streams:
        await server._mcp_server.run(*streams, server._mcp_server.create_initialization_options())


apps = {"http": server.streamable_http_app, "sse": server.sse_app, "websocket": lambda: websocket}
lifespan = "on" if sys.argv[1] == "http" else "off"
uvicorn.run(
    apps[sys.argv[1]](), host="127.0.0.1", port=int(os.environ["PORT"]), log_level="critical", lifespan=lifespan
)
