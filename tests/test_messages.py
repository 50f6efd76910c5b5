"""Bad messages, from either side, fail one request and never the gateway."""

import json
import socket
import subprocess
import sys

import pytest
from harness import LEGACY, META, MODERN, PATIENCE, error_of, eventually, json_of, text_of

CALL = '{"jsonrpc":"2.0","id":7,"method":"tools/call","params":%s}'


@pytest.mark.parametrize(
    ("line", "id", "code"),
    [
        (b"not json", None, -32700),
        (b'{"jsonrpc":"2.0","id":7,"method":"ping"', 7, -32700),
        (b'{"jsonrpc":"2.0","id":7,"method":"ping","params":{"a":"\xff"}}', 7, -32700),
        (b'{"jsonrpc":"2.0","id":7,"method":"ping","params":{"a":NaN}}', 7, -32700),
        (b"42", None, -32600),
        (b"[]", None, -32600),
        (b'{"id":7,"method":"ping"}', 7, -32600),
        (b'{"jsonrpc":"2.0","id":7}', 7, -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', None, -32600),
        (b'{"jsonrpc":"2.0","id":{},"method":"ping"}', None, -32600),
        (b'{"jsonrpc":"2.0","id":7,"method":"no/such"}', 7, -32601),
        ((CALL % "[]").encode(), 7, -32602),
        ((CALL % "{}").encode(), 7, -32602),
        ((CALL % '{"name":5}').encode(), 7, -32602),
        ((CALL % '{"name":"unknown"}').encode(), 7, -32602),
        ((CALL % ("[" * 100_000 + "]" * 100_000)).encode(), 7, -32600),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_malformed_request_gets_an_error(home, line, id, code):
    home.configure({})
    client = home.start()
    client.write(line + b"\n")
    assert client.reply(id)["error"]["code"] == code
    assert client.result("ping") == {}


def test_blank_lines_crlf_and_odd_ids_are_fine(home):
    client = home.start()
    client.write(b'\n \r\n{"jsonrpc":"2.0","id":0,"method":"ping"}\r\n{"jsonrpc":"2.0","id":"","method":"ping"}\n')
    client.write(b'{"jsonrpc":"2.0","id":18446744073709551617,"method":"ping","params":null}\n')
    assert [client.reply(id)["result"] for id in (0, "", 2**64 + 1)] == [{}, {}, {}]
    assert not client.answered(None)


def test_a_batch_gets_one_array(home):
    client = home.start(era="2025-03-26")
    echo = {"name": "gateway_invoke", "arguments": {"id": "mock::echo", "args": {"message": "hi"}}}
    requests = [{"id": "a", "method": "tools/call", "params": echo}, {"method": "x"}, {"id": "b", "method": "ping"}]
    client.send([{"jsonrpc": "2.0", **request} for request in requests])
    replies = {reply["id"]: reply["result"] for reply in client.reply("batch")["replies"]}
    assert replies == {"a": {"content": [{"type": "text", "text": "hi"}]}, "b": {}}


def test_each_era_names_what_it_needs(home):
    client = home.start(era=None)
    assert "initialize" in client.request("tools/list")["error"]["message"]
    unsupported = client.request("tools/list", meta={META + "protocolVersion": "2099-01-01"})["error"]
    assert (unsupported["code"], unsupported["data"]["supported"][0]) == (-32022, MODERN)
    assert client.request("tools/list", meta={META + "protocolVersion": MODERN})["error"]["code"] == -32602
    assert client.result("initialize", {"protocolVersion": "1999-01-01"})["protocolVersion"] == LEGACY


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"jsonrpc":"2.0","id":ID,"result":{"content":[],"n":NaN}}', {"content": [], "n": None}),
        ('Listening... {"jsonrpc":"2.0","id":ID,"result":{"content":[]}}', {"content": []}),
        ('{"jsonrpc":"2.0","id":ID,"result":{"content":[]},"error":null}\r', {"content": []}),
        ('{"jsonrpc":"2.0","id":ID,"result":{"content":[', "UPSTREAM_ERROR"),
        ('{"jsonrpc":"2.0","result":{"content":[', "UPSTREAM_ERROR"),
        ('{"jsonrpc":"2.0","id":ID,"result":"text"}', "UPSTREAM_ERROR"),
        ('{"jsonrpc":"2.0","id":ID,"error":"text"}', "UPSTREAM_ERROR"),
        ('{"jsonrpc":"2.0","id":ID}', "UPSTREAM_ERROR"),
        ('{"jsonrpc":"2.0","id":ID,"error":{"code":1,"message":"","data":' + "9" * 5000 + "}}", "UPSTREAM_ERROR"),
        ('{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"invalid"}}', "UPSTREAM_ERROR"),
        ('{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"unreadable"}}', "UPSTREAM_ERROR"),
        ('{"jsonrpc":"2.0","id":ID,"result":{"a":' + "[" * 50_000 + "]" * 50_000 + "}}", "LIMIT_EXCEEDED"),
    ],
    ids=lambda value: str(value)[:60],
)
def test_no_call_hangs_on_a_bad_reply(home, server_era, line, expected):
    home.configure({"mock": home.mock(era=server_era)})
    client = home.start()
    result = client.call("execute_tool", server="mock", tool="raw", args={"line": line})  # which has no deadline
    assert (error_of(result)["code"] if isinstance(expected, str) else result) == expected
    assert text_of(client.invoke("mock::echo", message="still here")) == "still here"


def test_noise_on_a_servers_streams_is_passed_over(home):
    home.configure({"mock": home.mock(banner='Starting up\n{"level":"info","id":1}\n[1, 2]\n{"error":"cache miss"}\n')})
    client = home.start()
    assert text_of(client.invoke("mock::stderr", size=256 << 10)) == "written"
    assert text_of(client.invoke("mock::echo", message="hi")) == "hi"


