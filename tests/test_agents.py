"""Who a caller is, and what its rules let it do."""

import json
import random
from fnmatch import fnmatchcase

import pytest
from harness import error_of, json_of, text_of

TOOLS = {
    "brave-search": ["brave_web_search", "brave_local_search"],
    "context7": ["resolve_library", "get_docs"],
    "postgres": ["query", "list_tables", "list_schemas", "drop_table", "delete_rows", "insert_rows"],
    "laravel-boost": [
        "get_config",
        "list_routes",
        "read_log",
        "database_schema",
        "database_query",
        "tinker",
        "migrate",
    ],
    "notion": ["find_page"],
    "playwright": ["browser_click", "browser_type", "browser_close_all", "launch_browser"],
}
# The five agents that agent-mcp-gateway's manual explains, and the access that it gives for each.
RULES = {
    "researcher": {"allow": {"servers": ["brave-search", "context7"], "tools": {"brave-search": ["brave_web_search"]}}},
    "backend": {
        "allow": {
            "servers": ["postgres", "laravel-boost"],
            "tools": {
                "postgres": ["query", "list_tables", "list_schemas"],
                "laravel-boost": ["get_*", "list_*", "read_*", "database_*", "search_*"],
            },
        },
        "deny": {"tools": {"postgres": ["drop_*", "delete_*"], "laravel-boost": ["database_query", "tinker"]}},
    },
    "admin": {
        "allow": {"servers": ["*"], "tools": {"brave-search": ["brave_web_search"]}},
        "deny": {"servers": ["notion"], "tools": {"playwright": ["browser_type"]}},
    },
    "claude-desktop": {
        "allow": {"servers": ["context7", "brave-search", "notion", "playwright"]},
        "deny": {"tools": {"playwright": ["browser_type", "browser_close_all", "launch_*"]}},
    },
    "default": {"deny": {"servers": ["*"]}},
}
ACCESS = {
    "researcher": {"brave-search": ["brave_web_search"], "context7": TOOLS["context7"]},
    "backend": {
        "postgres": ["query", "list_tables", "list_schemas"],
        "laravel-boost": ["get_config", "list_routes", "read_log", "database_schema"],
    },
    "admin": {
        "brave-search": ["brave_web_search"],
        **{server: TOOLS[server] for server in ("context7", "postgres", "laravel-boost")},
        "playwright": ["browser_click", "browser_close_all", "launch_browser"],
    },
    "claude-desktop": {
        **{server: TOOLS[server] for server in ("brave-search", "context7", "notion")},
        "playwright": ["browser_click"],
    },
    "default": {},
}
ALL = {"allow": {"servers": ["*"]}}


def tool(name, *parameters, **more):
    return {"name": name, "inputSchema": {"type": "object", "properties": {key: {} for key in parameters}}, **more}


def servers_of(client, **identity):
    return [server["name"] for server in json_of(client.call("list_servers", **identity))]


def calls(home, server="mock"):
    return [event["params"] for event in home.journal(server, "tools/call")]


def test_the_five_agents_of_agent_mcp_gateway(home):
    servers = {name: home.mock(name, tools=tools) for name, tools in TOOLS.items()}
    home.config.write_text(json.dumps({"mcpServers": servers}))
    rules = {"agents": RULES, "defaults": {"deny_on_missing_agent": False}}
    (home.path / ".mcp-gateway-rules.json").write_text(json.dumps(rules))
    client = home.start("--surface", "browse")
    for agent, access in ACCESS.items():
        assert servers_of(client, agent_id=agent) == list(access)
        for server, names in TOOLS.items():
            listed = client.call("get_server_tools", agent_id=agent, server=server)
            if server in access:
                assert [each["name"] for each in json_of(listed)["tools"]] == access[server]
                assert json_of(listed)["total_available"] == len(access[server])
            else:
                assert error_of(listed)["code"] == "DENIED_BY_POLICY"
            before = len(calls(home, server))
            for name in names:
                result = client.call("execute_tool", agent_id=agent, server=server, tool=name, args={})
                assert bool(result.get("isError")) != (name in access.get(server, ())), (agent, server, name)
            assert [call["name"] for call in calls(home, server)[before:]] == access.get(server, [])
    assert servers_of(client) == []
    denial = error_of(client.call("execute_tool", agent_id="backend", server="postgres", tool="drop_table"))
    assert denial["rule"] == "agents.backend.deny.tools.postgres[0]"


