"""What counts as a secret, and how a definition is shown without any."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from mcpgw.config.environment import sounds_secret
from mcpgw.config.schema import Server
from mcpgw.config.variables import REFERENCE, rewrite

SHORTEST = 8  # shorter values would blank out ordinary words
_ORDINARY = frozenset(
    """
    production development localhost 127.0.0.1 readonly read-only disabled headless chromium critical
    streamable-http application/json text/event-stream
    """.split()  # noqa: SIM905
)

# Secrets that no config holds: by login, its latest OAuth tokens.
issued: dict[str, list[str]] = {}


def hide_issued(login: str, tokens: Iterable[str | None]) -> None:
    """A few older ones stay hidden too, for requests that are still under way."""
    new = [token for token in tokens if token and len(token) >= SHORTEST]
    issued[login] = list(dict.fromkeys([*new, *issued.get(login, ())]))[:8]


def hidden_texts(values: Iterable[str], names: Iterable[str], paths: Iterable[str]) -> list[str]:
    """What to take out of others' text, longest first.

    The names and paths that the gateway shows anyway are spared: `-e GITHUB_TOKEN` must not blank out that word.
    """
    public = {word for name in set(names) for word in (name, *re.split(r"[\W_]", name))}
    public |= {path[: end.start()] for path in set(paths) for end in re.finditer(r"[/\\]|$", path)}
    parts = {part for value in values for part in _parts(value) if len(part) >= SHORTEST}
    return sorted(parts - public - _ORDINARY, key=lambda part: (-len(part), part))


def _parts(value: str) -> Iterator[str]:
    """The value, and each piece of it that a server might print alone."""
    if not re.fullmatch("--[a-z-]+", value):  # a bare option is no secret
        yield value
    if "://" in value:
        yield from url_secrets(value)
    yield value.partition("=")[2]  # --token=…
    if " " in value:
        yield value.rpartition(" ")[2]  # Bearer …
    if "\n" in value:
        yield from value.splitlines()  # a key in PEM, which is logged line by line
    for name, setting in re.findall(r"\b(\w++)=([^;&\s]+)", value):  # Server=db;Password=…
        if sounds_secret(name) or name.upper() == "PWD":
            yield setting
    for field in re.findall(r'":\s*+"([^"]+)"', value):  # {"Authorization": "Bearer …"}
        yield from _parts(field)


def url_secrets(url: str) -> list[str]:
    """All of a URL but its origin: whole, in parts, decoded, and its login as a Basic header carries it."""
    login, _, rest = _split(url)
    parts = [login, *login.split(":", 1), rest, *(part.split("=", 1)[-1] for part in re.split("[/?&#]", rest))]
    parts.append(url.partition("://")[2].rpartition("@")[0].partition(":")[2])  # a password with / ? or # in it
    if "%" in url or login:
        from base64 import b64encode
        from urllib.parse import unquote, unquote_to_bytes

        parts += [unquote(part) for part in parts]
        parts += [b64encode(unquote_to_bytes(login if ":" in login else login + ":")).decode()]
    return parts


def origin(url: str) -> str:
    return f"{url.partition('://')[0]}://{_split(url)[1]}" if "://" in url else "***"


def _split(url: str) -> tuple[str, str, str]:
    """The login, the host with its port, and the rest."""
    after = url.partition("://")[2]
    authority = re.split("[/?#]", after, maxsplit=1)[0]
    if "@" not in authority and re.match(r"[^:[]*:\d*\D", authority) and (wider := re.match(".*@[^/?#]*", after)):
        authority = wider[0]  # what follows the colon is no port, so it is the start of such a password
    login, _, host = authority.rpartition("@")
    return login, host, after[len(authority) :]


def masked(text: str) -> str:
    """References as they were typed, and `***` for all else."""
    return rewrite(text, REFERENCE, _masked_reference, lambda rest: rest and "***")


def _masked_reference(match: re.Match[str]) -> str:
    if match["braced"] is None:
        return match[0]
    name, _, default = match["braced"].partition(":-")
    if not (match["closed"] and re.fullmatch(r"/|\w*|(env|file|input):.+", name)):
        return "***"  # more likely a password with `${` in it
    return f"${{{name}:-***}}" if default else match[0]


def masked_url(url: str) -> str:
    start = origin(url)
    if re.search(REFERENCE, start) or "@" in url:
        return masked(url)
    return start + masked(url[len(start) :])


def masked_server(server: Server, label: str) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(server)
    if server.command:
        first, *rest = [server.command] if isinstance(server.command, str) else server.command
        if not first.endswith(label):  # a whole line in one string
            rest[:0] = first.split(maxsplit=1)[1:]
        shown |= {"command": label, "args": [masked(word) for word in (*rest, *server.args)]}
    for key in shown.keys() & {"env", "headers"}:
        shown[key] = {name: masked(value) for name, value in shown[key].items()}
    if server.url:
        shown["url"] = masked_url(server.url)
    if isinstance(oauth := shown.get("oauth"), dict) and "client_secret" in oauth:
        oauth["client_secret"] = masked(oauth["client_secret"])
    return shown
