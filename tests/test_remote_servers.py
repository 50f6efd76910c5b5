"""Real remote servers, on every transport."""

import sys

import provision
import pytest
from harness import ROOT, error_of, eventually, json_of, text_of
from http_harness import free_port
from remote_harness import on_loopback, serving

ADDRESSES = {"http": "http://127.0.0.1:{}/mcp", "sse": "http://127.0.0.1:{}/sse", "websocket": "ws://127.0.0.1:{}/ws"}


def command(maker, transport):
    if maker == "everything":
        return [*on_loopback(provision.npm_server("everything")), transport.replace("http", "streamableHttp")]
    python = sys.executable if maker == "current" else provision.legacy_python()
    return [python, ROOT / "tests/sdk_remote_server.py", transport]


def running(name):
    maker, transport = name.split("-")
    with serving(command(maker, transport)) as port:
        yield ADDRESSES[transport].format(port)


@pytest.fixture(scope="module", params=["current-http", "current-sse", "old-http", "old-sse", "old-websocket"])
def sdk(request):
    yield from running(request.param)


@pytest.fixture(scope="module", params=["everything-http", "everything-sse"])
def everything(request):
    yield from running(request.param)


def test_calls_of_every_size_and_many_at_once(home, sdk):
    home.configure({"far": {"url": sdk}})
    client = home.start()
    assert text_of(client.invoke("far::echo", message="é\u2028\r\n😀")) == "é\u2028\r\n😀"
    assert text_of(client.invoke("far::echo", message="0123456789", times=10**6)) == "0123456789" * 10**6
    ids = {client.begin_invoke("far::echo", message=str(number)): str(number) for number in range(40)}
    assert {id: text_of(client.reply(id)["result"]) for id in ids} == ids
    assert client.stderr == ""


def test_progress_arrives_and_a_cancellation_reaches_the_server(home, sdk, era):
    home.configure({"far": {"url": sdk}})
    client = home.start(era=era)
    before = json_of(client.invoke("far::cancellations"))
    id = client.begin_invoke("far::wait", meta={"progressToken": "mine"})
    assert eventually(lambda: client.heard("notifications/progress"))[0]["progressToken"] == "mine"
    client.notify("notifications/cancelled", {"requestId": id})
    eventually(lambda: json_of(client.invoke("far::cancellations")) == before + 1)


def test_a_new_tool_is_heard_of(home, sdk):
    home.configure({"far": {"url": sdk}})
    client = home.start()
    names = (f"grown{number}" for number in range(1000))

    def heard():  # the server's own stream may open just after the first call
        client.invoke("far::grow", name=next(names))
        return "far::grown0" in client.search("grown0")

    eventually(heard)


def test_a_reply_past_the_limit_fails_that_call(home, sdk):
    home.configure({"far": {"url": sdk}}, limits={"message_mb": 1})
    client = home.start()
    assert "limits.message_mb" in error_of(client.invoke("far::echo", message="x", times=3 << 20))["message"]
    assert text_of(client.invoke("far::echo", message="still here")) == "still here"


@pytest.mark.parametrize("name", ["old-http", "old-sse", "old-websocket", "everything-http", "current-http"])
def test_a_restarted_server_is_reached_again(home, name):
    (maker, transport), port = name.split("-"), free_port()
    home.configure({"far": {"url": ADDRESSES[transport].format(port)}})
    client = home.start(capabilities={"elicitation": {}})
    client.answers["elicitation/create"] = {"action": "accept", "content": {"name": "Ada"}}
    for _ in range(2):
        with serving(command(maker, transport), port):
            assert "hello" in text_of(client.invoke("far::echo", message="hello"))
            if maker == "old":
                assert text_of(client.invoke("far::greet")) == "Ada"


def test_everything_that_server_everything_offers(home, everything, era):
    home.configure({"far": {"url": everything}})
    client = home.start(era=era, capabilities={"sampling": {}})
    sampled = {"role": "assistant", "content": {"type": "text", "text": "a sample"}, "model": "none"}
    client.answers["sampling/createMessage"] = sampled
    assert "hello" in text_of(client.invoke("far::echo", message="hello"))
    assert "image" in [block["type"] for block in client.invoke("far::get-tiny-image")["content"]]
    assert "a sample" in text_of(client.invoke("far::trigger-sampling-request", prompt="Say"))
    uri = eventually(lambda: client.result("resources/list")["resources"])[0]["uri"]
    assert client.result("resources/read", {"uri": uri})["contents"]
    assert client.result("prompts/list")["prompts"]


def test_what_a_server_says_between_calls_arrives(home, everything):
    home.configure({"far": {"url": everything}})
    client = home.start()
    uri = eventually(lambda: client.result("resources/list")["resources"])[0]["uri"]
    client.result("resources/subscribe", {"uri": uri})
    client.invoke("far::toggle-subscriber-updates")
    assert eventually(lambda: client.heard("notifications/resources/updated"))[0]["uri"] == uri


@pytest.mark.parametrize("transport", ["sse", "streamable-http"])
def test_a_named_transport_is_the_only_one_tried(home, everything, transport):
    home.configure({"far": {"url": everything, "transport": transport}})
    done = home.run("call", "far::echo", '{"message": "hello"}')
    assert done.returncode == (everything.endswith("sse") != (transport == "sse")), done
