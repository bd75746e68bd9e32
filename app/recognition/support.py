"""The vectors that a model compares probes with, and the kernel between them.

Face and ear are fused at feature level: a weighted sum of two kernels is the kernel of the two feature
vectors laid end to end, so every method works on it unchanged.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Floats, Ints
from ..descriptors.kinds import Kind
from ..subspace.individual import individual_basis
from ..subspace.kernels import Kernel, scaled_kernel
from .recipes import FisherRecipe, Modality, Recipe
from .samples import Samples, Vectors

_SCALE_SAMPLE = 600


@dataclass(frozen=True, eq=False)
class Channel:
    """One modality's share of the kernel."""

    modality: Modality
    kind: Kind
    weight: float
    kernel: Kernel
    vectors: Floats  # (n, D)
    # With the common face removed: dot products times `basis` are coordinates, and these are the vectors' own.
    basis: Floats | None = None
    coordinates: Floats | None = None

    @cached_property
    def _squares(self) -> Floats:
        own = self.vectors if self.coordinates is None else self.coordinates
        return np.vecdot(own, own)

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        return _sums_and_spreads(self.vectors)

    def compare(self, probes: Floats, count: int | None) -> tuple[Floats, Floats]:
        probes = probes.astype(self.vectors.dtype, copy=False)
        likeness = dots = probes @ self.vectors[:count].T
        if not self.kind.unit_length:
            (sums, spreads), (own_sums, own_spreads) = _sums_and_spreads(probes), self._moments
            likeness = (dots - np.outer(sums, own_sums[:count])) / np.outer(spreads, own_spreads[:count])
        if self.basis is not None and self.coordinates is not None:
            probes = dots @ self.basis
            dots = probes @ self.coordinates.T
        values = self.kernel(dots, np.vecdot(probes, probes), self._squares[:count])
        if self.weight != 1:
            values *= self.weight
        return values, (1 - likeness) * (2 * self.weight)

    def without_common_face(self) -> "Channel":
        dots = self.vectors @ self.vectors.T
        basis = individual_basis(dots)
        return replace(self, basis=basis, coordinates=dots @ basis)


@dataclass(frozen=True, eq=False)
class Support:
    channels: tuple[Channel, ...]

    @classmethod
    def of(cls, recipe: Recipe, samples: Samples, vectors: Vectors) -> "Support":
        """Scale the recipe's kernel to these vectors."""
        weights = {"face": 1 - recipe.ear_weight, "ear": recipe.ear_weight}
        channels = []
        for modality, rows in vectors.items():
            kind = samples.kind_of(modality)
            # A scale that ignores the gallery lets the Fisher solver add images without starting again.
            square, spread = (1.0, 1.0) if isinstance(recipe, FisherRecipe) and kind.unit_length else _scales(rows)
            kernel = scaled_kernel(
                recipe.kernel,
                degree=recipe.degree,
                offset=recipe.offset,
                width=recipe.width,
                square=square,
                spread=spread,
            )
            weight = weights[modality] if len(vectors) > 1 else 1.0
            channels.append(Channel(modality, kind, weight, kernel, precise(recipe, kind, rows)))
        return cls(tuple(channels))

    def compare(self, probes: Vectors, count: int | None = None) -> tuple[Floats, Floats]:
        """The (p, n) kernel values and descriptor gaps between probes and the first `count` vectors.

        A gap is 2 - 2r, for the correlation r of two descriptors: the squared distance, if they are unit.
        """
        first, *others = self.channels
        values, gaps = first.compare(probes[first.modality], count)
        for channel in others:
            more_values, more_gaps = channel.compare(probes[channel.modality], count)
            values, gaps = values + more_values, gaps + more_gaps
        return values, gaps

    def own(self, rows: Ints | slice = slice(None)) -> Vectors:
        return {channel.modality: channel.vectors[rows] for channel in self.channels}

    def holding(self, vectors: Vectors) -> "Support":
        """The same kernel over other vectors."""
        return Support(tuple(replace(channel, vectors=vectors[channel.modality]) for channel in self.channels))

    @property
    def kernels(self) -> list[Kernel]:
        return [channel.kernel for channel in self.channels]

    @property
    def stranger_radius(self) -> float:
        return sum(channel.weight * channel.kind.stranger_radius**2 for channel in self.channels) ** 0.5


def precise(recipe: Recipe, kind: Kind, vectors: Floats) -> Floats:
    """Float32 is enough under a ridge, but not to tell a null space from rounding, nor for raw pixels."""
    return vectors if isinstance(recipe, FisherRecipe) and kind.unit_length else vectors.astype(np.float64)


def _scales(vectors: Floats) -> tuple[float, float]:
    """The mean squared length, and the median squared distance between different vectors."""
    sample = vectors[:: 1 + len(vectors) // _SCALE_SAMPLE].astype(np.float64)
    dots = sample @ sample.T
    squares = dots.diagonal()
    square = float(squares.mean()) or 1.0
    distances = squares + squares[:, None] - 2 * dots
    distances = distances[distances > 1e-9 * square]
    return square, float(np.median(distances)) if len(distances) else square


def _sums_and_spreads(vectors: Floats) -> tuple[Floats, Floats]:
    sums = vectors.sum(axis=1) / np.sqrt(vectors.shape[1])
    return sums, np.sqrt(np.maximum(np.vecdot(vectors, vectors) - sums**2, 1e-6))
