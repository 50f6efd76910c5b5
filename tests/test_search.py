"""What `gateway_search` finds, what it answers, and what it costs."""

import json
import os
import sys

import pytest
from harness import Home, alive, error_of, eventually, json_of, text_of
from shipping import run

from benchmarks.rivals import tokens


def tool(name, description="", **more):
    return {"name": name, "description": description, **more}


def takes(**properties):
    return {"inputSchema": {"type": "object", "properties": properties}}


CATALOG = {
    "forge": [
        tool(
            "create_issue",
            "Create an issue in a GitHub repository. It is then open.",
            **takes(title={"type": "string"}),
        ),
        tool("get_issue", "Get one issue."),
        tool("getIssue", "An older way."),
        tool("get_issue_comments", "Get the issue's comments, for any issue that you can get."),
        tool("delete_branch", "Delete a branch."),
        tool("list_pull_requests", "List pull requests.", **takes(sort={"enum": ["popularity", "age"]})),
    ],
    "disk": [
        tool("read_file", "Read a file."),
        tool("list_directory", "List a directory."),
        tool("get_issue", "Explain a disk fault."),
        tool("fetch_url", "Read a URL."),
        tool("forecast", "The weather for a city, by timezone."),
    ],
    "world": [
        tool("ru", "Удаление файлов из хранилища"),
        tool("zh", "查询火车票余票信息"),
        tool("ja", "カレンダーの予定を作成します"),
        tool("ko", "주식의 가격을 조회합니다"),
        tool("th", "ค้นหาร้านอาหารใกล้เคียง"),
        tool("hi", "मौसम की जानकारी"),
        tool("ar", "إرسال البريد"),
        tool("de", "Straße ändern"),
    ],
}


def configure(home, catalog=CATALOG, **sections):
    home.configure({name: home.mock(name, tools=tools) for name, tools in catalog.items()}, **sections)


@pytest.fixture(scope="module")
def client(tmp_path_factory, mcpgw, run_folder):
    home = Home(tmp_path_factory.mktemp("search"), mcpgw, run_folder / "cache")
    configure(home)
    client = home.start()
    eventually(lambda: "unavailable" not in json_of(client.call("gateway_search", query="")))
    yield client
    home.close()


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("creating issues", "forge::create_issue"),
        ("github", "forge::create_issue"),
        ("popularity", "forge::list_pull_requests"),  # an enum's value
        ("erase", "forge::delete_branch"),  # a synonym
        ("PRs", "forge::list_pull_requests"),  # an abbreviation
        ("raining", "disk::forecast"),  # a related word
        ("read https://example.com/a.html", "disk::fetch_url"),  # the form of a value
        ("read ~/notes.txt", "disk::read_file"),
        ("which pull or branch", "forge::list_pull_requests"),  # a question asks for a verb that reads
        ("brnach", "forge::delete_branch"),
        ("vranch", "forge::delete_branch"),
        ("direc", "disk::list_directory"),
        ("pullrequest", "forge::list_pull_requests"),
        ("time zone", "disk::forecast"),
        ("listDirectory", "disk::list_directory"),
        ("getIssue", "forge::getIssue"),
        ("disk::get_issue", "disk::get_issue"),
        ("mcp__disk__get_issue", "disk::get_issue"),
        ("forge get issue", "forge::get_issue"),
        ("ФАЙЛЫ", "world::ru"),
        ("火车票", "world::zh"),
        ("票", "world::zh"),
        ("ｶﾚﾝﾀﾞｰ", "world::ja"),
        ("가격", "world::ko"),
        ("อาหาร", "world::th"),
        ("मौसम", "world::hi"),
        ("بَريد", "world::ar"),
        ("STRASSE", "world::de"),
        ("andern", "world::de"),
        ("please查询火车票now🚄", "world::zh"),
    ],
)
def test_the_best_result(client, query, best):
    assert client.search(query)[0] == best


def test_a_result_is_enough_to_call_with(client):
    answer = json_of(client.call("gateway_search", query="create issue", limit=1))
    assert answer["results"][0].pop("score") > 0
    result = {"id": "forge::create_issue", "description": "Create an issue in a GitHub repository", "params": "title?"}
    assert answer == {"query": "create issue", "found": 1, "results": [result]}


@pytest.mark.parametrize("query", ["qzxv", "how do I bake a chocolate cake?"])
def test_when_nothing_fits_the_servers_are_named(client, query):
    answer = json_of(client.call("gateway_search", query=query))
    assert (answer["results"], answer["servers"]) == ([], list(CATALOG))
    assert "No tool fits" in answer["hint"]


