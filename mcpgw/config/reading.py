"""A config and its rules, read into Structs. Variables are still references."""

from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from mcpgw.config.adapters import adapt
from mcpgw.config.discovery import Found, find_rules
from mcpgw.config.document import Document, encoded
from mcpgw.config.problems import ConfigError
from mcpgw.config.schema import Config, Defaults, Rules
from mcpgw.config.variables import Host

T = TypeVar("T", bound=Struct)


class Setup(Struct, frozen=True):
    config: Config
    format: str  # whose format the file is in
    document: Document
    rules: Document | None  # a separate file
    refusals: dict[str, str]  # by server: why what another tool's file asks for cannot be done
    notices: tuple[str, ...]  # from discovery

    @property
    def documents(self) -> list[Document]:
        return [self.document, self.rules] if self.rules else [self.document]

    def warnings(self) -> tuple[str, ...]:
        return (*self.notices, *(warning for document in self.documents for warning in document.warnings()))

    def raise_errors(self) -> None:
        errors = [error for document in self.documents for error in document.errors()]
        if errors:
            raise ConfigError("\n  ".join(["the config has mistakes:", *errors]) if errors[1:] else errors[0])


def read_setup(found: Found, named_rules: str | None, host: Host) -> Setup:
    """Mistakes of shape are left in the documents, to be raised with those that compiling finds."""
    document = Document(found.path, host.files.read(found.path))
    adapted = adapt(document, host)
    tree = adapted.tree
    if found.legacy:
        tree = {"surface": "browse", **tree}
    config = _convert(document, tree, Config)

    rules = None
    if path := find_rules(found, named_rules, host, look=adapted.takes_rules, has_own="agents" in tree):
        rules = Document(path, host.files.read(path))
        if "agents" in tree:
            document.error(("agents",), f"there are also rules in {path}; keep them in one place")
        separate = _convert(rules, rules.tree, Rules)
        if "agents" not in rules.tree:
            rules.error((), "a rules file needs an `agents` section")
        if sets_default(rules.tree):
            config = msgspec.structs.replace(config, defaults=separate.defaults)
        elif not sets_default(tree):
            config = msgspec.structs.replace(config, defaults=Defaults(deny_on_missing_agent=True))
        config = msgspec.structs.replace(config, agents=separate.agents)
    return Setup(config, adapted.format, document, rules, adapted.refusals, found.notices)


def sets_default(tree: dict[str, Any]) -> bool:
    return isinstance(tree.get("defaults"), dict) and "deny_on_missing_agent" in tree["defaults"]


def _convert(document: Document, tree: dict[str, Any], struct: type[T]) -> T:
    tree = {key: value for key, value in tree.items() if key != "$schema" and not key.startswith("x-")}
    text = encoded(document, tree).lower()
    if b":null" not in text and b':"null"' not in text:  # msgspec would read an empty `agents` as an absent one
        with suppress(msgspec.ValidationError):
            return msgspec.convert(tree, struct, strict=False)
    from mcpgw.config.repair import repaired

    return msgspec.convert(repaired(document, tree, struct), struct)
