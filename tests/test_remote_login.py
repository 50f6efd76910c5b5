"""Logging in to remote servers, and staying logged in."""

import json
import queue
import shlex
import stat
import subprocess
import sys
import threading
import time
from urllib.parse import parse_qs

import pytest
from harness import LEGACY, error_of, eventually, json_of, text_of
from http_harness import free_port
from remote_harness import Protected, redirect_of, visit

URL_ELICITATION = {"elicitation": {"url": {}}}


@pytest.fixture
def web(home):
    with Protected() as web:
        home.configure({"far": {"url": web.url}})
        yield web


@pytest.fixture
def browser(home):
    """The environment of a machine with a browser, which also prints, as real ones do."""
    script = home.path / "browser"
    script.write_text(f"#!{sys.executable}\nimport sys, urllib.request as u\nprint(u.urlopen(sys.argv[1]).read())\n")
    script.chmod(0o700)
    return {"BROWSER": str(script)}


def log_in(home, browser, name="far"):
    done = home.run("login", name, env=browser)
    assert (done.returncode, done.stdout) == (0, f"Logged in to {name}.\n"), done.stderr


def user(home, name="far"):
    done = home.run("call", f"{name}::echo")
    return done.stdout.strip()


def token_file(home):
    (path,) = (home.path / "state/tokens").glob("*.json")
    return path


def expire(home, web):
    """As if an hour had passed."""
    web.access.clear()
    stored = json.loads(token_file(home).read_text())
    (entry,) = [entry for key, entry in stored["entries"].items() if key.endswith("/tokens")]
    value = json.loads(entry["value"])
    value["tokens"] |= {"issued_at": time.time() - 3601, "expires_at": time.time() - 1}
    entry["value"] = json.dumps(value, separators=(",", ":"))
    token_file(home).write_text(json.dumps(stored))


def agree(params):
    visit(params["url"])
    return {"action": "accept"}


def test_log_in_and_out(home, web, browser):
    advice = home.run("call", "far::echo", env=browser).stderr.partition("to run: ")[2]
    assert shlex.split(advice)[-4:] == ["login", "far", "-c", str(home.config)]
    assert not web.seen("/register")
    subprocess.run(shlex.split(advice), env=home.env | browser, check=True)
    done = home.run("call", "far::echo", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout == "alice\n" and "pydantic" not in done.stderr
    path = token_file(home)
    assert json.loads(path.read_text())["version"] == 1
    assert [stat.S_IMODE(item.stat().st_mode) for item in (path, path.parent)] == [0o600, 0o700]

    client = home.start()
    assert text_of(client.invoke("far::echo")) == "alice"
    assert home.run("logout", "far").stdout == "Logged out of far.\n"
    assert not path.exists() and not web.refresh
    assert "no browser" in error_of(client.invoke("far::echo"))["message"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda url: f'\n  "{url}"\r',
        lambda url: url.removeprefix("http://"),
        lambda url: url.partition("?")[0],
        lambda url: "",
    ],
)
def test_log_in_by_pasting_the_address(home, web, spoil):
    argv = [*home.argv, "login", "far", "--no-browser", "-c", home.config]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(argv, env=home.env, text=True, **pipes) as login:
        pasted = spoil(redirect_of(next(line for line in login.stderr if line.startswith("http")).strip()))
        _, said = login.communicate(pasted + "\n")
    if "code=" in pasted:
        assert (login.returncode, user(home)) == (0, "alice")
    else:
        assert login.returncode == 1 and "address" in said.splitlines()[-1]


def test_calls_share_one_login_through_the_client(home, web, era):
    client = home.start(era=era, capabilities=URL_ELICITATION)
    client.answers["elicitation/create"] = agree
    results = []
    calls = [threading.Thread(target=lambda: results.append(client.invoke("far::echo"))) for _ in range(3)]
    for call in calls:
        call.start()
    for call in calls:
        call.join()
    assert list(map(text_of, results)) == ["alice"] * 3
    (question,) = client.questions
    assert question["params"]["url"].startswith(web.origin)
    if era == LEGACY:
        assert client.heard("notifications/elicitation/complete") == [
            {"elicitationId": question["params"]["elicitationId"]}
        ]


