"""Listing servers, and keeping the cached catalog true."""

import json
import os
import signal
import time

import pytest
from harness import alive, error_of, eventually, json_of, text_of


def cached(home, word):
    """The cache file that holds this tool."""
    folder = home.path / "cache/catalog"
    return next(path for path in folder.iterdir() if word in path.read_text())


@pytest.fixture
def own_cache(home):
    home.env["MCPGW_CACHE"] = str(home.path / "cache")


def offer(home, *tools):
    """Change what the server offers, and not its definition."""
    (home.path / "tools.json").write_text(json.dumps(tools))
    return home.mock(tools_file=str(home.path / "tools.json"))


def test_a_warm_start_searches_with_no_server_running(home, server_era):
    home.configure({"mock": home.mock(era=server_era, tools=[f"plant_{n}" for n in range(7)], page_size=3)})
    cold = home.start()
    assert len(cold.search("plant")) == 7
    cold.close()
    warm = home.start()
    assert len(warm.search("plant")) == 7
    assert warm.result("prompts/list") == {"prompts": []}
    assert len(home.journal(method="start")) == 1
    warm.call("gateway_describe", id="mock::plant_1")
    assert len(home.journal(method="start")) == 2


def test_a_changed_definition_is_listed_afresh(home):
    for tool in ("walnut", "hazel"):
        home.configure({"mock": home.mock(tools=[tool])})
        assert home.start().search("walnut hazel") == [f"mock::{tool}"]


def test_a_server_that_is_being_replaced_cannot_hide_the_tools_of_its_successor(home):
    home.configure({"mock": home.mock()})
    client = home.start()
    client.invoke("mock::echo")
    os.kill(old := home.journal(method="start")[0]["pid"], signal.SIGSTOP)
    client.begin_invoke("mock::add_tool", name="late")
    slow = client.begin_invoke("mock::sleep", seconds=60)
    home.configure({"mock": home.mock("new", tools=["walnut"], list_delay=2)})
    eventually(lambda: home.journal("new", "tools/list"))
    os.kill(old, signal.SIGCONT)  # it announces a change, and is listed first
    assert json_of(client.invoke("mock::walnut"))["tool"] == "walnut"
    client.notify("notifications/cancelled", {"requestId": slow})


def test_a_stale_cache_is_mended_on_use(home):
    home.configure({"mock": offer(home, "walnut")})
    assert home.run("search", "walnut").returncode == 0
    offer(home, "hazel")
    client = home.start()
    assert client.search("walnut hazel") == ["mock::walnut"]
    assert error_of(client.invoke("mock::walnut"))["code"] == "TOOL_NOT_FOUND"
    assert client.search("walnut hazel") == ["mock::hazel"]
    offer(home, "almond")  # unannounced, and while it runs
    assert json_of(client.invoke("mock::almond"))["tool"] == "almond"


def test_list_changed_replaces_the_index_and_is_passed_on(home, server_era):
    home.configure({"mock": home.mock(era=server_era)}, surface=["search", "direct"])
    client = home.start()
    assert "mock__walnut" not in client.tools()
    client.invoke("mock::add_tool", name="walnut")
    assert client.search("walnut") == ["mock::walnut"]
    assert eventually(lambda: client.heard("notifications/tools/list_changed"))
    assert "mock__walnut" in client.tools()


def test_a_server_whose_tools_never_stop_changing_does_not_stop_search(home):
    home.configure({"mock": home.mock(restless=True, tools=["walnut"]) | {"start": "eager"}})
    client = home.start()
    for _ in range(2):
        assert "mock::walnut" in client.search("walnut passing")


def test_a_listing_that_is_a_day_old_is_renewed_in_the_background(home, own_cache):
    home.configure({"mock": offer(home, "walnut")})
    home.run("search", "walnut")
    path = cached(home, "walnut")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"listed_at": time.time() - 90_000}))
    offer(home, "hazel")
    client = home.start()
    assert eventually(lambda: client.search("hazel")) == ["mock::hazel"]


@pytest.mark.parametrize("damage", [b"", b"\0" * 100, b'{"digest": 5}', b'{"digest":"a","listed_at":1,"vers'])
def test_a_corrupt_cache_is_rebuilt(home, own_cache, damage):
    home.configure({"mock": offer(home, "walnut")})
    home.run("search", "walnut")
    cached(home, "walnut").write_bytes(damage)
    assert home.start().search("walnut") == ["mock::walnut"]
    assert cached(home, "walnut").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("on_probe", ["error", "silent", "exit", "exit_next"])
def test_old_servers_survive_the_question_of_their_era_and_are_asked_once(home, on_probe):
    home.configure({"mock": home.mock(on_probe=on_probe)})
    for _ in ("cold", "warm"):
        client = home.start()
        assert text_of(client.invoke("mock::echo", message="hi")) == "hi"
        client.close()
    assert len(home.journal(method="server/discover")) == 1


def test_a_modern_server_that_starts_slowly_is_still_found_modern(home):
    home.configure({"mock": home.mock(era="modern", delay=1.5)})
    assert "2026-07-28" in text_of(home.start().invoke("mock::request"))


def test_bad_servers_are_named_and_hold_nobody_up(home):
    home.configure(
        {
            "good": home.mock("good"),
            "missing": {"command": "no-such-program"},
            "exits": {"command": ["sh", "-c", "echo >&2 no licence$(printf ' file'); exit 3"]},
            "silent": home.mock("silent", delay=600),
            "brief": home.mock("brief", delay=600) | {"startup_timeout_ms": 300},
            "astray": home.mock("astray") | {"cwd": "no-such-folder"},
        }
    )
    client = home.start()
    assert text_of(client.invoke("good::echo", message="hi")) == "hi"
    found = json_of(client.call("gateway_search", query="echo"))
    assert found["results"][0]["id"] == "good::echo"
    assert list(found["unavailable"]) == ["missing", "exits", "silent", "brief", "astray"]
    for server, cause in (
        ("missing", "(no-such-program) cannot be started: the program was not found"),
        ("exits", "exited with code 3. Its stderr ends with:\nno licence file"),
        ("brief", "startup_timeout_ms"),
        ("astray", "no-such-folder"),
    ):
        error = error_of(client.invoke(f"{server}::echo"))
        assert error["code"] == "SERVER_UNAVAILABLE"
        assert cause in error["message"]
    eventually(lambda: not any(alive(start["pid"]) for start in home.journal("brief", "start")))


def test_starting_servers_bounds_the_starts_at_once(home):
    home.configure({name: home.mock("both", delay=0.2) for name in "ab"}, limits={"starting_servers": 1})
    assert home.run("check", "--connect").returncode == 0
    first, then, *_ = home.journal("both")
    assert then["pid"] == first["pid"]  # it was read from before the other began
    assert len(home.journal("both", "start")) == 2


def test_300_servers_are_listed_and_few_run_at_once(home):
    home.configure({f"s{n}": home.mock(tools=[f"only{n}"]) for n in range(300)}, surface="direct")
    client = home.start()
    eventually(lambda: len(client.tools()) == 300, seconds=150)
    starts = home.journal(method="start")
    assert len(starts) == 300
    assert sum(alive(start["pid"]) for start in starts) < 100