@pytest.mark.parametrize("code", [-32601, -32603])
def test_an_error_in_answer_to_a_notification_fails_no_request(home, code):
    home.configure({"mock": home.mock(on_notice=code)})
    client = home.start()
    assert client.search("echo")[0] == "mock::echo"
    impatient = {"id": "mock::echo", "args": {"stall": 0.5}, "timeoutMs": 50}  # its cancellation is read late
    assert error_of(client.call("gateway_invoke", **impatient))["code"] == "TIMEOUT"
    assert text_of(client.invoke("mock::echo", message="mine")) == "mine"


def test_a_reply_at_the_edge_of_recursion_is_answered_and_audited_once(home):
    client = home.start(era="2025-03-26")  # for which a result is opened further down the stack
    depths, limit = range(950, 1001), sys.getrecursionlimit()
    sys.setrecursionlimit(5000)  # for this client to read them
    for depth in depths:
        client.invoke("mock::raw", result='{"content":[],"a":' + "[" * depth + "]" * depth + "}")
    sys.setrecursionlimit(limit)
    assert len(home.audit()) == len(depths)


def test_oversized_messages_fail_only_their_own_call(home):
    home.configure(limits={"message_mb": 1})
    client = home.start()
    bystander = client.begin_invoke("mock::sleep", seconds=1)
    assert error_of(client.invoke("mock::blob", size=3 << 20))["code"] == "LIMIT_EXCEEDED"
    refused = client.reply(client.begin_invoke("mock::echo", message="x" * (3 << 20)))
    assert "limits.message_mb" in refused["error"]["message"]
    assert text_of(client.reply(bystander)["result"]) == "slept"


def test_deep_arguments_are_refused_at_the_limit(home):
    home.configure(limits={"nesting": 20})
    client = home.start()
    nested = [json.loads("[" * depth + "]" * depth) for depth in (19, 20)]
    assert text_of(client.invoke("mock::echo", message="[" * 100, a=nested[0])) == "[" * 100
    assert error_of(client.invoke("mock::echo", a=nested[1]))["code"] == "LIMIT_EXCEEDED"
    quoted = client.call("gateway_invoke", id="mock::echo", args=json.dumps({"a": nested[1]}))
    assert error_of(quoted)["code"] == "LIMIT_EXCEEDED"


def test_calls_past_the_limit_in_flight_are_refused(home):
    home.configure(limits={"calls_in_flight": 3})
    client = home.start()
    ids = [client.begin_invoke("mock::sleep", seconds=60) for _ in range(3)]
    assert error_of(client.invoke("mock::echo"))["code"] == "LIMIT_EXCEEDED"
    eventually(lambda: len(home.journal(method="tools/call")) == 3)
    assert error_of(client.invoke("mock::echo"))["code"] == "LIMIT_EXCEEDED"
    for id in ids:
        client.notify("notifications/cancelled", {"requestId": id})
    assert text_of(client.invoke("mock::echo", message="room")) == "room"


def test_a_server_with_too_many_tools_fails_alone(home):
    servers = {"big": home.mock("big", tools=[f"t{n}" for n in range(30)], page_size=7), "mock": home.mock()}
    home.configure(servers, limits={"tools_per_server": 25})
    client = home.start()
    assert "limits.tools_per_server" in error_of(client.invoke("big::t1"))["message"]
    assert list(json_of(client.call("gateway_search", query="echo"))["unavailable"]) == ["big"]


def test_a_list_whose_pages_add_up_past_the_message_limit_is_refused(home):
    (home.path / "tools").write_text(json.dumps([{"name": f"t{n}", "description": "x" * 400_000} for n in range(9)]))
    home.configure({"mock": home.mock(tools_file=str(home.path / "tools"), page_size=1)}, limits={"message_mb": 1})
    assert "limits.message_mb" in error_of(home.start().invoke("mock::t1"))["message"]


def test_files_can_stand_in_for_the_pipes(home):
    home.configure()
    echo = {"name": "gateway_invoke", "arguments": {"id": "mock::echo", "args": {"message": "hi"}}}
    requests = [{"id": 1, "method": "initialize"}, {"id": 2, "method": "tools/call", "params": echo}]
    (home.path / "in").write_text("\n".join(json.dumps({"jsonrpc": "2.0", **request}) for request in requests))
    with open(home.path / "in") as input, open(home.path / "out", "w") as output:
        subprocess.run([*home.argv, home.config], stdin=input, stdout=output, env=home.env, check=True, timeout=60)
    replies = [json.loads(line) for line in (home.path / "out").read_text().splitlines()]
    assert text_of(replies[1]["result"]) == "hi"


@pytest.mark.parametrize("shared", [True, False], ids=["one socket for both", "an output that is half shut"])
def test_sockets_can_stand_in_for_the_pipes(home, shared):
    home.configure()
    requests, stdin = socket.socketpair()
    replies, stdout = (requests, stdin) if shared else socket.socketpair()
    if not shared:
        replies.shutdown(socket.SHUT_WR)
    replies.settimeout(PATIENCE)
    gateway = subprocess.Popen([*home.argv, home.config], stdin=stdin, stdout=stdout, env=home.env)
    with gateway, requests, replies, stdin, stdout, replies.makefile() as lines:
        for id in range(20):
            requests.sendall(b'{"jsonrpc":"2.0","id":%d,"method":"ping"}\n' % id)
            assert json.loads(lines.readline())["id"] == id
    assert gateway.returncode == 0
