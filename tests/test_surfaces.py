"""The browse and direct surfaces, pinned tools, and the status tool."""

import json
import re
import subprocess

import provision
import pytest
from harness import error_of, eventually, json_of, text_of

GOOD = {
    "name": "good",
    "title": "Good",
    "inputSchema": {
        "type": "object",
        "properties": {"tree": {"$ref": "#/$defs/tree"}},
        "$defs": {"tree": {"type": "object", "properties": {"child": {"$ref": "#/$defs/tree"}}}},
    },
    "outputSchema": {"type": "object", "properties": {"day": {"type": "string", "pattern": r"^(?:\d{4}-[0-9\-]+)$"}}},
    "annotations": {"readOnlyHint": True},
    "icons": [{"src": "https://example.com/icon.png", "sizes": ["48x48"]}],
    "x-unknown": 1,
}
BAD_PARTS = [
    *[{"type": name} for name in ("int", None, [], ["string", "any"], {}, "array")],
    *[{"$ref": to} for to in ("#/$defs/gone", "https://example.com/s.json", "#/properties/x", "#/type", "#name", 5)],
    *[{"pattern": text} for text in ("(", "(?i)a", r"\_", r"a\-b", "(?P<n>a)", "a{", "a*+", r"[\w-a]", "[^]]", 5)],
    *[{key: "5"} for key in ("minimum", "maxLength", "required", "enum", "anyOf", "items", "properties", "not")],
    *[{"exclusiveMinimum": True}, {"required": True}, {"enum": []}, {"nullable": True}, {"id": "x"}, {"$id": 5}],
    *[{"patternProperties": {"(": {}}}, {"anyOf": [5]}, {"format": 5}, {"$async": True}],
    *[True, False, None, "string", []],
]
BAD_ROOTS = [None, {}, [], "object", True, {"type": "array"}, {"type": ["object"]}, {"type": "object", "required": [1]}]
BAD_ROOTS += [{"type": "object", "properties": odd} for odd in (None, [])] + [{"type": "object", "$schema": 5}]
BAD_ROOTS += [{"type": "object", "$schema": "http://json-schema.org/draft-04/schema#"}]
BAD_SCHEMAS = BAD_ROOTS + [{"type": "object", "properties": {"x": part, "y": {"type": "string"}}} for part in BAD_PARTS]
BAD_FIELDS = [{key: schema} for key in ("inputSchema", "outputSchema") for schema in BAD_SCHEMAS]
BAD_FIELDS += [{key: odd} for key in ("description", "title", "annotations", "icons", "_meta") for odd in (None, 5)]
BAD_FIELDS += [{"annotations": odd} for odd in ({"title": 5}, {"title": None}, {"readOnlyHint": "yes"})]
BAD_FIELDS += [{"icons": [odd]} for odd in (5, {}, {"src": "a", "sizes": "any"}, {"src": "a", "theme": "blue"})]
BAD_FIELDS += [{"execution": {"taskSupport": "sometimes"}}]
LIST_AND_CALL = """
const [{Client}, {StdioClientTransport}] = await Promise.all(%s.map(name => import(name)));
const client = new Client({name: 'test', version: '1'});
await client.connect(new StdioClientTransport({...JSON.parse(process.argv[1]), stderr: 'ignore'}));
const {tools} = await client.listTools();
const failed = [];
for (const {name, outputSchema} of tools) {
    // The mock gives no structured content, so a tool that keeps its output schema must fail for just that.
    await client.callTool({name, arguments: {}}).catch(error => {
        if (!(outputSchema && /did not return structured/.test(error.message))) failed.push([name, error.message]);
    });
}
console.log(JSON.stringify({count: tools.length, failed}));
await client.close();
"""


def with_bad_tools(home):
    bad = [{"name": f"bad{number}", **fields} for number, fields in enumerate(BAD_FIELDS)]
    home.configure({"mock": home.mock(tools=[*bad, GOOD])}, surface="direct")