def test_a_call_logs_in_to_a_server_that_has_only_sse(home, web, browser):
    replies = queue.SimpleQueue()

    def sse(visit):
        token = visit.headers.get("authorization", "").removeprefix("Bearer ")
        if visit.path == "/mcp" and visit.command == "POST":
            visit.answer(405)
        elif visit.path == "/mcp" and token in web.access:
            visit.head(200, content_type="text/event-stream")
            visit.wfile.write(b"event: endpoint\ndata: /messages\n\n")
            while reply := replies.get():
                visit.wfile.write(b"data: %b\n\n" % reply)
        elif visit.path == "/messages" and token in web.access:
            visit.answer(202)
            if "id" in visit.message:
                replies.put(visit.reply({"tools": web.tools, "content": [{"type": "text", "text": "hello"}]}))
        else:
            web.speak(visit)

    web.on["*"] = sse
    assert text_of(home.start(env=browser).invoke("far::echo")) == "hello"
    replies.put(None)


def test_a_login_page_that_was_ignored_is_shown_again_and_its_call_never_runs(home, web, era):
    client = home.start(era=era, capabilities=URL_ELICITATION)
    client.answers["elicitation/create"] = lambda _: threading.Event().wait()
    id = client.begin_invoke("far::echo")
    if era == LEGACY:
        eventually(lambda: client.questions)
        client.notify("notifications/cancelled", {"requestId": id})
    else:
        assert client.reply(id)["result"]["resultType"] == "input_required"
        time.sleep(2.1)  # calls that come together share one page
    client.answers["elicitation/create"] = agree
    assert [text_of(client.invoke("far::echo")) for _ in range(2)] == ["alice"] * 2
    assert len(web.seen("tools/call")) == 2


def test_a_declined_login(home, web):
    client = home.start(capabilities=URL_ELICITATION)
    client.answers["elicitation/create"] = {"action": "decline"}
    error = error_of(client.invoke("far::echo"))
    assert error["code"] == "AUTH_REQUIRED" and "declined" in error["message"] and " login far" in error["message"]


def test_a_login_holds_up_nothing_and_is_not_timed(home, web):
    home.configure({"far": {"url": web.url, "timeout_ms": 1000}, "mock": home.mock()})
    client = home.start(capabilities=URL_ELICITATION)
    client.answers["elicitation/create"] = {"action": "accept"}
    waiting = client.begin_invoke("far::echo")
    url = eventually(lambda: client.questions)[0]["params"]["url"]
    assert text_of(client.invoke("mock::sleep", seconds=1.2)) == "slept"
    visit(url)
    assert text_of(client.reply(waiting)["result"]) == "alice"


def test_only_a_call_opens_the_browser(home, web, browser):
    client = home.start(env=browser)
    eventually(lambda: " login far" in json.dumps(json_of(client.call("gateway_search", query="echo"))))
    job = json_of(client.call("gateway_invoke_async", id="far::echo"))["jobId"]
    assert "AUTH_REQUIRED" in json.dumps(client.call("gateway_invoke_status", jobId=job, waitMs=20_000))
    assert not web.seen("/register")
    assert text_of(client.invoke("far::echo")) == "alice"


def test_a_running_gateway_picks_up_a_new_login(home, web, browser):
    client = home.start("--surface", "direct")
    eventually(lambda: "needs a login" in client.stderr)
    log_in(home, browser)
    eventually(lambda: client.heard("notifications/tools/list_changed"))
    assert text_of(client.call("far__echo")) == "alice"
    web.user = "bob"
    log_in(home, browser)
    assert text_of(client.call("far__echo")) == "bob"
    assert len(web.seen("/register")) == 1  # its port was used again, since this issuer matches redirects exactly


