"""Search over the catalog."""

import re
from collections.abc import Callable, Mapping
from itertools import islice

from msgspec import Struct

from mcpgw.catalog.listing import Listing
from mcpgw.config.plan import Plan


class Hit(Struct, gc=False):
    server: str
    tool: str
    score: float
    why: tuple[str, ...] = ()  # filled when asked for: one line for each part of the score


class Finder:
    def __init__(self) -> None:
        self.ready = False
        self._listings: dict[str, Listing] = {}
        self._words: dict[tuple[str, str], set[str]] = {}

    def update(self, plan: Plan, listings: Mapping[str, Listing]) -> None:
        self._listings, self.ready = dict(listings), False

    async def prepare(self) -> None:
        self._words = {
            (server, name): _words(f"{server} {name} {tool.summary} {bytes(tool.definition).decode()}")
            for server, listing in self._listings.items()
            for name, tool in listing.tools.items()
        }
        self.ready = True

    def search(
        self,
        query: str,
        limit: int,
        allowed: Callable[[str, str], bool] | None,
        server: str | None = None,
        explain: bool = False,
    ) -> list[Hit]:
        asked = _words(query)
        hits = [Hit(*key, len(asked & words)) for key, words in self._words.items() if server in (None, key[0])]
        hits.sort(key=lambda hit: -hit.score)
        return list(islice((h for h in hits if h.score and (not allowed or allowed(h.server, h.tool))), limit))

    def close(self) -> None:
        self._words = {}


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))
