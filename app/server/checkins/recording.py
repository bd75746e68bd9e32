"""Record check-ins from sightings, and let staff add and remove check-ins.

A stay is the time for which a person remains in sight. One stay is one check-in, whichever cameras, workers or
replicas report it.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated, Literal, Self

from fastapi import Path, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection, bindparam, select

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY, MAX_NAME_LENGTH, PersonSelector
from ...imaging.photo_check import PhotoCheck
from ...recognition.spaces import Decision
from ...store.rows import GalleryRow, find_gallery
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...store.tables import checkins, insert_audit_event, now, removed_stays, timestamp
from ...times import parse_time, seconds_of
from ...tracking.tracker import BACKGROUND_SHARE, UnnamedReason
from ..http.parameters import Gallery
from ..http.routing import Router
from ..http.workers import Backend, Queue
from . import log
from .log import CheckinItem, CheckinRow, Source
from .photo_check import count_photo_check

router = Router(tags=["checkins"], queue=Queue.CHECKIN)

MissReason = Literal[UnnamedReason, "lapsed"]
_Id = Annotated[str, Field(max_length=10 * MAX_NAME_LENGTH)]

# A stay ends when its person is out of sight for the gallery's check-in interval, or for this time if that is shorter.
# Otherwise, with an interval of a day, one check-in would cover someone who comes every day.
_MAX_BREAK_SECONDS = 300
_EXTEND_STAY_SECONDS = 3  # a stay's end is written at most this often, so most frames need no write
_BACKDATED_SECONDS = 60  # longer than any network delay, so an older sighting was typed in or found in a recording
_CLOCK_SKEW_SECONDS = 60  # how far a caller's clock may be ahead of ours

# These queries run for every frame, and building a query takes longer than running it.
_REMOVED_STAY = select(removed_stays.c.last_seen_at).where(removed_stays.c.identity_id == bindparam("identity_id"))
_STAY = (
    select(checkins)
    .where(checkins.c.identity_id == bindparam("identity_id"), checkins.c.at < bindparam("began_before"))
    .where((checkins.c.at > bindparam("began_after")) | (checkins.c.last_seen_at > bindparam("seen_after")))
    .order_by(checkins.c.id.desc())
    .limit(1)
)


class CheckinOutcome(BaseModel):
    status: Literal["recorded", "repeat", "removed", "unknown", "lapsed", "refused", "log_off"] = Field(
        description="`repeat` if an earlier check-in covers this visit, `removed` if staff removed that check-in, "
        "`unknown` if nobody was recognised, `lapsed` if the person's `valid_until` has passed, `refused` if the "
        "photo check refused the face, and `log_off` if the gallery keeps no check-ins."
    )
    at: datetime | None = Field(description="The time of the check-in that covers this visit, if there is one.")


class CheckinByHand(BaseModel):
    """Send one of the two ids."""

    model_config = ConfigDict(extra="forbid")

    external_id: _Id | None = Field(None, examples=["1011"])
    identity_id: _Id | None = None
    at: str | None = Field(
        None, max_length=64, description="The visit's time, if not now. Without a zone, in the gallery's `time_zone`."
    )


@dataclass(frozen=True)
class Sighting:
    """A report that someone is at a door."""

    gallery: GalleryRow
    identity_id: str | None = None  # None for a stranger
    at: str = field(default_factory=now)
    valid_until: str | None = None  # when the person's membership ends
    source: Source = "face"
    door: str | None = None
    distance_ratio: float | None = None  # the distance over the threshold; near 1 for a weak match
    photo_check: PhotoCheck | None = None
    # Only a camera's visits have the remaining fields.
    is_first: bool = True  # False for a visit's later sightings
    face_width: int = 0  # at its largest, in pixels
    unnamed_reason: UnnamedReason | None = None

    @classmethod
    def of(cls, snapshot: Snapshot, decision: Decision | None, door: str | None) -> Self:
        if decision is None or not decision.accepted:
            return cls(snapshot.gallery, door=door, photo_check=decision.photo_check if decision else None)
        nearest = decision.candidates[0]
        return cls(
            snapshot.gallery,
            snapshot.roster.identity_ids[nearest.label],
            valid_until=snapshot.roster.person(nearest.label).valid_until,
            door=door,
            distance_ratio=nearest.distance / decision.threshold,
            photo_check=decision.photo_check,
        )

    @property
    def miss_reason(self) -> MissReason | None:
        return "lapsed" if self.has_lapsed else self.unnamed_reason

    @property
    def has_lapsed(self) -> bool:
        return seconds_of(self.valid_until) <= seconds_of(self.at)

    @property
    def photo_finding(self) -> str | None:
        """What to count in the photo check's statistics, which count each visit once."""
        return (self.photo_check.reason or "passed") if self.photo_check and self.is_first else None


