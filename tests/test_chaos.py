"""Everything goes wrong at once, and still each request gets one answer, its own, and no call runs twice.

MCPGW_TEST_CHAOS="SEEDS STEPS" makes the run longer.
"""

import json
import os
import random
import re
import signal
import time
from collections import Counter

import pytest
from harness import LEGACY, MODERN, alive, eventually, text_of
from job_harness import finish, head_of

SEEDS, STEPS = map(int, os.environ.get("MCPGW_TEST_CHAOS", "2 1000").split())
SERVERS = {"plain": {}, "modern": {"era": "modern"}, "noisy": {"banner": "a banner\n"}, "slow": {"delay": 0.1}}
FAILURES = {"SERVER_UNAVAILABLE", "UPSTREAM_ERROR", "TIMEOUT", "OUTCOME_UNKNOWN", "LIMIT_EXCEEDED"}
REFUSALS = {"DENIED_BY_POLICY", "TOOL_NOT_FOUND"}
TOKEN = r"<call \d+>"


def misdeeds(token):
    """By weight: a mock tool, and its arguments."""
    reply = '{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"' + token + '"}]}}'
    note = '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"flood"}}\n'
    stray = '{"jsonrpc":"2.0","id":"stray","result":{"content":[{"type":"text","text":"<call 0>"}]}}\n'
    return [
        (50, "echo", {"message": token}),
        (3, "echo", {"message": token + " " * 100_000}),
        (20, "sleep", {"seconds": 0.05, "every": 0.01, "message": token}),
        (4, "sleep", {"seconds": 600, "message": token}),
        (1, "crash", {"say": token.upper()}),
        (3, "fail", {"message": token}),
        (3, "raw", {"line": "noise\n{\n[1,\n" + stray + reply}),
        (2, "raw", {"line": note * 500 + reply}),
        (2, "raw", {"line": reply[:-2]}),
        (1, "blob", {"size": 1 << 20}),
        (0.7, "echo", {"message": token, "stall": 0.2}),
        (2, "stderr", {"size": 100_000, "say": token.upper()}),
    ]


class Chaos:
    def __init__(self, home, seed):
        self.home, self.chance = home, random.Random(seed)
        self.reconfigure(calm=True)
        self.client = home.start(era=(LEGACY, MODERN)[seed % 2])
        self.tokens, self.cancelled, self.jobs = {}, set(), set()

    def reconfigure(self, calm=False):
        """Servers come, go and change, and so do the rules."""
        chance = self.chance
        servers = {
            name: self.home.mock(name, **options, instructions=str(chance.random() < 0.3))
            | chance.choice([{}, {}, {"idle_timeout_ms": 20}])
            for name, options in SERVERS.items()
            if calm or chance.random() < 0.9
        }
        rules = {"allow": {"servers": ["*"]}, "deny": {"tools": {"*": ["fail"]}} if chance.random() < 0.3 else {}}
        limits = {"calls_in_flight": chance.choice([20, 4096]), "message_mb": 1}
        self.home.configure(servers, agents={"default": rules}, limits=limits, jobs={"concurrency": 10})

    def reload(self):
        self.reconfigure()
        self.client.process.send_signal(signal.SIGHUP)

    def call(self):
        chance, token = self.chance, f"<call {len(self.tokens) + 1}>"
        choices = misdeeds(token)
        [(_, tool, args)] = chance.choices(choices, [weight for weight, *_ in choices])
        given = {"id": f"{chance.choice(list(SERVERS))}::{tool}", "args": args, "timeoutMs": chance.choice([40, 1500])}
        name = "gateway_invoke_async" if chance.random() < 0.1 else "gateway_invoke"
        id = self.client.begin("tools/call", {"name": name, "arguments": given}, {"progressToken": token})
        self.tokens[id] = token
        if name.endswith("async"):
            self.jobs.add(id)

    def cancel(self):
        if self.tokens:
            self.cancelled.add(id := self.chance.choice(list(self.tokens)[-5:]))
            self.client.notify("notifications/cancelled", {"requestId": id})

    def pause(self):
        time.sleep(self.chance.uniform(0, 0.04))


def outcome(result, token):
    assert set(re.findall(TOKEN, json.dumps(result))) <= {token}, "this answer is another call's"
    if not result.get("isError"):
        assert result["content"][-1]["text"].strip() in (token, "written")
        return "ok"
    return head_of(result)["error"]["code"]


@pytest.mark.timeout(120 + STEPS // 20)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_request_gets_its_own_answer_once_and_no_call_runs_twice(home, seed):
    chaos = Chaos(home, seed)
    client = chaos.client
    assert text_of(client.invoke("plain::echo", message="calm")) == "calm"
    deeds = {chaos.call: 75, chaos.pause: 15, chaos.cancel: 8, chaos.reload: 1}
    for deed in chaos.chance.choices(list(deeds), list(deeds.values()), k=STEPS):
        deed()

    outcomes = {}
    for id, token in chaos.tokens.items():
        if id not in chaos.cancelled or client.answered(id):
            result = client.reply(id)["result"]
            if id in chaos.jobs and not result.get("isError"):
                result = finish(client, head_of(result)["jobId"])
            outcomes[token] = outcome(result, token)
    chaos.reconfigure(calm=True)
    for name in SERVERS:
        eventually(lambda: not client.invoke(f"{name}::echo").get("isError"), 60)  # noqa: B023
    assert client.close() == 0

    assert not [token for id, token in chaos.tokens.items() if token in outcomes and client.answered(id)]
    assert {"ok", "TIMEOUT", "UPSTREAM_ERROR"} <= set(outcomes.values()) <= {"ok", *FAILURES, *REFUSALS}
    journals = [event for name in SERVERS for event in home.journal(name)]
    runs = Counter(token for event in journals for token in set(re.findall(TOKEN, json.dumps(event).lower())))
    del runs["<call 0>"]
    assert set(runs.values()) == {1}
    assert not [token for token in runs if outcomes.get(token) in ("SERVER_UNAVAILABLE", *REFUSALS)]
    assert not [pid for pid in {event["pid"] for event in journals} if alive(pid)]


@pytest.mark.parametrize("era", ["2024-11-05", MODERN])
def test_a_reply_that_nests_almost_too_deep_to_read_is_still_answered(home, era, server_era):
    home.configure({"mock": home.mock(era=server_era)}, results={"max_chars": 10})
    client = home.start(era=era)
    client.invoke("mock::echo")
    answered = []
    client.receive = lambda line: answered.extend(map(int, re.findall(rb'^{"jsonrpc":"2.0","id":(\d+)', line)))
    shapes = [
        '"result":{"content":[{"type":"text","text":"more than one page","a":%s}]}}',
        '"result":{"content":[],"isError":%s}}',
        '"error":{"code":1,"message":"no","data":%s}}',
        '"result":{}}\n{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s}}',
    ]
    nests = ["[" * depth + "]" * depth for depth in (600, *range(960, 1000))]
    lines = ['{"jsonrpc":"2.0","id":ID,' + shape % nest for nest in nests for shape in shapes]
    asked = [client.begin_invoke("mock::raw", line=line) for line in lines]
    eventually(lambda: sorted(answered) == asked, 20)
    assert len(home.journal(method="start")) == 1