@pytest.mark.parametrize("known", [True, False])
def test_five_gateways_make_one_refresh(home, web, browser, known):
    log_in(home, browser)
    clients = [home.start() for _ in range(5)]
    for client in clients:
        client.invoke("far::echo")
    expire(home, web) if known else web.access.clear()
    web.delay = 1
    ids = [[client.begin_invoke("far::echo") for _ in range(2)] for client in clients]
    assert [text_of(c.reply(id, 120)["result"]) for c, two in zip(clients, ids, strict=True) for id in two] == [
        "alice"
    ] * 10
    assert len(web.grants("refresh_token")) == 1


def test_a_gateway_that_is_stopped_during_a_refresh_keeps_the_new_token(home, web, browser):
    log_in(home, browser)
    expire(home, web)
    web.delay = 1.5
    client = home.start()
    id = client.begin_invoke("far::echo")
    eventually(lambda: web.grants("refresh_token"))
    client.notify("notifications/cancelled", {"requestId": id})
    client.close()
    assert (user(home), len(web.grants("refresh_token"))) == ("alice", 1)


def test_a_refresh_token_outlasts_restarts_and_replies_that_omit_it(home, web, browser):
    web.rotates = False
    log_in(home, browser)
    for _ in range(2):
        expire(home, web)
        assert user(home) == "alice"
    assert (len(web.grants("refresh_token")), len(web.seen("/authorize"))) == (2, 1)


def test_an_issuers_outage_loses_no_login_but_its_refusal_asks_for_one(home, web, browser):
    log_in(home, browser)
    expire(home, web)
    before = token_file(home).read_text()
    web.on["POST"] = lambda visit: visit.answer(503) if "token" in visit.path else web.speak(visit)
    said = home.run("call", "far::echo").stderr
    assert "SERVER_UNAVAILABLE" in said and "503" in said and "refresh-token" in token_file(home).read_text()
    token_file(home).write_text(before)  # without the wait that follows a failure
    web.on.clear()
    web.refresh.clear()
    said = home.run("call", "far::echo").stderr
    assert "AUTH_REQUIRED" in said and "invalid_grant" in said and " login far" in said


def test_two_names_on_one_url_are_two_accounts(home, web, browser):
    home.configure({"work": {"url": web.url}, "personal": {"url": web.url}})
    log_in(home, browser, "work")
    assert user(home, "personal") == ""
    web.user = "bob"
    log_in(home, browser, "personal")
    assert (user(home, "work"), user(home, "personal")) == ("alice", "bob")
    home.run("logout", "work")
    assert (user(home, "work"), user(home, "personal")) == ("", "bob")


def test_a_token_is_not_sent_to_a_changed_url(home, web, browser):
    log_in(home, browser)
    with Protected() as other:
        home.configure({"far": {"url": other.url}})
        assert user(home) == ""
        assert "authorization" not in other.visits[0]["headers"]


def test_the_login_command_asks_for_the_scopes_that_a_call_lacked(home, web, browser):
    log_in(home, browser)
    web.needs = {"write"}
    assert " login far" in home.run("call", "far::echo").stderr
    log_in(home, browser)
    assert user(home) == "alice"


def test_a_client_that_was_registered_by_hand(home, web, browser):
    web.registers = False
    done = home.run("login", "far", env=browser)
    assert done.returncode == 1 and "client_id" in done.stderr
    redirect = f"http://127.0.0.1:{free_port()}/done"
    web.clients["mine"] = {"redirect_uris": [redirect], "secret": "canary-secret"}
    oauth = {"client_id": "mine", "client_secret": "canary-secret", "redirect_uri": redirect, "scopes": ["read"]}
    home.configure({"far": {"url": web.url, "oauth": oauth}})
    log_in(home, browser)
    expire(home, web)
    assert user(home) == "alice" and "canary" not in token_file(home).read_text()
    assert parse_qs(web.seen("/authorize")[0]["query"])["scope"] == ["read"]


