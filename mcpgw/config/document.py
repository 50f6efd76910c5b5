"""A parsed file: its values, where each one stands, and what is wrong with it.

The text of a number is never lost, since only the schema knows whether `1.10` is a number or a version.
Lines are looked up only when there is something to report.
"""

import os
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec

from mcpgw.config.problems import ConfigError, KeyPath, dotted

MAX_DEPTH = 64
MAX_REPORTED = 20
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
REPEATED = "this key is repeated; keep one"

_EXTENSIONS = {".yaml": "yaml", ".yml": "yaml", ".toml": "toml", ".json": "json", ".jsonc": "json"}
_JSON_HINTS = {"escape": "write a backslash as \\\\", "Extra data": "one pair of { } goes around the whole file"}
_TOML_HINTS = dict.fromkeys(("Unescaped", "hex"), "put a Windows path in 'single quotes'") | {
    "Invalid value": 'put text in "quotes"'
}
_PASTED = {
    ("```",): "remove the Markdown fence (```)",
    ("\u00a0", "\u3000", "\u200b"): "there is a no-break or invisible space; retype the spaces here",
    ("“", "”"): 'use straight "quotes", not curly ones',
}


class Document:
    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        by_look = "json" if text.lstrip().startswith(("{", "/")) else "yaml"
        self.syntax = _EXTENSIONS.get(os.path.splitext(path)[1].lower(), by_look)
        self.origins: dict[KeyPath, KeyPath] = {}  # in another tool's file: our key paths, and what it calls them
        self._errors: list[tuple[KeyPath, str]] = []
        self._warnings: list[tuple[KeyPath, str]] = []
        self._explained: set[KeyPath] = set()
        self._canonical = False  # each number is typed as msgspec would write it
        self.tree = self._parse()

    def error(self, path: KeyPath, message: str) -> None:
        """Nothing is said of a section that already has an error inside it, which is the likelier cause."""
        if path not in self._explained:
            self._explained.update(path[:length] for length in range(len(path) + 1))
            self._errors.append((path, message))

    def warn(self, path: KeyPath, message: str) -> None:
        self._warnings.append((path, message))

    def errors(self) -> list[str]:
        return self._report(self._errors)

    def warnings(self) -> list[str]:
        return self._report(self._warnings)

    def spelling(self, path: KeyPath, value: object) -> str:
        """How a value that the parser did not leave as text was typed."""
        if isinstance(value, bool) or self._canonical:
            return msgspec.json.encode(value).decode()
        spot = self._spots.get(self._origin(path))
        return spot[1] if spot else str(value)

    def refuse_syntax(self, line: int, problem: str, hint: str = "") -> ConfigError:
        """What is pasted from a page or a chat brings characters that the parser's message does not name."""
        nearby = "".join(self.text.split("\n")[max(line - 2, 0) : line])
        hint = next((advice for signs, advice in _PASTED.items() if any(sign in nearby for sign in signs)), hint)
        return self.refuse(line, f"not valid {self.syntax.upper()}: {problem}{hint and '; '}{hint}")

    def refuse(self, line: int | None, message: str) -> ConfigError:
        return ConfigError(f"{self.path}:{line}: {message}" if line else f"{self.path}: {message}")

    def _report(self, problems: list[tuple[KeyPath, str]]) -> list[str]:
        found = sorted(
            (self._line(path := self._origin(at)), dotted(path), text) for at, text in problems[:MAX_REPORTED]
        )
        lines = [f"{self.path}:{line}: {keys}{keys and ': '}{text}" for line, keys, text in found]
        more = len(problems) - len(found)
        return [*lines, f"{self.path}: and {more} more"] if more else lines

    def _origin(self, path: KeyPath) -> KeyPath:
        for length in range(len(path), 0, -1):
            if path[:length] in self.origins:
                return self.origins[path[:length]] + path[length:]
        return path

    def _line(self, path: KeyPath) -> int:
        while path and path not in self._spots:
            path = path[:-1]
        return self._spots[path][0] if path else 1

    @cached_property
    def _spots(self) -> dict[KeyPath, tuple[int, str]]:
        from mcpgw.config.spots import spots

        return {path: (line, typed) for path, line, typed in spots(self.text, self.syntax)}

    def _parse(self) -> dict[str, Any]:
        try:
            if self.syntax == "yaml":
                from mcpgw.config.yaml_tree import parse_yaml

                tree = parse_yaml(self)
            else:
                tree = self._parse_json() if self.syntax == "json" else self._parse_toml()
        except RecursionError:
            raise self.refuse(None, TOO_DEEP) from None
        if tree is None:
            raise self.refuse(None, "the file is empty; `mcpgw init` writes a starter")
        if not isinstance(tree, dict):
            raise self.refuse(1, "the file must be a mapping of sections, such as `servers`")
        level: list[Any] = [tree]
        for _ in range(MAX_DEPTH):
            inside = (node.values() if type(node) is dict else node for node in level)
            level = [child for children in inside for child in children if type(child) in (dict, list)]
        if level:
            raise self.refuse(None, TOO_DEEP)
        return tree

    def _parse_json(self) -> Any:
        with suppress(msgspec.DecodeError):
            tree = msgspec.json.decode(self.text)
            # If it can be written back as it was typed, no key is repeated and no number is respelled.
            if msgspec.json.encode(tree).decode() == msgspec.json.format(self.text, indent=-1):
                self._canonical = True
                return tree
        import json

        repeats = []

        def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            if len(result := dict(pairs)) < len(pairs):
                repeats.append(result)
            return result

        decode = json.JSONDecoder(object_pairs_hook=mapping, parse_int=str, parse_float=str, parse_constant=str).decode
        try:
            tree = decode(self.text)
        except json.JSONDecodeError:
            self.text = _without_comments(self.text)
            try:
                tree = decode(self.text) if self.text.strip() else None
            except json.JSONDecodeError as error:
                hint = next((hint for sign, hint in _JSON_HINTS.items() if sign in error.msg), "")
                message = f"{error.msg.removesuffix(' at')} at column {error.colno}"
                raise self.refuse_syntax(error.lineno, message, hint) from None
        if repeats:
            self._note_repeats()
        return tree

    def _note_repeats(self) -> None:
        from mcpgw.config.spots import spots

        seen: set[KeyPath] = set()
        repeated: set[KeyPath] = set()
        for path, _, _ in spots(self.text, "json"):
            if path in seen:
                if path[:-1] not in repeated:
                    self.error(path, REPEATED)
                repeated.add(path)
            seen.add(path)

    def _parse_toml(self) -> Any:
        import tomli

        # tomli takes quadratic time on one long dotted key.
        if re.search(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""", self.text):
            raise self.refuse(None, TOO_DEEP)
        try:
            return tomli.loads(self.text, parse_float=str) or None
        except ValueError as error:
            message, _, place = str(error).partition(" (at ")
            line = int(found[1]) if (found := re.match(r"line (\d+)", place)) else self.text.count("\n") + 1
            if re.match("Cannot (overwrite|declare)|Duplicate", message):
                message = REPEATED
            hint = next((hint for sign, hint in _TOML_HINTS.items() if sign in message), "")
            raise self.refuse_syntax(line, message, hint) from None


def encoded(document: Document, value: object) -> bytes:
    """The value as JSON, in which to look for something far faster than by walking it."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        raise document.refuse(None, "a \\u escape is half of a surrogate pair; write the character itself") from None


def _without_comments(text: str) -> str:
    """Comments and trailing commas become spaces, so that lines and columns stay true."""
    string = r'("(?:[^"\\\n]|\\.)*+"?)'
    for extra in (r"//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)", r",(?=\s*+[\]}])"):
        text = re.sub(f"{string}|{extra}", lambda match: match[1] or re.sub(r".", " ", match[0]), text)
    return text
