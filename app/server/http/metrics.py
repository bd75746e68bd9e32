"""Prometheus metrics. Several workers add theirs up through files in PROMETHEUS_MULTIPROC_DIR."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from ...recognition.spaces import Decision, Refusal
from ...store.store import Store
from ...times import seconds_of
from ..checkins.queries import page_of_checkins
from ..galleries.service import GalleryStatus, gallery_statuses, has_its_networks
from .roles import list_keys

LAST_CALL = "kernelface_key_last_call_timestamp_seconds"

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


def gallery_gauges(store: Store) -> Iterator[GaugeMetricFamily]:
    statuses = gallery_statuses(store)

    def gauge(name: str, about: str, value_of: Callable[[GalleryStatus], float | None]) -> GaugeMetricFamily:
        family = GaugeMetricFamily(f"kernelface_{name}", about, labels=["gallery"])
        for status in statuses:
            if (value := value_of(status)) is not None:
                family.add_metric([status.row.name], value)
        return family

    def last_checkin(status: GalleryStatus) -> float | None:
        with store.database.read() as connection:
            newest = page_of_checkins(connection, status.row.id, limit=1, newest_first=True)
        return seconds_of(newest[0].entered_at or newest[0].at) if newest else None

    yield gauge("gallery_identities", "People enrolled.", lambda it: it.summary.identity_count)
    yield gauge("gallery_images", "Images enrolled.", lambda it: it.summary.image_count)
    yield gauge("gallery_ready", "1 if this server has its networks.", lambda it: has_its_networks(store, it.row))
    yield gauge("erasure_held", "1 while a clock jump holds erasure.", lambda it: bool(it.erasure_held_until))
    yield gauge("last_checkin_timestamp_seconds", "When the log's newest row was recorded.", last_checkin)
    yield gauge(
        "webhook_lag_seconds",
        "The age of the oldest undelivered check-in.",
        lambda it: it.webhook.lag_seconds if it.webhook else None,
    )
    yield gauge(
        "webhook_undelivered",
        "Check-ins waiting for the webhook.",
        lambda it: it.webhook.undelivered if it.webhook else None,
    )


def key_gauge(store: Store, environment_roles: Mapping[str, str], calls: Mapping[str, float]) -> GaugeMetricFamily:
    """Every key that works, and no other. Both mappings go by the key's id."""
    about = "When the key last called this server, or 0 if it has not since the server started."
    family = GaugeMetricFamily(LAST_CALL, about, labels=["key_id", "role", "gallery", "label"])
    for key_id, role in environment_roles.items():
        family.add_metric([key_id, role, "", ""], calls.get(key_id, 0))
    for key in list_keys(store):
        family.add_metric([key.id, key.role, key.gallery, key.label], calls.get(key.id, 0))
    return family


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        requests = Counter("kernelface_requests", "HTTP requests.", ["method", "route", "status"], registry=registry)
        latency = Histogram(
            "kernelface_request_seconds", "Time to answer.", ["method", "route"], buckets=_SECONDS, registry=registry
        )
        # `labels` takes a lock and builds strings, which shows at this service's speed.
        self._requests, self._latency = cache(requests.labels), cache(latency.labels)
        faces = Counter("kernelface_identifications", "Pictures, by their subject.", ["outcome"], registry=registry)
        self._outcomes = {True: faces.labels("named"), False: faces.labels("unknown")}
        self._fits = Histogram("kernelface_fit_seconds", "Time to fit a model.", buckets=_SECONDS, registry=registry)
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
        """One for a picture, whoever else is in it, and none for a blank."""
        if subject.refusal is not Refusal.BLANK:
            self._outcomes[subject.accepted].inc()

    def count_fit(self, seconds: float) -> None:
        self._fits.observe(seconds)

    def render(self, store: Store, environment_roles: Mapping[str, str]) -> bytes:
        counted: Collector = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            counted = MultiProcessCollector(None)  # type: ignore[no-untyped-call]
        families = {family.name: family for family in counted.collect()}
        noted = families[LAST_CALL].samples if LAST_CALL in families else []
        calls = {sample.labels["key_id"]: sample.value for sample in noted}
        families[LAST_CALL] = key_gauge(store, environment_roles, calls)
        return generate_latest(_Scrape([*families.values(), *gallery_gauges(store)]))


@dataclass
class _Scrape(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families
