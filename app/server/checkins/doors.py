"""Doors: each camera's state and recent counts, and the visits that ended without a check-in.

A door is a key that sends frames, and has the key's label as its name. Its state is a row in the database, so every
replica gives the same answer.
"""

import re
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import datetime
from math import inf
from threading import BoundedSemaphore
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from pydantic import BaseModel, Field
from sqlalchemy import Connection, bindparam, select

from ...errors import Code, KernelfaceError
from ...gallery.export import DOOR_PATTERN, MAX_DOOR_LENGTH
from ...gallery.names import DEFAULT_GALLERY
from ...store.rows import GalleryRow, find_gallery
from ...store.store import Store
from ...store.tables import doors, misses, now
from ...times import seconds_of
from ...tracking.frames import PictureState
from ..http.parameters import Cursor, Gallery, Limit, Since, Until, number_from_cursor, to_cursor
from ..http.roles import Caller
from ..http.routing import Router
from ..http.workers import log_failures
from . import log
from .recording import MissReason, Sighting

router = Router(tags=["checkins"])

_Counts = dict[str, dict[str, int]]  # a door's visits, by hour in UTC and then by outcome

_UNNAMED_DOOR = "unnamed"
_MAX_DOORS, _MAX_MISSES = 200, 10_000  # for each gallery; the oldest are erased first

_QUIET_SECONDS = 90
# An idle camera sends a frame every five seconds, but each worker saves its report only this often.
_REPORT_SECONDS = _QUIET_SECONDS / 3
_MAX_PENDING_REPORTS = 1_000  # while the database is locked or down; later reports are dropped
_FLUSH_SECONDS = 2.0

# These queries run for every visit. Building a query takes longer than running it.
_IS_DOOR = (doors.c.gallery_id == bindparam("gallery")) & (doors.c.name == bindparam("door"))
_READ_COUNTS, _UPDATE_DOOR = select(doors.c.counts).where(_IS_DOOR), doors.update().where(_IS_DOOR)


class Door(BaseModel):
    """A key that sends frames."""

    name: str = Field(
        description="The key's label, or else the `door` that came with the frames.", examples=["south site"]
    )
    last_reported_at: datetime = Field(description="When it last sent a frame, to within half a minute.")
    quiet: bool = Field(description=f"Whether `last_reported_at` is {_QUIET_SECONDS} seconds ago or more.")
    picture: PictureState = Field(description="As last reported. A `frozen` picture has not changed for 30 seconds.")
    named: int = Field(description="Visits of current members in the last 24 hours, to the hour.")
    missed: int = Field(description="Other visits in that time. They are counted even while the log is off.")
    missed_by_reason: dict[MissReason, int] = Field(examples=[{"too_dark": 12, "not_recognised": 3}])


class DoorList(BaseModel):
    items: list[Door]


class Miss(BaseModel):
    """A visit that ended without a check-in. No picture, template or likely name is kept."""

    id: int
    at: datetime = Field(description="When the visit began.")
    door: str = Field(examples=["south site"])
    face_width: int = Field(description="The face's greatest width, in pixels.", examples=[54])
    reason: MissReason = Field(description="`refused` means that the photo check refused the face.")
    identity: str | None = Field(description="A lapsed member's current name. Null for every other reason.")
    identity_id: str | None
    external_id: str | None


class MissPage(BaseModel):
    items: list[Miss]
    next_cursor: str | None = Field(description="Null on the last page.")


def door_name(caller: Caller, given: str | None) -> str | None:
    """Return the caller's door. A key's label comes first, so a labelled key cannot pose as another door."""
    return caller.label.strip() or clean_door(given) or (f"key {caller.key_id[:13]}" if caller.key_id else None)


def clean_door(name: str | None) -> str | None:
    if name and not (re.fullmatch(DOOR_PATTERN, name) and len(name) <= MAX_DOOR_LENGTH):
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"A door's name is one line of at most {MAX_DOOR_LENGTH} characters."
        )
    return (name or "").encode(errors="replace").decode().strip() or None


