"""Other tools' files."""

from fnmatch import fnmatchcase

import pytest
from configs import SAMPLES, own_env
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mcpgw.config.plan import Local, Remote
from mcpgw.config.schema import OAuth

ENVIRON = {"DOCS_TOKEN": "token", "FILES_KEY": "key"}
URL, BEARER = "https://docs.example.com/mcp", {"Authorization": "Bearer token"}
LOG, KEYED = {"FILES_LOG": "warn"}, {"FILES_LOG": "warn", "FILES_KEY": "key"}
READING = ("search_pages", "read_page")
PLAIN = {"description": "", "include_tools": None, "exclude_tools": (), "idle_timeout": None, "timeout": None}

# By sample: where its client keeps it, and how its two servers differ from the plainest.
EXPECTED = {
    "claude-code.mcp.json": (".mcp.json", {"env": LOG, "timeout": 120}, {"transport": "http"}),
    "claude-desktop.json": ("~/Claude/claude_desktop_config.json", {"root": "/srv/Field Notes", "env": LOG}, None),
    "cursor.json": (
        ".cursor/mcp.json",
        {"root": "{cwd} --cache {home}/.files-cache", "env": LOG | {"FILES_LABEL": "project", "DOT": "env"}},
        {},
    ),
    "opencode.jsonc": (
        "opencode.jsonc",
        {"env": LOG | {"FILES_KEY": "filed"}, "startup_timeout": 15, "exclude_tools": ("delete*",)},
        {"oauth": None},
    ),
    "codex.toml": (
        "~/.codex/config.toml",
        {"cwd": "/srv/orchard", "startup_timeout": 20, "timeout": 90.5, "exclude_tools": ("delete_file",)},
        {"headers": BEARER | {"X-Team": "orchard"}, "include_tools": READING},
    ),
    "gemini-settings.json": (
        ".gemini/settings.json",
        {"cwd": "{cwd}/notes", "timeout": 45, "exclude_tools": ("delete_file",)},
        {"transport": "http", "include_tools": READING},
    ),
    "zed.jsonc": (
        "~/.config/zed/settings.json",
        {"root": "/srv/orchard", "env": LOG, "timeout": 90},
        {"headers": {"Authorization": "Bearer fake-docs-token"}},
    ),
    "eznix-config.json": (
        "~/.config/mcp-gateway/config.json",
        {"idle_timeout": 900},
        {"transport": "http", "headers": {}},
    ),
    "agent-mcp-gateway.mcp.json": (
        ".mcp.json",
        {"description": "Project notes on disk"},
        {"description": "The team handbook", "transport": "http"},
    ),
}


def assert_settings(server, expected):
    wanted = PLAIN | {"startup_timeout": 60} | expected
    assert {key: getattr(server, key) for key in wanted} == wanted


@pytest.mark.parametrize("sample", EXPECTED)
def test_each_sample_loads_to_the_expected_plan(machine, sample):
    place, files, docs = EXPECTED[sample]
    machine.write(".env", "DOT=env")
    machine.write("secrets/files-key.txt", "filed\n")
    plan = machine.load((SAMPLES / sample).read_text(), place, **ENVIRON)
    assert (list(plan.servers), plan.agents, plan.warnings) == (["files", "docs"], None, ())

    files, places = dict(files), {"cwd": machine.cwd, "home": machine.home}
    endpoint = plan.servers["files"].endpoint
    assert " ".join(endpoint.argv) == "example-files-mcp --root " + files.pop("root", ".").format(**places)
    assert endpoint.cwd == files.pop("cwd", "{cwd}").format(**places)
    assert own_env(plan.servers["files"]) == files.pop("env", KEYED)
    assert_settings(plan.servers["files"], files)

    endpoint = plan.servers["docs"].endpoint
    if docs is None:  # mcp-remote replaces this variable itself
        assert endpoint.argv[-1] == "Authorization:Bearer ${DOCS_TOKEN}"
    else:
        docs = dict(docs)
        assert endpoint == Remote(
            URL, docs.pop("transport", "auto"), docs.pop("headers", BEARER), docs.pop("oauth", OAuth())
        )
        assert_settings(plan.servers["docs"], docs)