@pytest.mark.parametrize("modules", [("sdk/client/index.js", "sdk/client/stdio.js"), ("client", "client/stdio")])
def test_bad_schemas_cost_the_typescript_sdk_no_tool(home, modules):
    with_bad_tools(home)
    script = LIST_AND_CALL % json.dumps([f"@modelcontextprotocol/{name}" for name in modules])
    server = {"command": home.argv[0], "args": [*home.argv[1:], str(home.config)], "env": home.env}
    node = [provision.program("node"), "--input-type=module", "-e", script, json.dumps(server)]
    done = subprocess.run(node, cwd=provision.typescript_sdks(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert json.loads(done.stdout) == {"count": len(BAD_FIELDS) + 1, "failed": []}


def test_only_what_is_bad_is_mended(home, era):
    from jsonschema import Draft202012Validator

    with_bad_tools(home)
    client = home.start(era=era)
    tools = client.tools()
    assert tools["mock__good"] == GOOD | {"name": "mock__good"}
    typo = BAD_FIELDS.index({"inputSchema": BAD_SCHEMAS[len(BAD_ROOTS)]})
    assert tools[f"mock__bad{typo}"]["inputSchema"]["properties"] == {"x": {}, "y": {"type": "string"}}
    for tool in tools.values():
        Draft202012Validator.check_schema(tool["inputSchema"], format_checker=None)
    described = json_of(client.call("gateway_describe", id=f"mock::bad{typo}"))
    assert (described["inputSchema"]["properties"]["x"], "type" in described["warning"]) == ({"type": "int"}, True)
    assert f"mock::bad{typo}" in client.stderr


def test_listed_names_fit_every_client_and_lead_to_their_tool(home):
    names = ["context7:get-docs", "immich.ping", "immich_ping", "x" * 70, "x" * 71, "поиск", "найти", "b__c", "c"]
    servers = ["a", "a__b", "a_", "my server", "s" * 60]
    home.configure({name: home.mock(str(at), tools=names) for at, name in enumerate(servers)}, surface="direct")
    client = home.start()
    listed = list(client.tools())
    assert all(re.fullmatch("[A-Za-z0-9_-]{1,48}", name) for name in listed)
    assert [json_of(client.call(name))["tool"] for name in listed] == names * len(servers)
    assert [len(home.journal(str(at), "tools/call")) for at in range(len(servers))] == [len(names)] * len(servers)
    assert list(home.start().tools()) == listed


def test_unprefixed_names_never_hide_another_tool(home):
    servers = {name: home.mock(name, tools=["find", "list_servers"]) | {"prefix": False} for name in "ab"}
    home.configure(servers, surface="direct")
    assert list(home.start().tools()) == ["find", "a__list_servers", "b__find", "b__list_servers"]


def test_a_slow_server_joins_the_list_later(home):
    home.configure({"quick": home.mock(tools=["a"]), "slow": home.mock("slow", tools=["b"], delay=6)}, surface="direct")
    client = home.start()
    assert list(client.tools()) == ["quick__a"]
    before = len(client.heard("notifications/tools/list_changed"))
    eventually(lambda: client.heard("notifications/tools/list_changed")[before:])
    assert list(client.tools()) == ["quick__a", "slow__b"]


def test_pinned_included_and_excluded_tools(home):
    server = home.mock(tools=["get_a", "get_b", "get_c", "put"]) | {
        "include_tools": ["get_*"],
        "exclude_tools": ["*_c"],
    }
    agent = {"allow": {"servers": ["*"]}, "deny": {"tools": {"mock": ["get_b"]}}}
    home.configure({"mock": server}, pinned=["mock::*"], surface="browse", agents={"default": agent})
    client = home.start()
    assert list(client.tools()) == ["list_servers", "get_server_tools", "execute_tool", "mock__get_a"]
    for name in ("get_c", "put"):
        assert error_of(client.call(f"mock__{name}"))["code"] == "TOOL_NOT_FOUND"
    assert json_of(client.call("mock__get_a"))["tool"] == "get_a"
    assert len(home.journal("mock", "tools/call")) == 1


def test_the_gateways_own_schemas_are_plain_and_truthful(home):
    tools = home.start("--surface", "search", "--surface", "browse", "--debug").tools()
    for name, tool in tools.items():
        assert re.fullmatch("[a-z_]{1,48}", name)
        assert (tool["inputSchema"]["type"], "outputSchema" in tool) == ("object", False)
        assert not re.search(r'"(oneOf|anyOf|allOf|\$ref|array)"|"type": \[', json.dumps(tool["inputSchema"]))
        assert tool["inputSchema"]["properties"].get("args") in (None, {"type": "object", "additionalProperties": True})
    reading = {name for name, tool in tools.items() if tool.get("annotations", {}).get("readOnlyHint")}
    assert {"gateway_search", "gateway_describe", "list_servers", "get_server_tools"} <= reading
    assert not reading & {"gateway_invoke", "gateway_invoke_async", "execute_tool"}


def test_browsing(home):
    tools = [{"name": name, "description": "d" * 400} for name in ("get_a", "get_b", "put_a")]
    servers = {"mock": home.mock(tools=tools) | {"description": "Things"}, "gone": {"command": "no-such-program"}}
    home.configure(servers, surface="browse")
    client = home.start()

    def names(**given):
        answer = json_of(client.call("get_server_tools", server="mock", **given))
        assert (answer["server"], answer["total_available"], answer["returned"]) == ("mock", 3, len(answer["tools"]))
        assert (answer["tokens_used"] or 0) <= given.get("max_schema_tokens", 0)
        return [tool["name"] for tool in answer["tools"]]

    assert names() == names(names=" , ") == ["get_a", "get_b", "put_a"]
    assert names(names="put_a, get_a") == names(pattern="*_a") == ["get_a", "put_a"]
    assert names(names=["put_a", "get_a"], pattern="get_*") == names(max_schema_tokens=200) == ["get_a"]
    listed = json_of(client.call("list_servers"))
    assert listed == [{"name": "mock", "description": "Things"}, {"name": "gone", "description": None}]
    detailed = json_of(client.call("list_servers", include_metadata=True))[1]
    assert (detailed["transport"], detailed["command"]) == ("stdio", "no-such-program")
    for server in ("gone", "absent"):
        assert error_of(client.call("get_server_tools", server=server))["code"] == "SERVER_UNAVAILABLE"
    assert error_of(client.call("execute_tool", server="mock"))["code"] == "INVALID_ARGUMENTS"


def test_status_needs_debug_and_shows_only_the_callers_share(home):
    agents = {"default": {"allow": {"servers": ["mock"]}}, "boss": {"allow": {"servers": ["*"]}}}
    home.configure({"mock": home.mock(), "vault": home.mock("vault")}, agents=agents)
    quiet, client = home.start(), home.start("--debug")
    assert "get_gateway_status" not in quiet.tools()
    assert "error" in quiet.request("tools/call", {"name": "get_gateway_status"})
    client.call("gateway_invoke", id="vault::echo", agent_id="boss")
    for name in ("echo", "echo", "fail"):
        client.invoke(f"mock::{name}")
    text = text_of(client.call("get_gateway_status"))
    assert "vault" not in text
    assert "boss" not in text
    status = json.loads(text)
    assert status["servers"]["mock"]["state"] == "running"
    assert status["reload_status"]["gateway_rules"]["last_error"] is None
    [metric] = status["metrics"]
    assert (metric["agent"], metric["operation"], metric["count"], metric["errors"]) == (
        "default",
        "gateway_invoke",
        3,
        1,
    )
    assert 0 < metric["p50_ms"] <= metric["p95_ms"] <= metric["p99_ms"]