class DoorRecorder:
    """Writes doors' reports in a thread of its own, so that a frame never waits for the database's write lock."""

    def __init__(self, store: Store) -> None:
        self._store, self._thread = store, ThreadPoolExecutor(1, "doors")
        self._slots = BoundedSemaphore(_MAX_PENDING_REPORTS)
        self._written: dict[tuple[str, str], tuple[float, PictureState]] = {}  # by gallery id and door

    def report(
        self,
        caller: Caller,
        gallery: GalleryRow,
        door: str | None,
        picture: PictureState,
        visits: Sequence[Sighting],
        *,
        checkin: bool,
    ) -> None:
        """Queue a write if there is a visit to count, the picture has changed, or the last write is old.

        Misses are kept only with `checkin`, which means that the camera checks people in.
        """
        door = door or _UNNAMED_DOOR
        written_at, written_picture = self._written.get((gallery.id, door), (-inf, None))
        is_due = visits or picture != written_picture or time.monotonic() - written_at >= _REPORT_SECONDS
        if not is_due or not gallery.id:  # a gallery that does not exist has no id
            return
        caller.require_authorised(self._store)  # the background write does not check the caller's key
        reported_at = now()

        def write() -> None:
            self._slots.release()
            with (
                log_failures("a door's report could not be saved", gallery.name),
                self._store.database.write(f"{gallery.name}/doors") as connection,
            ):
                _save_door(connection, gallery, door, visits, reported_at=reported_at, picture=picture)
                if checkin:
                    _save_misses(connection, gallery.id, door, [visit for visit in visits if visit.miss_reason])

        if self._slots.acquire(blocking=False):
            if len(self._written) > 10 * _MAX_DOORS:  # callers choose the names, which must not fill the memory
                self._written.clear()
            self._written[gallery.id, door] = time.monotonic(), picture
            self._thread.submit(write)

    def flush(self) -> None:
        """Wait briefly for the reports that are queued."""
        wait([self._thread.submit(lambda: None)], _FLUSH_SECONDS)

    def close(self) -> None:
        self.flush()
        self._thread.shutdown(cancel_futures=True)


def _save_door(
    connection: Connection, gallery: GalleryRow, door: str, visits: Sequence[Sighting], **values: Any
) -> None:
    """Add the visits to the door's counts, and set its other columns to `values`."""
    key = {"gallery": gallery.id, "door": door}
    earlier: _Counts | None = connection.scalar(_READ_COUNTS, key)
    counts = earlier or {}
    for visit in visits:
        hour, outcome = counts.setdefault(visit.at[: len("2026-01-01T00")], {}), visit.miss_reason or "named"
        hour[outcome] = hour.get(outcome, 0) + 1
    values["counts"] = _recent(counts)
    if earlier is not None:
        connection.execute(_UPDATE_DOOR, values | key)
    elif (current := find_gallery(connection, gallery.name)) and current.id == gallery.id:
        connection.execute(doors.insert(), values | {"gallery_id": gallery.id, "name": door})
        in_gallery = doors.c.gallery_id == gallery.id
        surplus = select(doors.c.name).where(in_gallery).order_by(doors.c.reported_at.desc()).offset(_MAX_DOORS)
        connection.execute(doors.delete().where(in_gallery, doors.c.name.in_(surplus)))


def _recent(counts: _Counts) -> _Counts:
    a_day_ago = log.retention_cutoff(days=1)
    return {hour: outcomes for hour, outcomes in counts.items() if hour > a_day_ago}


