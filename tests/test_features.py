"""Resources, prompts, completion, logging and subscriptions: in all four pairings of eras, on both fronts."""

import json

import pytest
from harness import META, MODERN, eventually, json_of
from http_harness import connect

UPDATED = "notifications/resources/updated"
NOTE, SECRET = "file:///notes/a", "file:///secret/b"
ALL = {"servers": ["*"]}
AGENTS = {
    "free": {"allow": ALL},
    "barred": {"allow": ALL, "deny": {"resources": {"mock": ["file:///secret/*"]}, "prompts": {"mock": ["private"]}}},
    "limited": {"allow": ALL | {"tools": {"mock": ["echo"]}}},
}


@pytest.fixture(params=["stdio", "http"])
def start(request, home, era, server_era):
    def start(agent="free", **more):
        offer = {"prompts": ["greet", "private"], "resources": [NOTE, SECRET], "templates": ["file:///{+path}"]}
        servers = {"mock": home.mock(era=server_era, page_size=1, **offer) | more}
        return connect(home, request.param, era, agent, servers, agents=AGENTS)

    return start


def outer(uri):
    return f"mcpgw://mock/{uri}"


def listed(client, method, field, key):
    return [item[key] for item in client.result(method)[field]]


def refused(client, method, **params):
    return client.request(method, params)["error"]["data"]["code"]


def complete(client, ref, value=""):
    return client.result("completion/complete", {"ref": ref, "argument": {"name": "path", "value": value}})[
        "completion"
    ]


def watch(client, *uris, **lists):
    """Subscribe as the client's era does. Gives the URIs that were granted, and a function that undoes it."""
    if client.era != MODERN:
        granted = [uri for uri in uris if "result" in client.request("resources/subscribe", {"uri": uri})]
        return granted, lambda: [client.result("resources/unsubscribe", {"uri": uri}) for uri in granted]
    id = client.begin("subscriptions/listen", {"notifications": {"resourceSubscriptions": uris, **lists}})
    (first,) = eventually(lambda: client.heard("notifications/subscriptions/acknowledged"))
    assert first["_meta"] == {META + "subscriptionId": id}
    granted = first["notifications"].get("resourceSubscriptions", [])
    return granted, lambda: client.notify("notifications/cancelled", {"requestId": id})


def watched_upstream(home):
    uris = set()
    for event in home.journal():
        if event["method"] == "start":
            uris = set()
        elif event["method"] == "subscriptions/listen":
            uris = set(event["params"]["notifications"].get("resourceSubscriptions", []))
        elif event["method"].endswith("subscribe"):
            (uris.add if event["method"] == "resources/subscribe" else uris.discard)(event["params"]["uri"])
    return uris


def test_resources_prompts_and_completion(start, era):
    client = start()
    assert listed(client, "resources/list", "resources", "uri") == [outer(NOTE), outer(SECRET)]
    assert listed(client, "resources/templates/list", "resourceTemplates", "uriTemplate") == [outer("file:///{+path}")]
    assert listed(client, "prompts/list", "prompts", "name") == ["mock__greet", "mock__private"]

    read = client.result("resources/read", {"uri": outer("file:///é")})
    assert read["contents"] == [{"uri": outer("file:///é"), "text": "text of file:///é"}]
    assert read.get("cacheScope") == ("private" if era == MODERN else None)
    assert client.result("resources/read", {"uri": NOTE})["contents"][0]["uri"] == NOTE  # as a link in a result has it
    missing = client.request("resources/read", {"uri": outer("file:///missing")})["error"]
    assert missing["message"] == "no such resource"
    assert missing["code"] == -32602 or era != MODERN

    (message,) = client.result("prompts/get", {"name": "mock__greet", "arguments": {"who": "you"}})["messages"]
    assert json.loads(message["content"]["text"]) == ["greet", {"who": "you"}]
    assert complete(client, {"type": "ref/prompt", "name": "mock__greet"})["values"] == ["greet"]
    assert complete(client, {"type": "ref/resource", "uri": outer("file:///{+path}")})["values"] == ["file:///{+path}"]
    assert client.request("resources/list", {"cursor": "made up"})["error"]["code"] == -32602


