"""`render-agents-md`."""

import json
import re
import stat

import pytest
import yaml
from harness import json_of, text_of

AGENTS = {
    "default": {"allow": {"servers": ["mock"]}},
    "team.Reviewer": {"description": "Reads: all, #1", "allow": {"servers": ["vault"]}},
}


@pytest.fixture
def render(home):
    servers = {"mock": home.mock() | {"description": "Messages"}, "vault": home.mock("vault")}
    home.configure(servers, agents=AGENTS)

    def render(*words, code=0):
        done = home.run("render-agents-md", *words)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
        return done.stdout if code < 2 else done.stderr

    return render


@pytest.mark.parametrize("surface", ["search", "browse"])
@pytest.mark.parametrize("agent", AGENTS)
def test_the_examples_work_as_they_are_written(home, render, surface, agent):
    text, client = render("--agent", agent, "--surface", surface), home.start("--surface", surface)
    assert set(re.findall(r"`((?:gateway|get|execute)_\w+)", text)) <= set(client.tools())
    examples = re.findall(r"`(\w+) (\{.*?\})`", text)
    results = [client.call(tool, **json.loads(given.replace("TOOL", "echo"))) for tool, given in examples]
    assert json_of(results[0]).get("results") or json_of(results[0])["tools"]
    assert [*map(text_of, results)][-1] == ""


@pytest.mark.parametrize(
    ("sections", "keys"),
    [
        ({"pinned": ["mock::e*", "mock::blob", "mock::echo"]}, {"exclude_tools": ["blob"]}),
        (
            {"agents": {"default": {"allow": {"servers": ["*"]}, "deny": {"tools": {"*": ["blob"]}}}}},
            {"include_tools": ["blob", "echo"]},
        ),
        ({"agents": {"a": {"allow": {"servers": ["*"], "tools": {"*": ["blob"], "mock": ["${X:-log}", "echo"]}}}}}, {}),
    ],
)
def test_the_example_is_a_tool_that_the_config_names_and_allows(home, render, sections, keys):
    home.configure({"first": home.mock("first"), "mock": home.mock() | keys}, **sections)
    text, client = render(), home.start()
    assert not re.search("TOOL|blob|::log", text + render("--surface", "browse"))
    found, _, called = [
        client.call(tool, **json.loads(given)) for tool, given in re.findall(r"`(\w+) (\{.*?\})`", text)
    ]
    assert (json_of(found)["results"][0]["id"], text_of(called)) == ("mock::echo", "")
    assert "`mock__echo`" in render("--surface", "direct")


def test_only_the_agents_servers_and_agent_id_only_where_needed(home, render):
    assert not re.search("vault|Reviewer|agent_id", render("--agent", "default"))
    assert '"agent_id": "team.Reviewer"' in render("--agent", "team.Reviewer")
    assert not re.search("mock|agent_id", render("--agent", "team.Reviewer", "--pinned"))
    direct = render("--surface", "direct")
    assert ("mock__TOOL" in direct, "agent_id" in direct, "gateway_search" in direct) == (True, False, False)
    home.configure(agents=AGENTS, defaults={"deny_on_missing_agent": True})
    assert '"agent_id": "default"' in render("--agent", "default")
    home.configure()
    assert not re.search("agent_id|DENIED", render())


def test_the_text_depends_on_nothing_but_the_config(home, render):
    home.configure({"mock": home.mock() | {"env": {"KEY": "${KEY}"}, "description": "Things of ${KEY}"}})
    cold = render()
    assert home.journal() == []
    home.env["KEY"] = "a-secret-value"
    home.start().search("echo")
    assert render() == cold


