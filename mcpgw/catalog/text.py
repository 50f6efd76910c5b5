"""Text into terms, the same way for tools and for queries."""

import re
import unicodedata
from functools import lru_cache
from itertools import groupby

# Written without spaces, or with particles joined on: Thai to Myanmar, Khmer, kana, Han, Hangul and rarer Han.
_UNSPACED = (
    (0xE00, 0x109F),
    (0x1780, 0x17FF),
    (0x3040, 0x30FF),
    (0x3400, 0x9FFF),
    (0xAC00, 0xD7AF),
    (0x20000, 0x3FFFF),
)
# Accents that people leave out when they type: Latin, Greek and Cyrillic ones, and Hebrew and Arabic vowel points.
_OPTIONAL_MARKS = "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670]"

_ASCII_WORD = re.compile(r"[A-Za-z0-9]+")
_HUMPED_WORD = re.compile(r"\b[A-Z][a-z]{1,20}[A-Z][A-Za-z]{0,20}\b")
_HUMP = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z0-9]+")
LONGEST_WORD = 40  # longer ones, if they have many digits, are hashes and base64

STOP_WORDS = frozenset(
    """a about all also am an and any are as at be been being but by can could d did do does doing for from had has
    have he her here him his how i if in into is it its just let ll m me might must my need of on onto or our please re
    s shall she should so some t than that the their them then there these they this those to too us ve very want was
    we were what when where whether which while who whose why will with would you your""".split()  # noqa: SIM905
)


def words(text: str) -> list[str]:
    """Lower-case words without accents. `getFileInfo` is three, and unspaced scripts give overlapping pairs."""
    if not text.isascii():
        return [word for run in _runs(text) for word in (words(run) if run.isascii() else _foreign(run))]
    found: list[str] = []
    for run in _ASCII_WORD.findall(text):
        if len(run) > LONGEST_WORD and sum(map(str.isdigit, run)) > 3:
            continue
        if run.islower() or run.istitle():
            found.append(run.lower())
        else:
            found += map(str.lower, _HUMP.findall(run))
    return found


def humped(text: str) -> list[str]:
    """Words such as `GitHub`, whole: people type them as one."""
    return [word.lower() for word in _HUMPED_WORD.findall(text)]


def terms(some_words: list[str]) -> list[str]:
    return [stem(word) for word in some_words if word not in STOP_WORDS]


def _runs(text: str) -> list[str]:
    text = unicodedata.normalize("NFC", re.sub(_OPTIONAL_MARKS, "", unicodedata.normalize("NFKD", text)))
    # `\w` would cut Hindi and Thai words apart at their vowel signs.
    gaps = {ord(char): " " for char in set(text) if unicodedata.category(char)[0] not in "LMN"}
    runs = []
    for chunk in text.translate(gaps).split():
        runs += [chunk] if chunk.isascii() else ["".join(run) for _, run in groupby(chunk, _unspaced)]
    return runs


@lru_cache(4096)
def _unspaced(char: str) -> bool:
    return any(first <= ord(char) <= last for first, last in _UNSPACED)


def _foreign(run: str) -> list[str]:
    if not _unspaced(run[0]):
        return [run.casefold()]
    pairs = [run[at : at + 2] for at in range(len(run) - 1)]
    return pairs + [char for char in run if char >= "\u3400"] or [run]  # one Han or Hangul sign can be a word


@lru_cache(2048)
def stem(word: str) -> str:
    """One spelling for a word's inflections: `copies`, `copied` and `copying` are all `copi`."""
    if not word.isascii():
        return word.removeprefix("\u0627\u0644") or word  # Arabic joins its article to the noun
    if word.endswith("s") and not word.endswith(("ss", "us", "sis", "news")) and len(word) > 3:
        word = word[:-1]
    for ending in ("ing", "ed"):
        root = word.removesuffix(ending)
        if root != word and len(root) > 2 and not word.endswith("eed") and not set(root).isdisjoint("aeiouy"):
            word = root
            break
    if len(word) > 3 and (word[-1] == "e" or (word[-1] == word[-2] and word[-1] not in "sf")):
        word = word[:-1]
    return word[:-1] + "i" if len(word) > 2 and word[-1] == "y" else word
