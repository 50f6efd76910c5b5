"""How the file unpacks itself and starts, in places that are not kind to it."""

import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import provision
import pytest
from harness import Home, eventually, text_of
from shipping import assert_does_the_job, output, run

from mcpgw import __version__
from tools.wheels import THIS_PYTHON

VERSION = f"mcpgw {__version__}\n"


@pytest.fixture
def cache(tmp_path):
    yield tmp_path / "cache"
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)  # pytest would keep 100 MB for each test


def start(pyz, **variables):
    assert output(sys.executable, pyz, "--version", env={name: str(it) for name, it in variables.items()}) == VERSION


def unpacked(cache, pattern="*"):
    return sorted(path for path in cache.glob(f"unpacked/{pattern}") if path.is_dir())


def with_other_code(pyz, path):
    """As a later release with the same dependencies would be."""
    with zipfile.ZipFile(pyz) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, data.replace(b"code-", f"code-{path.stem}".encode()) if name == "ids" else data)
    return path


def test_runs_as_a_program_through_a_link_from_a_read_only_folder(pyz, tmp_path):
    shelf = tmp_path / "a shelf é"
    shelf.mkdir()
    (tmp_path / "mcpgw").symlink_to(shutil.copy(pyz, shelf))
    shelf.chmod(0o555)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
    assert_does_the_job([tmp_path / "mcpgw"], tmp_path / "user", {"PATH": path})
    assert os.listdir(shelf) == [pyz.name]


def test_pythonpath_stands_in_for_nothing(pyz, tmp_path):
    hostile = tmp_path / "hostile"
    hostile.mkdir()
    for name in ("argparse", "fcntl", "folders", "jinja2", "json", "mcpgw", "msgspec", "shutil", "yaml", "zipfile"):
        (hostile / f"{name}.py").write_text("raise SystemExit('shadowed')")
    assert_does_the_job([sys.executable, pyz], tmp_path / "user", {"PYTHONPATH": str(hostile)})


def test_servers_inherit_no_variable_and_no_open_file_from_the_bootstrap(home):
    seen = home.path / "seen"
    script = "import json, os, sys; json.dump([dict(os.environ), os.listdir('/dev/fd')], open(sys.argv[1], 'w'))"
    home.configure({"spy": {"command": [sys.executable, "-c", script, str(seen)], "inherit_env": True}})
    given = {"LC_ALL": "C.UTF-8", "PYTHONPATH": "/somewhere", "PYTHONDONTWRITEBYTECODE": "1"}
    home.run("call", "spy::tool", env=given)
    environment, files = json.loads(seen.read_text())
    assert {name: value for name, value in environment.items() if name != "MCPGW_PARENTS"} == home.env | given
    assert sorted(files) == ["0", "1", "2", "3"]  # the fourth is the listing's own


@pytest.mark.parametrize("home", ["", "/dev/null"])
def test_without_a_usable_home_it_unpacks_into_a_private_temporary_folder(pyz, cache, home):
    cache.mkdir()
    start(pyz, HOME=home, TMPDIR=cache)
    [folder] = cache.iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700 and len(unpacked(folder)) == 2


def test_a_cache_that_another_user_could_change_is_passed_over(pyz, cache):
    (cache / "home").mkdir(parents=True)
    modes = {"open": 0o777, "group": 0o770, "sticky": 0o1777}
    for name, mode in modes.items():
        (cache / name).mkdir()
        (cache / name).chmod(mode)
    unsafe = [*modes, "open/below"]
    if os.geteuid() == 0:
        (cache / "theirs").mkdir(0o700)
        os.chown(cache / "theirs", 4242, 4242)
        unsafe += ["theirs", "theirs/below"]
    for name in unsafe:
        start(pyz, MCPGW_CACHE=cache / name, XDG_CACHE_HOME=cache / "home")
        assert not list((cache / name).glob("*")), name
    assert len(unpacked(cache / "home/mcpgw")) == 2


def test_eight_first_starts_at_once_share_one_copy_and_its_bytecode(pyz, cache):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: start(pyz, MCPGW_CACHE=cache, PYTHONDONTWRITEBYTECODE=1), range(8)))
    code, wheels = unpacked(cache)
    assert list(code.glob("mcpgw/cli/__pycache__/*.pyc")) and list(wheels.glob("msgspec/__pycache__/*.pyc"))


def test_the_first_call_to_a_server_compiles_nothing(pyz, cache, tmp_path):
    with closing(Home(tmp_path, [sys.executable, str(pyz)], cache)) as home:
        home.configure()
        client = home.start()
        client.request("tools/list")
        compiled = set(cache.rglob("*.pyc"))
        assert text_of(client.invoke("mock::echo", message="hi")) == "hi"
        assert set(cache.rglob("*.pyc")) == compiled


def test_a_killed_unpack_is_cleared_away_and_done_again(pyz, cache):
    with subprocess.Popen([sys.executable, pyz, "--version"], env={"MCPGW_CACHE": str(cache)}) as process:
        eventually(lambda: unpacked(cache, "*.draft/anyio") or process.poll() is not None)
        process.kill()
    start(pyz, MCPGW_CACHE=cache)
    assert [folder.name.partition("-")[0] for folder in unpacked(cache)] == ["code", "wheels"]


def test_an_old_version_is_pruned_unless_it_is_recent_or_running(pyz, cache, tmp_path):
    def versions():
        return {folder.name[len("code-") : -16] for folder in unpacked(cache, "code-*")}

    files = {name: with_other_code(pyz, tmp_path / f"{name}.pyz") for name in ("running", "old", "recent", "new")}
    home = Home(tmp_path, [sys.executable, str(files["running"])], cache)
    try:
        client = home.start()
        start(files["old"], MCPGW_CACHE=cache)
        start(files["recent"], MCPGW_CACHE=cache)
        for folder in unpacked(cache, "code-running*") + unpacked(cache, "code-old*"):
            os.utime(folder / ".used", (time.time() - 8 * 24 * 3600,) * 2)
        start(files["new"], MCPGW_CACHE=cache)
        assert versions() == {"running", "recent", "new"}
        assert "gateway_search" in client.tools()
    finally:
        home.close()
    start(files["old"], MCPGW_CACHE=cache)
    assert versions() == {"old", "recent", "new"}
    assert len(unpacked(cache, "wheels-*")) == 1


def test_the_wrong_python_gets_one_line(pyz, cache):
    other = "3.12" if THIS_PYTHON != "3.12" else "3.11"
    done = run(provision.python(other), pyz, env={"MCPGW_CACHE": str(cache)})
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and not done.stdout
    assert f"is for Python {THIS_PYTHON}" in line and f"not Python {other}" in line and "build_zipapp.py" in line


@pytest.mark.parametrize("offset", [-45, 0])  # in a member's header, and in its compressed bytes
def test_a_damaged_file_gets_one_line_and_leaves_no_wheels(pyz, cache, tmp_path, offset):
    data = bytearray(pyz.read_bytes())
    name = b"msgspec/json.py"
    at = data.index(name) + len(name) + offset
    data[at : at + 8] = b"\xff" * 8
    (tmp_path / "damaged.pyz").write_bytes(data)
    done = run(sys.executable, tmp_path / "damaged.pyz", "--version", env={"MCPGW_CACHE": str(cache)})
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "damaged" in line
    assert unpacked(cache) == unpacked(cache, "code-*")