def test_vs_code_inputs_cannot_be_asked_for(machine, monkeypatch):
    text = (SAMPLES / "vscode.jsonc").read_text()
    machine.write(".env", "")
    monkeypatch.chdir(machine.home)
    servers = machine.load(text, ".vscode/mcp.json", **ENVIRON).servers
    assert "write ${env:FILES_KEY}" in servers["files"].endpoint.reason
    assert servers["docs"].endpoint == Remote(URL, "http", BEARER, OAuth())
    files = machine.load(text.replace("input:files-key", "env:FILES_KEY"), ".vscode/mcp.json", **ENVIRON).servers[
        "files"
    ]
    assert (files.endpoint.cwd, own_env(files)) == (str(machine.cwd), KEYED | {"FILES_DEPTH": "4"})


A, B = {"command": "a"}, {"command": "b"}


@pytest.mark.parametrize(
    "tree",
    [
        {"mcpServers": {"a": A, "b": B | {"disabled": True}}},
        {"mcpServers": {"a": A | {"disabled": False}, "b": B | {"enabled": "false"}}},
        {"mcpServers": {"a": A, "b": B}, "disabledMcpjsonServers": ["b"]},
        {"mcpServers": {"a": A, "b": B}, "mcp": {"allowed": ["a"]}},
        {"mcp": {"a": {"type": "Local", "command": ["a"]}, "b": {"enabled": False}}},
        {"a": A, "b": {"enabled": False}},
    ],
)
def test_what_is_switched_off_stays_off(machine, tree):
    assert list(machine.load(tree, "theirs.json").servers) == ["a"]


def test_claude_codes_own_file_has_a_part_for_the_project(machine):
    here = {"mcpServers": {"c": {"command": "c"}}, "disabledMcpServers": ["b"]}
    tree = {"mcpServers": {"a": A, "b": B}, "projects": {str(machine.cwd): here, "/other": {"mcpServers": {"d": A}}}}
    assert list(machine.load(tree, "~/.claude.json").servers) == ["a", "c"]
    del tree["mcpServers"]  # as `claude mcp add` leaves it
    assert list(machine.load(tree | {"numStartups": 3}, "~/.claude.json").servers) == ["c"]


@pytest.mark.parametrize(
    ("tree", "hidden"),
    [
        ({"mcpServers": {"a": A | {"disabledTools": ["x"], "excludeTools": ["y"]}}}, ("x", "y")),
        ({"mcp": {"a": A}, "tools": {"a*": False, "a_x": True, "bash": False}}, ("*",)),
        ({"mcp": {"a": A}, "permission": {"*_drop": "deny", "a_x": "ask"}}, ("*_drop", "drop")),
        ({"mcpServers": {"a": A}, "mcp": {}, "tools": {"exclude": ["a__x"]}}, ("x",)),
    ],
)
def test_hidden_tools_stay_hidden(machine, tree, hidden):
    assert machine.load(tree, "theirs.json").servers["a"].exclude_tools == hidden


