"""Bad requests get the status that fits, and cost other clients nothing."""

import json
import socket

from harness import LEGACY, META, MODERN, eventually, text_of
from http_harness import TOKEN, HttpGateway

STAMP = {META + "protocolVersion": MODERN, META + "clientCapabilities": {}}
SEARCH = {"name": "gateway_search", "arguments": {"query": ""}}
HEADERS = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": "gateway_search"}
HEAD = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Type: application/json\r\n"
HELLO = '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}'


def request(method="tools/call", meta=STAMP, params=SEARCH):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | ({"_meta": meta} if meta else {})}


def written(gateway, text):
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=60)
    connection.sendall(text.encode())
    return connection


def status_on(connection):
    with connection:
        return int(connection.recv(12)[9:])


def test_modern_requests(home):
    gateway, future = HttpGateway(home), STAMP | {META + "protocolVersion": "2099-01-01"}
    cases = [
        (request(), {"Mcp-Method": None}, 400, -32020),
        (request(), {"Mcp-Name": "gateway_invoke"}, 400, -32020),
        (request(), {"Mcp-Name": "=?base64?!?="}, 400, -32020),
        (request(), {"MCP-Protocol-Version": None}, 400, -32020),
        (request(), {"MCP-Protocol-Version": LEGACY}, 400, -32020),
        (request(meta=future), {}, 400, -32020),
        (request(meta=future), {"MCP-Protocol-Version": "2099-01-01"}, 400, -32022),
        (request("initialize", meta=None), {"MCP-Protocol-Version": "2099-01-01"}, 400, -32022),
        (request(meta=None), {}, 400, -32602),
        (request("initialize", meta=None), {}, 400, -32602),
        (request(meta={META + "protocolVersion": MODERN}), {}, 400, -32602),
        (request("ping"), {"Mcp-Method": "ping"}, 404, -32601),
        (request(params={"name": "absent"}), {"Mcp-Name": "absent"}, 200, -32602),
        (request(), {"Accept": "text/html"}, 406, -32600),
        (request(), {"Content-Type": "text/plain"}, 415, -32600),
        (request(), {"Content-Encoding": "gzip"}, 415, -32600),
    ]
    for body, headers, *expected in cases:
        assert [*gateway.fetch("POST", body=body, headers=HEADERS | headers).refusal] == expected, (body, headers)
    assert gateway.fetch("POST", body=[request()], headers=HEADERS).status == 400
    assert [gateway.fetch(method, headers=HEADERS).status for method in ("GET", "DELETE")] == [405, 405]
    served = gateway.fetch("POST", body=request(), headers=HEADERS | {"Mcp-Session-Id": "ignored"})
    assert (served.status, served.headers["Mcp-Session-Id"]) == (200, None)


def test_older_requests(home):
    gateway = HttpGateway(home)
    session, ping = gateway.client().headers(), request("ping", meta=None)
    cases = [
        (ping, {"Mcp-Session-Id": None}, 400, -32602),
        (request(meta=None), {"Mcp-Session-Id": None}, 400, -32602),
        ({"jsonrpc": "2.0", "method": "notifications/initialized"}, {"Mcp-Session-Id": None}, 400, -32600),
        (ping, {"Mcp-Session-Id": "unknown"}, 404, -32600),
        (ping, {"MCP-Protocol-Version": "1999-01-01"}, 400, -32022),
        (request(), {}, 400, -32020),  # a session is no way round the modern headers
        (request("absent", meta=None), {}, 200, -32601),
    ]
    for body, headers, *expected in cases:
        assert [*gateway.fetch("POST", body=body, headers=session | headers).refusal] == expected, (body, headers)
    unknown = gateway.fetch("POST", body=ping, headers=session | {"MCP-Protocol-Version": "1999-01-01"})
    assert LEGACY in unknown.json["error"]["data"]["supported"]
    assert gateway.fetch("POST", body=[ping] * 1001, headers=session).status == 413
    batch = gateway.fetch("POST", body=[ping, request(meta=None) | {"id": 2}], headers=session)
    assert (batch.status, [reply["id"] for reply in batch.json]) == (200, [1, 2])


