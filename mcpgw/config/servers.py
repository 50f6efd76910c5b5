"""From a server as it was typed to a server that can be started.

A mistake in the file is an error. What depends on the machine, such as an unset variable, makes only that server
unusable.
"""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from importlib.util import source_hash  # a digest that costs no import, as hashlib would at each start
from typing import Any

import msgspec

from mcpgw.config.document import Document
from mcpgw.config.environment import PARENTS, parse_env_file, sounds_secret
from mcpgw.config.masking import origin, url_secrets
from mcpgw.config.plan import Local, Remote, ServerPlan, Unusable
from mcpgw.config.problems import ConfigError, KeyPath, dotted, plain
from mcpgw.config.schema import OAuth, Server
from mcpgw.config.variables import REFERENCE, Host, Variables

MAX_LINE = 32_000  # shlex takes quadratic time on a long word
_TRANSPORTS: dict[str, Any] = {
    "stdio": "stdio",
    "http": "http",
    "streamablehttp": "http",
    "sse": "sse",
    "ws": "websocket",
    "websocket": "websocket",
}
_OTHER_HOMES = ("ssh", "wsl", "wsl.exe")  # to these programs, ~ means a home folder on another system
_SCRIPTS = (".py", ".js", ".cjs", ".mjs", ".ts", ".sh", ".rb", ".jar")
_ESCAPED = "a backslash in a Windows path was read as an escape, such as \\n; write each as \\\\ or /"


