"""`init`, `check` and `schema`, and the files that must keep up with the format."""

import json
import os
import pty
import re
import subprocess
import tomllib

import jsonschema
import pytest
import yaml
from configs import SAMPLES, meaning
from harness import ROOT, json_of

from mcpgw.config.environment import BASE_NAMES, BASE_PREFIXES
from mcpgw.config.schema import Config, Server

HOME_CONFIG = ".config/mcp-gateway/config.yaml"
EXAMPLES = sorted(path.name for path in (ROOT / "examples").iterdir() if path.suffix in (".yaml", ".toml"))


def put(home, name, content):
    path = home.path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def test_init_writes_a_starter_once_and_names_client_files(home, machine):
    cursor = put(home, ".cursor/mcp.json", (SAMPLES / "cursor.json").read_text())
    put(home, ".config/zed/settings.json", {"theme": "dark"})
    done = home.run("--init", config=False)
    assert f"{cursor} (2)" in done.stdout
    assert "zed" not in done.stdout
    assert home.run("check", config=False).returncode == 0
    written = home.path / HOME_CONFIG
    assert written.stat().st_mode & 0o777 == 0o600

    uncommented = re.sub(r"(?m)^(  )?# ?(?=  |\w+:$|$)", r"\1", written.read_text().replace("# ", "#", 1))
    plan = machine.load(uncommented)
    assert (list(plan.servers), list(plan.agents)) == (["time", "files", "github"], ["default", "researcher"])

    written.write_text("mine")
    assert (home.run("init", config=False).returncode, written.read_text()) == (2, "mine")


@pytest.mark.parametrize("sample", sorted(path.name for path in SAMPLES.iterdir() if "rules" not in path.name))
def test_a_converted_file_means_the_same(home, machine, sample):
    environ = {"DOCS_TOKEN": "canary-token", "FILES_KEY": "canary-key"}
    machine.write(".env", "DOT=env")
    machine.write("secrets/files-key.txt", "canary-file")
    theirs = machine.write(sample, (SAMPLES / sample).read_text())
    assert home.run("init", "--from", theirs, env=environ, config=False).returncode == 0
    assert "canary" not in (home.path / HOME_CONFIG).read_text()
    before, after = (meaning(machine.find(path, **environ)) for path in (theirs, None))
    for server in (*before["servers"].values(), *after["servers"].values()):
        del server["key"]
        server["endpoint"].pop("transport", None)  # `http` is left to follow from the URL
    assert after == before


def test_init_merges_and_reports_clashes(home):
    shared = {"command": "run", "env": {"A": "${A}"}}
    put(home, "one.json", {"mcpServers": {"same": shared, "db": {"command": "one"}, "gateway": {"command": "mcpgw"}}})
    respelled = {"type": "stdio", "command": "run", "env": {"A": "${env:A}"}}
    put(home, "two.json", {"servers": {"same": respelled, "db": {"command": "two"}}})
    done = home.run("init", "--from", "one.json", "two.json", "-c", "new/all.yaml", config=False)
    servers = yaml.safe_load((home.path / "new/all.yaml").read_text())["servers"]
    assert servers == {"same": shared, "db": {"command": "one"}, "db-2": {"command": "two", "enabled": False}}
    assert "two.json: `db` differs" in done.stdout


def test_init_converts_the_setup_that_it_would_hide(home, machine):
    put(home, ".config/agent-mcp-gateway/.mcp.json", {"mcpServers": {"a": {"command": "a"}}})
    put(home, ".config/agent-mcp-gateway/.mcp-gateway-rules.json", {"agents": {"me": {"allow": {"servers": ["a"]}}}})
    before = machine.find()
    home.run("init", config=False)
    after = machine.find()
    assert after.config_path.endswith(HOME_CONFIG)
    assert (after.agents, after.surfaces, after.deny_on_missing_agent) == (before.agents, ("browse",), True)
    assert list(after.servers) == ["a"]


def test_init_also_converts_the_setup_of_other_folders(home, machine):
    for folder, name in ((".config/agent-mcp-gateway", "everywhere"), (".", "here")):
        put(home, f"{folder}/.mcp.json", {"mcpServers": {name: {"command": "a"}}})
        put(home, f"{folder}/.mcp-gateway-rules.json", {"agents": {name: {}}})
    home.run("trust", config=False)
    home.run("init", config=False)
    plan = machine.find()
    assert list(plan.servers) == list(plan.agents) == ["here", "everywhere"]


