"""Files as people save and type them, and what is said of their mistakes."""

import json

import pytest
from configs import in_every_syntax, meaning, own_env
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mcpgw.config.problems import ConfigError

CLEAN = {"servers": {"café": {"command": ["run", "--at", "http://x//y", "a,]"], "env": {"A": "1"}}}}
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)

awkward = st.sampled_from(["no", "null", "~", "0755", "1.10", "*", "a: b", "#", "${SET}", "$${X}", "<<", "", " ", "\\"])
texts = awkward | st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=8)
names = st.from_regex(r"[a-zé]{1,3}[.a-z0-9]?", fullmatch=True)
values = texts | st.integers(-5, 10**6) | st.booleans()
options = {"description": texts, "timeout_ms": st.integers(1, 10**9), "enabled": st.booleans()}
local = st.fixed_dictionaries(
    {"command": st.just("run")},
    optional={"args": st.lists(values, max_size=3), "env": st.dictionaries(names, values, max_size=2), **options},
)
remote = st.fixed_dictionaries(
    {"url": st.just("https://example.com/mcp")},
    optional={"headers": st.dictionaries(st.sampled_from(["A", "x-key"]), values), "oauth": st.booleans(), **options},
)
rules = st.fixed_dictionaries(
    {}, optional={"servers": st.just(["*"]), "tools": st.fixed_dictionaries({"*": st.lists(names, min_size=1)})}
)
agent = st.fixed_dictionaries({}, optional={"allow": rules, "deny": rules, "read_only": st.booleans()})
configs = st.fixed_dictionaries(
    {"servers": st.dictionaries(names, local | remote, max_size=3)},
    optional={
        "agents": st.dictionaries(names, agent, max_size=2),
        "search": st.fixed_dictionaries({"fuzzy": st.floats(0, 1)}),
    },
)


@quick
@given(configs)
def test_the_three_syntaxes_give_equal_plans(machine, tree):
    plans = [meaning(machine.load(text, name, SET="value")) for name, text in in_every_syntax(tree).items()]
    assert plans[0] == plans[1] == plans[2]


anything = st.recursive(
    st.none() | values,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "url", "name"]), inner),
    max_leaves=4,
)
THEIR_KEYS = "command args env url headers type timeout oauth auth scopes env_vars env_http_headers httpUrl tools lazy"


@settings(quick, max_examples=200)
@given(
    st.sampled_from(["servers", "mcpServers", "mcp", "mcp_servers", "context_servers"]),
    st.dictionaries(st.sampled_from([*THEIR_KEYS.split(), "disabledTools", "excludeTools", "cwd"]), anything),
    st.dictionaries(st.sampled_from(["agents", "tools", "mcp", "http", "surface", "projects"]), anything, max_size=1),
)
def test_any_shape_gives_a_plan_or_a_located_error(machine, root, entry, sections):
    try:
        assert machine.load({**sections, root: {"a": {"command": "run", **entry}}}, "config.json").config_path
    except ConfigError as error:
        assert "config.json:" in str(error)


@pytest.mark.parametrize("name", ["config.json", "config.yaml", "config.toml"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
    ],
    ids=["bom", "utf-16", "crlf", "cr"],
)
def test_ways_to_save(machine, name, save):
    text = in_every_syntax(CLEAN)[name]
    assert meaning(machine.load(save(text), name.upper())) == meaning(machine.load(text, name))


@pytest.mark.parametrize("name", ["config.json", "config.jsonc", "config"])
def test_json_with_comments_tabs_and_trailing_commas(machine, name):
    text = """// it's "mine"
    {"$schema": "x",\t"servers": {"café": { /* one
        two */ "command": ["run", "--at", "http://x//y", "a,]", ], "env": {"A": 1, /* last */ }, "x-note": [], },
    },}"""
    assert meaning(machine.load(text, name)) == meaning(machine.load(CLEAN, "clean.json"))


