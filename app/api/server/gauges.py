"""The metrics that are read from the store at each scrape, so that every worker reports the same."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily

from ...service.galleries import GalleryStatus, gallery_statuses
from ...service.keys import list_keys
from ...service.readiness import has_its_networks
from ...service.state.store import Store
from ...service.times import seconds_of
from ...storage import checkins

LAST_CALL = "kernelface_key_last_call_timestamp_seconds"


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
            newest = checkins.page(connection, status.row.id, limit=1, newest_first=True)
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
