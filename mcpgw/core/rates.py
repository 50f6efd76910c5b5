"""Each agent's `rate_limit`, over a sliding minute."""

from collections import defaultdict, deque
from math import ceil
from time import monotonic

from mcpgw.config.policy import Policy
from mcpgw.protocol.errors import GatewayError


class Rates:
    def __init__(self) -> None:
        self._calls: defaultdict[str, deque[float]] = defaultdict(deque)

    def charge(self, policies: tuple[Policy, ...]) -> None:
        """Only the first agent, the pinned one, is charged: by naming another it must not use up that one's calls."""
        now, calls = monotonic(), self._calls[policies[0].agent]
        while calls and calls[0] <= now - 60:
            calls.popleft()
        for policy in policies:
            if policy.rate_limit and len(calls) >= policy.rate_limit:
                wait = ceil(calls[-policy.rate_limit] + 60 - now)
                why = f"agent {policy.agent!r} may make {policy.rate_limit} calls a minute. Try again in {wait} s."
                raise GatewayError("LIMIT_EXCEEDED", why, rule=f"agents.{policy.agent}.rate_limit")
        calls.append(now)
