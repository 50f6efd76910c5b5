"""`/metrics`. An agent's token reads that agent's operations, and nothing that would tell of the others."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from mcpgw.front.http.app import App

BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)  # seconds


def exposition(app: "App", reader: str | None) -> tuple[bytes, bytes]:
    """The text, and its content type."""
    registry = CollectorRegistry()
    registry.register(_Gateway(app, reader))
    if reader is None:
        ProcessCollector(registry=registry)
    return generate_latest(registry), CONTENT_TYPE_LATEST.encode()


class _Gateway(Collector):
    def __init__(self, app: "App", reader: str | None) -> None:
        self._app, self._reader = app, reader

    def collect(self) -> Iterator[Metric]:
        app, labels = self._app, ["agent", "operation"]
        times = HistogramMetricFamily("mcpgw_operation_duration_seconds", "Finished operations.", labels=labels)
        errors = CounterMetricFamily("mcpgw_operation_errors", "Operations that failed or were denied.", labels=labels)
        for (agent, operation), series in app.gateway.metrics.items():
            if self._reader not in (None, agent):
                continue
            buckets = [(f"{bound:g}", series.within(bound * 1000)) for bound in BOUNDS]
            times.add_metric([agent or "", operation], [*buckets, ("+Inf", series.count)], series.total_ms / 1000)
            errors.add_metric([agent or "", operation], series.errors)
        yield from (times, errors)
        if self._reader is not None:
            return
        instances = GaugeMetricFamily("mcpgw_server_instances", "Server instances, by state.", labels=["state"])
        states = Counter(instance.state for instance in app.gateway.pool.instances.values())
        for state in ("starting", "running", "failed", "stopped"):
            instances.add_metric([state], states[state])
        yield instances
        yield GaugeMetricFamily("mcpgw_http_sessions", "Sessions of older clients.", len(list(app.sessions)))
        yield GaugeMetricFamily("mcpgw_http_open_responses", "Unanswered requests and streams.", len(app.responses))
        failed = bool(app.gateway.reloads().get("last_error"))
        yield GaugeMetricFamily("mcpgw_config_reload_failed", "1 while the saved config is not in force.", failed)