def test_bodies_that_are_not_messages(home, era):
    gateway = HttpGateway(home)
    client = gateway.client(era)
    bodies = {-32700: [b"", b" \n", b'{"jsonrpc":', b'"\xff"'], -32600: [b"[]", b"7", b'{"id":1}', b"[" * 100_000]}
    for code, body in [(code, body) for code, alike in bodies.items() for body in alike]:
        assert gateway.fetch("POST", body=body, headers=client.headers(request())).refusal == (400, code), body[:20]
    saved = json.dumps(request(meta=STAMP if era == MODERN else None), indent=2).replace("\n", "\r\n").encode()
    assert "result" in gateway.fetch("POST", body=saved, headers=client.headers(request())).json


def test_oversized_and_malformed_http(home):
    home.configure(limits={"message_mb": 1})
    gateway = HttpGateway(home)
    assert status_on(written(gateway, f"{HEAD}Content-Length: {10**12}\r\n\r\n")) == 413  # before any of it is sent
    assert gateway.fetch("POST", body=iter([b" " * 2**16] * 17)).status == 413
    assert status_on(written(gateway, f"{HEAD}X: {'x' * 66_000}")) == 431
    assert status_on(written(gateway, "not HTTP\r\n\r\n")) == 400
    assert status_on(written(gateway, f"{HEAD}Authorization: Bearer other\r\n\r\n")) == 400
    assert status_on(written(gateway, f"{HEAD}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n")) == 400


def test_odd_framing_gets_one_fitting_answer(home):
    gateway = HttpGateway(home)
    assert status_on(written(gateway, f"{HEAD}Content-Length: {len(HELLO):05000}\r\n\r\n{HELLO}")) == 200
    stranger = f"{HEAD.replace('Authorization', 'X')}Transfer-Encoding: chunked\r\n\r\n"
    trailed = f"{stranger}{len(HELLO):x}\r\n{HELLO}\r\n0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    assert status_on(written(gateway, trailed)) == 401
    with written(gateway, stranger) as connection, connection.makefile("rb") as answers:
        assert b" 401 " in answers.readline()
        connection.sendall(b"not a chunk\r\n")
        assert b"HTTP/1.1" not in answers.read()


def test_pipelined_requests_are_not_queued(home):
    gateway, probe = HttpGateway(home), "GET /health HTTP/1.1\r\n\r\n"
    with written(gateway, probe * 100) as connection, connection.makefile("rb") as answers:
        said = answers.read()
    assert (said.count(b"HTTP/1.1 200"), b"connection: close" in said) == (1, True)

    call = json.dumps(request(params={"name": "mock__sleep", "arguments": {"seconds": 600}}))
    fields = "".join(f"{name}: {value}\r\n" for name, value in (HEADERS | {"Mcp-Name": "mock__sleep"}).items())
    with written(gateway, f"{HEAD}{fields}Content-Length: {len(call)}\r\n\r\n{call}{probe}"):
        eventually(lambda: home.journal(method="tools/call"))
    eventually(lambda: home.journal(method="notifications/cancelled"), 8)  # the hang-up is still noticed


def test_an_offer_of_http2_is_passed_over(home):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    assert status_on(written(HttpGateway(home), f"{HEAD}{offer}Content-Length: {len(HELLO)}\r\n\r\n{HELLO}")) == 200


def test_a_client_that_asks_first_is_told_to_go_on(home):
    connection = written(HttpGateway(home), f"{HEAD}Expect: 100-continue\r\nContent-Length: {len(HELLO)}\r\n\r\n")
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(HELLO.encode())
    assert status_on(connection) == 200


def test_slow_and_cut_requests_hold_nobody_up_and_a_slow_call_is_kept_alive(home):
    gateway = HttpGateway(home)
    client = gateway.client()
    id = client.begin("tools/call", {"name": "mock__sleep", "arguments": {"seconds": 600}})
    body = json.dumps(request(meta=None, params={"name": "mock__echo"}))
    cut = f"{HEAD}Mcp-Session-Id: {client.session}\r\nContent-Length: {len(body) + 1}\r\n\r\n{body}"
    written(gateway, cut).close()
    stalled = [written(gateway, text) for text in ("", HEAD, cut) * 30]
    assert text_of(client.invoke("mock::echo", message="served")) == "served"
    assert {status_on(connection) for connection in stalled} == {408}
    assert len(home.journal(method="tools/call")) == 2
    assert eventually(lambda: client.statuses.get(id)) == 200  # the stream opens before the answer
    assert not client.answered(id)
