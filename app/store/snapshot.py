"""One committed state of a gallery, and the descriptors that its model is trained on."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from threading import Lock
from weakref import WeakValueDictionary

import numpy as np
from sqlalchemy import Connection

from ..arrays import Floats, Ints
from ..errors import Code, KernelfaceError
from ..process import in_parallel
from ..recognition.calibration import MAX_COMPARED_IMAGES
from ..recognition.descriptors import (
    RECENT_IMAGES,
    Channel,
    DescriptorKind,
    Samples,
    Vectors,
    kinds_for,
    mostly_photos,
)
from ..recognition.hybrid import sampled_first_images
from ..recognition.model import DamagedModelError, Model, extend, load_model, parse_recipe
from ..recognition.pipeline import Extractor, Pipeline
from ..recognition.recipes import Recipe
from ..times import default_time_zone
from .database import Database
from .roster import Roster
from .rows import (
    GalleryRow,
    ImageRow,
    ModelHeader,
    fetch_descriptors,
    fetch_images,
    find_gallery,
    images_without_descriptor,
    insert_descriptors,
    model_data,
    model_header,
    people_changed_since,
    read_image_entries,
    read_person_summaries,
    were_detected,
)
from .tables import batches

_log = logging.getLogger("kernelface")
_MAX_CACHED_GALLERIES = 64  # bounds a worker's memory; the gallery that was cached first is evicted


DescriptorsByImage = Mapping[str, Vectors]  # descriptors, by image id
Connect = Callable[[], AbstractContextManager[Connection]]

EXTRACTION_BATCH_IMAGES = 100  # images whose pixels are cached in memory while their descriptors are extracted
_READ_BATCH_IMAGES = 500  # descriptors are read with one `IN` list for this many
_SPARE_ROWS = 1_024  # so a large gallery's embeddings are copied only once in this many enrolments


@dataclass(frozen=True, eq=False)
class Embeddings:
    """A gallery's (n_images, n_features) embeddings. Rows can be appended without copying the existing ones."""

    matrix: Floats  # read-only, because models and later snapshots share it
    # The buffer that `matrix` is the start of. Only the caller that pops the buffer may write to its spare rows.
    _buffer: list[Floats] = field(default_factory=list)

    @classmethod
    def of(cls, buffer: Floats, count: int | None = None) -> "Embeddings":
        """Take over a buffer, of which the first `count` rows are in use."""
        matrix = buffer[:count]
        matrix.flags.writeable = False
        return cls(matrix, [buffer])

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
        return self.of(buffer, total)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A gallery's settings, people and model at one token. Requests share it, so it never changes."""

    gallery: GalleryRow
    pipeline: Pipeline
    roster: Roster = field(default_factory=Roster)
    recently_detected: Sequence[bool] = ()  # for each of the latest images, whether it was a photo or a crop
    header: ModelHeader | None = None
    # None while the gallery is empty, and when the stored model is damaged or its fit failed.
    model: Model | None = None
    embeddings: Mapping[str, Embeddings] = field(default_factory=dict)  # by kind

    @classmethod
    def absent(cls, name: str, extractor: Extractor) -> "Snapshot":
        """Return the empty snapshot that stands for a gallery which does not exist."""
        pipeline = Pipeline.of(extractor)
        row = GalleryRow("", name, pipeline.recipe.model_dump(), pipeline.network, 0, "", default_time_zone())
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
    def is_due_the_default(self) -> bool:
        """Whether the gallery fell back to `kfda` for lack of the networks, which have since been installed.

        A gallery of crops keeps `kfda`, which serves crops well and is faster.
        """
        fell_back = self.exists and not self.gallery.recipe_chosen and not self.recipe.needs_networks
        return fell_back and (self.holds_photos or not self.roster.image_ids) and self.pipeline.extractor.has_networks

    def with_model(self, model: Model, header: ModelHeader | None, embeddings: Mapping[str, Embeddings]) -> "Snapshot":
        return replace(self, model=model, header=header, embeddings=embeddings)

    def with_model_of(self, earlier: "Snapshot") -> "Snapshot":
        """Reuse the model of a snapshot that has the same images."""
        return replace(self, model=earlier.model, header=earlier.header, embeddings=earlier.embeddings)

    def vectors(self, connection: Connection, image_ids: Sequence[str]) -> list[Floats]:
        """Read the main descriptor of each image."""
        connect, kind = in_transaction(connection), self.pipeline.main_kind
        return [vector for ids in batches(image_ids) for vector in read_vectors(connect, self.pipeline, kind, ids)]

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


