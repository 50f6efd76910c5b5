"""How long the lexical ranker takes, and how much memory its index needs, as the catalog grows.

DATA is the folder that search_quality reads. Its tools are taken in order, and repeated under other servers' names as
often as a size needs. Each query of the set `real` is asked once of a fresh index, and then again.
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
import tracemalloc
from itertools import count, islice
from pathlib import Path
from statistics import median, quantiles

from msgspec import Raw

from benchmarks.search_quality import sets
from mcpgw.catalog.definition import read_tool
from mcpgw.catalog.finder import Finder
from mcpgw.catalog.listing import Listing
from mcpgw.config.source import Source


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--tools", type=int, nargs="+", default=[500, 2500, 10_000], metavar="N")
    args = parser.parse_args()
    found = sets(args.data)
    catalog, queries = found.get("big") or found["real"]
    print("  tools  build ms  load ms  index MB  first ms (p95)  again ms (p95)")
    for size in args.tools:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["MCPGW_CACHE"] = scratch
            asyncio.run(measure(*grown(catalog, size, Path(scratch)), [query["query"] for query in queries]))


def grown(catalog, size, folder):
    """A Plan and its listings, with this many tools."""
    copies = ((f"{name} {n or ''}".strip(), server) for n in count() for name, server in catalog.items())
    listings, servers = {}, {}
    for name, server, tool in islice(((*copy, tool) for copy in copies for tool in copy[1]["tools"]), size):
        servers[name] = {"command": "unused", "description": server["description"].replace("${", "$${")}
        listing = listings.setdefault(name, Listing(name, 0, "", {}, "", {}, {}, {}, {}))
        listing.tools[tool["name"]] = read_tool(tool["name"], Raw(json.dumps(tool)))
    (config := folder / "config.json").write_text(json.dumps({"servers": servers}))
    return Source(config=str(config), rules=None, surfaces=(), debug=False, environ={}).load(), listings


async def measure(plan, listings, queries):
    async def prepared():
        finder, began = Finder(), time.perf_counter()
        finder.update(plan, listings)
        await finder.prepare()
        return finder, 1000 * (time.perf_counter() - began)

    def asked(finder):
        times = []
        for query in queries:
            began = time.perf_counter()
            finder.search(query, 10)
            times.append(1000 * (time.perf_counter() - began))
        return f"{median(times):8.3f} ({quantiles(times, n=20)[-1]:.2f})"

    finder, build = await prepared()
    asked(finder)  # what is imported or read once for each run is not timed
    finder, load = await prepared()
    first, again = asked(finder), asked(finder)
    tracemalloc.start()
    finder, _ = await prepared()
    asked(finder)
    megabytes = tracemalloc.get_traced_memory()[0] / 1e6
    tracemalloc.stop()
    size = sum(len(listing.tools) for listing in listings.values())
    print(f"{size:7}  {build:8.0f}  {load:7.1f}  {megabytes:8.1f} {first} {again}")


if __name__ == "__main__":
    main()
