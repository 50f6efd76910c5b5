"""Background jobs. A test that takes `store` runs against SQLite and against Redis."""

import json
import re
import signal
import time

import pytest
from harness import error_of, eventually, text_of
from job_harness import ask, calls, finish, head_of, occupy, status, submit

ANYTHING = {"allow": {"servers": ["*"]}}
BLOCKS = (
    '{"type":"text","text":"half \\ud83d","annotations":{"priority":1.10}},'
    '{"type":"image","data":"AAAA","mimeType":"image/png"},{"type":"audio","data":"AAAA","mimeType":"audio/wav"}'
)
REST = '"structuredContent":{"n":9007199254740993,"x":1.10},"isError":true,"unknown":[1e400]'


def test_a_result_follows_its_status_unchanged_even_after_a_restart(home, store, era):
    home.configure(jobs={"store": store})
    first = home.start(era=era)
    job = submit(first, "mock::raw", {"result": f'{{"content":[{BLOCKS}],{REST}}}'})
    assert re.fullmatch("job_[0-9a-f]{32}", job)
    assert head_of(finish(first, job)) == {"jobId": job, "status": "completed"}
    first.process.kill()
    line = home.start(era=era).request("tools/call", {"name": "gateway.invoke_status", "arguments": {"jobId": job}})
    assert f",{BLOCKS}],{REST}".encode() in line["line"]


def test_an_old_client_gets_blocks_that_it_knows(home, server_era):
    home.configure({"mock": home.mock(era=server_era)})
    client = home.start(era="2024-11-05")
    result = finish(client, submit(client, "mock::raw", {"result": f'{{"content":[{BLOCKS}]}}'}))
    assert [block["type"] for block in result["content"]] == ["text", "text", "image", "text"]


@pytest.mark.parametrize(("result", "texts"), [("{}", []), ('{"content":null}', []), ('{"content":"hi"}', ['"hi"'])])
def test_a_result_without_a_list_of_blocks_is_kept(home, result, texts):
    client = home.start()
    blocks = finish(client, submit(client, "mock::raw", {"result": result}))["content"]
    assert [block["text"] for block in blocks[1:]] == texts


def test_higher_priority_runs_first_and_then_the_oldest(home, store):
    home.configure(jobs={"store": store, "concurrency": 1})
    client = home.start()
    blocker = occupy(home, client)
    priorities = {"a": 0, "b": 5, "c": -1, "d": 5, "e": None}
    jobs = [submit(client, "mock::echo", {"message": name}, priority=rank) for name, rank in priorities.items()]
    assert [status(client, job) for job in jobs] == ["queued"] * 5
    assert status(client, blocker, cancel=True) == "cancelled"
    finish(client, jobs[2])
    assert "".join(call["message"] for call in calls(home)[1:]) == "bdaec"


def test_three_run_at_once_until_a_reload_allows_more(home):
    client = home.start()
    jobs = [*(occupy(home, client) for _ in range(3)), submit(client, "mock::sleep", {"seconds": 600})]
    assert [status(client, job, waitMs=50) for job in jobs] == ["running"] * 3 + ["queued"]
    home.configure(jobs={"concurrency": 4})
    eventually(lambda: status(client, jobs[3]) == "running")


def test_another_gateway_sees_progress_waits_and_cancels(home, store):
    home.configure(jobs={"store": store, "concurrency": 1})
    runner, other = home.start(), home.start()
    running = occupy(home, runner)
    doomed, last = (submit(runner, "mock::echo", {"message": name}) for name in ("doomed", "last"))
    for client in (runner, other):
        assert eventually(lambda: head_of(ask(client, running)).get("progress"))["total"] == 600  # noqa: B023
    waiting = other.begin("tools/call", {"name": "gateway_invoke_status", "arguments": {"jobId": last, "waitMs": 1e6}})
    assert [status(other, job, cancel=True) for job in (doomed, running)] == ["cancelled"] * 2
    assert other.reply(waiting)["result"]["content"][1]["text"] == "last"
    assert [status(runner, job) for job in (doomed, running)] == ["cancelled"] * 2
    assert calls(home)[1:] == [{"message": "last"}]
    assert len(home.journal(method="notifications/cancelled")) == 1
    assert [status(client, last, cancel=True) for client in (runner, other)] == ["completed"] * 2


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_the_jobs_of_a_gateway_that_has_ended_are_interrupted_and_never_run_again(home, store, end):
    home.configure(jobs={"store": store, "concurrency": 1})
    first = home.start()
    jobs = [occupy(home, first), submit(first, "mock::echo", {"message": "never"})]
    getattr(first.process, end)()
    first.process.wait(30)
    second = home.start()
    assert [status(second, job) for job in jobs] == ["interrupted"] * 2
    finish(second, submit(second, "mock::echo", {"message": "later"}))
    assert calls(home)[1:] == [{"message": "later"}]


