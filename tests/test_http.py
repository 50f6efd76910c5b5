"""The HTTP service: its endpoints, who may come in, sessions, and the drain."""

import json
import signal
import socket
import stat

import pytest
from harness import LEGACY, MODERN, PATIENCE, error_of, eventually, json_of, text_of
from http_harness import TOKEN, HttpGateway, token_of
from prometheus_client.parser import text_string_to_metric_families

AGENTS = {"a": {"allow": {"servers": ["*"]}, "deny": {"tools": {"mock": ["blob"]}}}, "b": {"allow": {"servers": ["*"]}}}
HELLO = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": LEGACY, "capabilities": {}}}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def with_tokens(home, *agents, **http):
    home.configure(agents=AGENTS, http={"tokens": {agent: token_of(agent) for agent in agents}, **http})


def pinged(gateway, client, token=TOKEN):
    return gateway.fetch("POST", body=PING, headers=client.headers(), token=token).status


def metrics(gateway, token=TOKEN):
    families = text_string_to_metric_families(gateway.fetch("GET", "/metrics", token=token).body.decode())
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def test_the_open_endpoints(home):
    gateway = HttpGateway(home)
    assert gateway.fetch("GET", "/health", token=None).body == b'{"status":"ok"}'
    eventually(lambda: gateway.fetch("GET", "/ready", token=None).status == 200)
    about = gateway.fetch("GET", "/", token=None).json
    assert about["version"] in home.run("--version").stdout
    assert (about["name"], about["endpoints"]["mcp"]) == ("mcpgw", "/mcp")
    assert [gateway.fetch(*request).status for request in [("GET", "/sse"), ("POST", "/"), ("PUT",)]] == [404, 405, 405]


def test_it_is_not_ready_while_calls_would_be_refused_for_the_audit_log(home):
    (blocker := home.path / "logs").touch()
    home.configure(audit={"path": "logs/audit.jsonl"})
    gateway = HttpGateway(home)
    answer = gateway.fetch("GET", "/ready")
    assert (answer.status, "audit log" in answer.json["status"]) == (503, True)
    blocker.unlink()
    eventually(lambda: gateway.fetch("GET", "/ready").status == 200)


def test_metrics_count_by_agent_and_operation_and_an_agent_reads_only_its_own(home):
    with_tokens(home, "a", "b", metrics_token=token_of("scraper"))
    gateway = HttpGateway(home)
    client = gateway.client(token=token_of("a"))
    for tool in ("echo", "echo", "blob"):
        client.invoke(f"mock::{tool}")
    samples = metrics(gateway, token_of("scraper"))
    assert metrics(gateway, token_of("a")) == {key: value for key, value in samples.items() if "a" in key}
    assert metrics(gateway, token_of("b")) == {}
    assert gateway.fetch("POST", body=HELLO, token=token_of("scraper")).status == 401
    assert token_of("scraper") not in home.run("check", "--json").stdout
    assert samples["mcpgw_operation_duration_seconds_count", "a", "gateway_invoke"] == 3
    assert samples["mcpgw_operation_duration_seconds_bucket", "300", "a", "gateway_invoke"] == 3
    assert samples["mcpgw_operation_errors_total", "a", "gateway_invoke"] == 1
    assert samples["mcpgw_server_instances", "running"] == samples["mcpgw_http_sessions",] == 1


def test_a_token_pins_its_agent_and_never_goes_upstream(home, era):
    with_tokens(home, "a", "b")
    gateway = HttpGateway(home)
    a, b = (gateway.client(era, token=token_of(agent)) for agent in "ab")
    assert error_of(a.call("gateway_invoke", id="mock::blob", agent_id="b"))["code"] == "DENIED_BY_POLICY"
    assert text_of(b.invoke("mock::blob", size=1)) == "x"
    processes = [json_of(client.invoke("mock::process")) for client in (a, b)]
    assert processes[0]["pid"] != processes[1]["pid"]
    seen = json.dumps([processes, home.journal(), home.audit(), gateway.stderr])
    assert not any(token in seen for token in (TOKEN, token_of("a"), token_of("b")))

    for token in (None, TOKEN, token_of("a")[:-1], "é" * 20):  # the owner's serves only without http.tokens
        for answer in (gateway.fetch("POST", body=HELLO, token=token), gateway.fetch("GET", "/metrics", token=token)):
            assert (answer.status, answer.headers["WWW-Authenticate"][:6]) == (401, "Bearer")