@pytest.mark.parametrize(
    ("agents", "strict", "default", "code"),
    [
        (["a"], False, "", "NO_FALLBACK_CONFIGURED"),
        (["a", "default"], False, "ghost", "FALLBACK_AGENT_NOT_IN_RULES"),
        (["a", "default"], True, "a", "INVALID_AGENT_ID"),
        ([], False, "", "NO_FALLBACK_CONFIGURED"),
    ],
)
def test_a_caller_without_an_identity_gets_nothing(home, agents, strict, default, code):
    home.configure(
        {"mock": home.mock(prompts=["p"], resources=["x://r"])},
        agents=dict.fromkeys(agents, ALL),
        defaults={"deny_on_missing_agent": strict},
        surface="direct",
    )
    client = home.start(env={"GATEWAY_DEFAULT_AGENT": default})
    assert client.tools() == {}
    assert client.result("resources/list")["resources"] == client.result("prompts/list")["prompts"] == []
    for result in (client.invoke("mock::echo"), client.call("mock__echo"), client.call("list_servers")):
        assert error_of(result)["code"] == code
    assert "error" in client.request("resources/read", {"uri": "mcpgw://mock/x://r"})
    assert "mock" not in client.greeting["instructions"]
    assert calls(home) == home.journal("mock", "resources/read") == []
    assert {(line["decision"], line["outcome"]) for line in home.audit()} == {("deny", code)}


def test_the_fallback_chain(home):
    names = ["declared", "variable", "default"]
    home.configure({name: home.mock(name) for name in names}, agents={n: {"allow": {"servers": [n]}} for n in names})
    plain, told = home.start(), home.start(env={"GATEWAY_DEFAULT_AGENT": "variable"})
    assert servers_of(plain) == servers_of(plain, agent_id="") == servers_of(plain, agent_id=None) == ["default"]
    assert servers_of(told) == ["variable"]
    assert servers_of(told, agent_id="declared") == ["declared"]
    for unknown in ("ghost", "Default", "*", "default "):
        assert error_of(plain.call("list_servers", agent_id=unknown))["code"] == "INVALID_AGENT_ID"


def test_agent_id_only_narrows_a_pinned_agent(home):
    agents = {"pinned": {"allow": {"servers": ["a", "b"]}}, "other": {"allow": {"servers": ["b", "c"]}}}
    home.configure({name: home.mock(name) for name in "abc"}, agents=agents)
    client = home.start("--agent", "pinned", env={"GATEWAY_DEFAULT_AGENT": "other"})
    assert servers_of(client) == ["a", "b"]
    assert servers_of(client, agent_id="other") == ["b"]
    assert error_of(client.call("gateway_invoke", id="c::echo", agent_id="other"))["code"] == "DENIED_BY_POLICY"
    assert error_of(client.call("list_servers", agent_id="ghost"))["code"] == "INVALID_AGENT_ID"
    assert "agent_id" not in json.dumps(client.tools())
    assert all("agent_id" in each["inputSchema"]["properties"] for each in home.start().tools().values())


def test_a_denial_tells_nothing_of_what_exists(home):
    agents = {"default": {"allow": {"servers": ["mock"]}, "deny": {"tools": {"*": ["drop_*"]}}}}
    home.configure({"mock": home.mock(tools=["drop_table", "list_tables"]), "vault": home.mock("vault")}, agents=agents)
    client = home.start()
    for real, made_up in [("mock::drop_table", "mock::drop_tible"), ("vault::echo", "vaulx::echo")]:
        assert str(client.invoke(real)).replace(real, made_up) == str(client.invoke(made_up))
    missing = error_of(client.invoke("mock::drap_table"))
    assert missing["code"] == "TOOL_NOT_FOUND"
    assert "drop_table" not in str(missing)
    assert "vault" not in str(client.call("gateway_search", query="")) + client.greeting["instructions"]


