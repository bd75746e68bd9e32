"""A gallery's embeddings in memory: one matrix for each kind, with a row for each of the roster's."""

from dataclasses import dataclass, field

import numpy as np

from ...arrays import Floats

_SPARE_ROWS = 1_024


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