def test_a_paused_gateway_is_not_taken_for_dead(home, store):
    home.configure(jobs={"store": store})
    runner, other = home.start(), home.start()
    job = submit(runner, "mock::sleep", {"seconds": 600})
    eventually(lambda: calls(home))
    runner.process.send_signal(signal.SIGSTOP)
    try:
        assert status(other, job, waitMs=4000) == "running"
    finally:
        runner.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("id", "args", "options", "code"),
    [
        ("mock::sleep", {"seconds": 600}, {"timeoutMs": 50}, "TIMEOUT"),
        ("mock::crash", {}, {}, "OUTCOME_UNKNOWN"),
        ("mock::fail", {}, {}, "UPSTREAM_ERROR"),
        ("absent::tool", {}, {}, "SERVER_UNAVAILABLE"),
    ],
)
def test_a_failed_job_says_why(home, id, args, options, code):
    home.configure({"mock": home.mock(), "absent": {"command": "no-such-program"}})
    client = home.start()
    result = finish(client, submit(client, id, args, **options))
    assert (head_of(result)["status"], error_of(result)["code"]) == ("failed", code)


def test_a_servers_question_is_not_put_to_whoever_happens_to_be_connected(home):
    client = home.start(capabilities={"roots": {}})
    assert "error" in json.loads(finish(client, submit(client, "mock::ask"))["content"][1]["text"])
    assert not client.questions


def test_what_cannot_run_is_refused_at_once(home):
    tools = ["secret", {"name": "write", "inputSchema": {"type": "object", "required": ["path"]}}]
    rules = {**ANYTHING, "deny": {"tools": {"mock": ["secret"]}}}
    home.configure({"mock": home.mock(tools=tools)}, agents={"default": rules})
    client = home.start()

    def refusal(id, **more):
        return error_of(client.call("gateway_invoke_async", id=id, **more))["code"]

    assert refusal("mock::secret") == "DENIED_BY_POLICY"
    assert refusal("mock::write", args="{") == "INVALID_ARGUMENTS"
    client.invoke("mock::write", path="a")
    assert (refusal("mock::wrote"), refusal("mock::write")) == ("TOOL_NOT_FOUND", "INVALID_ARGUMENTS")
    assert calls(home) == [{"path": "a"}]


def test_new_rules_bind_a_queued_job_and_each_run_is_audited(home):
    home.configure(agents={"a": ANYTHING}, jobs={"concurrency": 1})
    client = home.start()
    blocker, job = occupy(home, client, agent_id="a"), submit(client, "mock::echo", {"message": "x"}, agent_id="a")
    home.configure(agents={"a": {**ANYTHING, "deny": {"tools": {"mock": ["echo"]}}}}, jobs={"concurrency": 1})
    eventually(lambda: client.call("gateway_describe", id="mock::echo", agent_id="a").get("isError"))
    ask(client, blocker, cancel=True, agent_id="a")
    assert error_of(finish(client, job, agent_id="a"))["code"] == "DENIED_BY_POLICY"
    assert len(calls(home)) == 1
    runs = [(line["agent"], line["tool"], line["outcome"]) for line in home.audit() if line["operation"] == "job"]
    assert runs == [("a", "sleep", "cancelled"), ("a", "echo", "DENIED_BY_POLICY")]


def test_a_job_counts_once_against_the_rate_limit(home):
    home.configure(agents={"default": {**ANYTHING, "rate_limit": 2}})
    client = home.start()
    assert [head_of(finish(client, submit(client, "mock::echo")))["status"] for _ in range(2)] == ["completed"] * 2
    assert error_of(client.call("gateway_invoke_async", id="mock::echo"))["code"] == "LIMIT_EXCEEDED"


