"""One committed state of a gallery, and each worker's cache of those states."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock
from weakref import WeakValueDictionary

import numpy as np
from sqlalchemy import Connection, select

from ..arrays import Floats, Ints
from ..errors import Code, KernelfaceError
from ..recognition.descriptors import (
    RECENT_IMAGES,
    Channel,
    DescriptorKind,
    Samples,
    kinds_for,
    mostly_photos,
)
from ..recognition.label_errors import MAX_COMPARED_IMAGES
from ..recognition.model import DamagedModelError, Model, extend, load_model, parse_recipe
from ..recognition.pipeline import Extractor, Pipeline
from ..recognition.recipes import Recipe
from ..times import default_time_zone
from .database import Database
from .descriptors import Connect, VectorsByImage, in_transaction, read_vectors
from .roster import Roster, read_roster
from .rows import GalleryRow, find_gallery
from .tables import models, pictures

_log = logging.getLogger("kernelface")
_MAX_CACHED_GALLERIES = 64  # bounds a worker's memory; the gallery that was cached first is evicted
_SPARE_ROWS = 1_024  # so a large gallery's embeddings are copied only once in this many enrolments


class Embeddings:
    """A gallery's (n_images, n_features) embeddings. Rows can be appended without copying the existing ones."""

    def __init__(self, buffer: Floats, count: int | None = None) -> None:
        """Take over a buffer, of which the first `count` rows are in use."""
        self.matrix = buffer[:count]
        self.matrix.flags.writeable = False  # models and later snapshots share it
        self._buffer = [buffer]  # only the caller that pops the buffer may write to its spare rows

    def extended(self, added: Floats) -> "Embeddings":
        count, total = len(self.matrix), len(self.matrix) + len(added)
        try:
            buffer = self._buffer.pop()
        except IndexError:
            buffer = self.matrix
        if len(buffer) < total:
            buffer = np.empty((total + _SPARE_ROWS, added.shape[1]), np.float32)
            buffer[:count] = self.matrix
        buffer[count:total] = added
        return Embeddings(buffer, total)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A gallery's settings, people and model at one token. Requests share it, so it never changes."""

    gallery: GalleryRow
    pipeline: Pipeline
    roster: Roster = field(default_factory=Roster)
    recently_detected: Sequence[bool] = ()  # for each of the latest images, whether it was a photo or a crop
    # None while the gallery is empty, and when the stored model is damaged or its fit failed.
    model: Model | None = None
    fit_id: str = ""  # random; a model that was only extended keeps the id of its fit
    embeddings: Mapping[str, Embeddings] = field(default_factory=dict)  # by kind

    @classmethod
    def absent(cls, name: str, extractor: Extractor) -> "Snapshot":
        """Return the empty snapshot that stands for a gallery which does not exist."""
        pipeline = Pipeline.of(extractor)
        recipe = pipeline.recipe.model_dump()
        row = GalleryRow(name=name, recipe=recipe, network=pipeline.network, time_zone=default_time_zone())
        return cls(row, pipeline)

    @property
    def recipe(self) -> Recipe:
        return self.pipeline.recipe

    @property
    def exists(self) -> bool:
        return bool(self.gallery.id)

    @property
    def needs_repair(self) -> bool:
        return self.model is None and bool(self.roster.image_ids)

    @property
    def has_candidates(self) -> bool:
        """Whether anyone has a picture and has not expired."""
        pictured = self.roster.pictured
        return sum(label < pictured for label in self.roster.expired()) < pictured

    @property
    def holds_photos(self) -> bool:
        return mostly_photos(self.recently_detected)

    @property
    def should_switch_to_default(self) -> bool:
        """Whether the gallery fell back to `kfda` for lack of the networks, which have since been installed.

        A gallery of crops keeps `kfda`, which serves crops well and is faster.
        """
        fell_back = self.exists and not self.gallery.recipe_chosen and not self.recipe.needs_networks
        return fell_back and (self.holds_photos or not self.roster.image_ids) and self.pipeline.extractor.has_networks

    def with_model_of(self, earlier: "Snapshot") -> "Snapshot":
        """Reuse the model of a snapshot that has the same images."""
        return replace(self, model=earlier.model, fit_id=earlier.fit_id, embeddings=earlier.embeddings)

    def vectors(self, connection: Connection, image_ids: Sequence[str]) -> list[Floats]:
        """Read the main descriptor of each image."""
        return list(read_vectors(in_transaction(connection), self.pipeline, self.pipeline.main_kind, image_ids))

    def require_existing(self, advice: str = "GET /galleries lists them.") -> None:
        if not self.exists:
            raise KernelfaceError(Code.GALLERY_NOT_FOUND, f'There is no gallery "{self.gallery.name}". {advice}')

    def require_model(self) -> Model:
        if self.model is None or not self.has_candidates:
            lack = "has a picture" if self.roster.identity_ids else "is enrolled"
            raise KernelfaceError(
                Code.EMPTY_GALLERY, f'Nobody {lack} in the gallery "{self.gallery.name}". POST /enrol first.'
            )
        return self.model