def test_a_converted_rules_file_stays_as_strict(home, machine):
    servers = put(home, "servers.json", {"mcpServers": {"a": {"command": "a"}}})
    home.run("init", "--from", servers, put(home, "rules.json", {"agents": {"default": {}}}), config=False)
    assert machine.find().deny_on_missing_agent


def test_init_names_the_projects_that_it_leaves_out(home):
    projects = {"/other": {"mcpServers": {"a": {"command": "a"}}}, "/idle": {"mcpServers": {}}}
    done = home.run("init", "--from", put(home, ".claude.json", {"projects": projects}), config=False)
    assert "other projects are left out: /other\n" in done.stdout


@pytest.mark.parametrize("text", ["{", '{"mcpServers": {"a": {"args": []}}}'])
def test_init_writes_nothing_from_a_broken_file(home, text):
    done = home.run("init", "--from", put(home, "bad.json", text), config=False)
    assert (done.returncode, (home.path / HOME_CONFIG).exists()) == (2, False)


def test_init_fails_if_the_merged_file_does_not_load(home):
    one = put(home, "one.json", {"servers": {"github": {"command": "a"}}})
    two = put(home, "two.json", {"agents": {"me": {"deny": {"servers": ["githbu"]}}}})
    done = home.run("init", "--from", one, two, config=False)
    assert (done.returncode, "did you mean `github`?" in done.stdout) == (2, True)


def test_check_counts_what_cannot_be_used(home):
    home.configure({"a": {"command": "${UNSET}"}, "b": {"command": "b"}, "c": {"enabled": False}})
    assert "2 servers (1 of them unavailable, 1 more switched off)" in home.run("check").stdout
    assert "two configs" in home.run("check", "one.yaml", "-c", "two.yaml", config=False).stderr


