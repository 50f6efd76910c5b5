"""One server's login, in one private file that every gateway on the machine shares.

Readers take no lock, since the file is replaced whole. The SDK's values lie in it as the SDK wrote them.
"""

import asyncio
import os
import time
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from importlib import import_module

from msgspec import DecodeError, Struct
from msgspec.json import decode, encode

from mcpgw.config.files import Stamp, stamp
from mcpgw.config.folders import state_dir, write_atomically
from mcpgw.config.masking import hide_issued
from mcpgw.config.plan import Remote

VERSION = 1
TOKENS = "tokens"
CHALLENGE = "challenge"  # what the server last asked for, so that `mcpgw login` asks for those scopes


class LoginError(Exception):
    def __init__(self, why: str, needs_person: bool = False, passing: bool = False) -> None:
        super().__init__(why)
        self.needs_person, self.passing = needs_person, passing


class Access(Struct):
    access_token: str
    refresh_token: str | None = None
    expires_at: float | None = None


class _Entry(Struct):
    value: str
    expires_at: float | None


class _Versioned(Struct):
    version: int


class _File(_Versioned):
    entries: dict[str, _Entry]


class _StoredTokens(Struct):
    tokens: Access | None = None
    authorization_id: str = ""  # a refresh keeps it


class TokenFile:
    """It is named for the server's name and URL, so that two accounts on one URL stay apart."""

    def __init__(self, name: str, remote: Remote) -> None:
        self._name = _digest(name, remote.url)
        # Tokens that were issued for other settings are not ours, though `logout` removes them too.
        oauth = remote.oauth
        secret = oauth and oauth.grant == "client_credentials" and oauth.client_secret  # there, it is the login
        self._account = _digest(oauth and (oauth.grant, oauth.issuer, oauth.client_id, secret, sorted(oauth.scopes)))
        self._stamp: Stamp | None = None
        self._stored = _StoredTokens()

    @cached_property
    def path(self) -> str:
        return os.path.join(state_dir("tokens"), f"{self._name}.json")

    def access(self) -> Access | None:
        return self._current().tokens

    def login_id(self) -> str:
        """It changes when a person logs in or out."""
        return self._current().authorization_id

    def get(self, key: str) -> str | None:
        entry = self._read().get(f"{self._account}/{key}")
        return entry.value if entry else None

    async def swap(self, key: str, expected: str | None, value: str | None, ttl: float | None = None) -> bool:
        """Store `value`, or delete the key, if it still holds what was expected."""
        import_module("filelock")  # it registers fork hooks, which another thread could do in mid-fork
        swapped = await asyncio.to_thread(self._swap, f"{self._account}/{key}", expected, value, ttl)
        self._current()  # a new token is hidden before it is used
        return swapped

    def holds_any_tokens(self) -> bool:
        """Also those that were issued for other settings."""
        with suppress(OSError):
            return any(key.endswith(f"/{TOKENS}") for key in self._read())
        return True

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path)

    def _current(self) -> _StoredTokens:
        """Until the file changes, this costs one system call."""
        try:
            if (now := stamp(self.path)) != self._stamp:
                self._stored, self._stamp = decode(self.get(TOKENS) or "{}", type=_StoredTokens), now
                if tokens := self._stored.tokens:
                    hide_issued(self._name, [tokens.access_token, tokens.refresh_token])
        except (OSError, DecodeError):  # a server that wants a login will lead to a write, which reports it
            return _StoredTokens()
        return self._stored

    def _swap(self, key: str, expected: str | None, value: str | None, ttl: float | None) -> bool:
        from filelock import FileLock

        with FileLock(os.path.join(os.path.dirname(self.path), "lock"), timeout=10, mode=0o600):
            entries = self._read()
            old = entries.pop(key, None)
            if (old and old.value) != expected:
                return False
            if value is not None:
                entries[key] = _Entry(value, ttl and time.time() + ttl)
            write_atomically(self.path, encode(_File(VERSION, entries)))
            return True

    def _read(self) -> dict[str, _Entry]:
        try:
            with open(self.path, "rb") as file:
                data = file.read()
            if (version := decode(data, type=_Versioned).version) != VERSION:
                raise OSError(f"{self.path} has format {version}, not {VERSION}: upgrade mcpgw, or log out")
            entries = decode(data, type=_File).entries
        except (FileNotFoundError, DecodeError, UnicodeDecodeError):  # a new login mends a damaged file
            return {}
        return {key: entry for key, entry in entries.items() if not entry.expires_at or entry.expires_at > time.time()}


def _digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:32]
