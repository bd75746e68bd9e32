"""The spaces in which a fitted model measures how far a probe is from each gallery image."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats
from ...subspace.axes import Axes
from ..samples import Vectors
from .support import Support, Term


class Measures(NamedTuple):
    """(p, n) squared distances: in the space, and those that a screen looks at."""

    squared: Floats
    screened: Floats


@dataclass(frozen=True, eq=False)
class Space(ABC):
    """A subclass's fields are what is stored of it."""

    support: Support

    @abstractmethod
    def measure(self, probes: Vectors) -> Measures: ...

    def search(self, probes: Vectors, excluded: NDArray[np.bool_] | None, people: int) -> Measures:
        """As `measure`, but infinite for `excluded` images, and perhaps for all but the nearest `people`."""
        squared, screened = self.measure(probes)
        return Measures(squared if excluded is None else np.where(excluded, np.inf, squared), screened)

    @property
    @abstractmethod
    def dimension(self) -> int:
        """How many axes were fitted. With none, the descriptors answer in the method's place."""

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.support.terms


class DescriptorSpace(Space):
    def measure(self, probes: Vectors) -> Measures:
        _, squared = self.support.compare(probes)
        return Measures(squared, squared)

    @property
    def dimension(self) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class AxesSpace(Space):
    axes: Axes
    points: Floats  # (n, d)

    @cached_property
    def squares(self) -> Floats:
        return np.vecdot(self.points, self.points)

    def measure(self, probes: Vectors) -> Measures:
        kernel_rows, by_descriptor = self.support.compare(probes)
        return Measures(squared_distances(self.axes.project(kernel_rows), self.points, self.squares), by_descriptor)

    @property
    def dimension(self) -> int:
        return self.axes.dimension


def squared_distances(probes: Floats, points: Floats, squares: Floats | None = None) -> Floats:
    """(p, n) squared Euclidean distances. Rounding can leave them slightly negative."""
    distances = (-2 * probes) @ points.T
    distances += np.vecdot(points, points) if squares is None else squares
    distances += np.vecdot(probes, probes)[:, None]
    return distances