def test_anchors_and_merges(machine):
    text = """
x-base: &base {command: run, env: &env {A: "1"}, timeout_ms: 5}
servers:
  a: {<<: *base, timeout_ms: 2000}
  x-b: {command: other, env: {<<: [{A: "2"}, *env], x-c: d}}
---
"""
    servers = machine.load(text).servers
    assert (servers["a"].endpoint.argv, servers["a"].timeout, own_env(servers["a"])) == (("run",), 2, {"A": "1"})
    assert own_env(servers["x-b"]) == {"A": "2", "x-c": "d"}


def test_a_mistake_has_its_line_where_an_anchor_is_used_again(machine):
    with pytest.raises(ConfigError, match=r":4: servers\.c\.comand: unknown key"):
        machine.load("servers:\n  a: &it {command: a}\n  b: &it {command: b}\n  c: {<<: *it, comand: c}\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", r'servers: {a: {command: ["C:\Program Files\nodejs\node.exe"]}}'),
        ("c.toml", r'servers.a = {command = "run", args = ["--root=C:\env\bin"]}'),
        ("c.toml", r'servers.a = {command = "C:\envs\tool.exe"}'),
        ("c.json", r'{"mcpServers": {"a": {"command": "node C:\temp\run.js"}}}'),
        ("c.json", r'{"mcpServers": {"a": {"command": "C:\tools\run.exe --x"}}}'),
        ("c.json", r'{"mcpServers": {"a": {"command": "run", "cwd": "d:\temp"}}}'),
        ("c.json", r'{"mcpServers": {"a": {"command": "run", "env": {"ROOT": "D:\notes"}}}}'),
    ],
)
def test_a_windows_path_that_parses_as_escapes(machine, name, text):
    assert "backslash in a Windows path" in machine.load(text, name).servers["a"].endpoint.reason
    assert machine.load(text.replace("\\", "\\\\"), name).servers["a"].endpoint.argv


def test_text_that_looks_like_such_a_path_is_named_and_may_come_from_a_variable(machine):
    text = 'servers: {a: {command: run, env: {PROMPT: "%s"}}}'
    assert "in its env.PROMPT" in machine.load(text % r"Q:\nA:").servers["a"].endpoint.reason
    assert machine.load(text % "${TEXT}", TEXT="Q:\nA:").servers["a"].endpoint.env["PROMPT"] == "Q:\nA:"


@pytest.mark.parametrize(
    ("name", "template", "typed"),
    [
        ("c.yaml", "servers: {a: {command: run, args: [%s]}}", "0755, 1.10, no, True, 1e3, 0x1F, 2024-01-02, 1:30"),
        ("c.json", '{"servers": {"a": {"command": "run", "args": [%s]}}}', "1.10, true, 1e3, -0, 9007199254740993"),
        ("c.json", '{"servers": {"a": {"command": "run", "args": [%s]}}}', "1.5, 2.0, 1e-7, 8080, false"),
        ("c.toml", "[servers.a]\ncommand = 'run'\nargs = [%s]", "0o755, 1.10, true, 1_000, +1, 2024-01-02 03:04:05Z"),
    ],
)
def test_scalars_mean_the_text_that_was_typed(machine, name, template, typed):
    assert machine.load(template % typed, name).servers["a"].endpoint.argv == ("run", *typed.split(", "))


def test_switches_and_numbers_as_people_type_them(machine):
    server = machine.server('{command: run, prefix: No, timeout_ms: 1_500, idle_timeout_ms: "2000", enabled: on}')
    assert (server.prefix, server.timeout, server.idle_timeout) == (False, 1.5, 2)
    plan = machine.load("search: {fuzzy: .5}\nsurface: Direct\njobs: {concurrency: 1e2}")
    assert (plan.search.fuzzy, plan.surfaces, plan.jobs.concurrency) == (0.5, ("direct",), 100)


@pytest.mark.parametrize("empty", ["", "null", "~", "{}"])
def test_empty_sections_work_and_empty_agents_allow_nothing(machine, empty):
    plan = machine.load(
        f"servers:\n  a:\n    command: run\n    args:\n    env: {empty}\nsearch: {empty}\nagents: {empty}"
    )
    assert (plan.agents, plan.servers["a"].endpoint.argv, plan.search.fuzzy) == ({}, ("run",), 0.2)


