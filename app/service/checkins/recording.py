"""Record a visit. One stay is one row, whichever camera, worker or replica reports it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Self

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...faces.photo_check import Verdict
from ...matching.decision import Decision
from ...storage import checkins, photo_checks
from ...storage.checkins import CheckinRow, NewCheckin, Source
from ...storage.galleries import GalleryRow
from ...storage.rows import now, timestamp
from ..state.snapshot import Snapshot
from ..state.store import Store
from ..times import seconds_of

# Whoever follows a face reports it this often, so that the log knows the stay goes on.
REPORT_EVERY_SECONDS = 5
MIN_INTERVAL_SECONDS = 2 * REPORT_EVERY_SECONDS
MAX_INTERVAL_SECONDS = 24 * 3_600
# A stay ends once its person is out of sight for the gallery's interval, or for this if it is shorter. Or else, under
# an interval of a day, one row would stand for someone who comes every day.
_LONGEST_BREAK_SECONDS = 300
# Reports that come faster than this, as single frames do, cost no write.
_NOTE_STAY_AFTER_SECONDS = 3
_LATE_SECONDS = 60  # beyond any delay on the way, so the visit was typed in or found in a recording

Status = Literal["recorded", "repeat", "unknown", "lapsed", "refused", "log_off"]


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


def check_in(store: Store, snapshot: Snapshot, report: Report) -> Outcome:
    if report.finding:
        count_finding(store, snapshot.gallery, report.finding)
    return outcome_without_writing(store, snapshot, report) or record(store, snapshot.gallery, report)


def count_finding(store: Store, gallery: GalleryRow, finding: str) -> None:
    with locked_log(store, gallery.name) as connection:
        photo_checks.add(connection, gallery.id, finding)


def outcome_without_writing(store: Store, snapshot: Snapshot, report: Report) -> Outcome | None:
    """None if the report is one to `record`."""
    if report.photo_check and report.photo_check.result == "refused":
        return Outcome("refused")
    if has_lapsed(snapshot, report):
        return Outcome("lapsed")
    with store.database.read() as connection:
        if checkins.keep_days(connection, snapshot.gallery.id) is None:
            return Outcome("log_off")
        if report.identity_id is None:
            return Outcome("unknown")
        stay = _stay(connection, snapshot.gallery, report.identity_id, report.at)
    return Outcome("repeat", stay.at) if stay and not _prolongs(stay, report) else None


def record(store: Store, gallery: GalleryRow, report: Report) -> Outcome:
    with locked_log(store, gallery.name) as connection:
        row, is_new = enter(connection, gallery, report)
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


def enter(connection: Connection, gallery: GalleryRow, report: Report) -> tuple[CheckinRow, bool]:
    """Under `locked_log`: the row that stands for the report, and whether it is new."""
    if report.identity_id is None or not checkins.hold(connection, gallery.id, report.identity_id):
        raise KernelfaceError(
            Code.OVERLOADED, "This person or the log was changed just now, and nothing was recorded. Try again."
        )
    if stay := _stay(connection, gallery, report.identity_id, report.at):
        if _prolongs(stay, report):
            checkins.set_last_seen(connection, stay.id, report.at)
        return stay, False
    mark = report.photo_check.result if report.photo_check else None
    entered_at = now() if time.time() - seconds_of(report.at) > _LATE_SECONDS else None
    visit = NewCheckin(report.identity_id, report.at, None, report.source, report.distance_ratio, mark, entered_at)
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
        seen_after=timestamp(moment - min(interval, timedelta(seconds=_LONGEST_BREAK_SECONDS))),
    )


def _prolongs(stay: CheckinRow, report: Report) -> bool:
    unseen = seconds_of(report.at) - seconds_of(stay.last_seen_at or stay.at)
    return report.source == "face" and unseen >= _NOTE_STAY_AFTER_SECONDS
