"""The gateway's two private folders, and how files are written into them.

The zipapp runs this file before anything is unpacked, so it may import only the standard library.
"""

import os
import sys
from contextlib import suppress


def cache_dir(*parts: str) -> str:
    """A folder for what can be made again. Code is run from it, so one that others could change is passed over."""
    refusals = []
    for root in _cache_roots():
        try:
            _refuse_if_replaceable(root)
            return _private(root, parts)
        except OSError as error:
            refusals.append(str(error))
    raise OSError(f"no usable cache folder; set MCPGW_CACHE to a private one ({'; '.join(refusals)})")


def state_dir(*parts: str) -> str:
    """A folder for what must last: audit log, jobs, tokens, trust."""
    root = os.environ.get("MCPGW_STATE") or _standard("XDG_STATE_HOME", ".local/state", "Application Support", "State")
    try:
        return _private(root, parts)
    except OSError as error:
        raise OSError(f"no usable state folder; set MCPGW_STATE to a private one ({error})") from error


def write_atomically(path: str, data: bytes, mode: int = 0o600, durable: bool = True) -> None:
    """Readers see the old file or the new one, never a part: if `durable`, even after a power cut."""
    draft = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _cache_roots() -> list[str]:
    roots = [os.environ.get("MCPGW_CACHE"), _standard("XDG_CACHE_HOME", ".cache", "Caches", "Cache")]
    if sys.platform == "win32":
        roots.append(os.environ.get("TEMP") and os.path.join(os.environ["TEMP"], "mcpgw"))
    else:
        temporary = (os.environ.get("TMPDIR", ""), "/tmp", "/dev/shm")
        roots += [f"{folder}/mcpgw-{os.geteuid()}" for folder in temporary if os.path.isabs(folder)]
    return [root for root in roots if root]


def _standard(xdg_variable: str, linux: str, macos: str, windows: str) -> str:
    if sys.platform == "win32":
        return os.path.join(os.environ.get("LOCALAPPDATA") or "~/AppData/Local", "mcpgw", windows)
    base = os.environ.get(xdg_variable, "")
    if not os.path.isabs(base):
        base = f"~/Library/{macos}" if sys.platform == "darwin" else f"~/{linux}"
    return f"{base}/mcpgw"


def _private(root: str, parts: tuple[str, ...]) -> str:
    path = os.path.expanduser(root)
    if path.startswith("~") or (root.startswith("~") and os.environ.get("HOME") == ""):
        raise OSError("there is no home folder")
    for part in (os.path.abspath(path), *parts):
        path = os.path.join(path, part)
        if not os.path.isdir(path):
            os.makedirs(path, 0o700, exist_ok=True)
        if sys.platform != "win32":
            folder = os.stat(path)
            if {folder.st_uid, os.lstat(path).st_uid} != {os.geteuid()} or folder.st_mode & 0o022:
                raise OSError(f"{path} can be changed by another user")
    if not os.access(path, os.W_OK):
        raise OSError(f"{path} is read-only")
    return path


def _refuse_if_replaceable(root: str) -> None:
    """Whoever owns a folder, or can write one that is not sticky, can swap what lies in it."""
    if sys.platform == "win32":
        return
    trusted = (os.geteuid(), 0, os.stat("/").st_uid)  # in a user namespace, root goes by another number
    path = os.path.realpath(os.path.expanduser(root))
    while path != "/":
        path = os.path.dirname(path)
        if os.path.exists(path):
            folder = os.stat(path)
            others = 0o002 if folder.st_gid == os.getegid() else 0o022
            if folder.st_uid not in trusted or (folder.st_mode & others and not folder.st_mode & 0o1000):
                raise OSError(f"{path} can be changed by another user")