def test_a_job_belongs_to_its_agent(home, store):
    home.configure(agents={"a": ANYTHING, "b": ANYTHING}, jobs={"store": store})
    unpinned, b = home.start(), home.start("--agent", "b")
    done = submit(unpinned, "mock::echo", agent_id="a")
    finish(unpinned, done, agent_id="a")
    running = occupy(home, unpinned, agent_id="a")
    for job in (done, running, "job_" + "0" * 32, "../\0"):
        for client, claimed in ((unpinned, "b"), (b, None), (b, "a")):
            assert error_of(ask(client, job, agent_id=claimed, cancel=True))["code"] == "JOB_NOT_FOUND"
    assert status(home.start("--agent", "a"), running) == "running"


def test_configs_share_jobs_only_by_naming_the_same_redis(home, store):
    home.configure(jobs={"store": store})
    (copy := home.path / "copy.json").write_bytes(home.config.read_bytes())
    first = home.start()
    finish(first, job := submit(first, "mock::echo"))
    seen = head_of(ask(home.start(config=copy), job))
    assert seen["error"]["code"] == "JOB_NOT_FOUND" if store == "sqlite" else seen["status"] == "completed"


def test_arguments_are_not_stored(home, store):
    home.configure({"mock": home.mock(journal="/dev/null")}, jobs={"store": store})
    client = home.start()
    finish(client, submit(client, "mock::echo", {"message": "kept-result", "password": "canary-argument"}))
    written = b"".join(path.read_bytes() for path in home.path.rglob("*") if path.is_file())
    assert b"kept-result" in written and b"canary-argument" not in written


def test_a_full_queue_refuses_new_jobs_and_keeps_the_old(home):
    home.configure(jobs={"concurrency": 1, "max_queued": 2})
    client = home.start()
    blocker, *queued = occupy(home, client), submit(client, "mock::echo"), submit(client, "mock::echo")
    assert "jobs.max_queued" in error_of(client.call("gateway_invoke_async", id="mock::echo"))["message"]
    ask(client, queued.pop(), cancel=True)
    queued.append(submit(client, "mock::echo"))
    ask(client, blocker, cancel=True)
    assert [head_of(finish(client, job))["status"] for job in queued] == ["completed"] * 2


def test_a_full_store_refuses_new_jobs_and_keeps_the_old(home, store):
    home.configure(jobs={"store": store, "max_store_mb": 1})
    client = home.start()
    finish(client, job := submit(client, "mock::blob", {"size": 2 << 20}))
    refusal = error_of(client.call("gateway_invoke_async", id="mock::echo"))
    assert refusal["code"] == "LIMIT_EXCEEDED" and "jobs.max_store_mb" in refusal["message"]
    assert len(ask(client, job)["content"][1]["text"]) == 2 << 20


def test_a_result_expires_and_makes_room_but_a_running_job_does_not(home, store):
    home.configure(jobs={"store": store, "max_store_mb": 1, "keep_ms": 100})
    client = home.start()
    running, job = occupy(home, client), submit(client, "mock::blob", {"size": 2 << 20})
    assert eventually(lambda: head_of(ask(client, job)).get("error"))["code"] == "JOB_NOT_FOUND"
    time.sleep(0.01)
    assert submit(client, "mock::echo")
    assert status(client, running) == "running"


def test_a_job_outlasts_a_reload_that_changes_the_store(home, redis_server):
    client = home.start()
    job = occupy(home, client)
    home.configure(jobs={"store": redis_server.url})
    eventually(lambda: submit(client, "mock::echo") and redis_server.client.keys("mcpgw:job:*"))
    assert [status(client, job, cancel=True), status(client, job)] == ["cancelled"] * 2


def test_nothing_is_loaded_or_written_until_it_is_needed(home):
    home.configure(results={"max_chars": 100})
    client = home.start(env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert text_of(client.invoke("mock::echo", message="short")) == "short"
    assert "mcpgw.core.operation" in client.stderr and "mcpgw.core.jobs" not in client.stderr
    assert not (home.path / "state/jobs").exists()