def test_read_only_needs_the_servers_word(home):
    hints = {"yes": True, "no": False, "text": "true"}
    tools = [tool(name, annotations={"readOnlyHint": hint}) for name, hint in hints.items()] + ["silent"]
    home.configure({"mock": home.mock(tools=tools)}, agents={"default": ALL | {"read_only": True}})
    client = home.start()
    for name in ("no", "text", "silent", "absent"):
        assert error_of(client.invoke(f"mock::{name}"))["rule"] == "agents.default.read_only"
    assert json_of(client.invoke("mock::yes"))["tool"] == "yes"
    assert [call["name"] for call in calls(home)] == ["yes"]


def test_argument_limits(home):
    limits = {"mock::*": {"owner": ["acme", "n*", "7"]}, "mock::read": {"path": ["/srv/*"]}}
    tools = [tool("repo", "owner"), tool("read", "path"), tool("plain")]
    home.configure({"mock": home.mock(tools=tools)}, agents={"default": {"allow": {"servers": ["*"], "args": limits}}})
    client = home.start()
    allowed = [("repo", {"owner": "acme"}), ("repo", {"owner": 7}), ("plain", {}), ("read", {"path": "/srv/a..b/c"})]
    owners = ["evil", "Acme", "acme ", ["acme"], {"n": "acme"}, None, 7.0]
    paths = ["/etc/passwd", "/srv/../etc", "/srv/a/..", "/srv/%2e%2E/etc", "/srv/..\\etc", "/srv/..%2fetc"]
    denied = [("repo", {"owner": owner}) for owner in owners] + [("read", {"path": path}) for path in paths]
    denied += [("repo", {}), ("repo", {"owner": "acme", "OWNER": "evil"}), ("plain", {"owner": "evil"})]
    for name, args in denied:
        for sent in (args, json.dumps(args)):
            error = error_of(client.call("gateway_invoke", id=f"mock::{name}", args=sent))
            assert error["rule"].startswith("agents.default.allow.args."), args
    for name, args in allowed:
        assert json_of(client.invoke(f"mock::{name}", **args)) == {"tool": name, "arguments": args}
    assert len(calls(home)) == len(allowed)


def test_what_was_checked_is_what_is_sent(home):
    agent = {"allow": {"servers": ["*"], "args": {"mock::request": {"owner": ["acme"]}}}}
    home.configure({"mock": home.mock(tools=[tool("request", "owner")])}, agents={"default": agent})
    client = home.start()
    line = text_of(client.call("gateway_invoke", id="mock::request", args='{"owner": "evil", "\\u006fwner": "acme"}'))
    assert "evil" not in line
    twice = client.call("gateway_invoke", id="mock::request", args='{"owner": "acme", "\\u006fwner": "evil"}')
    assert error_of(twice)["code"] == "DENIED_BY_POLICY"


def test_a_misspelled_parameter_denies_its_tools(home):
    agent = {"allow": {"servers": ["*"], "args": {"mock::repo": {"onwer": ["acme"]}}}}
    home.configure({"mock": home.mock(tools=[tool("repo", "owner")])}, agents={"default": agent})
    assert error_of(home.start().invoke("mock::repo", owner="evil"))["rule"].endswith("mock::repo.onwer")
    assert home.run("explain", "default", "mock::repo").stdout.endswith("that it matches has this parameter)\n")


