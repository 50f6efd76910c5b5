"""The two eras over HTTP: an older client's session, which lasts, and a modern request, which stands alone."""

import os
from collections import defaultdict
from collections.abc import Iterator
from time import monotonic

from msgspec import Raw

from mcpgw.core.view import View
from mcpgw.front.exchange import Exchange
from mcpgw.front.http.access import Holder
from mcpgw.front.http.response import Refusal, Response
from mcpgw.front.service import Service
from mcpgw.front.session import GONE, Params, Session
from mcpgw.protocol import eras, headers, wire
from mcpgw.protocol.errors import (
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    UNSUPPORTED_VERSION,
    RpcError,
)
from mcpgw.protocol.peer import Request
from mcpgw.protocol.wire import Outgoing
from mcpgw.surfaces import names, tools

HELD = 256  # distinct notifications that wait for a session's GET
_MODERN_STATUSES = {HEADER_MISMATCH: 400, MISSING_CAPABILITY: 400, UNSUPPORTED_VERSION: 400, METHOD_NOT_FOUND: 404}


class Stateless(Session):
    """One modern request. It is a client of its own, so no other can be given a question that it caused."""

    openers = ()
    how_to_open = f"params._meta needs {eras.VERSION}"

    def __init__(self, service: Service, holder: Holder, response: Response, sent: dict[str, str]) -> None:
        super().__init__(service, response, holder.agent)
        self.holder, self._response, self._sent = holder, response, sent

    def on_request(self, request: Request) -> None:
        if request.channel is not self._response:
            raise RpcError(INVALID_REQUEST, f"revision {eras.MODERN} has no batches")
        try:
            super().on_request(request)
        except RpcError as error:  # a revision that we do not know need not have the params that we expect
            version = self._sent[headers.VERSION]
            raise (unsupported(version) if version != eras.MODERN and error.code == INVALID_PARAMS else error) from None

    def read_meta(self, exchange: Exchange, params: Params, meta: dict[str, Raw]) -> None:
        if eras.VERSION not in meta:
            raise RpcError(INVALID_PARAMS, self.how_to_open)
        if wire.plain(meta[eras.VERSION]) != self._sent[headers.VERSION]:
            raise _other_version()
        super().read_meta(exchange, params, meta)
        request, mirrored = exchange.request, None
        if request.method == "tools/call" and params.name not in tools.OWN_NAMES:
            view = self.gateway.view(self.holder.agent)
            if target := view.memo(names.table, "tools", tools.OWN_NAMES).get(params.name or ""):
                mirrored = view.memo(_mirrored, *target)
        headers.check(self._sent, request.method, wire.members(request.params), mirrored)
        self._response.statuses = _MODERN_STATUSES


class Lasting(Session):
    """An older client's session. It is also the `Channel` of its GET stream, for all that no request caused."""

    openers = ("initialize",)
    how_to_open = f"send initialize first, and from then on the {headers.SESSION} header of its answer"

    def __init__(self, service: Service, holder: Holder) -> None:
        super().__init__(service, self, holder.agent)
        self.holder, self.id = holder, os.urandom(16).hex()
        self.used_at = monotonic()
        self._post: Response | None = None  # the one being read
        self._stream: Response | None = None
        self._held: list[Outgoing | list[Outgoing]] = []

    @property
    def busy(self) -> bool:
        return bool(self.peer.owed or (self._stream and not self._stream.ended))

    def post(self, body: bytes, response: Response) -> bool:
        self._post = response
        try:
            return self.peer.receive(body, response)
        finally:
            self._post = None

    def listen(self, stream: Response) -> None:
        """A new stream takes the place of the last, which may be dead without our knowing."""
        self.skip()
        self._stream, held, self._held = stream, self._held, []
        stream.comment()
        for message in held:
            stream.send(message)

    def send(self, message: Outgoing | list[Outgoing]) -> None:
        if self._stream and not self._stream.ended:
            self._stream.send(message)
        elif len(self._held) < HELD and message not in self._held:
            self._held.append(message)

    def skip(self) -> None:
        if self._stream:
            self._stream.skip()

    def on_request(self, request: Request) -> None:
        if self._post and (self.caller.version or request.method in self.openers):
            self._post.statuses = {HEADER_MISMATCH: 400}
        super().on_request(request)

    def read_meta(self, exchange: Exchange, params: Params, meta: dict[str, Raw]) -> None:
        if eras.VERSION in meta:  # a session must be no way round the check of a modern request's headers
            raise _other_version()
        super().read_meta(exchange, params, meta)

    def drop_unheard_questions(self) -> None:
        """A call runs on when its client hangs up. But it must not wait for answers, with its clock stopped."""
        for request in list(self.peer.owed.values()):
            if isinstance(request.channel, Response) and request.channel.ended:
                for id in request.channel.questions:
                    self.peer.fail(id, GONE)

    def end_streams(self) -> None:
        self.skip()

    def close(self) -> None:
        super().close()
        self.skip()


class Sessions:
    """By token, so that an id is of no use without the token that it was given to. The least recently used is first."""

    def __init__(self) -> None:
        self._held: defaultdict[Holder, dict[str, Lasting]] = defaultdict(dict)

    def __iter__(self) -> Iterator[Lasting]:
        return iter([session for held in self._held.values() for session in held.values()])

    def find(self, holder: Holder, id: str) -> Lasting:
        held = self._held[holder]
        if id not in held:
            raise Refusal(404, "this session has ended, or is another replica's; send initialize again")
        session = held[id] = held.pop(id)
        session.used_at = monotonic()
        return session

    def add(self, session: Lasting, limit: int) -> None:
        """Many clients never end their sessions, so an idle one makes room. Its client can open another."""
        held = self._held[session.holder]
        while len(held) >= limit:
            if not (idle := next((other for other in held.values() if not other.busy), None)):
                session.close()
                raise Refusal(429, f"this token has {limit} sessions in use (http.max_sessions)", retry_after="5")
            self.end(idle)
        held[session.id] = session

    def end(self, session: Lasting) -> None:
        del self._held[session.holder][session.id]
        cut_off(session, "the session has ended")

    def expire(self, now: float, idle_seconds: float) -> None:
        for session in self:
            if session.busy:
                session.used_at = now
                session.drop_unheard_questions()
            elif session.used_at + idle_seconds < now:
                self.end(session)


def cut_off(session: Session, why: str) -> None:
    """Cancel a session's calls, and tell its client, which would otherwise go on waiting."""
    for request in list(session.peer.owed.values()):
        cancel = request.on_cancel
        request.fail(RpcError(INTERNAL_ERROR, why))
        if cancel:
            cancel()
    session.close()


def unsupported(version: str) -> RpcError:
    data = {"supported": eras.SUPPORTED, "requested": version}
    return RpcError(UNSUPPORTED_VERSION, f"unsupported {headers.VERSION}; use one of {', '.join(eras.SUPPORTED)}", data)


def _other_version() -> RpcError:
    return RpcError(HEADER_MISMATCH, f"the {headers.VERSION} header must name the version in params._meta")


def _mirrored(view: View, server: str, name: str) -> headers.Mirrored | None:
    tool = view.tools(server).get(name)
    try:
        return headers.mirrored(wire.plain(tool.definition).get("inputSchema")) if tool and not tool.flaw else None
    except ValueError:  # a client drops such a tool, so it expects no headers for it
        return None
