"""A million calls through one gateway, each checked: do its memory and descriptors stay flat? And what do jobs cost?

Among the plain calls are jobs, paged results, timeouts, cancellations, unknown tools, crashes and reloads.
"""

import argparse
import itertools
import json
import os
import signal
import statistics
import sys

from benchmarks.client import adopt_orphans, body, now, rss_mb
from benchmarks.gateways import Mcpgw, call, synthetic

IN_FLIGHT = 32
PAGE = 20_000
ROUND = 5000  # calls between two bouts of trouble


def head(client, params):
    return json.loads(client.request("tools/call", params)["result"]["content"][0]["text"])


def echoes(gateway, count):
    client, expected = gateway.client, {}
    for n in range(count + IN_FLIGHT):
        if n < count:
            expected[client.start("tools/call", gateway.invoke("s0", "echo", {"message": str(n)}))] = str(n)
        if n >= IN_FLIGHT:
            response = client.response()
            assert body(response) == expected.pop(response["id"]), response


def job(client, tool, **args):
    id = head(client, call("gateway_invoke_async", id=f"s0::{tool}", args=args))["jobId"]
    assert head(client, call("gateway_invoke_status", jobId=id, waitMs=60_000))["status"] == "completed"


def pages(gateway, size):
    page = head(gateway.client, gateway.invoke("s0", "blob", {"size": size}))
    while "nextOffset" in page:
        page = head(gateway.client, call("gateway_invoke_status", jobId=page["jobId"], offset=page["nextOffset"]))
    assert page["chars"] == size


def trouble(gateway, number):
    """Twelve calls that leave the common path."""
    client = gateway.client
    cancelled = client.start("tools/call", gateway.invoke("s1", "sleep", {"ms": 60_000}))
    client.notify("notifications/cancelled", {"requestId": cancelled})
    job(client, "echo", message="job")
    pages(gateway, 5 * PAGE)
    for params, code in (
        (call("gateway_invoke", id="s1::sleep", args={"ms": 60_000}, timeoutMs=1), "TIMEOUT"),
        (gateway.invoke("s0", f"absent_{number}", {}), "TOOL_NOT_FOUND"),
    ):
        assert head(client, params)["error"]["code"] == code
    assert body(client.request("tools/call", gateway.invoke("s1", "echo", {"message": "up"}))) == "up"
    assert head(client, gateway.invoke("s1", "crash", {}))["error"]["code"] == "OUTCOME_UNKNOWN"
    gateway.configure(results={"max_chars": PAGE}, jobs={"keep_ms": 60_000 + number})
    gateway.process.send_signal(signal.SIGHUP)


def soak(gateway, calls):
    pid, rounds, start, rows = gateway.process.pid, max(calls // ROUND, 10), now(), []
    print("| Calls | Seconds | Memory, MB | Descriptors | Threads |\n|---|---|---|---|---|")
    for number in range(1, rounds + 1):
        trouble(gateway, number)
        echoes(gateway, ROUND - 12)
        if number % (rounds // 10) == 0:
            rows.append((rss_mb([pid]), *(len(os.listdir(f"/proc/{pid}/{kind}")) for kind in ("fd", "task"))))
            print("| {:,} | {:.0f} | {:.1f} | {} | {} |".format(number * ROUND, now() - start, *rows[-1]), flush=True)
    return all(last <= first * 1.1 + 1 for first, last in zip(rows[0], rows[-1], strict=True))


def costs(gateway):
    print("\n| Work | Median, ms |\n|---|---|")
    for name, work, times in (
        ("A job, from submission to its result", lambda: job(gateway.client, "echo", message="job"), 200),
        ("Every page of 100 kB", lambda: pages(gateway, 100_000), 50),
        ("Every page of 10 MB", lambda: pages(gateway, 10_000_000), 5),
    ):
        moments = [now(), *(work() or now() for _ in range(times))]
        print(f"| {name} | {statistics.median(b - a for a, b in itertools.pairwise(moments)) * 1000:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    calls = parser.parse_args().calls
    adopt_orphans()
    with Mcpgw(synthetic(2, 20)) as gateway:
        gateway.configure(results={"max_chars": PAGE})
        gateway.launch()
        gateway.client.initialize()
        flat = soak(gateway, calls)
        costs(gateway)
    sys.exit(0 if flat else "something grew by more than a tenth")


if __name__ == "__main__":
    main()