def test_resources_and_prompts_follow_the_rules(home):
    uris = ["file:///docs/a", "file:///keys/b"]
    limited = {"servers": ["*"], "tools": {"mock": ["echo"]}}
    agents = {
        "open": ALL,
        "limited": {"allow": limited},
        "granted": {"allow": limited | {"resources": {"mock": ["file:///docs/*"]}, "prompts": {"mock": ["p"]}}},
        "barred": ALL | {"deny": {"resources": {"*": ["file:///keys/*"]}, "prompts": {"*": ["q"]}}},
    }
    home.configure({"mock": home.mock(resources=uris, prompts=["p", "q"])}, agents=agents)
    assert [home.run("explain", "open", f"mock::{name}", "--kind", "prompts").returncode for name in "px"] == [0, 1]
    for agent, count in {"open": 2, "limited": 0, "granted": 1, "barred": 1}.items():
        client = home.start("--agent", agent)
        assert [each["name"] for each in client.result("resources/list")["resources"]] == uris[:count]
        assert [each["name"] for each in client.result("prompts/list")["prompts"]] == ["mock__p", "mock__q"][:count]
        assert sum("result" in client.request("prompts/get", {"name": f"mock__{name}"}) for name in "pq") == count
        assert sum("result" in client.request("resources/read", {"uri": uri}) for uri in uris) == count
        disguises = ["docs/../keys/b", "docs/%2E%2e/keys/b", "%6beys/b", "./keys/b", "/keys/b"]
        for uri in ["FILE:///keys/b", *[f"file:///{path}" for path in disguises]]:
            assert ("result" in client.request("resources/read", {"uri": f"mcpgw://mock/{uri}"})) == (agent == "open")


def test_each_agent_has_its_own_instance_unless_it_is_shared(home):
    home.configure(
        {"own": home.mock("own"), "one": home.mock("one") | {"scope": "shared"}}, agents={"a": ALL, "b": ALL}
    )
    client = home.start()

    def remember(server, agent):
        return json_of(client.call("gateway_invoke", id=f"{server}::remember", args={"value": agent}, agent_id=agent))

    assert [remember("own", agent)["before"] for agent in "abab"] == [None, None, "a", "b"]
    assert [remember("one", agent)["before"] for agent in "abab"] == [None, "a", "b", "a"]
    assert (len(home.journal("own", "start")), len(home.journal("one", "start"))) == (2, 1)


def test_a_rate_limit_counts_one_agents_calls(home):
    home.configure(agents={"slow": ALL | {"rate_limit": 3, "deny": {"tools": {"*": ["blob"]}}}, "free": ALL})
    client = home.start("--agent", "slow")
    client.search("echo")
    assert error_of(client.invoke("mock::blob"))["code"] == "DENIED_BY_POLICY"
    begun = [client.begin_invoke("mock::echo") for _ in range(5)]
    assert sum(not client.reply(id)["result"].get("isError") for id in begun) == 3
    for result in (client.call("mock__echo"), client.call("gateway_invoke", id="mock::echo", agent_id="free")):
        assert error_of(result)["code"] == "LIMIT_EXCEEDED"
        assert "Try again in" in error_of(result)["message"]
    assert len(calls(home)) == 3
    assert (home.audit()[-1]["decision"], home.audit()[-1]["rule"]) == ("deny", "agents.slow.rate_limit")


def test_a_rate_limit_lifts_after_a_minute(monkeypatch):
    from mcpgw.config.policy import compile_policy
    from mcpgw.config.schema import Agent
    from mcpgw.core import rates
    from mcpgw.protocol.errors import GatewayError

    counter, policies = rates.Rates(), (compile_policy("a", Agent(rate_limit=2)),)

    def passes(now):
        monkeypatch.setattr(rates, "monotonic", lambda: now)
        try:
            counter.charge(policies)
        except GatewayError:
            return False
        return True

    assert [now for now in (0, 30, 59, 60, 89, 90) if passes(now)] == [0, 30, 60, 90]


