"""Builds the search index: BM25F, with everything that does not depend on the query worked out ahead.

This runs as a child process (see `child`), so its time and memory are never the gateway's.
"""

import math
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from types import ModuleType
from typing import Any

from msgspec import Raw, msgpack

from mcpgw.catalog.corpus import Document, Shelf, documents
from mcpgw.catalog.index import Index, Posting
from mcpgw.catalog.text import STOP_WORDS, humped, terms, words

K1 = 1.5  # how soon repeating a term stops counting
B = 0.5  # how much a long field is discounted
BY_SERVER = 0.6  # the share of a term's rarity that is counted in servers, not in tools


def main() -> None:
    # rank_bm25 imports numpy only to score, which the postings do instead. Importing it would double a small build.
    sys.modules["numpy"] = ModuleType("numpy")
    import_module("rank_bm25")  # now, since the request may be a while
    weights, shelves = msgpack.decode(sys.stdin.buffer.read(), type=tuple[dict[str, float], list[Shelf]])
    sys.stdout.buffer.write(msgpack.encode(build(weights, shelves)))


def build(weights: dict[str, float], shelves: list[Shelf]) -> Index:
    tools = [tool for shelf in shelves for tool in documents(shelf)]
    owners = [number for number, shelf in enumerate(shelves) for _ in shelf.tools]
    written: set[str] = set()
    frequencies: defaultdict[str, dict[int, float]] = defaultdict(dict)
    named: dict[str, int] = {}
    for field, weight, texts in _fields(tools, weights):
        analysed = {text: _analyse(field, text, written) for text in set(texts)}
        for term, tool, frequency in _frequencies([analysed[text] for text in texts]):
            found = frequencies[term]
            found[tool] = found.get(tool, 0) + weight * frequency
        if field == "name":
            named = {term: len(found) for term, found in frequencies.items()}

    postings = {}
    for term, found in frequencies.items():
        # A word that fills one large server, such as its product's name, is common among tools but tells much.
        by_server = _idf(len({owners[tool] for tool in found}), len(shelves))
        by_server *= _idf(1, len(tools)) / _idf(1, len(shelves))
        rarity = BY_SERVER * by_server + (1 - BY_SERVER) * _idf(len(found), len(tools))
        strengths = bytes([math.ceil(100 * count * (K1 + 1) / (count + K1) - 1e-9) for count in found.values()])
        posting = Posting(rarity, array("I", found).tobytes(), strengths, named.get(term, 0))
        postings[term] = Raw(msgpack.encode(posting))

    spellings = defaultdict(list)
    for number, document in enumerate(tools):
        spellings["".join(words(document.name))].append(number)
    return Index(
        names=[tool.name for tool in tools],
        owners=owners,
        servers=[shelf.name for shelf in shelves],
        name_lengths=bytes(min(len(terms(words(tool.name))) or 1, 255) for tool in tools),
        words=sorted(written - STOP_WORDS),
        postings=postings,
        spellings={spelling: tuple(numbers) for spelling, numbers in spellings.items()},
    )


def _fields(tools: list[Document], weights: dict[str, float]) -> Iterator[tuple[str, float, list[str]]]:
    """Each field's weight and texts. The name is first, which puts its tools first in every posting."""
    for field, weight in [
        ("name", weights["name"]),
        ("title", weights["title"]),
        ("description", weights["description"]),
        ("summary", weights["description"]),
        ("server", weights["server"] * 2),
        ("server_description", weights["server"] / 2),
        ("parameters", weights["parameters"]),
        ("parameter_descriptions", weights["parameters"]),
    ]:
        if weight and tools:
            yield field, weight, [getattr(tool, field) for tool in tools]


def _analyse(field: str, text: str, written: set[str]) -> list[str]:
    found = words(text)
    pairs = [" ".join(pair) for pair in pairwise(terms(found))] if field in ("name", "title", "summary") else []
    if field == "summary":  # its single words are in the description already
        return pairs
    found += humped(text)
    written.update(found)
    return terms(found) + pairs


def _frequencies(texts: list[list[str]]) -> Iterator[tuple[str, int, float]]:
    """Each term of each tool in one field, and its count there, discounted by the field's length."""
    from rank_bm25 import BM25

    class Statistics(BM25):  # type: ignore[misc]
        def _calc_idf(self, _: Any) -> None:
            """BM25F has one IDF for all fields."""

    # Most tools have no title, say, and that must not make every title seem long.
    numbers = [number for number, text in enumerate(texts) if text]
    if numbers:
        field = Statistics([texts[number] for number in numbers])
        for number, counts, length in zip(numbers, field.doc_freqs, field.doc_len, strict=True):
            discount = 1 - B + B * length / field.avgdl
            for term, count in counts.items():
                yield term, number, count / discount


def _idf(holders: int, total: int) -> float:
    """Lucene's, which unlike Okapi's is positive even for a term that every tool has."""
    return math.log(1 + (total - holders + 0.5) / (holders + 0.5))
