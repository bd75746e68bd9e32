"""The routes for health, readiness and metrics."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Literal

from fastapi import Query, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field

from ..errors import Code, KernelfaceError
from ..gallery.names import DEFAULT_GALLERY, GALLERY_PATTERN
from ..store.store import Store
from ..times import seconds_of
from .checkins.log import page_of_checkins, recorded_at
from .galleries.keys import stored_keys
from .galleries.settings import GalleryItem, galleries_lacking_networks, gallery_items
from .http.middleware import LAST_CALL, Metrics
from .http.roles import Role
from .http.routing import Router
from .http.workers import Backend, Queue

router = Router(tags=["operations"])


class Health(BaseModel):
    status: Literal["ok"]


class Readiness(BaseModel):
    status: Literal["ok", "degraded"] = Field(description="`degraded` if some galleries can answer, and others cannot.")


@router.get("/healthz", role=Role.ANYONE, queue=Queue.NONE)
async def check_health() -> Health:
    """Check that the process is alive. This needs no key."""
    return Health(status="ok")


@router.get("/readyz", role=Role.ANYONE, queue=Queue.CONTROL, errors=[Code.NOT_READY])
async def check_readiness(
    request: Request,
    gallery: Annotated[str | None, Query(pattern=GALLERY_PATTERN, description="Ask about this one alone.")] = None,
) -> Readiness:
    """Check that the database answers and that the galleries have their networks. This needs no key.

    It is 503 if the named gallery cannot answer or, with none named, if `default` cannot or none can.
    """
    return await Backend.of(request).read(_readiness, gallery)


@router.get("/metrics", response_class=PlainTextResponse, role=Role.METRICS, queue=Queue.CONTROL)
async def get_metrics(request: Request) -> PlainTextResponse:
    """Report Prometheus metrics, summed over this server's workers."""
    backend = Backend.of(request)
    roles = {caller.key_id: caller.role for caller in request.app.state.access.environment_keys.values()}
    text = await backend.read(lambda store: generate_latest(_Scrape(store, backend.metrics, roles)))
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _readiness(store: Store, gallery: str | None) -> Readiness:
    """A load balancer drops a server that is not ready, so a failure of some galleries is only `degraded`."""
    name = store.reader.current(gallery or DEFAULT_GALLERY).gallery.name
    if not (lacking := galleries_lacking_networks(store, gallery)):
        return Readiness(status="ok")
    in_use = {item.name for item in gallery_items(store) if item.image_count}
    if not (stopped := lacking & in_use):
        return Readiness(status="ok")
    if name in stopped or stopped == in_use:
        raise KernelfaceError(
            Code.NOT_READY,
            "A gallery cannot answer, because this server lacks its face networks. Run `kernelface weights pull` "
            "on the server; GET /model and GET /galleries say more.",
        )
    return Readiness(status="degraded")


class _Scrape(Collector):
    """The workers' counters, and gauges that are read from the store."""

    def __init__(self, store: Store, metrics: Metrics, environment_roles: Mapping[str, str]) -> None:
        self._store, self._metrics, self._environment_roles = store, metrics, environment_roles

    def collect(self) -> list[Metric]:
        families = self._metrics.collect()
        families[LAST_CALL] = self._key_gauge(families.get(LAST_CALL))
        return [*families.values(), *self._gallery_gauges()]

    def _key_gauge(self, counted: Metric | None) -> GaugeMetricFamily:
        """Report the last call of every valid key, and leave out revoked keys."""
        calls = {sample.labels["key_id"]: sample.value for sample in counted.samples} if counted else {}
        about = "When the key last called this server, or 0 if it has not since the server started."
        family = GaugeMetricFamily(LAST_CALL, about, labels=["key_id", "role", "gallery", "label"])
        for key_id, role in self._environment_roles.items():
            family.add_metric([key_id, role, "", ""], calls.get(key_id, 0))
        for key in stored_keys(self._store):
            family.add_metric([key.id, key.role, key.gallery, key.label], calls.get(key.id, 0))
        return family

    def _gallery_gauges(self) -> Iterator[GaugeMetricFamily]:
        galleries, lacking = gallery_items(self._store), galleries_lacking_networks(self._store)

        def gauge(name: str, about: str, value_of: Callable[[GalleryItem], float | None]) -> GaugeMetricFamily:
            family = GaugeMetricFamily(f"kernelface_{name}", about, labels=["gallery"])
            for gallery in galleries:
                if (value := value_of(gallery)) is not None:
                    family.add_metric([gallery.name], value)
            return family

        def last_checkin(gallery: GalleryItem) -> float | None:
            with self._store.database.read() as connection:
                newest = page_of_checkins(connection, gallery.id, limit=1, newest_first=True)
            return seconds_of(recorded_at(newest[0])) if newest else None

        yield gauge("gallery_identities", "People enrolled.", lambda gallery: gallery.identity_count)
        yield gauge("gallery_images", "Images enrolled.", lambda gallery: gallery.image_count)
        yield gauge("gallery_ready", "1 if this server has its networks.", lambda gallery: gallery.name not in lacking)
        yield gauge(
            "erasure_held", "1 while a clock jump holds erasure.", lambda gallery: bool(gallery.erasure_held_until)
        )
        yield gauge("last_checkin_timestamp_seconds", "When the log's newest row was recorded.", last_checkin)
        yield gauge(
            "webhook_lag_seconds",
            "The age of the oldest undelivered check-in.",
            lambda gallery: gallery.webhook.lag_seconds if gallery.webhook else None,
        )
        yield gauge(
            "webhook_undelivered",
            "Check-ins waiting for the webhook.",
            lambda gallery: gallery.webhook.undelivered if gallery.webhook else None,
        )
