"""Other tools' files, rewritten as ours. They differ mostly in key names and in how they write a variable."""

import os
import re
from typing import Any

from msgspec import Struct

from mcpgw.config.document import Document
from mcpgw.config.problems import KeyPath, closest, plain
from mcpgw.config.schema import Config, Server
from mcpgw.config.variables import Host, fix_folders, literal, map_text, rewrite

Tree = dict[str, Any]


class Dialect(Struct, frozen=True):
    name: str
    root: str | None  # the key that holds the servers
    references: str | None = None  # a pattern for its variables. None: it writes them as we do
    timeout: tuple[str, int] = ("timeout_ms", 1)  # what its `timeout` means, and that unit in milliseconds


_NO_VARIABLES = r"(?!)"
MCP_SERVERS = Dialect("mcpServers", "mcpServers")  # Claude Code, Cursor, Windsurf, agent-mcp-gateway
DESKTOP = Dialect("Claude Desktop", "mcpServers", _NO_VARIABLES)
GEMINI = Dialect("Gemini CLI", "mcpServers", r"\$(?P<bare>[A-Za-z_]\w*)|\$\{\w+(?::-[^{}]*)?\}")
VS_CODE = Dialect("VS Code", "servers")
OPENCODE = Dialect("OpenCode", "mcp", r"\{env:\w+\}|\{file:(?P<file>[^{}]+)\}", ("startup_timeout_ms", 1))
CODEX = Dialect("Codex CLI", "mcp_servers", _NO_VARIABLES)
ZED = Dialect("Zed", "context_servers", _NO_VARIABLES, ("timeout_ms", 1000))
FLAT = Dialect("eznix86/mcp-gateway", None, r"\{env:\w+\}|<env:\w+>|\$<\w+>")

# Their keys, and ours. Our own may be used in their files too.
_KEYS = {key: key for key in Server.__struct_fields__} | {
    "environment": "env",
    "envFile": "env_file",
    "env_vars": "inherit_env",
    "httpUrl": "url",
    "serverUrl": "url",
    "http_headers": "headers",
    "auth": "oauth",
    "includeTools": "include_tools",
    "enabled_tools": "include_tools",
    "excludeTools": "exclude_tools",
    "disabledTools": "exclude_tools",
    "disabled_tools": "exclude_tools",
    "idleTimeout": "idle_timeout_ms",
}
_SECONDS = {"startup_timeout_sec": "startup_timeout_ms", "tool_timeout_sec": "timeout_ms"}
_OAUTH_KEYS = {plain(key): key for key in ("client_id", "client_secret", "redirect_uri", "scopes", "issuer", "grant")}
_SLIPS = {plain(key).rstrip("sd"): key for key in (*_KEYS, "disabled")}
_REFUSED = {
    "headersHelper": "mcpgw runs no `headersHelper`; write `headers`, with ${VARIABLE} or ${file:PATH} for the secret",
    "sandboxEnabled": "mcpgw has no sandbox; remove `sandboxEnabled`, or make the command start a container",
}
_PROJECT_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex", ".zed")
_RULE_KEYS = {"allow", "deny", "read_only", "rate_limit"}
MAX_PAIRS = 100_000  # of a server and a pattern that switches tools off on any server


class Adapted(Struct, frozen=True):
    tree: Tree
    format: str = "mcpgw"
    refusals: dict[str, str] = {}
    takes_rules: bool = False  # an `mcpServers` file may have a rules file beside it


def adapt(document: Document, host: Host) -> Adapted:
    dialect = _recognise(document)
    return _Adapter(document, dialect, host).adapt() if dialect else Adapted(document.tree)


def other_projects(tree: Tree, cwd: str) -> list[str]:
    """The folders for which ~/.claude.json has servers that are not read here."""
    projects = _mapping(tree.get("projects"))
    return [folder for folder in projects if folder != cwd and _mapping(projects[folder]).get("mcpServers")]


