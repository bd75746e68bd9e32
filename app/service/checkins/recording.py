"""Record a visit. One stay is one row, whichever camera, worker or replica reports it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple, Self

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...faces.photo_check import Verdict
from ...matching.decision import Decision
from ...storage import checkins, photo_checks, removed_stays
from ...storage.checkins import CheckinRow, NewCheckin, Source
from ...storage.galleries import GalleryRow
from ...storage.rows import now, timestamp
from ..state.snapshot import Snapshot
from ..state.store import Store
from ..times import seconds_of

# A stay ends once its person is out of sight for the gallery's interval, or for this if it is shorter. Or else, under
# an interval of a day, one row would stand for someone who comes every day.
_LONGEST_BREAK_SECONDS = 300
# Reports that come faster than this, as single frames do, cost no write.
_NOTE_STAY_AFTER_SECONDS = 3
_LATE_SECONDS = 60  # beyond any delay on the way, so the visit was typed in or found in a recording

Status = Literal["recorded", "repeat", "removed", "unknown", "lapsed", "refused", "log_off"]


@dataclass(frozen=True)
class Report:
    """That someone is at the desk."""

    identity_id: str | None  # None for a stranger
    at: str = field(default_factory=now)
    distance_ratio: float | None = None  # the face's distance over the threshold
    photo_check: Verdict | None = None
    source: Source = "face"
    is_news: bool = True  # False for a visit's later reports

    @classmethod
    def of(cls, snapshot: Snapshot, decision: Decision) -> Self:
        if not decision.accepted:
            return cls(None, photo_check=decision.photo_check)
        nearest = decision.candidates[0]
        identity_id, ratio = snapshot.roster.identity_ids[nearest.label], nearest.distance / decision.threshold
        return cls(identity_id, distance_ratio=ratio, photo_check=decision.photo_check)

    @property
    def finding(self) -> str | None:
        """What the gallery's status should count, once for each visit."""
        return (self.photo_check.reason or "passed") if self.photo_check and self.is_news else None


class Outcome(NamedTuple):
    status: Status
    at: str | None = None


def check_in(store: Store, snapshot: Snapshot, reports: Sequence[Report]) -> list[Outcome]:
    """Record the reports, and return what became of each."""
    gallery = snapshot.gallery
    for finding in filter(None, (report.finding for report in reports)):
        with locked_log(store, gallery.name) as connection:
            photo_checks.add(connection, gallery.id, finding)
    return [_known_outcome(store, snapshot, report) or _record(store, gallery, report) for report in reports]


def check_in_without_writing(store: Store, snapshot: Snapshot, reports: Sequence[Report]) -> list[Outcome] | None:
    """Return what `check_in` would, or None if any report needs a write. Most reports of a stay need none."""
    outcomes = []
    for report in reports:
        if report.finding or (outcome := _known_outcome(store, snapshot, report)) is None:
            return None
        outcomes.append(outcome)
    return outcomes


def _known_outcome(store: Store, snapshot: Snapshot, report: Report) -> Outcome | None:
    """Return None if the report has to be written."""
    if report.photo_check and report.photo_check.result == "refused":
        return Outcome("refused")
    if has_lapsed(snapshot, report):
        return Outcome("lapsed")
    with store.database.read() as connection:
        if checkins.keep_days(connection, snapshot.gallery.id) is None:
            return Outcome("log_off")
        if report.identity_id is None:
            return Outcome("unknown")
        if stay := _stay(connection, snapshot.gallery, report.identity_id, report.at):
            return None if _prolongs(stay.last_seen_at or stay.at, report) else Outcome("repeat", stay.at)
        last_seen = _removed_stay(connection, snapshot.gallery, report.identity_id, report.at)
    return Outcome("removed") if last_seen and not _prolongs(last_seen, report) else None


def _record(store: Store, gallery: GalleryRow, report: Report) -> Outcome:
    with locked_log(store, gallery.name) as connection:
        person = hold_person(connection, gallery, report)
        last_seen = _removed_stay(connection, gallery, person, report.at)
        if last_seen and not _stay(connection, gallery, person, report.at):
            removed_stays.save(connection, gallery.id, person, max(last_seen, report.at))
            return Outcome("removed")
        row, is_new = enter(connection, gallery, person, report)
    return Outcome("recorded" if is_new else "repeat", row.at)


