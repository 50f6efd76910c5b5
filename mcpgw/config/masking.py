"""What counts as a secret, and how a definition is shown without any."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from mcpgw.config.schema import Server
from mcpgw.config.variables import REFERENCE, rewrite

SHORTEST = 8  # shorter values would blank out ordinary words


def secrets_in(values: Iterable[str]) -> tuple[str, ...]:
    """Each value, and the parts of it that a server might print alone. The longest come first."""
    found = set()
    for value in {value for value in values if len(value) >= SHORTEST}:
        if not (value.startswith("--") and re.fullmatch("[a-z-]+", value)):  # a bare option is no secret
            found.add(value)
        if "://" in value:
            found.update(url_secrets(value))
        if "=" in value:
            found.add(value.partition("=")[2])  # --token=…
        if " " in value:
            found.add(value.rpartition(" ")[2])  # Bearer …
        if "\n" in value:
            found.update(value.splitlines())  # a key in PEM, which is logged line by line
    return tuple(sorted(sorted(value for value in found if len(value) >= SHORTEST), key=len, reverse=True))


def url_secrets(url: str) -> list[str]:
    """All of a URL but its origin: whole, in parts, and decoded."""
    login, _, rest = _split(url)
    parts = [login, *login.split(":", 1), rest, *(part.split("=", 1)[-1] for part in re.split("[/?&#]", rest))]
    if "%" in url:
        from urllib.parse import unquote

        parts += [unquote(part) for part in parts]
    return parts


def origin(url: str) -> str:
    return f"{url.partition('://')[0]}://{_split(url)[1]}" if "://" in url else "***"


def _split(url: str) -> tuple[str, str, str]:
    """The login, the host with its port, and the rest."""
    after = url.partition("://")[2]
    authority = re.split("[/?#]", after, maxsplit=1)[0]
    login, _, host = authority.rpartition("@")
    return login, host, after[len(authority) :]


def masked(text: str) -> str:
    """References as they were typed, and `***` for all else."""
    return rewrite(text, REFERENCE, lambda match: re.sub(r"(?s):-.+", ":-***}", match[0]), lambda rest: rest and "***")


def masked_url(url: str) -> str:
    start = origin(url)
    if re.search(REFERENCE, start) or "@" in url:
        return masked(url)
    return start + masked(url[len(start) :])


def masked_server(server: Server, label: str) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(server)
    if server.command:
        rest = () if isinstance(server.command, str) else server.command[1:]
        shown |= {"command": label, "args": [masked(word) for word in (*rest, *server.args)]}
    for key in shown.keys() & {"env", "headers"}:
        shown[key] = {name: masked(value) for name, value in shown[key].items()}
    if server.url:
        shown["url"] = masked_url(server.url)
    if isinstance(oauth := shown.get("oauth"), dict) and "client_secret" in oauth:
        oauth["client_secret"] = masked(oauth["client_secret"])
    return shown
