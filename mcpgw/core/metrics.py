"""Counts and latencies, in memory that does not grow with the number of calls."""

from collections import defaultdict
from math import exp, log
from typing import Any

_STEPS = 25  # buckets for each factor of e, so a percentile is within 2%
_FINE = ("ok", "input_required", "cancelled")


class Series:
    def __init__(self) -> None:
        self.errors = 0
        self.total_ms = 0.0
        self._buckets: defaultdict[int, int] = defaultdict(int)

    def add(self, outcome: str, ms: float) -> None:
        self._buckets[int(log(ms * 1000 + 1) * _STEPS)] += 1
        self.total_ms += ms
        if outcome not in _FINE:
            self.errors += 1

    @property
    def count(self) -> int:
        return sum(self._buckets.values())

    def within(self, ms: float) -> int:
        return sum(count for bucket, count in self._buckets.items() if bucket + 0.5 <= log(ms * 1000 + 1) * _STEPS)

    def percentile(self, share: float) -> float:
        below, wanted = 0, share * self.count
        for bucket in sorted(self._buckets):
            below += self._buckets[bucket]
            if below >= wanted:
                return float(f"{(exp((bucket + 0.5) / _STEPS) - 1) / 1000:.3g}")
        return 0

    def summary(self) -> dict[str, Any]:
        latency = {f"p{percent}_ms": self.percentile(percent / 100) for percent in (50, 95, 99)}
        return {"count": self.count, "errors": self.errors, **latency}


# By agent and operation. Both are the config's names or ours, never a caller's.
Metrics = defaultdict[tuple[str | None, str], Series]
