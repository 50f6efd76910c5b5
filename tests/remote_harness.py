"""Remote servers on loopback: real ones in processes of their own, and a mock with an OAuth issuer in this one."""

import base64
import hashlib
import itertools
import json
import os
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from harness import LEGACY, MODERN, eventually
from http_harness import free_port

# Node programs that listen on every interface are kept to loopback.
_LOOPBACK = """import {Server} from 'node:net'; const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  const done = rest.filter(item => typeof item == 'function');
  return listen.call(this, {port: Number(port), host: '127.0.0.1', exclusive: true}, ...done);
};
import dns from 'node:dns'; const lookup = dns.lookup; // listening must stay synchronous, as it is without a host
dns.lookup = (host, options, done) => host == '127.0.0.1' && options?.all
  ? done(null, [{address: host, family: 4}]) : lookup(host, options, done);"""


def on_loopback(node_command):
    return [node_command[0], "--import", "data:text/javascript," + quote(_LOOPBACK), *node_command[1:]]


def _listeners(port):
    """The addresses on which a port is open, where Linux tells."""
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    return {row[1][:-5] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "0A"}


@contextmanager
def serving(argv, port=None):
    """Run a server that reads PORT, and give that port."""
    port = port or free_port()
    process = subprocess.Popen(argv, env={**os.environ, "PORT": str(port)}, stdin=subprocess.DEVNULL)

    def listens():
        assert process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        eventually(listens, 90)
        assert _listeners(port) <= {"0100007F"}  # 127.0.0.1
        yield port
    finally:
        process.kill()
        process.wait()


class _Stay(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


def visit(url):
    """Be the browser of a person who agrees to everything."""
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()


def redirect_of(url):
    """Where a browser on another machine would be left."""
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({}), _Stay).open(url)
    except urllib.error.HTTPError as redirect:
        return redirect.headers["location"]


