"""Doors: each camera's state and recent counts, and the visits that ended without a check-in.

A door is a key that sends frames, and has the key's label as its name. Its state is a row in the database, so every
replica gives the same answer.
"""

import re
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, wait
from math import inf
from threading import BoundedSemaphore
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from ...errors import Code, KernelfaceError
from ...gallery.export import DOOR_PATTERN, MAX_DOOR_LENGTH
from ...store.rows import GalleryRow, find_gallery
from ...store.store import Store
from ...store.tables import doors, misses, now
from ...times import parse_period, seconds_of
from ...tracking.frames import PictureState
from ..http.parameters import to_cursor
from ..http.roles import Caller
from ..retention import log_failures
from . import queries
from .log import MISS_DAYS, retention_cutoff
from .schemas import QUIET_SECONDS, Door, DoorList, Miss, MissPage, MissReason

UNNAMED_DOOR = "unnamed"
MAX_DOORS, MAX_MISSES = 200, 10_000  # for each gallery; the oldest make room

# An idle camera sends a frame every five seconds. Each worker writes that down only this often.
_REPORT_SECONDS = QUIET_SECONDS / 3
_COUNTED_HOURS = 24
_MAX_PENDING_REPORTS = 1_000  # while the database is locked or down; later reports are dropped
_FLUSH_SECONDS = 2.0

# These queries run for every visit. Building a query takes longer than running it.
_IS_DOOR = (doors.c.gallery_id == bindparam("gallery")) & (doors.c.name == bindparam("door"))
_READ_COUNTS, _UPDATE_DOOR = select(doors.c.counts).where(_IS_DOOR), doors.update().where(_IS_DOOR)


class DoorVisit(NamedTuple):
    at: str
    reason: MissReason | None  # None for a visit that was named
    face_width: int
    identity_id: str | None = None  # only of a lapsed member


class DoorReport(NamedTuple):
    """What some frames showed at a door."""

    gallery: GalleryRow
    door: str
    picture: PictureState
    visits: list[DoorVisit]
    keeps_misses: bool  # False for a camera that checks nobody in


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
        self._latest: list[Future[None]] = []

    def report(self, report: DoorReport) -> None:
        """Queue a write if the report has a visit, the picture has changed, or the last write is old."""
        key = report.gallery.id, report.door
        written_at, picture = self._written.get(key, (-inf, None))
        is_due = report.visits or picture != report.picture or time.monotonic() - written_at >= _REPORT_SECONDS
        if is_due and self._slots.acquire(blocking=False):
            if len(self._written) > 10 * MAX_DOORS:  # callers choose the names, which must not fill the memory
                self._written.clear()
            self._written[key] = time.monotonic(), report.picture
            self._latest = [self._thread.submit(self._write, report, now())]

    def flush(self) -> None:
        """Wait briefly for the reports that are queued."""
        wait(self._latest, _FLUSH_SECONDS)

    def close(self) -> None:
        self.flush()
        self._thread.shutdown(cancel_futures=True)

    def _write(self, report: DoorReport, reported_at: str) -> None:
        self._slots.release()
        name = report.gallery.name
        with (
            log_failures("a door's report could not be saved", name),
            self._store.database.write(f"{name}/doors") as connection,
        ):
            _save_door(connection, report, reported_at)
            _save_misses(connection, report)


def _save_door(connection: Connection, report: DoorReport, reported_at: str) -> None:
    key = {"gallery": report.gallery.id, "door": report.door}
    earlier: dict[str, dict[str, int]] | None = connection.scalar(_READ_COUNTS, key)
    counts = earlier or {}
    for visit in report.visits:
        hour = counts.setdefault(visit.at[: len("2026-01-01T00")], {})
        hour[visit.reason or "named"] = hour.get(visit.reason or "named", 0) + 1
    values = {"reported_at": reported_at, "picture": report.picture, "counts": _recent(counts)}
    if earlier is not None:
        connection.execute(_UPDATE_DOOR, values | key)
    elif (gallery := find_gallery(connection, report.gallery.name)) and gallery.id == report.gallery.id:
        connection.execute(doors.insert(), values | {"gallery_id": gallery.id, "name": report.door})
        in_gallery = doors.c.gallery_id == gallery.id
        surplus = select(doors.c.name).where(in_gallery).order_by(doors.c.reported_at.desc()).offset(MAX_DOORS)
        connection.execute(doors.delete().where(in_gallery, doors.c.name.in_(surplus)))


def _recent(counts: dict[str, dict[str, int]]) -> dict[str, dict[str, int]]:
    oldest = retention_cutoff(0, time.time() - _COUNTED_HOURS * 3600)
    return {hour: outcomes for hour, outcomes in counts.items() if hour > oldest}


def _save_misses(connection: Connection, report: DoorReport) -> None:
    gallery_id = report.gallery.id
    missed = [visit for visit in report.visits if visit.reason and report.keeps_misses]
    if not missed or not (days := queries.keep_days(connection, gallery_id)):
        return
    rows = [
        visit._asdict() | {"door": report.door}
        for visit in missed
        if visit.at >= retention_cutoff(min(days, MISS_DAYS))
        and (visit.identity_id is None or queries.lock_log(connection, gallery_id, visit.identity_id))
    ]
    queries.insert_in_log(connection, misses, gallery_id, rows)
    in_gallery = misses.c.gallery_id == gallery_id
    surplus = select(misses.c.id).where(in_gallery).order_by(misses.c.id.desc()).offset(MAX_MISSES)
    connection.execute(misses.delete().where(misses.c.id.in_(surplus)))


def list_doors(store: Store, gallery: str, recorder: DoorRecorder) -> DoorList:
    recorder.flush()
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
                quiet=time.time() - seconds_of(row.reported_at) >= QUIET_SECONDS,
                picture=row.picture,
                named=named,
                missed=counts.total(),
                missed_by_reason=dict(counts.most_common()),
            )
        )
    return DoorList(items=items)


def forget_door(store: Store, gallery: str, door: str) -> None:
    with store.database.write(f"{gallery}/doors") as connection:
        if row := find_gallery(connection, gallery):
            connection.execute(doors.delete().where(_IS_DOOR), {"gallery": row.id, "door": door})


def list_misses(
    store: Store,
    gallery: str,
    recorder: DoorRecorder,
    *,
    door: str | None,
    identity_id: str | None,
    period: tuple[str | None, str | None],
    before: int | None,
    limit: int,
) -> MissPage:
    """Return the misses whose ids are under `before`, newest first."""
    recorder.flush()
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        since, until = parse_period(*period, snapshot.gallery.time_zone)
        days = min(queries.keep_days(connection, snapshot.gallery.id) or 0, MISS_DAYS)
        rows = queries.page_of_checkins(
            connection,
            snapshot.gallery.id,
            table=misses,
            identity_ids=None if identity_id is None else [identity_id],
            door=door,
            since=max(since or "", retention_cutoff(days)),
            until=until,
            before=before,
            newest_first=True,
            limit=limit + 1,
        )
    items = [Miss.of(row, snapshot.roster.people.get(row.identity_id)) for row in rows[:limit]]
    return MissPage(items=items, next_cursor=to_cursor(items[-1].id) if len(rows) > limit else None)


def misses_of(connection: Connection, gallery_id: str, identity_id: str) -> list[dict[str, object]]:
    """Return a person's misses, for their own export."""
    rows = queries.page_of_checkins(connection, gallery_id, table=misses, identity_ids=[identity_id], limit=MAX_MISSES)
    return [{"at": row.at, "door": row.door, "face_width": row.face_width, "reason": row.reason} for row in rows]
