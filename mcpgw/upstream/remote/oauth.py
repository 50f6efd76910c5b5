"""The SDK's OAuth flows, on our settings and our store. Importing it takes a second, so a good token avoids it."""

import re
import textwrap
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import httpx2
from mcp.client import oauth as sdk

from mcpgw.config.plan import Remote
from mcpgw.upstream.remote.tokens import CHALLENGE, TOKENS, LoginError, TokenFile

PATIENCE = 300  # seconds for a person to log in
ISSUER = "issuer"

# Takes the authorization URL, and a loopback one that leads to it. It may give the address that the browser ended on.
Show = Callable[[str, str], Awaitable[str | None]]


class OAuth(sdk.OAuthSteps):
    """Every failure is a LoginError."""

    def __init__(self, remote: Remote, file: TokenFile) -> None:
        assert remote.oauth
        self._config, self._file = remote.oauth, file
        self._url = re.sub(r"(?i)^ws", "http", remote.url)
        self._pending: sdk.PendingAuthorization | None = None

    async def token(self, rejected: str | None = None, challenge: str | None = None) -> str:
        """A token that needs no person. Of the processes that want one, one refreshes and the others wait for it."""
        with _explained():
            auth = await self._auth()
            return await auth.get_access_token(rejected_token=rejected, challenge=self._challenge(challenge))

    async def log_in(self, show: Show) -> None:
        async def open_url(local: str) -> None:
            assert self._pending
            try:
                if pasted := await show(self._pending.url, local):
                    await _deliver(pasted, local)
            except LoginError as error:
                raise sdk.AuthorizationFailedError(str(error)) from None

        with _explained():
            auth, challenge = await self._auth(), self._file.get(CHALLENGE)
            if self._config.grant == "client_credentials":
                await auth.refresh()
            else:
                await sdk.authorize_in_browser(auth, self._challenge(challenge), open_url=open_url, timeout=PATIENCE)
            await self._file.swap(CHALLENGE, challenge, None)

    async def log_out(self) -> bool:
        with _explained():
            return await (await self._auth()).delete_tokens()

    async def start_authorization(
        self,
        ctx: sdk.StepContext,
        discovery: sdk.Discovery,
        client: sdk.RegisteredClient,
        scopes: Sequence[str],
        /,
        **params: str | None,
    ) -> sdk.PendingAuthorization:
        """The SDK's step. Over SSH its loopback URL is of no use, so the real one is noted."""
        self._pending = await super().start_authorization(ctx, discovery, client, scopes, **params)
        return self._pending

    async def get(self, key: sdk.StoreKey, /) -> str | None:
        return self._file.get(self._name(key))

    async def compare_and_set(
        self, key: sdk.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self._file.swap(self._name(key), expected, value, ttl)

    async def _auth(self) -> sdk.UserAuth:
        config = self._config
        issuer = config.issuer or self._file.get(ISSUER)
        settings = sdk.ServerSettings(
            issuer=config.issuer,
            scopes=config.scopes or None,
            redirect_uri=config.redirect_uri,
            allow_fixed_redirect_uri=bool(config.redirect_uri),
        )
        if config.client_id:
            if not issuer:  # the first one found is kept, so that the server cannot later send the secret elsewhere
                issuer = (await self._for(settings).discover()).authorization_server.issuer
                await self._file.swap(ISSUER, None, issuer)
            client = sdk.RegisteredClient(issuer=issuer, client_id=config.client_id, client_secret=config.client_secret)
            settings = replace(settings, client=client)
        if config.grant == "client_credentials":
            settings = replace(settings, grant=sdk.client_credentials, scopes=config.scopes)
        return self._for(settings)

    def _for(self, settings: sdk.ServerSettings) -> sdk.UserAuth:
        app = sdk.OAuthApp(
            "mcpgw",
            store=self,
            steps=self,
            client_metadata_url=self._config.client_metadata_url,
            server_settings={self._url: settings},
        )
        return app.auth(self._url, user_id="local")

    def _challenge(self, header: str | None) -> sdk.Challenge | None:
        if header is None:
            return None
        response = httpx2.Response(401, headers={b"www-authenticate": header.encode(errors="replace")})
        return sdk.Challenge.from_response(response, self._url)

    def _name(self, key: sdk.StoreKey) -> str:
        in_use = "grant_tokens" if self._config.grant == "client_credentials" else "tokens"
        return TOKENS if key.kind == in_use else f"sdk/{key.kind}/{key.id}"


async def _deliver(pasted: str, local: str) -> None:
    """Make the visit to our own listener that the browser could not."""
    try:
        address = urlsplit(pasted if pasted.startswith("http") else f"//{pasted}")  # browsers hide the scheme
        async with httpx2.AsyncClient(trust_env=False) as client:
            response = await client.get(urlsplit(local)._replace(path=address.path, query=address.query).geturl())
    except (ValueError, httpx2.InvalidURL, httpx2.TransportError):
        response = httpx2.Response(404)
    if response.status_code != 200:
        raise LoginError("that is not the address on which this login ended. Copy all of it, from http:// on")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except sdk.PreRegistrationRequiredError as error:
        advice = "Register an application there, and give its client_id and redirect_uri under `oauth`"
        raise LoginError(f"{error.issuer} does not register clients by itself. {advice}") from None
    except sdk.OAuthError as error:
        # The SDK's advice to programmers, which follows the first sentence, names its own classes.
        text = re.sub(r"\. [^.]*ServerSettings.*", "", str(error)).replace("authorize_in_browser", "a login")
        cause = error.__cause__ if isinstance(error.__cause__, OSError | httpx2.ConnectError) else error.description
        if cause:  # it is cut between words, so that a secret in it stays whole and can be masked
            text += ": " + textwrap.shorten(str(cause), 300, break_on_hyphens=False)
        raise LoginError(
            text,
            needs_person=isinstance(error, sdk.AuthorizationRequiredError),
            passing=isinstance(error, sdk.OAuthUnavailableError),
        ) from None
    except ValueError as error:
        raise LoginError(f"its `oauth` settings cannot work: {str(error).partition('. ')[0]}") from None
    except ImportError:  # for want of socksio
        raise LoginError("a SOCKS proxy is set, and only http and https proxies are supported") from None
    except OSError as error:
        raise LoginError(str(error)) from None
