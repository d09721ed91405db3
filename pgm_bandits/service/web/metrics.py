"""Prometheus metrics. Their labels are our own routes and statuses, never a user's text."""

import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # in which several workers add up their counts

_BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5
_ROUTES = frozenset(
    {"/", "/decisions", "/rewards", "/items", "/gain", "/beliefs", "/health", "/metrics"}
)
_GAUGES = {
    "ok": "Whether it can record, learn and save",
    "journal_reachable": "Whether the database takes a commit",
    "seconds_behind": "How long the oldest closed window has waited to be learned",
    "state_refused": "Whether the state file holds something that cannot be served",
    "set_aside": "Rewards of items or levels that the model lacks",
}


class Metrics:
    """Prometheus's figures, for one worker or for all that share a folder."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        is_shared = SHARED_FOLDER in os.environ
        if is_shared:
            multiprocess.MultiProcessCollector(self._registry)
        self._seconds = Histogram(
            "pgm_bandits_request_seconds",
            "The time taken to answer",
            ["route", "status"],
            buckets=_BUCKETS,
            registry=None if is_shared else self._registry,
        )

    def timing(self, app: ASGIApp) -> ASGIApp:
        """A middleware."""

        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            start, status = time.perf_counter(), 500

            async def noted(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, noted)
            finally:
                if scope["type"] == "http":
                    route = scope["path"] if scope["path"] in _ROUTES else "other"
                    self._seconds.labels(route, status).observe(time.perf_counter() - start)

        return timed

    def text(self, health: Mapping[str, Any]) -> bytes:
        """The counts are of all workers, and the gauges of the one that answers."""
        return generate_latest(self._registry) + generate_latest(_Gauges(health))


class _Gauges(Collector):
    def __init__(self, health: Mapping[str, Any]) -> None:
        self._health = health

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, meaning in _GAUGES.items():
            if (value := self._health[name]) is not None:
                yield GaugeMetricFamily(f"pgm_bandits_{name}", meaning, float(value))
