"""Loading and compiling 200 servers and 200 agents, as a share of Python's start with the gateway's imports."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import yaml

from benchmarks.client import now
from benchmarks.compare import figure, print_table

COUNT, ROUNDS = 200, 21
LOAD = """
import gc; gc.set_threshold(200_000)
import os, sys, time, uvloop, mcpgw.cli.serve, mcpgw.front.stdio
if sys.argv[1].endswith(".yaml"): import yaml
if sys.argv[1].endswith(".toml"): import tomli
began = time.perf_counter()
mcpgw.config.source.Source(sys.argv[1], None, (), False, dict(os.environ)).load()
print(began, time.perf_counter())
"""


def config():
    servers = {
        f"s{n}": {"command": ["npx", "-y", f"server-{n}"], "env": {"TOKEN": "${HOME}"}, "description": f"Server {n}"}
        for n in range(COUNT)
    }
    agents = {f"a{n}": {"allow": {"servers": [f"s{n}"], "tools": {f"s{n}": ["get_*", "list_*"]}}} for n in range(COUNT)}
    return {"servers": servers, "agents": agents}


def toml(tree, path=()):
    values = "".join(f"{key} = {json.dumps(it)}\n" for key, it in tree.items() if not isinstance(it, dict))
    tables = "".join(toml(it, (*path, key)) for key, it in tree.items() if isinstance(it, dict))
    return (values and f"[{'.'.join(path)}]\n{values}") + tables


def times(path):
    start = now()
    began, ended = map(float, subprocess.check_output([sys.executable, "-c", LOAD, path]).split())
    return (began - start) * 1000, (ended - began) * 1000


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for syntax, write in {"json": json.dumps, "yaml": yaml.safe_dump, "toml": toml}.items():
            (path := Path(folder, f"config.{syntax}")).write_text(write(config()))
            start, load = map(median, zip(*(times(path) for _ in range(ROUNDS)), strict=True))
            rows.append([syntax.upper(), figure(start), figure(load), f"{load / start:.0%}"])
    print_table(["", "Start, ms", "Load, ms", "Share"], rows)


if __name__ == "__main__":
    main()