@settings(max_examples=300, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
@given(st.text("ab", min_size=1, max_size=3), st.text("ab_*?", max_size=6), st.text("ab_", min_size=1, max_size=3))
def test_opencode_hides_by_the_prefixed_name(machine, server, pattern, tool):
    hidden = machine.load({"mcp": {server: A}, "tools": {pattern: False}}, "c.json").servers[server].exclude_tools
    assert any(fnmatchcase(tool, glob) for glob in hidden) == fnmatchcase(f"{server}_{tool}", pattern)


@pytest.mark.parametrize(
    ("tree", "said"),
    [
        ({"mcpServers": {"a": {"url": URL, "headersHelper": "x"}}}, "write `headers`"),
        ({"servers": {"a": A | {"type": "stdio", "sandboxEnabled": True}}}, "no sandbox"),
        ({"context_servers": {"a": {"source": "extension", "settings": {}}}}, "give it a `command`"),
    ],
)
def test_what_cannot_be_honoured(machine, tree, said):
    assert said in machine.load(tree, "theirs.json").servers["a"].endpoint.reason


@pytest.mark.parametrize(
    ("name", "root", "meant"),
    [
        (".mcp.json", "mcpServers", "$A v v"),
        ("settings.json", "mcpServers", "v v {env:A}"),
        ("cline_mcp_settings.json", "mcpServers", "$A v v"),
        ("claude_desktop_config.json", "mcpServers", "$A ${A} {env:A}"),
        ("opencode.json", "mcp", "$A ${A} v"),
        ("config.json", None, "$A ${A} v"),
    ],
)
def test_each_format_keeps_its_own_variables(machine, name, root, meant):
    servers = {"a": {"command": "sh", "args": ["$A ${A} {env:A}"]}}
    assert machine.load({root: servers} if root else servers, name, A="v").servers["a"].endpoint.argv[1] == meant


def test_a_flat_file_may_name_a_server_like_a_section(machine):
    names = ["servers", "search", "mcp", "agents"]
    assert list(machine.load(dict.fromkeys(names, A), "config.json").servers) == names


def test_older_and_rarer_entries(machine):
    zed = machine.load({"context_servers": {"a": {"command": {"path": "run", "args": ["x"], "env": None}}}}, "z.json")
    assert isinstance(zed.servers["a"].endpoint, Local)
    assert zed.servers["a"].endpoint.argv == ("run", "x")
    entry = {"serverUrl": URL, "auth": {"CLIENT_ID": "id", "CLIENT_SECRET": "${S}", "scopes": ["r"]}, "timeout": 60}
    server = machine.load({"mcpServers": {"a": entry}}, "c.json", S="s").servers["a"]
    assert (server.endpoint.oauth, server.timeout) == (OAuth("id", "s", scopes=("r",)), None)


def test_rules_in_their_files_are_read_and_strictly(machine):
    assert list(machine.load({"mcpServers": {"a": A}, "agents": {"me": {}}}, "c.json").agents) == ["me"]
    assert "did you mean `deny`?" in machine.refusal(
        {"mcpServers": {"a": A}, "agents": {"me": {"denny": {}}}}, "c.json"
    )
    assert (
        "did you mean `disabled`?" in machine.load({"mcpServers": {"a": A | {"disable": True}}}, "c.json").warnings[0]
    )


@pytest.mark.parametrize("root", ["mcpServers", "mcp", "context_servers"])
def test_rules_are_never_passed_over(machine, root):
    assert machine.load({root: {"a": A}, "agents": {"me": {"read_only": True}}}, "c.json").agents["me"].read_only
    for name in ("agent", "Agents", "rules"):
        assert "did you mean `agents`?" in machine.refusal({root: {"a": A}, name: {"me": {"deny": {}}}}, "c.json")
    theirs = {"agent": {"plan": {"tools": {}}}, "permissions": {"allow": ["x"]}, "flags": {"x": {"allow": 1}}}
    assert machine.load({root: {"a": A}, **theirs}, "c.json").agents is None


def test_our_keys_work_in_their_files_and_a_strange_tool_list_is_told(machine):
    servers = {"a": A | {"scope": "shared"}, "b": B | {"scope": "user", "blockedTools": ["x"]}}
    plan = machine.load({"mcpServers": servers}, "c.json")
    assert [server.shared for server in plan.servers.values()] == [True, False]
    assert [warning.split(": ")[1] for warning in plan.warnings] == ["mcpServers.b.blockedTools"]
