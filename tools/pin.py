"""Make pins.json agree with pyproject.toml. What is already pinned keeps its version, unless it is upgraded."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename

from tools.wheels import PINS, PLATFORMS, PYTHONS, Wheel, requirements

TARGETS = [f"{platform}/{python}" for platform in PLATFORMS for python in PYTHONS]
Table = dict[str, Any]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.pin", description=__doc__)
    parser.add_argument("--upgrade", nargs="*", metavar="PACKAGE", help="take the newest of these, or of everything")
    upgrade = parser.parse_args().upgrade
    flags = ["--upgrade"] if upgrade == [] else [f"--upgrade-package={name}" for name in upgrade or ()]

    groups = requirements()
    wheels: dict[str, Table] = {}
    unavailable: dict[str, dict[str, str]] = {}
    for group, packages in resolve(groups, flags).items():
        for target in TARGETS:
            chosen = {package["name"]: choose(package, target) for package in packages if applies(package, target)}
            for name, wheel in chosen.items():
                if wheel is None:
                    unavailable.setdefault(group, {})[target] = name
                    continue
                *_, first, second, rest, file = wheel["url"].split("/")
                blank = {"sha256": wheel["hashes"]["sha256"], "folder": f"{first}/{second}/{rest}"}
                if not re.fullmatch(r"\w\w/\w\w/\w{60}", blank["folder"]):
                    sys.exit(f"{file} does not come from PyPI or a mirror of it, so Nix could not fetch it.")
                entry = wheels.setdefault(file, blank | {"groups": [], "targets": []})
                entry["groups"] = sorted({*entry["groups"], group})
                entry["targets"] = sorted({*entry["targets"], target})
    for entry in wheels.values():
        if len(entry["targets"]) == len(TARGETS):
            del entry["targets"]
    write({"requires": groups, "unavailable": unavailable, "wheels": dict(sorted(wheels.items()))})
    print(f"Pinned {len(wheels)} wheels in {PINS.name}")


def resolve(groups: dict[str, list[str]], flags: list[str]) -> dict[str, list[Table]]:
    """Each group's packages, at versions that all groups agree on."""
    uv = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    if uv is None:
        sys.exit("This needs uv. Run it with .venv/bin/python, which `python3 -m tools.check` makes.")
    with tempfile.TemporaryDirectory() as scratch:

        def compile_to(name: str, wanted: list[str], *options: str) -> str:
            command = [uv, "pip", "compile", "--quiet", "--universal", f"--python-version={PYTHONS[0]}", *options]
            if subprocess.run([*command, "-", "-o", name], input="\n".join(wanted), text=True, cwd=scratch).returncode:
                sys.exit("uv could not resolve the dependencies.")
            return Path(scratch, name).read_text("utf-8")

        # uv prefers the versions that it finds in its output file.
        Path(scratch, "all.txt").write_text("\n".join(current_versions()))
        compile_to("all.txt", [each for wanted in groups.values() for each in wanted], *flags)
        return {
            group: tomllib.loads(compile_to(f"pylock.{group}.toml", wanted, "--constraint=all.txt"))["packages"]
            for group, wanted in groups.items()
        }


def current_versions() -> list[str]:
    """A line for each pinned version, marked with the Pythons that use it."""
    pythons: dict[str, set[str]] = {}
    for file, wheel in (json.loads(PINS.read_bytes())["wheels"] if PINS.exists() else {}).items():
        used = {target.partition("/")[2] for target in wheel.get("targets", TARGETS)}
        pythons.setdefault(Wheel(file, "").pin, set()).update(used)
    return [
        f"{pin} ; " + " or ".join(f"python_version == '{each}'" for each in sorted(used))
        for pin, used in pythons.items()
    ]


def applies(package: Table, target: str) -> bool:
    """pip would judge a marker by the machine that it runs on, so the pins hold the answer for each target."""
    name, python = target.split("/")
    platform = PLATFORMS[name]
    environment = {
        "implementation_name": "cpython",
        "os_name": "nt" if platform.system == "Windows" else "posix",
        "platform_machine": platform.machine,
        "platform_python_implementation": "CPython",
        "platform_system": platform.system,
        "python_full_version": f"{python}.0",
        "python_version": python,
        "sys_platform": "win32" if platform.system == "Windows" else platform.system.lower(),
    }
    return "marker" not in package or Marker(package["marker"]).evaluate(environment)


def choose(package: Table, target: str) -> Table | None:
    """A native wheel if there is one, and of those the one that runs on the oldest system."""
    name, python = target.split("/")
    version, abi = tuple(map(int, python.split("."))), "cp" + python.replace(".", "")
    fitting = []
    for wheel in package.get("wheels", ()):
        file = Wheel(wheel["url"].rpartition("/")[2], "")
        native = [tag for tag in file.platform_tags if re.fullmatch(PLATFORMS[name].tags, tag)]
        platforms = native or ["any"]
        supported = {*cpython_tags(version, [abi], platforms), *compatible_tags(version, abi, platforms)}
        if supported & parse_wheel_filename(file.file)[3]:
            fitting.append(((not native, file.oldest_system, "universal2" in file.file, file.file), wheel))
    return min(fitting)[1] if fitting else None


def write(tables: dict[str, Table]) -> None:
    """A line for each entry, so that a diff is easy to read."""
    sections = [f'"targets": {json.dumps(TARGETS)}']
    for name, table in tables.items():
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
        sections.append(f'"{name}": {{\n{lines}\n}}')
    PINS.write_text("{\n" + ",\n".join(sections) + "\n}\n", newline="\n")


if __name__ == "__main__":
    main()
