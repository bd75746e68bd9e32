"""Erase expired people and old check-ins in the background."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from threading import Event, Thread

import numpy as np
from sqlalchemy import Connection

from ..errors import KernelfaceError
from ..store.clock import read_clock, save_clock
from ..store.roster import Roster
from ..store.rows import GalleryRow, all_galleries, galleries_with_expired_people
from ..store.store import Store
from .checkins.log import prune_checkins, retention_cutoff
from .checkins.queries import any_checkins_before, keep_days
from .checkins.recording import forget_removed_stays
from .people.service import erase_people

_log = logging.getLogger("kernelface")
_FAILED = "a sweep for expired data failed"  # the next sweep tries again
SWEEP_SECONDS = 30.0


@contextmanager
def in_background(name: str, run: Callable[[Event], None]) -> Iterator[None]:
    """Call `run` in a thread. On exit, set the event that `run` was given, and wait for the thread."""
    stop = Event()
    thread = Thread(target=run, args=(stop,), name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def log_failures(message: str, gallery: str | None = None, then: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Log and suppress any error, and call `then`. Only the error's type is logged, as its text may hold a name."""
    try:
        yield
    except Exception as error:
        cause = error.code if isinstance(error, KernelfaceError) else type(error).__name__
        _log.error(message, extra={"fields": {"gallery": gallery, "cause": cause}})
        then()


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
    labels = np.flatnonzero(roster.expiries <= read_clock(connection).trusted_at)
    return [roster.identity_ids[label] for label in labels.tolist()]


def erasure_held_until(connection: Connection, gallery: GalleryRow) -> datetime | None:
    """Return the end of the hold after a clock jump, if the hold keeps any of this gallery's data from erasure."""
    reading = read_clock(connection)
    if reading.held_until is None:
        return None
    days = keep_days(connection, gallery.id)
    has_old_checkins = days is not None and any_checkins_before(connection, gallery.id, retention_cutoff(days))
    has_expired_people = gallery.first_expiry is not None and gallery.first_expiry <= reading.seen_at
    return datetime.fromtimestamp(round(reading.held_until), UTC) if has_old_checkins or has_expired_people else None


class Sweeper:
    """Erases expired data. A sweep that finds none reads a few rows, takes no gallery's lock and loads no model."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._reported_hold: datetime | None = None

    def sweep(self) -> None:
        reading = save_clock(self._store.database)
        if reading.held_until:
            self._report_hold()
        with self._store.database.read() as connection:
            due = galleries_with_expired_people(connection, reading.trusted_at)
        for gallery in due:
            with log_failures(_FAILED, gallery):
                erase_expired(self._store, gallery)
        prune_checkins(self._store)
        forget_removed_stays(self._store)

    def _report_hold(self) -> None:
        with self._store.database.read() as connection:
            ends = (erasure_held_until(connection, gallery) for gallery in all_galleries(connection))
            until = next(filter(None, ends), None)
        if until and until != self._reported_hold:
            self._reported_hold = until
            _log.warning(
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
