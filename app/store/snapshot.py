"""One committed state of a gallery, and the descriptors that its model is trained on."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from ..arrays import Floats, Ints
from ..errors import Code, KernelfaceError
from ..imaging.geometry import Box
from ..imaging.parallel import in_parallel
from ..imaging.sample import Sample
from ..recognition.calibration import MOST_COMPARED
from ..recognition.descriptors import Channel, DescriptorKind, Samples, Source, Vectors, kinds_for, mostly_photos
from ..recognition.hybrid import sampled
from ..recognition.model import Model
from ..recognition.pipeline import Extractor, Pipeline
from ..recognition.recipes import Recipe
from ..times import default_time_zone
from .galleries import GalleryRow, ModelHeader
from .people import ImageRow, fetch_descriptors, fetch_images, images_without_descriptor, insert_descriptors
from .roster import Roster
from .tables import batches

_SPARE_ROWS = 1_024

Described = Mapping[str, Vectors]  # by image id
Connect = Callable[[], AbstractContextManager[Connection]]

DESCRIBED_AT_A_TIME = 100

_READ_AT_A_TIME = 500


@dataclass(frozen=True, eq=False)
class Embeddings:
    matrix: Floats  # read-only, as models and later snapshots share it
    # The array that the matrix is the start of. The first to take it from this list may fill in the rest.
    _room: list[Floats] = field(default_factory=list)

    @classmethod
    def of(cls, matrix: Floats) -> "Embeddings":
        return cls._within(matrix, len(matrix))

    def extended(self, added: Floats) -> "Embeddings":
        """The rows that it has are copied only when the spare ones run out."""
        count, total = len(self.matrix), len(self.matrix) + len(added)
        try:
            room = self._room.pop()
        except IndexError:
            room = self.matrix
        if len(room) < total:
            room = np.empty((total + _SPARE_ROWS, added.shape[1]), np.float32)
            room[:count] = self.matrix
        room[count:total] = added
        return self._within(room, total)

    @classmethod
    def _within(cls, room: Floats, count: int) -> "Embeddings":
        matrix = room[:count]
        matrix.flags.writeable = False
        return cls(matrix, [room])


@dataclass(frozen=True, eq=False)
class Snapshot:
    gallery: GalleryRow
    pipeline: Pipeline
    roster: Roster = field(default_factory=Roster)
    recently_detected: Sequence[bool] = ()  # for each of the latest images, whether its face had to be found
    header: ModelHeader | None = None
    # None while the gallery is empty, and when the stored one is damaged or its fit failed.
    model: Model | None = None
    embeddings: Mapping[str, Embeddings] = field(default_factory=dict)  # by kind

    @classmethod
    def absent(cls, name: str, extractor: Extractor) -> "Snapshot":
        """A gallery that does not exist reads as an empty one."""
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
        """Whether it has its recipe only because the networks were missing, and they have come since.

        A gallery of crops is well served as it is, and faster.
        """
        fell_back = self.exists and not self.gallery.recipe_chosen and not self.recipe.needs_networks
        return fell_back and (self.holds_photos or not self.roster.image_ids) and self.pipeline.extractor.has_networks

    def with_model(self, model: Model, header: ModelHeader | None, embeddings: Mapping[str, Embeddings]) -> "Snapshot":
        return replace(self, model=model, header=header, embeddings=embeddings)

    def with_model_of(self, earlier: "Snapshot") -> "Snapshot":
        """`earlier` has the same images."""
        return replace(self, model=earlier.model, header=earlier.header, embeddings=earlier.embeddings)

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


def through(connection: Connection) -> Connect:
    return lambda: nullcontext(connection)


def extract_descriptors(
    pipeline: Pipeline, rows: Sequence[ImageRow], channels: Mapping[str, Collection[Channel]] | None = None
) -> Described:
    """`channels` has those of each image. By default they are the ones that every image has."""

    def describe(row: ImageRow) -> Vectors:
        sample = Sample(row.digest, row.crop, row.region, Box(*row.box) if row.box else None, row.ear)
        return pipeline.extract_stored(sample, channels[row.id] if channels else None)

    return dict(zip((row.id for row in rows), in_parallel(partial(describe, row) for row in rows), strict=True))


def store_descriptors(connection: Connection, pipeline: Pipeline, described: Described) -> None:
    for channel, kind in pipeline.kinds.items():
        for batch in batches([key for key, own in described.items() if channel in own]):
            stored = {key: described[key][channel].astype(kind.stored_as).tobytes() for key in batch}
            insert_descriptors(connection, kind.name, stored)


def missing_descriptors(connection: Connection, pipeline: Pipeline, snapshot: Snapshot) -> dict[str, list[Channel]]:
    """For each image that lacks a descriptor which the pipeline's fit needs, the channels concerned."""
    roster, found = snapshot.roster, dict[str, list[Channel]]()
    for channel, kind in pipeline.kinds.items():
        rows = sampled(roster.labels) if channel.lazy else np.flatnonzero(shown_in(roster)[channel.source])
        lacking = images_without_descriptor(connection, snapshot.gallery.id, kind.name)
        for image_id in filter(lacking.__contains__, roster.image_ids[rows]):
            found.setdefault(image_id, []).append(channel)
    return found


