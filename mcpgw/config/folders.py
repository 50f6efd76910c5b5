"""The gateway's two private folders, and how files are written into them."""

import os
from contextlib import suppress


def cache_dir(*parts: str) -> str:
    """A folder for what can be made again: listings, indexes, models."""
    return _private(os.environ.get("MCPGW_CACHE") or _standard("cache"), parts)


def state_dir(*parts: str) -> str:
    """A folder for what must last: audit log, jobs, tokens, trust."""
    return _private(os.environ.get("MCPGW_STATE") or _standard("state"), parts)


def write_atomically(path: str, data: bytes, mode: int = 0o600) -> None:
    """Readers see the old file or the new one, never a part."""
    draft = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _standard(kind: str) -> str:
    from platformdirs import PlatformDirs

    folders = PlatformDirs("mcpgw", appauthor=False)
    return folders.user_cache_dir if kind == "cache" else folders.user_state_dir


def _private(root: str, parts: tuple[str, ...]) -> str:
    path = os.path.abspath(os.path.expanduser(root))
    os.makedirs(path, 0o700, exist_ok=True)
    for part in parts:
        path = os.path.join(path, part)
        os.makedirs(path, 0o700, exist_ok=True)
    return path
