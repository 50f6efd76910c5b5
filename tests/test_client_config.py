"""`client-config`: each entry is in its client's format, and starts the same gateway from anywhere."""

import json
import tomllib

import pytest
from harness import json_of

ROOTS = {"codex": "mcp_servers", "opencode": "mcp", "vscode": "servers", "zed": "context_servers"}
FORWARDED = {"cursor": "${env:TOKEN}", "windsurf": "${env:TOKEN}", "gemini": "${TOKEN:-}"}


def entry_for(home, client, *words, **options):
    done = home.run("client-config", client, *words, **options)
    assert done.returncode == 0, done.stderr
    entry = (tomllib if client == "codex" else json).loads(done.stdout)[ROOTS.get(client, "mcpServers")]["mcpgw"]
    argv = entry["command"] if client == "opencode" else [entry["command"], *entry["args"]]
    return entry, argv, done


@pytest.mark.parametrize("client", [*ROOTS, *FORWARDED, "claude-code", "claude-desktop"])
def test_the_entry_starts_the_gateway(home, client):
    home.config = home.path / 'my "tools" \\ 😀.json'
    agents = {"a": {"allow": {"servers": ["mock"]}}}
    home.configure({"mock": home.mock(), "other": home.mock() | {"env": {"KEY": "${TOKEN}"}}}, agents=agents)
    words = ["-c", home.config.name, "--agent", "a", "--surface", "browse"]
    entry, argv, done = entry_for(home, client, *words, config=False, env={"TOKEN": "a-secret"})
    env = entry["environment" if client == "opencode" else "env"]
    assert "a-secret" not in done.stdout + done.stderr
    assert env.get("TOKEN") == FORWARDED.get(client)
    assert entry.get("env_vars") == (["TOKEN"] if client == "codex" else None)
    assert ("TOKEN" in done.stderr) == (client == "claude-desktop")
    gateway = home.start_command(argv, env=env, cwd="/")
    assert "list_servers" in gateway.tools()
    assert [server["name"] for server in json_of(gateway.call("list_servers"))] == ["mock"]
    assert home.audit()[0]["pinned"]


def test_a_setup_of_agent_mcp_gateway_keeps_its_rules_and_surface(home):
    home.config.write_text(json.dumps({"mcpServers": {"mock": home.mock(), "vault": home.mock()}}))
    (home.path / "rules.json").write_text(json.dumps({"agents": {"a": {"allow": {"servers": ["mock"]}}}}))
    found = {"GATEWAY_MCP_CONFIG": "config.json", "GATEWAY_RULES": "rules.json"}
    entry, argv, _ = entry_for(home, "claude-code", config=False, env=found)
    gateway = home.start_command(argv, env=entry["env"], cwd="/")
    assert "list_servers" in gateway.tools()
    assert [server["name"] for server in json_of(gateway.call("list_servers", agent_id="a"))] == ["mock"]


def test_a_path_that_the_client_would_expand_is_refused(home):
    home.config = home.path / "$HOME.json"
    home.configure()
    done = home.run("client-config", "gemini")
    assert (done.returncode, done.stdout, "would take $HOME" in done.stderr) == (2, "", True)
    assert home.run("client-config", "zed").returncode == 0
