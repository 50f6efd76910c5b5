"""`search`, `describe` and `call` from a shell, and the example servers."""

import json
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, alive


@pytest.fixture
def example(home):
    home.config = ROOT / "examples/config.yaml"
    home.env["PYTHON"] = sys.executable
    return home


def test_version_and_help_need_no_config(home):
    assert home.run("--version", config=False).stdout.startswith("mcpgw 0.")
    commands = home.run("--help", config=False).stdout.partition("commands:\n")[2]
    for line in commands.splitlines():
        assert home.run(line.split()[0], "--help", config=False).stdout.startswith("usage: mcpgw")
    assert "render-agents-md" in commands


def test_search_describe_and_call(example):
    assert example.run("search", "days", "between", "dates").stdout.startswith("clock::days_between")
    assert json.loads(example.run("describe", "clock::days_between").stdout)["inputSchema"]["required"] == [
        "start",
        "end",
    ]
    dates = '{"start": "2027-01-01",\n "end": "2027-03-01"}'
    assert example.run("call", "clock::days_between", dates).stdout == "59\n"
    assert example.run("call", "clock::days_between", "-", input="\ufeff" + dates).stdout == "59\n"
    printed = json.loads(example.run("call", "--json", "clock::days_between", dates).stdout)
    assert printed == {"content": [{"type": "text", "text": "59"}]}


def test_the_example_servers_do_their_jobs(example):
    (example.path / "notes.txt").write_text("one\ntwo\n")
    shutil.copy(example.path / "notes.txt", example.path / ".env")
    client = example.start()
    for id, args, expected in (
        ("clock::current_time", {}, "UTC"),
        ("clock::convert_time", {"time": "2027-03-01 09:00", "source": "UTC", "target": "UTC"}, "2027-03-01 09:00"),
        ("files::list_files", {"pattern": "*.txt"}, "notes.txt"),
        ("files::search_files", {"text": "two", "pattern": "*.txt"}, "notes.txt:2: two"),
        ("files::read_file", {"path": "notes.txt"}, "one\ntwo"),
        ("files::read_file", {"path": ".env"}, "PermissionError"),
        ("files::read_file", {"path": "../elsewhere"}, "PermissionError"),
        ("text::count_words", {"text": "a b"}, "2 words"),
        ("text::diff_texts", {"old": "a", "new": "b"}, "-a\n+b"),
        ("text::hash_text", {"text": ""}, "e3b0c442"),
        ("text::match_regex", {"pattern": r"\d+", "text": "a1b22"}, "1\n22"),
    ):
        assert expected in client.invoke(id, **args)["content"][0]["text"]


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["call", "mock::ecoh"], 1, "Did you mean mock::echo?"),
        (["describe", "nothing"], 1, "TOOL_NOT_FOUND"),
        (["call", "mock::crash"], 1, "OUTCOME_UNKNOWN"),
        (["call", "mock::sleep", '{"seconds": 20}', "--timeout-ms", "100"], 1, "TIMEOUT"),
        (["call", "mock::raw", json.dumps({"result": '{"content":[],"isError":true}'})], 1, ""),
        (["call", "mock::raw", json.dumps({"result": '{"content":[{"n":' + "9" * 5000 + "}]}"})], 0, ""),
        (["call", "mock::echo", "{message: 1}"], 2, "must be a JSON object"),
        (["call", "mock::echo", "--agent", "nobody"], 2, "no `agents` section"),
        (["call"], 2, "required"),
    ],
)
def test_failures_have_a_message_and_an_exit_code(home, words, code, said):
    home.configure()
    done = home.run(*words)
    assert done.returncode == code
    assert said in done.stderr
    assert "Traceback" not in done.stderr
    assert not any(alive(start["pid"]) for start in home.journal(method="start"))


@pytest.mark.parametrize(
    ("words", "code"),
    [("serve <&-", 2), ("serve >&-", 2), ("call mock::echo >&-", 0), ("audit >&-", 0), ("check --connect 2>&-", 0)],
)
def test_a_closed_standard_stream(home, words, code):
    home.configure()
    argv = ["sh", "-c", f'exec "$@" {words}', "sh", *home.argv, "-c", home.config]
    done = subprocess.run(argv, env=home.env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, "is closed" in done.stderr, "Traceback" in done.stderr) == (code, code == 2, False)


def test_rules_from_a_file_named_by_the_flag(home):
    home.configure()
    rules = {"allow": {"servers": ["*"]}, "deny": {"tools": {"mock": ["echo"]}}}
    (path := home.path / "rules.json").write_text(json.dumps({"agents": {"me": rules}}))
    denied = home.run("call", "mock::echo", "--rules", path, "--agent", "me")
    assert denied.returncode == 1 and "DENIED_BY_POLICY" in denied.stderr
    assert home.run("call", "mock::request", "--rules", path, "--agent", "me").returncode == 0


def test_a_servers_text_cannot_steer_the_terminal(home):
    home.configure({"mock": home.mock(tools=[{"name": "paint", "description": "Paint \x1b[2J\x9b the wall"}])})
    for words in (["search", "paint"], ["describe", "mock::paint"], ["search", "paint", "--json"]):
        printed = home.run(*words).stdout
        assert "wall" in printed
        assert not {"\x1b", "\x9b"} & set(printed)