def foreground_sightings(snapshot: Snapshot, decisions: Sequence[Decision], door: str | None) -> list[Sighting]:
    """Return the sightings in one picture, without the faces that are much smaller than its subject's."""
    widths = [decision.face.box.short_side if decision.face.box else 0 for decision in decisions]
    return [
        Sighting.of(snapshot, decision, door)
        for decision, width in zip(decisions, widths, strict=True)
        if (decision.accepted or decision.photo_check) and width >= BACKGROUND_SHARE * widths[0]
    ]


async def check_in(request: Request, sighting: Sighting) -> CheckinOutcome:
    """Record a sighting. The request waits in the check-in queue only if the sighting needs a write."""
    backend = Backend.of(request)
    outcome = await backend.read(known_outcome, sighting)
    if outcome is None:
        outcome = await backend.run_in(Queue.CHECKIN, record, sighting)
    backend.metrics.count_checkin(sighting.gallery.name, outcome.status)
    return outcome


def known_outcome(store: Store, sighting: Sighting) -> CheckinOutcome | None:
    """Return the sighting's outcome without taking a lock, or None if it has to go to `record`."""
    with store.database.read() as connection:
        outcome, write = _plan(connection, sighting)
    return None if write or sighting.photo_finding else outcome


def record(store: Store, sighting: Sighting) -> CheckinOutcome:
    with _lock_log(store, sighting.gallery.name) as connection:
        if sighting.photo_finding:
            count_photo_check(connection, sighting.gallery.id, sighting.photo_finding)
        outcome, write = _plan(connection, sighting)
        if write:
            _lock_person(connection, sighting)
            write()
    return outcome


def _plan(connection: Connection, sighting: Sighting) -> tuple[CheckinOutcome, Callable[[], object] | None]:
    """Return the sighting's outcome, and the write that it needs, if any."""
    gallery, identity_id = sighting.gallery, sighting.identity_id
    if sighting.photo_check and sighting.photo_check.result == "refused":
        return CheckinOutcome(status="refused", at=None), None
    if sighting.has_lapsed:
        return CheckinOutcome(status="lapsed", at=None), None
    # Most sightings continue a stay, and finding the stay shows that the log is on.
    if identity_id and (stay := _find_stay(connection, sighting)):
        extend = partial(_extend_stay, connection, stay.id, sighting.at)
        is_due = _extends(sighting, stay.last_seen_at or stay.at)
        return CheckinOutcome(status="repeat", at=stay.at), extend if is_due else None
    if log.keep_days(connection, gallery.id) is None:
        return CheckinOutcome(status="log_off", at=None), None
    if identity_id is None:
        return CheckinOutcome(status="unknown", at=None), None
    last_seen = connection.scalar(_REMOVED_STAY, {"identity_id": identity_id})
    if last_seen and abs(seconds_of(sighting.at) - seconds_of(last_seen)) < _break_seconds(gallery):
        extend = partial(_save_removed_stay, connection, gallery.id, identity_id, sighting.at)
        return CheckinOutcome(status="removed", at=None), extend if _extends(sighting, last_seen) else None
    outcome = CheckinOutcome(status="recorded", at=datetime.fromisoformat(sighting.at))
    return outcome, partial(_insert_checkin, connection, sighting)


def _lock_log(store: Store, gallery: str) -> AbstractContextManager[Connection]:
    """Begin a write under the log's own lock, which on PostgreSQL does not wait for a fit.

    Ids are assigned under this lock, so they commit in order, and a reader that follows the log misses none.
    """
    return store.database.write(f"{gallery}/checkins")


def _lock_person(connection: Connection, sighting: Sighting) -> None:
    if not log.lock_person(connection, sighting.gallery.id, sighting.identity_id):
        raise KernelfaceError(
            Code.OVERLOADED,
            "This person or the log was changed just now, and nothing was recorded. Try again.",
        )


def _insert_checkin(connection: Connection, sighting: Sighting) -> None:
    columns = {
        "identity_id": sighting.identity_id,
        "at": sighting.at,
        "source": sighting.source,
        "distance_ratio": sighting.distance_ratio,
        "photo_check": sighting.photo_check.result if sighting.photo_check else None,
        "door": sighting.door,
        "entered_at": now() if time.time() - seconds_of(sighting.at) > _BACKDATED_SECONDS else None,
    }
    log.insert_checkins(connection, sighting.gallery.id, [columns])


def _find_stay(connection: Connection, sighting: Sighting) -> CheckinRow | None:
    """Return the check-in that covers the sighting, because it is within the interval or its stay has not ended."""
    at, interval = datetime.fromisoformat(sighting.at), timedelta(seconds=sighting.gallery.checkin_interval_seconds)
    values = {
        "identity_id": sighting.identity_id,
        "began_before": timestamp(at + interval),
        "began_after": timestamp(at - interval),
        "seen_after": timestamp(at - timedelta(seconds=_break_seconds(sighting.gallery))),
    }
    return connection.execute(_STAY, values).first()


def _break_seconds(gallery: GalleryRow) -> int:
    return min(gallery.checkin_interval_seconds, _MAX_BREAK_SECONDS)


def _extends(sighting: Sighting, last_seen: str) -> bool:
    return seconds_of(sighting.at) - seconds_of(last_seen) >= _EXTEND_STAY_SECONDS


