"""The official Python client, through the built file, to published servers."""

import json
import subprocess
import sys

import anyio
import provision
import pytest
from mcp import Client, StdioServerParameters, types

SDK_SERVER = """
from mcp.server.{0} import {1}
server = {1}("sums")

@server.tool()
def add(a: int, b: int) -> int:
    "Add two numbers."
    return a + b

server.run()
"""


@pytest.fixture(params=["legacy", "2026-07-28"])
def connect(request, home):
    def connect(**options):
        program, *words = home.argv
        gateway = StdioServerParameters(command=program, args=[*words, str(home.config)], env=home.env)
        return Client(gateway, mode=request.param, **options)

    return connect


async def answer(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result


async def best(client, query):
    while "unavailable" in (found := json.loads((await answer(client, "gateway_search", query=query)).content[0].text)):
        assert all("still starting" in why for why in found["unavailable"].values()), found
        await anyio.sleep(0.2)
    return found["results"][0]["id"]


def test_an_agent_finds_its_tools_writes_a_file_and_commits_it(home, connect):
    repo = home.path / "repo"
    git = [provision.program("git"), "-C", repo]
    subprocess.run([git[0], "init", "-q", repo], check=True)
    for key, value in (("user.name", "test"), ("user.email", "test@example.com")):
        subprocess.run([*git, "config", key, value], check=True)
    commands = {
        "git": provision.python_server("git"),
        "time": provision.python_server("time"),
        "files": [*provision.npm_server("filesystem"), str(repo)],
    }
    home.configure({name: {"command": command} for name, command in commands.items()})

    async def work():
        async with connect() as client:
            listed = [tool.name.removeprefix("gateway_") for tool in (await client.list_tools()).tools]
            assert listed == ["search", "describe", "invoke", "invoke_async", "invoke_status"]
            assert await best(client, "write a file") == "files::write_file"
            assert await best(client, "git commit") == "git::git_commit"
            assert await best(client, "curent time") == "time::get_current_time"
            described = json.loads((await answer(client, "gateway_describe", id="git::git_commit")).content[0].text)
            assert described["inputSchema"]["required"] == ["repo_path", "message"]
            for id, args in (
                ("files::write_file", {"path": str(repo / "naïve.txt"), "content": "héllo"}),
                ("git::git_add", {"repo_path": str(repo), "files": '["naïve.txt"]'}),
                ("git::git_commit", {"repo_path": str(repo), "message": "Say hello"}),
            ):
                await answer(client, "gateway_invoke", id=id, args=args)
            now = await answer(client, "gateway.invoke", id="time::get_current_time", args='{"timezone": "UTC"}')
            assert json.loads(now.content[0].text)["timezone"] == "UTC"

    anyio.run(work)
    assert subprocess.check_output([*git, "log", "--format=%s"], text=True) == "Say hello\n"
    assert subprocess.check_output([*git, "show", "HEAD:naïve.txt"]).decode() == "héllo"


def test_images_structure_progress_and_sampling_come_through(home, connect):
    home.configure({"all": {"command": provision.npm_server("everything")}})
    progress = []

    async def on_progress(done, total, message):
        progress.append((done, total))

    async def sample(context, params):
        reply = types.TextContent(type="text", text="a sampled answer")
        return types.CreateMessageResult(role="assistant", model="test", content=reply)

    async def work():
        async with connect(sampling_callback=sample) as client:
            image = await answer(client, "gateway_invoke", id="all::get-tiny-image")
            assert [block.mime_type for block in image.content if block.type == "image"] == ["image/png"]
            weather = await answer(
                client, "gateway_invoke", id="all::get-structured-content", args={"location": "Chicago"}
            )
            assert "temperature" in weather.structured_content
            slow = {"id": "all::trigger-long-running-operation", "args": {"duration": 0.6, "steps": 3}}
            await client.call_tool("gateway_invoke", slow, progress_callback=on_progress)
            sampled = await answer(client, "gateway_invoke", id="all::trigger-sampling-request", args={"prompt": "hi"})
            assert "a sampled answer" in sampled.content[0].text

    anyio.run(work)
    assert progress[:2] == [(1, 3), (2, 3)]


@pytest.mark.parametrize("sdk", ["current", "1.30.0", "1.6.0"])
def test_servers_on_new_and_old_sdks_connect(home, sdk):
    """The oldest dies when it is asked for its era."""
    if sdk == "current":
        command = [sys.executable, "-c", SDK_SERVER.format("mcpserver", "MCPServer")]
    else:
        python = provision.venv("mcp==1.6.0", "pydantic<2.12") if sdk == "1.6.0" else provision.legacy_python(sdk)
        command = [str(python), "-c", SDK_SERVER.format("fastmcp", "FastMCP")]
    home.configure({"sums": {"command": command}})
    for _ in ("cold", "warm"):
        called = home.run("call", "sums::add", '{"a": 2, "b": 3}')
        assert (called.stdout, called.returncode) == ("5\n", 0), called.stderr
