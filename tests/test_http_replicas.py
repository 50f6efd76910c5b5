"""Two replicas behind real nginx, with `deploy/nginx.conf`, that share jobs through a real Redis or Valkey."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from harness import LEGACY, MODERN, PATIENCE, ROOT, eventually, text_of
from http_harness import Endpoint, HttpGateway, free_port
from job_harness import finish, occupy, status, submit
from provision import program


@pytest.fixture
def cluster(home, redis_server):
    """nginx, the replica that it gives this test's clients to, and the other one."""
    home.configure(jobs={"store": redis_server.url})
    replicas = [HttpGateway(home, env={"MCPGW_STATE": str(home.path / f"state{n}")}) for n in (1, 2)]
    front = Endpoint(free_port())
    site = (ROOT / "deploy/nginx.conf").read_text().replace("listen 3000", f"listen 127.0.0.1:{front.port}")
    for number, replica in enumerate(replicas, 1):
        site = site.replace(f"gateway-{number}:3000", f"127.0.0.1:{replica.port}")
    folders = "".join(f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi"))
    alone = "daemon off; master_process off; user root root; pid nginx.pid;"  # only root heeds `user`
    main = f"{alone} events {{}} http {{ access_log off; {folders}\n{site} }}"
    (home.path / "nginx.conf").write_text(main)
    nginx = subprocess.Popen([program("nginx"), "-p", home.path, "-c", "nginx.conf", "-e", "stderr"])

    def answers():
        with suppress(ConnectionRefusedError):
            return front.fetch("GET", "/ready").status == 200

    try:
        eventually(answers)
        front.client(listen=False)
        replicas.sort(key=lambda replica: b"mcpgw_http_sessions 0" in replica.fetch("GET", "/metrics").body)
        yield front, *replicas
    finally:
        front.close()
        nginx.kill()
        nginx.wait()


@pytest.mark.parametrize("redis_server", ["redis-server", "valkey-server"], indirect=True)
def test_any_replica_answers_for_a_job_and_one_may_die(home, cluster):
    front, chosen, other = cluster
    older, modern, elsewhere = front.client(LEGACY), front.client(MODERN), other.client(MODERN)
    done = submit(older, "mock::echo", {"message": "kept"})
    assert finish(elsewhere, done)["content"][1]["text"] == "kept"

    cancelled = occupy(home, older)
    assert status(elsewhere, cancelled, cancel=True) == "cancelled"
    eventually(lambda: home.journal(method="notifications/cancelled"))

    running = occupy(home, modern)
    modern.begin_invoke("mock::sleep", meta={"progressToken": 1}, seconds=600, every=0.05)
    eventually(lambda: modern.heard("notifications/progress"))  # nginx does not hold a stream back
    calls = len(home.journal(method="tools/call"))
    chosen.process.kill()
    chosen.process.wait()

    assert finish(modern, done)["content"][1]["text"] == "kept"
    assert status(modern, running, waitMs=PATIENCE * 900) == "interrupted"
    assert len(home.journal(method="tools/call")) == calls  # nothing was run again
    assert "send initialize again" in older.request("ping")["error"]["message"]
    assert text_of(front.client(LEGACY).invoke("mock::echo", message="goes on")) == "goes on"


def test_a_replica_that_is_stopped_under_load_loses_no_call(home, cluster):
    front, chosen, _ = cluster

    def work(number):
        client, count = front.client(MODERN), 0
        while count < 5 or chosen.process.poll() is None:
            assert text_of(client.invoke("mock::sleep", seconds=0.02, message=f"{number}")) == f"{number}"
            count += 1
        return count

    with ThreadPoolExecutor(8) as pool:
        counts = pool.map(work, range(8))
        try:
            eventually(lambda: len(home.journal(method="tools/call")) > 40)
        finally:
            chosen.process.send_signal(signal.SIGTERM)
        assert sum(counts) == len(home.journal(method="tools/call"))
    assert chosen.process.returncode == 0
