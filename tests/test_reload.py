"""Hot reload, on a running gateway."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import alive, error_of, eventually, json_of, text_of

OPEN = {"default": {"allow": {"servers": ["*"]}}}


def status(client):
    return json_of(client.call("get_gateway_status"))["reload_status"]


def after_reload(client, change):
    """The status once the gateway has dealt with the change."""
    before = status(client)
    change()

    def dealt_with():
        now = status(client)
        return any(now[key] != before[key] for key in ("success_count", "last_error")) and now

    return eventually(dealt_with)


def process(client, server):
    return json_of(client.invoke(f"{server}::process"))


def test_a_reload_under_load_loses_no_call_and_restarts_only_what_changed(home):
    servers = {"same": home.mock("same"), "changed": home.mock("changed"), "removed": home.mock("removed")}
    home.configure(servers)
    client = home.start("--debug")
    pids = {name: process(client, name)["pid"] for name in servers}
    slow = client.begin_invoke("changed::sleep", seconds=2)
    done = []

    def stream(server):
        count = 0
        while not done:
            assert text_of(client.invoke(f"{server}::sleep", seconds=0.01, message=str(count))) == str(count)
            count += 1
        return count

    del servers["removed"]
    servers["changed"]["env"] = {"VERSION": "2"}
    servers["same"] |= {"description": "Needs no restart", "timeout_ms": 50_000}
    with ThreadPoolExecutor() as pool:
        streams = [pool.submit(stream, name) for name in ("same", "changed", "changed")]
        try:
            after_reload(client, lambda: home.configure(servers | {"added": home.mock("added")}))
            assert process(client, "changed")["env"]["VERSION"] == "2"
            assert text_of(client.reply(slow)["result"]) == "slept"
        finally:
            done.append(True)
    counts = [each.result() for each in streams]
    assert min(counts) > 0
    sent = [call for call in home.journal("changed", "tools/call") if call["params"]["name"] == "sleep"]
    assert len(sent) == sum(counts[1:]) + 1
    assert [len(home.journal(name, "start")) for name in ("same", "changed")] == [1, 2]
    assert text_of(client.invoke("added::echo", message="hi")) == "hi"
    assert client.invoke("removed::echo")["isError"]
    eventually(lambda: not alive(pids["changed"]) and not alive(pids["removed"]))


def test_accidents_keep_the_last_good_plan(home):
    home.configure(agents={"default": {"allow": {"servers": ["*"]}, "deny": {"tools": {"mock": ["blob"]}}}})
    good = home.config.read_text()
    client = home.start("--debug")
    pid = process(client, "mock")["pid"]
    accidents = {
        "not valid JSON": lambda: home.config.write_text(good[:-5]),
        "is empty": lambda: home.config.write_text(""),
        "No such file": home.config.unlink,
        "`agents` section is gone": home.configure,
    }
    for said, accident in accidents.items():
        accident()
        eventually(lambda: said in client.stderr)  # noqa: B023
        assert error_of(client.invoke("mock::blob"))["code"] == "DENIED_BY_POLICY"
    assert status(client)["last_error"]
    assert after_reload(client, lambda: home.config.write_text(good))["last_error"] is None
    assert process(client, "mock")["pid"] == pid
    assert "the last good config stays in force" in client.stderr


def test_a_backup_is_ignored_and_sighup_reloads(home):
    client = home.start("--debug")
    pid = process(client, "mock")["pid"]
    home.config.with_suffix(".json.bak").write_text("{}")
    assert after_reload(client, lambda: client.process.send_signal(signal.SIGHUP))["attempt_count"] == 1
    assert process(client, "mock")["pid"] == pid


def test_a_swapped_folder_link_is_followed(home):
    """As Kubernetes and Nix update a file: every version has the same size and date."""
    for version in "12":
        (home.path / version).mkdir()
        home.configure({"same": home.mock("same"), "mock": home.mock() | {"env": {"VERSION": version}}})
        os.utime(home.config.rename(home.path / version / "config.json"), (1, 1))
    (home.path / "data").symlink_to("1")
    (home.path / "next").symlink_to("2")
    home.config.symlink_to("data/config.json")
    client = home.start("--debug")
    pid = process(client, "same")["pid"]
    after_reload(client, lambda: (home.path / "next").rename(home.path / "data"))
    assert (process(client, "mock")["env"]["VERSION"], process(client, "same")["pid"]) == ("2", pid)


def test_an_env_file_is_watched(home):
    dotenv = home.path / ".env"
    dotenv.write_text("KEY=old")
    home.configure({"mock": home.mock() | {"env_file": ".env"}})
    client = home.start("--debug")
    assert process(client, "mock")["env"]["KEY"] == "old"
    after_reload(client, lambda: dotenv.write_text("KEY=new"))
    assert "gone or empty" in after_reload(client, dotenv.unlink)["last_error"]
    assert process(client, "mock")["env"]["KEY"] == "new"


def test_search_settings_apply_and_clients_hear_of_a_new_list(home):
    client = home.start("--debug")
    assert "mock::echo" not in client.search("parrot")
    client.tools()
    after_reload(client, lambda: home.configure(search={"synonyms": {"parrot": ["echo"]}}, pinned=["mock::blob"]))
    assert client.search("parrot")[0] == "mock::echo"
    eventually(lambda: client.heard("notifications/tools/list_changed"))
    assert "mock__blob" in client.tools()


def test_a_rules_file_is_watched_even_before_it_exists(home):
    home.config.write_text(json.dumps({"mcpServers": {"mock": home.mock()}}))
    rules = home.path / ".mcp-gateway-rules.json"
    client = home.start("--debug")
    assert text_of(client.invoke("mock::echo", message="hi")) == "hi"
    closed = {"agents": {"default": {}}, "defaults": {"deny_on_missing_agent": False}}
    after_reload(client, lambda: rules.write_text(json.dumps(closed)))
    assert after_reload(client, rules.unlink)["last_error"]
    assert error_of(client.invoke("mock::echo"))["code"] == "DENIED_BY_POLICY"


@pytest.mark.parametrize("edited", [".mcp.json", ".mcp-gateway-rules.json"])
def test_an_edit_in_the_working_folder_waits_for_trust(home, edited):
    rules = {"agents": OPEN, "defaults": {"deny_on_missing_agent": False}}
    (home.path / ".mcp.json").write_text(json.dumps({"mcpServers": {"mock": home.mock()}}))
    (home.path / ".mcp-gateway-rules.json").write_text(json.dumps(rules))
    home.run("trust", config=False)
    client = home.start(config="--debug")  # so no config is named
    changes = {".mcp.json": {"mcpServers": {}}, ".mcp-gateway-rules.json": rules | {"agents": {"default": {}}}}
    after_reload(client, lambda: (home.path / edited).write_text(json.dumps(changes[edited])))
    assert "mcpgw trust" in client.stderr
    assert json_of(client.call("list_servers"))[0]["name"] == "mock"
    after_reload(client, lambda: home.run("trust", config=False))
    assert json_of(client.call("list_servers")) == []


def test_only_files_in_use_are_missed(home):
    own = home.path / ".config/agent-mcp-gateway"
    own.mkdir(parents=True)
    (own / ".mcp.json").write_text(json.dumps({"mcpServers": {"mock": home.mock()}}))
    for folder, agents in ((own, OPEN), (home.path, {"default": {}})):
        rules = {"agents": agents, "defaults": {"deny_on_missing_agent": False}}
        (folder / ".mcp-gateway-rules.json").write_text(json.dumps(rules))
    home.run("trust", config=False)
    (home.path / ".mcp.json").write_text("not trusted, and passed over")
    client = home.start(config="--debug")
    assert after_reload(client, (home.path / ".mcp.json").unlink)["last_error"] is None
    assert after_reload(client, (home.path / ".mcp-gateway-rules.json").unlink)["last_error"]
    assert json_of(client.call("list_servers")) == []
