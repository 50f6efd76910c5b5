"""Which token goes with a request, and what happens when there is none.

Only a client's own call on stdio may ask a person to log in. Anything else fails with the command to run.
"""

import asyncio
import shlex
import time
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from mcpgw.config.plan import Remote
from mcpgw.config.program import program
from mcpgw.protocol import eras
from mcpgw.protocol.errors import GatewayError
from mcpgw.upstream.call import Call, Refused
from mcpgw.upstream.loop import spawn
from mcpgw.upstream.remote.prompt import Prompt
from mcpgw.upstream.remote.tokens import CHALLENGE, LoginError, TokenFile

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection
    from mcpgw.upstream.instance import Instance
    from mcpgw.upstream.remote.failures import Rejected
    from mcpgw.upstream.remote.oauth import OAuth, Show

MARGIN = 30  # seconds before its expiry from which the SDK decides whether a token is refreshed

_prompts: dict[str, Prompt] = {}  # by token file
_watched: set[tuple["Instance", str]] = set()  # with the key of the server's definition


class Credentials:
    def __init__(self, connection: "Connection", remote: Remote) -> None:
        self._connection, self._remote = connection, remote
        self._file = TokenFile(connection.server.name, remote)
        self._unattended = bool(remote.oauth and remote.oauth.grant == "client_credentials")
        self._renewing = asyncio.Lock()

    async def token(self) -> str | None:
        access = self._file.access()
        if access and (access.expires_at is None or access.expires_at > time.time() + MARGIN):
            return access.access_token
        return await self._renew(None, None) if access or self._unattended else None

    async def replace(self, rejected: str | None, error: "Rejected", give_up: bool) -> str:
        """Another token, after the server has refused a request."""
        stored = self._stored()
        if stored and stored != rejected and not give_up:
            return stored
        if give_up or not (stored or self._unattended):
            raise await self._required("has rejected its login" if stored else "needs a login", error.challenge)
        return await self._renew(rejected, error.challenge)

    def login_id(self) -> str:
        return self._file.login_id()

    async def settle(self) -> None:
        """Wait for a refresh under way. Its old token is spent, so the new one must be stored before we exit."""
        with suppress(TimeoutError):
            async with asyncio.timeout(10), self._renewing:
                pass

    async def _renew(self, rejected: str | None, challenge: str | None) -> str:
        try:
            async with self._renewing:
                return await (await self._oauth()).token(rejected, challenge)
        except LoginError as error:
            if error.needs_person:
                raise await self._required(f"needs a new login ({error})", challenge) from None
            what = self._connection.account(f"has no usable token: {error}")
            raise GatewayError("SERVER_UNAVAILABLE" if error.passing else "AUTH_REQUIRED", what) from None

    async def _required(self, what: str, challenge: str | None) -> GatewayError:
        connection, instance, known = self._connection, self._connection.instance, self._stored()
        try:
            if challenge is not None and challenge != (noted := self._file.get(CHALLENGE)):
                await self._file.swap(CHALLENGE, noted, challenge, ttl=86_400)
        except OSError as error:
            return GatewayError("AUTH_REQUIRED", connection.account(f"{what}, which cannot be stored: {error}"))
        if self._unattended:
            return GatewayError("AUTH_REQUIRED", connection.account(f"{what}. Check its `oauth` settings"))
        if (instance, connection.server.key) not in _watched:
            _watched.add((instance, connection.server.key))
            spawn(self._watch(instance, connection.server.key, known))
        message = self._advice(what + (", or the credentials in its headers are wrong" if self._remote.headers else ""))
        cause = "scope" if "insufficient_scope" in (challenge or "") else "login"
        return Refused("AUTH_REQUIRED", message, cause, partial(self._mend, known, message))

    def _advice(self, what: str) -> str:
        connection = self._connection
        command = shlex.join([*program(), "login", connection.server.name, "-c", connection.plan.config_path])
        return f"{connection.account(what)} Ask the user to run: {command}"

    async def _watch(self, instance: "Instance", key: str, known: str | None) -> None:
        """A login made elsewhere brings the server's tools, with no call needed."""
        try:
            while instance in instance.pool.instances.values() and instance.server.key == key:
                await asyncio.sleep(0.5)
                if self._is_new(known):
                    break
            else:
                return
        finally:
            _watched.remove((instance, key))
        instance.forgive()
        if instance.connection:
            instance.on_gap(instance.connection)
        with suppress(GatewayError):
            await instance.start(background=True)

    async def _mend(self, known: str | None, message: str, call: Call) -> None:
        instance, path = self._connection.instance, self._file.path
        if not self._is_new(known):
            if not (
                instance.pool.attended and call.requester.caller.version and call.method in eras.ROUND_TRIP_METHODS
            ):
                raise GatewayError("AUTH_REQUIRED", message)
            if path not in _prompts or _prompts[path].task.done():
                _prompts[path] = Prompt(instance.server.name, self._log_in, instance.pool.sole_client)
            if why := await _prompts[path].wait(call, partial(self._is_new, known)):
                raise GatewayError("AUTH_REQUIRED", self._advice(f"needs a login, which failed: {why}"))
        instance.forgive()

    async def _log_in(self, show: "Show") -> None:
        await (await self._oauth()).log_in(show)

    def _stored(self) -> str | None:
        access = self._file.access()
        return access.access_token if access else None

    def _is_new(self, known: str | None) -> bool:
        return self._stored() not in (known, None)

    async def _oauth(self) -> "OAuth":
        await asyncio.to_thread(import_module, "mcp.client.oauth")  # other servers' calls go on meanwhile
        from mcpgw.upstream.remote.oauth import OAuth

        return OAuth(self._remote, self._file)
