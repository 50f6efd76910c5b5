"""Every feature of mcpgw through every interface, at the usual size and at ten times that. Medians, in ms."""

import argparse
import json
import subprocess
import sys
import time
from statistics import median

from benchmarks.client import Stdio, adopt_orphans, body, latencies, now, rss_mb
from benchmarks.compare import QUERIES, figure, print_table
from benchmarks.gateways import MCPGW, Direct, Mcpgw, McpgwHttp, call, synthetic
from tests import provision

SIZES = {"10 servers, 500 tools, 1 agent": (10, 50, 1), "100 servers, 10,000 tools, 100 agents": (100, 100, 100)}
HELLO = {"message": "hello"}
CALLS = {
    "gateway_search": ([call("gateway_search", query=query) for query in QUERIES], "workspace"),
    "gateway_describe": ([call("gateway_describe", id="s0::echo")], "message"),
    "gateway_invoke": ([call("gateway_invoke", id="s0::echo", args=HELLO)], "hello"),
    "gateway_invoke, 1 MB of arguments": (
        [call("gateway_invoke", id="s0::echo", args={"x": "x" * 10**6, **HELLO})],
        "hello",
    ),
    "list_servers": ([call("list_servers")], "s0"),
    "get_server_tools": ([call("get_server_tools", server="s0")], "Sentinel"),
    "execute_tool": ([call("execute_tool", server="s0", tool="echo", args=HELLO)], "hello"),
    "a direct tool": ([call("s0__echo", **HELLO)], "hello"),
}
COMMANDS = [
    ["--version"],
    ["search", "create issue", "--agent", "a"],
    ["describe", "s0::echo", "--agent", "a"],
    ["call", "s0::echo", "--agent", "a"],
    ["check"],
    ["explain", "a"],
    ["render-agents-md"],
    ["client-config", "cursor"],
    ["schema"],
    ["audit", "--stats"],
]


def timed(work, repeats=1):
    def once():
        start = now()
        work()
        return (now() - start) * 1000

    return median(once() for _ in range(repeats))


def job(client):
    id = json.loads(body(client.request("tools/call", call("gateway_invoke_async", id="s0::echo", args=HELLO))))[
        "jobId"
    ]
    assert "hello" in body(client.request("tools/call", call("gateway_invoke_status", jobId=id, waitMs=5000)))


def served(gateway, front):
    def ready():
        gateway.launch()
        gateway.client.initialize()
        gateway.client.tools()

    gateway.prepare()
    yield f"{front}: ready", timed(ready)
    client = gateway.client
    yield f"{front}: first search", timed(gateway.whole_catalog)
    yield f"{front}: memory after it, MB", rss_mb([gateway.process.pid])
    for name, (calls, expected) in CALLS.items():
        yield f"{front}: {name}", median(latencies(client, calls, expected, 0.5, 1000))
    yield f"{front}: a wrong id", timed(lambda: client.request("tools/call", gateway.invoke("s0x", "ecoh", {})), 9)
    yield f"{front}: a job, from submission to result", timed(lambda: job(client), 49)


def reloaded(gateway):
    client = gateway.client

    def reload():
        gateway.configure(surface="direct")
        while len(client.tools()) < 10:
            time.sleep(0.01)

    yield "stdio: from a save to the new list", timed(reload)
    yield "stdio: tools/list, direct surface", timed(client.tools, 9)
    gateway.stop()


def commands(gateway):
    for words in COMMANDS:
        argv = [*MCPGW, *words, "-c", gateway.config]
        took = timed(lambda argv=argv: subprocess.run(argv, env=gateway.env, capture_output=True, check=True), 5)
        yield f"shell: {' '.join(words[:2] if words[0] == 'audit' else words[:1])}", took


def features(servers, tools, agents):
    with Mcpgw(synthetic(servers, tools), agents) as gateway:
        yield from served(gateway, "stdio")
        yield from reloaded(gateway)
        yield from commands(gateway)
    with McpgwHttp(synthetic(servers, tools), agents) as gateway:
        yield from served(gateway, "HTTP")


def real(command, tool, args):
    """A first call, which must start the server, and then later ones: without the gateway, and with it."""
    servers = {"real": {"command": command[0], "args": command[1:]}}

    def first(gateway):
        if isinstance(gateway, Direct):
            gateway.clients = [Stdio(gateway.spawn(command))]
            gateway.client.initialize()
            gateway.client.tools()
        body(gateway.client.request("tools/call", gateway.invoke("real", tool, args)))

    def once(kind):
        with kind(servers) as gateway:
            if kind is Mcpgw:
                gateway.prepare()
                gateway.launch()
                gateway.client.initialize()
            start = timed(lambda: first(gateway))
            return start, median(latencies(gateway.client, [gateway.invoke("real", tool, args)], "", 1, 500))

    rounds = [(*once(Direct), *once(Mcpgw)) for _ in range(3)]
    return [figure(median(row[column] for row in rounds)) for column in (0, 2, 1, 3)]


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    adopt_orphans()
    columns = []
    for name, size in SIZES.items():
        print(name, file=sys.stderr)
        columns.append(dict(features(*size)))
    print_table(["", *SIZES], [[row, *(figure(column[row]) for column in columns)] for row in columns[0]])
    servers = {
        "mcp-server-time": (provision.python_server("time"), "get_current_time", {"timezone": "UTC"}),
        "server-everything": (provision.npm_server("everything"), "echo", HELLO),
        "server-filesystem": ([*provision.npm_server("filesystem"), "."], "list_directory", {"path": "."}),
    }
    header = ["", "First call, alone", "First call, through mcpgw", "Later calls, alone", "Later calls, through mcpgw"]
    print_table(header, [[name, *real(*server)] for name, server in servers.items()])


if __name__ == "__main__":
    main()