@pytest.mark.parametrize("query", ["", "  ", "*", "?!…"])
def test_a_query_without_words_lists(client, query):
    servers = json_of(client.call("gateway_search", query=query))["servers"]
    assert {server["name"]: server["tools"] for server in servers} == {"forge": 6, "disk": 5, "world": 8}
    answer = json_of(client.call("gateway_search", query=query, filters={"server": "disk"}, limit=3))
    listed = [result["id"].removeprefix("disk::") for result in answer["results"]]
    assert (len(listed), listed + answer["more"]) == (3, [tool["name"] for tool in CATALOG["disk"]])


def test_a_huge_query_is_read_in_part(client):
    answer = text_of(client.call("gateway_search", query="delete branch " + "x1 " * 1_000_000))
    assert json.loads(answer)["results"][0]["id"] == "forge::delete_branch"
    assert "first 1000 characters" in answer and len(answer) < 3000


@pytest.mark.parametrize("filters", [{"server": "disk"}, '{"server": "disk"}'])
def test_the_filter_applies_before_the_cut(client, filters):
    assert client.search("create issue", limit=1, filters=filters) == ["disk::get_issue"]


def test_bad_filters(client):
    assert (
        "forge, disk, world" in error_of(client.call("gateway_search", query="a", filters={"server": "x"}))["message"]
    )
    assert error_of(client.call("gateway_search", query="a", filters="disk"))["code"] == "INVALID_ARGUMENTS"


def test_limits(home):
    configure(home, {"many": [f"widget_{number}" for number in range(60)]})
    client = home.start()
    assert [len(client.search("widget", limit=limit)) for limit in (None, 0, "5", 1000)] == [10, 10, 5, 50]
    for limit in (-1, "many"):
        assert "limit" in error_of(client.call("gateway_search", query="widget", limit=limit))["message"]


def test_a_long_name_with_a_digit_is_not_taken_for_a_hash(home):
    name = "getV2AccountNotificationPreferencesByChannelId"
    configure(home, {"api": [name, tool("blob", "Like 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822c.")]})
    client = home.start()
    assert client.search(name) == client.search("notification preferences") == [f"api::{name}"]
    assert client.search("9f86d") == []


@pytest.mark.parametrize("names", [[], ["red_widget"], ["red_widget", "blue_widget"]])
def test_tiny_catalogs(home, names):
    configure(home, {"tiny": names})
    client = home.start()
    assert client.search("widget") == [f"tiny::{name}" for name in names]
    assert client.search("blue widget")[:1] == [f"tiny::{name}" for name in names[-1:]]


def test_rules_apply_before_the_cut_and_hide_servers(home):
    configure(home, agents={"reader": {"allow": {"servers": ["disk"]}}})
    client = home.start("--agent", "reader")
    assert client.search("forge::create_issue", limit=1) == ["disk::get_issue"]
    shown = str([client.call("gateway_search", query="qzxv"), client.tools(), client.greeting])
    assert shown.count("disk") == 3 and "forge" not in shown


@pytest.mark.parametrize("field", ["name", "title", "description", "server", "parameters"])
def test_each_weight_can_decide(home, field):
    catalog = {
        "zoo": [
            tool("okapi_name"),
            tool("title", title="okapi"),
            tool("description", "okapi"),
            tool("parameters", **takes(okapi={})),
        ],
        "okapi": ["server"],
    }
    configure(home, catalog, search={"weights": {"name": 1, "title": 1, "server": 0.5, field: 9}})
    found = home.start().search("okapi")
    assert len(found) == 5 and found[0].endswith(field)


def test_settings_take_effect_on_reload(home):
    configure(home)
    client = home.start()
    queries = ("brnach", "direc", "popularity", "zap it", "工单")
    assert [bool(client.search(query)) for query in queries] == [True, True, True, False, False]
    synonyms = {"zap": ["delete branch"], "工单": ["issue"]}
    configure(home, search={"fuzzy": 0, "prefix": False, "weights": {"parameters": 0}, "synonyms": synonyms})
    eventually(lambda: client.search("zap it")[:1] == ["forge::delete_branch"])
    assert [bool(client.search(query)) for query in queries] == [False, False, False, True, True]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_index_is_cached_and_numpy_is_never_loaded(home):
    home.env["MCPGW_CACHE"] = str(home.path / "cache")
    configure(home, {"disk": CATALOG["disk"]})

    def search():
        client = home.start()
        assert client.search("diretcory") == ["disk::list_directory"]
        with open(f"/proc/{client.process.pid}/maps") as maps:
            assert "numpy" not in maps.read()
        client.close()
        return max((home.path / "cache/index").iterdir(), key=os.path.getmtime)

    index = search()
    built = index.stat().st_ino
    assert search().stat().st_ino == built
    index.write_bytes(index.read_bytes()[:100])
    assert search().stat().st_size > 100


