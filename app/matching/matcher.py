"""A fitted model for one view of a gallery, and the decisions that it makes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..arrays import Floats, Ints
from .calibration.held_out import HeldOut
from .calibration.threshold import Threshold
from .decision import Candidate, Decision, Refusal
from .samples import Vectors
from .spaces.space import Space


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
    ) -> list[Decision]:
        """Match each probe with everyone but the `hidden` labels, or with `only`, which must be among `labels`."""
        excluded = np.isin(self.labels, list(hidden)) if hidden else None
        squared, screened = self.space.search(probes, excluded if only is None else self.labels != only, top_k)
        screen, decisions = self.threshold.screen, []
        for probe, row in enumerate(squared):
            nearest = self._nearest_people(row, top_k)
            screened_out = screen < np.inf and screened[probe, self.labels == self.labels[nearest[0]]].min() > screen**2
            candidates = [
                Candidate(self.labels.item(column), self.rows.item(column), max(row.item(column), 0) ** 0.5)
                for column in nearest
            ]
            refusal = Refusal.UNLIKE_ANY_FACE if screened_out else None
            decisions.append(Decision(candidates, self.threshold.distance, refusal, tail=self.threshold.tail))
        return decisions

    def _nearest_people(self, squared: Floats, top_k: int) -> list[int]:
        """Each of the nearest people's closest column."""
        measured = np.flatnonzero(squared < np.inf)
        columns = [int(squared.argmin())]
        while len(columns) < top_k:
            measured = measured[self.labels[measured] != self.labels[columns[-1]]]
            if not len(measured):
                break
            columns.append(int(measured[squared[measured].argmin()]))
        return columns
