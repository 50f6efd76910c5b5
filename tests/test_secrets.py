"""Canaries in every place that can hold a secret come out of none that the gateway writes."""

import json
import sys
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import error_of, json_of

# It prints all that it was given, as servers do when they fail to start.
TELLTALE = (
    "import os, sys; print(sys.argv, {k: v for k, v in os.environ.items() if 'KEY' in k}, file=sys.stderr); exit(1)"
)


class Telltale(BaseHTTPRequestHandler):
    """Answers with the status that the path begins with, and repeats the request."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = f"{self.path} {self.headers['Authorization']} {self.headers['X-Key']}".encode()
        self.send_response(int(self.path[1:4]))
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", self.path)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def address():
    with ThreadingHTTPServer(("127.0.0.1", 0), Telltale) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_no_secret_comes_out(home, address):
    home.env |= {"FROM_OUTSIDE": "canary-variable", "GATEWAY_DEBUG": "true"}
    (home.path / ".env").write_text("FILE_KEY=canary-env-file\n")
    local = {"args": ["--token=canary-flag", "canary-word"], "env_file": ".env"}
    local["env"] = {"KEY": "canary-literal", "OTHER_KEY": "${FROM_OUTSIDE}"}
    headers = {"Authorization": "Bearer canary-bearer", "X-Key": "${FROM_OUTSIDE}"}
    failing = {
        "dies": {"command": [sys.executable, "-c", TELLTALE], **local},
        "absent": {"command": "no-such-program", **local},
        "login": {"url": f"http://user:canary-password@{address}/500"},
        "socket": {"url": f"ws://{address}/403/canary-path?key=canary-query", "headers": headers},
        **{
            f"http{status}": {"url": f"http://{address}/{status}/canary-path?key=canary-query", "headers": headers}
            for status in (200, 307, 401, 404, 500)
        },
    }
    agent = {"allow": {"servers": ["*"], "args": {"mock::limited": {"owner": ["acme"]}}, "resources": {"*": ["*"]}}}
    tools = [{"name": "limited", "inputSchema": {"properties": {"owner": {}}, "required": ["more"]}}]
    mock = home.mock(tools=[*tools, "echo", "fail", "crash", "stderr"], resources=[]) | local
    home.configure(
        {"mock": mock, **failing}, agents={"default": agent}, http={"tokens": {"default": "canary-http-token"}}
    )

    client = home.start()
    said = [client.greeting, client.tools(), client.call("gateway_search", query="echo")]
    client.invoke("mock::echo", message="canary-argument")
    client.request("resources/read", {"uri": "mcpgw://mock/db://user:canary-login@host/table?key=canary-uri"})
    client.invoke("mock::stderr", say="canary-literal canary-flag")
    failures = [
        client.invoke("mock::limited", owner=owner, note="canary-argument") for owner in ("acme", "canary-denied")
    ]
    failures += [client.call("gateway_invoke", id="mock::echo", args='{"a": canary-argument}')]
    failures += [client.invoke("mock::fail", message="bad key canary-literal", data={"key": "canary-variable"})]
    failures += [client.invoke("mock::crash", say="canary-env-file")]
    failures += [client.invoke(f"{server}::any", secret="canary-argument") for server in failing]
    said += map(error_of, failures)
    job = json_of(client.call("gateway_invoke_async", id="dies::any", args={"secret": "canary-argument"}))
    said += [client.call("gateway_invoke_status", jobId=job["jobId"], waitMs=20_000)]
    said += [json_of(client.call("get_gateway_status")), json_of(client.call("list_servers", include_metadata=True))]
    client.close()
    assert "'KEY': '***'" in error_of(failures[5])["message"]  # the server's words did get through
    for words in (
        "check --connect --json",
        "explain default --all",
        "explain default dies::any",
        "render-agents-md --format claude-subagent --agent default",
        "client-config gemini",
        "client-config claude-desktop",
        "audit",
    ):
        done = home.run(*words.split())
        assert done.stdout, done.stderr
        said += [done.stdout, done.stderr]
    for text in [*map(json.dumps, said), *client.stderr.splitlines(), *map(json.dumps, home.audit())]:
        assert "canary" not in text
        assert b64encode(b"user:canary-password").decode() not in text


@pytest.mark.parametrize("password", ["canary/of-mine", "canary#of-mine", "12?canary-of-mine", "a@b/canary-of-mine"])
def test_a_password_that_was_not_percent_encoded_is_masked(home, password):
    server = home.mock() | {"env": {"DATABASE": f"postgres://app:{password}@db.internal:5432/shop"}}
    home.configure({"mock": server})
    message = error_of(home.start().invoke("mock::crash", say=f"wrong password {password}"))["message"]
    assert message.endswith("wrong password ***")
