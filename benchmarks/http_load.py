"""Many HTTP clients at once, half of each era, each calling without a pause. Every answer is checked."""

import argparse
import asyncio
import itertools
import json
import os
import re
import resource
import sys
from collections import Counter
from pathlib import Path
from statistics import quantiles

import uvloop

from benchmarks.client import PROTOCOL, adopt_orphans, now, rss_mb
from benchmarks.gateways import McpgwHttp, synthetic

MODERN = "2026-07-28"
STAMP = {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}


class Client:
    """One connection. The calls here are quick and quiet, so each is answered with plain JSON."""

    def __init__(self, modern):
        self.modern, self.ids = modern, itertools.count()
        self.headers = {"Host": "localhost", "Content-Type": "application/json"}
        self.headers |= {"Accept": "application/json, text/event-stream"}

    async def open(self, port):
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        if self.modern:
            self.headers |= {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": "gateway_invoke"}
        else:
            hello = {"protocolVersion": PROTOCOL, "capabilities": {}, "clientInfo": {"name": "load", "version": "1"}}
            head, _ = await self.post("initialize", hello)
            self.headers["Mcp-Session-Id"] = re.search(rb"mcp-session-id: (\w+)", head)[1].decode()

    async def post(self, method, params):
        params = params | {"_meta": STAMP} if self.modern else params
        body = json.dumps({"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params})
        fields = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        self.writer.write(f"POST /mcp HTTP/1.1\r\n{fields}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        head = await self.reader.readuntil(b"\r\n\r\n")
        return head, json.loads(await self.reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1])))


async def load(gateway, clients, seconds):
    times, lost, end = [], Counter(), now() + seconds

    async def work(number):
        client, server = Client(modern=number % 2), f"s{number // 2 % len(gateway.servers)}"
        try:
            async with asyncio.timeout(seconds + 30):
                await client.open(gateway.client.port)
                while (start := now()) < end:
                    message = f"{number} {start}"
                    _, reply = await client.post("tools/call", gateway.invoke(server, "echo", {"message": message}))
                    times.append((now() - start) * 1000)
                    if reply["result"]["content"][0]["text"] != message:
                        lost["a wrong answer"] += 1
        except (OSError, EOFError, LookupError, TypeError) as error:
            lost[repr(error)] += 1

    await asyncio.gather(*map(work, range(clients)))
    return times, lost


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    adopt_orphans()

    with McpgwHttp(synthetic(10, 50)) as gateway:
        gateway.configure(http={"max_sessions": args.clients + 1}, audit={"max_mb": 10**6})
        gateway.prepare()
        gateway.launch()
        before = cpu_seconds(gateway.process.pid)
        times, lost = uvloop.run(load(gateway, args.clients, args.seconds))
        cpu = cpu_seconds(gateway.process.pid) - before
        peak = rss_mb([gateway.process.pid], "VmHWM")
        gateway.stop()
        with next(gateway.home.rglob("audit.jsonl")).open() as audit:
            audited = sum('"gateway_invoke"' in line for line in audit)

    cuts = quantiles(times, n=100)
    print(f"{args.clients} clients: {len(times):,} calls, {len(times) / args.seconds:,.0f} a second")
    print(f"lost: {lost.total()} {dict(lost) or ''}; in the audit log: {audited:,}")
    print(f"latency: median {cuts[49]:.0f} ms, 99th percentile {cuts[98]:.0f} ms")
    print(f"the gateway: {cpu / len(times) * 1e6:.0f} µs of CPU for each call, {peak:.0f} MB at most")
    sys.exit(1 if lost or audited != len(times) else 0)


if __name__ == "__main__":
    main()
