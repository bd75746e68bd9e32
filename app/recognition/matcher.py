"""A fitted model for one view of a gallery (face, ear or both), and the decisions that it makes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..subspace.axes import Axes, unit_rows
from .held_out import HeldOut
from .samples import Vectors
from .support import Support
from .threshold import Threshold

_MAX_DISTANCES = 8_000_000  # at a time, for a batch of probes


class Candidate(NamedTuple):
    label: int
    row: int  # the person's closest image
    distance: float


class Match(NamedTuple):
    """The nearest distinct people. The first is named exactly when its distance is within `threshold`."""

    candidates: list[Candidate]
    threshold: float

    @property
    def accepted(self) -> bool:
        return 0 < self.threshold >= self.candidates[0].distance


@dataclass(frozen=True, eq=False)
class Matcher:
    """The model's space has two parts: a squared distance is `share` times that along the axes, plus
    1 - `share` times the descriptor gap. The papers' methods and the bounded model use the axes alone.
    """

    mode: Literal["exact", "bounded"]
    answering: str  # the method in words; not the recipe's own where that is undefined
    rows: Ints  # the n gallery rows that it matches against
    labels: Ints  # (n,)
    support: Support
    axes: Axes
    points: Floats  # (n, d)
    spherical: bool  # whether points are scaled to unit length
    share: float
    held_out: HeldOut
    threshold: Threshold
    # A probe farther than this from the nearest person in descriptor space gets a threshold of zero.
    screen: float | None = None
    ridge: float | None = None  # of the exact Fisher solver, whose points follow from its coefficients
    fitted_rows: int | None = None  # of a bounded model: later rows were projected without a refit

    @cached_property
    def _squares(self) -> Floats:
        return np.vecdot(self.points, self.points)

    @cached_property
    def bytes_per_match(self) -> int:
        """What a probe has to read, which is what sets its time."""
        vectors = sum(channel.vectors.nbytes for channel in self.support.channels)
        return vectors + self.axes.coefficients.nbytes + self.points.nbytes

    def place(self, kernel_rows: Floats) -> Floats:
        points = self.axes.project(kernel_rows)
        return unit_rows(points) if self.spherical else points

    def match(self, probes: Vectors, top_k: int = 1, only: int | None = None) -> list[Match]:
        """Match each probe with everyone, or with the label `only`, which must be among `labels`."""
        count = len(next(iter(probes.values())))
        step = max(1, _MAX_DISTANCES // len(self.rows))
        columns = None if only is None else np.flatnonzero(self.labels == only)
        matches = []
        for start in range(0, count, step):
            part = {modality: vectors[start : start + step] for modality, vectors in probes.items()}
            kernel_rows, gaps = self.support.compare(part)
            squared = squared_distances(self.place(kernel_rows), self.points, self._squares)
            if self.share < 1:
                squared = self.share * squared + (1 - self.share) * gaps
            for probe, row in enumerate(squared):
                nearest = self._nearest_people(row, top_k) if columns is None else [columns[row[columns].argmin()]]
                screened_out = (
                    self.screen is not None
                    and gaps[probe, self.labels == self.labels[nearest[0]]].min() > self.screen**2
                )
                candidates = [
                    Candidate(self.labels.item(column), self.rows.item(column), max(row.item(column), 0) ** 0.5)
                    for column in nearest
                ]
                matches.append(Match(candidates, 0.0 if screened_out else self.threshold.distance))
        return matches

    def _nearest_people(self, squared: Floats, top_k: int) -> list[int]:
        """Each of the nearest people's closest column, without sorting a whole large gallery."""
        if top_k == 1:
            return [int(squared.argmin())]
        reach = 64 * top_k
        while True:
            if reach >= len(squared):
                order = squared.argsort()
            else:
                order = squared.argpartition(reach)[:reach]
                order = order[squared[order].argsort()]
            closest: dict[int, int] = {}
            for label, column in zip(self.labels[order].tolist(), order.tolist(), strict=True):
                closest.setdefault(label, column)
                if len(closest) == top_k:
                    break
            if len(closest) == top_k or reach >= len(squared):
                return list(closest.values())
            reach *= 8


def squared_distances(probes: Floats, points: Floats, squares: Floats | None = None) -> Floats:
    """(p, n) squared Euclidean distances. Rounding can leave them slightly negative."""
    distances = (-2 * probes) @ points.T
    distances += np.vecdot(points, points) if squares is None else squares
    distances += np.vecdot(probes, probes)[:, None]
    return distances
