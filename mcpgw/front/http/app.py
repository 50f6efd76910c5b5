"""The ASGI app: routes, and which era serves a request."""

from collections.abc import Mapping
from typing import Any, cast

from mcpgw.front.http import request
from mcpgw.front.http.access import Access, Holder
from mcpgw.front.http.response import Receive, Refusal, Response, Send
from mcpgw.front.http.sessions import Lasting, Sessions, Stateless, cut_off, unsupported
from mcpgw.front.service import Service
from mcpgw.protocol import eras, headers, wire
from mcpgw.protocol.errors import GatewayError

ENDPOINTS = {name: f"/{name}" for name in ("mcp", "health", "ready", "metrics")}
REVOKED = "this token is no longer valid"
_PROBES = ("/health", "/ready")  # they tell nothing, and a balancer asks for them by any address


class App:
    def __init__(self, service: Service, access: Access) -> None:
        self.service, self.gateway, self.access = service, service.gateway, access
        self.sessions = Sessions()
        self.responses: dict[Response, Lasting | Stateless] = {}  # those under way
        self.listed = False  # servers that had no cached listing have had their time to give one
        self.gateway.watchers.add(self._follow_plan)

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        response = Response(receive, send)
        try:
            await self._route(scope["method"], scope["path"].removesuffix("/"), request.headers_of(scope), response)
        except Refusal as refusal:
            response.headers += refusal.headers
            await response.whole(refusal.status, refusal.body)

    def tick(self, now: float) -> None:
        self.sessions.expire(now, self.access.http.session_idle_ms / 1000)
        for response in self.responses:
            response.keep_alive(now)

    async def _route(self, method: str, path: str, sent: dict[str, str], response: Response) -> None:
        self._follow_plan()
        if path not in _PROBES:
            self.access.check_host(sent.get("host", ""))
        if "origin" in sent and self.access.check_origin(sent["origin"]):
            response.headers += _cors(method, sent)
            if method == "OPTIONS":
                return await response.whole(200)
        if path == "/mcp":
            return await self._mcp(method, self.access.holder(sent.get("authorization", "")), sent, response)
        if path and path not in ENDPOINTS.values():
            raise Refusal(404, "there is nothing here; MCP is served at /mcp")
        if method not in ("GET", "HEAD"):
            raise Refusal(405, "this takes only GET; MCP is served at /mcp", allow="GET, HEAD")
        if path == "/metrics":
            reader = self.access.metrics_reader(sent.get("authorization", ""))
            from mcpgw.front.http import prometheus

            return await response.whole(200, *prometheus.exposition(self, reader))
        if not path:
            return await response.whole(200, wire.encode(eras.IMPLEMENTATION | {"endpoints": ENDPOINTS}))
        status = self._readiness() if path == "/ready" else "ok"
        return await response.whole(200 if status == "ok" else 503, wire.encode({"status": status}))

    async def _mcp(self, method: str, holder: Holder, sent: dict[str, str], response: Response) -> None:
        version, id = sent.get(headers.VERSION, eras.LEGACY[0]), sent.get(headers.SESSION)
        if id is None and version not in eras.LEGACY:
            version = eras.MODERN  # an unknown one is refused once the request is read, so that the error has its id
        elif version not in eras.SUPPORTED:
            raise Refusal(400, unsupported(version))
        if method == "POST":
            request.require_accept(sent, "application/json", "text/event-stream")
            body = await request.body(sent, response.receive, self.gateway.plan.limits.message_mb)
            self._follow_plan()  # a body may take long enough for a reload
            if not self.access.admits(holder):
                raise Refusal(401, REVOKED, www_authenticate="Bearer")
            if version == eras.MODERN:
                return await self._post_alone(Stateless(self.service, holder, response, sent), body, response)
            return await self._post_in_session(holder, id, body, response)
        if method not in ("GET", "DELETE") or id is None or version == eras.MODERN:
            raise Refusal(405, f"use POST; GET and DELETE need an {headers.SESSION} header", allow="POST")
        session = self.sessions.find(holder, id)
        if method == "DELETE":
            self.sessions.end(session)
            return await response.whole(200)
        request.require_accept(sent, "text/event-stream")
        session.listen(response)
        return await self._deliver(response, session)

    async def _post_alone(self, session: Stateless, body: bytes, response: Response) -> None:
        try:
            await (self._deliver(response, session) if session.peer.receive(body) else response.whole(202))
        finally:
            session.close()  # in this era, hanging up cancels

    async def _post_in_session(self, holder: Holder, id: str | None, body: bytes, response: Response) -> None:
        session = Lasting(self.service, holder) if id is None else self.sessions.find(holder, id)
        answered = session.post(body, response)
        if id is None and session.caller.version:
            self.sessions.add(session, self.access.http.max_sessions)
            response.headers.append((headers.SESSION.encode(), session.id.encode()))
        elif id is None and not answered:
            raise Refusal(400, f"the {headers.SESSION} header is missing")
        await (self._deliver(response, session) if answered else response.whole(202))

    async def _deliver(self, response: Response, session: Lasting | Stateless) -> None:
        self.responses[response] = session
        try:
            await response.deliver(watch=isinstance(session, Stateless))
        finally:
            del self.responses[response]

    def _readiness(self) -> str:
        if self.gateway.audit.failure and self.gateway.plan.audit.path:
            try:
                self.gateway.audit.check()
            except GatewayError:
                return "the audit log cannot be written"
        return "ok" if self.listed else "starting"

    def _follow_plan(self) -> None:
        """What a removed token has open ends with it: sessions, streams and calls."""
        if self.access.http is not self.gateway.plan.http:
            self.access.apply(self.gateway.plan.http)
            for lasting in self.sessions:
                if not self.access.admits(lasting.holder):
                    self.sessions.end(lasting)
            for session in self.responses.values():
                if not self.access.admits(session.holder):
                    cut_off(session, REVOKED)
            for parked in list(self.service.lot.values()):
                if not self.access.admits(cast(Stateless, parked.session).holder):
                    parked.abandon()


def _cors(method: str, sent: dict[str, str]) -> list[tuple[bytes, bytes]]:
    granted = {"allow-origin": sent["origin"], "expose-headers": f"{headers.SESSION}, www-authenticate"}
    if method == "OPTIONS":
        asked = sent.get("access-control-request-headers", "")
        granted |= {"allow-methods": "GET, POST, DELETE", "allow-headers": asked, "max-age": "600"}
    named = [(f"access-control-{name}".encode(), value.encode("latin-1")) for name, value in granted.items()]
    return [*named, (b"vary", b"origin")]
