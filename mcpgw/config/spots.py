"""Where each key stands in a file that is known to parse. The JSON and TOML parsers do not tell."""

import json
import re
from collections.abc import Iterator

from mcpgw.config.problems import KeyPath

Spot = tuple[KeyPath, int, str]  # the keys, their line, and the value as typed

_STRING = r'"(?:[^"\\]|\\.)*+"'
_TOKENS = {
    "json": _STRING + r'|[\n\[\]{},:]|[^\s\[\]{},:"]+',
    "toml": r'"""(?:[^"\\]|\\.|"(?!""))*+"{3,5}|' + r"'''.*?'{3,5}|'[^']*'|" + _STRING
    + r"|#[^\n]*|[\n\[\]{},=]|(?:[^\s\[\]{},=#'\"]| (?=\d\d:))+",
}  # fmt: skip


def spots(text: str, syntax: str) -> Iterator[Spot]:
    if syntax == "yaml":
        from mcpgw.config.yaml_tree import key_lines

        return ((path, line, "") for path, line in key_lines(text))
    return _Scanner(text, syntax).file()


class _Scanner:
    def __init__(self, text: str, syntax: str) -> None:
        self._syntax, self._line = syntax, 1
        self._tokens = self._tokenize(text)

    def file(self) -> Iterator[Spot]:
        table: KeyPath = ()
        for token in self._tokens:
            if self._syntax == "json":
                yield from self._inside((), token)
            elif token == "[":
                table = self._keys(next(self._tokens))
                yield table, self._line, ""
            elif token != "]":
                yield from self._pair(table, token)

    def _tokenize(self, text: str) -> Iterator[str]:
        for match in re.finditer(_TOKENS[self._syntax], text, re.DOTALL):
            if match[0][0] not in "\n#,":
                yield match[0]
            self._line += match[0].count("\n")

    def _keys(self, token: str) -> KeyPath:
        keys: list[str] = []
        while token not in ("=", ":", "]"):
            if token[0] == '"' and self._syntax == "json":
                keys.append(json.loads(token))
            elif token[0] in "\"'":
                import tomli

                keys.extend(tomli.loads(f"{token}=0"))
            elif token != "[":
                keys.extend(filter(None, token.split(".")))
            token = next(self._tokens)
        return tuple(keys)

    def _pair(self, parent: KeyPath, token: str) -> Iterator[Spot]:
        line, path = self._line, parent + self._keys(token)
        value = next(self._tokens)
        yield path, line, value
        yield from self._inside(path, value)

    def _inside(self, path: KeyPath, opening: str) -> Iterator[Spot]:
        if opening in ("{", "["):
            for index, token in enumerate(self._tokens):
                if token in ("}", "]"):
                    return
                if opening == "{":
                    yield from self._pair(path, token)
                else:
                    yield (*path, index), self._line, token
                    yield from self._inside((*path, index), token)
