"""Prometheus counters. Several workers share their counts through files in PROMETHEUS_MULTIPROC_DIR."""

import os
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from ...recognition.spaces import Decision, Refusal

LAST_CALL = "kernelface_key_last_call_timestamp_seconds"

_BUCKET_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        requests = Counter("kernelface_requests", "HTTP requests.", ["method", "route", "status"], registry=registry)
        latency = Histogram(
            "kernelface_request_seconds",
            "Time to answer.",
            ["method", "route"],
            buckets=_BUCKET_SECONDS,
            registry=registry,
        )
        # `labels` takes a lock and builds strings, which is a measurable part of a request's time.
        self._requests, self._latency = cache(requests.labels), cache(latency.labels)
        faces = Counter("kernelface_identifications", "Pictures, by their subject.", ["outcome"], registry=registry)
        self._outcomes = {True: faces.labels("named"), False: faces.labels("unknown")}
        self._fits = Histogram(
            "kernelface_fit_seconds", "Time to fit a model.", buckets=_BUCKET_SECONDS, registry=registry
        )
        self._visits = Counter("kernelface_visits", "Visits decided.", ["gallery", "outcome"], registry=registry)
        self._checkins = Counter("kernelface_checkins", "Reports to the log.", ["gallery", "status"], registry=registry)
        calls = Gauge(LAST_CALL, "", ["key_id"], registry=registry, multiprocess_mode="max")
        self._calls = cache(calls.labels)

    def count_call(self, key_id: str) -> None:
        if key_id:
            self._calls(key_id).set_to_current_time()

    def count_visit(self, gallery: str, *, named: bool) -> None:
        self._visits.labels(gallery, "named" if named else "unknown").inc()

    def count_checkin(self, gallery: str, status: str) -> None:
        self._checkins.labels(gallery, status).inc()

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests(method, route, status).inc()
        self._latency(method, route).observe(seconds)

    def count_identification(self, subject: Decision) -> None:
        """Count a picture once, by its subject. A blank picture is not counted."""
        if subject.refusal is not Refusal.BLANK:
            self._outcomes[subject.accepted].inc()

    def count_fit(self, seconds: float) -> None:
        self._fits.observe(seconds)

    def collect(self) -> dict[str, Metric]:
        """Return each metric by name, summed over the server's workers."""
        collector: Collector = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            collector = MultiProcessCollector(None)  # type: ignore[no-untyped-call]
        return {family.name: family for family in collector.collect()}
