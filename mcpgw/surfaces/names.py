"""The names under which servers' tools and prompts are listed: safe in every client, and the same on every run."""

import re
from collections.abc import Collection
from typing import Literal

from mcpgw.core.operation import Operation
from mcpgw.core.view import View

LONGEST = 48  # clients allow 64, and add a prefix of their own

Kind = Literal["tools", "prompts"]
Table = dict[str, tuple[str, str]]  # listed name: server, and its own name for the thing


def table(view: View, kind: Kind, taken: Collection[str]) -> Table:
    """Of all servers, allowed or not, so that a name means the same to every agent."""
    names: Table = {}
    bare: list[tuple[str, str]] = []
    for server, listing in view.listings.items():
        for name in getattr(listing, kind):
            if view.plan.servers[server].prefix:
                names[prefixed(server, name)] = server, name
            else:
                bare.append((server, name))
    for server, name in bare:
        names[prefixed(server, name) if name in names or name in taken else name] = server, name
    return names


def prefixed(server: str, name: str) -> str:
    joined = f"{server}__{name}"
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", joined)
    if safe == joined and len(joined) <= LONGEST and joined.index("__") == len(server):
        return joined
    from hashlib import blake2b

    # The digest keeps apart what the cuts and replacements would merge. The tool's name says more, so it loses less.
    digest = blake2b(f"{server}::{name}".encode(), digest_size=4).hexdigest()
    room = LONGEST - len(digest) - 3
    head = safe[: min(len(server), max(room - len(name), 10))]
    return f"{head}__{safe[len(server) + 2 :][: room - len(head)]}_{digest}"


def resolve(op: Operation, kind: Kind, listed: str, taken: Collection[str]) -> tuple[str, str] | None:
    """Where a name leads. One that only the catalog explains must, if it is denied, fare like one that is absent."""
    view = op.view
    names: Table = view.memo(table, kind, taken)
    target = names.get(listed)
    guess = _guess(view, listed, names)
    if target is None or target == guess:
        return guess
    verdict = view.verdict(target[0], kind, target[1])
    if verdict.allowed or ".allow.args." in verdict.rule:  # that may be for want of another server's listing
        return target
    op.concealed = {"server": target[0], "tool": target[1], "rule": verdict.rule}
    return guess


def _guess(view: View, listed: str, names: Table) -> tuple[str, str] | None:
    """What a name would mean without the catalog, which may be out of date. The rules speak first."""
    server, separator, name = listed.partition("__")
    bare = [other.name for other in view.servers.values() if not other.prefix]
    if len(bare) == 1 and not (separator and server in view.servers):
        return None if prefixed(bare[0], listed) in names else (bare[0], listed)  # the bare name is another server's
    return (server, name) if separator else None
