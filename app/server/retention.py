"""Erase expired people and old check-ins.

After the clock jumps forward, erasure is held for a while, in case the clock is wrong. A store that was not used for
a while looks the same as a jump, so the hold is short unless the gap is very long.
"""

import logging
import time
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from threading import Event
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, Table, exists, select

from ..store.database import Database
from ..store.roster import Roster
from ..store.rows import GalleryRow, all_galleries
from ..store.store import Store
from ..store.tables import checkin_logs, checkins, clock, misses
from .checkins import log
from .checkins.recording import forget_removed_stays
from .http.workers import in_background, log_failures
from .people.records import erase_people

_logger = logging.getLogger("kernelface")
_FAILED = "a sweep for expired data failed"  # the next sweep tries again
SWEEP_SECONDS = 30.0

_HOUR, _DAY = 3_600, 86_400
_JUMP_SECONDS = _DAY  # a server that is switched off each night starts no hold
_HOLD_PER_SKIPPED_SECOND = _HOUR / (7 * _DAY)  # an hour for each week
_LONGEST_HOLD_SECONDS = _DAY  # time for an operator to notice
# When one jump follows another before the hold has ended, erasure advances by at most this much. So a server that
# runs for a short while each week still erases, and a clock that is years wrong twice does not erase everything.
_LONGEST_ADVANCE_SECONDS = 14 * _DAY
_SAVE_EVERY_SECONDS = _HOUR


class ClockReading(NamedTuple):
    """The clock's time, and how far erasure trusts it, as POSIX times."""

    seen_at: float
    trusted_at: float  # only data that was due by then is erased. Equal to `seen_at`, except during a hold
    held_until: float | None = None


def _read_clock(connection: Connection) -> ClockReading:
    """Read the clock, and compare it with the last saved reading."""
    return _next_reading(_saved_reading(connection), time.time())


def _save_clock(database: Database) -> ClockReading:
    """Read the clock, and save the reading if a hold began or ended, or if the saved reading is old."""
    with database.read() as connection:
        last = _saved_reading(connection)
    reading = _next_reading(last, time.time())
    if last and last.held_until == reading.held_until and abs(reading.seen_at - last.seen_at) <= _SAVE_EVERY_SECONDS:
        return reading
    with database.write("/clock") as connection:  # no gallery can have this lock's name
        reading = _read_clock(connection)
        connection.execute(clock.delete())
        connection.execute(clock.insert(), reading._asdict())
    return reading


def _saved_reading(connection: Connection) -> ClockReading | None:
    row = connection.execute(select(clock)).first()
    return ClockReading(*row) if row else None


def _next_reading(last: ClockReading | None, now: float) -> ClockReading:
    if last is None:
        return ClockReading(now, now)
    if abs(now - last.seen_at) <= _JUMP_SECONDS:
        is_held = last.held_until is not None and last.trusted_at < now < last.held_until
        return last._replace(seen_at=now) if is_held else ClockReading(now, now)
    trusted_at = last.trusted_at
    if now > last.seen_at:
        trusted_at = min(last.seen_at, trusted_at + _LONGEST_ADVANCE_SECONDS)
    if (skipped := now - trusted_at) <= _JUMP_SECONDS:  # the clock was set back
        return ClockReading(now, now)
    return ClockReading(now, trusted_at, now + min(skipped * _HOLD_PER_SKIPPED_SECOND, _LONGEST_HOLD_SECONDS))


def erase_expired(store: Store, gallery: str) -> None:
    """Erase everyone whose erase date has passed, in one refit."""
    roster = store.reader.current(gallery).roster
    if not roster.expired():
        return
    with store.database.read() as connection:
        if not _expired_ids(connection, roster):
            return
    with store.changing(gallery) as change:
        erase_people(change, _expired_ids(change.connection, change.before.roster), "expire_identity")


def _expired_ids(connection: Connection, roster: Roster) -> list[str]:
    labels = np.flatnonzero(roster.expiries <= _read_clock(connection).trusted_at)
    return [roster.identity_ids[label] for label in labels.tolist()]