def recent_vectors(
    connection: Connection, snapshot: Snapshot, identity_id: str, without: Collection[str] = ()
) -> list[Floats]:
    """Read the descriptors of a person's latest images, leaving out the image ids in `without`."""
    roster = snapshot.roster
    if not roster.has(identity_id):
        return []
    ids = roster.image_ids_at(roster.rows_of(roster.label_of(identity_id))[-MAX_COMPARED_IMAGES:])
    kept_ids = [image_id for image_id in ids if image_id not in without]
    return snapshot.vectors(connection, kept_ids)


class TrainingSet:
    """Supplies a snapshot's descriptors to a fit.

    They come from the `earlier` snapshot's memory if possible, and otherwise from the store. Descriptors that the store
    lacks are extracted, and passed to `on_extracted`.
    """

    def __init__(
        self,
        connect: Connect,
        snapshot: Snapshot,
        earlier: Snapshot,
        on_extracted: Callable[[VectorsByImage], None] | None = None,
    ) -> None:
        self._connect, self._snapshot, self._earlier, self._on_extracted = connect, snapshot, earlier, on_extracted
        self.embeddings: dict[str, Embeddings] = {}  # by kind, once any have been fetched

    @property
    def samples(self) -> Samples:
        # Not cached: the samples refer to `self`, and the cycle would keep two snapshots' matrices alive.
        snapshot = self._snapshot
        kinds = kinds_for(snapshot.pipeline.kinds, snapshot.recently_detected)
        return Samples(snapshot.roster.labels, kinds, snapshot.roster.has_ear, self._fetch)

    def _fetch(self, channel: Channel, rows: Ints) -> Floats:
        kind = self._snapshot.pipeline.kinds[channel]
        if channel.lazy or not channel.from_network:
            return self._gather(kind, rows)
        if kind.name not in self.embeddings:
            self.embeddings[kind.name] = self._all_embeddings(kind)
        matrix = self.embeddings[kind.name].matrix
        return matrix if len(rows) == len(matrix) and (rows == np.arange(len(rows))).all() else matrix[rows]

    def _all_embeddings(self, kind: DescriptorKind) -> Embeddings:
        """Return every image's embedding. Unlike other descriptors, embeddings are small enough to stay in memory."""
        roster, cached = self._snapshot.roster, self._earlier.embeddings.get(kind.name)
        if cached and roster.continues(self._earlier.roster):
            added = np.arange(len(cached.matrix), len(roster.labels))
            return cached.extended(self._read(kind, added)) if len(added) else cached
        return Embeddings(self._gather(kind, np.arange(len(roster.labels))))

    def _gather(self, kind: DescriptorKind, rows: Ints) -> Floats:
        """Take each row from memory if it is there, and read the others."""
        cached, indices = self._in_memory(kind, rows)
        is_missing = indices < 0
        if is_missing.all():
            return self._read(kind, rows)
        gathered = cached[indices].astype(np.float32, copy=False)
        if is_missing.any():
            gathered[is_missing] = self._read(kind, rows[is_missing])
        return gathered

    def _read(self, kind: DescriptorKind, rows: Ints) -> Floats:
        ids = self._snapshot.roster.image_ids_at(rows)
        return read_vectors(self._connect, self._snapshot.pipeline, kind, ids, self._on_extracted)

    def _in_memory(self, kind: DescriptorKind, rows: Ints) -> tuple[Floats, Ints]:
        """Return the earlier snapshot's vectors of this kind, and each row's index among them, or -1."""
        cached, model = self._earlier.embeddings.get(kind.name), self._earlier.model
        if cached:
            return cached.matrix, self._earlier_rows[rows]
        for matcher in model.matchers.values() if model else ():
            for term in matcher.space.terms:
                if term.kind.name == kind.name and len(term.rows):
                    # The extra entry is for new images, whose earlier row is -1.
                    indices = np.full(len(self._earlier.roster.labels) + 1, -1)
                    indices[term.rows] = np.arange(len(term.rows))
                    return term.vectors, indices[self._earlier_rows[rows]]
        return np.empty((0, 0), np.float32), np.full(len(rows), -1)

    @cached_property
    def _earlier_rows(self) -> Ints:
        return self._snapshot.roster.rows_in(self._earlier.roster)


