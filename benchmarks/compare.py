"""mcpgw beside its rivals, in interleaved rounds. The table shows the median of the rounds."""

import argparse
import json
import sys
import time
from statistics import median

from benchmarks import chart, rivals
from benchmarks.client import adopt_orphans, descendants, latencies, now, rss_mb, throughput
from benchmarks.gateways import GATEWAYS, synthetic

QUERIES = ["create issue", "list calendar", "delete a branch", "export customer invoice", "search document owner"]
COLUMNS = {
    "ready": "Ready",
    "catalog": "Whole catalog",
    "added": "Added per call",
    "rate": "Calls/s",
    "large": "10 MB result",
    "search": "Search",
    "lookup": "Schema lookup",
    "own": "Own MB",
    "tree": "Idle tree MB",
    "tokens": "Listed tokens",
}
NOISY = "Added to a 10 MB result"  # a small difference of two large times, which a bar would overstate
# The label; our gateway and column; the rival and its column; the ratio aimed for.
TARGETS = [
    ("Ready", "mcpgw", "ready", "mcp-compressor", "ready", 0.36),
    ("Whole catalog, warm", "mcpgw", "catalog", "mcp-compressor", "catalog", 0.41),
    ("Whole catalog, cold", "mcpgw-cold", "catalog", "mcp-compressor", "catalog", 1.0),
    ("Added per call", "mcpgw", "added", "mcp-compressor", "added", 0.5),
    ("Calls/s", "mcpgw", "rate", "mcp-compressor", "rate", 4.4),
    (NOISY, "mcpgw", "large_added", "mcp-compressor", "large_added", 0.5),
    ("Search, against its schema lookup", "mcpgw", "search", "mcp-compressor", "lookup", 2.1),
    ("Own memory", "mcpgw", "own", "mcp-compressor", "own", 0.8),
    ("Idle tree memory", "mcpgw", "tree", "mcp-compressor", "tree", 0.25),
    ("HTTP: added per call", "mcpgw-http", "added", "mcp-proxy", "added", 0.33),
    ("HTTP: calls/s", "mcpgw-http", "rate", "mcp-proxy", "rate", 3),
]


def measure(gateway, seconds, row):
    gateway.prepare()
    start = now()
    gateway.launch()
    for client in gateway.clients:
        client.initialize()
        client.tools()
    row["ready"] = (now() - start) * 1000
    while not gateway.whole_catalog():
        if now() - start > 120:
            raise TimeoutError("the catalog was never whole")
        time.sleep(0.01)
    row["catalog"] = (now() - start) * 1000
    time.sleep(1)
    row["tree"] = rss_mb(descendants())
    if gateway.process:
        row["own"] = rss_mb([gateway.process.pid])
    tools = [tool for client in gateway.clients for tool in client.tools()]
    row["tokens"] = rivals.tokens(json.dumps(tools, separators=(",", ":"), ensure_ascii=False))

    client, hello = gateway.client, gateway.invoke("s0", "echo", {"message": "hello"})
    row["call"] = median(latencies(client, [hello], "hello", seconds, 3000))
    if gateway.search(""):
        row["search"] = median(latencies(client, list(map(gateway.search, QUERIES)), "workspace", seconds / 2, 300))
    if lookup := gateway.lookup("s0", "echo"):
        row["lookup"] = median(latencies(client, [lookup], "message", seconds / 2, 300))
    large = gateway.invoke("s0", "blob", {"size": 10**7})
    row["large"] = median(latencies(client, [large], "x" * 10**7, seconds, 30))
    row["rate"] = throughput(client, hello, "hello", seconds)


def medians(rounds):
    """By gateway and column. What a gateway adds is measured against no gateway, in the same round."""
    for rows in rounds.values():
        for row, direct in zip(rows, rounds["direct"], strict=True):
            if row is not direct:
                row |= {
                    added: row[key] - direct[key]
                    for key, added in (("call", "added"), ("large", "large_added"))
                    if key in row
                }
    keys = {name: {key for row in rows for key in row} for name, rows in rounds.items()}
    return {
        name: {key: median(row[key] for row in rounds[name] if key in row) for key in keys[name]} for name in rounds
    }


def figure(value):
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gateways", nargs="*", default=list(GATEWAYS), help=" ".join(GATEWAYS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--servers", type=int, default=10)
    parser.add_argument("--tools", type=int, default=50, help="for each server")
    parser.add_argument("--agents", type=int, default=1, help="in mcpgw's rules")
    parser.add_argument("--seconds", type=float, default=2, help="for one measurement")
    parser.add_argument("--chart", metavar="SVG", help="draw the ratios here")
    args = parser.parse_args()
    rounds = {name: [] for name in ["direct", *args.gateways]}
    for name in rounds.keys() & rivals.PACKAGES:
        rivals.folder(name)
    rivals.tokens("")
    rivals.go_offline()
    adopt_orphans()

    for number in range(1, args.rounds + 1):
        for name, rows in rounds.items():
            print(f"round {number}: {name}", file=sys.stderr)
            rows.append({})
            with GATEWAYS[name](synthetic(args.servers, args.tools), args.agents) as gateway:
                try:
                    measure(gateway, args.seconds, rows[-1])
                except (OSError, EOFError, RuntimeError) as error:
                    print(f"{name} failed in round {number}: {error!r:.300}\n")

    table = medians(rounds)
    print_table(
        ["Times in ms", *COLUMNS.values()],
        [[name, *(figure(row.get(key)) for key in COLUMNS)] for name, row in table.items()],
    )
    ratios = [
        (label, rival, table[ours][key] / table[rival][their_key], target, key == "rate")
        for label, ours, key, rival, their_key, target in TARGETS
        if key in table.get(ours, ()) and table.get(rival, {}).get(their_key, 0) > 0
    ]
    print_table(
        ["", "Against", "Ratio", "Aim", "Met"],
        [
            [
                label,
                rival,
                f"{ratio:.2f}",
                f"{'≥' if more else '≤'} {target}",
                "yes" if (ratio >= target) == more else "no",
            ]
            for label, rival, ratio, target, more in ratios
        ],
    )
    if args.chart:
        bars = [
            (f"{label} ({rival})", ratio if more else 1 / ratio)
            for label, rival, ratio, _, more in ratios
            if label != NOISY
        ]
        chart.draw(args.chart, "How many times better than the rival, in one run", bars)


if __name__ == "__main__":
    main()
