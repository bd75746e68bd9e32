"""Whole galleries: their status and settings, and erasing them."""

from typing import Any, NamedTuple

from sqlalchemy import Connection

from ..errors import Code, KernelfaceError
from ..storage import checkins, galleries, photo_checks
from ..storage.galleries import GalleryRow, GallerySummary
from .checkins.keeping import keep
from .checkins.webhook import WebhookStatus, webhook_status
from .names import DEFAULT_GALLERY
from .photo_check import PhotoCheckStatus, get_networks, photo_check_status
from .state.snapshot import Snapshot
from .state.store import Store
from .times import check_time_zone
from .versions import gallery_version, require_gallery_as_seen


class GalleryStatus(NamedTuple):
    row: GalleryRow
    summary: GallerySummary
    keep_checkins_days: int | None
    webhook: WebhookStatus | None
    photo_check: PhotoCheckStatus | None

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
        if "keep_checkins_days" in settings:
            keep(change.connection, change.gallery_id(), settings["keep_checkins_days"])
        if settings or not change.before.exists:
            change.configure(**{name: value for name, value in settings.items() if name != "keep_checkins_days"})
            change.audit("update_gallery", **settings)
        return _statuses(store, change.connection, gallery)[0]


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
        )
        for summary in galleries.summaries(connection)
        if (row := rows.get(summary.name))
    ]