def set_retention(connection: Connection, gallery_id: str, days: int | None) -> None:
    """Set how long check-ins are kept, and erase older ones. None turns the log off, and erases it."""
    this_log = checkin_logs.c.gallery_id == gallery_id
    if days is None:
        connection.execute(checkin_logs.delete().where(this_log))  # its rows go with it
    elif not connection.execute(checkin_logs.update().where(this_log).values(keep_days=days)).rowcount:
        connection.execute(checkin_logs.insert(), {"gallery_id": gallery_id, "keep_days": days})
    erase_old_checkins(connection, gallery_id)


def erase_old_checkins(connection: Connection, gallery_id: str) -> None:
    """Erase the check-ins and misses that the gallery no longer keeps."""
    now = _read_clock(connection).trusted_at
    for table in (checkins, misses):
        for is_old in _old_rows(connection, gallery_id, now, table):
            connection.execute(table.delete().where(is_old))


def _has_old_rows(connection: Connection, gallery_id: str, now: float, *tables: Table) -> bool:
    conditions = (is_old for table in tables for is_old in _old_rows(connection, gallery_id, now, table))
    return any(connection.scalar(select(exists().where(is_old))) for is_old in conditions)


def _old_rows(connection: Connection, gallery_id: str, now: float, table: Table) -> list[ColumnElement[bool]]:
    """Return conditions that between them select the rows to erase, without reading the rows to keep.

    Times have no index, but they rise with the ids, except in the few rows that are marked as backdated.
    """
    if not (days := log.keep_days(connection, gallery_id)):
        return []
    cutoff = log.retention_cutoff(days, table, now)
    is_old = (table.c.gallery_id == gallery_id) & (table.c.at < cutoff)
    kept = log.page_of_checkins(connection, gallery_id, ~table.c.backdated, table.c.at >= cutoff, table=table, limit=1)
    return [is_old & table.c.backdated, is_old & (table.c.id < kept[0].id) if kept else is_old]


def _has_expired_people(gallery: GalleryRow, now: float) -> bool:
    return gallery.first_expiry is not None and gallery.first_expiry <= now


def erasure_held_until(connection: Connection, gallery: GalleryRow) -> datetime | None:
    """Return the end of the hold after a clock jump, if the hold keeps any of this gallery's data from erasure."""
    reading = _read_clock(connection)
    if reading.held_until is None:
        return None
    now = reading.seen_at
    is_due = _has_expired_people(gallery, now) or _has_old_rows(connection, gallery.id, now, checkins)
    return datetime.fromtimestamp(round(reading.held_until), UTC) if is_due else None


class Sweeper:
    """Erases expired data. A sweep that finds none reads a few rows, takes no gallery's lock and loads no model."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._reported_hold: datetime | None = None

    def sweep(self) -> None:
        store, database = self._store, self._store.database
        now = _save_clock(database).trusted_at
        with database.read() as connection:
            galleries = all_galleries(connection)
            self._report_hold(connection, galleries)
            with_old_rows = {row.id for row in galleries if _has_old_rows(connection, row.id, now, checkins, misses)}
        for gallery in galleries:
            if _has_expired_people(gallery, now):
                with log_failures(_FAILED, gallery.name):
                    erase_expired(store, gallery.name)
            if gallery.id in with_old_rows:
                with log_failures(_FAILED, gallery.name), database.write(gallery.name) as connection:
                    erase_old_checkins(connection, gallery.id)
        forget_removed_stays(store)

    def _report_hold(self, connection: Connection, galleries: list[GalleryRow]) -> None:
        ends = (erasure_held_until(connection, gallery) for gallery in galleries)
        until = next(filter(None, ends), None)
        if until and until != self._reported_hold:
            self._reported_hold = until
            _logger.warning(
                "The clock jumped forward, or the store was not used for over a day. Erasure waits until %s. "
                "Check this machine's date.",
                f"{until:%Y-%m-%d %H:%M} UTC",
            )


def run_sweeper(store: Store) -> AbstractContextManager[None]:
    """Sweep now and at intervals, in a thread. On exit, wait for a sweep that is under way."""

    def run(stop: Event) -> None:
        sweeper = Sweeper(store)
        while True:
            with log_failures(_FAILED):
                sweeper.sweep()
            if stop.wait(SWEEP_SECONDS):
                return

    return in_background("sweeper", run)
