"""Listings on disk, by the digest of the server's definition. All of it can be made again."""

import logging
import os
import time
from contextlib import suppress
from functools import cache

from msgspec import DecodeError
from msgspec.json import Decoder

from mcpgw import __version__
from mcpgw.catalog.listing import Listing
from mcpgw.config.folders import cache_dir, write_atomically
from mcpgw.protocol.wire import encode

log = logging.getLogger("mcpgw")

KEEP = 60 * 86_400  # seconds
_LISTING = Decoder(Listing)


def load(key: str) -> Listing | None:
    try:
        with open(os.path.join(_folder(), _name(key)), "rb") as file:
            data = file.read()
        if not data.isascii():
            data.decode()  # Raw would let damaged UTF-8 through
        return _LISTING.decode(data)
    except (OSError, DecodeError, UnicodeDecodeError, RecursionError):
        return None


def store(key: str, listing: Listing) -> None:
    try:
        write_atomically(os.path.join(cache_dir("catalog"), _name(key)), encode(listing), durable=False)
        _prune()
    except OSError as error:
        log.warning("the catalog could not be cached, so servers will be listed again at the next start: %s", error)


def _name(key: str) -> str:
    return f"{key}-{__version__}.json"


@cache
def _folder() -> str:
    return cache_dir("catalog")


@cache  # once for each run
def _prune() -> None:
    for entry in os.scandir(_folder()):
        with suppress(OSError):
            if entry.stat().st_mtime < time.time() - KEEP:
                os.unlink(entry)
