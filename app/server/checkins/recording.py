"""Record check-ins from sightings, and set up the photo check that comes before them.

A stay is the time for which a person remains in sight. One stay is one check-in, whichever cameras, workers or
replicas report it.
"""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Self

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...gallery.names import PersonSelector
from ...imaging.photo_check import PhotoCheck, Verdict
from ...networks import weights
from ...networks.weights import PHOTO_CHECK
from ...recognition.spaces import Decision
from ...store.rows import DELETE_CHECKIN, GalleryRow, find_gallery, insert_audit_event
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...store.tables import now, timestamp
from ...times import parse_time, seconds_of
from ...tracking.tracker import BACKGROUND_SHARE
from . import queries
from .log import retention_cutoff
from .queries import CheckinRow
from .schemas import CheckinItem, CheckinOutcome, PhotoCheckStatus, Source

# A stay ends when its person is out of sight for the gallery's check-in interval, or for this time if that is shorter.
# Otherwise, with an interval of a day, one check-in would cover someone who comes every day.
_MAX_BREAK_SECONDS = 300
_EXTEND_STAY_SECONDS = 3  # a stay's end is written at most this often, so most frames need no write
_BACKDATED_SECONDS = 60  # longer than any network delay, so an older sighting was typed in or found in a recording
_CLOCK_SKEW_SECONDS = 60  # how far a caller's clock may be ahead of ours


@dataclass(frozen=True)
class Sighting:
    """A report that someone is at the door."""

    identity_id: str | None  # None for a stranger
    at: str = field(default_factory=now)
    distance_ratio: float | None = None  # the distance over the threshold; near 1 for a weak match
    photo_check: Verdict | None = None
    source: Source = "face"
    is_news: bool = True  # False for a visit's later sightings
    door: str | None = None

    @classmethod
    def of(cls, snapshot: Snapshot, decision: Decision, door: str | None) -> Self:
        if not decision.accepted:
            return cls(None, photo_check=decision.photo_check)
        nearest = decision.candidates[0]
        identity_id, ratio = snapshot.roster.identity_ids[nearest.label], nearest.distance / decision.threshold
        return cls(identity_id, distance_ratio=ratio, photo_check=decision.photo_check, door=door)

    @property
    def photo_finding(self) -> str | None:
        """What to count in the photo check's statistics, which count each visit once."""
        return (self.photo_check.reason or "passed") if self.photo_check and self.is_news else None


def foreground_sightings(snapshot: Snapshot, decisions: Sequence[Decision], door: str | None) -> list[Sighting]:
    """Return the sightings in one picture, without any face that is much smaller than the first, the subject's."""
    widths = [min(decision.face.box[2:]) if decision.face and decision.face.box else 0 for decision in decisions]
    return [
        Sighting.of(snapshot, decision, door)
        for decision, width in zip(decisions, widths, strict=True)
        if (decision.accepted or decision.photo_check) and width >= BACKGROUND_SHARE * widths[0]
    ]


def check_in(store: Store, snapshot: Snapshot, sightings: Sequence[Sighting]) -> list[CheckinOutcome]:
    """Record the sightings, and return the outcome of each."""
    gallery = snapshot.gallery
    for finding in filter(None, (sighting.photo_finding for sighting in sightings)):
        with _lock_log(store, gallery.name) as connection:
            queries.insert_photo_check(connection, gallery.id, finding)
    return [_read_outcome(store, snapshot, sighting) or _record(store, gallery, sighting) for sighting in sightings]


def check_in_without_writing(
    store: Store, snapshot: Snapshot, sightings: Sequence[Sighting]
) -> list[CheckinOutcome] | None:
    """Return what `check_in` would, or None if any sighting needs a write."""
    outcomes = []
    for sighting in sightings:
        if sighting.photo_finding or (outcome := _read_outcome(store, snapshot, sighting)) is None:
            return None
        outcomes.append(outcome)
    return outcomes


