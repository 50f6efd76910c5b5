"""The official conformance suite's client scenarios, with the gateway as the client."""

import shlex
import subprocess
import sys

import provision
import pytest
from harness import LEGACY, MODERN, ROOT
from remote_harness import on_loopback

AUTH = """metadata-default metadata-var1 metadata-var2 metadata-var3 basic-cimd scope-from-www-authenticate
scope-from-scopes-supported scope-omitted-when-undefined scope-step-up scope-retry-limit token-endpoint-auth-basic
token-endpoint-auth-post token-endpoint-auth-none pre-registration"""
MODERN_AUTH = """resource-mismatch offline-access-scope offline-access-not-supported authorization-server-migration
iss-supported iss-not-advertised iss-supported-missing iss-wrong-issuer iss-unexpected iss-normalized
metadata-issuer-mismatch"""
MODERN_ONLY = """request-metadata sep-2322-client-request-state http-standard-headers http-custom-headers
http-invalid-tool-headers json-schema-ref-no-deref"""


def auth(names):
    return [f"auth/{name}" for name in names.split()]


REQUIRED = {
    LEGACY: ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry", *auth(AUTH)],
    MODERN: ["tools_call", *MODERN_ONLY.split(), *auth(AUTH), *auth(MODERN_AUTH)],
}
OPTIONAL = {
    "2025-03-26": auth("2025-03-26-oauth-metadata-backcompat 2025-03-26-oauth-endpoint-fallback"),
    MODERN: ["json-schema-2020-12-preservation", "auth/client-credentials-basic"],
}


@pytest.mark.parametrize("revision", REQUIRED)
def test_no_required_scenario_is_left_out(revision):
    import yaml

    folder = provision.typescript_sdks() / "node_modules/@modelcontextprotocol/conformance/requirements"
    assert set(yaml.safe_load((folder / f"{revision}.yaml").read_text())["client"]) == set(REQUIRED[revision])


@pytest.mark.parametrize(
    ("revision", "scenario"),
    [(revision, name) for table in (REQUIRED, OPTIONAL) for revision, names in table.items() for name in names],
)
def test_scenario(revision, scenario, home):
    driver = shlex.join([sys.executable, str(ROOT / "tests/conformance_client.py")])
    options = ["--command", driver, "--scenario", scenario, "--spec-version", revision, "--force", "--timeout", "90000"]
    done = subprocess.run(
        [*on_loopback(provision.npm_client("conformance")), "client", *options],
        env=home.env | {"MCPGW_TEST_COMMAND": shlex.join(home.argv)},
        cwd=home.path,
        capture_output=True,
        text=True,
    )
    report = done.stdout + done.stderr
    assert done.returncode == 0 and " 0 failed, 0 warnings" in report, report
