"""Job stores in trouble: kills, full disks, damage, stalls and wrong addresses."""

import os
import random
import resource
import shutil
import signal
import sqlite3
import sys
import threading
import time
from contextlib import closing, nullcontext, suppress

import pytest
from filelock import FileLock
from harness import error_of, eventually, text_of
from job_harness import ask, calls, finish, head_of, occupy, status, submit

KILLS = int(os.environ.get("MCPGW_TEST_KILLS", "8"))


def database(home):
    return closing(sqlite3.connect(home.path / "state/jobs/jobs.db", isolation_level=None))


def refusal(client):
    return error_of(client.call("gateway_invoke_async", id="mock::echo"))["message"]


@pytest.mark.timeout(60 + 5 * KILLS)
def test_kills_at_random_moments_lose_no_result_that_was_reported(home, store):
    home.configure(jobs={"store": store}, results={"max_chars": 300_000})
    chance, accepted, reported = random.Random(5), {}, set()

    def call(client, tool, **arguments):
        id = client.begin("tools/call", {"name": tool, "arguments": arguments})
        while not client.answered(id):
            if client.process.poll() is not None:
                raise BrokenPipeError
            threading.Event().wait(0.001)
        return head_of(client.reply(id)["result"])

    def work(client, message):
        jobs = []
        for n in range(4):
            text = f"{message}.{n} ".ljust(chance.choice([0, 5000, 200_000]))
            jobs.append(call(client, "gateway_invoke_async", id="mock::echo", args={"message": text})["jobId"])
            accepted[jobs[-1]] = text
        for job in jobs:
            assert call(client, "gateway_invoke_status", jobId=job, waitMs=60_000)["status"] == "completed"
            reported.add(job)

    for kill in range(KILLS):
        client = home.start()
        if kill % 4:  # the others may die while they open the store
            work(client, kill)
        threading.Timer(chance.uniform(0, 0.2), client.process.kill).start()
        with suppress(BrokenPipeError):
            for round in range(10**6):
                work(client, f"{kill}.{round}")
        client.close()

    client = home.start()
    assert reported
    for job, text in accepted.items():
        result = ask(client, job)
        if job in reported or head_of(result)["status"] != "interrupted":
            assert result["content"][1]["text"] == text
    ran = [call["message"] for call in calls(home) if "message" in call]
    assert len(ran) == len(set(ran))
    if store == "sqlite":
        with database(home) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_gateways_that_start_together_share_one_new_store(home):
    clients = [home.start() for _ in range(4)]
    params = {"name": "gateway_invoke_async", "arguments": {"id": "mock::echo", "args": {"message": "hi"}}}
    asked = [(client, client.begin("tools/call", params)) for client in clients for _ in range(10)]
    jobs = [head_of(client.reply(id)["result"])["jobId"] for client, id in asked]
    assert {finish(clients[0], job)["content"][1]["text"] for job in jobs} == {"hi"}
    assert {path.stat().st_mode & 0o777 for path in (home.path / "state/jobs").iterdir()} == {0o600}


def test_jobs_that_nobody_asks_about_expire_too(home):
    home.configure(jobs={"keep_ms": 1})
    first = home.start()
    occupy(home, first)
    first.process.kill()
    first.process.wait()
    ask(home.start(), "job_" + "0" * 32)
    with database(home) as db:
        eventually(lambda: db.execute("SELECT expires FROM jobs").fetchall() != [(None,)])
    assert [path.name for path in (home.path / "state/jobs").glob("*.lock")] in ([], ["store.lock"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_on_a_full_disk_a_result_is_held_until_there_is_room(home):
    client = home.start()
    finish(client, submit(client, "mock::echo"))
    unlimited = resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, (500_000, unlimited[1]))
    job = submit(client, "mock::blob", {"size": 1_000_000})
    assert "disk" in eventually(lambda: head_of(ask(client, job)).get("warning"))
    assert status(client, job) == "running"
    resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, (1000, unlimited[1]))
    assert "disk" in refusal(client)
    assert text_of(client.invoke("mock::echo", message="works")) == "works"
    resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, unlimited)
    assert len(finish(client, job)["content"][1]["text"]) == 1_000_000


@pytest.mark.parametrize("spared", [0, 200], ids=["header", "pages"])
def test_a_damaged_store_is_named_and_left_alone_until_it_is_moved(home, spared):
    first = home.start()
    finish(first, submit(first, "mock::echo"))
    first.close()
    path = home.path / "state/jobs/jobs.db"
    path.write_bytes(damaged := path.read_bytes()[:spared] + random.Random(1).randbytes(path.stat().st_size - spared))
    client = home.start()
    assert f"{path.parent} cannot be used: it is damaged" in refusal(client)
    assert path.read_bytes() == damaged
    path.parent.rename(home.path / "damaged")
    assert head_of(finish(client, submit(client, "mock::echo")))["status"] == "completed"