def _read_outcome(store: Store, snapshot: Snapshot, sighting: Sighting) -> CheckinOutcome | None:
    """Return the sighting's outcome, or None if it has to be written."""
    if sighting.photo_check and sighting.photo_check.result == "refused":
        return CheckinOutcome(status="refused", at=None)
    if has_lapsed(snapshot, sighting):
        return CheckinOutcome(status="lapsed", at=None)
    with store.database.read() as connection:
        # Most sightings continue a stay, and finding the stay shows that the log is on.
        if sighting.identity_id and (
            stay := _find_stay(connection, snapshot.gallery, sighting.identity_id, sighting.at)
        ):
            is_current = not _extends(stay.last_seen_at or stay.at, sighting)
            return CheckinOutcome(status="repeat", at=stay.at) if is_current else None
        if queries.keep_days(connection, snapshot.gallery.id) is None:
            return CheckinOutcome(status="log_off", at=None)
        if sighting.identity_id is None:
            return CheckinOutcome(status="unknown", at=None)
        last_seen = _find_removed_stay(connection, snapshot.gallery, sighting.identity_id, sighting.at)
    return CheckinOutcome(status="removed", at=None) if last_seen and not _extends(last_seen, sighting) else None


def _record(store: Store, gallery: GalleryRow, sighting: Sighting) -> CheckinOutcome:
    with _lock_log(store, gallery.name) as connection:
        identity_id = _lock_person(connection, gallery, sighting)
        last_seen = _find_removed_stay(connection, gallery, identity_id, sighting.at)
        if last_seen and not _find_stay(connection, gallery, identity_id, sighting.at):
            queries.save_removed_stay(connection, gallery.id, identity_id, max(last_seen, sighting.at))
            return CheckinOutcome(status="removed", at=None)
        row, is_new = _insert_or_extend_stay(connection, gallery, identity_id, sighting)
    return CheckinOutcome(status="recorded" if is_new else "repeat", at=row.at)


def has_lapsed(snapshot: Snapshot, sighting: Sighting) -> bool:
    if sighting.identity_id is None:
        return False
    return seconds_of(snapshot.roster.people[sighting.identity_id].valid_until) <= seconds_of(sighting.at)


def _lock_log(store: Store, gallery: str) -> AbstractContextManager[Connection]:
    """Begin a write under the log's own lock, which on PostgreSQL does not wait for a fit.

    Ids are assigned under this lock, so they commit in order, and a reader that follows the log misses none.
    """
    return store.database.write(f"{gallery}/checkins")


def _lock_person(connection: Connection, gallery: GalleryRow, sighting: Sighting) -> str:
    """Stop the sighting's person and the log from being erased until the commit, and return the person's id."""
    if sighting.identity_id is None or not queries.lock_log(connection, gallery.id, sighting.identity_id):
        raise KernelfaceError(
            Code.OVERLOADED, "This person or the log was changed just now, and nothing was recorded. Try again."
        )
    return sighting.identity_id


def _insert_or_extend_stay(
    connection: Connection, gallery: GalleryRow, identity_id: str, sighting: Sighting
) -> tuple[CheckinRow, bool]:
    """Return the check-in that covers the sighting, and whether it is new. Call `_lock_person` first."""
    if stay := _find_stay(connection, gallery, identity_id, sighting.at):
        if _extends(stay.last_seen_at or stay.at, sighting):
            queries.set_last_seen(connection, stay.id, sighting.at)
        return stay, False
    columns = {
        "identity_id": identity_id,
        "at": sighting.at,
        "source": sighting.source,
        "distance_ratio": sighting.distance_ratio,
        "photo_check": sighting.photo_check.result if sighting.photo_check else None,
        "door": sighting.door,
        "entered_at": now() if time.time() - seconds_of(sighting.at) > _BACKDATED_SECONDS else None,
    }
    queries.insert_checkins(connection, gallery.id, [columns])
    return queries.page_of_checkins(connection, gallery.id, limit=1, newest_first=True)[0], True


def _find_stay(connection: Connection, gallery: GalleryRow, identity_id: str, at: str) -> CheckinRow | None:
    """Return the check-in that covers this time, because it is within the interval or its stay has not ended."""
    moment, interval = datetime.fromisoformat(at), timedelta(seconds=gallery.checkin_interval_seconds)
    return queries.stay_near(
        connection,
        identity_id,
        before=timestamp(moment + interval),
        after=timestamp(moment - interval),
        seen_after=timestamp(moment - timedelta(seconds=_break_seconds(gallery))),
    )


def _find_removed_stay(connection: Connection, gallery: GalleryRow, identity_id: str, at: str) -> str | None:
    """Return when the person was last seen, if this time belongs to a stay whose check-in was removed."""
    last_seen = queries.removed_stay_last_seen(connection, identity_id)
    return last_seen if abs(seconds_of(at) - seconds_of(last_seen)) < _break_seconds(gallery) else None


def _break_seconds(gallery: GalleryRow) -> int:
    return min(gallery.checkin_interval_seconds, _MAX_BREAK_SECONDS)


