"""Ranking by meaning, added to the lexical score. Needs the `semantic` extra."""

from collections.abc import Iterator
from functools import lru_cache

import numpy

from mcpgw.catalog.embedder import Model
from mcpgw.catalog.ranker import Scores
from mcpgw.catalog.text import words

WEIGHT = 1.2  # a cosine of 1 is worth this many of the best lexical score...
FLOOR = 10  # ...plus these points, so that meaning decides where the words found little
LEAST_COSINE = 0.25  # for a tool that matches no word

_model = lru_cache(1)(Model)


class Meanings:
    def __init__(self, files: tuple[str, str], vectors: bytes, count: int) -> None:
        self._model = _model(*files)
        self._vectors = numpy.frombuffer(vectors, "float32").reshape(count, -1)

    def descending(self, query: str, scores: Scores, tools: range) -> Iterator[tuple[int, float]]:
        """Like `Scores.descending`, with points for meaning added."""
        if query.isascii():  # identifiers and paths are taken apart, as tools' names were
            query = " ".join(words(query))
        lexical = numpy.frombuffer(scores.values, "uint32") / scores.scale
        # einsum, since `@` would wake a pool of BLAS threads that then spin
        cosines = numpy.einsum("td,d->t", self._vectors, self._model.embed(query))
        points = lexical + WEIGHT * (lexical.max() + FLOOR) * cosines.clip(0)
        fitting = numpy.flatnonzero((lexical > 0) | (cosines >= LEAST_COSINE))
        for tool in map(int, fitting[numpy.argsort(-points[fitting], kind="stable")]):
            if tool in tools:
                yield tool, float(points[tool])
