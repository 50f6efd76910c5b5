"""build_zipapp.py, and the pins that it reads."""

import json
import os
import shutil
import sys
import zipfile

import provision
import pytest
from harness import ROOT
from shipping import TIME_LIMIT, assert_does_the_job, build, copy_checkout, output, run

from tools import wheels

pytestmark = pytest.mark.timeout(TIME_LIMIT)


def bundled(path):
    with zipfile.ZipFile(path) as archive:
        return [name for name in archive.namelist() if name.endswith(".whl")]


def test_the_pins_are_current_and_name_no_address():
    text = wheels.PINS.read_text()
    assert json.loads(text)["requires"] == wheels.requirements(), "run `python -m tools.pin`"
    assert "://" not in text


def test_another_checkout_and_another_python_build_the_same_bytes(tmp_path):
    first = copy_checkout(tmp_path / "first")
    second = shutil.copytree(first, tmp_path / "second", copy_function=shutil.copyfile)  # new dates and modes
    for litter in ("__pycache__/x.pyc", ".DS_Store", "cli/serve.py~"):
        (second / "mcpgw" / litter).parent.mkdir(exist_ok=True)
        (second / "mcpgw" / litter).touch()
    other = provision.python("3.12" if wheels.THIS_PYTHON != "3.12" else "3.11")

    one = build(tmp_path / "1.pyz", source=first)
    elsewhere = {"python": other, "umask": 0o077, "env": os.environ | {"TZ": "Asia/Tokyo"}}
    two = build(tmp_path / "2.pyz", "--python", wheels.THIS_PYTHON, source=second, **elsewhere)
    assert one.read_bytes() == two.read_bytes()


def test_one_file_serves_several_pythons(tmp_path):
    path = build(tmp_path / "mcpgw.pyz", "--python", *provision.PYTHONS)
    for version in provision.PYTHONS:
        assert_does_the_job([provision.python(version), path], tmp_path / version)


def test_an_extra_is_bundled_only_on_request(tmp_path, pyz):
    added = set(bundled(build(tmp_path / "mcpgw.pyz", "--extra", "redis"))) - set(bundled(pyz))
    assert any(name.startswith("redis-") for name in added)


def test_a_file_for_windows_has_what_windows_needs_and_says_so_elsewhere(tmp_path):
    path = build(tmp_path / "mcpgw.pyz", "--platform", "windows-x86_64")
    projects = {name.partition("-")[0] for name in bundled(path)}
    assert "pywin32" in projects and "uvloop" not in projects
    assert all(name.endswith(("-any.whl", "win_amd64.whl")) for name in bundled(path))

    done = run(sys.executable, path, env={"MCPGW_CACHE": str(tmp_path / "cache")})
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "windows-x86_64" in line and "build_zipapp.py" in line


def test_a_folder_of_wheels_needs_no_pip_and_is_checked(tmp_path, pyz):
    folder, path = tmp_path / "wheels", tmp_path / "mcpgw.pyz"
    with zipfile.ZipFile(pyz) as archive:
        archive.extractall(folder, bundled(pyz))
    command = [sys.executable, "-S", ROOT / "build_zipapp.py", "--output", path, "--wheels", folder]
    env = {"MCPGW_DEV_CACHE": str(tmp_path / "empty"), "PIP_NO_INDEX": "1"}
    output(*command, env=env)
    assert bundled(path) == bundled(pyz)
    good = path.read_bytes()

    wheel = folder / bundled(pyz)[0]
    wheel.write_bytes(wheel.read_bytes() + b" ")
    assert f"{wheel} does not match its pinned hash" in run(*command, env=env).stderr
    wheel.unlink()
    assert f"{wheel} is missing" in run(*command, env=env).stderr
    assert path.read_bytes() == good


def test_an_output_that_cannot_be_written_is_named(tmp_path):
    done = run(sys.executable, ROOT / "build_zipapp.py", "--output", tmp_path)
    assert done.returncode == 1 and done.stderr.startswith(f"Cannot build {tmp_path}")
    assert not list(tmp_path.parent.glob(f"*{tmp_path.name}.*"))