def _extends(last_seen: str, sighting: Sighting) -> bool:
    return sighting.source == "face" and seconds_of(sighting.at) - seconds_of(last_seen) >= _EXTEND_STAY_SECONDS


def forget_removed_stays(store: Store) -> None:
    """Erase the removed stays that have ended."""
    cutoff = timestamp(datetime.now(UTC) - timedelta(seconds=_MAX_BREAK_SECONDS))
    with store.database.read() as connection:
        if not queries.any_removed_stays_before(connection, cutoff):
            return
    with store.database.write("/removed stays") as connection:
        queries.delete_removed_stays_before(connection, cutoff)


def add_checkin(store: Store, gallery: str, who: PersonSelector, at: str | None) -> tuple[CheckinItem, bool]:
    """Check someone in by hand. Return the check-in that covers the visit, and whether it is new."""
    snapshot = store.reader.current(gallery)
    identity_id = snapshot.roster.identity_ids[snapshot.roster.find(who)]
    sighting = Sighting(identity_id, _visit_time(at, snapshot.gallery.time_zone), source="hand")
    if has_lapsed(snapshot, sighting):
        raise KernelfaceError(
            Code.LAPSED, "This person's `valid_until` had passed by then, so nothing was recorded. Renew it first."
        )
    with _lock_log(store, gallery) as connection:
        days = queries.keep_days(connection, snapshot.gallery.id)
        if days is None:
            raise KernelfaceError(
                Code.LOG_OFF, f"This gallery keeps no check-ins. PATCH /galleries/{gallery} with `keep_checkins_days`."
            )
        if sighting.at < retention_cutoff(days):
            raise KernelfaceError(Code.INVALID_REQUEST, f"That time is too long ago: the log keeps {days} days.")
        _lock_person(connection, snapshot.gallery, sighting)
        row, is_new = _insert_or_extend_stay(connection, snapshot.gallery, identity_id, sighting)
        if is_new:
            _audit(connection, gallery, "add_checkin", row)
    return CheckinItem.of(row, snapshot.roster.people[identity_id]), is_new


def delete_checkin(store: Store, gallery: str, checkin_id: int) -> None:
    with _lock_log(store, gallery) as connection:
        owner = find_gallery(connection, gallery)
        row = queries.find_checkin(connection, checkin_id)
        if owner is None or row is None or row.gallery_id != owner.id:
            raise KernelfaceError(
                Code.CHECKIN_NOT_FOUND, "This gallery has no such check-in. It may have been deleted."
            )
        queries.delete_checkin_row(connection, row.id)
        # Remember the stay, so that the camera does not record it again while the person is still there.
        last_seen = row.last_seen_at or (row.at if row.source == "face" else None)
        if last_seen and time.time() - seconds_of(last_seen) < _break_seconds(owner):
            queries.save_removed_stay(connection, owner.id, row.identity_id, last_seen)
        _audit(connection, gallery, DELETE_CHECKIN, row)


def _visit_time(text: str | None, time_zone: str) -> str:
    if text is None:
        return now()
    at = parse_time(text, "at", time_zone)
    if seconds_of(at) > time.time() + _CLOCK_SKEW_SECONDS:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"That time is in the future. A time without a zone is read in {time_zone}."
        )
    return min(timestamp(datetime.fromisoformat(at)), now())


def _audit(connection: Connection, gallery: str, action: str, row: CheckinRow) -> None:
    """The visit's time is left out, because the audit trail is kept for longer than the log."""
    subjects = {"identity_ids": [row.identity_id], "checkin_id": row.id}
    insert_audit_event(connection, gallery, action, **subjects)


def photo_check_of(store: Store, gallery: GalleryRow) -> PhotoCheck | None:
    """Return the gallery's photo check. Without its networks, "refuse" raises, and "mark" judges nothing."""
    if gallery.photo_check == "off":
        return None
    refuses = gallery.photo_check == "refuse"
    if refuses and (fault := store.photo_networks.fault):
        raise fault
    return PhotoCheck(store.photo_networks, refuses, gallery.photo_check_threshold)


def fetch_photo_check_networks(store: Store) -> None:
    """Download the photo check's networks if they are missing, before a gallery turns the check on."""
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
    fault, counts = store.photo_networks.fault, queries.count_photo_checks(connection, gallery.id)
    return PhotoCheckStatus(
        problem=fault.detail if fault else None,
        visits=sum(counts.values()),
        marked=counts.get("looks_like_picture", 0),
        not_judged={
            reason: count for reason, count in counts.items() if reason not in ("passed", "looks_like_picture")
        },
    )