def _recognise(document: Document) -> Dialect | None:
    tree, name = document.tree, os.path.basename(document.path).lower()
    # A section is told from a flat file's server of the same name by what it holds.
    sections = {key for key, value in tree.items() if key != "$schema" and not _is_entry(value)}
    in_projects = "mcpServers" in _inner_keys(tree.get("projects"))  # in ~/.claude.json
    if ("mcpServers" in sections or in_projects) and "servers" not in sections:
        if re.search("claude.desktop", name) or "globalShortcut" in tree:
            return DESKTOP
        by_keys = "mcp" in tree or "httpUrl" in _inner_keys(tree.get("mcpServers"))
        return GEMINI if by_keys or name == "settings.json" or "gemini" in name else MCP_SERVERS
    if "servers" in sections:
        typed = _inner_keys(tree["servers"]) & {"type", "envFile"}
        alone = document.syntax == "json" and sections <= {"servers", "inputs", "sandbox"}
        return VS_CODE if alone and (typed or len(sections) > 1 or name == "mcp.json") else None
    for dialect in (CODEX, ZED, OPENCODE):
        if dialect.root in sections:
            return dialect
    flat = document.syntax == "json" and sections.isdisjoint(Config.__struct_fields__)
    return FLAT if flat and any(map(_is_entry, tree.values())) else None


def _is_entry(value: Any) -> bool:
    return any(isinstance(_mapping(value).get(key), str | list) for key in ("command", "url", "type"))


def _mapping(value: Any) -> Tree:
    return value if isinstance(value, dict) else {}


def _inner_keys(section: Any) -> set[str]:
    return {key for entry in _mapping(section).values() for key in _mapping(entry)}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _is_on(value: Any) -> bool:
    return str(value).lower() not in ("none", "false", "no", "off", "0")


