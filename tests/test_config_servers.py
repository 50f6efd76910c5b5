"""Variables, commands, a server's environment, and secrets."""

import pytest
from configs import own_env
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpgw.config.files import Files
from mcpgw.config.variables import Host, Variables, literal


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((form, "v") for form in ("<env:A>", "$<A>", "{env:A}", "${A}", "${env:A}", "${A:-d}")),
        ("${UNSET:-d e}", "d e"),
        ("${EMPTY:-d}", "d"),
        ("${EMPTY}", ""),
        ("$${A} $A $$ {A}", "${A} $A $$ {A}"),
        ("${TRICKY}", '${A}", "x: ~'),
    ],
)
def test_variable_forms(machine, typed, meant):
    server = machine.server(f"{{command: run, args: ['{typed}']}}", A="v", EMPTY="", TRICKY='${A}", "x: ~')
    assert server.endpoint.argv == ("run", meant)


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(["$", "{", "}", "<", ">", "env:", "A", ":-"]), max_size=8).map("".join))
def test_any_text_can_be_written_literally(text):
    variables = Variables(Host({"A": "v"}, "/", Files()), "/")
    assert variables.expand(literal(text) + "${A}" + literal(text)) == f"{text}v{text}"


def test_an_unset_variable_takes_out_only_its_server(machine):
    plan = machine.load("servers:\n  a: {command: run, args: ['{env:GONE}']}\n  b: {command: '${B}'}", B="run")
    assert "GONE is not set" in plan.servers["a"].endpoint.reason
    assert plan.servers["b"].endpoint.argv == ("run",)
    assert plan.variables == ("B", "GONE")
    assert "config.yaml:2: servers.a: unavailable" in plan.warnings[0]


def test_two_forms_become_empty_in_env(machine):
    server = machine.server("{command: run, env: {A: 'x<env:ONE>', B: '{env:TWO}'}}")
    assert own_env(server) == {"A": "x", "B": ""}
    assert ["ONE" in server.notes[0], "TWO" in server.notes[1]] == [True, True]
    assert "ONE" in machine.server("{command: run, env: {A: '$<ONE>'}}").endpoint.reason


@pytest.mark.parametrize("typed", ["${A:+x}", "${A", "${UNSET:-${A}}", "${}"])
def test_other_shell_forms_are_not_guessed_at(machine, typed):
    assert "write $${" in machine.server(f"{{command: run, args: ['{typed}']}}", A="v").endpoint.reason


def test_a_bare_dollar_name_is_told(machine):
    plan = machine.load("servers: {a: {command: run, env: {A: $TOKEN, B: $2b$10$x}}}", TOKEN="v")
    assert own_env(plan.servers["a"]) == {"A": "$TOKEN", "B": "$2b$10$x"}
    assert [warning.split(": ")[1] for warning in plan.warnings] == ["servers.a.env.A"]


def test_paths(machine):
    machine.write("etc/key", "from-a-file\n")
    entry = "{command: [~/run, ~, '${configDir}/x', '${file:key}', a~], cwd: ../data}"
    plan = machine.load(f"servers: {{a: {entry}, b: {{command: ssh host ~/run}}}}\naudit: {{path: log}}", "etc/c.yaml")
    a, b = (server.endpoint for server in plan.servers.values())
    assert a.argv == (f"{machine.home}/run", str(machine.home), f"{machine.cwd}/etc/x", "from-a-file", "a~")
    assert (a.cwd, b.cwd, b.argv[2]) == (f"{machine.cwd}/data", str(machine.cwd), "~/run")
    assert plan.audit.path == f"{machine.cwd}/etc/log"


@pytest.mark.parametrize(
    ("typed", "argv"),
    [
        ("npx -y 'two words' a#b", ("npx", "-y", "two words", "a#b")),
        ("run ${A} ${B:-c d}", ("run", "x y", "c d")),
        (r"C:\bin\run.exe --at C:\data", (r"C:\bin\run.exe", "--at", r"C:\data")),
        ("./My Tools/run", ("./My Tools/run",)),
        ("./My Tools/gone", ("./My Tools/gone",)),
        ("python ../server.py", ("python", "../server.py")),
        (r"./My\ Tools/run -v", ("./My Tools/run", "-v")),
    ],
)
def test_a_command_typed_as_one_string(machine, typed, argv):
    machine.write("My Tools/run", "")
    assert machine.load({"servers": {"a": {"command": typed}}}, "c.json", A="x y").servers["a"].endpoint.argv == argv


def test_arguments_in_the_programs_item_are_told(machine):
    assert "an item of its own" in machine.server("{command: [npx -y, server]}").notes[0]


def test_a_command_that_needs_a_shell(machine):
    assert '[sh, -c, "the whole line"]' in machine.refusal("servers: {a: {command: cd x && run}}")


