"""A real Redis on loopback, and the steps that tests of jobs share."""

import json
import socket
import subprocess
from contextlib import suppress

import provision
import redis
from harness import PATIENCE, eventually, json_of


class RedisServer:
    password = "hunter2-of-redis"

    def __init__(self, folder, program):
        self.program = provision.program(program)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.folder, self.url = folder, f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        options = {"bind": "127.0.0.1", "port": self.port, "requirepass": self.password, "dir": self.folder}
        options |= {"appendonly": "yes", "save": "", "logfile": "redis.log"}
        words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
        self.process = subprocess.Popen([self.program, *words])
        eventually(self._answers)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


def submit(client, id, /, args=None, **options):
    return json_of(client.call("gateway_invoke_async", id=id, args=args or {}, **options))["jobId"]


def ask(client, job, **options):
    return client.call("gateway_invoke_status", jobId=job, **options)


def head_of(result):
    """The status block."""
    return json.loads(result["content"][0]["text"])


def status(client, job, **options):
    return head_of(ask(client, job, **options))["status"]


def finish(client, job, **options):
    return ask(client, job, waitMs=PATIENCE * 900, **options)


def calls(home, name="mock"):
    """The arguments of each call that a mock server has received."""
    return [event["params"]["arguments"] for event in home.journal(name, "tools/call")]


def occupy(home, client, **options):
    """A job that has reached its server, and runs until it is stopped."""
    before = len(calls(home))
    job = submit(client, "mock::sleep", {"seconds": 600, "every": 0.05}, **options)
    eventually(lambda: len(calls(home)) > before)
    return job