def test_calls_are_answered_during_a_rebuild(home):
    (file := home.path / "tools.json").write_text(
        json.dumps([tool(f"t{n}", " ".join(f"w{n * k}" for k in range(30))) for n in range(3000)])
    )
    home.configure({"big": home.mock(tools_file=str(file))})
    client = home.start()
    text_of(client.invoke("big::t1"))
    search = client.begin("tools/call", {"name": "gateway_search", "arguments": {"query": "t7"}})
    for _ in range(5):
        text_of(client.invoke("big::t1"))
    assert not client.answered(search)
    assert json_of(client.reply(search)["result"])["results"][0]["id"] == "big::t7"


@pytest.mark.skipif(sys.platform != "linux", reason="needs ps --ppid")
def test_the_indexer_ends_with_a_killed_gateway(home):
    home.configure({"mute": {"command": [sys.executable, "-c", "import sys; sys.stdin.read()"]}})
    client = home.start()
    client.begin("tools/call", {"name": "gateway_search", "arguments": {"query": "anything"}})

    def indexers():
        children = run("ps", "-ww", "-o", "pid=,args=", "--ppid", client.process.pid).stdout.splitlines()
        return [line.split()[0] for line in children if "mcpgw.catalog.indexer" in line]

    [pid] = eventually(indexers)
    client.process.kill()
    eventually(lambda: not alive(pid))


def test_explain_adds_up(home):
    configure(home)
    printed = home.run("search", "erase", "brnach", "--explain", "--limit", 1).stdout
    assert "'erase' as 'delet' (synonym), in its name" in printed and "'brnach' as 'branch' (typo)" in printed
    for result in json.loads(home.run("search", "get_issue", "--explain", "--json").stdout)["results"]:
        assert sum(float(line.split()[0]) for line in result["why"]) == pytest.approx(result["score"], abs=1)


def test_the_command_lists_and_says_when_nothing_fits(home):
    configure(home)
    assert home.run("search").stdout.split()[3:] == ["forge", "6", "disk", "5", "world", "8"]
    nothing = home.run("search", "qzxv\udcff")
    assert (nothing.returncode, nothing.stdout) == (1, "") and "forge, disk, world" in nothing.stderr
    assert home.run("search", "a", "--limit=-1").returncode == 2


@pytest.mark.parametrize("agents", [None, {"default": {"allow": {"servers": ["*"]}}}])
@pytest.mark.parametrize("name", ["service-", "s", "xqz_"])
def test_the_list_and_the_instructions_keep_to_their_budgets(home, agents, name):
    servers = {f"{name}{number}": {"command": "$<UNSET>", "description": "word " * 99} for number in range(300)}
    home.configure(servers, **{"agents": agents} if agents else {})
    client = home.start()
    listed = json.dumps(list(client.tools().values()), separators=(",", ":"))
    for text in (listed, client.greeting["instructions"]):
        assert "service, verb, object" in text[:512] and f"{name}0, {name}1," in text and " more" in text
    assert len(client.greeting["instructions"].encode()) <= 2000
    assert tokens(listed) <= 400


def test_what_is_denied_leaves_no_trace_in_answers(home):
    """Not in scores, nor in what a word is completed or corrected to, nor in whether a question finds anything."""
    queries = ["what payroll", "what payr", "direc", "brnach", "erase delete", "read file", "issue", "qzxv", ""]
    hidden = [tool("payroll", "direc brnach erase"), tool("read_secret_file", "Read a file, for an issue.")]
    rules = {"allow": {"servers": ["forge", "disk"]}, "deny": {"tools": {"disk": ["payroll", "*_secret_*"]}}}

    def answers(catalog):
        configure(home, catalog, agents={"clerk": rules, "owner": {"allow": {"servers": ["*"]}}})
        client = home.start()
        eventually(lambda: "unavailable" not in json_of(client.call("gateway_search", query="", agent_id="owner")))
        assert bool(client.search("payroll", agent_id="owner")) == ("vault" in catalog)
        return [json_of(client.call("gateway_search", query=q, explain=True, agent_id="clerk")) for q in queries]

    assert answers(CATALOG | {"disk": CATALOG["disk"] + hidden, "vault": hidden}) == answers(CATALOG)


def test_tighter_rules_bind_the_next_search(home):
    configure(home, agents={"default": {"allow": {"servers": ["*"]}}})
    client = home.start()
    eventually(lambda: client.search("branch") == ["forge::delete_branch"])
    configure(home, agents={"default": {"allow": {"servers": ["*"]}, "deny": {"tools": {"*": ["delete_*"]}}}})
    eventually(lambda: client.search("branch") == [])
