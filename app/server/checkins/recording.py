"""Record check-ins. One stay is one row, whichever camera, worker or replica reports it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple, Self

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...gallery.names import PersonSelector
from ...imaging.photo_check import PhotoCheck, Verdict
from ...networks import weights
from ...networks.weights import PHOTO_CHECK
from ...recognition.spaces import Decision
from ...store.galleries import DELETE_CHECKIN, GalleryRow, find_gallery, insert_audit_event
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...store.tables import now, timestamp
from ...store.transactions import request_id
from ...times import parse_time, seconds_of
from .log import Checkin, retention_cutoff
from .queries import (
    CheckinRow,
    NewCheckin,
    Source,
    any_removed_stays_before,
    count_photo_checks,
    delete_checkin_row,
    delete_removed_stays_before,
    find_checkin,
    insert_checkins,
    insert_photo_check,
    keep_days,
    last_checkin_id,
    lock_log,
    removed_stay_last_seen,
    save_removed_stay,
    set_last_seen,
    stay_near,
)

# A stay ends once its person is out of sight for the gallery's interval, or for this if it is shorter. Or else, under
# an interval of a day, one row would stand for someone who comes every day.
_LONGEST_BREAK_SECONDS = 300
# Reports that come faster than this, as single frames do, cost no write.
_NOTE_STAY_AFTER_SECONDS = 3
_LATE_SECONDS = 60  # beyond any delay on the way, so the visit was typed in or found in a recording

Status = Literal["recorded", "repeat", "removed", "unknown", "lapsed", "refused", "log_off"]

_CLOCK_SLACK_SECONDS = 60  # by which the caller's clock may be ahead of ours


class PhotoCheckStatus(NamedTuple):
    problem: str | None
    visits: int
    marked: int
    not_judged: dict[str, int]


def photo_check_of(store: Store, gallery: GalleryRow) -> PhotoCheck | None:
    """Without its networks, a gallery that refuses pictures cannot answer. One that marks them says so each time."""
    if gallery.photo_check == "off":
        return None
    refuses = gallery.photo_check == "refuse"
    if refuses and (fault := store.photo_networks.fault):
        raise fault
    return PhotoCheck(store.photo_networks, refuses, gallery.photo_check_threshold)


def get_networks(store: Store) -> None:
    """Before a gallery turns the check on."""
    if not (fault := store.photo_networks.fault):
        return
    cause = "HF_HUB_OFFLINE forbids fetching them."
    if weights.may_download():
        try:
            weights.fetch_weights(PHOTO_CHECK, store.settings)
            return
        except KernelfaceError as error:
            cause = error.detail
    other_ways = weights.download_alternatives(PHOTO_CHECK, store.settings)
    raise KernelfaceError(fault.code, f"Nothing was changed. {fault.detail} {cause} {other_ways}")


def photo_check_status(store: Store, connection: Connection, gallery: GalleryRow) -> PhotoCheckStatus | None:
    if gallery.photo_check == "off":
        return None
    fault, counts = store.photo_networks.fault, count_photo_checks(connection, gallery.id)
    passed, marked = counts.pop("passed", 0), counts.pop("looks_like_picture", 0)
    return PhotoCheckStatus(fault.detail if fault else None, passed + marked + sum(counts.values()), marked, counts)


@dataclass(frozen=True)
class Sighting:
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


def check_in(store: Store, snapshot: Snapshot, reports: Sequence[Sighting]) -> list[Outcome]:
    """Record the reports, and return what became of each."""
    gallery = snapshot.gallery
    for finding in filter(None, (report.finding for report in reports)):
        with locked_log(store, gallery.name) as connection:
            insert_photo_check(connection, gallery.id, finding)
    return [_known_outcome(store, snapshot, report) or _record(store, gallery, report) for report in reports]


def check_in_without_writing(store: Store, snapshot: Snapshot, reports: Sequence[Sighting]) -> list[Outcome] | None:
    """Return what `check_in` would, or None if any report needs a write. Most reports of a stay need none."""
    outcomes = []
    for report in reports:
        if report.finding or (outcome := _known_outcome(store, snapshot, report)) is None:
            return None
        outcomes.append(outcome)
    return outcomes


def _known_outcome(store: Store, snapshot: Snapshot, report: Sighting) -> Outcome | None:
    """Return None if the report has to be written."""
    if report.photo_check and report.photo_check.result == "refused":
        return Outcome("refused")
    if has_lapsed(snapshot, report):
        return Outcome("lapsed")
    with store.database.read() as connection:
        if keep_days(connection, snapshot.gallery.id) is None:
            return Outcome("log_off")
        if report.identity_id is None:
            return Outcome("unknown")
        if stay := _stay(connection, snapshot.gallery, report.identity_id, report.at):
            return None if _prolongs(stay.last_seen_at or stay.at, report) else Outcome("repeat", stay.at)
        last_seen = _removed_stay(connection, snapshot.gallery, report.identity_id, report.at)
    return Outcome("removed") if last_seen and not _prolongs(last_seen, report) else None


def _record(store: Store, gallery: GalleryRow, report: Sighting) -> Outcome:
    with locked_log(store, gallery.name) as connection:
        person = hold_person(connection, gallery, report)
        last_seen = _removed_stay(connection, gallery, person, report.at)
        if last_seen and not _stay(connection, gallery, person, report.at):
            save_removed_stay(connection, gallery.id, person, max(last_seen, report.at))
            return Outcome("removed")
        row, is_new = insert_or_extend_stay(connection, gallery, person, report)
    return Outcome("recorded" if is_new else "repeat", row.at)


def has_lapsed(snapshot: Snapshot, report: Sighting) -> bool:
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


def hold_person(connection: Connection, gallery: GalleryRow, report: Sighting) -> str:
    """Keep the report's person and the log from being erased until the commit. Returns the person's id."""
    if report.identity_id is None or not lock_log(connection, gallery.id, report.identity_id):
        raise KernelfaceError(
            Code.OVERLOADED, "This person or the log was changed just now, and nothing was recorded. Try again."
        )
    return report.identity_id


def insert_or_extend_stay(
    connection: Connection, gallery: GalleryRow, identity_id: str, report: Sighting
) -> tuple[CheckinRow, bool]:
    """Return the row that stands for the report, and whether it is new. Call it after `hold_person`."""
    if stay := _stay(connection, gallery, identity_id, report.at):
        if _prolongs(stay.last_seen_at or stay.at, report):
            set_last_seen(connection, stay.id, report.at)
        return stay, False
    mark = report.photo_check.result if report.photo_check else None
    entered_at = now() if time.time() - seconds_of(report.at) > _LATE_SECONDS else None
    visit = NewCheckin(identity_id, report.at, None, report.source, report.distance_ratio, mark, entered_at)
    insert_checkins(connection, gallery.id, [visit])
    return CheckinRow(last_checkin_id(connection, gallery.id), *visit), True


def _stay(connection: Connection, gallery: GalleryRow, identity_id: str, at: str) -> CheckinRow | None:
    """The check-in that already stands for this time: it is too near, or its stay has not ended."""
    moment, interval = datetime.fromisoformat(at), timedelta(seconds=gallery.checkin_interval_seconds)
    return stay_near(
        connection,
        identity_id,
        before=timestamp(moment + interval),
        after=timestamp(moment - interval),
        seen_after=timestamp(moment - timedelta(seconds=_break_seconds(gallery))),
    )


def _break_seconds(gallery: GalleryRow) -> int:
    return min(gallery.checkin_interval_seconds, _LONGEST_BREAK_SECONDS)


def _prolongs(last_seen: str, report: Sighting) -> bool:
    return report.source == "face" and seconds_of(report.at) - seconds_of(last_seen) >= _NOTE_STAY_AFTER_SECONDS


def remember_removed_stay(connection: Connection, gallery: GalleryRow, row: CheckinRow) -> None:
    """Keep the camera from writing a removed row again while its person is still there."""
    last_seen = row.last_seen_at or (row.at if row.source == "face" else None)
    if last_seen and time.time() - seconds_of(last_seen) < _break_seconds(gallery):
        save_removed_stay(connection, gallery.id, row.identity_id, last_seen)


def _removed_stay(connection: Connection, gallery: GalleryRow, identity_id: str, at: str) -> str | None:
    """Return when the person was last seen, if this time belongs to a stay whose row was removed."""
    last_seen = removed_stay_last_seen(connection, identity_id)
    return last_seen if abs(seconds_of(at) - seconds_of(last_seen)) < _break_seconds(gallery) else None


def forget_removed_stays(store: Store) -> None:
    """Erase the removed stays that have ended."""
    cutoff = timestamp(datetime.now(UTC) - timedelta(seconds=_LONGEST_BREAK_SECONDS))
    with store.database.read() as connection:
        if not any_removed_stays_before(connection, cutoff):
            return
    with store.database.write("/removed stays") as connection:
        delete_removed_stays_before(connection, cutoff)


def add_checkin(store: Store, gallery: str, who: PersonSelector, at: str | None) -> tuple[Checkin, bool]:
    """The check-in that stands for the visit, and whether it is new. So repeating a call is harmless."""
    snapshot = store.reader.current(gallery)
    label = snapshot.roster.find(who)
    report = Sighting(snapshot.roster.identity_ids[label], _visit_time(at, snapshot.gallery.time_zone), source="hand")
    if has_lapsed(snapshot, report):
        raise KernelfaceError(
            Code.LAPSED, "This person's `valid_until` had passed by then, so nothing was recorded. Renew it first."
        )
    with locked_log(store, gallery) as connection:
        days = keep_days(connection, snapshot.gallery.id)
        if days is None:
            raise KernelfaceError(
                Code.LOG_OFF, f"This gallery keeps no check-ins. PATCH /galleries/{gallery} with `keep_checkins_days`."
            )
        if report.at < retention_cutoff(days):
            raise KernelfaceError(Code.INVALID_REQUEST, f"That time is too long ago: the log keeps {days} days.")
        row, is_new = insert_or_extend_stay(
            connection, snapshot.gallery, hold_person(connection, snapshot.gallery, report), report
        )
        if is_new:
            insert_audit_event(connection, gallery, "add_checkin", request_id.get(), _subjects(row))
    return Checkin.of(row, snapshot.roster.headings[label]), is_new


def delete_checkin(store: Store, gallery: str, checkin_id: int) -> None:
    with locked_log(store, gallery) as connection:
        owner = find_gallery(connection, gallery)
        row = find_checkin(connection, owner.id, checkin_id) if owner else None
        if owner is None or row is None:
            raise KernelfaceError(
                Code.CHECKIN_NOT_FOUND, "This gallery has no such check-in. It may be deleted by now."
            )
        delete_checkin_row(connection, row.id)
        remember_removed_stay(connection, owner, row)
        insert_audit_event(connection, gallery, DELETE_CHECKIN, request_id.get(), _subjects(row))


def _visit_time(text: str | None, time_zone: str) -> str:
    if text is None:
        return now()
    at = parse_time(text, "at", time_zone)
    if seconds_of(at) > time.time() + _CLOCK_SLACK_SECONDS:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"That time is yet to come. One without a zone is read as {time_zone}'s."
        )
    return min(timestamp(datetime.fromisoformat(at)), now())


def _subjects(row: CheckinRow) -> dict[str, object]:
    """Not the visit's time: the audit trail outlives the log."""
    return {"identity_ids": [row.identity_id], "checkin_id": row.id}
