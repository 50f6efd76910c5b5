"""When one message of many goes astray, the call that it belongs to ends, and no other does."""

import json
import queue
import socket
import threading

import pytest
from harness import META, MODERN, error_of, eventually, text_of
from remote_harness import Web

QUESTION = {"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": {"message": "Who?"}}
DONE = {"content": [{"type": "text", "text": "done"}]}


@pytest.fixture
def web(home):
    with Web() as web:
        home.configure({"far": {"url": web.url}})
        web.said = queue.SimpleQueue()  # for the stream that is open; None ends it
        yield web
        web.said.put(None)


def speak(web, visit, first=b""):
    visit.head(200, content_type="text/event-stream")
    visit.close_connection = True
    visit.wfile.write(first)
    while data := web.said.get():
        visit.wfile.write(b"data: %b\n\n" % data)


@pytest.mark.parametrize("trouble", ["dropped once", 503, 404])
@pytest.mark.parametrize("transport", ["http", "sse"])
def test_an_answer_that_cannot_be_posted(home, web, transport, trouble):
    replies, answers = [], []

    def post(visit):
        if "result" in visit.message:
            answers.append(visit.message)
            if trouble != "dropped once":
                return visit.answer(trouble)
            if len(answers) == 1:
                return visit.connection.shutdown(socket.SHUT_RDWR)
            web.said.put(replies[0])
        elif visit.rpc == "tools/call":
            replies.append(visit.reply(DONE))
            web.said.put(json.dumps(QUESTION).encode())
            if transport == "http":
                return speak(web, visit)
        elif transport == "http":
            return web.speak(visit)
        elif "id" in visit.message:
            web.said.put(visit.reply({"capabilities": {"tools": {}}, "tools": web.tools}))
        return visit.answer(202)

    web.on["POST"] = post
    if transport == "sse":
        web.on["GET"] = lambda visit: speak(web, visit, b"event: endpoint\ndata: /messages\n\n")
    home.configure({"far": {"url": web.url, "transport": transport}})
    client = home.start(capabilities={"elicitation": {}})
    client.answers["elicitation/create"] = {"action": "decline"}
    result = client.call("execute_tool", server="far", tool="echo")  # it has no deadline
    if trouble == "dropped once":
        assert result == DONE
    else:
        assert error_of(result)["code"] == "OUTCOME_UNKNOWN" and f"HTTP {trouble}" in error_of(result)["message"]
        eventually(lambda: web.seen("notifications/cancelled"))
    assert len(replies) == 1


def test_a_reply_on_the_servers_own_stream_is_awaited_while_that_lasts(home, web):
    def call(visit):
        visit.answer(202)
        web.said.put(visit.reply(DONE) if visit.message["params"]["arguments"] else None)

    web.on["GET"] = lambda visit: speak(web, visit)
    client = home.start()
    client.invoke("far::echo")
    web.on["tools/call"] = call
    eventually(lambda: client.invoke("far::echo", message="reply") == DONE)
    assert error_of(client.call("execute_tool", server="far", tool="echo"))["code"] == "OUTCOME_UNKNOWN"


def test_a_log_level_that_is_never_confirmed_holds_no_call_for_ever(home, web):
    greeting = {"capabilities": {"tools": {}, "logging": {}}}
    web.sessions.add("one")
    web.on["initialize"] = lambda visit: visit.answer(200, visit.reply(greeting), mcp_session_id="one")
    web.on["logging/setLevel"] = lambda visit: web.said.get()
    client = home.start(era=MODERN)
    id = client.begin_invoke("far::echo", meta={META + "logLevel": "info"}, message="hello")
    assert text_of(client.reply(id)["result"]) == "hello" and web.seen("logging/setLevel")


def test_an_error_without_an_id_ends_only_the_call_that_it_came_for(home, web):
    all_here = threading.Barrier(3)

    def call(visit):
        all_here.wait()
        if visit.message["params"]["arguments"]:
            web.said.get()
            return visit.answer(200, visit.reply(DONE))
        return visit.answer(200, {"jsonrpc": "2.0", "id": None, "error": {"code": -32600, "message": "no"}})

    web.on["tools/call"] = call
    client = home.start()
    good, *bad = client.begin_invoke("far::echo", message="slow"), *(client.begin_invoke("far::echo") for _ in "12")
    assert [error_of(client.reply(id)["result"])["code"] for id in bad] == ["UPSTREAM_ERROR"] * 2
    web.said.put(b"go on")
    assert client.reply(good)["result"] == DONE


def test_a_server_that_forbids_listening_keeps_its_connection(home):
    def listen(visit):
        eventually(lambda: web.seen("tools/call"))
        visit.answer(403)

    greeting = {"supportedVersions": [MODERN], "capabilities": {"tools": {"listChanged": True}}}
    with Web("modern") as web:
        web.on |= {"server/discover": lambda v: v.answer(200, v.reply(greeting)), "subscriptions/listen": listen}
        home.configure({"far": {"url": web.url}})
        client = home.start()
        eventually(lambda: client.invoke("far::echo") and len(web.seen("subscriptions/listen")) > 1)
        assert len(web.seen("server/discover")) == 1


def test_answers_that_a_server_does_not_take_do_not_pile_up(home, web):
    pings = b"".join(b'data: {"jsonrpc":"2.0","id":%d,"method":"ping"}\n\n' % id for id in range(2000))
    taking = threading.Event()

    def post(visit):
        if visit.rpc is None:
            taking.wait(30)
            return visit.answer(202)
        if visit.rpc == "tools/call" and not taking.is_set():
            return visit.stream(pings + b"data: %b\n\n" % visit.reply(DONE))
        return web.speak(visit)

    web.on["POST"] = post
    home.configure({"far": {"url": web.url}}, limits={"calls_in_flight": 10})
    client = home.start()
    assert client.invoke("far::echo") == DONE
    assert error_of(client.invoke("far::echo"))["code"] == "LIMIT_EXCEEDED"
    taking.set()
    eventually(lambda: not client.invoke("far::echo").get("isError"))
    client.close()
    assert len(web.seen("POST")) < 100