def _extend_stay(connection: Connection, checkin_id: int, last_seen: str) -> None:
    connection.execute(checkins.update().where(checkins.c.id == checkin_id).values(last_seen_at=last_seen))


def _save_removed_stay(connection: Connection, gallery_id: str, identity_id: str, last_seen: str) -> None:
    """Remember a stay whose check-in was removed, so that a camera does not record it again while it lasts."""
    connection.execute(removed_stays.delete().where(removed_stays.c.identity_id == identity_id))
    row = {"gallery_id": gallery_id, "identity_id": identity_id, "last_seen_at": last_seen}
    connection.execute(removed_stays.insert(), row)


def forget_removed_stays(store: Store) -> None:
    """Erase the removed stays that have ended."""
    has_ended = removed_stays.c.last_seen_at < timestamp(datetime.now(UTC) - timedelta(seconds=_MAX_BREAK_SECONDS))
    with store.database.read() as connection:
        if not connection.execute(select(removed_stays).where(has_ended)).first():
            return
    with store.database.write("/removed stays") as connection:
        connection.execute(removed_stays.delete().where(has_ended))


@router.post(
    "/checkins",
    status_code=201,
    responses={200: {"model": CheckinItem, "description": "An existing check-in already covers the visit."}},
    errors=[Code.IDENTITY_NOT_FOUND, Code.INVALID_NAME, Code.EXTERNAL_ID_CONFLICT, Code.LAPSED, Code.LOG_OFF],
)
async def add_checkin(
    request: Request, response: Response, body: CheckinByHand, gallery: Gallery = DEFAULT_GALLERY
) -> CheckinItem:
    """Record a visit by hand. The gallery's `checkin_interval_seconds` applies, so repeating it is harmless."""
    if body.external_id is None and body.identity_id is None:
        raise KernelfaceError(Code.INVALID_REQUEST, "Say who came: send `external_id` or `identity_id`.")
    backend, who = Backend.of(request), PersonSelector.of(None, body.external_id, body.identity_id)
    checkin, is_new = await backend.run(_add_by_hand, gallery, who, body.at)
    backend.metrics.count_checkin(gallery, "recorded" if is_new else "repeat")
    response.status_code = 201 if is_new else 200
    return checkin


def _add_by_hand(store: Store, gallery: str, who: PersonSelector, at: str | None) -> tuple[CheckinItem, bool]:
    """Return the check-in that covers the visit, and whether it is new."""
    snapshot = store.reader.current(gallery)
    label = snapshot.roster.find(who)
    person, at = snapshot.roster.person(label), _visit_time(at, snapshot.gallery.time_zone)
    sighting = Sighting(snapshot.gallery, snapshot.roster.identity_ids[label], at, person.valid_until, source="hand")
    if sighting.has_lapsed:
        raise KernelfaceError(
            Code.LAPSED, "This person's `valid_until` had passed by then, so nothing was recorded. Renew it first."
        )
    with _lock_log(store, gallery) as connection:
        days = log.keep_days(connection, snapshot.gallery.id)
        if days is None:
            raise KernelfaceError(
                Code.LOG_OFF, f"This gallery keeps no check-ins. PATCH /galleries/{gallery} with `keep_checkins_days`."
            )
        if at < log.retention_cutoff(days):
            raise KernelfaceError(Code.INVALID_REQUEST, f"That time is too long ago: the log keeps {days} days.")
        _lock_person(connection, sighting)
        if stay := _find_stay(connection, sighting):
            return CheckinItem.of(stay, person), False
        _insert_checkin(connection, sighting)
        (row,) = log.page_of_checkins(connection, snapshot.gallery.id, limit=1, newest_first=True)
        _audit(connection, gallery, "add_checkin", row)
    return CheckinItem.of(row, person), True


@router.delete("/checkins/{checkin_id}", status_code=204, errors=[Code.CHECKIN_NOT_FOUND])
def delete_checkin(
    store: Store, checkin_id: Annotated[int, Path(ge=0, le=2**53)], gallery: Gallery = DEFAULT_GALLERY
) -> None:
    """Remove a wrong check-in. Followers are told, and so is a webhook that asks for `removals`."""
    with _lock_log(store, gallery) as connection:
        owner = find_gallery(connection, gallery)
        row = connection.execute(select(checkins).where(checkins.c.id == checkin_id)).first()
        if owner is None or row is None or row.gallery_id != owner.id:
            raise KernelfaceError(
                Code.CHECKIN_NOT_FOUND, "This gallery has no such check-in. It may have been deleted."
            )
        connection.execute(checkins.delete().where(checkins.c.id == checkin_id))
        last_seen = row.last_seen_at or (row.at if row.source == "face" else None)
        if last_seen and time.time() - seconds_of(last_seen) < _break_seconds(owner):
            _save_removed_stay(connection, owner.id, row.identity_id, last_seen)
        _audit(connection, gallery, log.REMOVAL_ACTION, row)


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
    insert_audit_event(connection, gallery, action, identity_ids=[row.identity_id], checkin_id=row.id)
