"""What the tests of every way to install mcpgw share."""

import json
import shutil
import subprocess
import sys

import provision
from harness import ROOT, Home

TIME_LIMIT = 900  # seconds, for a test that downloads or compiles every dependency


def copy_checkout(folder):
    """The project as it is now, less what git ignores."""
    ignored = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split()]
    return shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".git", *ignored))


def run(*command, **options):
    """The finished process, whatever its exit code."""
    return subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)


def output(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(path, *flags, source=ROOT, python=sys.executable, **options):
    output(python, source / "build_zipapp.py", "--output", path, *flags, **options)
    return path


def assert_does_the_job(command, folder, env=None):
    """From a folder of its own, `command` searches and calls a real server, and renders AGENTS.md."""
    folder.mkdir()
    home = Home(folder, list(map(str, command)), folder / "cache")
    home.configure({"clocks": {"command": provision.python_server("time")}})

    def said(*words):
        done = home.run(*words, env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert json.loads(said("search", "convert time", "--json"))["results"][0]["id"] == "clocks::convert_time"
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "T21:00:00+09:00" in said("call", "clocks::convert_time", json.dumps(noon))
    assert "clocks" in said("render-agents-md")
    shutil.rmtree(folder / "cache")  # pytest would keep the unpacked wheels
