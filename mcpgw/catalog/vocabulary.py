"""From a query to the index's terms: each word, and what else it may stand for."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import pairwise, product

from mcpgw.catalog.index import Index
from mcpgw.catalog.text import LONGEST_WORD, STOP_WORDS, stem, terms, words
from mcpgw.config.schema import Search

QUERY_WORDS = 200
COMPLETIONS = 10

# How much a match counts, by how the term came from the word.
TRUST = {
    "word": 1.0,
    "spelling": 0.9,
    "question": 0.9,
    "prefix": 0.8,
    "synonym": 0.75,
    "typo": 0.6,
    "longer word": 0.55,
    "related": 0.4,
    "phrase": 0.2,  # on top of its two words
}

# What the form of a query says that its words do not.
_HINTS = {
    "url": re.compile(r"\bhttps?://"),
    "file": re.compile(r"(?<!\S)(?!\S*://)(?:[~.]*/\w|\S*\w\.(?!com\b|org\b|net\b|io\b)[a-z]{2,4}\b)"),
}
_QUESTION = re.compile(r"(?i)\W*(?:what|which|who|when|where|why|how|is|are|did|does|has)\b")
QUESTION = "?"  # the last part of a query that is one; it stands for the verbs that read


class Vocabulary:
    def __init__(self, index: Index, settings: Search) -> None:
        self._index, self._settings = index, settings
        self._own = [(set(terms(words(key))), words(" ".join(more))) for key, more in settings.synonyms.items()]

    def parts(self, query: str, typed: list[str]) -> list[str]:
        """What is scored, once each: the query's words, and each two that are neighbours."""
        typed = typed[:QUERY_WORDS]
        singles = [word for word in typed if word not in STOP_WORDS] or typed
        pairs = [" ".join(pair) for pair in dict.fromkeys([*pairwise(typed), *pairwise(singles)])]
        singles += [word for word, hint in _HINTS.items() if hint.search(query)]
        if self._own:
            asked = set(terms(typed))
            singles += [word for key, more in self._own if key and key <= asked for word in more][:QUERY_WORDS]
        parts = [*{stem(word): word for word in singles}.values(), *filter(self.meanings, pairs)]
        return [*parts, QUESTION] if _QUESTION.match(query) else parts

    def meanings(self, part: str) -> dict[str, str]:
        """The index's terms that one part of a query may mean, each with its best key into TRUST."""
        found: dict[str, str] = {}
        for term, how in self._of_pair(*part.split()) if " " in part else self._of_word(part):
            if term in self._index.postings and (term not in found or TRUST[how] > TRUST[found[term]]):
                found[term] = how
        return found

    def _of_pair(self, first: str, second: str) -> Iterator[tuple[str, str]]:
        phrase = f"{stem(first)} {stem(second)}"
        yield phrase, "phrase"
        if phrase in _thesaurus():
            yield from _thesaurus()[phrase].items()
        if first not in STOP_WORDS:
            yield stem(first + second), "spelling"

    def _of_word(self, word: str) -> Iterator[tuple[str, str]]:
        if word == QUESTION:
            yield from ((verb, "question") for verb in ("get", "list", "search"))
            return
        term = stem(word)
        yield term, "word"
        yield from _thesaurus().get(term, {}).items()
        related = _related(term)
        yield from ((other, "related") for other in related or ())
        indexed = term in self._index.postings
        familiar = indexed or related is not None or term in _thesaurus()
        if self._settings.prefix and len(word) >= 3 + indexed:
            yield from ((stem(longer), "longer word" if indexed else "prefix") for longer in self._completions(word))
        if self._settings.prefix and len(word) > 4 and not word.isascii():  # `stem` knows English endings only
            yield from ((stem(other), "longer word") for other in self._completions(word[: max(4, len(word) - 2)]))
        if not familiar and 3 < len(word) <= LONGEST_WORD and not word.isdigit():
            yield from ((f"{stem(word[:at])} {stem(word[at:])}", "spelling") for at in range(2, len(word) - 1))
            yield from ((stem(correct), "typo") for correct in self._corrections(word))

    def _beginning(self, start: str) -> list[str]:
        known = self._index.words
        return known[bisect_left(known, start) : bisect_left(known, start + "\U0010ffff")]

    def _completions(self, start: str) -> list[str]:
        return sorted(self._beginning(start), key=len)[:COMPLETIONS]

    def _corrections(self, word: str) -> list[str]:
        """The nearest words. The first letter is seldom the wrong one, so it is tried last, and as the only slip."""
        if not (slips := round(len(word) * self._settings.fuzzy)):
            return []
        from rapidfuzz import distance, process

        near = process.extract(word, self._beginning(word[0]), scorer=distance.OSA.distance, score_cutoff=slips)
        if not near and len(word) > 4:
            near = process.extract(word, self._index.words, scorer=distance.OSA.distance, score_cutoff=1)
        return [other for other, apart, _ in near if apart == near[0][1]]


@cache
def _thesaurus() -> dict[str, dict[str, str]]:
    entries: dict[str, dict[str, str]] = {}
    for line in _lines("thesaurus.txt"):
        if line and line[0] != "#":
            sides = line.split(">") if ">" in line else [line.replace("=", ",")]
            sides_terms = [[" ".join(map(stem, phrase.split())) for phrase in side.split(",")] for side in sides]
            for source, target in product(sides_terms[0], sides_terms[-1]):
                if source != target:
                    entries.setdefault(source, {})[target] = "spelling" if "=" in line else "synonym"
    return entries


def _related(term: str) -> list[str] | None:
    """The term's line in related.txt, or None if it is no common English word. The file is sorted, and never parsed."""
    lines, key = _lines("related.txt"), f"{term}:"
    at = bisect_left(lines, key)
    return lines[at].split()[1:] if at < len(lines) and lines[at].startswith(key) else None


@cache
def _lines(name: str) -> list[str]:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read().splitlines()