def test_explain(home):
    agent = {
        "allow": {"servers": ["mock", "broken"], "args": {"mock::repo": {"owner": ["acme"]}}},
        "deny": {"tools": {"mock": ["drop_*"]}},
    }
    servers = {"mock": home.mock(tools=[tool("repo", "owner"), "drop_all"], prompts=["p"]), "vault": home.mock("vault")}
    home.configure(servers | {"broken": {"command": "no-such-program"}}, agents={"a": agent})
    for words, code, said in [
        (["mock::drop_all"], 1, "mock::drop_all: denied by agents.a.deny.tools.mock[0]\n"),
        (["vault"], 1, "denied by agents.a.allow.servers (nothing there matches)"),
        (["mock::repo"], 0, "allowed by agents.a.allow.servers[0]\n    owner must be acme"),
        (["mock::repo", '{"owner": "acme"}'], 0, "allowed by"),
        (["mock::repo", '{"owner": "evil"}'], 1, "denied by agents.a.allow.args.mock::repo.owner"),
        (["mock::rep"], 1, "Did you mean mock::repo?"),
        (["mock::p", "--kind", "prompts"], 1, "denied by agents.a.allow.prompts"),
        (["broken::any"], 0, "its tools are not known"),
        (["repo"], 2, "A tool is named as server::tool"),
        (["mock", "{}"], 2, "only a tool's arguments"),
        (["mock::repo", "[1]"], 2, "must be a JSON object"),
        ([], 0, "not listed: broken"),
        (["--all"], 0, "mock::drop_all  denied"),
    ]:
        done = home.run("explain", "a", *words)
        assert (done.returncode, said in done.stdout + done.stderr) == (code, True), done
    assert "The agents are: a" in home.run("explain", "b").stderr
    assert calls(home) == []


def test_joined_globs_admit_what_each_would_alone():
    from msgspec import Raw

    from mcpgw.config.policy import ArgRule

    rng = random.Random(0)

    def text(signs):
        return "".join(rng.choices(signs, k=rng.randrange(5)))

    for _ in range(2000):
        values, sent = tuple(text("ab**?[]!|(\\") for _ in range(rng.randrange(4))), text("ab[]|\n")
        expected = any(sent == value or fnmatchcase(sent, value) for value in values)
        assert ArgRule("", "*", "*", "p", values).admits(Raw(json.dumps(sent))) == expected, (values, sent)


@pytest.mark.parametrize("bare_servers", [[], ["a"], ["a", "b"]])
def test_a_denied_listed_name_fares_like_an_absent_one(home, bare_servers):
    def configure(bare, dotted):
        servers = {"vault": home.mock("vault", tools=bare, prompts=bare) | {"prefix": False}}
        servers |= {name: home.mock(name, tools=["find"]) | {"prefix": False} for name in bare_servers}
        agent = ALL | {"deny": {"servers": ["vault"], "tools": {"mock": ["drop.*"]}}}
        home.configure(servers | {"mock": home.mock(tools=dotted)}, agents={"default": agent, "boss": ALL})

    def answers():
        client = home.start()
        asked = [("tools/call", "unseal"), ("prompts/get", "unseal"), ("tools/call", digested)]
        replies = [client.request(method, {"name": name}) for method, name in asked]
        return [reply.get("result") or reply["error"] for reply in replies]

    configure(["unseal", "find"], ["drop.all"])
    digested = next(iter(home.start("--agent", "boss", "--surface", "direct").tools()))
    denied = answers()
    assert [(line["server"], line["tool"], line["decision"], line["rule"]) for line in home.audit()][::2] == [
        ("vault", "unseal", "deny", "agents.default.deny.servers[0]"),
        ("mock", "drop.all", "deny", "agents.default.deny.tools.mock[0]"),
    ]
    assert "error" in home.start().request("tools/call", {"name": "find"})  # it is vault's, and goes to no other
    configure([], [])
    assert answers() == denied
    assert calls(home) == calls(home, "vault") == calls(home, "a") == []


def test_a_slip_that_the_caller_can_mend_says_how(home):
    agent = {"allow": {"servers": ["mock"], "args": {"mock::repo": {"owner": ["acme"]}}}}
    home.configure({"mock": home.mock(tools=[tool("repo", "owner")])}, agents={"default": agent}, surface="browse")
    client = home.start()
    for id in ("repo", "mock__repo"):
        error = error_of(client.invoke(id))
        assert (error["code"], error["near"]) == ("TOOL_NOT_FOUND", ["mock::repo"])
    assert "unless 'owner' is sent" in error_of(client.invoke("mock::repo"))["message"]
    assert "get_server_tools" in error_of(client.call("execute_tool", server="mock", tool="x" * 30))["message"]