def test_an_emptied_include_list_offers_nothing(machine):
    assert machine.load("servers:\n  a:\n    command: run\n    include_tools:\n").servers["a"].include_tools == ()


SEVERAL = {
    "c.yaml": "servers:\n  a:\n    comand: run\n  b:\n    url: nowhere\n    timeout_ms: soon\njobs:\n  store: mysql\n",
    "c.json": '{"servers": {\n"a": {\n"comand": "run"},\n"b": {\n"url": "nowhere",\n"timeout_ms": "soon"}}, // {\n'
    '"jobs": {\n"store": "mysql"}}',
    "c.toml": "# [x]\n[servers.a]\ncomand = 'run'\n[servers.\"b\"]\nurl = '''nowhere'''\ntimeout_ms = 'soon'\n[jobs]\n"
    "store = 'mysql'\n",
    "inline.toml": "servers = {\na = {\ncomand = 'run'},\nb = { # }\nurl = 'nowhere',\ntimeout_ms = 'soon',}}\n"
    "[jobs]\nstore = 'mysql'\n",
}


@pytest.mark.parametrize("name", SEVERAL)
def test_several_mistakes_are_told_at_once(machine, name):
    assert machine.refusal(SEVERAL[name], name).split("\n  ")[1:] == [
        f"{name}:3: servers.a.comand: unknown key; did you mean `command`?",
        f"{name}:5: servers.b.url: must be an address such as https://example.com/mcp (http, https, ws or wss)",
        f"{name}:6: servers.b.timeout_ms: must be a whole number from 1 up to 1,000,000,000,000",
        f"{name}:8: jobs.store: must be `sqlite`, or an address such as redis://host:6379/0",
    ]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("c.yaml", "servers:\n  a: {command: x}\n  a: {command: y}", "c.yaml:3: servers.a: this key is repeated"),
        ("c.json", '{"servers": {"a": {"command": "x"},\n"a": {"command": "y"}}}', "c.json:2: servers.a: this key is"),
        ("c.toml", "[servers.a]\ncommand = 'x'\n[servers.a]\n", "c.toml:3: not valid TOML: this key is repeated"),
        ("c.yaml", "# nothing\n", "the file is empty"),
        ("c.json", "// nothing\n", "the file is empty"),
        ("c.toml", "", "the file is empty"),
        ("c.yaml", "- a", "must be a mapping"),
        ("c.yaml", "servers: {}\n---\nagents: {}", "c.yaml:2: a second document"),
        (
            "c.yaml",
            "servers:\n\ta: {}",
            "c.yaml:2: not valid YAML: found character that cannot start any token; indent",
        ),
        ("c.yaml", "servers:\n  a:\n    command: [npx, @scope/x]", 'in "quotes"'),
        ("c.yaml", "servers:\n  a:\n    command: x\n    env:\n      A: {env:B}", 'A: must be text; put it in "quotes"'),
        ("c.yaml", "servers:\n  a:\n    command:\u00a0x\n    cwd: y", "no-break"),
        ("c.yaml", "servers:\n  - command: x", "servers: must be a mapping (name: value), not a list"),
        (
            "c.yaml",
            "servers:\ngithub:\n  command: x",
            "c.yaml:2: github: unknown key; a server belongs under `servers`",
        ),
        ("c.yaml", "servers: {a: {command: x, args: -y}}", 'args: must be a list: write ["first", "second"]'),
        ("c.yaml", "servers: {a: {command: x, disabled: true}}", "write `enabled: false`"),
        ("c.yaml", "servers: {a: {command: x, url: 'http://h'}}", "has both"),
        ("c.yaml", "servers: {a: }", "needs a `command` or a `url`"),
        ("c.yaml", "servers: {'a::b': {command: x}}", "`::`"),
        ("c.yaml", "servers: {a: {url: 'http://h', transport: stdio}}", "`stdio` goes with `command`"),
        ("c.yaml", "servers: {a: {url: 'http://h', headers: {A: x, a: y}}}", "header is repeated"),
        ("c.yaml", "agents:\n  a:\n    read_only:\n", "read_only: must be true or false, but has no value"),
        ("c.yaml", "surface: serch", "one of `browse`, `direct`, `search`"),
        ("c.json", '```json\n{"servers": {}}\n```', "Markdown fence"),
        ("c.yaml", "github: {command: x, exlude: [y]}", "a server belongs under `servers`"),
        ("c.yaml", "jobs: {concurrency: 1.5}\naudit: {max_mb: nan}", "must be a whole number"),
        ("c.json", '"mcpServers": {}', "one pair of { }"),
        ("c.toml", "model = 'x'\ntheme = 'y'", "c.toml:1: nothing here is for mcpgw"),
        ("c.yaml", "model: x\nsevrers: {}", "did you mean `servers`?"),
        ("c.json", "{“servers”: {}}", "curly"),
        ("c.json", '{"servers": {"a":\n{"command": "C:\\Users"}}}', "c.json:2: not valid JSON: Invalid \\escape"),
        ("c.json", '{"servers": {"a": {"command": "\\ud800"}}}', "surrogate"),
        (
            "c.json",
            '{"mcpServers": {"a": {\n"command": "x",\n"environment": 3}}}',
            "c.json:3: mcpServers.a.environment",
        ),
        ("c.json", b'{"servers":\n"caf\xe9"}', "c.json:2: not UTF-8"),
    ],
)
def test_a_mistake_is_named(machine, name, text, said):
    assert said in machine.refusal(text, name)


