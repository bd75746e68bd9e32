"""The vectors that a model compares probes with, and the kernel between them.

Channels are fused at feature level: a weighted sum of two kernels is the kernel of the two feature vectors
laid end to end, so every method works on it unchanged.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...arrays import Floats, Ints, unit_rows
from ...features.kinds import Channel, Kind
from ...features.priors import Prior
from ...subspace.individual import individual_basis
from ...subspace.kernels import Kernel
from ..samples import Vectors

NO_ROWS = np.zeros(0, np.intp)


@dataclass(frozen=True, eq=False)
class Term:
    """One channel's share of the kernel."""

    kind: Kind
    weight: float
    kernel: Kernel
    vectors: Floats  # (n, D)
    rows: Ints  # of the gallery, whose descriptors the vectors are; none for Nyström centres
    # With the common face removed: dot products times `basis` are coordinates, and these are the vectors' own.
    basis: Floats | None = None
    coordinates: Floats | None = None

    @cached_property
    def _comparable(self) -> Floats:
        return self.kind.comparable(self.vectors)

    @cached_property
    def _squares(self) -> Floats:
        own = self._comparable if self.coordinates is None else self.coordinates
        return np.vecdot(own, own)

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        return _sums_and_spreads(self.vectors)

    def squared_distances(self, probes: Floats) -> Floats:
        if self.kind.channel.from_network:  # without a normalised copy of a large gallery
            return (2 - 2 * self.cosines(probes)) * self.weight
        return self._dots_and_squared(probes, None)[2]

    def cosines(self, probes: Floats) -> Floats:
        cosines = unit_rows(probes) @ self.vectors.T
        cosines *= self._inverse_lengths
        return cosines

    @cached_property
    def clarity(self) -> Floats:
        return self.kind.clarity(self.vectors)

    @cached_property
    def _inverse_lengths(self) -> Floats:
        return 1 / np.sqrt(np.vecdot(self.vectors, self.vectors) + 1e-30)

    def _dots_and_squared(self, probes: Floats, count: int | None) -> tuple[Floats, Floats, Floats]:
        probes = self.kind.comparable(probes.astype(self.vectors.dtype, copy=False))
        likeness = dots = probes @ self._comparable[:count].T
        if not self.kind.unit_length:
            (sums, spreads), (own_sums, own_spreads) = _sums_and_spreads(probes), self._moments
            likeness = (dots - np.outer(sums, own_sums[:count])) / np.outer(spreads, own_spreads[:count])
        return probes, dots, (1 - likeness) * (2 * self.weight)

    def compare(self, probes: Floats, count: int | None) -> tuple[Floats, Floats]:
        probes, dots, squared = self._dots_and_squared(probes, count)
        if self.basis is not None and self.coordinates is not None:
            probes = dots @ self.basis
            dots = probes @ self.coordinates.T
        values = self.kernel(dots, np.vecdot(probes, probes), self._squares[:count])
        if self.weight != 1:
            values *= self.weight
        return values, squared

    def without_common_face(self) -> "Term":
        dots = self._comparable @ self._comparable.T
        basis = individual_basis(dots)
        return replace(self, basis=basis, coordinates=dots @ basis)


@dataclass(frozen=True, eq=False)
class Support:
    terms: tuple[Term, ...]

    def compare(self, probes: Vectors, count: int | None = None) -> tuple[Floats, Floats]:
        """The (p, n) kernel values and squared distances between probes and the first `count` vectors.

        A squared distance is 2 - 2r, for the correlation r of two descriptors.
        """
        first, *others = self.terms
        values, squared = first.compare(probes[first.kind.channel], count)
        for term in others:
            more_values, more_squared = term.compare(probes[term.kind.channel], count)
            values, squared = values + more_values, squared + more_squared
        return values, squared

    def own(self, positions: Ints | slice = slice(None)) -> Vectors:
        return {term.kind.channel: term.vectors[positions] for term in self.terms}

    def part(self, positions: Ints) -> "Support":
        """The same kernel over some of the vectors."""
        return Support(
            tuple(Term(t.kind, t.weight, t.kernel, t.vectors[positions], t.rows[positions]) for t in self.terms)
        )

    def starts(self, other: "Support") -> bool:
        """Whether the other is the same kernel over these rows and perhaps more."""
        alike = [(term.kind, term.kernel) for term in self.terms] == [(term.kind, term.kernel) for term in other.terms]
        return alike and np.array_equal(self.rows, other.rows[: len(self.rows)])

    @property
    def rows(self) -> Ints:
        return self.terms[0].rows

    @property
    def channels(self) -> list[Channel]:
        return [term.kind.channel for term in self.terms]

    @property
    def kernels(self) -> list[Kernel]:
        return [term.kernel for term in self.terms]

    @property
    def prior(self) -> Prior:
        """Of the distance between descriptors."""
        first = self.terms[0].kind.prior
        radius = sum(term.weight * term.kind.prior.radius**2 for term in self.terms) ** 0.5
        return first._replace(radius=radius, apart=first.apart * radius / first.radius)


def _sums_and_spreads(vectors: Floats) -> tuple[Floats, Floats]:
    sums = vectors.sum(axis=1) / np.sqrt(vectors.shape[1])
    return sums, np.sqrt(np.maximum(np.vecdot(vectors, vectors) - sums**2, 1e-6))
