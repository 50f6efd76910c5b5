"""A first start: unpack what is missing, and prune what has gone out of use.

A folder is filled as a draft and then renamed, so it is whole or absent. Drafts are made only under the lock, so
whoever holds the lock may remove any that it finds.
"""

import compileall
import io
import json
import os
import platform
import re
import shutil
import sys
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from py_compile import PycInvalidationMode
from typing import Any

KEEP_SECONDS = 7 * 24 * 3600
# These load piece by piece while a gateway serves, when compiling would hold up calls. Compiling all takes seconds.
COMPILED = ("mcpgw", "anyio")


def unpack(read: Callable[[str], bytes], interpreter: str, code: str, wheels: str) -> None:
    contents = {Path(code): ["mcpgw.zip"], Path(wheels): _wheels_for(interpreter, json.loads(read("manifest.json")))}
    root = Path(code).parent
    with _locked(root / ".lock"):
        for folder in root.glob("*.draft"):
            shutil.rmtree(folder, ignore_errors=True)
        for folder in root.iterdir():
            if folder.is_dir() and folder not in contents:
                with suppress(OSError):  # it is in use
                    _prune(folder)
        for folder, archives in contents.items():
            if not (folder / ".used").exists():
                _fill(folder, archives, read)


def _wheels_for(interpreter: str, targets: list[dict[str, Any]]) -> list[str]:
    for target in targets:
        if target["interpreter"] == interpreter:
            _check_system(target["needs"])
            return list(target["wheels"])
    holds = ", ".join(target["name"] for target in targets)
    here = f"Python {platform.python_version()} ({interpreter.lstrip('.')})"
    sys.exit(f"mcpgw: this file is for {holds}, not {here}; use one of those, or run build_zipapp.py with this Python")


def _check_system(needs: list[int]) -> None:
    """Say so now, rather than fail in the dynamic linker at some later import."""
    if sys.platform == "darwin":
        system, version = "macOS", platform.mac_ver()[0]
    else:
        system, version = platform.libc_ver()
    if version and [int(number) for number in re.findall(r"\d+", version)] < needs:
        sys.exit(f"mcpgw: this file needs {system} {needs[0]}.{needs[1]}, not {version}; use `pip install` instead")


def _fill(folder: Path, archives: list[str], read: Callable[[str], bytes]) -> None:
    draft = _draft(folder)
    try:
        draft.mkdir(0o700)
        for name in archives:
            with zipfile.ZipFile(io.BytesIO(read(name))) as archive:
                for member in archive.infolist():
                    member.filename = re.sub(r"^[^/]+\.data/(purelib|platlib)/(?=.)", "", member.filename)
                    archive.extract(member, draft)
        for package in COMPILED:
            compileall.compile_dir(draft / package, quiet=2, invalidation_mode=PycInvalidationMode.TIMESTAMP)
        (draft / ".used").touch()
        shutil.rmtree(folder, ignore_errors=True)  # what a cache cleaner left of it
        draft.rename(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        sys.exit(f"mcpgw: this file is damaged ({error}); download or build it again")
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _prune(folder: Path) -> None:
    marker = folder / ".used"
    with suppress(FileNotFoundError), marker.open("r+b") as held:
        if sys.platform != "win32":  # there, the rename fails while any process has the marker open
            import fcntl

            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if time.time() - marker.stat().st_mtime < KEEP_SECONDS:
            return
        if sys.platform != "win32":
            marker.unlink()
    shutil.rmtree(folder.rename(_draft(folder)))


def _draft(folder: Path) -> Path:
    return folder.with_name(f"{os.urandom(4).hex()}.draft")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("ab") as file:
        if sys.platform == "win32":
            import errno
            import msvcrt

            while True:
                try:
                    msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
                    break
                except OSError as error:
                    if error.errno != errno.EDEADLOCK:  # it gives up every ten seconds
                        raise
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield
