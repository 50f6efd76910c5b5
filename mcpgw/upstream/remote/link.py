"""What the remote transports share: connections, proxy, TLS, credentials, redirects, and the tasks that use them."""

import asyncio
import socket
import ssl
from base64 import b64encode
from collections.abc import Awaitable, Callable, Coroutine
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from mcpgw import __version__
from mcpgw.config.masking import origin
from mcpgw.config.plan import Remote
from mcpgw.protocol.errors import Code, GatewayError
from mcpgw.protocol.wire import Id, Outgoing
from mcpgw.upstream.call import Call, Refused
from mcpgw.upstream.loop import spawn
from mcpgw.upstream.remote import failures
from mcpgw.upstream.remote.failures import Rejected
from mcpgw.upstream.remote.login import Credentials

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection

T = TypeVar("T")

CONNECT = 20.0  # seconds to open a connection
KEEP_IDLE = 50.0  # seconds. Load balancers close at 60, and a call that crosses their close has an unknown outcome.
GRACE = 1.0  # seconds for last messages, and again for the end of the session
_ERROR_BODY = 1 << 18
_REDIRECTS, _NEW_TOKENS = 5, 2


class Link:
    """A `Transport`, once a subclass says how to send."""

    def __init__(self, remote: Remote, connection: "Connection") -> None:
        self.remote, self.connection = remote, connection
        self.limit = connection.plan.limits.message_mb << 20
        self.flowing = asyncio.Event()
        self.flowing.set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._session: aiohttp.ClientSession | None = None
        self._proxy: str | None = None
        self.credentials = Credentials(connection, remote) if remote.logs_in else None
        self._token: str | None = None  # the last one sent
        self._moved: dict[URL, URL] = {}

    async def open(self) -> None:
        remote = self.remote
        try:
            url = URL(remote.url, encoded=remote.url.isascii())
            url = url.with_scheme(url.scheme.lower().replace("ws", "http"))
            self.url = url.with_user(None).with_fragment(None)
            self._proxy = _proxy_for(self.url)
            tls = await asyncio.to_thread(_tls) if "https" in (url.scheme, URL(self._proxy or "").scheme) else True
        except (ValueError, OSError) as error:
            raise self.connection.unavailable(f"cannot be reached: {error}") from None
        # These go with each request. As the session's defaults they would also go to a proxy.
        self._headers = {"user-agent": f"mcpgw/{__version__}"}
        if url.user or url.password:
            self._headers["authorization"] = (
                "Basic " + b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
            )
        self._headers |= {name.lower(): value for name, value in remote.headers.items()}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_IDLE, ssl=tls, socket_factory=_socket),
            # A load balancer's cookie keeps us with our session, if it goes back as it came.
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),
            max_field_size=1 << 16,  # a site's security policy alone may pass aiohttp's 8 kB
            timeout=aiohttp.ClientTimeout(connect=CONNECT),
            read_bufsize=1 << 20,
            middlewares=[_reject_failures],
            proxy=self._proxy,
        )

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._session:
            await self._session.close()
        if self.credentials:
            await self.credentials.settle()

    def hold(self, held: bool) -> None:
        self.flowing.clear() if held else self.flowing.set()

    def send(self, message: Outgoing | list[Outgoing]) -> None:
        raise NotImplementedError

    def skip(self) -> None:
        pass

    def last_words(self) -> str:
        return f"It is reached through the proxy {origin(self._proxy)} (see NO_PROXY)." if self._proxy else ""

    def begin(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """A task that ends with the link."""
        self._tasks.add(task := spawn(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def request(
        self, method: str, url: URL, headers: dict[str, str], body: bytes | None = None, renew: bool = True
    ) -> aiohttp.ClientResponse:
        return await self.attempt(
            lambda session, url, sent: session.request(method, url, headers=sent, data=body), url, headers, renew
        )

    async def attempt(
        self,
        send: Callable[[aiohttp.ClientSession, URL, dict[str, str]], Awaitable[T]],
        url: URL,
        headers: dict[str, str],
        renew: bool = True,
    ) -> T:
        """Send with our credentials, and again only while the server turns the request away unread."""
        assert self._session
        headers = self._headers | headers
        credentials = None if self.connection.peer.closed else self.credentials  # a farewell is worth no refresh
        token = await credentials.token() if credentials else self._token
        target, redirects, rejections = self._moved.get(url, url), 0, 0
        while True:
            if token:
                self._token, headers["authorization"] = token, f"Bearer {token}"
            try:
                return await send(self._session, target, headers)
            except Rejected as error:
                if error.status in (307, 308) and "location" in error.headers and redirects < _REDIRECTS:
                    target = _within_origin(target, error)
                    # A 307 may lead to a maintenance page. One that only adds a slash or TLS will always come.
                    if (error.status == 308 and not redirects) or target.path.rstrip("/") == url.path.rstrip("/"):
                        self._moved[url] = target
                    redirects += 1
                elif credentials and renew and error.challenge is not None:
                    rejections += 1
                    token = await credentials.replace(token, error, give_up=rejections > _NEW_TOKENS)
                else:
                    raise

    async def chunk(self, response: aiohttp.ClientResponse) -> bytes:
        """The next piece of a body. While the client is not keeping up, the server waits."""
        data = await response.content.readany()
        await self.flowing.wait()
        return data

    def mask(self, body: bytes) -> str:
        return self.connection.plan.mask(body.decode(errors="replace"))

    def failure(self, error: Exception, id: Id | None = None) -> GatewayError:
        """How an error on the way to the server ends the request `id`."""
        if isinstance(error, GatewayError):
            return error
        code: Code = "SERVER_UNAVAILABLE"
        details = {}
        if isinstance(error, Rejected):
            what, taken = failures.rejection(error, self.mask(error.body)), error.status >= 500 or error.status == 303
            code = "AUTH_REQUIRED" if error.status in (401, 403) else code
            details = {} if error.retry_after is None else {"retry_after": error.retry_after}
        else:
            what, taken = failures.breakdown(error), not isinstance(error, failures.UNSENT)
        if taken and id is not None and isinstance(self.connection.peer.awaited.get(id), Call):
            code, what = "OUTCOME_UNKNOWN", f"{what}. The call may have run: check before you repeat it"
        return GatewayError(code, self.connection.account(what), **details)

    def forgotten(self) -> Refused:
        """The server no longer knows our session. Calls that it has taken may still finish; others get a new one."""
        self.connection.instance.renew(self.connection)
        return Refused("SERVER_UNAVAILABLE", self.connection.account("has forgotten the session"), "session")


async def _reject_failures(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """It also keeps aiohttp from following a redirect, to which it would carry our headers."""
    response = await send(request)
    if response.status < 300:
        return response
    body = b""
    try:
        async with asyncio.timeout(2):
            while len(body) < _ERROR_BODY and (data := await response.content.readany()):
                body += data
    except (TimeoutError, aiohttp.ClientError):
        pass  # the status says enough
    finally:
        response.release()
    headers = {name.lower(): ", ".join(response.headers.getall(name)) for name in response.headers}
    raise Rejected(response.status, headers, body)


def _within_origin(url: URL, redirect: Rejected) -> URL:
    target = url.join(URL(redirect.headers["location"])).with_user(None)
    secured = url.with_scheme("https") if url.explicit_port is None else url
    if (target.scheme, target.host, target.port) not in [(u.scheme, u.host, u.port) for u in (url, secured)]:
        raise redirect
    return target


def _proxy_for(url: URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.lower().startswith("http"):
        raise ValueError(f"the proxy {origin(proxy)} is not an http or https proxy")
    return proxy


@cache
def _tls() -> ssl.SSLContext:
    """The system's certificates, found as they are for the SDK's OAuth requests."""
    import httpx2

    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise OSError(f"the certificates cannot be loaded ({error.strerror}). Check SSL_CERT_FILE") from None


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Streams may be silent for hours, so the system must find out when the other end has gone."""
    opened = socket.socket(*address[:3])
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if idle := getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE", None):
        opened.setsockopt(socket.IPPROTO_TCP, idle, 60)
    return opened
