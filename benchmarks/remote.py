"""CPU for each call to a remote server: the whole gateway process, against the SDK's client, in turns.

The server is the Python SDK's, on loopback. The gateway also reads the call on stdio, applies rules and audits it.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time

import uvloop
from mcp import Client

from benchmarks.client import Http, adopt_orphans, body
from benchmarks.gateways import HERE, Mcpgw, free_port
from benchmarks.http_load import cpu_seconds
from tests import provision

LOADS = {"small": ({"message": "hello"}, 1), "1 MB": ({"message": "0123456789", "times": 100_000}, 4)}


def through_gateway(gateway, arguments, calls):
    params = gateway.invoke("far", "echo", arguments)
    expected = arguments["message"] * arguments.get("times", 1)
    start = cpu_seconds(gateway.process.pid)
    for _ in range(calls):
        if body(gateway.client.request("tools/call", params)) != expected:
            raise RuntimeError("wrong answer")
    return (cpu_seconds(gateway.process.pid) - start) / calls


async def through_sdk(url, arguments, calls):
    async with Client(url) as client:
        await client.call_tool("echo", arguments)
        start = time.process_time()
        for _ in range(calls):
            await client.call_tool("echo", arguments)
        return (time.process_time() - start) / calls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    adopt_orphans()
    pythons = {"2026-07-28, JSON": sys.executable, "2025-11-25, SSE": provision.legacy_python()}
    print("| Server | Result | mcpgw, µs | SDK client, µs | Ratio |\n|---|---|--:|--:|--:|")
    for (server, python), (load, (arguments, rarity)) in itertools.product(pythons.items(), LOADS.items()):
        port, calls = free_port(), args.calls // rarity
        url = f"http://127.0.0.1:{port}/mcp"
        with Mcpgw({"far": {"url": url}}) as gateway:
            script = HERE.parent / "tests/sdk_remote_server.py"
            subprocess.Popen([python, script, "http"], env=os.environ | {"PORT": str(port)})
            Http(port, "/mcp")  # waits until it listens
            gateway.launch()
            gateway.client.initialize()
            through_gateway(gateway, arguments, 10)
            rounds = [
                (through_gateway(gateway, arguments, calls), uvloop.run(through_sdk(url, arguments, calls)))
                for _ in range(args.rounds)
            ]
        ours, theirs = (statistics.median(side) * 1e6 for side in zip(*rounds, strict=True))
        print(f"| {server} | {load} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
