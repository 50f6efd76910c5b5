"""Remote servers and networks that misbehave. Each error names its cause, and no call is made twice."""

import datetime
import ipaddress
import json
import select
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import pairwise

import pytest
from harness import META, MODERN, error_of, eventually, json_of, text_of
from http_harness import free_port
from hypothesis import given, settings
from hypothesis import strategies as st
from remote_harness import Web

from mcpgw.protocol import headers
from mcpgw.upstream.remote.events import Events

KEY, PATH = "canary-in-a-header", "/canary-in-the-path?key=canary-in-the-query"
PAGE = b"<!doctype html><title>Just a\n moment</title><p>" + b"x" * 5000


@pytest.fixture
def web(server_era):
    with Web(server_era) as web:
        yield web


@pytest.fixture
def legacy():
    with Web() as web:
        yield web


@pytest.fixture
def modern():
    with Web("modern") as web:
        yield web


def gateway(home, origin, env=None, **keys):
    home.close()  # an earlier one would take up the new config
    home.configure({"far": {"url": origin + PATH, "headers": {"X-Key": KEY}, "oauth": False, **keys}})
    return home.start("--debug", env=env)


def failure(client):
    error = error_of(client.invoke("far::echo"))
    assert "canary" not in json.dumps([error, client.stderr, client.call("get_gateway_status")])
    return error


def event(data, **fields):
    return "".join(f"{name}: {value}\n" for name, value in fields.items()).encode() + b"data: " + data + b"\n\n"


