"""What rules and the audit log add to a call, and what `audit --stats` takes to read a long log."""

import argparse
import json
import subprocess
import sys
from contextlib import ExitStack
from statistics import median

from benchmarks.client import adopt_orphans, latencies
from benchmarks.compare import figure, print_table
from benchmarks.gateways import MCPGW, Mcpgw, synthetic

RUNS, TURNS, CALLS = 8, 50, 200
# A child's peak memory starts at its parent's, so the parent must be small.
USAGE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Bare(Mcpgw):
    def configure(self):
        self.config.write_text(json.dumps({"servers": self.servers, "audit": {"enabled": False}}))

    def argv(self):
        return [*MCPGW, self.config]


class LimitedArguments(Mcpgw):
    def configure(self):
        rules = {"allow": {"servers": ["*"], "args": {"s0::echo": {"message": ["hel*"]}}}}
        super().configure(agents={"a": rules})


def shares():
    """The gateways take turns, so that the machine's drift falls on all alike."""
    with ExitStack() as stack:
        times = {stack.enter_context(kind(synthetic(1, 50))): [] for kind in (Bare, Mcpgw, LimitedArguments)}
        for gateway in times:
            gateway.launch()
            gateway.client.initialize()
        for _ in range(TURNS):
            for gateway, taken in times.items():
                hello = gateway.invoke("s0", "echo", {"message": "hello"})
                taken += latencies(gateway.client, [hello], "hello", 5, CALLS)
    bare, *others = map(median, times.values())
    return [other / bare - 1 for other in others]


def stats(lines):
    entry = {"v": 1, "time": "2027-01-01T12:00:00Z", "pinned": True, "operation": "gateway_invoke", "server": "s"}
    entry |= {"decision": "allow", "rule": None, "outcome": "ok", "arguments": ["message"]}
    with Mcpgw({}) as gateway:
        with (path := gateway.home / "audit.jsonl").open("w") as log:
            for n in range(lines):
                print(
                    json.dumps(entry | {"agent": f"a{n % 8}", "tool": f"t{n % 25}", "duration_ms": n % 997}), file=log
                )
        argv = [*MCPGW, "audit", "--stats", path]
        subprocess.run([*MCPGW, "--version"], env=gateway.env, stdout=subprocess.DEVNULL, check=True)  # unpack first
        used = subprocess.check_output([sys.executable, "-S", "-c", USAGE, *argv], env=gateway.env)
    return [f"{lines:,}", *(figure(float(value)) for value in used.split())]


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    adopt_orphans()
    print_table(["Lines", "CPU, s", "Memory, MB"], [stats(10**5), stats(10**6)])
    runs = zip(*(shares() for _ in range(RUNS)), strict=True)
    rows = [
        [label, *(f"{pick(added):.0%}" for pick in (median, min, max))]
        for label, added in zip(["Rules and the log", "With an allow.args glob too"], runs, strict=True)
    ]
    print_table(["Added to a call", "Median", "Least", "Most"], rows)


if __name__ == "__main__":
    main()
