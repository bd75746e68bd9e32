"""The check-in log: turn it on, record a visit, read it, and erase what is too old."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from ..errors import Code, KernelfaceError
from ..storage import checkins
from ..storage.galleries import GalleryRow
from ..storage.rows import timestamp
from .state.roster import Roster
from .state.store import Store

MAX_KEEP_DAYS = 3_650
_REPEAT = timedelta(minutes=1)
_LAST_TIME = datetime.max.replace(tzinfo=UTC)

Status = Literal["recorded", "repeat", "unknown", "log_off"]


class Outcome(NamedTuple):
    status: Status
    at: str | None = None


class Checkin(NamedTuple):
    id: int
    identity_id: str
    external_id: str | None
    identity: str
    at: str


@dataclass(frozen=True)
class Selection:
    identity_id: str | None = None
    external_id: str | None = None
    since: str | None = None
    until: str | None = None
    newest_first: bool = False


def keep_checkins(store: Store, gallery: str, days: int | None) -> None:
    """None turns the log off, and erases it."""
    with store.changing(gallery) as change:
        change.before.require_existing()
        checkins.set_keep_days(change.connection, change.gallery_id(), days)
        if days:
            checkins.delete_older(change.connection, change.gallery_id(), _cutoff(days))
        change.audit("update_gallery", keep_checkins_days=days)


def days_kept(store: Store) -> dict[str, int]:
    """For each gallery whose log is on."""
    with store.database.read() as connection:
        return {log.gallery: log.keep_days for log in checkins.logs(connection)}


def outcome_without_writing(store: Store, gallery: GalleryRow, identity_id: str | None, at: str) -> Outcome | None:
    """None if the visit is one to `record`."""
    with store.database.read() as connection:
        if checkins.keep_days(connection, gallery.id) is None:
            return Outcome("log_off")
        return _repeat(connection, identity_id, at) if identity_id else Outcome("unknown")


def record(store: Store, gallery: GalleryRow, identity_id: str, at: str) -> Outcome:
    """The log has a lock of its own, which on PostgreSQL no fit holds.

    Ids are taken under it and so commit in order: a reader that has seen one has missed none before it.
    """
    with store.database.write(f"{gallery.name}/checkins") as connection:
        if not checkins.hold(connection, gallery.id, identity_id):
            raise KernelfaceError(
                Code.OVERLOADED, "This person or the log was changed just now, and nothing was recorded. Try again."
            )
        if repeat := _repeat(connection, identity_id, at):
            return repeat
        checkins.add_many(connection, gallery.id, [(identity_id, at)])
    return Outcome("recorded", at)


def list_checkins(
    store: Store, gallery: str, selection: Selection, after: int | None, limit: int
) -> tuple[list[Checkin], bool]:
    """A page, and whether more follow."""
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        roster, days = snapshot.roster, checkins.keep_days(connection, snapshot.gallery.id)
        people = _selected_people(roster, selection)
        if days is None or not people:
            return [], False
        rows = checkins.page(
            connection,
            snapshot.gallery.id,
            identity_id=people[0],
            since=max(selection.since or "", _cutoff(days)),
            until=selection.until,
            after=after,
            newest_first=selection.newest_first,
            limit=limit + 1,
        )
    labelled = ((row, roster.label_of(row.identity_id)) for row in rows[:limit])
    return [
        Checkin(row.id, row.identity_id, roster.external_ids[label], roster.names[label], row.at)
        for row, label in labelled
    ], len(rows) > limit


def restore(connection: Connection, gallery_id: str, days: int, visits: list[tuple[str, datetime]]) -> None:
    """From an export, less what has grown too old since."""
    checkins.set_keep_days(connection, gallery_id, days)
    cutoff = datetime.fromisoformat(_cutoff(days))
    kept = sorted((visit for visit in visits if cutoff <= visit[1] <= _LAST_TIME), key=itemgetter(1))
    checkins.add_many(connection, gallery_id, [(identity_id, timestamp(at)) for identity_id, at in kept])


def prune(store: Store, gallery: str | None = None) -> None:
    """Erase the old check-ins of one gallery, or of all. Takes no lock where there are none."""
    with store.database.read() as connection:
        due = [
            log
            for log in checkins.logs(connection)
            if gallery in (None, log.gallery) and _has_old_rows(connection, log)
        ]
    for log in due:
        with store.database.write(log.gallery) as connection:
            if days := checkins.keep_days(connection, log.gallery_id):
                checkins.delete_older(connection, log.gallery_id, _cutoff(days))


def _selected_people(roster: Roster, selection: Selection) -> list[str | None]:
    """The one person's id, or None for everyone, or nothing if nobody fits."""
    if selection.identity_id is None and selection.external_id is None:
        return [None]
    return [
        identity_id
        for identity_id, external_id in zip(roster.identity_ids, roster.external_ids, strict=True)
        if selection.identity_id in (None, identity_id) and selection.external_id in (None, external_id)
    ]


def _has_old_rows(connection: Connection, log: checkins.Log) -> bool:
    return any(oldest.at < _cutoff(log.keep_days) for oldest in checkins.page(connection, log.gallery_id, limit=1))


def _repeat(connection: Connection, identity_id: str, at: str) -> Outcome | None:
    latest = checkins.latest_time(connection, identity_id)
    if latest and abs(datetime.fromisoformat(at) - datetime.fromisoformat(latest)) < _REPEAT:
        return Outcome("repeat", latest)
    return None


def _cutoff(days: int) -> str:
    return timestamp(datetime.now(UTC) - timedelta(days=days))