FAULTS = {
    "401": (lambda v: v.answer(401, f"bad key {KEY}".encode()), "AUTH_REQUIRED", "HTTP 401"),
    "403": (lambda v: v.answer(403, PAGE, "text/html"), "AUTH_REQUIRED", "403 Forbidden"),
    "429": (lambda v: v.answer(429, retry_after=17), "SERVER_UNAVAILABLE", "Try again in 17 s"),
    "413": (lambda v: v.answer(413, v.path.encode()), "SERVER_UNAVAILABLE", "HTTP 413"),
    "500": (lambda v: v.answer(500, b"oops"), "OUTCOME_UNKNOWN", "HTTP 500 Internal Server Error, with 'oops'"),
    "502": (lambda v: v.answer(502, PAGE, "text/html"), "OUTCOME_UNKNOWN", "a web page titled 'Just a moment'"),
    "page": (lambda v: v.answer(200, PAGE, "text/html"), "OUTCOME_UNKNOWN", "a web page"),
    "empty": (lambda v: v.answer(202), "OUTCOME_UNKNOWN", "no body"),
    "dropped": (lambda v: v.connection.shutdown(socket.SHUT_RDWR), "OUTCOME_UNKNOWN", "closed the connection"),
    "not http": (lambda v: v.wfile.write(b"SSH-2.0-x\r\n\r\n"), "OUTCOME_UNKNOWN", "not HTTP"),
    "cut": (lambda v: v.stream(event(v.reply({}))[:-9], end=False), "OUTCOME_UNKNOWN", "middle of its reply"),
    "ended": (lambda v: v.stream(b": nothing\n\n"), "OUTCOME_UNKNOWN", "ended its event stream"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_call_names_the_cause_and_is_not_repeated(home, web, fault):
    web.on["tools/call"], code, cause = FAULTS[fault]
    client = gateway(home, web.origin)
    error = failure(client)
    assert (error["code"], len(web.seen("tools/call"))) == (code, 1)
    assert cause in error["message"] and web.origin in error["message"]
    web.on.clear()
    assert text_of(client.invoke("far::echo", message="better")) == "better"


@pytest.mark.parametrize("fault", ["401", "403", "429", "502", "dropped"])
def test_an_outage_at_the_start_says_nothing_of_the_era(home, modern, fault):
    modern.on["*"], code, cause = FAULTS[fault]
    client = gateway(home, modern.origin)
    error = failure(client)
    assert error["code"] == code.replace("OUTCOME_UNKNOWN", "SERVER_UNAVAILABLE") and cause in error["message"]
    modern.on.clear()
    eventually(lambda: not client.invoke("far::echo").get("isError"))
    assert not modern.seen("initialize")


@pytest.mark.parametrize("fault", ["500", "413", "page", "empty", "ended", "cut"])
def test_an_old_server_may_answer_the_probe_in_any_way(home, legacy, fault):
    legacy.on["server/discover"] = FAULTS[fault][0]
    assert text_of(gateway(home, legacy.origin).invoke("far::echo", message="hello")) == "hello"


@pytest.mark.parametrize(("status", "cause"), [(200, "a web page titled"), (404, "Check its url")])
def test_an_address_that_is_a_web_site(home, legacy, status, cause):
    legacy.on["*"] = lambda visit: visit.answer(status, PAGE, "text/html")
    error = failure(gateway(home, legacy.origin))
    assert error["code"] == "SERVER_UNAVAILABLE" and cause in error["message"]


@pytest.mark.parametrize(("scheme", "keys"), [("http", {}), ("http", {"transport": "sse"}), ("ws", {})])
def test_a_refused_connection(home, scheme, keys):
    error = failure(gateway(home, f"{scheme}://127.0.0.1:{free_port()}", **keys))
    assert error["code"] == "SERVER_UNAVAILABLE" and "connection refused" in error["message"]


def test_a_host_that_does_not_exist(home):
    stub = """if True:
        import aiohttp, socket, mcpgw.cli
        async def resolve(*_, **__): raise socket.gaierror(socket.EAI_NONAME, "not known")
        aiohttp.DefaultResolver.resolve = resolve
        mcpgw.cli.main()"""
    home.argv = [sys.executable, "-c", stub]
    error = failure(gateway(home, "http://wrong.invalid", {"PYTHONPATH": ":".join(sys.path)}))
    assert "the host name wrong.invalid was not found" in error["message"]


def test_headers_numbers_and_connections_are_kept(home, web):
    result = b'{"content":[],"structuredContent":{"a":1.10,"b":1e400},"new":-0}'
    reply = b'{"jsonrpc":"2.0","id":%d,\r\ndata:"result":%b}'
    web.on["tools/call"] = lambda visit: visit.stream(event(reply % (visit.message["id"], result)))
    client = gateway(home, web.origin)
    for _ in range(20):
        assert result in client.reply(client.begin_invoke("far::echo"))["line"]
    assert {(visit["headers"]["x-key"], f"{visit['path']}?{visit['query']}") for visit in web.visits} == {(KEY, PATH)}
    assert len({visit["port"] for visit in web.seen("tools/call")}) < 10


def test_a_login_in_the_url_is_sent_as_basic(home, legacy):
    client = gateway(home, legacy.origin.replace("//", "//me:p%40ss@"))
    assert text_of(client.invoke("far::echo", message="hello")) == "hello"
    assert legacy.visits[-1]["headers"]["authorization"] == "Basic bWU6cEBzcw=="


def test_a_forgotten_session_costs_one_handshake_and_each_call_runs_once(home, legacy):
    client = gateway(home, legacy.origin)
    client.invoke("far::echo")
    legacy.sessions.clear()
    ids = {client.begin_invoke("far::echo", message=str(number)): str(number) for number in range(10)}
    assert {id: text_of(client.reply(id)["result"]) for id in ids} == ids
    taken = [visit for visit in legacy.seen("tools/call") if visit["headers"]["mcp-session-id"] in legacy.sessions]
    assert (len(legacy.seen("initialize")), len(taken)) == (2, 10)
    client.close()
    assert {visit["headers"]["mcp-session-id"] for visit in legacy.seen("DELETE")} >= legacy.sessions


def test_a_server_that_forgets_every_session_is_not_asked_for_ever(home, legacy):
    legacy.on["tools/call"] = lambda visit: visit.answer(404)
    assert "forgotten the session" in failure(gateway(home, legacy.origin))["message"]
    assert len(legacy.seen("tools/call")) == 2


@pytest.mark.parametrize(
    ("status", "code", "message"), [(404, -32000, "no such page"), (400, -32602, "bad session id")]
)
def test_a_tools_own_error_is_no_forgotten_session(home, legacy, status, code, message):
    legacy.on["tools/call"] = lambda visit: visit.refuse(status, code, message)
    assert failure(gateway(home, legacy.origin))["upstream"] == {"code": code}
    assert len(legacy.seen("tools/call")) == 1


def test_a_server_waits_for_a_client_that_does_not_read(home, modern):
    sent = []

    def flood(visit):
        params = {"progressToken": visit.message["id"], "progress": 1, "message": "x" * (1 << 20)}
        megabyte = event(json.dumps({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}).encode())
        visit.head(200, content_type="text/event-stream")
        visit.connection.settimeout(2)
        visit.close_connection, count = True, 0
        with suppress(TimeoutError):
            while (count := count + 1) < 200:
                visit.wfile.write(megabyte)
        sent.append(count)

    modern.on["tools/call"] = flood
    home.configure({"far": {"url": modern.url}})
    meta = {META + "protocolVersion": MODERN, META + "clientCapabilities": {}, "progressToken": 1}
    params = {"name": "gateway_invoke", "arguments": {"id": "far::echo"}, "_meta": meta}
    with subprocess.Popen(
        [*home.argv, home.config], env=home.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as deaf:
        deaf.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode() + b"\n"
        )
        deaf.stdin.flush()
        assert eventually(lambda: sent)[0] < 80


@pytest.mark.parametrize("remembers", [True, False])
def test_a_cut_stream_is_taken_up_where_it_broke(home, legacy, remembers):
    replies = []

    def call(visit):
        replies.append(visit.reply({"content": [{"type": "text", "text": "resumed"}]}))
        visit.stream(event(b"", id="first", retry=10), event(replies[0], id="second")[:-9], end=False)

    def resume(visit):
        if visit.headers["last-event-id"] == "first" and remembers:
            return visit.stream(event(replies[0]))
        return visit.answer(404)

    legacy.on |= {"tools/call": call, "GET": resume}
    result = gateway(home, legacy.origin).invoke("far::echo")
    assert text_of(result) == "resumed" if remembers else error_of(result)["code"] == "OUTCOME_UNKNOWN"
    assert len(replies) == 1


def test_a_changed_header_annotation_is_listed_and_the_call_retried(home, modern):
    def call(visit):
        modern.speak(visit) if visit.headers["mcp-param-region"] == "=?base64?w6k=?=" else visit.refuse(400, -32020)

    client = gateway(home, modern.origin)
    client.invoke("far::echo")
    modern.tools[0]["inputSchema"]["properties"] = {"message": {"type": "string", "x-mcp-header": "Region"}}
    modern.on["tools/call"] = call
    assert text_of(client.invoke("far::echo", message="é")) == "é"
    sent = modern.visits[-1]["headers"]
    assert (sent["mcp-name"], sent["mcp-method"], sent["mcp-protocol-version"]) == ("echo", "tools/call", MODERN)
    assert "rejects the call's headers" in failure(client)["message"]


@pytest.mark.parametrize(("status", "path"), [(307, "/mcp/"), (308, "/moved")])
def test_a_redirect_within_the_origin_is_followed_once(home, web, status, path):
    web.on["*"] = lambda visit: web.speak(visit) if visit.path == path else visit.answer(status, location=path)
    home.configure({"far": {"url": web.url}})
    assert text_of(home.start().invoke("far::echo", message="hello")) == "hello"
    assert [visit["path"] for visit in web.seen("tools/call")] == [path]


def test_a_passing_redirect_is_not_remembered(home, web):
    web.on["tools/call"] = lambda v: v.answer(503) if v.path == "/down" else v.answer(307, location="/down")
    client = gateway(home, web.origin)
    assert "HTTP 503" in failure(client)["message"]
    web.on["tools/call"] = lambda v: v.answer(503) if v.path == "/down" else web.speak(v)
    assert text_of(client.invoke("far::echo", message="back")) == "back"


def test_a_cookie_goes_back_as_it_came_and_a_header_may_be_long(home, web):
    sent = {"set_cookie": "AWSALB=ab/c+d==; Path=/", "content_security_policy": "x" * 20_000}
    web.on["tools/call"] = lambda visit: visit.answer(200, visit.reply({"content": []}), **sent)
    client = gateway(home, web.origin)
    assert [client.invoke("far::echo") for _ in range(2)] == [{"content": []}] * 2
    assert web.seen("tools/call")[1]["headers"]["cookie"] == "AWSALB=ab/c+d=="


@pytest.mark.parametrize("status", [301, 307])
@pytest.mark.parametrize("transport", ["http", "sse", "websocket"])
def test_nothing_follows_a_redirect_to_another_origin(home, legacy, modern, status, transport):
    legacy.on["*"] = lambda visit: visit.answer(status, location=modern.origin + PATH)
    assert f"to {modern.origin}," in failure(gateway(home, legacy.origin, transport=transport))["message"]
    assert not modern.visits


def test_nothing_is_posted_to_an_endpoint_on_another_origin(home, legacy, modern):
    legacy.on["GET"] = lambda visit: visit.stream(event(modern.url.encode(), event="endpoint"))
    assert "another origin" in failure(gateway(home, legacy.origin, transport="sse"))["message"]
    assert not modern.visits


def test_a_silent_server_keeps_no_other_waiting(home, legacy):
    released = threading.Event()
    legacy.on["*"] = lambda visit: released.wait(60)
    home.configure({"far": {"url": legacy.url, "startup_timeout_ms": 3000}, "mock": home.mock()})
    client = home.start()
    waiting = client.begin_invoke("far::echo")
    assert text_of(client.invoke("mock::echo", message="hello")) == "hello"
    assert "startup_timeout_ms" in error_of(client.reply(waiting)["result"])["message"]
    released.set()


def test_a_warm_start_loads_nothing_for_remote_servers(home, web):
    home.configure({"far": {"url": web.url}})
    assert home.run("call", "far::echo").returncode == 0
    visits = len(web.visits)
    client = home.start(env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert client.search("echo") == ["far::echo"]
    assert "mcpgw.core" in client.stderr and "aiohttp" not in client.stderr and len(web.visits) == visits
    client.invoke("far::echo")
    assert "aiohttp" in client.stderr and "pydantic" not in client.stderr


@pytest.fixture
def secure(tmp_path):
    """A server whose certificate, for 127.0.0.1, signs itself."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).add_extension(
        addresses, False
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "server.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    with Web("modern", tls) as web:
        web.trust = {"SSL_CERT_FILE": str(path)}
        yield web


@pytest.mark.parametrize("scheme", ["https", "wss"])
def test_certificates_are_verified(home, secure, scheme):
    origin = secure.origin.replace("https", scheme)
    assert "self-signed certificate" in failure(gateway(home, origin))["message"]
    misnamed = origin.replace("127.0.0.1", "localhost")
    assert "not valid for 'localhost'" in failure(gateway(home, misnamed, secure.trust))["message"]
    assert "SSL_CERT_FILE" in failure(gateway(home, origin, {"SSL_CERT_FILE": "absent"}))["message"]
    assert not secure.visits
    said = text_of(gateway(home, origin, secure.trust).invoke("far::echo", message="hello"))
    assert said == ("hello" if scheme == "https" else "over a WebSocket")


def test_certificates_from_a_folder(home, secure):
    (folder := home.path / "authorities").mkdir()
    shutil.copy(secure.trust["SSL_CERT_FILE"], folder / "756b76dc.0")  # OpenSSL's hash of CN=test
    client = gateway(home, secure.origin, {"SSL_CERT_DIR": str(folder)})
    assert text_of(client.invoke("far::echo", message="hello")) == "hello"


def test_https_to_a_server_without_tls(home, legacy):
    assert "TLS handshake" in failure(gateway(home, legacy.origin.replace("http", "https")))["message"]


def test_a_proxy_carries_https_and_sees_no_secret(home, secure, legacy):
    def tunnel(visit):
        if visit.path != f"127.0.0.1:{secure.server_port}":
            return visit.answer(502)
        visit.head(200)
        visit.close_connection = True
        with socket.create_connection(secure.server_address) as far:
            ends = {far: visit.connection, visit.connection: far}
            while data := (ready := select.select(ends, [], [])[0][0]).recv(1 << 16):
                ends[ready].sendall(data)
        return None

    legacy.on["CONNECT"] = tunnel
    env = secure.trust | {"HTTPS_PROXY": legacy.origin.replace("//", "//me:canary@")}
    assert text_of(gateway(home, secure.origin, env).invoke("far::echo", message="hello")) == "hello"
    assert legacy.visits[0]["headers"]["proxy-authorization"] and "canary" not in repr(legacy.visits)
    message = failure(gateway(home, "https://wrong.invalid", env))["message"]
    assert "the proxy answered HTTP 502" in message and legacy.origin in message
    env = {"HTTP_PROXY": f"127.0.0.1:{free_port()}", "NO_PROXY": "example.com, 127.0.0.1"}
    assert json_of(gateway(home, legacy.origin, env).invoke("far::echo", message="1")) == 1


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text("a: é", min_size=1), min_size=1, max_size=3), max_size=5), st.data())
def test_events_are_the_same_however_the_stream_is_cut(payloads, data):
    end = data.draw(st.sampled_from(["\n", "\r\n", "\r"]))
    blocks = [": ping" + end + "".join(f"data: {line}{end}" for line in lines) + end for lines in payloads]
    stream = (end * data.draw(st.integers(0, 3))).join(blocks).encode()
    cuts = sorted(data.draw(st.sets(st.integers(0, len(stream)))) | {0, len(stream)})
    events = Events(1 << 20)
    heard = [event.data for start, stop in pairwise(cuts) for event in events.feed(stream[start:stop])]
    assert heard == ["\n".join(lines).encode() for lines in payloads]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.none() | st.booleans() | st.integers() | st.text() | st.text().map("=?base64?{}?=".format))
def test_an_argument_becomes_the_header_that_the_sdk_expects(value):
    from mcp.shared.inbound import validate_mcp_param_headers

    schema = {"properties": {"outer": {"properties": {"inner": {"type": "string", "x-mcp-header": "It"}}}}}
    params, marked = {"name": "tool", "arguments": {"outer": {"inner": value}}}, headers.mirrored(schema)
    sent = headers.mirror("tools/call", params, marked)
    assert validate_mcp_param_headers(schema, params["arguments"], sent) is None
    assert all(text.isascii() and text.isprintable() and text == text.strip() for text in sent.values())
    headers.check(sent, "tools/call", params, marked)
