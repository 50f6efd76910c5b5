"""A server's life: crashes, idleness, and the end of everything when the gateway ends."""

import json
import os
import shlex
import signal
import subprocess
import time

import pytest
from harness import PATIENCE, alive, error_of, eventually, json_of, text_of


def pid_of(client, server="mock"):
    return json_of(client.invoke(f"{server}::process"))["pid"]


def behind_a_launcher(home):
    """As with npx: the real server is a grandchild. Both ignore the end of input, and SIGTERM."""
    server = shlex.join(home.mock(stubborn=True)["command"])
    return {"command": ["sh", "-c", f"trap '' TERM; {server}; sleep 600"]}


def test_a_crash_leaves_the_outcome_unknown_and_the_next_call_restarts_the_server(home, server_era):
    home.configure({"mock": home.mock(era=server_era)})
    client = home.start()
    for _ in range(8):
        first = pid_of(client)
        bystander = client.begin_invoke("mock::sleep", seconds=60)
        error = error_of(client.invoke("mock::crash", say="out of memory"))
        assert error["code"] == error_of(client.reply(bystander)["result"])["code"] == "OUTCOME_UNKNOWN"
        assert error["message"].endswith("out of memory")
        assert pid_of(client) != first
    assert sum(call["params"]["name"] == "crash" for call in home.journal(method="tools/call")) == 8


def test_a_server_that_keeps_failing_is_tried_less_and_less(home):
    home.configure({"bad": {"command": ["sh", "-c", "echo start >> starts; exit 1"]}})
    client = home.start()
    errors = [error_of(client.invoke("bad::tool")) for _ in range(40)]
    assert {error["code"] for error in errors} == {"SERVER_UNAVAILABLE"}
    assert any("not be tried again for" in error["message"] for error in errors)
    assert len((home.path / "starts").read_text().split()) < 20


def test_a_crash_takes_the_servers_children_with_it(home):
    server = shlex.join(home.mock()["command"])
    home.configure({"mock": {"command": ["sh", "-c", f"sleep 600 & echo $! > child; exec {server}"]}})
    client = home.start()
    assert error_of(client.invoke("mock::crash"))["code"] == "OUTCOME_UNKNOWN"
    eventually(lambda: not alive((home.path / "child").read_text().strip()))


def test_a_used_server_keeps_its_state_while_one_that_was_only_listed_stops(home):
    servers = {
        "used": home.mock("used"),
        "listed": home.mock("listed"),
        "eager": home.mock("eager") | {"start": "eager"},
    }
    home.configure(servers)
    client = home.start()
    client.invoke("used::remember", value="kept")
    [listed] = eventually(lambda: home.journal("listed", "start"))
    eventually(lambda: not alive(listed["pid"]))
    time.sleep(0.5)
    assert json_of(client.invoke("used::remember")) == {"before": "kept"}
    assert alive(home.journal("eager", "start")[0]["pid"])
    client.close()
    home.start()
    eventually(lambda: len(home.journal("eager", "start")) == 2)
    assert len(home.journal("listed", "start")) == 1


def test_an_idle_server_stops_but_never_during_a_call(home):
    home.configure({"mock": behind_a_launcher(home) | {"idle_timeout_ms": 200}})
    client = home.start()
    assert text_of(client.invoke("mock::sleep", seconds=1)) == "slept"
    [start] = home.journal(method="start")
    eventually(lambda: not alive(start["pid"]))
    assert pid_of(client) != start["pid"]


def test_a_server_gets_a_base_environment_and_not_the_gateways_secrets(home):
    home.configure({"mock": home.mock() | {"env": {"OWN": "1"}}, "heir": home.mock("heir") | {"inherit_env": True}})
    client = home.start(env={"CANARY": "secret", "HTTPS_PROXY": "http://127.0.0.1:9"})
    process = json_of(client.invoke("mock::process"))
    assert {"PATH", "HOME", "HTTPS_PROXY", "OWN"} <= process["env"].keys()
    assert "CANARY" not in process["env"]
    assert process["cwd"] == str(home.path)
    assert json_of(client.invoke("heir::process"))["env"]["CANARY"] == "secret"


