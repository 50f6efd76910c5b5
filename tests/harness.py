"""Driving the built gateway as a user and a client would. The client here shares no code with the gateway."""

import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MODERN, LEGACY = "2026-07-28", "2025-11-25"
META = "io.modelcontextprotocol/"
PATIENCE = 30  # seconds; only a failing test waits this long


def eventually(check, seconds=PATIENCE):
    """The first true value of `check()`."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return value


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def text_of(result):
    assert not result.get("isError"), result
    return result["content"][0]["text"]


def json_of(result):
    return json.loads(text_of(result))


def error_of(result):
    assert result.get("isError"), result
    return json.loads(result["content"][0]["text"])["error"]


class Home:
    """One user's machine: a config, private folders, and the gateways started there."""

    def __init__(self, path, argv, cache):
        self.path, self.argv = path, argv
        self.config = path / "config.json"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(path), "MCPGW_STATE": str(path / "state")}
        self.env["MCPGW_CACHE"] = str(cache)  # shared, so that the wheels are unpacked once
        self.clients = []

    def mock(self, name="mock", **options):
        """A server entry for `mock_server.py`. What it receives shows in `journal(name)`."""
        options = {"journal": str(self.path / f"{name}.journal"), **options}
        return {"command": [sys.executable, "-IS", str(ROOT / "tests/mock_server.py"), json.dumps(options)]}

    def journal(self, name="mock", method=None):
        path = self.path / f"{name}.journal"
        events = [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
        return [event for event in events if method in (None, event.get("method"))]

    def audit(self):
        return [json.loads(line) for line in (self.path / "state/audit.jsonl").read_text().splitlines()]

    def configure(self, servers=None, **sections):
        """Write the config, by rename. The default is one mock server, named mock."""
        draft = self.path / "draft"
        draft.write_text(json.dumps({"servers": {"mock": self.mock()} if servers is None else servers, **sections}))
        draft.replace(self.config)

    def run(self, *words, env=None, input=None, config=True):
        """Run a command to its end."""
        argv = [*self.argv, *map(str, words), *(["-c", str(self.config)] if config else [])]
        env = self.env | (env or {})
        return subprocess.run(
            argv, env=env, cwd=self.path, input=input or "", capture_output=True, encoding="utf-8", timeout=120
        )

    def start(self, *options, era=LEGACY, capabilities=None, env=None, config=None):
        """A gateway on stdio, and a client that has shaken hands with it (unless `era` is None)."""
        if not (config or self.config.exists()):
            self.configure()
        return self.start_command([*self.argv, str(config or self.config), *options], era, capabilities, env)

    def start_command(self, argv, era=LEGACY, capabilities=None, env=None, cwd=None):
        log = self.path / f"stderr{len(self.clients)}.log"
        with log.open("wb") as stderr:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=self.env | (env or {}),
                cwd=cwd or self.path,
            )
        self.clients.append(client := StdioClient(process, log, era, capabilities))
        if era not in (None, MODERN):
            client.initialize()
        return client

    def close(self):
        for client in self.clients:
            client.close()
        for client in self.clients:
            assert "Traceback" not in client.stderr, client.stderr


class Client:
    """Subclasses supply `send(message)`, and give each message that arrives to `receive(line)`."""

    def __init__(self, era, capabilities):
        self.era, self.capabilities = era, capabilities or {}
        self.ids = itertools.count(1)
        self.notifications, self.questions = [], []
        self.answers = {}  # by method: the result to give a server's question, or a function of its params
        self._replies = {}

    def initialize(self):
        hello = {"protocolVersion": self.era, "capabilities": self.capabilities}
        self.greeting = self.result("initialize", {**hello, "clientInfo": {"name": "test", "version": "1"}})
        self.notify("notifications/initialized")

    def receive(self, line):
        message = json.loads(line)
        if isinstance(message, list):
            self._inbox("batch").put({"replies": message})
        elif "method" not in message:
            self._inbox(message.get("id")).put({**message, "line": line})
        elif "id" not in message:
            self.notifications.append(message)
        else:
            threading.Thread(target=self._answer, args=(message,), daemon=True).start()

    def notify(self, method, params=None):
        self.send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def begin(self, method, params=None, meta=None):
        """Send a request, and give its id."""
        if self.era == MODERN:
            meta = {META + "protocolVersion": MODERN, META + "clientCapabilities": self.capabilities, **(meta or {})}
        id = next(self.ids)
        params = {**(params or {}), **({"_meta": meta} if meta else {})}
        self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        return id

    def reply(self, id, seconds=PATIENCE):
        """The reply to a request, with its bytes under "line"."""
        return self._inbox(id).get(timeout=seconds)

    def answered(self, id):
        return not self._inbox(id).empty()

    def request(self, method, params=None, meta=None):
        return self.reply(self.begin(method, params, meta))

    def result(self, method, params=None, meta=None):
        """A request's result. In the modern era, questions are answered and the request is retried."""
        reply = self.request(method, params, meta)
        assert "result" in reply, reply
        result = reply["result"]
        if result.get("resultType") != "input_required":
            return result
        responses = {key: self._response(question) for key, question in result["inputRequests"].items()}
        return self.result(
            method, {**params, "inputResponses": responses, "requestState": result["requestState"]}, meta
        )

    def call(self, tool, /, **arguments):
        return self.result("tools/call", {"name": tool, "arguments": arguments})

    def invoke(self, id, /, **args):
        return self.call("gateway_invoke", id=id, args=args)

    def begin_invoke(self, id, /, meta=None, **args):
        return self.begin("tools/call", {"name": "gateway_invoke", "arguments": {"id": id, "args": args}}, meta)

    def search(self, query, **more):
        return [hit["id"] for hit in json_of(self.call("gateway_search", query=query, **more))["results"]]

    def tools(self):
        return {tool["name"]: tool for tool in self.result("tools/list")["tools"]}

    def heard(self, method):
        return [message.get("params") for message in self.notifications if message["method"] == method]

    def _inbox(self, id):
        return self._replies.setdefault(id, queue.SimpleQueue())

    def _response(self, question):
        self.questions.append(question)
        answer = self.answers[question["method"]]
        return answer(question.get("params")) if callable(answer) else answer

    def _answer(self, question):
        self.send({"jsonrpc": "2.0", "id": question["id"], "result": self._response(question)})


class StdioClient(Client):
    def __init__(self, process, log, era, capabilities):
        super().__init__(era, capabilities)
        self.process, self._log, self._lock = process, log, threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.receive(line)

    @property
    def stderr(self):
        return self._log.read_text(errors="replace")

    def send(self, message):
        self.write(json.dumps(message).encode() + b"\n")

    def write(self, data):
        with self._lock:
            self.process.stdin.write(data)
            self.process.stdin.flush()

    def close(self):
        """End the input, as a client that quits does. Gives the exit code."""
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self._reader.join(PATIENCE)
            self.process.stdout.close()