def test_check_tells_mistakes_under_any_locale(home):
    home.config.write_text('{"servers": {"日本\\u001b[2J": {"comand": "x"}}}', "utf-8")
    done = home.run("check", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    said = f"mcpgw: {home.config}:1: servers.日本\\u001b[2J.comand: unknown key; did you mean `command`?\n"
    assert (done.returncode, done.stdout, done.stderr) == (2, "", said)


def test_check_json_shows_references_and_no_secret(home):
    local = {"command": "run --key canary", "args": ["canary", "a${canary", "${A:+canary}"]}
    local["env"] = {"A": "${A}", "B": "${B:-canary}"}
    remote = {
        "url": "https://example.com/canary?k=${A}",
        "headers": {"K": "canary"},
        "oauth": {"client_secret": "canary"},
    }
    servers = {"local": local, "remote": remote, "login": {"url": "https://me:canary@example.com"}}
    sections = {"http": {"tokens": {"me": "canary" * 3}}, "jobs": {"store": "redis://:canary@localhost"}}
    home.configure(servers, agents={"me": {}}, **sections)
    done = home.run("check", "--json", env={"A": "canary-a"})
    assert "canary" not in done.stdout + done.stderr
    shown = json.loads(done.stdout)["servers"]
    assert shown["local"]["args"] == ["***", "***", "******", "***"]
    assert shown["local"]["env"] == {"A": "${A}", "B": "${B:-***}"}
    assert shown["remote"]["url"] == "https://example.com***${A}"


def test_check_connect(home):
    tools = [{"name": f"tool_{n}", "description": "x" * 400} for n in range(20)]
    noisy = {"command": ["sh", "-c", 'echo "bad key $KEY" >&2'], "env": {"KEY": "canary-key"}}
    home.configure({"good": home.mock("good", tools=tools), "noisy": noisy, "unset": {"command": "${UNSET}"}})
    done = home.run("check", "--connect")
    assert done.returncode == 1
    assert re.findall(r"(?m)^(\w+) +(ok|failed) +(\d+)", done.stdout) == [
        ("good", "ok", "20"),
        ("noisy", "failed", "0"),
        ("unset", "failed", "0"),
    ]
    assert "bad key ***" in done.stdout

    report = json.loads(home.run("check", "--connect", "--json").stdout)["connect"]
    assert 2000 < report["tokens_without_gateway"] < 2500
    assert 100 < report["tokens_with_gateway"] < 1000
    assert len(home.journal("good", "start")) == 2  # a cached listing is no proof that a server starts


def test_check_shows_progress_on_a_terminal(home):
    home.configure()
    ours, theirs = pty.openpty()
    argv = [*home.argv, "check", home.config, "--connect"]
    subprocess.run(argv, env=home.env, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert b"0/1, waiting for mock" in os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)


def test_check_warns_of_rules_that_match_no_known_tool(home):
    tools = [{"name": "delete_file", "inputSchema": {"type": "object", "properties": {"path": {}}}}]
    allow = {"servers": ["*"], "args": {"mock::*": {"paht": ["x"], "path": ["x"]}}}
    agent = {"allow": allow, "deny": {"tools": {"mock": ["delete_flie", "delete_*"]}}}
    home.configure({"mock": home.mock(tools=tools)}, agents={"me": agent})
    assert home.run("check").stderr == ""
    connected = home.run("check", "--connect").stderr
    assert len(connected.splitlines()) == 2
    assert "deny.tools.mock[0]: matches no known tool; did you mean `delete_file`?" in connected
    assert "did you mean `path`?" in connected
    assert home.run("check").stderr == connected


def test_a_real_child_sees_no_other_secret(home):
    home.configure({"mock": home.mock() | {"env": {"MODE": 755}}})
    environment = json_of(home.start(env={"CANARY": "secret", "TZ": "UTC"}).invoke("mock::process"))["env"]
    assert (environment.get("CANARY"), environment["TZ"], environment["MODE"]) == (None, "UTC", "755")


def test_non_ascii_text_reaches_a_server_under_the_c_locale(home):
    home.configure({"日本": home.mock() | {"args": ["é"], "env": {"NAME": "Zoë"}, "cwd": "büro"}})
    (home.path / "büro").mkdir()
    seen = json_of(home.start(env={"LC_ALL": "C"}).invoke("日本::process"))
    assert (seen["argv"], seen["env"]["NAME"], seen["cwd"]) == (["é"], "Zoë", f"{home.path}/büro")


def test_a_json_config_imports_nothing_heavy(home):
    home.configure(
        {"a": home.mock(), "b": {"url": "https://example.com"}}, agents={"me": {"allow": {"servers": ["a"]}}}
    )
    imported = set(re.findall(r"\| +([\w.]+)", home.run("check", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr))
    assert "mcpgw.config.compiler" in imported
    assert not imported & {"json", "hashlib", "yaml", "rapidfuzz", "dotenv", "tomli", "tomllib", "mcpgw.config.repair"}


@pytest.mark.parametrize("kind", ["config", "rules"])
def test_schemas_are_current_and_explain_every_key(home, kind):
    printed, saved = home.run("schema", kind).stdout, ROOT / f"schemas/{kind}.schema.json"
    assert printed == saved.read_text("utf-8"), f"run: python -m mcpgw schema {kind} > {saved}"
    schema = json.loads(printed)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert all(
        key["description"] for part in (schema, *schema["$defs"].values()) for key in part["properties"].values()
    )


def test_the_schema_agrees_with_the_loader():
    valid = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/config.schema.json").read_text())).is_valid
    assert valid({"$schema": "x", "x-a": 1, "servers": {"a": {"command": "x", "args": [1, True], "env": None}}})
    assert not valid({"servers": {"a": {"comand": "x"}}})


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_are_current(machine, name):
    path = ROOT / "examples" / name
    tree = (tomllib.loads if name.endswith("toml") else yaml.safe_load)(path.read_text())
    jsonschema.validate(tree, json.loads((ROOT / "schemas/config.schema.json").read_text()))
    environ = {name: f"value-of-the-variable-{name}" for name in re.findall(r"\$\{([A-Z_]+)\}", path.read_text())}
    plan = machine.find(path, **environ)
    assert plan.warnings == ()
    assert meaning(plan) == meaning(machine.find(path.with_suffix(".yaml"), **environ))


def test_the_manual_is_current(machine):
    manual = (ROOT / "docs/configuration.md").read_text()
    assert [key for key in Config.__struct_fields__ + Server.__struct_fields__ if f"`{key}`" not in manual] == []
    assert set(re.findall(r"[\w()]+", manual)) >= {*BASE_NAMES, *BASE_PREFIXES}
    for block in re.findall(r"(?s)```yaml\n(.*?)```", manual):
        assert machine.load(block).servers