def test_a_store_that_is_deleted_under_a_running_job_is_made_again(home):
    runner = home.start()
    job = submit(runner, "mock::sleep", {"seconds": 600})
    eventually(lambda: calls(home))
    (home.path / "state/jobs").rename(home.path / "gone")
    shutil.rmtree(home.path / "gone")
    other = home.start()
    assert eventually(lambda: head_of(ask(other, job)).get("status")) == "running"


def test_a_store_of_a_newer_format_is_refused(home, store, request):
    home.configure(jobs={"store": store})
    first = home.start()
    finish(first, submit(first, "mock::echo"))
    first.close()
    if store == "sqlite":
        with database(home) as db:
            db.execute("PRAGMA user_version = 2")
    else:
        assert request.getfixturevalue("redis_server").client.set("mcpgw:format", 2, get=True) == b"1"
    assert "a newer mcpgw wrote it" in refusal(home.start())


def test_a_store_that_hangs_delays_neither_other_calls_nor_the_exit(home, store, request):
    home.configure(jobs={"store": store})
    client = home.start()
    occupy(home, client)
    with database(home) if store == "sqlite" else nullcontext() as db:
        if db:
            db.execute("BEGIN IMMEDIATE")
        else:
            request.getfixturevalue("redis_server").process.send_signal(signal.SIGSTOP)
        params = {"name": "gateway_invoke_async", "arguments": {"id": "mock::echo"}}
        stalled = [client.begin("tools/call", params) for _ in range(20)]
        assert text_of(client.invoke("mock::echo", message="works")) == "works"
        assert not any(map(client.answered, stalled))
        assert {error_of(client.reply(id)["result"])["code"] for id in stalled} == {"SERVER_UNAVAILABLE"}
        assert client.close() == 0


def test_jobs_outlast_a_restart_of_redis(home, redis_server):
    home.configure(jobs={"store": redis_server.url})
    runner, other = home.start(), home.start()
    long, short = occupy(home, runner), submit(runner, "mock::sleep", {"seconds": 1.5})
    eventually(lambda: len(calls(home)) == 2)
    redis_server.stop()
    assert f"127.0.0.1:{redis_server.port}" in refusal(other)
    eventually(lambda: head_of(ask(runner, short)).get("warning"))
    redis_server.start()
    assert status(other, long) == "running"
    assert finish(other, short)["content"][1]["text"] == "slept"


def test_a_redis_without_memory_refuses_new_jobs(home, redis_server):
    home.configure(jobs={"store": redis_server.url})
    client = home.start()
    finish(client, job := submit(client, "mock::echo"))
    redis_server.client.config_set("maxmemory", 1)
    assert "maxmemory" in refusal(client)
    assert status(client, job) == "completed"


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("redis://:canary@{}/0", "invalid username-password"),
        ("redis://user:[canary]@{}/0", "percent-encoded"),
        ("redis://user:canary@{}x/0", "must look like"),
        ("redis://{}/0?password=canary&nonsense=1", "nonsense"),
    ],
)
def test_a_wrong_address_is_explained_without_its_password(home, redis_server, address, cause):
    home.configure(jobs={"store": address.format(f"127.0.0.1:{redis_server.port}")}, results={"max_chars": 1})
    client = home.start("--debug")
    assert text_of(client.invoke("mock::echo", message="whole")) == "whole"
    message = refusal(client)
    assert cause in message and "canary" not in message + client.stderr + home.run("check", "--json").stdout


@pytest.mark.parametrize("password", ["canary/canary", "1#canary"])
def test_a_password_that_would_be_cut_short_is_a_config_error(home, password):
    home.configure(jobs={"store": f"redis://user:{password}@127.0.0.1/0"})
    checked = home.run("check", "--json")
    assert checked.returncode == 2 and "percent-encoded" in checked.stdout + checked.stderr
    assert "canary" not in checked.stdout + checked.stderr


def test_a_missing_extra_says_how_to_get_it(home, pyz):
    home.argv = [sys.executable, str(pyz)]
    home.configure(jobs={"store": f"unix://{home.path}/redis.sock"})
    assert "--extra redis" in refusal(home.start())


def test_a_gateway_takes_its_lock_only_while_no_other_is_deleting_unheld_ones(home):
    client = home.start()
    assert error_of(ask(client, "job_" + "0" * 32))["code"] == "JOB_NOT_FOUND"  # the store is open
    folder = home.path / "state/jobs"
    with FileLock(folder / "store.lock"):
        id = client.begin("tools/call", {"name": "gateway_invoke_async", "arguments": {"id": "mock::echo"}})
        time.sleep(0.5)
        assert [path.name for path in folder.glob("*.lock")] == ["store.lock"]
    assert head_of(finish(client, head_of(client.reply(id)["result"])["jobId"]))["status"] == "completed"