class _Adapter:
    def __init__(self, document: Document, dialect: Dialect, host: Host) -> None:
        self._document, self._dialect, self._tree = document, dialect, document.tree
        self._refusals: dict[str, str] = {}
        parent, folder = os.path.split(os.path.dirname(document.path))
        self._in_client_folder = folder in (*_PROJECT_FOLDERS, "opencode")
        self._project = parent if folder in _PROJECT_FOLDERS and parent != host.home else None
        self._cwd = host.cwd
        self._here = _mapping(_mapping(self._tree.get("projects")).get(host.cwd))  # in ~/.claude.json
        self._off, self._only, self._hidden = _switches(self._tree if dialect.root else {}, self._here, dialect)

    def adapt(self) -> Adapted:
        dialect, tree, root = self._dialect, self._tree, self._dialect.root
        entries = tree.get(root, {}) if root else {key: value for key, value in tree.items() if key != "$schema"}
        self._document.origins["servers",] = base = (root,) if root else ()
        if isinstance(entries, dict):
            placed: dict[str, tuple[KeyPath, Any]] = {name: (base, entry) for name, entry in entries.items()}
            for name, entry in _mapping(self._here.get("mcpServers")).items():
                placed[name] = ("projects", self._cwd, "mcpServers"), entry
            if len(placed) * len(self._hidden) > MAX_PAIRS:
                raise self._document.refuse(
                    None, f"servers times switched-off tools is over the limit of {MAX_PAIRS:,}"
                )
            entries = {name: self._server(name, (*at, name), entry) for name, (at, entry) in placed.items()}
        ours = {"servers": entries} | (self._our_sections() if root else {})
        return Adapted(ours, dialect.name, self._refusals, root == "mcpServers")

    def _our_sections(self) -> Tree:
        """Rules are never passed over, even under a misspelled name, which is then reported."""
        others = {key: value for key, value in self._tree.items() if key not in (self._dialect.root, "servers")}
        shaped = (key for key, section in others.items() if _inner_keys(section) & _RULE_KEYS)
        wanted = {key for key in shaped if key == "agents" or closest(key, ("agents", "rules"), 2)}
        if self._dialect is MCP_SERVERS:
            wanted |= {*Config.__struct_fields__}
        elif "agents" in wanted:
            wanted.add("defaults")
        return {key: section for key, section in others.items() if key in wanted}

    def _server(self, name: str, at: KeyPath, entry: Any) -> Any:
        origins = self._document.origins
        origins["servers", name] = at
        if not isinstance(entry, dict):
            return entry
        entry = {key: value for key, value in entry.items() if value is not None}
        if entry.get("scope") not in ("agent", "shared"):  # some clients mean by it where the entry is kept
            entry.pop("scope", None)
        if isinstance(nested := entry.get("command"), dict):  # older Zed
            entry |= {"command" if key == "path" else key: value for key, value in nested.items() if value is not None}
        server: Tree = {}
        for key, value in entry.items():
            if ours := _KEYS.get(key):
                if ours == "exclude_tools" and ours in server:
                    value = _list(server[ours]) + _list(value)
                elif ours in server and server[ours] != value and ours != "url":
                    self._document.error(
                        ("servers", name, key), f"`{origins['servers', name, ours][-1]}` says this too"
                    )
                server[ours], origins["servers", name, ours] = value, (*at, key)
            elif key in _REFUSED and _is_on(value):
                self._refusals[name] = _REFUSED[key]
            elif (meant := _SLIPS.get(plain(key).rstrip("sd"), key)) != key:
                self._document.warn(("servers", name, key), f"ignored; did you mean `{meant}`?")
            elif key != "tools" and plain(key).endswith("tools"):
                self._document.warn(("servers", name, key), "ignored; write `include_tools` or `exclude_tools`")
        if self._dialect is ZED and not server.keys() & {"command", "url"}:
            self._refusals[name] = "a Zed extension provides this server; give it a `command`"
        if "httpUrl" in entry:
            server |= {"url": entry["httpUrl"], "transport": "http"}
        elif plain(str(entry.get("type", ""))) not in ("", "local", "remote") and "transport" not in server:
            server["transport"], origins["servers", name, "transport"] = entry["type"], (*at, "type")
        for key in ("env", "headers"):
            if isinstance(server.get(key), dict):
                server[key] = {variable: value for variable, value in server[key].items() if value is not None}
        if isinstance(server.get("inherit_env"), list):
            server["inherit_env"] = [_mapping(item).get("name", item) for item in server["inherit_env"]]
        self._timeouts(name, at, entry, server)
        _oauth(entry, server)
        self._switch_off(name, entry, server)
        return self._with_our_variables(entry, server)

    def _timeouts(self, name: str, at: KeyPath, entry: Tree, server: Tree) -> None:
        units = {key: (ours, 1000) for key, ours in _SECONDS.items()} | {"timeout": self._dialect.timeout}
        for key in units.keys() & entry.keys():
            ours, unit = units[key]
            self._document.origins["servers", name, ours] = (*at, key)
            try:
                milliseconds = round(float(entry[key]) * unit)
            except (TypeError, ValueError, OverflowError):
                self._document.error(("servers", name, ours), "must be a number")
                continue
            if milliseconds >= 1000 or (unit > 1 and milliseconds > 0):  # some clients mean seconds by a small number
                server[ours] = milliseconds
        if str(server.get("idle_timeout_ms")) == "0":
            del server["idle_timeout_ms"]
        if "lazy" in entry:
            server["start"] = "lazy" if _is_on(entry["lazy"]) else "eager"

    def _switch_off(self, name: str, entry: Tree, server: Tree) -> None:
        if name in self._off or (self._only is not None and name not in self._only) or _is_on(entry.get("disabled")):
            server["enabled"] = False
        if isinstance(entry.get("tools"), list) and entry["tools"] != ["*"]:  # Copilot CLI
            server.setdefault("include_tools", entry["tools"])
        if self._dialect is OPENCODE:
            prefix = re.sub(r"[^A-Za-z0-9_-]", "_", name) + "_"
            hidden = [rest for pattern in self._hidden for rest in _after(prefix, pattern)]
        else:
            hidden = [tool.removeprefix(f"{name}__").removeprefix(f"mcp_{name}_") for tool in self._hidden]
        if hidden:
            server["exclude_tools"] = _list(server.get("exclude_tools")) + hidden

    def _with_our_variables(self, entry: Tree, server: Tree) -> Tree:
        if pattern := self._dialect.references:
            server = map_text(server, lambda text, _: _translate(text, pattern))
        # Codex names variables instead of referring to them, and leaves out a header whose variable is unset.
        headers = {header: f"${{{name}:-}}" for header, name in _mapping(entry.get("env_http_headers")).items()}
        if token := entry.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{{token}}}"
        if headers and isinstance(server.setdefault("headers", {}), dict):
            server["headers"] |= headers
        for key in ("cwd", "env_file") if self._in_client_folder else ():
            if (
                isinstance(path := server.get(key), str)
                and not path.startswith(("$", "~", "{"))
                and not os.path.isabs(path)
            ):
                server[key] = "${workspaceFolder}/" + path
        if project := self._project:
            folders = {"workspaceFolder": project, "workspaceFolderBasename": os.path.basename(project)}
            server = map_text(server, lambda text, _: fix_folders(text, folders))
        return server


