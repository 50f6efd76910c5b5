"""Clients that others wrote, on both fronts: the MCP Inspector, and both TypeScript SDKs."""

import json
import subprocess

import pytest
from http_harness import TOKEN, HttpGateway
from provision import node_environment, npm_client, program, typescript_sdks

IMPORTS = {
    1: """
        import {Client} from '@modelcontextprotocol/sdk/client/index.js';
        import {StdioClientTransport} from '@modelcontextprotocol/sdk/client/stdio.js';
        import {StreamableHTTPClientTransport} from '@modelcontextprotocol/sdk/client/streamableHttp.js';
        import {ListRootsRequestSchema as ROOTS} from '@modelcontextprotocol/sdk/types.js';
        const callTool = (client, params, options) => client.callTool(params, undefined, options);
    """,
    2: """
        import {Client, StreamableHTTPClientTransport} from '@modelcontextprotocol/client';
        import {StdioClientTransport} from '@modelcontextprotocol/client/stdio';
        const ROOTS = 'roots/list', callTool = (client, params, options) => client.callTool(params, options);
    """,
}
SCRIPT = """
    const {url, headers, mode, ...command} = JSON.parse(process.argv[1]);
    const client = new Client({name: 'test', version: '1'}, {capabilities: {roots: {}}, versionNegotiation: {mode}});
    client.setRequestHandler(ROOTS, () => ({roots: [{uri: 'file:///mine'}]}));
    const overHttp = url && new StreamableHTTPClientTransport(new URL(url), {requestInit: {headers}});
    await client.connect(overHttp || new StdioClientTransport(command));
    const invoke = async (id, args, options) =>
        (await callTool(client, {name: 'gateway_invoke', arguments: {id, args}}, options)).content[0].text;
    let progress = 0;
    console.log(JSON.stringify({
        tool: (await client.listTools()).tools[0].name,
        slept: await invoke('mock::sleep', {seconds: 0.3, every: 0.05}, {onprogress: () => progress++}),
        progress: progress > 0,
        roots: JSON.parse(await invoke('mock::ask', {})).roots,
        resource: (await client.readResource((await client.listResources()).resources[0])).contents[0].text,
        prompt: (await client.getPrompt((await client.listPrompts()).prompts[0])).messages.length,
        era: client.getProtocolEra?.() ?? 'legacy',
    }));
    await client.close();
"""


@pytest.fixture(params=["stdio", "http"])
def target(request, home):
    home.configure({"mock": home.mock(prompts=["greet"], resources=["file:///a"])})
    if request.param == "http":
        return {"url": HttpGateway(home).url, "headers": {"Authorization": f"Bearer {TOKEN}"}}
    return {"command": home.argv[0], "args": [*home.argv[1:], str(home.config)], "env": home.env}


def printed(argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(("sdk", "era"), [(1, "legacy"), (2, "legacy"), (2, "modern")])
def test_the_typescript_sdk(target, sdk, era):
    given = json.dumps(target | {"mode": "auto" if era == "modern" else "legacy"})
    argv = [program("node"), "--input-type=module", "-e", IMPORTS[sdk] + SCRIPT, given]
    assert printed(argv, cwd=typescript_sdks()) == {
        "tool": "gateway_search",
        "slept": "slept",
        "progress": True,
        "roots": [{"uri": "file:///mine"}],
        "resource": "text of file:///a",
        "prompt": 1,
        "era": era,
    }


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_the_inspector(home, target, era):
    servers = home.path / "inspector.json"
    servers.write_text(
        json.dumps({"mcpServers": {"gateway": target | {"type": "http" if "url" in target else "stdio"}}})
    )
    options = ["--cli", "--config", servers, "--server", "gateway", "--protocol-era", era, "--method", "tools/call"]
    call = ["--tool-name", "gateway_invoke", "--tool-arg", "id=mock::echo", 'args={"message":"hi"}']
    result = printed([*npm_client("mcp-inspector"), *options, *call], env=node_environment() | {"HOME": str(home.path)})
    assert result["content"] == [{"type": "text", "text": "hi"}]
