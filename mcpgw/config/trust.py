"""The user's approval of a file in a working folder, by path and content. A cloned repository has none."""

import os

import msgspec

from mcpgw.config.files import Files
from mcpgw.config.folders import state_dir, write_atomically


def is_trusted(path: str, files: Files) -> bool:
    try:
        record = _record_path(path)
    except OSError:  # without a state folder, nothing was ever approved
        return False
    return files.exists(record) and files.read(record) == _record(files.read(path))


def approve(path: str, files: Files) -> None:
    write_atomically(_record_path(path), _record(files.read(path)).encode())


def revoke(path: str) -> bool:
    if existed := os.path.exists(record := _record_path(path)):
        os.unlink(record)
    return existed


def _record_path(path: str) -> str:
    """A link to a trusted file is not trusted: the same commands would run in another folder."""
    place = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return os.path.join(state_dir("trust"), _digest(os.fsencode(place)) + ".json")


def _record(text: str) -> str:
    return msgspec.json.encode({"version": 1, "sha256": _digest(text.encode())}).decode()


def _digest(data: bytes) -> str:
    from hashlib import sha256

    return sha256(data).hexdigest()
