"""Search over one agent's tools: it keeps the index and the vectors in step with them, and picks the results."""

import asyncio
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from itertools import chain, islice
from typing import TYPE_CHECKING

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import asdict

from mcpgw.catalog.child import Child
from mcpgw.catalog.corpus import Shelf
from mcpgw.catalog.index import VERSION, Index
from mcpgw.catalog.listing import Listing
from mcpgw.catalog.ranker import Ranker
from mcpgw.catalog.signature import summarize
from mcpgw.catalog.store import Entry
from mcpgw.config.extras import missing
from mcpgw.config.plan import Plan
from mcpgw.config.schema import Search, Semantic
from mcpgw.protocol.errors import GatewayError
from mcpgw.upstream.loop import spawn

if TYPE_CHECKING:
    from mcpgw.catalog.semantic import Meanings

log = logging.getLogger("mcpgw")


class Hit(Struct, gc=False):
    server: str
    tool: str
    score: float
    why: tuple[str, ...] = ()  # filled when asked for: one line for each part of the score


class _Sources(Struct):
    """All that the results depend on."""

    settings: Search
    model: str | None
    servers: list[tuple[str, str, str, list[str]]]  # the name, the description, the listing's digest and the tools


class Finder:
    def __init__(self) -> None:
        self.ready = False
        self._trouble = ""  # why semantic search last failed, so that it is logged once
        self._sources = _Sources(Search(), None, [])
        self._listings: Mapping[str, Listing] = {}
        self._ranker: Ranker | None = None
        self._meanings: Meanings | None = None
        self._indexer: Child | None = None  # one that was started ahead
        self._indexing: asyncio.Task[None] | None = None
        self._embedding: asyncio.Task[None] | None = None

    def update(self, plan: Plan, listings: Mapping[str, Listing]) -> None:
        if listings is self._listings:
            return
        self._listings = listings
        servers = [(name, plan.servers[name].description, it.digest, list(it.tools)) for name, it in listings.items()]
        if (sources := _Sources(plan.search, _model(plan), servers)) != self._sources:
            self._sources, self.ready = sources, False

    def expect_work(self) -> None:
        """On a cold start, the indexer does its imports while the servers are listed."""
        if not (self._indexer or self._indexing):
            self._indexer = Child("indexer")

    async def prepare(self) -> None:
        """Return when `search` may be called. Vectors follow in the background."""
        while not self.ready:
            if self._indexing is None or self._indexing.done():
                self._indexing = asyncio.create_task(self._index())
            await asyncio.shield(self._indexing)

    async def prepare_fully(self) -> None:
        """Wait for the vectors too."""
        await self.prepare()
        while self._embedding and not self._embedding.done():
            await asyncio.wait([self._embedding])
            await self.prepare()

    def search(self, query: str, limit: int, server: str | None = None, explain: bool = False) -> list[Hit]:
        assert self._ranker
        ranker, index = self._ranker, self._ranker.index
        scores, tools = ranker.score(query), ranker.tools_of(server)
        ranked = self._meanings.descending(query, scores, tools) if self._meanings else scores.descending(tools)
        if exact := scores.exact:
            first = [(tool, points + scores.of(tool)) for tool, points in exact.items() if tool in tools]
            ranked = chain(sorted(first, key=lambda hit: -hit[1]), (hit for hit in ranked if hit[0] not in exact))
        hits = []
        for tool, points in islice(ranked, limit):
            hits.append(hit := Hit(index.servers[index.owners[tool]], index.names[tool], points))
            if explain:
                parts = ranker.explain(query, scores, tool)
                if (meaning := points - scores.of(tool) - exact.get(tool, 0)) > 0.005:
                    parts.append((meaning, "its meaning is near the query's"))
                hit.why = tuple(f"{share:7.2f}  {reason}" for share, reason in parts)
        return hits

    def close(self) -> None:
        for task in filter(None, (self._indexing, self._embedding)):
            task.cancel()
        if self._indexer:
            self._indexer.dismiss()

    async def _index(self) -> None:
        sources, listings = self._sources, self._listings
        entry = Entry("index", VERSION, sources.settings.weights, sources.servers)
        index, indexer, self._indexer = None, self._indexer, None
        with suppress(DecodeError):
            index = msgpack.decode(entry.load(), type=Index)
        if index is None:
            request = [asdict(sources.settings.weights), _shelves(sources, listings)]
            try:
                data = await (indexer or Child("indexer")).ask(request)
            except OSError as error:
                why = f"the search index could not be built: {error}. Tools can still be called by id."
                raise GatewayError("SERVER_UNAVAILABLE", why) from error
            entry.save(data, keep=64)
            index = msgpack.decode(data, type=Index)
        elif indexer:
            indexer.dismiss()
        self._ranker, self._meanings, self.ready = Ranker(index, sources.settings), None, sources is self._sources
        if self._embedding:
            self._embedding.cancel()
        if self.ready and sources.model and index.names:
            self._embedding = spawn(self._embed(sources.model, _shelves(sources, listings), len(index.names)))

    async def _embed(self, model: str, shelves: list[Shelf], count: int) -> None:
        try:
            if advice := missing("semantic"):
                raise ImportError(advice)
            answer = await Child("embedder").ask([os.getpid(), model, shelves])
            files, vectors = msgpack.decode(answer, type=tuple[tuple[str, str], bytes])
            semantic = await asyncio.to_thread(import_module, "mcpgw.catalog.semantic")
            self._meanings, self._trouble = await asyncio.to_thread(semantic.Meanings, files, vectors, count), ""
        except (ImportError, OSError) as error:
            trouble = f"search.semantic cannot use {model}, so search goes by words alone: {error}"
            if trouble != self._trouble:
                log.error("%s", trouble)
            self._trouble = trouble


def _shelves(sources: _Sources, listings: Mapping[str, Listing]) -> list[Shelf]:
    shelves = []
    for name, description, *_ in sources.servers:
        tools = [(tool.name, tool.summary, bytes(tool.definition)) for tool in listings[name].tools.values()]
        shelves.append(Shelf(name, description or summarize(listings[name].instructions), tools))
    return shelves


def _model(plan: Plan) -> str | None:
    """A name on Hugging Face, or the absolute path of a folder."""
    if not (chosen := plan.search.semantic):
        return None
    model = chosen.model if isinstance(chosen, Semantic) else Semantic().model
    folder = os.path.join(os.path.dirname(plan.config_path), model)
    return os.path.normpath(folder) if os.path.isdir(folder) else model
