import os
import shlex
import subprocess
import sys

import pytest
from filelock import FileLock

pytest.register_assert_rewrite("harness")

from harness import LEGACY, MODERN, ROOT, Home  # noqa: E402


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """One folder for all workers of a test run."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def pyz(run_folder):
    path = run_folder / "mcpgw.pyz"
    with FileLock(run_folder / "build.lock"):
        if not path.exists():
            subprocess.run([sys.executable, ROOT / "build_zipapp.py", "--output", path], check=True)
    return path


@pytest.fixture(scope="session")
def mcpgw(request):
    """The command under test. MCPGW_TEST_COMMAND names another, such as an installed `mcpgw`."""
    named = os.environ.get("MCPGW_TEST_COMMAND")
    return shlex.split(named) if named else [sys.executable, str(request.getfixturevalue("pyz"))]


@pytest.fixture
def home(tmp_path, mcpgw, run_folder):
    home = Home(tmp_path, mcpgw, run_folder / "cache")
    yield home
    home.close()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """For loading configs in this process. It shares its home and state folders with `home`."""
    from configs import Machine

    machine = Machine(tmp_path)
    monkeypatch.chdir(machine.cwd)
    monkeypatch.setenv("MCPGW_STATE", str(tmp_path / "state"))
    return machine


@pytest.fixture
def redis_server(request, home, run_folder):
    """A Redis of this test's own, or the program named. From here on, `home` runs a build with the `redis` extra."""
    from job_harness import RedisServer

    if "MCPGW_TEST_COMMAND" not in os.environ:
        path = run_folder / "mcpgw-redis.pyz"
        with FileLock(run_folder / "build.lock"):
            if not path.exists():
                build = [sys.executable, ROOT / "build_zipapp.py", "--extra", "redis", "--output", path]
                subprocess.run(build, check=True)
        home.argv = [sys.executable, str(path)]
    server = RedisServer(home.path, getattr(request, "param", "redis-server"))
    yield server
    server.stop()


@pytest.fixture(params=["sqlite", "redis"])
def store(request):
    """A value for `jobs.store`."""
    return request.getfixturevalue("redis_server").url if request.param == "redis" else "sqlite"


@pytest.fixture(params=[LEGACY, MODERN])
def era(request):
    """The client's protocol revision."""
    return request.param


@pytest.fixture(params=["legacy", "modern"])
def server_era(request):
    return request.param
