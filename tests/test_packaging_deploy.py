"""The Dockerfile's own commands, run without a container; the compose file; and the workflow."""

import json
import re
import shlex
import shutil
import subprocess

import provision
import pytest
import yaml
from harness import ROOT, eventually
from http_harness import TOKEN, Endpoint, free_port
from job_harness import finish, submit
from shipping import TIME_LIMIT, output, run

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def instructions(name, text=DOCKERFILE):
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)


def run_the_build_stage(folder, python):
    stage = DOCKERFILE.split("\nFROM ")[0]
    allowed = (ROOT / ".dockerignore").read_text().split()
    folder.mkdir()
    for line in instructions("COPY", stage):
        *sources, destination = line.split()
        for source in sources:
            assert f"!{source}" in allowed
            (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, folder / destination)
    for line in instructions("RUN", stage):
        output(python, *shlex.split(line.removeprefix("python ")), cwd=folder)
    return folder / "mcpgw.pyz"


@pytest.mark.timeout(TIME_LIMIT)
def test_the_images_commands_serve_the_example_config(tmp_path, redis_server):
    python = provision.python(re.match(r"FROM python:([\d.]+)", DOCKERFILE)[1])
    pyz = run_the_build_stage(tmp_path / "source", python)

    config = yaml.safe_load((ROOT / "deploy/config/config.yaml").read_text())
    config["servers"]["time"]["command"] = provision.python_server("time")
    config["jobs"]["store"] = redis_server.url
    (tmp_path / ".config/mcp-gateway").mkdir(parents=True)
    (tmp_path / ".config/mcp-gateway/config.yaml").write_text(yaml.safe_dump(config))

    front = Endpoint(free_port())
    here = DOCKERFILE.replace("0.0.0.0", "127.0.0.1").replace(":3000", f":{front.port}")
    [arguments], [health] = instructions("CMD", here), instructions("HEALTHCHECK .*CMD", here)
    env = {"HOME": str(tmp_path), "MCPGW_TOKEN": TOKEN}

    def healthy():
        return run(python, *json.loads(health)[1:], env=env).returncode == 0

    assert not healthy()
    with subprocess.Popen([python, pyz, *json.loads(arguments)], env=env, cwd=tmp_path) as gateway:
        try:
            eventually(healthy, 120)
            client = front.client(listen=False)
            job = submit(client, "time::get_current_time", {"timezone": "Asia/Tokyo"})
            assert "+09:00" in finish(client, job)["content"][1]["text"]
        finally:
            front.close()
            gateway.terminate()
    assert gateway.returncode == 0
    assert (tmp_path / ".local/state/mcpgw/audit.jsonl").exists()  # where compose.yaml mounts a volume


def test_the_compose_file_is_valid_and_has_the_hosts_that_others_name(tmp_path):
    command = [provision.program("docker-compose"), "--file", ROOT / "deploy/compose.yaml", "config", "--format=json"]
    env = {"HOME": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
    assert "MCPGW_TOKEN" in run(*command, env=env).stderr

    services = json.loads(output(*command, env=env | {"MCPGW_TOKEN": TOKEN}))["services"]
    replicas = re.findall(r"server (\S+):3000", (ROOT / "deploy/nginx.conf").read_text())
    [store] = re.findall(r"redis://(\w+)", (ROOT / "deploy/config/config.yaml").read_text())
    assert set(services) == {*replicas, store, "nginx"}
    mounted = [volume["source"] for each in services.values() for volume in each["volumes"] if volume["type"] == "bind"]
    assert {str(ROOT / "deploy/config"), str(ROOT / "deploy/nginx.conf")} == set(mounted)


def test_the_workflow_passes_actionlint():
    assert output(provision.program("actionlint"), ROOT / ".github/workflows/ci.yml") == ""
