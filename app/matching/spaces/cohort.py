"""Cohort normalisation: mark down an enrolled picture that lies unusually near other people's views.

Such a picture shows more of a lens, a hat or a blur than of its person, and strangers who show the same come near it.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...arrays import Floats, Ints

PEOPLE = 64
# The nearest other person may be the same face under another name, so the next two say how crowded a place is.
_NEIGHBOURS = slice(1, 3)
# Crowding, a cosine, is in units of the distance between people. Ordinary pictures vary by about the margin.
_MARGIN = 0.045
_SLOPE = 2.6
_MOST_STRETCH = 1.25  # a person's own clear picture still matches


@dataclass(frozen=True, eq=False)
class Cohort:
    points: Floats  # (people, views, d), of unit length
    people: Ints  # their labels
    usual: float = np.inf  # the median crowding of their own pictures

    @classmethod
    def of(cls, points: Floats, people: Ints) -> "Cohort":
        """Each person's first point is of their unaltered picture."""
        cohort = cls(points[:PEOPLE], people[:PEOPLE])
        if len(people) <= _NEIGHBOURS.stop:
            return cohort
        return replace(cohort, usual=float(np.median(cohort._crowding(cohort.points[:, 0], cohort.people))))

    def stretch(self, templates: Floats, labels: Ints) -> Floats:
        """The factor for the squared distance to each template."""
        if self.usual == np.inf:
            return np.ones(len(templates), np.float32)
        excess = (self._crowding(templates, labels) - self.usual) / max(1 - self.usual, 1e-6) - _MARGIN
        return np.clip(1 + _SLOPE * excess, 1, _MOST_STRETCH)

    def _crowding(self, templates: Floats, labels: Ints) -> Floats:
        people, views, dimension = self.points.shape
        cosines = (self.points.reshape(-1, dimension) @ templates.T).reshape(people, views, -1).max(axis=1)
        cosines[self.people[:, None] == labels] = -1
        return -np.sort(-cosines, axis=0)[_NEIGHBOURS].mean(axis=0)