class ServerCompiler:
    def __init__(self, name: str, server: Server, document: Document, host: Host, heritable: dict[str, str]) -> None:
        """`heritable` is the environment without clients' tokens, with which a server could act as any agent."""
        self._name, self._server, self._document, self._host = name, server, document, host
        self._heritable = heritable
        self._folder = os.path.dirname(document.path)
        self.variables = Variables(host, self._folder)
        self.secrets = self.variables.values
        self._notes: list[str] = []  # added to this server's errors

    def compile(self, base: dict[str, str], eager: bool, refusal: str | None) -> ServerPlan:
        """`refusal` says why a server from another tool's file cannot be run here."""
        server, variables = self._server, self.variables
        endpoint: Local | Remote | Unusable = Unusable(refusal or "")
        label, definition = "", None
        if not refusal and self._is_whole():
            self._read_env_file()
            endpoint, label, definition = self._remote(server.url) if server.url else self._local(base)
        description = variables.expand(server.description)
        include = server.include_tools and tuple(map(variables.expand, server.include_tools))
        exclude = tuple(map(variables.expand, server.exclude_tools))
        if variables.failures:
            endpoint = Unusable("; ".join(dict.fromkeys(variables.failures)))
        if isinstance(endpoint, Unusable):
            definition = endpoint.reason
            self._warn(f"unavailable: {endpoint.reason}")
        for name in dict.fromkeys(variables.emptied):
            self._notes.append(note := f"the variable {name} is not set, so it became empty")
            self._warn(note, "env")
        for key, values in (("env", server.env), ("headers", server.headers)):
            for name, value in values.items():
                if "$" in value and "{" not in value and re.match(r"(Bearer )?\$[A-Z][A-Z0-9_]+(/|$)", value):
                    message = "`$NAME` is passed on as it is; in mcpgw's own format a variable is ${NAME}"
                    self._warn(message, key, name)
        if server.include_tools == ():
            self._warn("the list is empty, so no tool is offered", "include_tools")
        return ServerPlan(
            name=self._name,
            description=description,
            label=label,
            endpoint=endpoint,
            key=source_hash(ascii((self._name, definition)).encode()).hex(),
            notes=tuple(self._notes),
            include_tools=include,
            exclude_tools=exclude,
            eager=server.start == "eager" if server.start else eager,
            idle_timeout=server.idle_timeout_ms and server.idle_timeout_ms / 1000,
            timeout=server.timeout_ms and server.timeout_ms / 1000,
            startup_timeout=server.startup_timeout_ms / 1000,
            prefix=server.prefix,
            shared=server.scope == "shared",
        )

    def _error(self, message: str, *keys: str) -> None:
        self._document.error(("servers", self._name, *keys), message)

    def _warn(self, message: str, *keys: str) -> None:
        self._document.warn(("servers", self._name, *keys), message)

    def _is_whole(self) -> bool:
        server = self._server
        if not self._name.strip() or "::" in self._name:
            self._error("a server's name cannot be empty, or hold `::`")
        if bool(server.command) == bool(server.url):
            self._error("has both `command` and `url`; keep one" if server.url else "needs a `command` or a `url`")
            return False
        if server.transport and (transport := _TRANSPORTS.get(plain(server.transport))) is None:
            self._error("must be one of `stdio`, `http`, `sse`, `websocket`", "transport")
        elif server.transport and (transport == "stdio") != bool(server.command):
            self._error("`stdio` goes with `command`, and the others with `url`", "transport")
        for key in ("args", "env", "cwd", "inherit_env") if server.url else ("headers",):
            if getattr(server, key):
                self._warn(f"has no effect on a server with a `{'url' if server.url else 'command'}`", key)
        return True

    def _read_env_file(self) -> None:
        if self._server.env_file:
            path = self.variables.expand_path(self._server.env_file)
            try:
                text = self._host.files.read(path)
            except ConfigError as error:
                self.variables.failures.append(f"its env_file cannot be read: {error}")
                return
            try:
                self.variables.own = parse_env_file(path, text)
            except ConfigError as error:
                self._error(str(error), "env_file")
            self.secrets += self.variables.own.values()

    def _local(self, base: dict[str, str]) -> tuple[Local, str, object]:
        server, host, expand = self._server, self._host, self.variables.expand
        cwd = self.variables.expand_path(server.cwd) if server.cwd else host.cwd
        program, *words = self._words(cwd)
        if "=" in program and program.partition("=")[0].isidentifier():
            self._error("starts by setting a variable; put that under `env`", "command")
        program = expand(host.untilde(program))
        # A variable may hold a whole command line, of which only the first word may be shown.
        whole = " " not in program or _is_path(os.path.join(cwd, program))
        if not whole:
            self._notes.append("its program's name holds a space; give each argument an item of its own")
        label = os.path.basename(program if whole else program.split(" ")[0])
        untilde = str if label in _OTHER_HOMES else host.untilde
        argv = (program, *[expand(untilde(word)) for word in (*words, *server.args)])

        for name in server.env:
            if not name or "=" in name:
                self._error("not a variable's name; write NAME: value", "env", name)
        env = {name: expand(untilde(value), in_env=True) for name, value in server.env.items()}
        defined = {**self._inherited(), **self.variables.own, **env}
        self.secrets += [*argv[1:], *defined.values()]
        if server.inherit_env is True:
            self.secrets += [value for name, value in host.environ.items() if sounds_secret(name)]
            base = self._heritable | base
        if not program and not self.variables.failures:
            self.variables.failures.append("its command is empty")
        if "\0" in "".join((*argv, cwd, *defined, *defined.values())):
            self.variables.failures.append("its command or environment holds a NUL character")
        self._check_backslashes()

        # One listing serves every working folder, unless the command names a file in it.
        place = cwd if server.cwd or any(map(_is_relative, argv)) else self._folder
        definition = (argv, sorted(defined.items()), server.inherit_env is True, place)
        return Local(argv, base | defined | {PARENTS: base[PARENTS]}, cwd), label, definition

    def _check_backslashes(self) -> None:
        """In double quotes, a drive's backslash and the letter after it may become one control character."""
        server = self._server
        line, *words = [server.command] if isinstance(server.command, str) else server.command
        typed: dict[KeyPath, Sequence[str]] = {
            ("command",): (*re.split(r"[ \"']", line), *words),
            ("args",): server.args,
            ("cwd",): (server.cwd or "",),
            **{("env", name): (value,) for name, value in server.env.items()},
        }
        for key, values in typed.items():
            drives = (re.match(r"(?s)(?:-[\w-]+=)?[A-Za-z]:(.)", value) for value in values if ":" in value)
            if any(drive and not drive[1].isprintable() for drive in drives):
                self.variables.failures.append(f"in its {dotted(key)}, {_ESCAPED}")

    def _words(self, cwd: str) -> list[str]:
        """A command typed as one string is split as a shell would, before variables are replaced."""
        command = self._server.command
        words = [command] if isinstance(command, str) else list(command)
        if len(words) > 1 or not re.search(r"[\s\"']", words[0]):
            return words
        if _is_path(os.path.join(cwd, Variables(self._host, self._folder).expand(self._host.untilde(words[0])))):
            return words
        if len(words[0]) > MAX_LINE:
            self._error(f"is over the limit of {MAX_LINE:,} characters for one string; write a list", "command")
            return words
        import shlex

        lexer = shlex.shlex(re.sub(REFERENCE, lambda match: match[0].replace(" ", "\0"), words[0]), posix=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        lexer.escape = "" if re.search(r"\\[^\s\"']", words[0]) else "\\"  # a Windows path keeps its backslashes
        try:
            split = [word.replace("\0", " ") for word in lexer]
        except ValueError:
            self._error("a quote is not closed; write a list: [program, first argument, …]", "command")
            return words
        if any(re.fullmatch(r"&&?|\|\|?|;|<|2?>.*", word) for word in split):
            self._error('is not run by a shell; write [sh, -c, "the whole line"]', "command")
        return split or [""]

    def _inherited(self) -> dict[str, str]:
        patterns = self._server.inherit_env
        if isinstance(patterns, bool):
            return {}
        environ = self._heritable
        names = [name for name in environ if any(fnmatchcase(name, pattern) for pattern in patterns)]
        self.variables.names += [*filter(str.isidentifier, patterns), *names]
        return {name: environ[name] for name in names}

    def _remote(self, typed: str) -> tuple[Remote, str, object]:
        server, expand, failures = self._server, self.variables.expand, self.variables.failures
        url = expand(typed).strip()
        valid = _is_url(url)
        if not valid and not failures:
            message = "must be an address such as https://example.com/mcp (http, https, ws or wss)"
            if url == typed.strip():
                self._error(message, "url")
            failures.append(f"its url {message}")
        on_socket = url.lower().startswith("ws")
        transport = _TRANSPORTS.get(plain(server.transport or ""), "websocket" if on_socket else "auto")
        if on_socket and transport != "websocket":
            self._error("a ws:// or wss:// address needs `websocket`", "transport")

        headers: dict[str, str] = {}
        spellings: dict[str, str] = {}
        for name, template in server.headers.items():
            if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
                self._error("not a header's name; write Name: value", "headers", name)
            elif spellings.setdefault(name.lower(), name) != name:
                self._error("this header is repeated; keep one", "headers", name)
            if value := expand(template).strip():
                headers[name] = value
            if not value.replace("\t", " ").isprintable():
                failures.append(f"its header {name} holds a line break or another control character")

        oauth = OAuth() if server.oauth is True else server.oauth or None
        if isinstance(server.oauth, OAuth):
            texts = {key: expand(v) for key, v in msgspec.structs.asdict(server.oauth).items() if isinstance(v, str)}
            oauth = msgspec.structs.replace(server.oauth, **texts, scopes=tuple(map(expand, server.oauth.scopes)))
            self.secrets.append(oauth.client_secret or "")
        label = origin(url) if valid else ""
        self.secrets[:] = [value for value in self.secrets if value not in label]
        self.secrets += [*headers.values(), *url_secrets(url)]
        return Remote(url, transport, headers, oauth), label, (url, transport, sorted(headers.items()), oauth)


def _is_relative(word: str) -> bool:
    return word.startswith(".") or (word.endswith(_SCRIPTS) and not os.path.isabs(word))


def _is_path(text: str) -> bool:
    """Whether its spaces belong to the names of files and folders. On Windows the extension may be left out."""
    folder, name = os.path.split(text)
    return os.path.isfile(text) or (" " not in name and " " in folder and os.path.isdir(folder))


def _is_url(text: str) -> bool:
    found = re.fullmatch(
        r"(?:http|ws)s?://(?:[^/?#\s]*@)?(?:[\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?(?:[/?#]\S*)?", text.lower()
    )
    return found is not None and text.isprintable() and int(found[1] or 0) < 65536
