"""What search keeps on disk, by a digest of what it was made from. All of it can be made again."""

import hashlib
import logging
import os
from contextlib import suppress

from msgspec import msgpack

from mcpgw import __version__
from mcpgw.config.folders import cache_dir, write_atomically

log = logging.getLogger("mcpgw")


class Entry:
    def __init__(self, folder: str, *sources: object) -> None:
        self._folder = folder
        self._name = hashlib.sha256(msgpack.encode([__version__, sources])).hexdigest()[:32]

    def load(self) -> bytes:
        """Empty if there is none."""
        with suppress(OSError), open(os.path.join(cache_dir(self._folder), self._name), "rb") as file:
            os.utime(file.name)
            return file.read()
        return b""

    def save(self, data: bytes, keep: int) -> None:
        """Only the `keep` entries of the folder that were used last remain."""
        try:
            folder = cache_dir(self._folder)
            write_atomically(os.path.join(folder, self._name), data, durable=False)
        except OSError as error:
            log.warning("the %s could not be cached, and will be made again at the next start: %s", self._folder, error)
            return
        with suppress(OSError):  # another gateway is pruning too
            for old in sorted(os.scandir(folder), key=lambda entry: entry.stat().st_mtime)[:-keep]:
                os.unlink(old)
