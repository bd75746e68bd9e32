"""A snapshot's training samples. Their descriptors come from memory, else the store, else the stored pixels."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ...arrays import Floats, Ints
from ...features.kinds import Channel, Kind
from ...matching.samples import Samples, kinds_for
from .embeddings import Embeddings
from .snapshot import Snapshot
from .vectors import Connect, Described, read_vectors, shown_in

_READ_AT_A_TIME = 500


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

    def _all_embeddings(self, kind: Kind) -> Embeddings:
        roster, held = self._snapshot.roster, self._earlier.embeddings.get(kind.name)
        if held and roster.continues(self._earlier.roster):
            added = np.arange(len(held.matrix), len(roster.labels))
            return held.extended(self._gather(kind, added)) if len(added) else held
        return Embeddings.of(self._gather(kind, np.arange(len(roster.labels))))

    def _gather(self, kind: Kind, rows: Ints) -> Floats:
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

    def _in_memory(self, kind: Kind, rows: Ints) -> tuple[Floats, Ints]:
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
