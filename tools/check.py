"""Run every check. Other arguments go to pytest. Needs only Python: the pinned tools are installed into .venv."""

import argparse
import os
import subprocess
import sys
import venv

from tools.wheels import CACHE, ROOT, THIS_PYTHON, download, pinned, pip, this_platform, verified

VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if sys.platform == "win32" else "bin")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.check", description=__doc__, allow_abbrev=False)
    _, for_pytest = parser.parse_known_args()
    install_tools()
    steps = [
        ["ruff", "check"],
        ["ruff", "format", "--check"],
        ["mypy"],
        ["lint-imports", "--no-logo"],
        ["python", "-m", "tests.provision"],
        ["pytest", "--numprocesses=2", *for_pytest],
    ]
    failed = [" ".join(step) for step in steps if not passes(step)]
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")


def install_tools() -> None:
    """Exactly the pinned wheels, so that the tests meet the versions that ship."""
    wheels = pinned(this_platform(), THIS_PYTHON)
    stamp, wanted = VENV / "installed.txt", "\n".join([sys.base_prefix, *(wheel.file for wheel in wheels)])
    if stamp.exists() and stamp.read_text("utf-8") == wanted:
        return
    if VENV.exists() and not stamp.exists():
        sys.exit(f"{VENV} was not made by this command. Remove or rename it, and try again.")
    download(wheels, THIS_PYTHON)
    print(f"Installing {len(wheels)} wheels into {VENV}", flush=True)
    venv.create(VENV, clear=True, symlinks=sys.platform != "win32")
    stamp.touch()
    files = [str(verified(wheel, CACHE)) for wheel in wheels]
    if not pip("--python", str(VENV), "install", "--no-index", "--no-deps", *files):
        sys.exit("pip could not install the pinned wheels.")
    stamp.write_text(wanted, "utf-8")


def passes(step: list[str]) -> bool:
    print("$", *step, flush=True)
    path = os.pathsep.join([str(BIN), *os.get_exec_path()])
    return subprocess.call([BIN / step[0], *step[1:]], cwd=ROOT, env=os.environ | {"PATH": path}) == 0


if __name__ == "__main__":
    main()
