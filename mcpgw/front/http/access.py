"""Who may come in: by the name they reached us under, the page they come from, and their token."""

import logging
import os
import re
from hashlib import sha256
from ipaddress import ip_address
from typing import Literal, NamedTuple

import msgspec

from mcpgw.config.compiler import token_flaw
from mcpgw.config.folders import state_dir, write_atomically
from mcpgw.config.policy import matches
from mcpgw.config.problems import ConfigError
from mcpgw.config.schema import Globs, Http
from mcpgw.front.http.response import Refusal

log = logging.getLogger("mcpgw")

_AUTHORITY = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(?::\d{1,5})?")


class Holder(NamedTuple):
    """Whoever has one token."""

    digest: bytes  # tokens are looked up by it, so the time that takes tells nothing of them
    agent: str | None


class Access:
    def __init__(self, http: Http, host: str, agent: str | None, no_auth: bool) -> None:
        self._own_names = {"localhost", "127.0.0.1", "[::1]", f"[{host}]" if ":" in host else host.lower()}
        self._owner = None if http.tokens else Holder(b"" if no_auth else _digest(_owners_token()), agent)
        self.apply(http)

    def apply(self, http: Http) -> None:
        self.http = http
        if http.tokens:
            self._owner = None  # for good: a reload that drops the last token must not open another door
        holders = [self._owner] if self._owner else [Holder(_digest(t), agent) for agent, t in http.tokens.items()]
        self._holders = {holder.digest: holder for holder in holders}

    def admits(self, holder: Holder) -> bool:
        return self._holders.get(holder.digest) == holder

    def holder(self, authorization: str) -> Holder:
        digest = _presented(authorization)
        if holder := self._holders.get(digest) or self._holders.get(b""):
            return holder
        if digest:
            raise Refusal(401, "this token is not valid", www_authenticate='Bearer error="invalid_token"')
        raise Refusal(401, "send the header `Authorization: Bearer TOKEN`", www_authenticate="Bearer")

    def metrics_reader(self, authorization: str) -> str | None:
        """The one agent whose figures this token may read, or None for all."""
        if self.http.metrics_token and _presented(authorization) == _digest(self.http.metrics_token):
            return None
        holder = self.holder(authorization)
        return None if holder == self._owner else holder.agent

    def check_host(self, host: str) -> None:
        name = _name_in(host := host.lower())
        if name not in self._own_names and not (name and _listed(self.http.allowed_hosts, name, host)):
            raise Refusal(403, f"the host {host[:200]!r} is not in http.allowed_hosts")

    def check_origin(self, origin: str) -> bool:
        """True if its pages may also read our answers. Loopback ones, unless they are listed, may not."""
        if _listed(self.http.allowed_origins, origin.lower()):
            return True
        scheme, _, authority = origin.lower().partition("://")
        if scheme not in ("http", "https") or not is_loopback(_name_in(authority).strip("[]")):
            raise Refusal(403, f"the origin {origin[:200]!r} is not in http.allowed_origins")
        return False


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _name_in(authority: str) -> str:
    return found[1] if (found := _AUTHORITY.fullmatch(authority)) else ""


def _listed(globs: Globs, *spellings: str) -> bool:
    return any(matches(spelling, glob.lower().removesuffix("/")) for glob in globs for spelling in spellings)


def _presented(authorization: str) -> bytes:
    scheme, _, token = authorization.partition(" ")
    return _digest(token.strip()) if scheme.lower() == "bearer" else b""


def _digest(token: str) -> bytes:
    return sha256(token.encode()).digest()


class _Stored(msgspec.Struct):
    version: Literal[1]
    token: str


def _owners_token() -> str:
    place, token = "MCPGW_TOKEN", os.environ.get("MCPGW_TOKEN")
    if token is None:
        place = os.path.join(state_dir(), "http-token.json")
        token = _stored_token(place)
        log.info("clients need the bearer token in %s", place)
    if flaw := token_flaw(token):
        raise ConfigError(f"{place}: {flaw}")
    return token


def _stored_token(path: str) -> str:
    from filelock import FileLock

    with FileLock(f"{path}.lock", mode=0o600):  # two gateways may start at once
        if not os.path.exists(path):
            write_atomically(path, msgspec.json.encode(_Stored(1, os.urandom(32).hex())) + b"\n")
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=_Stored).token
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"{path}: not a token file of version 1 ({error}); delete it to get a new token") from None