def in_transaction(connection: Connection) -> Connect:
    """Make every read use this one transaction."""
    return lambda: nullcontext(connection)


def extract_descriptors(
    pipeline: Pipeline, rows: Sequence[ImageRow], channels: Mapping[str, Collection[Channel]] | None = None
) -> DescriptorsByImage:
    """Extract descriptors from stored images. `channels` is by image id, and defaults to the stored channels."""

    def extract(row: ImageRow) -> Vectors:
        return pipeline.extract_stored(row.sample, channels[row.id] if channels else None)

    return dict(zip((row.id for row in rows), in_parallel(partial(extract, row) for row in rows), strict=True))


def store_descriptors(connection: Connection, pipeline: Pipeline, extracted: DescriptorsByImage) -> None:
    for channel, kind in pipeline.kinds.items():
        for batch in batches([key for key, vectors in extracted.items() if channel in vectors]):
            stored = {key: extracted[key][channel].astype(kind.stored_as).tobytes() for key in batch}
            insert_descriptors(connection, kind.name, stored)


def missing_descriptors(connection: Connection, pipeline: Pipeline, snapshot: Snapshot) -> dict[str, list[Channel]]:
    """Return, by image id, the channels that the pipeline's fit needs and the store lacks."""
    roster, found = snapshot.roster, dict[str, list[Channel]]()
    for channel, kind in pipeline.kinds.items():
        rows = (
            sampled_first_images(roster.labels)
            if channel.lazy
            else np.flatnonzero(roster.has_ear | (channel.source == "face"))
        )
        missing = images_without_descriptor(connection, snapshot.gallery.id, kind.name)
        for image_id in filter(missing.__contains__, roster.image_ids_at(rows)):
            found.setdefault(image_id, []).append(channel)
    return found