def test_a_child_gets_the_base_and_what_was_asked_for(machine):
    base = {"PATH": "/bin", "https_proxy": "http://proxy", "LC_ALL": "C", "UV_CACHE_DIR": "/uv"}
    others = {"CANARY": "1", "AWS_REGION": "r", "UV_PUBLISH_TOKEN": "t", "npm_config__authToken": "t"}
    machine.write(".env", "\ufeffA=file\r\nexport B='p$w${x}'\r\n")

    def environment(keys):
        return own_env(machine.server(f"{{command: run, {keys}}}", **base, **others))

    assert environment("") == base
    assert environment("inherit_env: ['AWS_*']") == base | {"AWS_REGION": "r"}
    assert environment("inherit_env: true") == base | others
    assert environment("env_file: .env, env: {A: own, C: '${A}'}") == base | {"A": "own", "B": "p$w${x}", "C": "file"}


def test_env_file_troubles(machine):
    assert ".env: No such file" in machine.server("{command: run, env_file: .env}").endpoint.reason
    machine.write(".env", "A=1\n\nB='hunter2\n")
    message = machine.refusal("servers: {a: {command: run, env_file: .env}}")
    assert ".env:3: write NAME=value" in message
    assert "hunter2" not in message


def test_the_key_follows_the_definition_alone(machine, monkeypatch):
    def key(entry="{command: run, env: {A: '${A}'}}", **environ):
        return machine.server(entry, **{"A": "1", **environ}).key

    first, script = key(), key("{command: python server.py}")
    assert first == key(PATH="/other", TERM="dumb") == key("{command: [run], env: {A: 1}, description: new}")
    assert (
        len({first, key(A="2"), key("{command: run, env: {A: 1}, cwd: x}"), key("{command: run x, env: {A: 1}}")}) == 4
    )
    monkeypatch.chdir(machine.home)
    assert key() == first
    assert key("{command: python server.py}") != script


def test_secrets_are_masked_whole_and_in_parts(machine):
    text = """
servers:
  a: {command: [/opt/run, --token=canary-1, --verbose], env: {DB: "postgres://me:canary%2D2@db/x", N: short}}
  b: {url: "https://me:canary-3@example.com:8443/canary-4/mcp?key=canary-5", headers: {A: "Bearer ${T}"}}
  c: {url: "${URL}", oauth: {client_secret: canary-8}}
  d: {command: "${LINE}"}
"""
    plan = machine.load(text, T="canary-6", URL="wss://example.org/canary-7", LINE="run --key a/canary-9")
    assert [server.label for server in plan.servers.values()] == [
        "run",
        "https://example.com:8443",
        "wss://example.org",
        "run",
    ]
    assert plan.mask(" ".join(f"canary-{n}" for n in range(1, 9))) == " ".join(["***"] * 8)
    assert plan.mask("short --verbose https://example.com:8443") == "short --verbose https://example.com:8443"


@pytest.mark.parametrize(
    "value",
    ['{"Authorization": "Bearer canary-1", "V": "2"}', "Server=db;Pwd=canary-1;Pool=5", "a=b password=canary-1 c=d"],
)
def test_a_secret_inside_a_value_is_masked(machine, value):
    plan = machine.load({"servers": {"a": {"command": "run", "env": {"A": value}}}}, "c.json")
    assert plan.mask("refused canary-1.") == "refused ***."


def test_names_and_ordinary_words_are_not_masked(machine):
    args = ["-e", "GITHUB_TOKEN", "filesystem", "${HOME}", "opensesame"]
    entry = {"command": "docker", "args": args, "env": {"GITHUB_TOKEN": "x", "NODE_ENV": "production"}}
    plan = machine.load({"servers": {"my-filesystem": entry}}, "c.json")
    said = f"my-filesystem needs GITHUB_TOKEN in production, see {machine.home}/log: "
    assert plan.mask(said + "opensesame") == said + "***"


def test_a_value_cannot_add_a_header(machine):
    assert "line break" in machine.server("{url: 'http://h', headers: {A: '${V}'}}", V="a\r\nB: c").endpoint.reason


def test_variables_of_the_gateway(machine):
    environ = {"GATEWAY_DEBUG": "Yes", "GATEWAY_AUDIT_LOG": "~/a.log", "GATEWAY_INIT_STRATEGY": "eager"}
    text = "servers: {a: {command: x}, b: {command: x, start: lazy}}\nagents: {me: }"
    plan = machine.load(text, GATEWAY_DEFAULT_AGENT="me", **environ)
    assert (plan.debug, plan.audit.path, plan.default_agent) == (True, f"{machine.home}/a.log", "me")
    assert [server.eager for server in plan.servers.values()] == [True, False]
