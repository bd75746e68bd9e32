"""The read path: look up the gallery's token, and load what changed if it is new."""

import logging
from threading import Lock
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from ...errors import KernelfaceError
from ...features.extractor import Extractor
from ...matching.model import Model, extend
from ...matching.model_format import DamagedModelError, load_model
from ...matching.pipeline import Pipeline
from ...matching.recipes.catalogue import parse_recipe
from ...matching.samples import RECENT
from ...storage import changes, galleries, images
from ...storage.database import Database
from ...storage.galleries import GalleryRow, ModelHeader
from .roster import Roster
from .snapshot import Snapshot
from .training import TrainingSet
from .vectors import through

_log = logging.getLogger("kernelface")
_GALLERIES_IN_MEMORY = 64


class Reader:
    def __init__(self, database: Database, extractor: Extractor) -> None:
        self._database, self._extractor = database, extractor
        self._cache: dict[str, Snapshot] = {}
        self._loading: WeakValueDictionary[str, Lock] = WeakValueDictionary()
        self._guard = Lock()

    def current(self, name: str) -> Snapshot:
        """A snapshot that reflects every write answered before this call, by any worker."""
        token = self._database.token(name)
        cached = self._cache.get(name)
        if cached and cached.gallery.token == token:
            return cached
        with self._guard:
            loading = self._loading.setdefault(name, Lock())
        with loading, self._database.read() as connection:
            return self.within(connection, name)

    def within(self, connection: Connection, name: str) -> Snapshot:
        """The gallery as a transaction that has changed nothing yet sees it."""
        # First, or it could be later than the transaction, which would then have to read the whole gallery.
        earlier = self._cache.get(name) or Snapshot.absent(name, self._extractor)
        gallery = galleries.find(connection, name)
        if gallery and gallery.token == earlier.gallery.token:
            return earlier
        snapshot = self._load(connection, gallery, earlier) if gallery else Snapshot.absent(name, self._extractor)
        self.publish(snapshot)
        return snapshot

    def publish(self, snapshot: Snapshot) -> None:
        """Offer a committed snapshot to later reads. An outdated one is harmless: its token will not match."""
        name = snapshot.gallery.name
        with self._guard:
            if not snapshot.exists:
                self._cache.pop(name, None)
                return
            if name not in self._cache and len(self._cache) >= _GALLERIES_IN_MEMORY:
                del self._cache[next(iter(self._cache))]
            self._cache[name] = snapshot

    def _load(self, connection: Connection, gallery: GalleryRow, earlier: Snapshot) -> Snapshot:
        snapshot = without_model(connection, gallery, earlier)
        header = galleries.model_header(connection, gallery.id)
        if header is None:
            return snapshot
        try:
            return _with_stored_model(connection, snapshot, header, earlier)
        except (DamagedModelError, KernelfaceError):
            _log.warning("the stored model cannot be used", extra={"fields": {"gallery": gallery.name}})
            return snapshot


def _with_stored_model(connection: Connection, snapshot: Snapshot, header: ModelHeader, earlier: Snapshot) -> Snapshot:
    roster, training = snapshot.roster, TrainingSet(through(connection), snapshot, earlier)
    model: Model | None
    if earlier.model and earlier.header == header and roster.continues(earlier.roster):
        if len(roster.labels) == len(earlier.roster.labels):
            return snapshot.with_model_of(earlier)
        model = earlier.model
    elif roster.fingerprint(header.image_count) == header.fingerprint:
        model = load_model(galleries.model_data(connection, snapshot.gallery.id), training.samples)
    else:
        raise DamagedModelError
    # A bounded model is not stored again for each new image: every worker projects those itself.
    if header.image_count < len(roster.labels):
        model = extend(snapshot.recipe, model, training.samples)
    if model is None:
        raise DamagedModelError
    return snapshot.with_model(model, header, training.embeddings)


def without_model(connection: Connection, gallery: GalleryRow, earlier: Snapshot) -> Snapshot:
    """Only the people who have changed since `earlier` are read, where the store can tell who they are."""
    changed = changes.people_since(connection, gallery.id, earlier.gallery.token)
    roster = (Roster() if changed is None else earlier.roster).updated(
        changed or (),
        changes.headings_of(connection, gallery.id, changed),
        changes.entries_of(connection, gallery.id, changed),
    )
    pipeline = Pipeline(earlier.pipeline.extractor, parse_recipe(gallery.recipe), gallery.network)
    return Snapshot(gallery, pipeline, roster, images.were_detected(connection, roster.image_ids[-RECENT:]))
