"""Every look that a load takes at the disk, remembered so that a reload knows what to watch."""

import io
import os
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from stat import S_ISREG
from typing import NamedTuple

from mcpgw.config.problems import ConfigError

MAX_MB = 4
MAX_JSON_MB = 32  # ~/.claude.json also holds Claude Code's history


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int


def stamp(path: str) -> Stamp | None:
    """It follows links, so it changes when a link anywhere in the path is swapped."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not S_ISREG(status.st_mode):  # a pipe changes whenever it is read
        return Stamp(0, 0, 0, 0)
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Files:
    def __init__(self) -> None:
        self.seen: dict[str, Stamp | None] = {}
        self.needed: set[str] = set()  # not only looked for, but asked for
        self._texts: dict[str, str] = {}

    def exists(self, path: str) -> bool:
        """A dangling link counts: rules that cannot be read must not pass for no rules."""
        self.seen.setdefault(path, stamp(path))
        return os.path.lexists(path)

    def read(self, path: str) -> str:
        """Each file is read once, so what was found trusted is what gets parsed."""
        if path not in self._texts:
            self.seen.setdefault(path, stamp(path))
            self.needed.add(path)
            self._texts[path] = _read(path)
        return self._texts[path]


def _read(path: str) -> str:
    limit = MAX_JSON_MB if path.lower().endswith(".json") else MAX_MB
    try:
        with open(path, "rb") as file:
            data = file.read((limit << 20) + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except ValueError:
        raise ConfigError(f"{path!a}: not a possible file name") from None
    if len(data) > limit << 20:
        raise ConfigError(f"{path}: larger than the limit of {limit} MB")
    encoding = "utf-16" if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"  # PowerShell writes the first
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: not UTF-8; save the file as UTF-8") from None
