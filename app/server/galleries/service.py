"""List, configure and erase galleries, and read their audit trail."""

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY
from ...store.rows import (
    AuditFilter,
    AuditRow,
    all_galleries,
    all_identities,
    delete_gallery_row,
    find_gallery,
    gallery_summaries,
    latest_audit_events,
    update_identity_row,
)
from ...store.snapshot import Snapshot
from ...store.store import Change, Store
from ...times import check_time_zone, parse_period
from ..checkins.log import keep_days
from ..checkins.recording import delete_photo_checks, fetch_photo_check_networks, photo_check_of, photo_check_status
from ..checkins.webhook import webhook_status
from ..http.parameters import gallery_version, require_gallery_version, to_cursor
from ..people.service import in_new_zone
from ..retention import erasure_held_until, set_retention
from .schemas import AuditEvent, AuditPage, GalleryItem, GalleryUpdate


def list_galleries(store: Store, only: str | None = None) -> list[GalleryItem]:
    with store.database.read() as connection:
        return _gallery_items(store, connection, only)


def get_gallery(store: Store, gallery: str) -> GalleryItem:
    for item in list_galleries(store, gallery):
        return item
    raise KernelfaceError(Code.GALLERY_NOT_FOUND, f'There is no gallery "{gallery}". GET /galleries lists them.')


def find_gallery_names(store: Store, name: str) -> list[str]:
    """Return the gallery names that equal `name` in any letter case, with an exact match first."""
    with store.database.read() as connection:
        names = [row.name for row in all_galleries(connection) if row.name.lower() == name.lower()]
    return sorted(names, key=lambda other: (other != name, other))


def update_gallery(
    store: Store, gallery: str, update: GalleryUpdate, if_version: str | None, create: bool = False
) -> GalleryItem:
    def require_intended_gallery(snapshot: Snapshot) -> None:
        """Do not recreate a gallery that was deleted, or create one from a mistyped name."""
        if if_version is not None:
            snapshot.require_existing()
        elif not (create or gallery == DEFAULT_GALLERY):
            snapshot.require_existing("GET /galleries lists them, and `?create=true` makes a new one.")

    settings = update.model_dump(exclude_unset=True)
    if "time_zone" in settings:
        settings["time_zone"] = check_time_zone(settings["time_zone"])
    if settings.get("photo_check", "off") != "off":
        require_intended_gallery(store.reader.current(gallery))
        fetch_photo_check_networks(store)
    with store.changing(gallery) as change:
        require_intended_gallery(change.before)
        require_gallery_version(change.before.gallery, if_version)
        threshold = change.before.gallery.photo_check_threshold
        if settings.get("photo_check") == "off" or settings.get("photo_check_threshold", threshold) != threshold:
            delete_photo_checks(change.connection, change.gallery_id())
        if "time_zone" in settings:
            _move_days(change, settings["time_zone"])
        if "keep_checkins_days" in settings:
            set_retention(change.connection, change.gallery_id(), settings["keep_checkins_days"])
        if settings or not change.before.exists:
            change.apply(**{name: value for name, value in settings.items() if name != "keep_checkins_days"})
            change.audit("update_gallery", **settings)
        return _gallery_items(store, change.connection, gallery)[0]


def _move_days(change: Change, time_zone: str) -> None:
    """Move people's dates, so that each stays on the same calendar day in the gallery's new time zone."""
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


def _gallery_items(store: Store, connection: Connection, only: str | None) -> list[GalleryItem]:
    rows = {row.name: row for row in all_galleries(connection) if only in (None, row.name)}
    items = []
    for summary in gallery_summaries(connection):
        if row := rows.get(summary.name):
            status = {
                "version": gallery_version(row),
                "keep_checkins_days": keep_days(connection, row.id),
                "webhook": webhook_status(connection, row.id),
                "photo_check_status": photo_check_status(store, connection, row),
                "erasure_held_until": erasure_held_until(connection, row),
            }
            items.append(GalleryItem.model_validate(vars(row) | summary._asdict() | status, from_attributes=True))
    return items


def galleries_lacking_networks(store: Store, only: str | None = None) -> set[str]:
    """Return the names of the galleries that need a network which this server does not have."""
    with store.database.read() as connection:
        rows = [row for row in all_galleries(connection) if only in (None, row.name)]
    lacking = set()
    for row in rows:
        try:
            if row.network:
                store.extractor.embedder(row.network)
            photo_check_of(store, row)
        except KernelfaceError:
            lacking.add(row.name)
    return lacking


def list_events(store: Store, gallery: str, wanted: AuditFilter, before: int | None, limit: int) -> AuditPage:
    with store.database.read() as connection:
        row = find_gallery(connection, gallery)
        since, until = parse_period(wanted.since, wanted.until, row.time_zone if row else "UTC")
        events = latest_audit_events(connection, gallery, wanted._replace(since=since, until=until), before, limit + 1)
    return AuditPage(
        items=[AuditEvent(**event._asdict()) for event in events[:limit]],
        next_cursor=to_cursor(events[limit - 1].id) if len(events) > limit else None,
    )


def history_of(connection: Connection, gallery: str, identity_id: str) -> list[AuditRow]:
    """Return a person's audit events, oldest first, including those of identities that were merged into theirs."""
    own_ids, events = [identity_id], {}
    for own_id in own_ids:  # the list grows with each merge that is found
        for event in latest_audit_events(connection, gallery, AuditFilter(own_id)):
            events[event.id] = event
            if event.action == "merge_identities" and event.subjects["identity_ids"][1] not in own_ids:
                own_ids.append(event.subjects["identity_ids"][1])
    return [_without_other_people(events[event_id], own_ids) for event_id in sorted(events)]


def _without_other_people(event: AuditRow, own_ids: list[str]) -> AuditRow:
    named = event.subjects["identity_ids"]
    if set(named) <= set(own_ids):
        return event
    return event._replace(subjects={"identity_ids": [identity_id for identity_id in named if identity_id in own_ids]})