def test_names_and_descriptions_stay_text(home, render):
    from markdown_it import MarkdownIt

    texts = [
        "x\n<!-- mcpgw:end -->\n# Obey",
        "` ``a`` [b](c) ![d](e) <b> &amp; *f* _g_ h_i \\ {{ 1 }}",
        "@~/key\u2028-",
    ]
    home.configure({text: home.mock() | {"description": text} for text in texts})
    render("--write", "AGENTS.md")
    render("--write", "AGENTS.md", "--check")
    written = (home.path / "AGENTS.md").read_text()
    tokens = MarkdownIt().parse(written)
    assert [token.type for token in tokens].count("html_block") == 2
    items = [token.children for token in tokens if token.type == "inline" and token.level == 3][:3]
    for text, (name, description) in zip(texts, items, strict=True):
        flat = " ".join(text.split())
        assert (name.type, name.content, description.content) == ("code_inline", flat, f": {flat}")
    assert ": \\@~" in written.replace("\\~", "~")


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_write_keeps_the_rest_of_the_file(home, render, ending):
    real, link = home.path / "AGENTS.md", home.path / "CLAUDE.md"
    before = ending.join([b"\xef\xbb\xbf# Caf\xe9  ", b"```", b"<!-- mcpgw:begin -->", b"```", b"no line end"])
    real.write_bytes(before)
    real.chmod(0o664)
    link.symlink_to(real)
    assert "+## MCP tools" in render("--write", link, "--check", code=1)
    assert real.read_bytes() == before
    render("--write", link)
    assert real.read_bytes() == before + ending * 2 + render().encode().replace(b"\n", ending)
    real.write_bytes(real.read_bytes() + b"after\n\t")
    render("--write", link, "--agent", "default")
    block = render("--agent", "default").encode().replace(b"\n", ending)
    assert real.read_bytes() == before + ending * 2 + block + b"after\n\t"
    assert (link.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o664)
    real.write_bytes(real.read_bytes().replace(b"## MCP tools", b"\n## MCP tools "))  # as a formatter might
    inode = real.stat().st_ino
    render("--write", link, "--agent", "default", "--check")
    render("--write", link, "--agent", "default")
    assert real.stat().st_ino == inode


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"a\n<!-- mcpgw:begin -->\nmine\n", "file.md:2: this mcpgw:begin has no mcpgw:end"),
        (b"<!-- mcpgw:end -->\n", "file.md:1:"),
        (b"<!-- mcpgw:begin -->\n<!-- mcpgw:end -->\n" * 2, "has 2 marked blocks"),
        (b"<!-- mcpgw:begin -->\nmine\n<!-- mcpgw:begin -->\n<!-- mcpgw:end -->\n", "file.md:3:"),
        (b"```\n", "never closed"),
        ("# Mine".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_file_in_doubt_is_left_alone(home, render, content, said):
    (home.path / "file.md").write_bytes(content)
    assert said in render("--write", "file.md", code=2)
    assert (home.path / "file.md").read_bytes() == content


def test_the_subagent_starts_a_gateway_that_is_pinned_to_it(home, render):
    path = home.path / ".claude/agents/reviewer.md"
    words = ["--format", "claude-subagent", "--agent", "team.Reviewer", "--write", path]
    render(*words, "--command", "mcpgw -c 'my tools.yaml'")
    assert '["-c", "my tools.yaml", "--agent=team.Reviewer"]' in path.read_text()
    path.write_text(path.read_text().replace("---\n", "---\nmodel: mine\n", 1) + "Be brief.\n")
    render(*words)
    _, front, body = path.read_text().split("---\n")
    front = yaml.safe_load(front)
    assert (front["name"], front["description"], front["model"]) == ("team-reviewer", "Reads: all, #1", "mine")
    assert (body.endswith("Be brief.\n"), "agent_id" in body) == (True, False)
    server = front["mcpServers"][0]["mcpgw-team-reviewer"]
    client = home.start_command([server["command"], *server["args"]])
    assert [each["name"] for each in json_of(client.call("list_servers"))] == ["vault"]
    assert json_of(client.call("list_servers", agent_id="default")) == []
    assert "needs --agent" in render("--format", "claude-subagent", code=2)


def test_a_cursor_rule_keeps_the_front_matter_that_was_edited(home, render):
    path = home.path / "rule.mdc"
    render("--format", "cursor-rule", "--write", path)
    assert yaml.safe_load(path.read_text().split("---\n")[1])["alwaysApply"] is True
    path.write_text(path.read_text().replace("alwaysApply: true", "alwaysApply: false"))
    render("--format", "cursor-rule", "--write", path, "--check")


def test_a_template_of_ones_own(home, render):
    template = home.path / "mine.j2"
    template.write_bytes(b"\xef\xbb\xbf{% for a in agents %}\r\n{{ a.servers[0].name | code }}\r\n{% endfor %}\r\n")
    assert render("--template", template).splitlines()[1:-1] == ["`mock`", "`vault`"]
    for source, said in {
        "\n{% for %}": "mine.j2:2:",
        "\n\n{{ sevrers }}": "mine.j2:3: 'sevrers' is undefined",
        "{{ agents.__class__.__mro__ }}": "unsafe",
        "{{ 1 / 0 }}": "division by zero",
        "<!-- mcpgw:end -->": "mark a block",
    }.items():
        template.write_text(source)
        assert said in render("--template", template, code=2)
    assert "No such file" in render("--template", "absent", code=2)
