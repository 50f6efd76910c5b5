"""`search.semantic`, with the real model. The first run downloads it from Hugging Face."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from harness import PATIENCE, ROOT, Home, alive, eventually
from shipping import run

TOOLS = [
    {"name": "book_table", "description": "Reserve a table at a restaurant."},
    {"name": "restart_service", "description": "Restart a systemd unit."},
    {"name": "translate", "description": "Translate a sentence into another language."},
]
QUERY = "seating at the steakhouse"  # it shares no word, synonym or related word with any of them


def configure(home, semantic):
    home.configure({"mock": home.mock(tools=TOOLS)}, search={"semantic": semantic})


@pytest.fixture
def hub():
    """The variables with which the model is found."""
    return {key: value for key, value in os.environ.items() if not key.startswith(("MCP", "GATEWAY_"))}


@pytest.fixture
def with_extra(tmp_path, run_folder):
    pytest.importorskip("onnxruntime", reason="it has no wheel for this Python")
    pyz = run_folder / "semantic.pyz"
    with FileLock(run_folder / "semantic.lock"):
        if not pyz.exists():
            subprocess.run(
                [sys.executable, ROOT / "build_zipapp.py", "--extra", "semantic", "--output", pyz], check=True
            )
    home = Home(tmp_path, [sys.executable, pyz], run_folder / "semantic-cache")
    yield home
    home.close()


def test_meaning_is_added_in_the_background_and_cached(with_extra, hub):
    configure(with_extra, False)
    client = with_extra.start(env=hub)
    assert client.search(QUERY) == []
    configure(with_extra, True)
    assert eventually(lambda: client.search(QUERY), 120) == ["mock::book_table"]
    assert client.search("restart_service")[0] == "mock::restart_service"

    vectors = Path(with_extra.env["MCPGW_CACHE"], "vectors")
    stored = {file.stat().st_ino for file in vectors.iterdir()}
    done = with_extra.run("search", QUERY, "--explain", "--json", env=hub | {"HF_HUB_OFFLINE": "1"})
    (result,) = json.loads(done.stdout)["results"]
    assert "meaning" in result["why"][0]
    assert {file.stat().st_ino for file in vectors.iterdir()} == stored


def test_a_folder_beside_the_config(with_extra):
    from huggingface_hub import hf_hub_download

    (folder := with_extra.path / "model").mkdir()
    configure(with_extra, {"model": "./model"})
    done = with_extra.run("search", "translate")
    assert done.stdout.startswith("mock::translate") and "none of onnx/model_quantized.onnx" in done.stderr

    for name in ("onnx/model_quantized.onnx", "tokenizer.json"):
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder)
    assert with_extra.run("search", QUERY).stdout.startswith("mock::book_table")
    assert not (with_extra.path / ".cache/huggingface").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="it keeps no track of parents")
def test_a_download_ends_with_a_killed_gateway(with_extra):
    configure(with_extra, True)
    with socket.create_server(("127.0.0.1", 0)) as hub:  # it never answers
        hub.settimeout(PATIENCE)
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "HF_HUB_ETAG_TIMEOUT": "600"}
        client = with_extra.start(env=env)
        with hub.accept()[0]:
            pid = run("pgrep", "-P", client.process.pid, "-f", "catalog.embedder").stdout.strip()
            assert alive(pid)
            client.process.kill()
            eventually(lambda: not alive(pid))


def test_without_the_extra_it_says_how_to_get_it(home, pyz):
    home.argv = [sys.executable, pyz]
    configure(home, True)
    client = home.start()
    eventually(lambda: "build_zipapp.py --extra semantic" in client.stderr)
    assert client.search("translate") == ["mock::translate"]


def test_check_names_the_extras_that_are_missing(with_extra, pyz):
    with_extra.configure({}, search={"semantic": True}, jobs={"store": "redis://127.0.0.1:1"})
    assert re.findall(r"--extra (\w+)", with_extra.run("check").stderr) == ["redis"]
    with_extra.argv = [sys.executable, pyz]
    assert re.findall(r"--extra (\w+)", with_extra.run("check").stderr) == ["semantic", "redis"]