@pytest.mark.parametrize(
    "entry",
    [
        "{command: x, env: {TOKEN=hunter2hunter2}}",
        "{command: x, env: [TOKEN=hunter2hunter2]}",
        "{command: x, env: {TOKEN: *hunter2hunter2}}",
        "{command: x, env: {TOKEN: !hunter2hunter2 }}",
        "{command: x, --key, hunter2hunter2}",
        "{command: x, timeout_ms: hunter2hunter2}",
        "{command: x, env: {A: 'hunter2hunter2}}",
        "{command: TOKEN=hunter2hunter2 run}",
        "{command: [TOKEN=hunter2hunter2, run]}",
        "{url: 'htp://h/?key=hunter2hunter2'}",
        "{url: 'http://h', headers: {Authorization:Bearer hunter2hunter2}}",
    ],
)
def test_no_secret_is_in_a_message(machine, entry):
    message = machine.refusal(f"servers:\n  a: {entry}")
    assert "config.yaml:" in message
    assert "hunter2" not in message


LAUGHS = "x-0: &a0 [ha, ha]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
PAST_A_LIMIT = {
    "size.yaml": ("#" * (4 << 20) + "\nservers:", "limit of 4 MB"),
    "aliases.yaml": (LAUGHS, "aliases expand beyond"),
    "cycle.yaml": ("servers: &a {b: *a}", "no anchor"),
    "deep.yaml": ("x-a: " + "[" * 10**6, "64 levels"),
    "deep.json": ('{"x-a": ' + "[" * 10**6, "64 levels"),
    "closed.json": ('{"x-a": ' + "[" * 70 + "]" * 70 + "}", "64 levels"),
    "deep.toml": ("a = " + "[" * 10**6, "64 levels"),
    "dotted.toml": ("a." * 10**6 + "a = 1", "64 levels"),
    "pairs.json": ({"mcp": {n: {} for n in range(400)}, "tools": dict.fromkeys(range(400), False)}, "100,000"),
    "line.yaml": ("servers: {a: {command: run " + "x" * 400_000 + "}}", "32,000 characters"),
    "many.json": (json.dumps({"servers": {str(n): {} for n in range(5000)}}), "and 4980 more"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_limits(machine, name):
    text, said = PAST_A_LIMIT[name]
    assert said in machine.refusal(text, name)
