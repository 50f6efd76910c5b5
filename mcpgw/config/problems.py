"""How a mistake in a config is told. Messages name keys and lines, never values, since any value may be a secret."""

import re
from collections.abc import Iterable
from functools import lru_cache

KeyPath = tuple[str | int, ...]


class ConfigError(Exception):
    """The user's mistake. Its text is the whole message."""


def dotted(path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{_shown(key)}" for key in path).removeprefix(".")


def _shown(key: str) -> str:
    """`TOKEN=abc` and `token:abc` are read as one key, so what follows the sign is left out."""
    return re.sub(r"(?s)(=|(?<!:):(?!:)).+", r"\1…", key[:80])


def closest(word: str, known: Iterable[str], typos: int) -> str | None:
    """The known word that is at most `typos` slips away. Case and separators are free."""
    from rapidfuzz import distance, process  # the package first, or two threads can deadlock on its import

    words = tuple(known)
    found = process.extractOne(plain(word), _all_plain(words), scorer=distance.OSA.distance, score_cutoff=typos)
    return words[found[2]] if found else None


@lru_cache(8)
def _all_plain(words: tuple[str, ...]) -> list[str]:
    return [plain(word) for word in words]


def plain(word: str) -> str:
    if not word.isascii():
        from unicodedata import normalize

        word = normalize("NFKC", word)
    return "".join(word.casefold().replace("_", " ").replace("-", " ").split())
