"""The official suite's server scenarios, through the gateway to `conformance_server.py`."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from harness import LEGACY, MODERN, ROOT
from http_harness import HttpGateway
from provision import node_environment, npm_client, typescript_sdks

# Not required yet, but they are about this front.
ALSO = {
    LEGACY: ["server-session-lifecycle"],
    MODERN: ["http-header-validation", "http-custom-header-server-validation"],
}


@pytest.mark.parametrize(
    ("revision", "server_era", "count"), [(LEGACY, "legacy", 30), (LEGACY, "modern", 30), (MODERN, "modern", 37)]
)
def test_every_required_scenario_passes(home, revision, server_era, count):
    command = [sys.executable, str(ROOT / "tests/conformance_server.py"), server_era]
    home.configure({"fixture": {"command": command, "prefix": False}}, surface="direct")
    gateway = HttpGateway(home, "--no-auth")
    gateway.client().call("gateway_invoke", id="fixture::test_simple_text")  # some scenarios wait only half a second

    options = ["--url", gateway.url, "--requirements", revision, "--output-dir", home.path / "results"]
    done = subprocess.run(
        [*npm_client("conformance"), "server", *options], env=node_environment(), capture_output=True, text=True
    )

    requirements = typescript_sdks() / f"node_modules/@modelcontextprotocol/conformance/requirements/{revision}.yaml"
    required = yaml.safe_load(requirements.read_text())["server"]
    checks = {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", path.parent.name)[1]: json.loads(path.read_text())
        for path in home.path.glob("results/*/checks.json")
    }
    scored = [check for scenario in required + ALSO[revision] for check in checks[scenario]]
    assert [(c["id"], c.get("errorMessage")) for c in scored if c["status"] in ("FAILURE", "WARNING")] == []
    assert (len(required), done.returncode) == (count, 0), done.stdout
