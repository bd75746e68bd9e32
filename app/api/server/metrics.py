"""Prometheus metrics. Several workers add theirs up through files in PROMETHEUS_MULTIPROC_DIR."""

import os
from collections.abc import Sequence
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from ...storage.galleries import GallerySummary

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_LAST_CALL = "kernelface_key_last_call_timestamp_seconds"
_LAST_CALL_HELP = "When a key last called this server; 0 if it has not since the start."


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        requests = Counter("kernelface_requests", "HTTP requests.", ["method", "route", "status"], registry=registry)
        latency = Histogram(
            "kernelface_request_seconds", "Time to answer.", ["method", "route"], buckets=_SECONDS, registry=registry
        )
        # `labels` takes a lock and builds strings, which shows at this service's speed.
        self._requests, self._latency = cache(requests.labels), cache(latency.labels)
        faces = Counter("kernelface_identifications", "Faces identified.", ["outcome"], registry=registry)
        self._outcomes = {True: faces.labels("named"), False: faces.labels("unknown")}
        self._fits = Histogram("kernelface_fit_seconds", "Time to fit a model.", buckets=_SECONDS, registry=registry)
        self._visits = Counter("kernelface_visits", "Visits decided.", ["gallery", "outcome"], registry=registry)
        self._checkins = Counter(
            "kernelface_checkins", "Check-ins asked for.", ["gallery", "status"], registry=registry
        )
        calls = Gauge(_LAST_CALL, _LAST_CALL_HELP, ["key_id"], registry=registry, multiprocess_mode="max")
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

    def count_identification(self, *, named: bool) -> None:
        self._outcomes[named].inc()

    def count_fit(self, seconds: float) -> None:
        self._fits.observe(seconds)

    def render(self, galleries: Sequence[GallerySummary]) -> bytes:
        scrape = CollectorRegistry()
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(scrape)  # type: ignore[no-untyped-call]
        else:
            scrape.register(self._registry)
        scrape.register(_GallerySizes(galleries))
        return generate_latest(scrape)


class _GallerySizes(Collector):
    """Read from the database at each scrape, so every worker reports the same."""

    def __init__(self, galleries: Sequence[GallerySummary]) -> None:
        self._galleries = galleries

    def collect(self) -> list[GaugeMetricFamily]:
        people = GaugeMetricFamily("kernelface_gallery_identities", "People enrolled.", labels=["gallery"])
        images = GaugeMetricFamily("kernelface_gallery_images", "Images enrolled.", labels=["gallery"])
        for gallery in self._galleries:
            people.add_metric([gallery.name], gallery.identity_count)
            images.add_metric([gallery.name], gallery.image_count)
        return [people, images]
