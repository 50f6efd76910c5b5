"""YAML, built from libyaml's events.

PyYAML's own constructors would turn `0755` into 493 and `no` into False, let a repeated key win silently,
and follow any depth and any number of aliases.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, StreamEndEvent

from mcpgw.config.document import MAX_DEPTH, REPEATED, TOO_DEEP, Document
from mcpgw.config.problems import ConfigError, KeyPath

Parser = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader

MAX_ALIASED = 4 << 20  # characters that all aliases together may stand for
_NULLS = ("", "null", "Null", "NULL")
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "map", "seq")}
_HINTS = {
    r"^ *\t": "indent with spaces, not tabs",
    r'"[^"]*\\': "put a Windows path in 'single quotes'",
    r"[\[,:-]\s*[*@%`]|\$\{|\{env:": 'put a value in "quotes" if it starts with * or @, or holds braces',
    r"": "check the indentation, and quote a value that holds `: `",
}


def parse_yaml(document: Document) -> Any:
    try:
        return _Builder(document).build()
    except yaml.MarkedYAMLError as error:
        assert error.problem_mark
        at = error.problem_mark.line
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and may reach its own limit first
            raise document.refuse(at + 1, TOO_DEEP) from None
        line = "".join(document.text.split("\n")[at : at + 1])[:500]
        hint = next(hint for sign, hint in _HINTS.items() if re.search(sign, line))
        begun = error.context_mark.line if error.context_mark else at
        context = f" ({error.context}, from line {begun + 1})" if begun != at else ""
        raise document.refuse_syntax(at + 1, f"{error.problem}{context}", hint) from None
    except yaml.reader.ReaderError as error:
        number = document.text.encode().count(b"\n", 0, error.position) + 1
        raise document.refuse_syntax(number, error.reason) from None


def key_lines(text: str) -> Iterator[tuple[KeyPath, int]]:
    """The line of each key and item in a text that is known to parse. Aliases are not followed."""
    events: Iterator[Any] = iter(yaml.parse(text, Parser))

    def inside(opening: Any, path: KeyPath) -> Iterator[tuple[KeyPath, int]]:
        if isinstance(opening, yaml.CollectionStartEvent):
            for index, event in enumerate(events):
                if type(event) in (MappingEndEvent, SequenceEndEvent):
                    return
                keyed = type(opening) is MappingStartEvent
                key, value = (getattr(event, "value", "?"), next(events)) if keyed else (index, event)
                yield (*path, key), event.start_mark.line + 1
                yield from inside(value, (*path, key))

    return inside(next(event for event in events if isinstance(event, yaml.NodeEvent)), ())


class _Builder:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._next: Any = Parser(document.text).get_event
        self._anchors: dict[str, tuple[Any, int]] = {}  # the value, and its size with aliases written out
        self._aliased = 0

    def build(self) -> Any:
        self._next()
        if type(self._next()) is StreamEndEvent:
            return None
        tree = self._value(self._next(), ())
        self._next()
        while type(event := self._next()) is not StreamEndEvent:
            if self._value(self._next(), ()) is not None:
                raise self._refuse(event, "a second document starts here; remove the `---`")
            self._next()
        return tree

    def _value(self, event: Any, path: KeyPath) -> Any:
        kind = type(event)
        if kind is ScalarEvent and not (event.anchor or event.tag or event.value in _NULLS):
            return event.value  # most values are this plain
        aliased = self._aliased
        if kind is AliasEvent:
            return self._alias(event)
        if event.tag and event.tag not in _TAGS:
            raise self._refuse(event, 'YAML tags are not read; put a value that starts with ! in "quotes"')
        value: Any
        if kind is ScalarEvent:
            value, last = None if event.value in _NULLS and event.implicit[0] else event.value, event
        elif len(path) >= MAX_DEPTH:
            raise self._refuse(event, TOO_DEEP)
        elif kind is MappingStartEvent:
            value, last = self._mapping(path)
        else:
            value = []
            while type(last := self._next()) is not SequenceEndEvent:
                value.append(self._value(last, (*path, len(value))))
        if event.anchor:
            size = last.end_mark.index - event.start_mark.index + self._aliased - aliased
            self._anchors[event.anchor] = value, size
        return value

    def _mapping(self, path: KeyPath) -> tuple[dict[str, Any], Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self._next()) is not MappingEndEvent:
            key = event.value if type(event) is ScalarEvent else self._value(event, (*path, "?"))
            if type(key) is not str:
                raise self._refuse(event, 'a key must be text; put a value that holds braces in "quotes"')
            value = self._value(self._next(), (*path, key))
            if key == "<<" and not getattr(event, "style", None):
                for other in value if type(value) is list else [value]:
                    if type(other) is not dict:
                        raise self._refuse(event, "`<<` takes an alias of a mapping, or a list of them")
                    merged.update({name: item for name, item in other.items() if name not in merged})
            elif key in own:
                self._document.error((*path, key), REPEATED)
            else:
                own[key] = value
        return merged | own if merged else own, event

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._refuse(event, 'no anchor has this name; put a value that starts with * in "quotes"')
        value, size = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED:
            raise self._refuse(event, f"aliases expand beyond the limit of {MAX_ALIASED >> 20} MB")
        return value

    def _refuse(self, event: Any, message: str) -> ConfigError:
        return self._document.refuse(event.start_mark.line + 1, message)
