"""Erase what may no longer be kept. Every worker does it, and the gallery's lock lets only one find anything."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from ..errors import KernelfaceError
from ..storage import galleries
from .checkins.keeping import prune
from .people import erase
from .state.store import Store

_log = logging.getLogger("kernelface")
SWEEP_SECONDS = 30.0


def erase_expired(store: Store, gallery: str) -> None:
    """All who are due, in one refit."""
    if not store.reader.current(gallery).roster.expired():
        return
    with store.changing(gallery) as change:
        roster = change.before.roster
        erase(change, [roster.identity_ids[label] for label in sorted(roster.expired())], "expire_identity")


class Sweeper:
    """A sweep that finds nothing due reads a few rows, takes no lock, and loads no model."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def sweep(self) -> None:
        with self._store.database.read() as connection:
            due = galleries.with_expired_people(connection, time.time())
        for gallery in due:
            with _logged(gallery):
                erase_expired(self._store, gallery)
        prune(self._store)


@contextmanager
def sweeping(store: Store) -> Iterator[None]:
    """Sweep now and at intervals, in a thread. Leaving waits for a sweep that is under way."""
    sweeper, stop = Sweeper(store), Event()

    def run() -> None:
        while True:
            with _logged(None):
                sweeper.sweep()
            if stop.wait(SWEEP_SECONDS):
                return

    thread = Thread(target=run, name="sweeper", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def _logged(gallery: str | None) -> Iterator[None]:
    """The next sweep tries again. An unforeseen error's text may hold a name, so only its type is logged."""
    try:
        yield
    except Exception as error:
        cause = error.code if isinstance(error, KernelfaceError) else type(error).__name__
        _log.error("a sweep for expired data failed", extra={"fields": {"gallery": gallery, "cause": cause}})
