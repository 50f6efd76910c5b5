"""The packed arithmetic of the ranker, against the plain sums that `explain` makes."""

import json
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from mcpgw.catalog import vocabulary
from mcpgw.catalog.corpus import Shelf
from mcpgw.catalog.indexer import build
from mcpgw.catalog.ranker import NAME_BONUS, Ranker
from mcpgw.config.schema import Search, Weights

WORDS = ["get", "read", "fetch", "show", "list", "file", "files", "folder", "the", "PR", "pullRequest", "fiel", "文件"]
texts = st.lists(st.sampled_from(WORDS) | st.text(max_size=5), max_size=9).map(" ".join)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.lists(st.tuples(texts, texts), max_size=5), max_size=3), texts)
def test_scores_are_the_sums_of_their_parts_and_come_in_order(servers, query):
    shelves = [
        Shelf(f"s{number}", "", [(name, about, json.dumps({"description": about}).encode()) for name, about in tools])
        for number, tools in enumerate(servers)
    ]
    ranker = Ranker(build(asdict(Weights()), shelves), Search())
    scores, tools = ranker.score(query), ranker.tools_of(None)
    matching = []
    for tool in tools:
        plain = sum(points for points, why in ranker.explain(query, scores, tool) if not why.startswith("the query"))
        assert plain - 1e-6 <= scores.of(tool) <= plain * (1 + NAME_BONUS) + 1e-6
        matching += [tool] * bool(plain)
    assert [tool for tool, _ in scores.descending(tools)] == sorted(matching, key=scores.of, reverse=True)


def test_every_line_of_the_related_words_is_found():
    lines = Path(vocabulary.__file__).with_name("related.txt").read_text().splitlines()[1:]
    for term, related in (line.split(":") for line in lines):
        assert vocabulary._related(term) == related.split()
    assert [vocabulary._related(word) for word in ("", "0", "zzzz", "é")] == [None] * 4
