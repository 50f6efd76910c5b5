"""Starting a server forks, and Python then runs the hooks that libraries have registered, before and after.

If another thread imports such a library in between, only its second hook runs, and fails. That takes luck to see, so
these tests look for its cause.
"""

import pytest
from harness import text_of
from job_harness import finish, head_of, submit
from remote_harness import Protected

WATCH = """
import os, sys, threading

def register_at_fork(register=os.register_at_fork, **hooks):
    if "before" in hooks:
        print(hooks["before"].__module__, "in", threading.current_thread().name, file=sys.stderr, flush=True)
    register(**hooks)

os.register_at_fork = register_at_fork
"""


@pytest.fixture
def watched(home):
    """An environment in which Python says which thread registers each pair of hooks."""
    (home.path / "sitecustomize.py").write_text(WATCH)
    return {"PYTHONPATH": str(home.path)}


def threads(client):
    assert client.close() == 0
    return {line.rpartition(" in ")[2] for line in client.stderr.splitlines()}


def test_a_job_registers_no_fork_hook_from_a_thread(home, watched, store):
    home.configure(jobs={"store": store})
    client = home.start(env=watched)
    assert head_of(finish(client, submit(client, "mock::echo")))["status"] == "completed"
    assert threads(client) == {"MainThread"}, client.stderr


def test_a_login_registers_no_fork_hook_from_a_thread(home, watched):
    with Protected() as web:
        web.clients["robot"] = {"secret": "canary-secret"}
        oauth = {"grant": "client_credentials", "client_id": "robot", "client_secret": "canary-secret"}
        home.configure({"far": {"url": web.url, "oauth": oauth}})
        client = home.start(env=watched)
        assert text_of(client.invoke("far::echo")) == "robot"
        assert threads(client) == {"MainThread"}, client.stderr