def has_lapsed(snapshot: Snapshot, report: Report) -> bool:
    if report.identity_id is None:
        return False
    person = snapshot.roster.headings[snapshot.roster.label_of(report.identity_id)]
    return seconds_of(person.valid_until) <= seconds_of(report.at)


@contextmanager
def locked_log(store: Store, gallery: str) -> Iterator[Connection]:
    """The log has a lock of its own, which on PostgreSQL no fit holds.

    Ids are taken under it and so commit in order: a reader that has seen one has missed none before it.
    """
    with store.database.write(f"{gallery}/checkins") as connection:
        yield connection


def hold_person(connection: Connection, gallery: GalleryRow, report: Report) -> str:
    """Keep the report's person and the log from being erased until the commit. Returns the person's id."""
    if report.identity_id is None or not checkins.hold(connection, gallery.id, report.identity_id):
        raise KernelfaceError(
            Code.OVERLOADED, "This person or the log was changed just now, and nothing was recorded. Try again."
        )
    return report.identity_id


def enter(connection: Connection, gallery: GalleryRow, identity_id: str, report: Report) -> tuple[CheckinRow, bool]:
    """Return the row that stands for the report, and whether it is new. Call it after `hold_person`."""
    if stay := _stay(connection, gallery, identity_id, report.at):
        if _prolongs(stay.last_seen_at or stay.at, report):
            checkins.set_last_seen(connection, stay.id, report.at)
        return stay, False
    mark = report.photo_check.result if report.photo_check else None
    entered_at = now() if time.time() - seconds_of(report.at) > _LATE_SECONDS else None
    visit = NewCheckin(identity_id, report.at, None, report.source, report.distance_ratio, mark, entered_at)
    checkins.add_many(connection, gallery.id, [visit])
    return CheckinRow(checkins.last_id(connection, gallery.id), *visit), True


def _stay(connection: Connection, gallery: GalleryRow, identity_id: str, at: str) -> CheckinRow | None:
    """The check-in that already stands for this time: it is too near, or its stay has not ended."""
    moment, interval = datetime.fromisoformat(at), timedelta(seconds=gallery.checkin_interval_seconds)
    return checkins.stay_near(
        connection,
        identity_id,
        before=timestamp(moment + interval),
        after=timestamp(moment - interval),
        seen_after=timestamp(moment - timedelta(seconds=_break_seconds(gallery))),
    )


def _break_seconds(gallery: GalleryRow) -> int:
    return min(gallery.checkin_interval_seconds, _LONGEST_BREAK_SECONDS)


def _prolongs(last_seen: str, report: Report) -> bool:
    return report.source == "face" and seconds_of(report.at) - seconds_of(last_seen) >= _NOTE_STAY_AFTER_SECONDS


def remember_removed_stay(connection: Connection, gallery: GalleryRow, row: CheckinRow) -> None:
    """Keep the camera from writing a removed row again while its person is still there."""
    last_seen = row.last_seen_at or (row.at if row.source == "face" else None)
    if last_seen and time.time() - seconds_of(last_seen) < _break_seconds(gallery):
        removed_stays.save(connection, gallery.id, row.identity_id, last_seen)


def _removed_stay(connection: Connection, gallery: GalleryRow, identity_id: str, at: str) -> str | None:
    """Return when the person was last seen, if this time belongs to a stay whose row was removed."""
    last_seen = removed_stays.last_seen(connection, identity_id)
    return last_seen if abs(seconds_of(at) - seconds_of(last_seen)) < _break_seconds(gallery) else None


def forget_removed_stays(store: Store) -> None:
    """Erase the removed stays that have ended."""
    cutoff = timestamp(datetime.now(UTC) - timedelta(seconds=_LONGEST_BREAK_SECONDS))
    with store.database.read() as connection:
        if not removed_stays.any_older(connection, cutoff):
            return
    with store.database.write("/removed stays") as connection:
        removed_stays.delete_older(connection, cutoff)
