"""Elicitation, sampling and roots: a server's question reaches the client that caused it, and no other."""

import pytest
from harness import LEGACY, MODERN, error_of, eventually, json_of, text_of
from http_harness import HttpGateway, connect, token_of
from provision import npm_server

ABLE = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
FORM = {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}}
ROOTS = {"roots": [{"uri": "file:///mine"}]}
EXCHANGES = [
    ("elicitation/create", FORM, {"action": "accept", "content": {"name": "Ada"}}),
    ("elicitation/create", {"mode": "url", "message": "Log in", "url": "https://example.com"}, {"action": "accept"}),
    ("sampling/createMessage", {"messages": [], "maxTokens": 5}, {"role": "assistant", "model": "m", "content": []}),
    ("roots/list", {}, ROOTS),
]
AGENTS = {name: {"allow": {"servers": ["*"]}} for name in ("a", "b")}
ASK = {"name": "gateway_invoke", "arguments": {"id": "mock::ask"}}


@pytest.mark.parametrize("front", ["stdio", "http"])
def test_each_kind_of_question_is_relayed(home, front, era, server_era):
    servers = {"mock": home.mock(era=server_era)}
    client = connect(home, front, era, "a", servers, capabilities=ABLE, agents=AGENTS)
    for method, params, answer in EXCHANGES:
        client.answers[method] = answer
        assert json_of(client.invoke("mock::ask", method=method, params=params)) == answer
        assert params.items() <= client.questions[-1]["params"].items()
    assert len(client.questions) == len(EXCHANGES)
    assert era == MODERN or "elicitationId" in client.questions[1]["params"]


@pytest.mark.parametrize("front", ["stdio", "http"])
@pytest.mark.parametrize(("era", "server_era"), [(LEGACY, "legacy"), (LEGACY, "modern"), (MODERN, "legacy")])
def test_a_client_is_not_asked_what_it_cannot_answer(home, front, era, server_era):
    client = connect(home, front, era, "a", {"mock": home.mock(era=server_era)}, agents=AGENTS)
    result = client.invoke("mock::ask")
    assert "roots/list" in (error_of(result) if server_era == "modern" else json_of(result)["error"])["message"]
    assert client.questions == []


def test_a_question_that_could_be_either_clients_goes_to_neither(home, era):
    gateway = HttpGateway(home)
    asker, bystander = gateway.client(era, ABLE), gateway.client(era, ABLE)
    bystander.begin_invoke("mock::sleep", seconds=60)
    eventually(lambda: home.journal(method="tools/call"))
    assert "cannot tell which" in json_of(asker.invoke("mock::ask"))["error"]["message"]
    assert asker.questions == bystander.questions == []


@pytest.mark.parametrize(("server_era", "agents"), [("modern", "aa"), ("legacy", "ab")])
def test_a_question_finds_its_client_beside_another_call(home, era, server_era, agents):
    tokens = {name: token_of(name) for name in AGENTS}
    home.configure({"mock": home.mock(era=server_era)}, agents=AGENTS, http={"tokens": tokens})
    gateway = HttpGateway(home)
    asker, bystander = (gateway.client(era, ABLE, token_of(name)) for name in agents)
    bystander.begin_invoke("mock::sleep", seconds=60)
    eventually(lambda: home.journal(method="tools/call"))
    asker.answers["roots/list"] = ROOTS
    assert json_of(asker.invoke("mock::ask")) == ROOTS
    assert bystander.questions == []


def test_a_parked_call_resumes_once_for_its_own_agent_and_request(home):
    home.configure(agents=AGENTS, http={"tokens": {name: token_of(name) for name in AGENTS}})
    gateway = HttpGateway(home)
    owner, other = (gateway.client(MODERN, ABLE, token_of(name)) for name in "ab")
    asked = owner.request("tools/call", ASK)["result"]
    retry = ASK | {
        "requestState": asked["requestState"],
        "inputResponses": dict.fromkeys(asked["inputRequests"], ROOTS),
    }
    assert other.request("tools/call", retry)["error"]["code"] == -32602
    assert owner.request("tools/call", retry | {"arguments": {"id": "mock::echo"}})["error"]["code"] == -32602
    assert json_of(owner.result("tools/call", retry)) == ROOTS
    assert owner.request("tools/call", retry)["error"]["code"] == -32602
    assert len(home.journal(method="tools/call")) == 1


def test_a_gateway_behind_a_gateway_still_asks(home):
    inner = home.path / "inner.json"
    home.configure(surface="direct")
    home.config.rename(inner)
    home.configure({"inner": {"command": [*home.argv, str(inner)], "inherit_env": True}})
    client = home.start(era=MODERN, capabilities=ABLE)
    client.answers["roots/list"] = ROOTS
    assert json_of(client.invoke("inner::mock__ask")) == ROOTS


def test_a_question_for_a_client_that_has_hung_up_is_refused(home):
    client = HttpGateway(home).client(LEGACY, ABLE)
    client.receive = client.questions.append  # it never answers
    id = client.begin_invoke("mock::ask")
    eventually(lambda: client.questions)
    client.hang_up(id)
    (answer,) = eventually(lambda: [event for event in home.journal() if event.get("id") == "q1"])
    assert answer["error"]["message"] == "the client has gone"


def test_over_http_a_clients_roots_do_not_replace_the_folders_that_the_owner_gave(home, era):
    (given := home.path / "given").mkdir()
    home.configure({"files": {"command": [*npm_server("filesystem"), str(given)]}})
    client = HttpGateway(home).client(era, ABLE)
    client.answers["roots/list"] = {"roots": [{"uri": home.path.as_uri()}]}
    assert text_of(client.invoke("files::list_allowed_directories")).splitlines()[1:] == [str(given.resolve())]
    assert client.questions == []