def test_client_credentials_need_no_person(home, web):
    web.clients["robot"] = {"secret": "canary-secret"}
    oauth = {"grant": "client_credentials", "client_id": "robot", "client_secret": "canary-wrong"}
    home.configure({"far": {"url": web.url, "oauth": oauth}})
    said = home.run("call", "far::echo").stderr
    assert "AUTH_REQUIRED" in said and "invalid_client" in said and "canary" not in said
    home.configure({"far": {"url": web.url, "oauth": oauth | {"client_secret": "canary-secret"}}})
    assert user(home) == "robot"
    web.access.clear()
    assert user(home) == "robot"


def test_credentials_in_the_config_start_no_login(home, web, browser):
    home.configure({"far": {"url": web.url, "headers": {"Authorization": "Bearer wrong"}}})
    assert "Check the credentials" in error_of(home.start(env=browser).invoke("far::echo"))["message"]
    assert home.run("login", "far").returncode == 2
    assert {visit["path"] for visit in web.visits} == {"/mcp"}


def test_a_token_that_the_server_or_the_issuer_repeats_is_masked(home, web, browser):
    log_in(home, browser)
    for status in (200, 400):
        web.on["tools/call"] = lambda visit, status=status: visit.refuse(status, -32602, visit.headers["authorization"])
        assert "Bearer ***" in home.run("call", "far::echo").stderr
    web.access.clear()

    def refuse(visit):
        visit.answer(400, {"error": "invalid_grant", "error_description": visit.body.decode()})

    web.on = {"POST": lambda visit: refuse(visit) if "token" in visit.path else web.speak(visit)}
    assert "refresh_token=***" in home.run("call", "far::echo").stderr


def test_a_websocket_logs_in_and_follows_the_login(home, web, browser):
    home.configure({"far": {"url": web.url.replace("http", "ws")}})
    client = home.start(capabilities=URL_ELICITATION)
    client.answers["elicitation/create"] = agree
    assert text_of(client.invoke("far::echo")) == "alice"
    expire(home, web)
    assert user(home) == "alice"
    opened = len(web.seen("GET"))
    assert (text_of(client.invoke("far::echo")), len(web.seen("GET"))) == ("alice", opened)  # a refresh ends no socket
    web.user = "bob"
    log_in(home, browser)
    assert text_of(client.invoke("far::echo")) == "bob"
    home.run("logout", "far")
    client.answers["elicitation/create"] = {"action": "decline"}
    assert error_of(client.invoke("far::echo"))["code"] == "AUTH_REQUIRED"


def test_a_server_that_guards_a_stream_it_does_not_have_costs_no_refresh(home, web, browser):
    web.on["GET"] = lambda visit: visit.answer(401) if visit.path == "/mcp" else web.speak(visit)
    log_in(home, browser)
    web.visits.clear()
    assert text_of(home.start().invoke("far::echo")) == "alice"
    eventually(lambda: len(web.seen("GET")) > 1)
    assert not web.grants("refresh_token")


def test_logout_tells_of_tokens_that_were_issued_for_other_settings(home, web, browser):
    log_in(home, browser)
    home.configure({"far": {"url": web.url, "oauth": {"scopes": ["other"]}}})
    assert "has not revoked them" in home.run("logout", "far").stdout
    assert home.run("logout", "far").stdout == "There was no login to far.\n"


def test_a_damaged_token_file_needs_a_login_and_a_newer_one_is_left_alone(home, web, browser):
    log_in(home, browser)
    token_file(home).write_bytes(b'{"version": 1, "entr')
    log_in(home, browser)
    token_file(home).write_text('{"version": 2}')
    for command in (["login", "far"], ["call", "far::echo"]):
        assert "format 2" in home.run(*command, env=browser).stderr
    assert token_file(home).read_text() == '{"version": 2}'


@pytest.mark.parametrize("command", ["login", "logout"])
def test_only_a_remote_server_has_a_login(home, web, command):
    home.configure({"far": {"url": web.url}, "mock": home.mock()})
    done = home.run(command, "mock")
    assert done.returncode == 2 and "The remote servers are: far" in done.stderr