class Reader:
    """A worker's cache of snapshots. A snapshot is current while its token matches the gallery's."""

    def __init__(self, database: Database, extractor: Extractor) -> None:
        self._database, self._extractor = database, extractor
        self._cache: dict[str, Snapshot] = {}
        self._loading: WeakValueDictionary[str, Lock] = WeakValueDictionary()
        self._guard = Lock()

    def current(self, name: str) -> Snapshot:
        """Return a snapshot that reflects every write answered before this call, by any worker."""
        token = self._database.token(name)
        cached = self._cache.get(name)
        if cached and cached.gallery.token == token:
            return cached
        with self._guard:
            loading = self._loading.setdefault(name, Lock())
        with loading, self._database.read() as connection:
            return self.within(connection, name)

    def cached(self, name: str) -> Snapshot | None:
        """Return the snapshot in memory, which may be outdated, without touching the database."""
        return self._cache.get(name)

    def within(self, connection: Connection, name: str) -> Snapshot:
        """Return the gallery as this transaction sees it. The transaction must not have written anything yet."""
        # Look in the cache first. A snapshot that is newer than the transaction would force a read of everyone.
        earlier = self._cache.get(name) or Snapshot.absent(name, self._extractor)
        gallery = find_gallery(connection, name)
        if gallery and gallery.token == earlier.gallery.token:
            return earlier
        snapshot = _load(connection, gallery, earlier) if gallery else Snapshot.absent(name, self._extractor)
        self.publish(snapshot)
        return snapshot

    def publish(self, snapshot: Snapshot) -> None:
        """Cache a committed snapshot. An outdated one is harmless, because its token will not match."""
        name = snapshot.gallery.name
        with self._guard:
            if not snapshot.exists:
                self._cache.pop(name, None)
                return
            if name not in self._cache and len(self._cache) >= _MAX_CACHED_GALLERIES:
                del self._cache[next(iter(self._cache))]
            self._cache[name] = snapshot


def read_without_model(connection: Connection, gallery: GalleryRow, earlier: Snapshot) -> Snapshot:
    """Read a gallery's roster and recipe, starting from an `earlier` snapshot."""
    roster = read_roster(connection, gallery.id, earlier.roster, earlier.gallery.token)
    pipeline = Pipeline(earlier.pipeline.extractor, parse_recipe(gallery.recipe), gallery.network)
    is_recent = pictures.c.image_id.in_(roster.image_ids[-RECENT_IMAGES:])
    recently_detected = connection.scalars(select(pictures.c.box.is_not(None)).where(is_recent)).all()
    return Snapshot(gallery, pipeline, roster, recently_detected)


def _load(connection: Connection, gallery: GalleryRow, earlier: Snapshot) -> Snapshot:
    snapshot = read_without_model(connection, gallery, earlier)
    try:
        return _with_stored_model(connection, snapshot, earlier)
    except (DamagedModelError, KernelfaceError):
        _log.warning("the stored model cannot be used", extra={"fields": {"gallery": gallery.name}})
        return snapshot


def _with_stored_model(connection: Connection, snapshot: Snapshot, earlier: Snapshot) -> Snapshot:
    """Add any stored model to a snapshot, reusing the `earlier` snapshot's model if it comes from the same fit."""
    of_gallery = models.c.gallery_id == snapshot.gallery.id
    fit = connection.execute(
        select(models.c.fit_id, models.c.image_count, models.c.fingerprint).where(of_gallery)
    ).first()
    if fit is None:
        return snapshot
    roster, training = snapshot.roster, TrainingSet(in_transaction(connection), snapshot, earlier)
    model: Model | None
    if earlier.model and earlier.fit_id == fit.fit_id and roster.continues(earlier.roster):
        if len(roster.labels) == len(earlier.roster.labels):
            return snapshot.with_model_of(earlier)
        model = earlier.model
    elif roster.fingerprint(fit.image_count) == fit.fingerprint:
        model = load_model(connection.execute(select(models.c.data).where(of_gallery)).scalar_one(), training.samples)
    else:
        raise DamagedModelError
    # A bounded model is not stored again for each new image: every worker projects those itself.
    if fit.image_count < len(roster.labels):
        model = extend(snapshot.recipe, model, training.samples)
    if model is None:
        raise DamagedModelError
    return replace(snapshot, model=model, fit_id=fit.fit_id, embeddings=training.embeddings)