def read_vectors(
    connect: Connect,
    pipeline: Pipeline,
    kind: DescriptorKind,
    ids: Sequence[str],
    on_extracted: Callable[[DescriptorsByImage], None] = lambda extracted: None,
) -> Floats:
    """Read the (len(ids), n_features) descriptors of one batch of images.

    Missing or damaged descriptors are extracted again, and passed to `on_extracted`.
    """
    with connect() as connection:
        stored = fetch_descriptors(connection, kind.name, ids)
    found = {key: np.frombuffer(vector, kind.stored_as) for key, vector in stored.items()}
    for batch in batches([key for key in ids if key not in found], EXTRACTION_BATCH_IMAGES):
        with connect() as connection:
            rows = fetch_images(connection, batch)
        if len(rows) < len(batch):  # only a dry run reads in several transactions
            raise KernelfaceError(Code.STALE_REVISION, "An image was deleted meanwhile. Try again.")
        extracted = extract_descriptors(pipeline, rows, dict.fromkeys(batch, (kind.channel,)))
        on_extracted(extracted)
        found |= {key: vectors[kind.channel] for key, vectors in extracted.items()}
    return np.array([found[key] for key in ids], np.float32)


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
        on_extracted: Callable[[DescriptorsByImage], None] = lambda extracted: None,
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
        roster, cached = self._snapshot.roster, self._earlier.embeddings.get(kind.name)
        if cached and roster.continues(self._earlier.roster):
            added = np.arange(len(cached.matrix), len(roster.labels))
            return cached.extended(self._gather(kind, added)) if len(added) else cached
        return Embeddings.of(self._gather(kind, np.arange(len(roster.labels))))

    def _gather(self, kind: DescriptorKind, rows: Ints) -> Floats:
        cached, indices = self._in_memory(kind, rows)
        missing = np.flatnonzero(indices < 0)
        gathered = cached[indices].astype(np.float32, copy=False) if len(missing) < len(rows) else None
        for start in range(0, len(missing), _READ_BATCH_IMAGES):
            batch = missing[start : start + _READ_BATCH_IMAGES]
            ids = self._snapshot.roster.image_ids_at(rows[batch])
            read = read_vectors(self._connect, self._snapshot.pipeline, kind, ids, self._on_extracted)
            if gathered is None:
                gathered = np.empty((len(rows), read.shape[1]), np.float32)
            gathered[batch] = read
        return np.empty((0, 0), np.float32) if gathered is None else gathered

    def _in_memory(self, kind: DescriptorKind, rows: Ints) -> tuple[Floats, Ints]:
        """Return the earlier snapshot's vectors of this kind, and each row's index among them, or -1."""
        cached, model = self._earlier.embeddings.get(kind.name), self._earlier.model
        if cached:
            return cached.matrix, self._earlier_rows[rows]
        for matcher in model.matchers.values() if model else ():
            for term in matcher.space.terms:
                if term.kind.name == kind.name and len(term.rows):
                    indices = np.full(
                        len(self._earlier.roster.labels) + 1, -1
                    )  # a new image's row, -1, reads the extra entry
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
        snapshot = self._load(connection, gallery, earlier) if gallery else Snapshot.absent(name, self._extractor)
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

    def _load(self, connection: Connection, gallery: GalleryRow, earlier: Snapshot) -> Snapshot:
        snapshot = without_model(connection, gallery, earlier)
        header = model_header(connection, gallery.id)
        if header is None:
            return snapshot
        try:
            return _with_stored_model(connection, snapshot, header, earlier)
        except (DamagedModelError, KernelfaceError):
            _log.warning("the stored model cannot be used", extra={"fields": {"gallery": gallery.name}})
            return snapshot


def _with_stored_model(connection: Connection, snapshot: Snapshot, header: ModelHeader, earlier: Snapshot) -> Snapshot:
    """Add the stored model to a snapshot, reusing the `earlier` snapshot's model if it comes from the same fit."""
    roster, training = snapshot.roster, TrainingSet(in_transaction(connection), snapshot, earlier)
    model: Model | None
    if earlier.model and earlier.header == header and roster.continues(earlier.roster):
        if len(roster.labels) == len(earlier.roster.labels):
            return snapshot.with_model_of(earlier)
        model = earlier.model
    elif roster.fingerprint(header.image_count) == header.fingerprint:
        model = load_model(model_data(connection, snapshot.gallery.id), training.samples)
    else:
        raise DamagedModelError
    # A bounded model is not stored again for each new image: every worker projects those itself.
    if header.image_count < len(roster.labels):
        model = extend(snapshot.recipe, model, training.samples)
    if model is None:
        raise DamagedModelError
    return snapshot.with_model(model, header, training.embeddings)


def without_model(connection: Connection, gallery: GalleryRow, earlier: Snapshot) -> Snapshot:
    """Read a snapshot's roster and recipe. If the change log reaches back to `earlier`, read only who has changed."""
    changed = people_changed_since(connection, gallery.id, earlier.gallery.token)
    roster = (Roster() if changed is None else earlier.roster).updated(
        changed or (),
        read_person_summaries(connection, gallery.id, changed),
        read_image_entries(connection, gallery.id, changed),
    )
    pipeline = Pipeline(earlier.pipeline.extractor, parse_recipe(gallery.recipe), gallery.network)
    return Snapshot(gallery, pipeline, roster, were_detected(connection, roster.image_ids[-RECENT_IMAGES:]))
