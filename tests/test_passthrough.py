"""What a server answers reaches the client as it was written, and so do the client's arguments."""

import json

import pytest
from harness import MODERN, error_of, json_of, text_of

BLOCKS = [
    {"type": "text", "text": "é \u2028 😀", "annotations": {"priority": 0.5}},
    {"type": "image", "data": "aGk=", "mimeType": "image/png"},
    {"type": "audio", "data": "aGk=", "mimeType": "audio/wav"},
    {"type": "resource", "resource": {"uri": "file:///a", "blob": "aGk="}},
    {"type": "resource_link", "uri": "file:///b", "name": "b"},
    {"type": "hologram", "depth": 3},
]
NUMBERS = '{"big":9007199254740993,"trailing":1.10,"power":1e2,"huge":1e400,"long":0.12345678901234567890123,"z":-0}'


@pytest.fixture
def client(home, era, server_era):
    home.configure({"mock": home.mock(era=server_era)})
    return home.start(era=era)


def invoke_line(client, arguments):
    """Invoke mock::request with this JSON text as its arguments."""
    id = client.begin_invoke("mock::echo")
    client.reply(id)
    meta = ""
    if client.era == MODERN:
        meta = f',"_meta":{{"io.modelcontextprotocol/protocolVersion":"{MODERN}",'
        meta += '"io.modelcontextprotocol/clientCapabilities":{}}'
    params = f'{{"name":"gateway_invoke","arguments":{{"id":"mock::request","args":{arguments}}}{meta}}}'
    client.write(f'{{"jsonrpc":"2.0","id":"own","method":"tools/call","params":{params}}}\n'.encode())
    return client.reply("own")["result"]


def test_every_field_and_block_arrives(client):
    sent = {
        "content": BLOCKS,
        "structuredContent": {"a": [1]},
        "isError": True,
        "_meta": {"k": 1},
        "novel": {"x": None},
    }
    result = client.invoke("mock::raw", result=json.dumps(sent))
    if client.era == MODERN:
        assert result.pop("resultType") == "complete"
        assert result["_meta"].pop("io.modelcontextprotocol/serverInfo")["name"] == "mcpgw"
    assert result == sent


def test_numbers_keep_their_spelling_both_ways(client):
    id = client.begin_invoke("mock::raw", result=f'{{"content":[],"structuredContent":{NUMBERS}}}')
    assert NUMBERS.encode() in client.reply(id)["line"]
    assert NUMBERS in text_of(invoke_line(client, NUMBERS))
    assert NUMBERS in text_of(invoke_line(client, json.dumps(NUMBERS)))


@pytest.mark.parametrize("size", [100_000, 10_000_000])
def test_large_messages_pass_both_ways(client, size):
    assert text_of(client.invoke("mock::blob", size=size)) == "x" * size
    assert text_of(client.invoke("mock::echo", message="é" * (size // 6))) == "é" * (size // 6)


def test_half_a_surrogate_pair_passes_both_ways(client):
    id = client.begin_invoke("mock::raw", result=r'{"content":[{"type":"text","text":"cut \ud83d"}]}')
    assert rb'"cut \ud83d"' in client.reply(id)["line"]
    assert r'"cut \ud83d"' in text_of(invoke_line(client, r'{"text":"cut \ud83d"}'))


def test_trace_context_travels_upstream(client):
    trace = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01", "baggage": "a=1"}
    seen = json_of(client.reply(client.begin_invoke("mock::request", meta=trace))["result"])["params"]["_meta"]
    assert trace.items() <= seen.items()


def test_a_servers_protocol_error_becomes_a_result_that_a_model_can_read(client):
    error = error_of(client.invoke("mock::fail", code=-32001, message="quota used up", data={"retry": 5}))
    assert error["code"] == "UPSTREAM_ERROR"
    assert "quota used up" in error["message"]
    assert error["upstream"] == {"code": -32001, "data": {"retry": 5}}


def test_older_clients_get_what_their_revision_can_carry(home):
    home.configure({"mock": home.mock(era="modern")})
    result = json.dumps({"content": BLOCKS[1:5], "structuredContent": [1, 2]})
    assert home.start().invoke("mock::raw", result=result)["structuredContent"] == {"result": [1, 2]}
    assert home.start().invoke("mock::raw", result='{"content":[],"structuredContent":null}') == {"content": []}
    oldest = home.start(era="2024-11-05").invoke("mock::raw", result=result)
    assert [block["type"] for block in oldest["content"]] == ["image", "text", "resource", "text"]
    assert "file:///b" in oldest["content"][3]["text"]
