"""Cohort normalisation: hold an enrolled picture to a stricter match where strangers come near it too easily.

The squared distance to each picture is multiplied by one factor, the largest that its crowding calls for:

- Among people. The network's cohorts give the picture a radius, within which no group's strangers come more often than
  the gallery's rate allows. Where that is less than the threshold, the factor makes it equal.
- Among pictures. One that lies unusually near other members' altered views shows more of a lens, a hat or a blur than
  of its person, and strangers who show the same come near it. A very dark or ruined picture resembles all others
  of its kind.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from ...features.cohorts import Cosines, rarity_of

_PEOPLE = 64
# The nearest other person may be the same face under another name, so the next two say how crowded a place is.
_NEIGHBOURS = slice(1, 3)
# Crowding, a cosine, is in units of the distance between people. Ordinary pictures vary by about the margin.
_MARGIN = 0.047
_MARGIN_OF_FEW = 0.1  # divided by the number of people, whose median is less sure when they are few
_SLOPE = 3.5
_MOST_STRETCH = 1.25  # a person's own clear picture still matches
# Between two faces of no clarity, strangers' squared distances are a third of the usual. That has faded by half
# clarity, which a usable picture of dark skin in a dim room may have.
_POOR_STRETCH, _POOR_CLARITY = 2.5, 0.5


class Crowding(NamedTuple):
    """Of some enrolled pictures."""

    least_factors: Floats  # by their views and clarity, on the model's scale
    squared_radii: Floats  # by the network's cohorts

    def factors(self, threshold: float) -> Floats:
        """For the squared distances to them."""
        return np.maximum(self.least_factors, threshold**2 / self.squared_radii)


@dataclass(frozen=True, eq=False)
class ViewCohort:
    """Some members' pictures and altered views, in the model's space."""

    points: Floats  # (people, views, d), of unit length
    people: Ints  # their labels
    usual: float = np.inf  # the median crowding of their own pictures

    @classmethod
    def of(cls, points: Floats, people: Ints) -> "ViewCohort":
        """Each person's first point is of their unaltered picture."""
        cohort = cls(points[:_PEOPLE], people[:_PEOPLE])
        if len(people) <= _NEIGHBOURS.stop:
            return cohort
        return replace(cohort, usual=float(np.median(cohort._crowding(cohort.points[:, 0], cohort.people))))

    def stretch(self, templates: Floats, labels: Ints) -> Floats:
        """The factor for the squared distance to each template."""
        if self.usual == np.inf:
            return np.ones(len(templates), np.float32)
        margin = _MARGIN + _MARGIN_OF_FEW / len(self.people)
        excess = (self._crowding(templates, labels) - self.usual) / max(1 - self.usual, 1e-6) - margin
        return np.clip(1 + _SLOPE * excess, 1, _MOST_STRETCH)

    def _crowding(self, templates: Floats, labels: Ints) -> Floats:
        people, views, dimension = self.points.shape
        cosines = (self.points.reshape(-1, dimension) @ templates.T).reshape(people, views, -1).max(axis=1)
        cosines[self.people[:, None] == labels] = -1
        return -np.sort(-cosines, axis=0)[_NEIGHBOURS].mean(axis=0)


def stretch_if_poor(clarity: Floats) -> Floats:
    return 1 + _POOR_STRETCH * np.maximum(1 - clarity / _POOR_CLARITY, 0) ** 3


def share_out(sample: Cosines, weights: Floats, rate: float) -> Floats:
    """For each cohort, how many deviations above its mean a match must lie, so that `rate` of its strangers get a name.

    A stranger can only be taken for the members who lie near their own cohort. So ten children among a thousand adults
    share the children's rate between ten, and are held no more strictly than ten children alone. `sample` has some of
    the gallery's pictures, and `weights` the effective size that each stands for.
    """
    size = float(weights.sum())
    strictest = rarity_of(rate / size)
    needed = (sample.means + sample.deviations * strictest).max(axis=1, keepdims=True)
    margins = (needed - sample.means) / sample.deviations
    rivals = weights @ np.exp((strictest**2 - margins**2) / 2)  # each one's chance of a match, as a share of the most
    return np.array([rarity_of(rate / count) for count in rivals.clip(max(weights.max(), 1), max(size, 1))], np.float32)