class Visit(BaseHTTPRequestHandler):
    """One request to a `Web`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.message = json.loads(self.body) if self.body.startswith(b"{") else {}
        self.rpc = self.message.get("method")
        with suppress(ConnectionError):
            self.server.on_visit(self)

    do_GET = do_POST = do_DELETE = do_CONNECT = serve

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", kind="application/json", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.head(status, content_type=kind, **{"content_length": len(body), **headers})
        self.wfile.write(body)

    def head(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def stream(self, *chunks, end=True):
        """Begin an event stream. Without `end`, it is cut."""
        self.head(200, content_type="text/event-stream", transfer_encoding="chunked")
        for chunk in [*chunks, b""] if end else chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.close_connection = not end

    def websocket(self, result):
        """Take the upgrade, and answer each request with `result`. Frames are whole, and below 64 kB."""
        key = self.headers["sec-websocket-key"].encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key).digest()).decode()
        self.head(101, upgrade="websocket", connection="upgrade", sec_websocket_accept=accept)
        self.close_connection = True
        while (head := self.rfile.read(2)).startswith(b"\x81"):
            size = int.from_bytes(self.rfile.read(2)) if head[1] == 0xFE else head[1] & 0x7F
            mask = itertools.cycle(self.rfile.read(4))
            self.message = json.loads(bytes(byte ^ next(mask) for byte in self.rfile.read(size)))
            if "id" in self.message:
                reply = self.reply(result).ljust(126)
                self.wfile.write(b"\x81\x7e" + len(reply).to_bytes(2) + reply)

    def reply(self, result):
        return json.dumps({"jsonrpc": "2.0", "id": self.message["id"], "result": result}).encode()

    def refuse(self, status, code, message="no"):
        self.answer(
            status, {"jsonrpc": "2.0", "id": self.message.get("id"), "error": {"code": code, "message": message}}
        )


class Web(ThreadingHTTPServer):
    """A Streamable HTTP server. A function in `on`, by JSON-RPC method or HTTP verb or "*", takes such visits over."""

    request_queue_size = 512

    def __init__(self, era="legacy", tls=None):
        super().__init__(("127.0.0.1", 0), Visit)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.origin = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.url = self.origin + "/mcp"
        self.modern = era == "modern"
        self.tools = [{"name": "echo", "inputSchema": {"type": "object"}}]
        self.on, self.visits, self.sessions = {}, [], set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def seen(self, what):
        """The visits with that JSON-RPC method, verb or path."""
        return [visit for visit in self.visits if what in (visit["rpc"], visit["verb"], visit["path"])]

    def on_visit(self, visit):
        headers = {name.lower(): value for name, value in visit.headers.items()}
        path, _, query = visit.path.partition("?")
        noted = {"verb": visit.command, "path": path, "query": query, "rpc": visit.rpc, "headers": headers}
        self.visits.append(noted | {"body": visit.body, "port": visit.client_address[1]})
        (self.on.get(visit.rpc) or self.on.get(visit.command) or self.on.get("*") or self.speak)(visit)

    def speak(self, visit, text=None):
        capabilities = {"capabilities": {"tools": {}}}
        if visit.headers["upgrade"]:
            content = [{"type": "text", "text": text or "over a WebSocket"}]
            visit.websocket({**capabilities, "tools": self.tools, "content": content})
        elif visit.command != "POST":
            visit.answer(405)
        elif visit.rpc == "server/discover" and self.modern:
            visit.answer(200, visit.reply({"supportedVersions": [MODERN], **capabilities}))
        elif visit.rpc == "initialize" and not self.modern:
            self.sessions.add(session := os.urandom(8).hex())
            visit.answer(200, visit.reply({"protocolVersion": LEGACY, **capabilities}), mcp_session_id=session)
        elif not self.modern and visit.headers["mcp-session-id"] not in self.sessions:
            visit.refuse(404 if "mcp-session-id" in visit.headers else 400, -32600, "Session not found")
        elif "id" not in visit.message:
            visit.answer(202)
        elif visit.rpc == "tools/list":
            visit.answer(200, visit.reply({"tools": self.tools}))
        elif visit.rpc == "tools/call":
            text = text or visit.message["params"]["arguments"].get("message", "")
            visit.answer(200, visit.reply({"content": [{"type": "text", "text": text}]}))
        else:
            visit.refuse(404 if self.modern else 200, -32601)


class Protected(Web):
    """A server and its strict issuer: exact redirects, PKCE, and refresh tokens that work once. Tools name the user."""

    def __init__(self, era="legacy"):
        super().__init__(era)
        self.user, self.lifetime, self.delay = "alice", 3600, 0
        self.registers = self.rotates = True
        self.needs = set()  # the scopes of a call
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self._numbers = itertools.count(1)

    def grants(self, kind):
        return [visit for visit in self.seen("/odd/place/token") if f"grant_type={kind}".encode() in visit["body"]]

    def speak(self, visit):
        url = urlsplit(visit.path)
        form = dict(parse_qsl(url.query or visit.body.decode()))
        match url.path:
            case "/.well-known/oauth-protected-resource/mcp":
                visit.answer(200, {"resource": self.url, "authorization_servers": [self.origin]})
            case "/.well-known/oauth-authorization-server":
                visit.answer(200, self._metadata())
            case "/register":
                self.clients[id := f"client-{next(self._numbers)}"] = visit.message
                visit.answer(201, {**visit.message, "client_id": id, "token_endpoint_auth_method": "none"})
            case "/authorize" if form["redirect_uri"] in self.clients[form["client_id"]]["redirect_uris"]:
                self.codes[code := f"code-{next(self._numbers)}"] = form | {"user": self.user}
                visit.answer(
                    302, location=form["redirect_uri"] + "?" + urlencode({"code": code, "state": form["state"]})
                )
            case "/odd/place/token":
                self._issue(visit, form)
            case "/revoke":
                self.refresh.pop(form["token"], None)
                visit.answer(200, {})
            case "/mcp":
                self._guard(visit)
            case _:
                visit.answer(404)

    def _metadata(self):
        paths = {"authorization": "authorize", "token": "odd/place/token", "revocation": "revoke"}
        paths |= {"registration": "register"} if self.registers else {}
        return {
            "issuer": self.origin,
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none", "client_secret_post"],
            **{f"{name}_endpoint": f"{self.origin}/{path}" for name, path in paths.items()},
        }

    def _issue(self, visit, form):
        time.sleep(self.delay)
        kind, grant = form["grant_type"], None
        if self.clients.get(form.get("client_id"), {"secret": "unknown"}).get("secret") != form.get("client_secret"):
            return visit.answer(401, {"error": "invalid_client"})
        if kind == "authorization_code":
            grant = self.codes.pop(form["code"])
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
            grant = grant if proof.rstrip("=") == grant["code_challenge"] else None
        elif kind == "refresh_token":
            grant = (self.refresh.pop if self.rotates else self.refresh.get)(form["refresh_token"], None)
        elif kind == "client_credentials":
            grant = form | {"user": form["client_id"]}
        if not grant:
            return visit.answer(400, {"error": "invalid_grant"})
        number = next(self._numbers)
        tokens = {"access_token": f"access-token-{number}", "token_type": "Bearer", "expires_in": self.lifetime}
        self.access[tokens["access_token"]] = grant | {"until": time.time() + self.lifetime}
        if kind == "authorization_code" or (kind == "refresh_token" and self.rotates):
            self.refresh[tokens.setdefault("refresh_token", f"refresh-token-{number}")] = grant
        return visit.answer(200, tokens)

    def _guard(self, visit):
        grant = self.access.get(visit.headers.get("authorization", "").removeprefix("Bearer "))
        where = f'resource_metadata="{self.origin}/.well-known/oauth-protected-resource/mcp"'
        if not grant or grant["until"] < time.time():
            visit.answer(401, www_authenticate=f"Bearer {where}")
        elif visit.rpc == "tools/call" and not self.needs <= set(grant.get("scope", "").split()):
            lacking = f'error="insufficient_scope", scope="{" ".join(self.needs)}"'
            visit.answer(403, www_authenticate=f"Bearer {lacking}, {where}")
        else:
            super().speak(visit, grant["user"])
