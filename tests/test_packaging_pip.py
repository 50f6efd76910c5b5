"""Installing with pip. The pinned wheels stand in for the index, so that a new release elsewhere breaks no test."""

import os
import sys
import venv

import provision
import pytest
from shipping import TIME_LIMIT, assert_does_the_job, copy_checkout, output

from tools import wheels

pytestmark = pytest.mark.timeout(TIME_LIMIT)


def pip(*arguments):
    wheels.download(wheels.pinned(wheels.this_platform(), wheels.THIS_PYTHON, ["core", "dev"]), wheels.THIS_PYTHON)
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels.CACHE.as_uri(), "PIP_NO_CACHE_DIR": "1"}
    output(sys._base_executable, "-m", "pip", *arguments, env=os.environ | offline)


def assert_installs(what, folder):
    venv.create(folder / "venv", symlinks=True)
    pip("--python", folder / "venv", "install", "--no-compile", what)
    assert_does_the_job([folder / "venv/bin/mcpgw"], folder / "user")


def test_a_wheel_that_is_built_here(tmp_path):
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, copy_checkout(tmp_path / "source"))
    [wheel] = tmp_path.glob("mcpgw-*-py3-none-any.whl")
    assert_installs(wheel, tmp_path)


def test_a_git_url(tmp_path):
    source = copy_checkout(tmp_path / "source")
    git = [provision.program("git"), "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "--message=all"]):
        output(*git, *words, env={"HOME": str(tmp_path)})
    assert_installs(f"git+{source.as_uri()}", tmp_path)
