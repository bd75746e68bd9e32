"""Reach a store directly, beside the servers that use it."""

from contextlib import closing, contextmanager

from kernelface.server.checkins import recording
from kernelface.server.checkins.recording import Sighting
from kernelface.settings import Settings
from kernelface.store.store import Store
from tests.support.checkins import time_ago


def opened_store(variables):
    settings = {name.removeprefix("KERNELFACE_").lower(): value for name, value in variables.items()}
    return closing(Store(Settings(**settings)))


@contextmanager
def locked(variables, gallery="default"):
    """A connection that holds the gallery's write lock, and commits on leaving."""
    with opened_store(variables) as store, store.database.write(gallery) as connection:
        yield connection


def store_of(api):
    return api.app.state.backend.store


def report(store, identity_id, at, **fields):
    snapshot = store.reader.current("default")
    sighting = Sighting(snapshot.gallery, identity_id, at, snapshot.roster.people[identity_id].valid_until, **fields)
    return recording.record(store, sighting)


def visited(api, identity_id, **ago):
    outcome = report(store_of(api), identity_id, time_ago(**ago))
    assert outcome.status == "recorded"
    return outcome.at.isoformat()