def test_lists_come_from_the_cache_and_names_may_stay_bare(home, start):
    first = start(prefix=False)
    assert listed(first, "resources/list", "resources", "uri") == [NOTE, SECRET]
    assert listed(first, "prompts/list", "prompts", "name") == ["greet", "private"]
    second = start(prefix=False)
    assert listed(second, "resources/list", "resources", "uri") == [NOTE, SECRET]
    assert listed(second, "prompts/list", "prompts", "name") == ["greet", "private"]
    assert len(home.journal(method="start")) == 1


def test_what_is_denied_is_neither_shown_nor_reached(home, start):
    client = start("barred")
    assert listed(client, "resources/list", "resources", "uri") == [outer(NOTE)]
    assert listed(client, "prompts/list", "prompts", "name") == ["mock__greet"]
    for uri in (outer(SECRET), SECRET, outer("file:///notes/../secret/b"), outer("file:///%73ecret/b")):
        assert refused(client, "resources/read", uri=uri) == "DENIED_BY_POLICY"
    assert refused(client, "prompts/get", name="mock__private") == "DENIED_BY_POLICY"
    ref = {"type": "ref/prompt", "name": "mock__private"}
    assert refused(client, "completion/complete", ref=ref, argument={"name": "a", "value": ""}) == "DENIED_BY_POLICY"
    assert watch(client, outer(SECRET), outer(NOTE))[0] == [outer(NOTE)]
    assert not any(word in json.dumps(home.journal()) for word in ("ecret", "private"))

    template = {"type": "ref/resource", "uri": outer("file:///{+path}")}
    assert complete(client, template, "notes/a secret/b")["values"] == ["notes/a"]
    assert "total" not in complete(client, template, "notes/a")
    folder = client.result("resources/read", {"uri": outer("file:///")})["contents"]
    assert [part["uri"] for part in folder] == [outer(NOTE)]


def test_an_agent_with_only_some_tools_gets_no_resources_or_prompts(start):
    client = start("limited")
    assert client.result("resources/list")["resources"] == client.result("prompts/list")["prompts"] == []
    assert refused(client, "resources/read", uri=outer(NOTE)) == "DENIED_BY_POLICY"
    assert refused(client, "prompts/get", name="mock__greet") == "DENIED_BY_POLICY"


def test_only_granted_resources_show_in_a_folder_or_in_an_error(home):
    agents = {"a": {"allow": ALL | {"resources": {"mock": ["file:///", "file:///notes/*"]}}}}
    home.configure({"mock": home.mock(resources=[NOTE, SECRET])}, agents=agents)
    client = home.start("--agent", "a")
    folder = client.result("resources/read", {"uri": outer("file:///")})["contents"]
    assert [part["uri"] for part in folder] == [outer(NOTE)]

    stranger = home.start("--agent", "a")  # it has called no server, so only the listing could lead to one
    assert {refused(stranger, "resources/read", uri=uri) for uri in (SECRET, SECRET + "2")} == {"DENIED_BY_POLICY"}


def test_an_unknown_server_is_named_as_such(home):
    client = home.start()
    for method, params in [("resources/read", {"uri": "mcpgw://mok/x"}), ("prompts/get", {"name": "mok__greet"})]:
        assert client.request(method, params)["error"]["message"] == "there is no server named 'mok'. Servers: mock."


def test_a_subscription_outlasts_a_restart_and_ends_upstream(home, start):
    client = start()
    _, stop = watch(client, outer(NOTE))
    client.invoke("mock::touch", uri=SECRET)
    client.invoke("mock::touch", uri=NOTE)
    assert eventually(lambda: client.heard(UPDATED))[0]["uri"] == outer(NOTE)

    client.invoke("mock::crash")
    eventually(lambda: len(home.journal(method="start")) == 2 and watched_upstream(home) == {NOTE})
    client.invoke("mock::touch", uri=NOTE)
    eventually(lambda: len(client.heard(UPDATED)) == 2)
    stop()
    eventually(lambda: watched_upstream(home) == set())


