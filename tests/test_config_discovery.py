"""Which files are used, and which need trust."""

import json
import shlex

import pytest
from configs import SAMPLES
from harness import error_of

from mcpgw.config.files import Files
from mcpgw.config.problems import ConfigError
from mcpgw.config.trust import approve

THEIRS = {"mcpServers": {"a": {"command": "a"}}}
RULES, LEGACY = ".mcp-gateway-rules.json", "~/.config/agent-mcp-gateway"


def rules_for(name):
    return {"agents": {name: {"allow": {"servers": ["*"]}}}}


def test_the_first_hit_wins(machine):
    machine.write(f"{LEGACY}/{RULES}", rules_for("me"))
    names = ["named.json", "first.json", "second.json"]
    names += [f"~/.config/mcp-gateway/config.{extension}" for extension in ("yaml", "yml", "toml", "json")]
    names += [".mcp.json", f"{LEGACY}/.mcp.json", "config/.mcp.json"]
    paths = [machine.write(name, "[servers]" if name.endswith("toml") else THEIRS) for name in names]
    for path in paths:
        approve(str(path), Files())
    named = dict(zip(["config", "MCP_GATEWAY_CONFIG", "GATEWAY_MCP_CONFIG"], names, strict=False))
    for at, path in enumerate(paths):
        plan = machine.find(**dict(list(named.items())[at:]))
        legacy = at == 2 or at > 6
        assert (plan.config_path, plan.surfaces) == (str(path), ("browse",) if legacy else ("search",))
        assert (plan.agents is not None, plan.deny_on_missing_agent) == (legacy, legacy)
        path.unlink()
    with pytest.raises(ConfigError, match="mcpgw init"):
        machine.find()


@pytest.mark.parametrize("how", ["config", "MCP_GATEWAY_CONFIG", "GATEWAY_MCP_CONFIG", "rules", "GATEWAY_RULES"])
def test_a_named_file_must_exist(machine, how):
    machine.write("~/.config/mcp-gateway/config.json", THEIRS)
    with pytest.raises(ConfigError, match=r"gone\.json: No such file"):
        machine.find(**{how: "gone.json"})


def test_rules_beside_a_named_file(machine):
    machine.write(RULES, (SAMPLES / "agent-mcp-gateway.rules.json").read_text())
    plan = machine.load(THEIRS, "any.json")
    assert list(plan.agents) == ["default", "team.reviewer", "editor", "intern"]
    assert (plan.deny_on_missing_agent, plan.surfaces) == (False, ("search",))
    assert machine.load({"servers": {}}, "ours.json").agents is None
    assert "keep them in one place" in machine.refusal(THEIRS | rules_for("me"), "both.json")
    machine.write("one.yaml", rules_for("one"))
    machine.write("two.json", rules_for("two"))
    assert list(machine.find("any.json", GATEWAY_RULES="two.json").agents) == ["two"]
    assert list(machine.find("any.json", "one.yaml", GATEWAY_RULES="two.json").agents) == ["one"]


def test_missing_rules_never_mean_no_rules(machine):
    machine.write(f"{LEGACY}/.mcp.json", THEIRS)
    with pytest.raises(ConfigError, match="set GATEWAY_RULES"):
        machine.find()
    (machine.cwd / RULES).symlink_to("gone")
    assert "No such file" in machine.refusal(THEIRS, "any.json")
    (machine.cwd / RULES).unlink()
    machine.write(RULES, {})
    assert "needs an `agents` section" in machine.refusal(THEIRS, "any.json")


def test_a_cloned_repository_needs_trust(home):
    def check():
        return home.run("check", config=False)

    own = home.path / ".config/agent-mcp-gateway"
    own.mkdir(parents=True)
    for folder in (own, home.path):
        (folder / ".mcp.json").write_text(json.dumps(THEIRS))
    (own / RULES).write_text(json.dumps(rules_for("mine")))
    assert check().stdout.startswith(f"{own}/.mcp.json")
    assert "mcpgw trust" in check().stderr

    (home.path / RULES).write_text(json.dumps(rules_for("theirs")))
    assert (check().returncode, check().stdout) == (2, "")
    assert home.run("trust", config=False).stdout.count("Trusted") == 2
    assert home.run("trust", ".", config=False).stdout.count("Trusted") == 2
    assert check().stdout.startswith(f"{home.path}/.mcp.json")

    (home.path / ".mcp.json").write_text(json.dumps(THEIRS) + " ")
    assert check().stdout.startswith(f"{own}/.mcp.json")
    home.run("trust", "--revoke", RULES, config=False)
    assert check().returncode == 2


@pytest.mark.parametrize(
    ("command", "skipped"),
    [
        ("mcpgw", True),
        ("/opt/bin/mcpgw --agent me", True),
        ("python3 /opt/mcpgw.pyz serve -c ~/.config/mcp-gateway/config.json", True),
        ("uvx --from git+https://example.com/mcpgw mcpgw", True),
        ("python -m mcpgw other.yaml", False),
        ("npx server-filesystem ~/src/mcpgw", False),
    ],
)
def test_an_entry_for_this_same_gateway_is_skipped(machine, command, skipped):
    machine.write("~/.config/mcp-gateway/config.json", {"mcpServers": {"self": {"command": command}}})
    assert ("self" not in machine.find().servers) == skipped


def test_a_longer_loop_is_refused(home):
    other = home.path / "other.json"
    home.configure({"inner": {"command": [*home.argv, str(other)]}})
    other.write_text(
        json.dumps({"servers": {"outer": {"command": ["sh", "-c", shlex.join([*home.argv, str(home.config)])]}}})
    )
    result = home.start().invoke("inner::gateway_invoke", id="outer::gateway_search")
    assert "a loop of gateways" in error_of(result)["message"]