def read_vectors(
    connect: Connect,
    pipeline: Pipeline,
    kind: DescriptorKind,
    ids: Sequence[str],
    on_described: Callable[[Described], None] = lambda described: None,
) -> Floats:
    """Of one batch of images. Those that are missing or damaged are computed, and given to `on_described`."""
    with connect() as connection:
        stored = fetch_descriptors(connection, kind.name, ids)
    found = {key: np.frombuffer(vector, kind.stored_as) for key, vector in stored.items()}
    for batch in batches([key for key in ids if key not in found], DESCRIBED_AT_A_TIME):
        with connect() as connection:
            rows = fetch_images(connection, batch)
        if len(rows) < len(batch):  # only a dry run reads in several transactions
            raise KernelfaceError(Code.STALE_REVISION, "An image was deleted meanwhile. Try again.")
        described = extract_descriptors(pipeline, rows, dict.fromkeys(batch, (kind.channel,)))
        on_described(described)
        found |= {key: own[kind.channel] for key, own in described.items()}
    return np.array([found[key] for key in ids], np.float32)


def recent_vectors(
    connection: Connection, snapshot: Snapshot, identity_id: str, without: Collection[str] = ()
) -> list[Floats]:
    """Those that say who a person is. A newcomer has none."""
    roster, pipeline = snapshot.roster, snapshot.pipeline
    if not roster.has(identity_id):
        return []
    ids = roster.image_ids[roster.rows_of(roster.label_of(identity_id))[-MOST_COMPARED:]]
    staying = [image_id for image_id in ids if image_id not in without]
    return list(read_vectors(through(connection), pipeline, pipeline.main_kind, staying))


def shown_in(roster: Roster) -> dict[Source, NDArray[np.bool_]]:
    return {"face": np.ones(len(roster.labels), bool), "ear": roster.has_ear}


class TrainingSet:
    """What the `earlier` snapshot has in memory is not read again. `on_described` is given what the store lacked."""

    def __init__(
        self,
        connect: Connect,
        snapshot: Snapshot,
        earlier: Snapshot,
        on_described: Callable[[Described], None] = lambda described: None,
    ) -> None:
        self._connect, self._snapshot, self._earlier, self._on_described = connect, snapshot, earlier, on_described
        self.embeddings: dict[str, Embeddings] = {}  # by kind, once any have been fetched

    @property
    def samples(self) -> Samples:
        """Not kept here: they refer to this, and a cycle would hold on to two snapshots' matrices."""
        snapshot = self._snapshot
        kinds = kinds_for(snapshot.pipeline.kinds, snapshot.recently_detected)
        return Samples(snapshot.roster.labels, kinds, shown_in(snapshot.roster), self._fetch)

    def _fetch(self, channel: Channel, rows: Ints) -> Floats:
        kind = self._snapshot.pipeline.kinds[channel]
        if channel.lazy or not channel.from_network:
            return self._gather(kind, rows)
        if kind.name not in self.embeddings:
            self.embeddings[kind.name] = self._all_embeddings(kind)
        matrix = self.embeddings[kind.name].matrix
        return matrix if len(rows) == len(matrix) and (rows == np.arange(len(rows))).all() else matrix[rows]

    def _all_embeddings(self, kind: DescriptorKind) -> Embeddings:
        roster, held = self._snapshot.roster, self._earlier.embeddings.get(kind.name)
        if held and roster.continues(self._earlier.roster):
            added = np.arange(len(held.matrix), len(roster.labels))
            return held.extended(self._gather(kind, added)) if len(added) else held
        return Embeddings.of(self._gather(kind, np.arange(len(roster.labels))))

    def _gather(self, kind: DescriptorKind, rows: Ints) -> Floats:
        held, places = self._in_memory(kind, rows)
        lacking = np.flatnonzero(places < 0)
        gathered = held[places].astype(np.float32, copy=False) if len(lacking) < len(rows) else None
        for start in range(0, len(lacking), _READ_AT_A_TIME):
            batch = lacking[start : start + _READ_AT_A_TIME]
            ids = self._snapshot.roster.image_ids[rows[batch]]
            read = read_vectors(self._connect, self._snapshot.pipeline, kind, ids, self._on_described)
            if gathered is None:
                gathered = np.empty((len(rows), read.shape[1]), np.float32)
            gathered[batch] = read
        return np.empty((0, 0), np.float32) if gathered is None else gathered

    def _in_memory(self, kind: DescriptorKind, rows: Ints) -> tuple[Floats, Ints]:
        """The earlier snapshot's vectors of this kind, and each row's place among them, or -1."""
        held, model = self._earlier.embeddings.get(kind.name), self._earlier.model
        if held:
            return held.matrix, self._earlier_rows[rows]
        for matcher in model.matchers.values() if model else ():
            for term in matcher.space.terms:
                if term.kind.name == kind.name and len(term.rows):
                    places = np.full(len(self._earlier.roster.labels) + 1, -1)  # the last is for the row -1
                    places[term.rows] = np.arange(len(term.rows))
                    return term.vectors, places[self._earlier_rows[rows]]
        return np.empty((0, 0), np.float32), np.full(len(rows), -1)

    @cached_property
    def _earlier_rows(self) -> Ints:
        return self._snapshot.roster.rows_in(self._earlier.roster)
