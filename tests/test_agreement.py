"""For random rules, everything that shows or calls a tool agrees with a plain reading of the manual."""

import json
import random
import re
from fnmatch import fnmatchcase

import pytest
from harness import LEGACY, MODERN, error_of, json_of

SERVERS = ["git", "git-hub", "db"]
NAMES = ["get_a", "get_b", "set_a", "drop_b"]
READ_ONLY, WITH_OWNER = {"get_a", "get_b"}, {"get_a", "set_a"}
IDS = [(server, name) for server in SERVERS for name in NAMES]
SERVER_GLOBS = [*SERVERS, "*", "git*", "*b"]
TOOL_GLOBS = [*NAMES, "*", "get_*", "*_a", "?et_b", "[ds]*", "GET_*"]
TOOLS = [
    {
        "name": name,
        "description": "A widget.",
        "annotations": {"readOnlyHint": name in READ_ONLY},
        "inputSchema": {"type": "object", "properties": {"owner": {}} if name in WITH_OWNER else {}},
    }
    for name in NAMES
]


def random_agent(rng):
    def some(choices, *counts):
        return rng.sample(choices, rng.choice(counts))

    def tools():
        return {server: some(TOOL_GLOBS, 1, 2) for server in some(SERVER_GLOBS, 0, 0, 1, 2)}

    args = {f"{server}::{rng.choice(TOOL_GLOBS)}": {"owner": ["ac*"]} for server in some(SERVER_GLOBS, 0, 1)}
    return {
        "allow": {"servers": some(SERVER_GLOBS, 1, 2, 3), "tools": tools(), "args": args},
        "deny": {"servers": some(SERVER_GLOBS, 0, 0, 0, 1), "tools": tools()},
        "read_only": rng.random() < 0.2,
    }


def fits(name, globs):
    return any(fnmatchcase(name, glob) for glob in globs)


def may_reach(agent, server):
    return fits(server, agent["allow"]["servers"]) and not fits(server, agent["deny"]["servers"])


def may_use(agent, server, name, owner="acme"):
    allow, deny = (
        [glob for key, globs in agent[side]["tools"].items() if fits(server, [key]) for glob in globs]
        for side in ("allow", "deny")
    )
    if not may_reach(agent, server) or fits(name, deny) or (allow and not fits(name, allow)):
        return False
    for ids in agent["allow"]["args"]:
        is_typo = not any(fits(other, [ids.split("::")[1]]) for other in WITH_OWNER)
        if fits(f"{server}::{name}", [ids]) and (is_typo or owner != "acme"):
            return False
    return name in READ_ONLY or not agent["read_only"]


def as_job(client, **given):
    queued = client.call("gateway_invoke_async", **given)
    if queued.get("isError"):
        return queued
    return client.call(
        "gateway_invoke_status", jobId=json_of(queued)["jobId"], waitMs=20_000, agent_id=given["agent_id"]
    )


def ways_to_call(client, server, name, args, declared):
    given = {"args": args, "agent_id": declared}
    yield client.call("gateway_invoke", id=f"{server}::{name}", **given)
    yield client.call("gateway.invoke", id=f"{server}::{name}", args=json.dumps(args), agent_id=declared)
    yield client.call("execute_tool", server=server, tool=name, **given)
    yield as_job(client, id=f"{server}::{name}", **given)
    if not declared:
        yield client.call(f"{server}__{name}", **args)


def check_calls(home, client, rules, declared=None):
    before = {server: len(home.journal(server, "tools/call")) for server in SERVERS}
    expected = {server: [] for server in SERVERS}
    for server, name in IDS:
        for owner in ("acme", "evil"):
            allowed = all(may_use(agent, server, name, owner) for agent in rules)
            for result in ways_to_call(client, server, name, {"owner": owner}, declared):
                if allowed:
                    assert not result.get("isError"), (rules, server, name, result)
                    expected[server].append((name, owner))
                else:
                    assert error_of(result)["code"] == "DENIED_BY_POLICY", (rules, server, name, result)
    for server in SERVERS:
        arrived = [event["params"] for event in home.journal(server, "tools/call")[before[server] :]]
        assert [(call["name"], call["arguments"]["owner"]) for call in arrived] == expected[server]


def check_lists(client, rules, declared=None):
    """Gives the servers and ids that were shown."""
    servers = [server for server in SERVERS if all(may_reach(agent, server) for agent in rules)]
    ids = {f"{server}::{name}" for server, name in IDS if all(may_use(agent, server, name) for agent in rules)}
    who = {"agent_id": declared}
    assert [server["name"] for server in json_of(client.call("list_servers", **who))] == servers
    assert set(client.search("widget", limit=50, **who)) == ids
    assert len(client.search("widget", limit=2, **who)) == min(2, len(ids))  # filtered before the best are taken
    browsed = {server: json_of(client.call("get_server_tools", server=server, **who))["tools"] for server in servers}
    assert {f"{server}::{tool['name']}" for server in servers for tool in browsed[server]} == ids
    for id in (f"{server}::{name}" for server, name in IDS):
        assert bool(client.call("gateway_describe", id=id, **who).get("isError")) != (id in ids)
        assert set(error_of(client.call("gateway_describe", id=id + "x", **who)).get("near", ())) <= ids
    return servers, ids


@pytest.mark.parametrize("seed", range(6))
def test_every_way_in_agrees(home, seed):
    rng = random.Random(seed)
    agents = {f"agent{number}": random_agent(rng) for number in range(8)}
    servers = {name: home.mock(name, tools=TOOLS, era=rng.choice(["legacy", "modern"])) for name in SERVERS}
    home.configure({name: entry | {"scope": "shared"} for name, entry in servers.items()}, agents=agents)
    era = (LEGACY, MODERN)[seed % 2]
    sections = re.split("^### ", home.run("render-agents-md").stdout, flags=re.M)[1:]

    pinned = home.start("--agent", "agent0", "--surface", "direct", era=era)
    check_calls(home, pinned, [agents["agent0"]])  # first, so that the catalog is still empty
    _, ids = check_lists(pinned, [agents["agent0"]])
    assert {name.replace("__", "::") for name in pinned.tools()} == ids
    explained = json.loads(home.run("explain", "agent0", "--json").stdout)["access"]
    assert {row["id"] for row in explained if row["kind"] == "tool"} == ids
    denial = next((line for line in home.audit() if line["decision"] == "deny"), None)
    if denial:
        id = f"{denial['server']}::{denial['tool']}"
        verdict = json.loads(home.run("explain", "agent0", id, '{"owner": "evil"}', "--json").stdout)
        assert (verdict["allowed"], verdict["rule"]) == (False, denial["rule"])

    check_calls(home, pinned, [agents["agent0"], agents["agent1"]], "agent1")
    check_lists(pinned, [agents["agent0"], agents["agent1"]], "agent1")

    unpinned = home.start(era=era)
    for (name, agent), section in zip(agents.items(), sections, strict=False):
        check_calls(home, unpinned, [agent], name)
        shown, _ = check_lists(unpinned, [agent], name)
        assert re.findall("^- `(.*)`", section, flags=re.M) == shown
