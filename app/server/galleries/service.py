"""Report, configure and erase galleries, and read their audit trail."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY
from ...store.galleries import (
    AuditFilter,
    AuditRow,
    GalleryRow,
    GallerySummary,
    all_galleries,
    delete_gallery_row,
    find_gallery,
    gallery_summaries,
    latest_audit_events,
)
from ...store.people import all_identities, update_identity_row
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...store.transactions import Change
from ...times import check_time_zone, parse_period
from ..checkins.log import set_retention
from ..checkins.queries import delete_photo_checks, keep_days
from ..checkins.recording import PhotoCheckStatus, get_networks, photo_check_of, photo_check_status
from ..checkins.webhook import WebhookStatus, webhook_status
from ..http.parameters import gallery_version, require_gallery_version
from ..people.service import in_new_zone
from ..retention import erasure_held_until


def list_events(
    store: Store, gallery: str, wanted: AuditFilter, before: int | None, limit: int
) -> tuple[list[AuditRow], int | None]:
    with store.database.read() as connection:
        row = find_gallery(connection, gallery)
        since, until = parse_period(wanted.since, wanted.until, row.time_zone if row else "UTC")
        events = latest_audit_events(connection, gallery, wanted._replace(since=since, until=until), before, limit + 1)
    return events[:limit], events[limit - 1].id if len(events) > limit else None


def history_of(connection: Connection, gallery: str, identity_id: str) -> list[AuditRow]:
    """Oldest first, with the events of everyone who was merged into them, and without other people's ids."""
    own, events = [identity_id], {}
    for known_as in own:
        for event in latest_audit_events(connection, gallery, AuditFilter(known_as)):
            events[event.id] = event
            if event.action == "merge_identities" and event.subjects["identity_ids"][1] not in own:
                own.append(event.subjects["identity_ids"][1])
    return [_only_about(own, events[key]) for key in sorted(events)]


def _only_about(own: list[str], event: AuditRow) -> AuditRow:
    named = event.subjects["identity_ids"]
    if set(named) <= set(own):
        return event
    return event._replace(subjects={"identity_ids": [key for key in named if key in own]})


class GalleryStatus(NamedTuple):
    row: GalleryRow
    summary: GallerySummary
    keep_checkins_days: int | None
    webhook: WebhookStatus | None
    photo_check: PhotoCheckStatus | None
    erasure_held_until: datetime | None

    @property
    def version(self) -> str:
        return gallery_version(self.row)


def gallery_statuses(store: Store, only: str | None = None) -> list[GalleryStatus]:
    with store.database.read() as connection:
        return _statuses(store, connection, only)


def gallery_status(store: Store, gallery: str) -> GalleryStatus:
    for status in gallery_statuses(store, gallery):
        return status
    raise KernelfaceError(Code.GALLERY_NOT_FOUND, f'There is no gallery "{gallery}". GET /galleries lists them.')


def spellings(store: Store, name: str) -> list[str]:
    """The galleries that have this name in any letter case. The exact one comes first."""
    with store.database.read() as connection:
        names = [row.name for row in all_galleries(connection) if row.name.lower() == name.lower()]
    return sorted(names, key=lambda other: (other != name, other))


def update_gallery(
    store: Store, gallery: str, settings: dict[str, Any], if_version: str | None, create: bool = False
) -> GalleryStatus:
    """`settings` are `keep_checkins_days`, and fields of the gallery's row."""

    def require_meant(snapshot: Snapshot) -> None:
        """A gallery that was seen and is gone has been deleted, and an unknown name may be a typing mistake."""
        if if_version is not None:
            snapshot.require_existing()
        elif not (create or gallery == DEFAULT_GALLERY):
            snapshot.require_existing("GET /galleries lists them, and `?create=true` makes a new one.")

    if "time_zone" in settings:
        settings = settings | {"time_zone": check_time_zone(settings["time_zone"])}
    if settings.get("photo_check", "off") != "off":
        require_meant(store.reader.current(gallery))
        get_networks(store)
    with store.changing(gallery) as change:
        require_meant(change.before)
        require_gallery_version(change.before.gallery, if_version)
        threshold = change.before.gallery.photo_check_threshold
        if settings.get("photo_check") == "off" or settings.get("photo_check_threshold", threshold) != threshold:
            delete_photo_checks(change.connection, change.gallery_id())
        if "time_zone" in settings:
            _move_days(change, settings["time_zone"])
        if "keep_checkins_days" in settings:
            set_retention(change.connection, change.gallery_id(), settings["keep_checkins_days"])
        if settings or not change.before.exists:
            change.configure(**{name: value for name, value in settings.items() if name != "keep_checkins_days"})
            change.audit("update_gallery", **settings)
        return _statuses(store, change.connection, gallery)[0]


def _move_days(change: Change, time_zone: str) -> None:
    """Keep each of the people's days the same day in the gallery's new zone."""
    gallery = change.before.gallery
    if time_zone != gallery.time_zone:
        people = all_identities(change.connection, gallery.id)
        pairs = ((person, in_new_zone(person, gallery.time_zone, time_zone)) for person in people)
        update_identity_row(change.connection, *(moved for person, moved in pairs if moved != person))


def delete_gallery(store: Store, gallery: str, if_version: str | None = None) -> None:
    with store.changing(gallery) as change:
        change.before.require_existing()
        require_gallery_version(change.before.gallery, if_version)
        delete_gallery_row(change.connection, change.gallery_id())
        change.audit("delete_gallery", identity_ids=list(change.before.roster.identity_ids))
        change.after = Snapshot.absent(gallery, store.extractor)


def _statuses(store: Store, connection: Connection, only: str | None) -> list[GalleryStatus]:
    rows = {row.name: row for row in all_galleries(connection) if only in (None, row.name)}
    return [
        GalleryStatus(
            row,
            summary,
            keep_days(connection, row.id),
            webhook_status(connection, row.id),
            photo_check_status(store, connection, row),
            erasure_held_until(connection, row),
        )
        for summary in gallery_summaries(connection)
        if (row := rows.get(summary.name))
    ]


def has_its_networks(store: Store, gallery: GalleryRow) -> bool:
    try:
        if gallery.network:
            store.extractor.embedder(gallery.network)
        photo_check_of(store, gallery)
    except KernelfaceError:
        return False
    return True


def readiness(store: Store, gallery: str | None) -> Literal["ok", "degraded"]:
    """Raises `not_ready` if the gallery cannot answer or, with none named, if the default cannot or none can.

    A load balancer then drops this server. So one gallery's trouble is only `degraded`, or it would stop the others.
    """
    name = store.reader.current(gallery or DEFAULT_GALLERY).gallery.name
    with store.database.read() as connection:
        rows = [row for row in all_galleries(connection) if gallery in (None, row.name)]
    lacking = {row.name for row in rows if not has_its_networks(store, row)}
    if not lacking:
        return "ok"
    with store.database.read() as connection:
        in_use = {summary.name for summary in gallery_summaries(connection) if summary.image_count}
    if not (stopped := lacking & in_use):
        return "ok"
    if name in stopped or stopped == in_use:
        raise KernelfaceError(
            Code.NOT_READY,
            "A gallery cannot answer, because this server lacks its face networks. Run `kernelface weights pull` "
            "on the server; GET /model and GET /galleries say more.",
        )
    return "degraded"
