"""The published gateways that mcpgw is compared with, installed outside the checkout."""

import os
import subprocess
import sys

from tests import provision

PACKAGES = {
    "mcp-compressor": "mcp-compressor==0.38.2",
    "agent-mcp-gateway": "agent-mcp-gateway==0.2.5",
    "fastmcp": "fastmcp==4.2.12",
    "mcp-proxy": "mcp-proxy==0.13.0",
}
COUNT = 'console.log(require("gpt-tokenizer/encoding/o200k_base").encode(require("fs").readFileSync(0,"utf8")).length)'


def folder(name):
    """The folder of a rival's programs."""
    return provision.venv(PACKAGES[name], version="3.12").parent


def tokens(text):
    """By o200k_base."""
    node = [provision.program("node"), "--input-type=commonjs", "-e", COUNT]
    return int(subprocess.check_output(node, input=text, text=True, cwd=provision.npm("gpt-tokenizer@4.1.2")))


def go_offline():
    """Start again with only loopback, where that is allowed, so that no rival's update check is timed."""
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if "BENCHMARK_OFFLINE" not in os.environ:
        os.environ["BENCHMARK_OFFLINE"] = "1"
        if subprocess.run(["env", *isolated, "true"], stderr=subprocess.DEVNULL).returncode == 0:
            os.execvp("unshare", [*isolated, *sys.orig_argv])
