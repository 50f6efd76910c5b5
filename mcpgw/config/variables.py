"""References to variables, such as `${TOKEN}`. Each is replaced once, inside one parsed value."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from mcpgw.config.files import Files
from mcpgw.config.problems import ConfigError, KeyPath

REFERENCE = (
    r"\$\$\{|\$\{(?P<braced>[^}]*)(?P<closed>\}?)|\$<(?P<angled>\w+)>|<env:(?P<soft>\w+)>|\{env:(?P<soft2>\w+)\}"
)


class Host(Struct, frozen=True):
    """The machine, as a load sees it."""

    environ: Mapping[str, str]
    cwd: str
    files: Files

    @property
    def home(self) -> str:
        return self.environ.get("USERPROFILE" if os.name == "nt" else "HOME") or os.path.expanduser("~")

    def untilde(self, text: str) -> str:
        return self.home + text[1:] if text[:2] in ("~", "~/", "~" + os.sep) else text

    def path(self, text: str, folder: str | None = None) -> str:
        return os.path.normpath(os.path.join(folder or self.cwd, self.untilde(text)))


class Variables:
    """Replaces references, and keeps account of what they came to."""

    def __init__(self, host: Host, folder: str) -> None:
        self._host, self._folder = host, folder
        self.own: Mapping[str, str] = {}  # a server's env_file, which wins over the environment
        self.names: list[str] = []  # looked up in the environment
        self.values: list[str] = []  # what references stood for, which may be secret
        self.emptied: list[str] = []  # unset, in a form that then means ""
        self.failures: list[str] = []

    def expand(self, text: str, in_env: bool = False, quote: Callable[[str], str] = str) -> str:
        """`quote` is applied to the names of folders, which the user did not type."""
        if "$" not in text and "env:" not in text:
            return text
        return re.sub(REFERENCE, lambda match: self._replace(match, in_env, quote), text)

    def expand_path(self, text: str) -> str:
        return self._host.path(self.expand(text), self._folder)

    def _replace(self, match: re.Match[str], in_env: bool, quote: Callable[[str], str]) -> str:
        if match[0] == "$${":
            return "${"
        if name := match["soft"] or match["soft2"]:
            return self._look_up(name, None, may_be_unset=in_env)
        if match["angled"]:
            return self._look_up(match["angled"], None)
        body = match["braced"] if match["closed"] and "${" not in match["braced"] else ""
        if built_in := self._built_in(body):
            return quote(built_in)
        if body.startswith(":-"):
            return body[2:]
        if named := re.fullmatch(r"(?s)(?:env:)?(\w+)(?::-(.*))?", body):
            return self._look_up(named[1], named[2])
        if body.startswith("file:"):
            return self._read(self._host.path(body[5:], self._folder))
        if asked := re.fullmatch(r"(input|command|config):([\w.-]+)", body):
            name = re.sub(r"\W", "_", asked[2]).upper()
            self.failures.append(f"only an editor can fill in ${{{body}}}; write ${{env:{name}}} and set that variable")
        else:
            self.failures.append("a ${…} is not ${NAME} or ${NAME:-default}; write $${ to pass ${ on as it is")
        return ""

    def _built_in(self, name: str) -> str | None:
        match name:
            case "configDir":
                return self._folder
            case "userHome":
                return self._host.home
            case "workspaceFolder":
                return self._host.cwd
            case "workspaceFolderBasename":
                return os.path.basename(self._host.cwd) or os.sep
        return os.sep if name in ("/", "pathSeparator") else None

    def _look_up(self, name: str, default: str | None, may_be_unset: bool = False) -> str:
        value = self.own.get(name)
        if value is None:
            self.names.append(name)
            value = self._host.environ.get(name.upper() if os.name == "nt" else name)
        if not value and default is not None:
            value = default
        if value is None and may_be_unset:
            self.emptied.append(name)
        elif value is None:
            self.failures.append(f"the variable {name} is not set; set it where the gateway starts")
        else:
            self.values.append(value)
        return value or ""

    def _read(self, path: str) -> str:
        try:
            self.values.append(self._host.files.read(path).strip())
        except ConfigError as error:
            self.failures.append(str(error))
            return ""
        return self.values[-1]


def literal(text: str) -> str:
    """What expands to exactly this text, whatever follows it."""
    special = r"\$\{|\$(?=[$<]|\Z)|<(?=env:\w+>)|\{(?=env:\w+\})"
    return re.sub(special, lambda match: "$${" if match[0] == "${" else f"${{:-{match[0]}}}", text)


def rewrite(text: str, pattern: str, reference: Callable[[re.Match[str]], str], other: Callable[[str], str]) -> str:
    """The text with one function applied to its references, and another to what lies between them."""
    pieces, at = [], 0
    for match in re.finditer(pattern, text):
        pieces += [other(text[at : match.start()]), reference(match)]
        at = match.end()
    return "".join(pieces) + other(text[at:])


def fix_folders(text: str, folders: Mapping[str, str]) -> str:
    """The text with these built-in variables written out."""
    return re.sub(REFERENCE, lambda it: literal(folders[it["braced"]]) if it["braced"] in folders else it[0], text)


def map_text(value: Any, change: Callable[[str, KeyPath], str], path: KeyPath = ()) -> Any:
    """A copy of a tree with each text value changed."""
    if isinstance(value, dict):
        return {key: map_text(item, change, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(item, change, (*path, index)) for index, item in enumerate(value)]
    return change(value, path) if isinstance(value, str) else value