def test_a_list_change_is_told_and_shows_only_what_is_allowed(start, era):
    client = start("barred")
    for method in ("resources/list", "resources/templates/list", "prompts/list"):
        client.result(method)
    watch(client, resourcesListChanged=True)
    changes = len(client.heard("notifications/resources/list_changed"))
    client.invoke("mock::touch", uri="file:///secret/new")
    client.invoke("mock::touch", uri="file:///new")
    eventually(lambda: len(client.heard("notifications/resources/list_changed")) > changes)
    assert listed(client, "resources/list", "resources", "uri") == [outer(NOTE), outer("file:///new")]
    assert era != MODERN or {note["method"].split("/")[1] for note in client.notifications} == {
        "subscriptions",
        "resources",
    }


def test_logs_come_at_the_level_asked_for_with_secrets_masked(start, era):
    client = start(env={"KEY": "hunter2-hunter2"})
    meta = {META + "logLevel": "warning"} if era == MODERN else None
    if era == MODERN:
        client.invoke("mock::log", level="error", data="not asked for")
    else:
        client.result("logging/setLevel", {"level": "warning"})
    for level in ("info", "error"):
        client.reply(client.begin_invoke("mock::log", meta=meta, level=level, data="key hunter2-hunter2"))
    assert client.heard("notifications/message") == [{"level": "error", "data": "key ***"}]


def test_progress_cancellation_and_trace_context(home, start):
    client, trace = start(), {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01"}
    id = client.begin_invoke("mock::sleep", meta={"progressToken": "mine"}, seconds=60, every=0.02)
    assert eventually(lambda: client.heard("notifications/progress"))[0]["progressToken"] == "mine"
    client.notify("notifications/cancelled", {"requestId": id})
    (call,) = home.journal(method="tools/call")
    eventually(lambda: call["id"] in [e["params"]["requestId"] for e in home.journal(method="notifications/cancelled")])
    assert not client.answered(id)

    seen = json_of(client.reply(client.begin_invoke("mock::request", meta=trace))["result"])
    client.result("resources/read", {"uri": outer(NOTE)}, trace)
    for params in (seen["params"], home.journal(method="resources/read")[0]["params"]):
        assert trace.items() <= params["_meta"].items()


def test_many_subscriptions_share_requests_and_too_many_are_refused(home):
    home.configure({"mock": home.mock(era="modern", resources=[])})
    uris = [outer(f"file:///{n}") for n in range(1000)]
    assert watch(home.start(era=MODERN), *uris)[0] == uris
    eventually(lambda: len(watched_upstream(home)) == 1000)
    assert len(home.journal(method="subscriptions/listen")) < 100

    wanted = {"resourceSubscriptions": [f"file:///{n}" for n in range(1001)]}
    assert (
        "1000" in home.start(era=MODERN).request("subscriptions/listen", {"notifications": wanted})["error"]["message"]
    )


def test_the_limit_on_subscriptions_holds_when_they_come_at_once(home):
    home.configure({"mock": home.mock(resources=[])})
    client = home.start()
    ids = [client.begin("resources/subscribe", {"uri": outer(f"file:///{n}")}) for n in range(1010)]
    granted = [n for n, id in enumerate(ids) if "result" in client.reply(id)]
    assert len(granted) == 1000
    assert "result" in client.request("resources/subscribe", {"uri": outer(f"file:///{granted[0]}")})
    eventually(lambda: len(watched_upstream(home)) == 1000)


def test_a_cancelled_listen_makes_room_at_once(home):
    home.configure(http={"max_sessions": 1})
    client = home.start(era=MODERN)
    meta = {META + "protocolVersion": MODERN, META + "clientCapabilities": {}}
    listen = {"method": "subscriptions/listen", "params": {"notifications": {}, "_meta": meta}}
    cancel = {"method": "notifications/cancelled", "params": {"requestId": 1}}
    messages = [listen | {"id": 1}, cancel, listen | {"id": 2}, listen | {"id": 3}]
    client.write(b"".join(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n" for message in messages))
    assert "LIMIT_EXCEEDED" in client.reply(3)["error"]["message"]
    assert not client.answered(2)
