"""A fitted model for one view of a gallery, and the decisions that it makes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..features.priors import SFACE
from .calibration.held_out import HeldOut
from .calibration.threshold import Threshold
from .samples import Vectors
from .spaces.space import Space

# With SFace, the odds of a similarity are then twice as high where strangers are twice as rare.
_STEEPNESS = 1 / SFACE.tail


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

    def similarity(self, candidate: Candidate) -> float:
        """From 0 to 1, and a half at the threshold."""
        if not self.threshold:
            return 0.0
        return 1 / (1 + min(candidate.distance / self.threshold, 10) ** _STEEPNESS)  # no farther, or it would overflow


@dataclass(frozen=True, eq=False)
class Matcher:
    mode: Literal["exact", "bounded"]
    answering: str  # the method in words; not the recipe's own where that is undefined
    rows: Ints  # the n gallery rows that it matches against
    labels: Ints  # (n,)
    seen: int  # the view's images when it was made, with any that it left out
    space: Space
    held_out: HeldOut
    threshold: Threshold

    def knows_any_but(self, hidden: Collection[int]) -> bool:
        return not hidden or not np.isin(self.labels, list(hidden)).all()

    def match(
        self, probes: Vectors, top_k: int = 1, only: int | None = None, hidden: Collection[int] = ()
    ) -> list[Match]:
        """Match each probe with everyone but the `hidden` labels, or with `only`, which must be among `labels`."""
        squared, gaps = self.space.measure(probes)
        if hidden:
            squared = np.where(np.isin(self.labels, list(hidden)), np.inf, squared)
        columns = None if only is None else np.flatnonzero(self.labels == only)
        screen, matches = self.threshold.screen, []
        for probe, row in enumerate(squared):
            nearest = self._nearest_people(row, top_k) if columns is None else [columns[row[columns].argmin()]]
            screened_out = screen < np.inf and gaps[probe, self.labels == self.labels[nearest[0]]].min() > screen**2
            candidates = [
                Candidate(self.labels.item(column), self.rows.item(column), max(row.item(column), 0) ** 0.5)
                for column in nearest
            ]
            matches.append(Match(candidates, 0.0 if screened_out else self.threshold.distance))
        return matches

    def _nearest_people(self, squared: Floats, top_k: int) -> list[int]:
        """Each of the nearest people's closest column."""
        columns = [int(squared.argmin())]
        while len(columns) < top_k:
            squared = np.where(self.labels == self.labels[columns[-1]], np.inf, squared)
            if squared[column := int(squared.argmin())] == np.inf:
                break
            columns.append(column)
        return columns