@pytest.mark.parametrize("token", ["", "short", token_of("a")])
def test_a_metrics_token_is_long_and_nobody_elses(home, token):
    with_tokens(home, "a", metrics_token=token)
    done = home.run("--http", "0")
    assert (done.returncode, "metrics_token" in done.stderr) == (2, True)


@pytest.mark.parametrize("inherited", [True, ["*"]])
def test_a_server_inherits_no_token(home, inherited):
    http = {"tokens": {"a": "$<A>", "b": "$<B>"}, "metrics_token": "$<C>"}
    home.configure({"mock": home.mock() | {"inherit_env": inherited}}, agents=AGENTS, http=http)
    gateway = HttpGateway(home, env={name: token_of(name.lower()) for name in "ABC"} | {"D": "no token"})
    env = json_of(gateway.client(token=token_of("a")).invoke("mock::process"))["env"]
    assert env.keys() & {*"ABCD", "MCPGW_TOKEN"} == {"D"}


def test_a_generated_token_is_private_and_lasts(home):
    first, path = HttpGateway(home, env={"MCPGW_TOKEN": None}), home.path / "state/http-token.json"
    stored = json.loads(path.read_text())
    assert (stored["version"], stat.S_IMODE(path.stat().st_mode)) == (1, 0o600)
    assert str(path) in first.stderr
    assert stored["token"] not in first.stderr
    assert first.fetch("POST", body=HELLO, token=None).status == 401
    assert HttpGateway(home, env={"MCPGW_TOKEN": None}).fetch("POST", body=HELLO, token=stored["token"]).status == 200

    path.write_text('{"version": 2}')
    done = home.run("--http", "0")
    assert (done.returncode, str(path) in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "env", "named"),
    [
        ("--http 0", {"MCPGW_TOKEN": ""}, "MCPGW_TOKEN"),
        ("--http 0", {"MCPGW_TOKEN": "short"}, "16 characters"),
        ("--http 0.0.0.0:0 --no-auth", {}, "only for loopback"),
        ("--no-auth", {}, "needs --http"),
        ("--http 70000", {}, "[HOST:]PORT"),
        ("--http http://localhost:1", {}, "[HOST:]PORT"),
        ("", {"GATEWAY_TRANSPORT": "sse"}, "GATEWAY_TRANSPORT"),
    ],
)
def test_an_unsafe_or_unclear_start_is_refused(home, options, env, named):
    home.configure()
    done = home.run(*options.split(), env=env)
    assert (done.returncode, named in done.stderr) == (2, True), done.stderr