def _save_misses(connection: Connection, gallery_id: str, door: str, missed: Sequence[Sighting]) -> None:
    if not missed or not (days := log.keep_days(connection, gallery_id)):
        return
    rows = []
    for miss in missed:
        is_kept = miss.at >= log.retention_cutoff(days, misses)
        if is_kept and (miss.identity_id is None or log.lock_person(connection, gallery_id, miss.identity_id)):
            columns = {"at": miss.at, "door": door, "face_width": miss.face_width, "reason": miss.miss_reason}
            rows.append(columns | {"identity_id": miss.identity_id})
    log.insert_checkins(connection, gallery_id, rows, misses)
    in_gallery = misses.c.gallery_id == gallery_id
    surplus = select(misses.c.id).where(in_gallery).order_by(misses.c.id.desc()).offset(_MAX_MISSES)
    connection.execute(misses.delete().where(misses.c.id.in_(surplus)))


def _flush_reports(request: Request) -> None:
    """Let a read see the frames that this worker has already answered."""
    request.app.state.doors.flush()


@router.get("/doors", dependencies=[Depends(_flush_reports)])
def list_doors(store: Store, gallery: Gallery = DEFAULT_GALLERY) -> DoorList:
    """List each door's state, and its counts of named and missed visits."""
    with store.database.read() as connection:
        gallery_id = store.reader.within(connection, gallery).gallery.id
        rows = connection.execute(select(doors).where(doors.c.gallery_id == gallery_id)).all()
    items = []
    for row in sorted(rows, key=lambda row: row.name.casefold()):
        counts = sum(map(Counter, _recent(row.counts).values()), Counter[str]())
        named = counts.pop("named", 0)
        items.append(
            Door(
                name=row.name,
                last_reported_at=row.reported_at,
                quiet=time.time() - seconds_of(row.reported_at) >= _QUIET_SECONDS,
                picture=row.picture,
                named=named,
                missed=counts.total(),
                missed_by_reason=dict(counts.most_common()),
            )
        )
    return DoorList(items=items)


@router.delete("/doors", status_code=204)
def forget_door(
    store: Store,
    door: Annotated[str, Query(max_length=MAX_DOOR_LENGTH, pattern=DOOR_PATTERN, description="The door's name.")],
    gallery: Gallery = DEFAULT_GALLERY,
) -> None:
    """Forget a door that is no longer used. Its check-ins and misses stay, and it returns if it sends frames."""
    with store.database.write(f"{gallery}/doors") as connection:
        if row := find_gallery(connection, gallery):
            connection.execute(doors.delete().where(_IS_DOOR), {"gallery": row.id, "door": door})


@router.get("/misses", dependencies=[Depends(_flush_reports)])
def list_misses(
    store: Store,
    gallery: Gallery = DEFAULT_GALLERY,
    door: log.DoorFilter = None,
    identity_id: log.PersonFilter = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> MissPage:
    """List the visits that ended without a check-in, newest first. They are kept for at most seven days."""
    selection = log.CheckinFilter(identity_id=identity_id, since=since, until=until, door=door)
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        conditions = selection.conditions(connection, snapshot, misses)
        if (before := number_from_cursor(cursor)) is not None:
            conditions.append(misses.c.id < before)
        rows = log.page_of_checkins(
            connection, snapshot.gallery.id, *conditions, table=misses, limit=limit + 1, newest_first=True
        )
    items = []
    for row in rows[:limit]:
        person = snapshot.roster.people.get(row.identity_id)
        name, external_id = (person.name, person.external_id) if person else (None, None)
        items.append(Miss(**row._asdict(), identity=name, external_id=external_id))
    return MissPage(items=items, next_cursor=to_cursor(items[-1].id) if len(rows) > limit else None)


def misses_of(connection: Connection, gallery_id: str, identity_id: str) -> list[dict[str, object]]:
    """Return a person's misses, for their own export."""
    is_own = misses.c.identity_id == identity_id
    rows = log.page_of_checkins(connection, gallery_id, is_own, table=misses, limit=_MAX_MISSES)
    return [{"at": row.at, "door": row.door, "face_width": row.face_width, "reason": row.reason} for row in rows]
