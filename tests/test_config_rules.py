"""Rules and tokens that would not do what their author meant."""

import pytest

from mcpgw.config.policy import decide

SERVERS = "servers: {github: {command: x}, postgres: {command: x}, old: {command: x, enabled: false}}\n"


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ("allow: {tools: {github: []}}", "agents.a.allow.tools.github: an empty list is ambiguous"),
        ("allow: {tools: {github: }}", "an empty list is ambiguous"),
        ("deny: {servers: [githbu]}", "deny.servers[0]: no server matches `githbu`; did you mean `github`?"),
        ("deny: {tools: {postgresql: [x]}}", "did you mean `postgres`?"),
        ("deny: {servers: ['Git*']}", "did you mean `github`?"),
        ("allow: {args: {'git_hub::*': {owner: [me]}}}", "did you mean `github`?"),
        ("allow: {args: {github: {owner: [me]}}}", "must be `server::tool`"),
        ("deny: {servers: ['github::delete']}", "has no `::`"),
        ("deny: {servers: ['github, postgres']}", "several servers"),
        ("deny: {tools: {github: ['github::delete']}}", "would match nothing"),
        ("deny: {tools: {'*': ['github::delete']}}", "without its server"),
        ("deny: {tools: {github: [mcp__github__delete]}}", "without its server"),
        ("deny: {tools: {github: ['delete,drop']}}", "one name or glob in each item"),
        ("deny: {tools: {github: ['delete|drop']}}", "one name or glob in each item"),
        ("allow: {args: {'github::push,merge': {owner: [me]}}}", "one name or glob in each item"),
        (r'deny: {resources: {github: ["file:///C:\etc*"]}}', "invisible character"),
        ("deny: {tools: {github: ['delete\u200b']}}", "invisible character"),
        ("allow: {tools: {github: ['*', '!delete_*']}}", "goes under `deny`"),
        ("allow: {servers: ['*', '!legacy-*']}", "goes under `deny`"),
        ("deny: {tools: {github: [“delete”]}}", "curly"),
        ("deny: {servers: [“*”]}", "curly"),
        ("deny: {tool: {github: [x]}}", "did you mean `tools`?"),
        ("deny: {args: {}}", "unknown key"),
        ("allow: {args: {'*::*': {path: ['${UNSET}/*']}}}", "UNSET is not set"),
        ("allow: {args: {'*::*': {path: ['${EMPTY}/*']}}}", "is empty"),
    ],
)
def test_what_could_widen_access_is_an_error(machine, rules, said):
    message = machine.refusal(SERVERS + f"agents:\n  a: {{{rules}}}", EMPTY="")
    assert message.startswith("config.yaml:3: ")
    assert said in message


@pytest.mark.parametrize(
    ("rules", "warned"),
    [
        ("allow: {servers: [gitlab]}", ["agents.a.allow.servers[0]: no server matches `gitlab`"]),
        (
            "allow: {tools: {github: [x]}}",
            ["agents.a.allow.tools.github: has no effect until allow.servers names this server"],
        ),
        (
            "allow: {servers: ['*'], tools: {'*': ['*'], github: [x]}}",
            ['agents.a.allow.tools.github: limits nothing, since the list under "*" adds every tool to it'],
        ),
        ("allow: {servers: ['*'], tools: {'*': [y], github: [x]}, resources: {'*': ['http://[::1]/a,b']}}", []),
        ("allow: {servers: ['git*', old]}, deny: {tools: {'*': []}}", []),
    ],
)
def test_what_is_merely_idle_is_a_warning(machine, rules, warned):
    assert [text.split(": ", 1)[1] for text in machine.load(SERVERS + f"agents:\n  a: {{{rules}}}").warnings] == warned


def test_a_servers_own_lists_are_checked_too(machine):
    assert "without its server" in machine.refusal("servers: {a: {command: x, exclude_tools: ['a::drop']}}")


def test_a_key_that_agent_mcp_gateway_ignores_widens_nothing(machine):
    def with_rules(own):
        machine.write(".mcp-gateway-rules.json", {"agents": {"me": {"allow": {"tools": {"*": ["x"], "a": own}}}}})
        return {"mcpServers": {"a": {"command": "a"}}}, "c.json"

    assert 'allow.tools.a: the list under "*" would widen' in machine.refusal(*with_rules(["y"]))
    assert machine.load(*with_rules(["x", "y"])).agents


def test_a_folder_name_in_a_rule_is_no_glob(machine):
    text = SERVERS + "agents: {a: {allow: {servers: ['*']}, deny: {resources: {'*': ['${configDir}/*']}}}}"
    policy = machine.load(text, "[work]/c.yaml").agents["a"]
    assert not decide(policy, "github", "resources", f"{machine.cwd}/[work]/x").allowed


@pytest.mark.parametrize(
    ("tokens", "said"),
    [
        ("{alice: ''}", "16 characters"),
        ("{alice: hunter2}", "16 characters"),
        ("{alice: }", "has no value"),
        ("{alice: '${UNSET}'}", "UNSET is not set"),
        ("{alice: '<env:UNSET>'}", "UNSET is not set"),
        ("{alice: 'Bearer ${T}'}", "without spaces"),
        ("{alice: '${T}', bob: '${T}'}", "http.tokens.bob: `alice` has the same token"),
        ("{alise: '${T}'}", "did you mean `alice`?"),
    ],
)
def test_tokens(machine, tokens, said):
    message = machine.refusal(f"agents: {{alice: , bob: }}\nhttp: {{tokens: {tokens}}}", T="hunter2" * 3)
    assert said in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    "section", ["http: {tokens: {a: 0123456789abcdef}}", "defaults: {deny_on_missing_agent: true}"]
)
def test_limits_that_need_rules(machine, section):
    assert "`agents` section" in machine.refusal(SERVERS + section)
