"""Erase what may no longer be kept. Every worker does it, and the gallery's lock lets only one find anything."""

import time
from contextlib import AbstractContextManager
from threading import Event

from ..storage import galleries
from .background import failure_logged, in_background
from .checkins.keeping import prune
from .people import erase
from .state.store import Store

_FAILED = "a sweep for expired data failed"  # the next one tries again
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
            with failure_logged(_FAILED, gallery):
                erase_expired(self._store, gallery)
        prune(self._store)


def sweeping(store: Store) -> AbstractContextManager[None]:
    """Sweep now and at intervals, in a thread. Leaving waits for a sweep that is under way."""

    def run(stop: Event) -> None:
        while True:
            with failure_logged(_FAILED):
                Sweeper(store).sweep()
            if stop.wait(SWEEP_SECONDS):
                return

    return in_background("sweeper", run)
