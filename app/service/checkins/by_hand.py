"""What staff do to the log: record a visit that the camera missed, and remove a wrong one."""

import time
from datetime import datetime

from ...errors import Code, KernelfaceError
from ...storage import audit, checkins, galleries
from ...storage.rows import now, timestamp
from ..names import Who
from ..state.store import Store
from ..state.writing import request_id
from ..times import parse_time, seconds_of
from .keeping import cutoff
from .listing import Checkin
from .recording import Report, enter, has_lapsed, hold_person, locked_log, remember_removed_stay

_CLOCK_SLACK_SECONDS = 60  # by which the caller's clock may be ahead of ours


def add_checkin(store: Store, gallery: str, who: Who, at: str | None) -> tuple[Checkin, bool]:
    """The check-in that stands for the visit, and whether it is new. So repeating a call is harmless."""
    snapshot = store.reader.current(gallery)
    label = snapshot.roster.find(who)
    report = Report(snapshot.roster.identity_ids[label], _visit_time(at, snapshot.gallery.time_zone), source="hand")
    if has_lapsed(snapshot, report):
        raise KernelfaceError(
            Code.LAPSED, "This person's `valid_until` had passed by then, so nothing was recorded. Renew it first."
        )
    with locked_log(store, gallery) as connection:
        days = checkins.keep_days(connection, snapshot.gallery.id)
        if days is None:
            raise KernelfaceError(
                Code.LOG_OFF, f"This gallery keeps no check-ins. PATCH /galleries/{gallery} with `keep_checkins_days`."
            )
        if report.at < cutoff(days):
            raise KernelfaceError(Code.INVALID_REQUEST, f"That time is too long ago: the log keeps {days} days.")
        row, is_new = enter(connection, snapshot.gallery, hold_person(connection, snapshot.gallery, report), report)
        if is_new:
            audit.record(connection, gallery, "add_checkin", request_id.get(), _subjects(row))
    return Checkin.of(row, snapshot.roster.headings[label]), is_new


def delete_checkin(store: Store, gallery: str, checkin_id: int) -> None:
    with locked_log(store, gallery) as connection:
        owner = galleries.find(connection, gallery)
        row = checkins.find(connection, owner.id, checkin_id) if owner else None
        if owner is None or row is None:
            raise KernelfaceError(
                Code.CHECKIN_NOT_FOUND, "This gallery has no such check-in. It may be deleted by now."
            )
        checkins.delete(connection, row.id)
        remember_removed_stay(connection, owner, row)
        audit.record(connection, gallery, audit.DELETE_CHECKIN, request_id.get(), _subjects(row))


def _visit_time(text: str | None, time_zone: str) -> str:
    if text is None:
        return now()
    at = parse_time(text, "at", time_zone)
    if seconds_of(at) > time.time() + _CLOCK_SLACK_SECONDS:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"That time is yet to come. One without a zone is read as {time_zone}'s."
        )
    return min(timestamp(datetime.fromisoformat(at)), now())


def _subjects(row: checkins.CheckinRow) -> dict[str, object]:
    """Not the visit's time: the audit trail outlives the log."""
    return {"identity_ids": [row.identity_id], "checkin_id": row.id}