def test_options_that_would_undo_tokens_are_refused_and_so_is_a_busy_port(home):
    with_tokens(home, "a")
    assert [home.run("--http", "0", *more).returncode for more in (["--no-auth"], ["--agent", "a"])] == [2, 2]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = home.run("--http", taken.getsockname()[1])
    assert (done.returncode, "in use" in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_host_and_origin(home):
    home.configure(http={"allowed_hosts": ["*.Team.example"], "allowed_origins": ["https://app.example/"]})
    gateway = HttpGateway(home, "--no-auth")

    def answer(**headers):
        return gateway.fetch("POST", body=HELLO, headers=headers, token=None)

    for host in ("localhost", "[::1]:9", "mcp.team.example:8443"):
        assert answer(Host=host).status == 200
    for host in ("other.example", "localhost.other.example", "other.example/.team.example", ""):
        assert answer(Host=host).status == 403
    for origin in ("null", "http://app.example", "https://app.example.other.example", "http://localhost@other.example"):
        assert answer(Origin=origin).status == 403
    assert gateway.fetch("GET", "/health", headers={"Host": "pod.example"}).status == 200

    local, listed = answer(Origin="http://localhost:5173"), answer(Origin="https://app.example")
    assert (local.status, local.headers["Access-Control-Allow-Origin"]) == (200, None)
    assert (listed.status, listed.headers["Access-Control-Allow-Origin"]) == (200, "https://app.example")
    asking = {"Origin": "https://app.example", "Access-Control-Request-Headers": "authorization"}
    assert gateway.fetch("OPTIONS", headers=asking).headers["Access-Control-Allow-Headers"] == "authorization"


def test_a_reload_that_removes_a_token_ends_all_that_it_has_open(home, era):
    with_tokens(home, "a", "b")
    gateway = HttpGateway(home)
    a, b = (gateway.client(era, token=token_of(agent)) for agent in "ab")
    id = a.begin_invoke("mock::sleep", seconds=60)
    eventually(lambda: home.journal(method="tools/call"))
    with_tokens(home, "b")
    assert a.reply(id)["error"]
    eventually(lambda: home.journal(method="notifications/cancelled") and (era == MODERN or a.ended("GET")))
    assert gateway.fetch("POST", body=HELLO, token=token_of("a")).status == 401
    assert text_of(b.invoke("mock::echo", message="still here")) == "still here"

    with_tokens(home)
    eventually(lambda: gateway.fetch("POST", body=HELLO, token=token_of("b")).status == 401)
    assert [gateway.fetch("POST", body=HELLO, token=token).status for token in (TOKEN, None)] == [401, 401]


def test_a_reload_that_removes_a_token_ends_its_parked_call(home):
    with_tokens(home, "a", "b")
    client = HttpGateway(home).client(MODERN, {"roots": {}}, token_of("a"))
    assert client.request("tools/call", {"name": "mock__ask"})["result"]["requestState"]
    with_tokens(home, "b")
    eventually(lambda: home.journal(method="notifications/cancelled"))


def test_an_open_gateway_that_was_given_tokens_does_not_open_again(home):
    with_tokens(home)
    gateway = HttpGateway(home, "--no-auth")
    with_tokens(home, "a")
    eventually(lambda: gateway.fetch("POST", body=HELLO, token=None).status == 401)
    with_tokens(home)
    eventually(lambda: gateway.fetch("POST", body=HELLO, token=token_of("a")).status == 401)


def test_a_session_is_its_tokens_own_until_it_is_deleted(home):
    with_tokens(home, "a", "b")
    gateway = HttpGateway(home)
    client = gateway.client(token=token_of("a"))
    for method in ("GET", "DELETE"):
        assert gateway.fetch(method, headers=client.headers(), token=token_of("b")).status == 404
    assert [pinged(gateway, client, token_of(agent)) for agent in "ba"] == [404, 200]
    assert gateway.fetch("DELETE", headers=client.headers(), token=token_of("a")).status == 200
    assert pinged(gateway, client, token_of("a")) == 404
    eventually(lambda: client.ended("GET"))


def test_an_idle_session_makes_room_and_a_busy_one_does_not(home):
    home.configure(http={"max_sessions": 2})
    gateway = HttpGateway(home)
    clients = [gateway.client(), gateway.client(listen=False), gateway.client()]
    assert gateway.fetch("POST", body=HELLO).status == 429
    assert [pinged(gateway, client) for client in clients] == [200, 404, 200]


def test_a_token_has_only_so_many_listen_streams(home):
    tokens = {agent: token_of(agent) for agent in "ab"}
    home.configure(
        agents={agent: {"allow": {"servers": ["*"]}} for agent in "ab"}, http={"max_sessions": 2, "tokens": tokens}
    )
    gateway = HttpGateway(home)

    def listen(agent):
        """A client whose stream is open, or None if it was refused."""
        client = gateway.client(MODERN, token=token_of(agent))
        id = client.begin("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        eventually(lambda: client.answered(id) or client.notifications)
        if client.notifications:
            return client
        assert "http.max_sessions" in client.reply(id)["error"]["message"]
        return None

    first = listen("a")
    assert listen("a") and not listen("a") and listen("b")
    first.hang_up()
    eventually(lambda: listen("a"))
    assert not listen("a")


def test_an_idle_session_expires(home):
    gateway = HttpGateway(home)
    idle, listening = gateway.client(listen=False), gateway.client()
    home.configure(http={"session_idle_ms": 1})
    eventually(lambda: metrics(gateway)["mcpgw_http_sessions",] == 1)
    assert [pinged(gateway, client) for client in (idle, listening)] == [404, 200]


def test_a_change_waits_for_the_sessions_stream(home):
    gateway = HttpGateway(home)
    late, early = gateway.client(listen=False), gateway.client()
    home.configure(surface="browse")
    eventually(lambda: early.heard("notifications/tools/list_changed"))
    late.listen()
    eventually(lambda: late.heard("notifications/tools/list_changed"))


def test_an_older_client_that_hangs_up_has_not_cancelled(home):
    client = HttpGateway(home).client()
    id = client.begin_invoke("mock::sleep", seconds=0.5)
    eventually(lambda: home.journal(method="tools/call"))
    client.hang_up(id)
    eventually(lambda: (home.path / "state/audit.jsonl").exists() and home.audit())
    assert home.audit()[0]["outcome"] == "ok"


def test_a_rate_limit_holds_across_an_agents_connections(home, era):
    home.configure(agents={"a": AGENTS["a"] | {"rate_limit": 1}}, http={"tokens": {"a": token_of("a")}})
    gateway = HttpGateway(home)
    first, second = (gateway.client(era, token=token_of("a")).invoke("mock::echo") for _ in range(2))
    assert (text_of(first), error_of(second)["code"]) == ("", "LIMIT_EXCEEDED")


def test_large_messages_pass_both_ways(home, era):
    assert text_of(HttpGateway(home).client(era).invoke("mock::echo", message="é" * 2_000_000)) == "é" * 2_000_000


def test_sigterm_lets_calls_finish_and_ends_streams(home, era):
    gateway = HttpGateway(home)
    client = gateway.client(era)
    stream = client.begin("subscriptions/listen", {"notifications": {}}) if era == MODERN else "GET"
    id = client.begin_invoke("mock::sleep", seconds=1.5)
    eventually(lambda: home.journal(method="tools/call"))
    gateway.process.send_signal(signal.SIGTERM)
    assert text_of(client.reply(id)["result"]) == "slept"
    assert gateway.process.wait(PATIENCE) == 0
    eventually(lambda: client.ended(stream))


def test_a_second_signal_answers_what_is_left(home, era):
    gateway = HttpGateway(home)
    client = gateway.client(era)
    id = client.begin_invoke("mock::sleep", seconds=600)
    eventually(lambda: home.journal(method="tools/call"))
    gateway.process.send_signal(signal.SIGTERM)
    eventually(lambda: "stopping" in gateway.stderr)
    gateway.process.send_signal(signal.SIGTERM)
    assert error_of(client.reply(id, 20)["result"])["code"] == "OUTCOME_UNKNOWN"
    assert gateway.process.wait(PATIENCE) == 0


def test_the_transport_variable_means_port_3000_on_loopback(home):
    home.configure()
    client = home.start(era=None, env={"GATEWAY_TRANSPORT": "http", "MCPGW_TOKEN": TOKEN})
    serving, in_use = "serving http://127.0.0.1:3000/mcp", "127.0.0.1, port 3000"
    eventually(lambda: serving in client.stderr or in_use in client.stderr)
    client.process.terminate()


def test_a_start_on_stdio_imports_none_of_this(home):
    client = home.start(env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "mcpgw.front.stdio" in client.stderr
    assert not any(name in client.stderr for name in ("front.http", "uvicorn", "prometheus"))
