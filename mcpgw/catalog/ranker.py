"""Scores every tool for a query, quickly and without numpy.

What one part of a query gives to each tool is an array, kept as one huge integer. Adding two such integers adds the
arrays, in C, so a word that has been seen lately costs next to nothing, however many tools have it.
"""

import re
import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct
from msgspec.msgpack import Decoder

from mcpgw.catalog.index import Index, Posting
from mcpgw.catalog.text import STOP_WORDS, words
from mcpgw.catalog.vocabulary import QUESTION, TRUST, Vocabulary
from mcpgw.config.schema import Search

MATCH = 1.5  # points for matching a keyword at all, so that having them all beats having one rare one
KEYWORDS = 6  # a query of more words is prose, where MATCH would favour long descriptions
NAME_BONUS = 0.3  # the share added where the query has every word of the tool's name
EXACT = 1000  # points for the tool's name, however it is spelled; twice that for the name or id to the letter

_UNIT = 100_000  # points are counted in these parts
_WHOLE_NAME = 48  # and shares of a name in 48ths
_MOST_OF_NAME = re.compile(b"[\x21-\xff]")  # more than two thirds
_TOP_BYTE = 3 if sys.byteorder == "little" else 0
_POSTING = Decoder(Posting)


class _Column(Struct, gc=False):
    """What one part of a query gives to each tool."""

    points: int  # 32 bits a tool
    name_shares: int  # 8 bits a tool
    most: int  # the largest of the points


class Scores(Struct, gc=False):
    values: "array[int]"
    scale: float
    exact: dict[int, int]  # further points, by tool

    def of(self, tool: int) -> float:
        return self.values[tool] / self.scale

    def descending(self, tools: range) -> Iterator[tuple[int, float]]:
        """Those that match, best first. They are sorted only as far as they are read, a top byte at a time."""
        values = self.values
        tops = values.tobytes()[_TOP_BYTE::4]
        for top in sorted(set(tops) - {0}, reverse=True):
            level, tool = [], tools.start - 1
            while (tool := tops.find(top, tool + 1, tools.stop)) >= 0:
                level.append(tool)
            for tool in sorted(level, key=values.__getitem__, reverse=True):
                yield tool, values[tool] / self.scale


class Ranker:
    def __init__(self, index: Index, settings: Search) -> None:
        self.index = index
        self._vocabulary = Vocabulary(index, settings)
        self._column = lru_cache(512)(self._column_of)

    def tools_of(self, server: str | None) -> range:
        owners = self.index.owners
        if server is None:
            return range(len(owners))
        number = self.index.servers.index(server) if server in self.index.servers else -1
        return range(bisect_left(owners, number), bisect_right(owners, number))

    def score(self, query: str) -> Scores:
        typed, count = words(query), len(self.index.names)
        points = name_shares = most = 0
        match = _match_points(typed)
        for part in self._vocabulary.parts(query, typed):
            if (most or part != QUESTION) and (column := self._column(part, match)):  # asking alone fits nothing
                points += column.points
                name_shares += column.name_shares
                most += column.most
        stretch = 3 * 2**30 // max(most, 1)  # so that top bytes tell tools apart, with room left for the bonus
        values = array("I", (points * stretch).to_bytes(4 * count, sys.byteorder))
        shares = name_shares.to_bytes(count + 1, "little")  # five synonyms of one name overflow, and lose the bonus
        for covered in _MOST_OF_NAME.finditer(shares, 0, count):
            tool = covered.start()
            values[tool] = int(values[tool] * (1 + NAME_BONUS * min(shares[tool] / _WHOLE_NAME, 1) ** 4))
        return Scores(values, stretch * _UNIT, self._named(query.strip(), typed))

    def explain(self, query: str, scores: Scores, tool: int) -> list[tuple[float, str]]:
        """The parts of the tool's points."""
        typed, lines = words(query), []
        for part in self._vocabulary.parts(query, typed):
            matches = [
                (base + rate * posting.strengths[at], term, how, at < posting.named)
                for term, how, posting, base, rate in self._offers(part, _match_points(typed))
                for at, holder in enumerate(array("I", posting.tools))
                if holder == tool
            ]
            if matches:
                points, term, how, named = max(matches)
                via = "" if how in ("word", "phrase") else f" as {term!r} ({how})"
                lines.append((points / _UNIT, f"{part!r}{via}{', in its name' if named else ''}"))
        lines.sort(reverse=True)
        if (bonus := scores.of(tool) - sum(points for points, _ in lines)) > 0.01:
            lines.append((bonus, "the query covers its name"))
        if tool in scores.exact:
            lines.insert(0, (scores.exact[tool], "the query is its name"))
        return lines

    def _offers(self, part: str, match: int) -> Iterator[tuple[str, str, Posting, int, int]]:
        """Each meaning's term, origin and posting, and its points: a base, and a rate for each unit of strength."""
        own = float("inf")
        for term, how in self._vocabulary.meanings(part).items():
            posting = _POSTING.decode(self.index.postings[term])
            if how == "word":
                own = posting.rarity
            rarity = min(posting.rarity, own)  # a rare synonym must not outweigh the word itself
            base = 0 if how in ("phrase", "question") else match
            yield term, how, posting, base, int(_UNIT * TRUST[how] * rarity / 100)

    def _column_of(self, part: str, match: int) -> _Column | None:
        """A tool is credited with its best meaning of the part, and no other."""
        if not (offers := list(self._offers(part, match))):
            return None
        lengths = self.index.name_lengths
        points, shares, most = array("I", bytes(4 * len(lengths))), bytearray(len(lengths)), 0
        for _, how, posting, base, rate in offers:
            tools = array("I", posting.tools)
            most = max(most, base + rate * max(posting.strengths))
            for tool, strength in zip(tools, posting.strengths, strict=True):
                if (worth := base + rate * strength) > points[tool]:
                    points[tool] = worth
            if posting.named and how != "phrase":
                share = _WHOLE_NAME * TRUST[how]
                for tool in tools[: posting.named]:
                    if share > shares[tool] * lengths[tool]:
                        shares[tool] = round(share / lengths[tool])
        return _Column(int.from_bytes(points, sys.byteorder), int.from_bytes(shares, "little"), most)

    def _named(self, query: str, typed: list[str]) -> dict[int, int]:
        """The tools that the query names: `get_issue`, `getIssue`, `github::get_issue` or `mcp__github__get_issue`."""
        index, found = self.index, {}
        for at in range(min(len(typed), 8)):
            for tool in index.spellings.get("".join(typed[at:]), ()):
                server, name = index.servers[index.owners[tool]], index.names[tool]
                if not at or "".join(typed[:at]).removeprefix("mcp") == "".join(words(server)).removeprefix("mcp"):
                    found[tool] = EXACT * (2 if query in (name, f"{server}::{name}") else 1)
        return found


def _match_points(typed: list[str]) -> int:
    return int(_UNIT * MATCH) if len(set(typed) - STOP_WORDS) <= KEYWORDS else 0
