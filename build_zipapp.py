"""Build mcpgw.pyz: our code and its pinned wheels in one file. The same inputs always give the same bytes."""

import argparse
import hashlib
import io
import json
import sys
import zipfile
from pathlib import Path

import tools  # noqa: F401 (first, to refuse an old Python)
from mcpgw.config.folders import write_atomically
from tools.wheels import (
    CACHE,
    PLATFORMS,
    PYTHONS,
    ROOT,
    THIS_PYTHON,
    download,
    pinned,
    requirements,
    this_platform,
    verified,
)


def main() -> None:
    extras = sorted(requirements().keys() - {"core", "dev"})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("mcpgw.pyz"), metavar="PATH", help="default: mcpgw.pyz")
    for flag, choices, default in [
        ("--python", PYTHONS, "this one"),
        ("--platform", list(PLATFORMS), "this one"),
        ("--extra", extras, "none"),
    ]:
        text = f"any of {', '.join(choices)} (default: {default})"
        parser.add_argument(flag, nargs="+", action="extend", choices=choices, metavar="NAME", help=text)
    parser.add_argument("--wheels", type=Path, metavar="DIR", help="take the wheels from here, and download nothing")
    args = parser.parse_args()

    try:
        archive = build(args.platform or [this_platform()], args.python or [THIS_PYTHON], args.extra or [], args.wheels)
        args.output.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(str(args.output), archive, 0o755)
    except OSError as error:
        sys.exit(f"Cannot build {args.output}: {error}")
    print(f"Built {args.output} ({len(archive) / 1e6:.1f} MB)", file=sys.stderr)


def build(platforms: list[str], pythons: list[str], extras: list[str], offline: Path | None) -> bytes:
    entries = {"folders.py": (ROOT / "mcpgw/config/folders.py").read_bytes(), "mcpgw.zip": _zip(_package())}
    entries |= {
        name: (ROOT / "tools/bootstrap" / name).read_bytes() for name in ("__main__.py", "launch.py", "unpack.py")
    }
    targets, hashes = [], set()
    for platform in sorted(set(platforms)):
        for python in sorted(set(pythons)):
            wheels = pinned(platform, python, ["core", *extras])
            if offline is None:
                download(wheels, python)
            entries |= {wheel.file: verified(wheel, offline or CACHE).read_bytes() for wheel in wheels}
            hashes |= {wheel.sha256 for wheel in wheels}
            targets.append(
                {
                    "name": f"Python {python} on {platform}",
                    "interpreter": PLATFORMS[platform].interpreter.format(python.replace(".", "")),
                    "needs": max(wheel.oldest_system for wheel in wheels),
                    "wheels": [wheel.file for wheel in wheels],
                }
            )
    entries["manifest.json"] = json.dumps(targets, indent=1).encode()
    wheels_id = _digest(entries["manifest.json"] + "".join(sorted(hashes)).encode())
    entries["ids"] = f"code-{_digest(entries['mcpgw.zip'])} wheels-{wheels_id}".encode()
    return _zip(entries, prefix=b"#!/usr/bin/env python3\n")


def _package() -> dict[str, bytes]:
    """The package's files, without bytecode and what editors leave behind."""
    paths = [path.relative_to(ROOT) for path in (ROOT / "mcpgw").rglob("*") if path.is_file()]
    return {"LICENSE": (ROOT / "LICENSE").read_bytes()} | {
        path.as_posix(): (ROOT / path).read_bytes()
        for path in paths
        if not any(part.startswith((".", "#", "__pycache__")) or part.endswith("~") for part in path.parts)
    }


def _zip(entries: dict[str, bytes], prefix: bytes = b"") -> bytes:
    """Sorted, undated and uncompressed: wheels are compressed already, and zlib's output varies by version."""
    buffer = io.BytesIO()
    buffer.write(prefix)
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in sorted(entries.items()):
            member = zipfile.ZipInfo(name)
            member.create_system, member.external_attr = 3, 0o100644 << 16  # as on Unix, wherever we run
            archive.writestr(member, data)
    return buffer.getvalue()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


if __name__ == "__main__":
    main()
