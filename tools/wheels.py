"""Read pins.json, and fetch the wheels that it names. Standard library only: this runs before anything is installed."""

import hashlib
import importlib.util
import json
import os
import platform
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PINS = ROOT / "pins.json"
# All that builds and tests download, shared by every checkout. It is safe to delete.
DEV_CACHE = Path(os.environ.get("MCPGW_DEV_CACHE") or os.path.expanduser("~/.cache/mcpgw-dev")).absolute()
CACHE = DEV_CACHE / "wheels"


class Platform(NamedTuple):
    system: str  # platform.system()
    machine: str  # platform.machine()
    tags: str  # a pattern for the wheels that fit
    interpreter: str  # how the bootstrap knows it; {} is the version, as in 311


PLATFORMS = {
    "linux-x86_64": Platform("Linux", "x86_64", "manylinux.*_x86_64", ".cpython-{}-x86_64-linux-gnu.so"),
    "linux-aarch64": Platform("Linux", "aarch64", "manylinux.*_aarch64", ".cpython-{}-aarch64-linux-gnu.so"),
    "macos-arm64": Platform("Darwin", "arm64", "macosx_.*_(arm64|universal2)", ".cpython-{}-darwin.so.arm64"),
    "windows-x86_64": Platform("Windows", "AMD64", "win_amd64", ".cp{}-win_amd64.pyd"),
}
PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.15"]
THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class Wheel(NamedTuple):
    file: str
    sha256: str

    @property
    def pin(self) -> str:
        return "==".join(self.file.split("-")[:2])

    @property
    def platform_tags(self) -> list[str]:
        return self.file.removesuffix(".whl").rpartition("-")[2].split(".")

    @property
    def oldest_system(self) -> list[int]:
        """The oldest glibc or macOS that it runs on."""
        tags = [tag.split("_") for tag in self.platform_tags]
        return min(([int(tag[1]), int(tag[2])] for tag in tags if tag[0] in ("manylinux", "macosx")), default=[0, 0])


def this_platform() -> str:
    here = (platform.system(), platform.machine())
    for name, each in PLATFORMS.items():
        if (each.system, each.machine) == here and (each.system != "Linux" or platform.libc_ver()[0] == "glibc"):
            return name
    sys.exit(f"No wheels are pinned for this system, only for {', '.join(PLATFORMS)}. Use `pip install .` instead.")


def requirements() -> dict[str, list[str]]:
    """What pyproject.toml asks for, by group: `core`, each extra, and `dev`."""
    config = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    project = config["project"]
    return {"core": project["dependencies"], **project["optional-dependencies"], **config["dependency-groups"]}


def pinned(platform_name: str, python: str, groups: list[str] | None = None) -> list[Wheel]:
    """The wheels of those groups, or of all the groups that this target can have."""
    pins = json.loads(PINS.read_bytes())
    target = f"{platform_name}/{python}"
    if target not in pins["targets"]:
        sys.exit(f"No wheels are pinned for {target}. Use `pip install .` instead.")
    available = [group for group in pins["requires"] if target not in pins["unavailable"].get(group, ())]
    groups = groups or available
    for group in groups:
        if group not in available:
            sys.exit(f"The {group} dependencies have no pinned wheels for {target}.")
    return [
        Wheel(file, wheel["sha256"])
        for file, wheel in pins["wheels"].items()
        if any(group in wheel["groups"] for group in groups) and target in wheel.get("targets", [target])
    ]


def download(wheels: list[Wheel], python: str) -> None:
    """Bring into CACHE those that it lacks. pip does it, so that the user's index and proxy settings apply."""
    missing = [wheel for wheel in wheels if not _intact(CACHE / wheel.file, wheel)]
    if not missing:
        return
    print(f"Downloading {len(missing)} wheels for Python {python}", file=sys.stderr)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        listing = Path(scratch, "wheels.txt")
        listing.write_text("".join(f"{wheel.pin} --hash=sha256:{wheel.sha256}\n" for wheel in missing))
        tags = sorted({f"--platform={tag}" for wheel in missing for tag in wheel.platform_tags})
        options = ["--no-deps", "--only-binary=:all:", "--implementation=cp", f"--python-version={python}", *tags]
        if not pip("download", *options, f"--requirement={listing}", f"--dest={scratch}"):
            sys.exit("pip could not download the pinned wheels.")
        for wheel in missing:
            Path(scratch, wheel.file).replace(CACHE / wheel.file)


def pip(*arguments: str) -> bool:
    # A virtual environment may have no pip of its own.
    host = sys.executable if importlib.util.find_spec("pip") else getattr(sys, "_base_executable", sys.executable)
    return subprocess.call([host, "-m", "pip", "-qq", *arguments]) == 0


def verified(wheel: Wheel, folder: Path) -> Path:
    path = folder / wheel.file
    if not _intact(path, wheel):
        sys.exit(f"{path} {'does not match its pinned hash' if path.exists() else 'is missing'}.")
    return path


def _intact(path: Path, wheel: Wheel) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == wheel.sha256
