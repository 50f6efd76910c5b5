"""The audit log, and the command that reads it."""

import json
import os
import queue
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta

import pytest
from harness import MODERN, PATIENCE, error_of, eventually, text_of
from http_harness import connect

AGENTS = {"default": {"allow": {"servers": ["*"]}, "deny": {"tools": {"mock": ["blob"]}}}}


def line(**fields):
    entry = {"v": 1, "time": "2027-01-01T12:00:00Z", "agent": "a", "pinned": True, "operation": "gateway_invoke"}
    entry |= {"server": "s", "tool": "t", "decision": "allow", "rule": None, "outcome": "ok", "duration_ms": 1}
    return json.dumps(entry | {"arguments": []} | fields) + "\n"


def read(home, *words, **options):
    done = home.run("audit", "--json", *words, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return [json.loads(each) for each in done.stdout.splitlines()]


@pytest.mark.parametrize("front", ["stdio", "http"])
@pytest.mark.parametrize("tool", ["echo", "blob"])
def test_an_answer_waits_for_its_line(home, front, tool):
    os.mkfifo(log := home.path / "audit.fifo")
    with open(os.open(log, os.O_RDWR | os.O_NONBLOCK), "r+b", 0) as fifo, ThreadPoolExecutor() as pool:
        client = connect(home, front, MODERN, "default", None, agents=AGENTS, audit={"path": str(log)})
        client.invoke("mock::echo", message="hi")
        while fifo.write(b"\n"):  # once it is full, the gateway's next write blocks
            pass
        answer = pool.submit(client.invoke, f"mock::{tool}")
        early = wait([answer], 0.3).done
        written = fifo.read()
        answer.result()
        assert not early
        assert json.loads((written + (fifo.read() or b"")).splitlines()[-1])["tool"] == tool


def test_every_operation_leaves_one_line_before_its_answer(home, era):
    home.configure({"mock": home.mock(prompts=["p"], resources=["x://r"])}, agents=AGENTS)
    client = home.start("--agent", "default", era=era)
    granted, denied = "agents.default.allow.servers[0]", "agents.default.deny.tools.mock[0]"
    steps = [
        (lambda: client.invoke("mock::echo", message="hi"), "gateway_invoke", "echo", "allow", granted, "ok"),
        (lambda: client.call("mock__blob"), "tools/call", "blob", "deny", denied, "DENIED_BY_POLICY"),
        (lambda: client.invoke("mock::fail"), "gateway_invoke", "fail", "allow", granted, "UPSTREAM_ERROR"),
        (lambda: client.search("echo"), "gateway_search", None, "allow", None, "ok"),
        (lambda: client.call("list_servers", agent_id="x"), "list_servers", None, "deny", None, "INVALID_AGENT_ID"),
        (lambda: client.call("execute_tool"), "execute_tool", None, "allow", None, "INVALID_ARGUMENTS"),
        (
            lambda: client.invoke("mock::raw", result='{"isError":true}'),
            "gateway_invoke",
            "raw",
            "allow",
            granted,
            "tool_error",
        ),
    ]
    for count, (step, *expected) in enumerate(steps, 1):
        step()
        lines = home.audit()
        assert len(lines) == count
        assert [lines[-1][key] for key in ("operation", "tool", "decision", "rule", "outcome")] == expected
    first = home.audit()[0]
    assert [first[key] for key in ("v", "agent", "pinned", "server", "arguments")] == [
        1,
        "default",
        True,
        "mock",
        ["message"],
    ]
    assert abs(datetime.now(UTC) - datetime.fromisoformat(first["time"])) < timedelta(minutes=5)
    assert first["duration_ms"] > 0
    assert stat.S_IMODE((home.path / "state/audit.jsonl").stat().st_mode) == 0o600


def test_a_strangers_line_shows_what_it_was_after(home):
    home.configure(agents=AGENTS)
    client = home.start()
    client.call("gateway_invoke", id="mock::blob", agent_id="ghost")
    client.call("execute_tool", server="mock", tool="blob", agent_id="ghost")
    assert [(each["agent"], each["server"], each["tool"]) for each in home.audit()] == [("ghost", "mock", "blob")] * 2


def test_a_cancelled_call_and_one_cut_off_by_the_exit_are_logged(home):
    client = home.start()
    begun = [client.begin_invoke("mock::sleep", seconds=100) for _ in range(2)]
    eventually(lambda: len(home.journal("mock", "tools/call")) == 2)
    client.notify("notifications/cancelled", {"requestId": begun[0]})
    client.close()
    assert [each["tool"] for each in home.audit()] == ["sleep", "sleep"]
    assert home.audit()[0]["outcome"] == "cancelled"


def test_a_caller_cannot_forge_a_line_or_flood_the_log(home):
    client = home.start()
    client.call("gateway_invoke", id='mock::x"}\n{"v":1,\x1b[2J', args={"k" * 100_000: 1}, agent_id="a" * 100_000)
    assert len(home.audit()) == 1
    assert (home.path / "state/audit.jsonl").stat().st_size < 2000
    shown = home.run("audit").stdout
    assert (shown.count("\n"), "\x1b" in shown) == (1, False)


def test_gateways_share_a_log_that_rolls_over_and_lose_nothing(home):
    home.configure(audit={"path": "logs/audit.jsonl", "max_mb": 0.02})
    clients = [home.start() for _ in range(4)]

    def work(number):
        for count in range(250):
            clients[number].invoke("mock::echo", **{f"{number}-{count}": 0})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    names = [entry["arguments"][0] for entry in read(home)]
    assert sorted(names) == sorted(f"{number}-{count}" for number in range(4) for count in range(250))
    sizes = [path.stat().st_size for path in (home.path / "logs").glob("audit.jsonl.2*")]
    assert len(sizes) >= 4
    assert all(0.02 * 2**20 <= size < 0.03 * 2**20 for size in sizes)


def test_keep_files_deletes_only_our_oldest(home):
    home.configure(audit={"path": "audit.log", "max_mb": 0.001, "keep_files": 2})
    (home.path / "audit.log.1").write_text("someone else's")
    client = home.start()
    for count in range(40):
        client.invoke("mock::echo", **{str(count): 0})
    assert len(list(home.path.glob("audit.log.2*"))) == 2
    assert (home.path / "audit.log.1").exists()
    kept = [int(entry["arguments"][0]) for entry in read(home)]
    assert kept == list(range(kept[0], 40))


@pytest.mark.parametrize("by_variable", [False, True])
def test_calls_are_refused_until_a_chosen_path_can_be_written(home, by_variable):
    (home.path / "logs").write_text("a file, where a folder should be")
    home.configure(audit={} if by_variable else {"path": "logs/audit.jsonl"})
    env = {"GATEWAY_AUDIT_LOG": "logs/audit.jsonl"} if by_variable else {}
    client = home.start(env=env)
    error = error_of(client.invoke("mock::echo"))
    assert (error["rule"], "logs" in error["message"]) == ("audit.path", True)
    assert home.journal("mock", "tools/call") == []
    (home.path / "logs").unlink()
    assert text_of(client.invoke("mock::echo", message="hi")) == "hi"
    assert [entry["decision"] for entry in read(home, env=env)] == ["deny", "allow"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_stops_calls(home):
    home.configure(audit={"path": "/dev/full"})
    client = home.start()
    assert "No space" in error_of(client.invoke("mock::echo"))["message"]
    assert home.journal("mock", "tools/call") == []


def test_a_default_log_that_cannot_be_written_is_reported(home):
    (home.path / "state/audit.jsonl").mkdir(parents=True)
    client = home.start()
    assert [text_of(client.invoke("mock::echo", message="hi")) for _ in range(2)] == ["hi", "hi"]
    assert client.stderr.count("the audit log cannot be written") == 1


@pytest.mark.parametrize("mended", [False, True])
def test_waiting_lines_are_written_at_the_exit_or_counted(home, mended):
    (path := home.path / "state/audit.jsonl").mkdir(parents=True)
    client = home.start()
    client.invoke("mock::echo")
    if mended:
        path.rmdir()
    client.close()
    assert len(home.audit()) == 1 if mended else "1 lines of the audit log were lost" in client.stderr


def test_a_full_backlog_costs_no_line_once_the_log_can_be_written(tmp_path, monkeypatch, caplog):
    from mcpgw.config.schema import Audit
    from mcpgw.core import audit
    from mcpgw.core.metrics import Metrics, Series

    monkeypatch.setattr(audit, "_BACKLOG", 5)
    (path := tmp_path / "log").mkdir()
    log = audit.AuditLog(Audit(path=str(path)), Metrics(Series))
    log._write(b"1\n2\n3\n4\n")
    path.rmdir()
    log._write(b"5\n")
    log.close()
    assert (path.read_text(), "2 lines of the audit log were lost" in caplog.text) == ("1\n2\n5\n", True)


def test_a_log_that_is_switched_off_is_not_written(home):
    home.configure(audit={"enabled": False})
    home.start().invoke("mock::echo")
    assert not (home.path / "state/audit.jsonl").exists()
    assert "Nothing has been logged" in home.run("audit").stderr


def test_a_torn_line_costs_only_itself(home):
    home.configure(audit={"path": "log"})
    (home.path / "log").write_text(line() + line(v=2) + line()[:50])
    home.start().invoke("mock::echo")
    done = home.run("audit", "--json")
    assert [json.loads(each)["tool"] for each in done.stdout.splitlines()] == ["t", "echo"]
    assert (done.returncode, "log:2: skipped" in done.stderr, "log:3: skipped" in done.stderr) == (1, True, True)


@pytest.mark.parametrize("odd", [{"time": "2027-01-01T12:00:00"}, {"duration_ms": -5}, {"duration_ms": 1e308}])
def test_an_impossible_value_is_reported(home, odd):
    (home.path / "log").write_text(line(**odd))
    done = home.run("audit", "log", "--stats", "--since", "2020-01-01", config=False)
    assert (done.returncode, done.stderr.count("\n"), next(iter(odd)) in done.stderr) == (1, 1, True)


def test_filters(home):
    now = datetime.now(UTC).isoformat()
    lines = [line(tool="0"), line(tool="1", agent="b", decision="deny"), line(tool="2", server="x", time=now)]
    (home.path / "log").write_bytes(("\ufeff" + "\n".join(lines)).replace("\n", "\r\n").rstrip().encode())
    for words, expected in {
        "": "012",
        "--agent b": "1",
        "--agent [ab] --decision allow --server s": "0",
        "--tool s::*": "01",
        "--tool 2": "2",
        "--since 1h": "2",
        "--until 2027-01-01T12:00:01Z --outcome ok": "01",
        "--operation tools/*": "",
        "-n 2": "12",
    }.items():
        assert "".join(entry["tool"] for entry in read(home, "log", *words.split(), config=False)) == expected, words
    for words in (["log", "--since", "yesterday"], ["absent"], ["."], ["log", "-n", "-1"]):
        assert home.run("audit", *words, config=False).returncode == 2


def test_a_pinned_agent_cannot_slip_past_the_filter_by_declaring_another(home):
    home.configure(agents=AGENTS | {"other": {}})
    home.start("--agent", "default").call("list_servers", agent_id="other")
    assert [len(read(home, "--agent", name)) for name in ("default", "other", "default/other", "x")] == [1, 1, 1, 0]


def test_stats(home):
    lines = [line(duration_ms=ms, outcome="TIMEOUT" if ms > 990 else "ok") for ms in range(1, 1001)]
    lines += [line(agent="b", decision="deny", outcome="DENIED_BY_POLICY"), line(operation="gateway_describe")]
    (home.path / "log").write_text("".join(lines))
    [[calls, described, denied]] = read(home, "log", "--stats", config=False)
    assert [calls[key] for key in ("agent", "tool", "count", "errors", "denied")] == ["a", "s::t", 1000, 10, 0]
    assert [calls[f"p{share}_ms"] for share in (50, 95, 99)] == pytest.approx([500, 950, 990], rel=0.025)
    assert (described["tool"], denied["agent"], denied["denied"]) == ("gateway_describe", "b", 1)
    assert home.run("audit", "log", "--stats", config=False).stdout.splitlines()[1].split()[:3] == ["a", "s::t", "1000"]


def test_stats_of_made_up_names_stay_bounded(home):
    (home.path / "log").write_text("".join(line(tool=str(number)) for number in range(12_000)))
    [rows] = read(home, "log", "--stats", config=False)
    assert (len(rows), sum(row["count"] for row in rows)) == (10_001, 12_000)


def test_follow_keeps_up_with_rollovers(home):
    home.configure(audit={"path": "log", "max_mb": 0.001})
    client, shown = home.start(), queue.SimpleQueue()
    client.invoke("mock::echo", before=0)
    argv = [*home.argv, "audit", "-f", "--json", "-c", home.config]
    with subprocess.Popen(argv, env=home.env, stdout=subprocess.PIPE) as follower:
        try:
            threading.Thread(target=lambda: [shown.put(json.loads(each)) for each in follower.stdout]).start()
            assert shown.get(timeout=PATIENCE)["arguments"] == ["before"]
            for count in range(60):
                client.invoke("mock::echo", **{str(count): 0})
            assert [shown.get(timeout=PATIENCE)["arguments"] for _ in range(60)] == [[str(n)] for n in range(60)]
        finally:
            follower.kill()
            follower.wait()
    assert shown.empty()
