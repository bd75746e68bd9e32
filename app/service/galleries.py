"""Whole galleries: their status and settings, and erasing them."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection

from ..errors import Code, KernelfaceError
from ..storage import checkins, galleries, identities, photo_checks
from ..storage.galleries import GalleryRow, GallerySummary
from .checkins.keeping import keep
from .checkins.webhook import WebhookStatus, webhook_status
from .details import in_new_zone
from .names import DEFAULT_GALLERY
from .photo_check import PhotoCheckStatus, get_networks, photo_check_status
from .retention import erasure_held_until
from .state.snapshot import Snapshot
from .state.store import Store
from .state.writing import Change
from .times import check_time_zone
from .versions import gallery_version, require_gallery_as_seen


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
        names = [row.name for row in galleries.every(connection) if row.name.lower() == name.lower()]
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
        require_gallery_as_seen(change.before.gallery, if_version)
        threshold = change.before.gallery.photo_check_threshold
        if settings.get("photo_check") == "off" or settings.get("photo_check_threshold", threshold) != threshold:
            photo_checks.forget(change.connection, change.gallery_id())
        if "time_zone" in settings:
            _move_days(change, settings["time_zone"])
        if "keep_checkins_days" in settings:
            keep(change.connection, change.gallery_id(), settings["keep_checkins_days"])
        if settings or not change.before.exists:
            change.configure(**{name: value for name, value in settings.items() if name != "keep_checkins_days"})
            change.audit("update_gallery", **settings)
        return _statuses(store, change.connection, gallery)[0]


def _move_days(change: Change, time_zone: str) -> None:
    """Keep each of the people's days the same day in the gallery's new zone."""
    gallery = change.before.gallery
    if time_zone != gallery.time_zone:
        people = identities.every(change.connection, gallery.id)
        pairs = ((person, in_new_zone(person, gallery.time_zone, time_zone)) for person in people)
        identities.update(change.connection, *(moved for person, moved in pairs if moved != person))


def delete_gallery(store: Store, gallery: str, if_version: str | None = None) -> None:
    with store.changing(gallery) as change:
        change.before.require_existing()
        require_gallery_as_seen(change.before.gallery, if_version)
        galleries.delete(change.connection, change.gallery_id())
        change.audit("delete_gallery", identity_ids=list(change.before.roster.identity_ids))
        change.after = Snapshot.absent(gallery, store.extractor)


def _statuses(store: Store, connection: Connection, only: str | None) -> list[GalleryStatus]:
    rows = {row.name: row for row in galleries.every(connection) if only in (None, row.name)}
    return [
        GalleryStatus(
            row,
            summary,
            checkins.keep_days(connection, row.id),
            webhook_status(connection, row.id),
            photo_check_status(store, connection, row),
            erasure_held_until(connection, row),
        )
        for summary in galleries.summaries(connection)
        if (row := rows.get(summary.name))
    ]
