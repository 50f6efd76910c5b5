"""What went wrong on the way to a server, in words. A library's own messages hold whole URLs, so none is passed on."""

import os
import re
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus

import aiohttp
from msgspec import DecodeError, Struct
from msgspec.json import Decoder

from mcpgw.config.masking import origin
from mcpgw.protocol import wire
from mcpgw.protocol.errors import RpcError
from mcpgw.protocol.wire import Id

UNSENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_OUTAGES = (401, 403, 407, 408, 429, 502, 503, 504)  # these say nothing of the request itself
_ADVICE = {
    401: "Check the credentials in its config",
    403: "Check what its credentials allow",
    404: "Check its url",
    405: "Check its url and transport",
    407: "Put the proxy's login in its address",
}


class Unanswered(Exception):
    """The server took the request, and what came back was no reply."""


class Rejected(Exception):
    """A response with a status of 300 or more."""

    def __init__(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body

    @property
    def is_outage(self) -> bool:
        return self.status in _OUTAGES or self.status < 400

    @property
    def challenge(self) -> str | None:
        """Its WWW-Authenticate header, if another token could help."""
        header = self.headers.get("www-authenticate", "")
        return header if self.status == 401 or (self.status == 403 and "insufficient_scope" in header) else None

    @property
    def retry_after(self) -> int | None:
        value = self.headers.get("retry-after", "")
        with suppress(ValueError, OverflowError):
            return max(
                round(float(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()), 0
            )
        return None


class _Error(Struct):
    code: int
    message: str
    data: object = None


class _Reply(Struct):
    error: _Error
    id: Id | None = None


_REPLY = Decoder(_Reply)


def error_in(body: bytes, id: Id | None = None) -> RpcError | None:
    """The JSON-RPC error that a body holds; with `id`, only if it answers that request."""
    with suppress(DecodeError, UnicodeDecodeError, RecursionError):
        reply = wire.decode(body, _REPLY)
        if id in (None, reply.id):
            return RpcError(reply.error.code, reply.error.message, reply.error.data)
    return None


def gist(text: str) -> str:
    """A few words from a body that is no reply. Its secrets must be masked already, since it is cut."""
    if error := error_in(text.encode()):
        text = error.message
    elif text.lstrip().startswith("<"):
        title = re.search(r"(?i)<title>([^<]*)", text)
        return f"a web page titled {' '.join(title[1].split())[:100]!r}" if title else "a web page"
    return repr(" ".join(text.split())[:200]) if text.strip() else "no body"


def rejection(error: Rejected, body: str) -> str:
    location = error.headers.get("location", "")
    if error.status < 400 and location:
        target = origin(location) if "://" in location else "another path"
        why = "only a 307 or 308 within its origin is followed. Put the right address in its url"
        return f"redirects (HTTP {error.status}) to {target}, but {why}"
    phrase = next((status.phrase for status in HTTPStatus if status == error.status), "")
    wait = error.retry_after
    advice = _ADVICE.get(error.status) if wait is None else f"Try again in {wait} s"
    return (
        f"answered HTTP {error.status} {phrase}".rstrip() + f", with {gist(body)}" + (f". {advice}" if advice else "")
    )


def breakdown(error: BaseException) -> str:
    match error:
        case Unanswered():
            return str(error)
        case aiohttp.ClientConnectorCertificateError(certificate_error=ssl.SSLCertVerificationError() as bad):
            why = str(getattr(bad, "verify_message", bad)).rstrip(".")
            return f"has a certificate that is not trusted: {why}. For a private authority, set SSL_CERT_FILE"
        case aiohttp.ClientSSLError():
            return f"failed the TLS handshake ({getattr(error.os_error, 'reason', None)}). Check its url's scheme"
        case aiohttp.ClientConnectorDNSError():
            return f"cannot be reached: the host name {error.host} was not found"
        case aiohttp.ClientConnectorError():
            why = os.strerror(error.errno).lower() if error.errno else "the connection failed"
            return f"cannot be reached: {why} at {error.host}:{error.port}"
        case aiohttp.ClientHttpProxyError():
            return f"cannot be reached: the proxy answered HTTP {error.status}"
        case TimeoutError():
            return "cannot be reached: the connection timed out"
        case aiohttp.WSServerHandshakeError():
            return f"did not open a WebSocket (HTTP {error.status}). Check its url and transport"
        case aiohttp.ClientResponseError():
            return "answered with something that is not HTTP"
        case aiohttp.ClientPayloadError():
            return "cut the connection in the middle of its reply"
        case aiohttp.ClientConnectionError() | OSError():
            return "closed the connection before it answered"
    return f"could not be asked ({type(error).__name__})"