@pytest.mark.parametrize("ending", ["end of input", signal.SIGTERM, signal.SIGINT])
def test_owed_answers_are_written_and_then_nothing_is_left(home, ending):
    home.configure({"mock": behind_a_launcher(home), "starting": home.mock("starting", delay=600, stubborn=True)})
    client = home.start()
    server = pid_of(client)
    short = client.begin_invoke("mock::sleep", seconds=0.5)
    endless = client.begin_invoke("mock::sleep", seconds=600)
    unsent = client.begin_invoke("starting::echo")
    eventually(lambda: len(home.journal(method="tools/call")) == 3 and home.journal("starting", "start"))
    client.process.stdin.close() if ending == "end of input" else client.process.send_signal(ending)
    assert client.process.wait(PATIENCE) == 0
    assert text_of(client.reply(short)["result"]) == "slept"
    assert error_of(client.reply(endless)["result"])["code"] == "OUTCOME_UNKNOWN"
    assert error_of(client.reply(unsent)["result"])["code"] == "SERVER_UNAVAILABLE"
    eventually(lambda: not (alive(server) or alive(home.journal("starting", "start")[0]["pid"])), seconds=2)


def test_nothing_survives_kill_9(home):
    home.configure({"mock": behind_a_launcher(home), "other": home.mock("other", stubborn=True)})
    client = home.start()
    servers = [pid_of(client), pid_of(client, "other")]
    launcher = os.getpgid(servers[0])
    client.process.kill()
    eventually(lambda: not any(map(alive, [*servers, launcher])))


def resident_mb(pid):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


def test_a_client_that_stops_reading_slows_its_servers_and_loses_nothing(home):
    home.configure()
    with subprocess.Popen(
        [*home.argv, home.config], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=home.env
    ) as gateway:
        blob = {"name": "execute_tool", "arguments": {"server": "mock", "tool": "blob", "args": {"size": 2_000_000}}}
        requests = [{"id": 0, "method": "initialize"}] + [
            {"id": n + 1, "method": "tools/call", "params": blob} for n in range(150)
        ]
        gateway.stdin.write("".join(json.dumps({"jsonrpc": "2.0", **request}) + "\n" for request in requests).encode())
        gateway.stdin.flush()
        eventually(lambda: len(home.journal(method="tools/call")) > 8)
        time.sleep(1.5)
        assert len(home.journal(method="tools/call")) < 30
        assert resident_mb(gateway.pid) < 150
        assert [json.loads(gateway.stdout.readline())["id"] for _ in requests] == list(range(151))


def test_a_server_that_stops_reading_gets_no_more_than_a_backlog(home):
    home.configure({"mock": home.mock(), "other": home.mock("other")}, limits={"message_mb": 1})
    client = home.start()
    os.kill(server := pid_of(client), signal.SIGSTOP)
    ids = [client.begin_invoke("mock::echo", message="x" * 400_000) for _ in range(20)]
    assert error_of(client.reply(ids[-1])["result"])["code"] == "LIMIT_EXCEEDED"
    assert text_of(client.invoke("other::echo", message="hi")) == "hi"
    os.kill(server, signal.SIGCONT)
    assert len(text_of(client.reply(ids[0])["result"])) == 400_000
    eventually(lambda: not client.invoke("mock::echo").get("isError"))


def test_a_flood_of_lines_does_not_hold_up_other_servers(home):
    home.configure({"mock": home.mock(), "other": home.mock("other")})
    client = home.start()
    client.invoke("mock::echo"), client.invoke("other::echo")
    flood, between = client.begin_invoke("mock::flood", line="{", times=200_000), 0
    while not client.answered(flood):
        between += text_of(client.invoke("other::echo", message="hi")) == "hi"
    assert text_of(client.reply(flood)["result"]) == "flooded"
    assert between > 60  # the flood is a few reads, so taking each read whole lets through only a few calls


def test_a_server_that_asks_and_never_reads_the_answers_fills_no_memory(home):
    home.configure(limits={"message_mb": 1})
    client = home.start()
    ping = json.dumps({"jsonrpc": "2.0", "id": "N" + "p" * 5000, "method": "ping"})
    client.begin_invoke("mock::flood", line=ping, times=30_000)
    eventually(lambda: home.journal(method="flooded"))
    assert resident_mb(client.process.pid) < 100


def test_a_server_has_only_so_many_questions_open(home):
    home.configure(limits={"calls_in_flight": 5})
    client = home.start(capabilities={"roots": {}})
    client.answers["roots/list"] = lambda params: eventually(lambda: home.journal(method="tools/call")[1:]) and {}
    client.invoke("mock::flood", line='{"jsonrpc":"2.0","id":"fN","method":"roots/list"}', times=20)
    eventually(lambda: sum("error" in event for event in home.journal()) == 15)
    client.invoke("mock::echo")
    assert len(client.questions) == 5
    eventually(lambda: sum("result" in event for event in home.journal()) == 5)
