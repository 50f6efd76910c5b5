"""How well a running gateway finds tools, and what that costs in tokens.

DATA is a folder of catalogs (NAME-catalog.json: {server: {description, tools}}) and labelled queries
(NAME-queries.jsonl: {query, kind, relevant: [id]}). Each NAME that has both is a set. If there is a
distractors-catalog.json, the set `real` is run again with its tools added, as `big`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import mean

from benchmarks.rivals import tokens
from tests.harness import ROOT, Home, eventually, json_of, text_of

# How the model is reached and where it is kept.
HUB = ("HF_", "SSL_", "HTTP_", "HTTPS_", "NO_PROXY", "XDG_CACHE_HOME")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--semantic", action="store_true", help="switch search.semantic on")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        pyz, extra = Path(scratch, "mcpgw.pyz"), ["--extra", "semantic"] * args.semantic
        subprocess.run([sys.executable, ROOT / "build_zipapp.py", "--output", pyz, *extra], check=True)
        for name, (catalog, queries) in sets(args.data).items():
            Path(scratch, name).mkdir()
            with closing(Home(Path(scratch, name), [sys.executable, pyz], Path(scratch, "cache"))) as home:
                print(f"{name}: {sum(len(server['tools']) for server in catalog.values())} tools")
                client = start(home, catalog, args.semantic)
                answers = [text_of(client.call("gateway_search", query=query["query"])) for query in queries]
                print_ranks(queries, answers)
                print_tokens(client, catalog, queries, answers)


def sets(data):
    found = {}
    for path in sorted(data.glob("*-queries.jsonl")):
        name = path.name.removesuffix("-queries.jsonl")
        catalog = json.loads((data / f"{name}-catalog.json").read_bytes())
        found[name] = catalog, [json.loads(line) for line in path.read_bytes().splitlines()]
    if "real" in found and (distractors := data / "distractors-catalog.json").exists():
        found["big"] = found["real"][0] | json.loads(distractors.read_bytes()), found["real"][1]
    return found or sys.exit(f"There is no NAME-queries.jsonl in {data}.")


def start(home, catalog, semantic):
    """A client of a gateway that has listed every server and, if asked to, embedded every tool."""
    servers = {}
    for number, (name, server) in enumerate(catalog.items()):
        (tools := home.path / f"{number}.json").write_text(json.dumps(server["tools"]))
        description = server["description"].replace("${", "$${")
        servers[name] = home.mock(str(number), tools_file=str(tools)) | {"description": description}
    home.configure(servers, search={"semantic": semantic})
    hub = {key: value for key, value in os.environ.items() if key.upper().startswith(HUB)}
    client = home.start(env=hub | {"HOME": str(Path.home())})

    def probe():
        return json_of(client.call("gateway_search", query="get the list of things", explain=True))

    eventually(lambda: "unavailable" not in probe(), 300)
    eventually(lambda: not semantic or "meaning is near" in str(probe()), 900)
    return client


def print_ranks(queries, answers):
    ranks = {}
    for query, answer in zip(queries, answers, strict=True):
        ids = [result["id"] for result in json.loads(answer)["results"]]
        rank = next((at for at, id in enumerate(ids, 1) if id in query["relevant"]), float("inf"))
        for kind in ("all", query["kind"]):
            ranks.setdefault(kind, []).append(rank)
    for kind, found in ranks.items():
        first, five = (mean(rank <= cut for rank in found) for cut in (1, 5))
        reciprocal = mean(1 / rank for rank in found)
        print(f"  {kind:8} n={len(found):<4} hit@1 {first:6.1%}  hit@5 {five:6.1%}  MRR@10 {reciprocal:.3f}")


def print_tokens(client, catalog, queries, answers):
    def compact(value):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

    def each(texts):
        return tokens("\n".join(texts)) / len(texts)

    ids = [query["relevant"][0] for query in queries]
    tools = {f"{name}::{tool['name']}": tool for name, server in catalog.items() for tool in server["tools"]}
    ids = [id for id in ids if id in tools]
    costs = {
        "every tool, listed directly": tokens(compact(list(tools.values()))),
        "the gateway's tools": tokens(compact(list(client.tools().values()))),
        "its instructions": tokens(client.greeting["instructions"]),
        "a search call": each(
            [compact({"name": "gateway_search", "arguments": {"query": q["query"]}}) for q in queries]
        ),
        "its answer": each(answers),
        "an answer of ten results": each([answer for answer in answers if json.loads(answer)["found"] == 10] or [""]),
        "a definition, if it is needed": each([compact(tools[id]) for id in ids]),
        "an invoke call, less args": each([compact({"name": "gateway_invoke", "arguments": {"id": id}}) for id in ids]),
    }
    for what, cost in costs.items():
        print(f"  {cost:7.0f} tokens  {what}")


if __name__ == "__main__":
    main()
