"""The manual's configs load, its commands run, and its links lead somewhere."""

import json
import re
import shlex
import subprocess
import sys

import pytest
from harness import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
OURS = r"(?:python3? mcpgw\.pyz|mcpgw) "


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def with_blocks(language, pattern=""):
    pages = [page for page in PAGES if any(re.search(pattern, block) for block in blocks(page, language))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@with_blocks("yaml")
def test_configs_load(home, page):
    for block in blocks(page, "yaml"):
        home.config = home.path / "config.yaml"
        home.config.write_text(block if "servers:" in block else f"servers: {{}}\n{block}")
        variables = {name: f"value-of-the-{name}" for name in re.findall(r"\$[<{](\w+)", block)}
        checked = home.run("check", env=variables)
        assert checked.returncode == 0, block + checked.stderr


@pytest.fixture
def reader(home):
    """The files that the pages speak of, with local servers in the place of the hosted ones."""
    issue = {"name": "get_issue", "inputSchema": {"type": "object", "properties": {"owner": {"type": "string"}}}}
    servers = {"github": home.mock(tools=[issue]), "docs": home.mock("docs", prompts=["summary"])}
    home.config = home.path / "config.yaml"
    home.configure(servers, agents={name: {"allow": {"servers": ["*"]}} for name in ("reviewer", "default")})
    for path in (".claude.json", ".cursor/mcp.json", "old/audit.jsonl"):
        (home.path / path).parent.mkdir(exist_ok=True)
        (home.path / path).write_text(json.dumps({"mcpServers": servers}) if path.endswith(".json") else "")
    (home.path / "examples").symlink_to(ROOT / "examples")
    home.env |= {"PYTHON": sys.executable, "MCP_GATEWAY_CONFIG": str(home.config)}
    assert home.run("call", "github::get_issue").returncode == 0  # so that there is an audit log
    return home


@with_blocks("sh", OURS)
def test_commands_run(reader, page):
    for line in "".join(blocks(page, "sh")).splitlines():
        line = line.removeprefix("python3 build_zipapp.py && ")  # the fixture has done that
        if not re.match(rf"(echo .*\| )?{OURS}", line):
            continue
        command = re.sub(OURS, lambda _: shlex.join(reader.argv) + " ", line, count=1)
        if re.search(r" (login|logout) |--follow|--http", line):  # these wait for a person, a network or a signal
            command = command.partition(" #")[0] + " --help"
        env = {name: value for name, value in reader.env.items() if not (" init " in line and "CONFIG" in name)}
        done = subprocess.run(command, shell=True, env=env, cwd=reader.path, input="", capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []
