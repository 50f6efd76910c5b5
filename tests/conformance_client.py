"""The "client" that the conformance suite runs: a gateway in front of the suite's server, and a user of that gateway.

The suite gives the server's URL as the last argument. MCPGW_TEST_COMMAND names the gateway.
"""

import json
import os
import shlex
import sys
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

from harness import Home, json_of

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True}
# Scenarios name hosts that a faulty client would visit. Any such visit goes to a closed port here instead.
LOOPBACK_ONLY = {"ALL_PROXY": "http://127.0.0.1:9", "NO_PROXY": "localhost,127.0.0.1"}


def oauth_settings():
    settings = {key: CONTEXT[key] for key in ("client_id", "client_secret", "issuer") if key in CONTEXT}
    if SCENARIO == "auth/basic-cimd":
        settings["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    if "client-credentials" in SCENARIO:
        settings["grant"] = "client_credentials"
    return settings


def elicit(params):
    """A person who logs in at once, and accepts each form as it is offered."""
    if params.get("mode") == "url":
        with suppress(OSError):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(params["url"]).close()
        return {"action": "accept"}
    fields = params["requestedSchema"]["properties"]
    return {"action": "accept", "content": {name: field.get("default", True) for name, field in fields.items()}}


def use(client):
    if SCENARIO.startswith("auth/"):
        for _ in range(2 if "migration" in SCENARIO else 1):
            print(client.invoke("server::test-tool"))
        return
    offered = json_of(client.call("get_server_tools", server="server"))["tools"]
    schemas = {tool["name"]: tool.get("inputSchema", {}) for tool in offered}
    calls = CONTEXT.get("toolCalls") or [
        {"name": name, "arguments": sample(schema)} for name, schema in schemas.items()
    ]
    if SCENARIO == "json-schema-2020-12-preservation":
        focal = schemas.pop("json_schema_2020_12_tool")
        calls = [{"name": name, "arguments": {"schema": focal}} for name in schemas]
    for call in calls:
        print(client.invoke(f"server::{call['name']}", **call["arguments"]))
    for resource in client.result("resources/list")["resources"]:
        print(client.result("resources/read", {"uri": resource["uri"]}))
    for prompt in client.result("prompts/list")["prompts"]:
        print(client.result("prompts/get", {"name": prompt["name"]}))


def sample(schema):
    return {name: SAMPLES.get(schema["properties"][name].get("type"), {}) for name in schema.get("required", [])}


with tempfile.TemporaryDirectory() as folder:
    home = Home(Path(folder), shlex.split(os.environ["MCPGW_TEST_COMMAND"]), os.environ["MCPGW_CACHE"])
    # The cache is shared, and a port may come round again: a header that names this run keeps their listings apart.
    server = {"url": sys.argv[-1], "oauth": oauth_settings(), "headers": {"X-Run": Path(folder).name}}
    home.configure({"server": server})
    capabilities = {"elicitation": {"form": {}, "url": {}}, "roots": {}, "sampling": {}}
    client = home.start(capabilities=capabilities, env=LOOPBACK_ONLY)
    client.answers["elicitation/create"] = elicit
    try:
        use(client)
    finally:
        home.close()
        print(client.stderr, file=sys.stderr)
