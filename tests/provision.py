"""The real servers, clients and programs that tests need, pinned, and installed on first use into one cache folder.

Python packages come from PyPI, JavaScript ones from npm, and programs from conda-forge (through micromamba) or Debian.
Where a program is neither present nor installable, its tests are skipped; in CI they fail instead.

`python -m tests.provision` installs everything at once, so that no test spends its time limit on a download.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import pytest
from filelock import FileLock

from tools.wheels import DEV_CACHE, THIS_PYTHON

PUBLISHED_BEFORE = "2027-01-01"  # this pins what the packages below depend on
PYTHON_SERVERS = ["mcp-server-git==2026.10.19", "mcp-server-time==2026.10.19"]
LEGACY_SDK = "1.30.0"
NPM_SERVERS = ["@modelcontextprotocol/server-everything@2026.8.31", "@modelcontextprotocol/server-filesystem@2026.8.31"]
NPM_CLIENTS = [
    "@modelcontextprotocol/client@2.6.0",
    "@modelcontextprotocol/conformance@0.2.0-alpha.12",
    "@modelcontextprotocol/inspector@2.19.0",
    "@modelcontextprotocol/sdk@1.32.3",
]
PYTHONS = ["3.11", "3.12", "3.13"]
CONDA_FORGE = {
    "actionlint": "actionlint=1.7.12",
    "docker-compose": "docker-compose=5.5.1",
    "nginx": "nginx=1.30.0",
    "node": "nodejs=26.10.0",
    "redis-server": "redis-server=8.8.0",
    "valkey-server": "valkey-server=9.1.0",
    **{f"python{version}": f"python={version} pip" for version in PYTHONS},
}
DEBIAN = {"git": "git", "nix": "nix-bin"}
ENVIRONMENT = dict(os.environ)  # before any test changes it


def python_server(name):
    """The command of `git` or `time`."""
    return [str(venv(*PYTHON_SERVERS)), "-m", f"mcp_server_{name}"]


def legacy_python(sdk=LEGACY_SDK):
    """A Python with a 1.x SDK, which speaks only the handshake revisions, and still has WebSockets."""
    return venv(f"mcp[ws]=={sdk}")


def npm_server(name):
    """The command of `everything` or `filesystem`."""
    return _npm_command(npm(*NPM_SERVERS), f"mcp-server-{name}")


def npm_client(name):
    """The command of `conformance` or `mcp-inspector`. Run it with `node_environment()`."""
    version = subprocess.check_output([program("node"), "--version"], text=True, env=ENVIRONMENT)
    if int(re.search(r"\d+", version)[0]) < 24:
        _unavailable(f"{name} needs Node 24 or newer")
    return _npm_command(typescript_sdks(), name)


def typescript_sdks():
    """A folder with both SDKs. Run `node --input-type=module -e SCRIPT` in it, or link to its node_modules."""
    return npm(*NPM_CLIENTS)


def node_environment():
    """For a command that looks for `node` on PATH."""
    return ENVIRONMENT | {"PATH": os.pathsep.join([str(program("node").parent), ENVIRONMENT["PATH"]])}


def python(version):
    """An interpreter of that version, with pip."""
    return Path(sys._base_executable) if version == THIS_PYTHON else program(f"python{version}")


@cache
def program(name):
    """The path of a program that CONDA_FORGE or DEBIAN names."""
    if name in CONDA_FORGE and _which("micromamba"):
        specs = CONDA_FORGE[name].split()
        create = ["micromamba", "create", "--yes", "--root-prefix", DEV_CACHE / "conda", "--override-channels"]
        folder = _once(specs, lambda folder: _run(*create, "-c", "conda-forge", "--prefix", folder, *specs))
        return next(path for path in (folder / "bin" / name, folder / "sbin" / name) if path.exists())
    if name in DEBIAN and not _which(name) and _which("apt-get") and os.geteuid() == 0:
        with FileLock(DEV_CACHE / "apt.lock"):
            _run("apt-get", "update")
            _run("apt-get", "install", "--yes", "--no-install-recommends", DEBIAN[name])
    return _which(name) or _unavailable(f"{name} is not on PATH" + ", nor is micromamba" * (name in CONDA_FORGE))


def venv(*requirements, version=THIS_PYTHON):
    """The Python of a virtual environment that holds these."""

    def install(folder):
        uv = [sys.executable, "-m", "uv", "--no-config"]
        _run(*uv, "venv", "--python", python(version), folder)
        options = ["--compile-bytecode", "--exclude-newer", PUBLISHED_BEFORE, "--python", folder]
        _run(*uv, "pip", "install", *options, *requirements)

    return _once([*requirements, str(python(version))], install) / "bin" / "python"


def npm(*packages):
    """A folder whose node_modules holds these."""
    environment = node_environment()

    def install(folder):
        folder.mkdir()
        (folder / "package.json").write_text(json.dumps({"private": True, "type": "module"}))
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--before", PUBLISHED_BEFORE, "--prefix", folder]
        _run("npm", "install", *options, *packages, env=environment)

    return _once(packages, install)


def _npm_command(folder, name):
    return [str(program("node")), str((folder / "node_modules" / ".bin" / name).resolve(strict=True))]


def _once(wanted, install):
    """The folder that `install` has filled. It is named for what it holds, so a changed pin makes a new one."""
    digest = hashlib.sha256(repr([*wanted, PUBLISHED_BEFORE]).encode()).hexdigest()[:8]
    name = re.sub(r"\W+", "-", wanted[0].rpartition("/")[2])
    folder = DEV_CACHE / f"{name}-{digest}"
    with FileLock(f"{folder}.lock"):
        if not (folder / ".installed").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / ".installed").touch()
    return folder


def _run(*command, env=ENVIRONMENT):
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")


def _which(name):
    found = shutil.which(name, path=ENVIRONMENT["PATH"])
    return found and Path(found)


def _unavailable(reason):
    if ENVIRONMENT.get("CI"):
        raise RuntimeError(reason)
    pytest.skip(reason)


def _install_everything():
    def attempt(step):
        with suppress(pytest.skip.Exception):  # the tests will say so
            step()

    steps = [typescript_sdks, partial(npm, *NPM_SERVERS), partial(venv, *PYTHON_SERVERS), legacy_python]
    steps += [partial(program, name) for name in (*DEBIAN, *CONDA_FORGE) if name != f"python{THIS_PYTHON}"]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(attempt, steps))


if __name__ == "__main__":
    _install_everything()
