"""Describing and invoking: arguments as models send them, deadlines, progress and cancellation."""

import json
import time

import pytest
from harness import error_of, eventually, json_of, text_of

QUERY = {
    "name": "query",
    "description": "Run SQL.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "sql": {"type": "string"},
            "options": {"$ref": "#/$defs/options"},
            "tags": {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]},
            "either": {"type": ["string", "object"]},
        },
        "required": ["sql"],
        "$defs": {"options": {"type": "object"}},
    },
    "x-vendor": {"kept": True},
}


@pytest.fixture
def db(home):
    home.configure({"db": home.mock(tools=[QUERY], instructions="Read before you write.")})
    return home.start()


def test_describe_gives_the_whole_definition_and_the_servers_instructions(db):
    described = json_of(db.call("gateway.describe", id="db::query", ignored=1))
    assert described == {**QUERY, "id": "db::query", "instructions": "Read before you write."}


def test_json_in_a_string_is_decoded_only_where_no_string_is_wanted(db):
    args = {"sql": '{"a": 1}', "options": '{\n"a": 1}', "tags": '["x"]', "either": "{}", "unknown": "[]"}
    for given in (args, json.dumps(args, indent=2)):
        arrived = json_of(db.call("gateway_invoke", id="db::query", args=given))["arguments"]
        assert arrived == {**args, "options": {"a": 1}, "tags": ["x"]}


@pytest.mark.parametrize("given", [{}, {"args": {}}, {"args": None}, {"args": ""}, {"sql": "misplaced"}])
def test_a_missing_argument_is_named_with_the_schema(home, db, given):
    error = error_of(db.call("gateway_invoke", id="db::query", **given))
    assert (error["code"], error["schema"]) == ("INVALID_ARGUMENTS", QUERY["inputSchema"])
    assert "sql" in error["message"]
    assert home.journal(method="tools/call") == []


@pytest.mark.parametrize(
    "given", [{"args": '{"sql": '}, {"args": [1]}, {"args": "[1]"}, {"args": 5}, {"timeoutMs": -1}, {"id": 5}]
)
def test_unusable_arguments_never_fall_back_to_empty(home, given):
    assert error_of(home.start().call("gateway_invoke", **{"id": "mock::echo", **given}))["code"] == "INVALID_ARGUMENTS"
    assert home.journal(method="tools/call") == []


@pytest.mark.parametrize("id", ["db::qeury", "dbb::query", "query", "db.query", "DB::Query"])
def test_a_wrong_id_gets_near_ones(db, id):
    for tool in ("gateway_invoke", "gateway_describe"):
        error = error_of(db.call(tool, id=id))
        assert (error["code"], error["near"]) == ("TOOL_NOT_FOUND", ["db::query"])


def test_names_may_hold_any_text(home):
    home.configure({"мой сервер:": home.mock(tools=["a::b"])})
    assert json_of(home.start().invoke("мой сервер:::a::b"))["tool"] == "a::b"


def test_progress_comes_under_the_clients_own_token(home, era, server_era):
    home.configure({"mock": home.mock(era=server_era)})
    client = home.start(era=era)
    calls = {
        token: client.begin_invoke("mock::sleep", {"progressToken": token}, seconds=seconds, every=0.1)
        for token, seconds in (("a", 0.3), (0, 0.4))
    }
    client.invoke("mock::sleep", seconds=0.2, every=0.05)
    for id in calls.values():
        client.reply(id)
    assert {(note["progressToken"], note["total"]) for note in client.heard("notifications/progress")} == {
        ("a", 0.3),
        (0, 0.4),
    }


def test_a_cancellation_reaches_the_server_and_no_answer_follows(home, era, server_era):
    home.configure({"mock": home.mock(era=server_era)})
    client = home.start(era=era)
    id = client.begin_invoke("mock::sleep", seconds=60)
    [call] = eventually(lambda: home.journal(method="tools/call"))
    client.notify("notifications/cancelled", {"requestId": id})
    [cancellation] = eventually(lambda: home.journal(method="notifications/cancelled"))
    assert cancellation["params"]["requestId"] == call["id"]
    client.invoke("mock::echo")
    assert not client.answered(id)
    assert home.audit()[0]["outcome"] == "cancelled"


def test_a_call_cancelled_while_its_server_starts_is_never_sent(home):
    home.configure({"mock": home.mock(delay=0.5)})
    client = home.start()
    client.notify("notifications/cancelled", {"requestId": client.begin_invoke("mock::echo", message="no")})
    client.invoke("mock::echo", message="yes")
    assert [call["params"]["arguments"] for call in home.journal(method="tools/call")] == [{"message": "yes"}]


def test_a_timeout_cancels_the_call_and_progress_does_not_renew_the_callers_own(home):
    client = home.start()
    slow = client.call("gateway_invoke", id="mock::sleep", args={"seconds": 20, "every": 0.05}, timeoutMs="300")
    assert error_of(slow)["code"] == "TIMEOUT"
    assert eventually(lambda: home.journal(method="notifications/cancelled"))


def test_progress_renews_the_servers_deadline_and_start_up_does_not_count(home):
    home.configure({"mock": home.mock(delay=1.5) | {"timeout_ms": 1000}})
    client = home.start()
    renewed = client.begin_invoke("mock::sleep", seconds=2, every=0.05)
    assert error_of(client.invoke("mock::sleep", seconds=20))["code"] == "TIMEOUT"
    assert text_of(client.reply(renewed)["result"]) == "slept"


def test_waiting_for_a_person_does_not_count(home, era, server_era):
    home.configure({"mock": home.mock(era=server_era) | {"timeout_ms": 1000}})
    client = home.start(era=era, capabilities={"elicitation": {}})
    client.answers["elicitation/create"] = lambda params: time.sleep(1.5) or {"action": "decline"}
    assert json_of(client.invoke("mock::ask", method="elicitation/create", params={"message": "?"})) == {
        "action": "decline"
    }


def test_a_timeout_of_zero_means_none_was_given(home):
    client = home.start()
    result = client.call("execute_tool", server="mock", tool="sleep", args={"seconds": 0.1}, timeout_ms=0)
    assert text_of(result) == "slept"