def _switches(tree: Tree, project: Tree, dialect: Dialect) -> tuple[set[str], set[str] | None, list[str]]:
    """What is said outside the entries: the servers that are off, the only ones that are on, the tools that are off."""
    gemini = _mapping(tree.get("mcp")) if dialect is GEMINI else {}
    off = [place.get(key) for place in (tree, project) for key in ("disabledMcpServers", "disabledMcpjsonServers")]
    off += [gemini.get("excluded"), tree.get("excludeMCPServers")]
    only = gemini.get("allowed", tree.get("allowMCPServers"))
    tools: list[str] = []
    if dialect is OPENCODE:
        tools = [pattern for pattern, on in _mapping(tree.get("tools")).items() if not _is_on(on)]
        tools += [pattern for pattern, action in _mapping(tree.get("permission")).items() if action == "deny"]
    elif dialect is GEMINI:
        listed = map(str, _list(tree.get("excludeTools")) + _list(_mapping(tree.get("tools")).get("exclude")))
        tools = [tool for tool in listed if "(" not in tool]  # with brackets, it is a command for Gemini's own shell
    return (
        {str(name) for names in off for name in _list(names)},
        None if only is None else set(map(str, _list(only))),
        tools,
    )


def _translate(text: str, pattern: str) -> str:
    def reference(match: re.Match[str]) -> str:
        if match.lastgroup == "bare":
            return f"${{{match['bare']}}}"
        return f"${match[0]}" if match.lastgroup == "file" else match[0]

    return rewrite(text, pattern, reference, literal) if "$" in text or "env:" in text or "{file:" in text else text


def _oauth(entry: Tree, server: Tree) -> None:
    theirs = server.get("oauth")
    if isinstance(theirs, str) and theirs.lower() not in ("true", "false"):  # FastMCP's `auth`: "oauth", or a token
        del server["oauth"]
        if theirs != "oauth":
            server["headers"] = {"Authorization": f"Bearer {theirs}"} | _mapping(server.get("headers"))
    elif isinstance(theirs, dict) or (theirs is None and "scopes" in entry):
        given = {plain(key): value for key, value in _mapping(theirs).items() if value is not None}
        oauth = {ours: given[key] for key, ours in _OAUTH_KEYS.items() if key in given}
        if scopes := oauth.get("scopes") or given.get("scope") or entry.get("scopes"):
            oauth["scopes"] = scopes.split() if isinstance(scopes, str) else scopes
        if port := given.get("callbackport"):
            oauth.setdefault("redirect_uri", f"http://localhost:{port}/callback")
        server["oauth"] = oauth if _is_on(given.get("enabled", True)) else False


def _after(prefix: str, pattern: str) -> list[str]:
    """The globs that a name must match for `prefix + name` to match the pattern."""
    if not prefix.startswith(pattern.partition("*")[0].partition("?")[0][: len(prefix)]):
        return []
    rests = {re.sub(r"\*+", "*", pattern)}
    for character in prefix:
        starred = {rest for rest in rests if rest.startswith("*")}
        rests |= {rest[1:] for rest in starred}
        rests = starred | {rest[1:] for rest in rests if rest[:1] in (character, "?")}
        if last := min((rest for rest in rests if rest.startswith("*")), key=len, default=""):
            rests = {rest for rest in rests if len(rest) <= len(last)}  # that star covers all that came before it
    return sorted(rests - {""})
