"""Driving the gateway over HTTP, with a client that shares no code with it."""

import base64
import http.client
import json
import re
import signal
import socket
import subprocess
import threading
from contextlib import closing, suppress
from typing import NamedTuple

from harness import LEGACY, MODERN, PATIENCE, Client, eventually

TOKEN = "the-owners-token-0123456789"
POSTING = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


def token_of(agent):
    return f"token-of-{agent}-0123456789"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def connect(home, front, era, agent, servers, capabilities=None, **sections):
    """Write the config, and give a client that is pinned to `agent` on that front."""
    home.configure(servers, **sections, http={"tokens": {agent: token_of(agent)}})
    if front == "stdio":
        return home.start("--agent", agent, era=era, capabilities=capabilities)
    return HttpGateway(home).client(era, capabilities, token_of(agent))


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def refusal(self):
        return self.status, self.json["error"]["code"]


class Endpoint:
    """An address on loopback that speaks MCP: a gateway, or a proxy in front of some."""

    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}/mcp"
        self.clients = []

    def open(self, method, path="/mcp", body=None, headers=None, token=TOKEN):
        """Send a request, and give the connection. A header whose value is None is left out."""
        headers = {
            "Authorization": token and f"Bearer {token}",
            **(POSTING if method == "POST" else {}),
            **(headers or {}),
        }
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=2 * PATIENCE)
        body = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection.request(method, path, body, {name: value for name, value in headers.items() if value is not None})
        return connection

    def fetch(self, *request, **more):
        with closing(self.open(*request, **more)) as connection:
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def client(self, era=LEGACY, capabilities=None, token=TOKEN, listen=True):
        """A client that has shaken hands. An older one also opens its GET stream, unless told not to."""
        self.clients.append(client := HttpClient(self, era, capabilities, token))
        if era != MODERN:
            client.initialize()
            if listen:
                client.listen()
        return client

    def close(self):
        for client in self.clients:
            client.hang_up()


class HttpGateway(Endpoint):
    """`mcpgw --http` on a free port. It is stopped with `home`."""

    def __init__(self, home, *options, env=None):
        if not home.config.exists():
            home.configure()
        self._log = home.path / f"stderr{len(home.clients)}.log"
        env = {
            name: value
            for name, value in (home.env | {"MCPGW_TOKEN": TOKEN} | (env or {})).items()
            if value is not None
        }
        with self._log.open("wb") as stderr:
            argv = [*home.argv, str(home.config), "--http", "0", *options]
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=stderr, env=env, cwd=home.path)
        super().__init__(0)
        home.clients.append(self)
        eventually(lambda: "serving http" in self.stderr or self.process.poll() is not None)
        serving = re.search(r"serving http://127.0.0.1:(\d+)/mcp", self.stderr)
        assert serving, self.stderr
        super().__init__(int(serving[1]))

    @property
    def stderr(self):
        return self._log.read_text(errors="replace")

    def close(self):
        """Gives the exit code. The second signal says not to wait for calls."""
        super().close()
        try:
            for seconds in (0.5, PATIENCE):
                self.process.send_signal(signal.SIGTERM)
                with suppress(subprocess.TimeoutExpired):
                    return self.process.wait(seconds)
            raise AssertionError("the gateway did not stop")
        finally:
            self.process.kill()


class HttpClient(Client):
    """Each message is a POST on a connection of its own. `statuses` has the HTTP status of each request, by id."""

    def __init__(self, endpoint, era, capabilities, token):
        super().__init__(era, capabilities)
        self.endpoint, self.token, self.session = endpoint, token, None
        self.statuses, self._streams = {}, {}

    def headers(self, message=None):
        if self.era != MODERN:
            return {"Mcp-Session-Id": self.session, "MCP-Protocol-Version": self.session and self.era}
        name = message["params"].get("name", message["params"].get("uri"))
        if isinstance(name, str) and not (name.isascii() and name.isprintable()):
            name = f"=?base64?{base64.b64encode(name.encode()).decode()}?="
        return {"MCP-Protocol-Version": MODERN, "Mcp-Method": message["method"], "Mcp-Name": name}

    def send(self, message):
        if self.era == MODERN and message["method"] == "notifications/cancelled":
            return self.hang_up(message["params"]["requestId"])
        request = {"body": message, "headers": self.headers(message), "token": self.token}
        if "id" in message and "method" in message:
            return self._follow(message["id"], self.endpoint.open("POST", **request))
        assert self.endpoint.fetch("POST", **request).status == 202
        return None

    def listen(self):
        self.statuses.pop("GET", None)
        self._follow("GET", self.endpoint.open("GET", headers=self.headers(), token=self.token))
        assert eventually(lambda: self.statuses.get("GET")) == 200

    def hang_up(self, id=None):
        """Close one request's connection, or all."""
        for key, (sock, _) in list(self._streams.items()):
            if id in (None, key):
                with suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)

    def ended(self, id):
        return not self._streams[id][1].is_alive()

    def _follow(self, id, connection):
        thread = threading.Thread(target=self._read, args=(id, connection), daemon=True)
        self._streams[id] = connection.sock, thread
        thread.start()

    def _read(self, id, connection):
        with closing(connection), suppress(OSError, http.client.HTTPException):
            response = connection.getresponse()
            self.session = response.getheader("Mcp-Session-Id", self.session)
            self.statuses[id] = response.status
            if response.getheader("Content-Type") == "text/event-stream":
                for line in response:
                    if line.startswith(b"data:"):
                        self.receive(line[5:])
            else:  # a refusal by HTTP has no id
                body = response.read()
                self._inbox(id).put({**json.loads(body), "line": body})
