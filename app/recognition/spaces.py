"""The space in which a fitted model measures distances, and the matcher that turns them into decisions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import cached_property
from math import log, tanh
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Mask, unit_rows
from ..imaging.face import NO_FACE, Face
from ..imaging.photo_check import PhotoCheck, PhotoChecker
from ..subspace.feature_space import Axes, Kernel
from ..subspace.individual import individual_basis
from .calibration import HeldOut, Threshold
from .descriptors import FACE, DescriptorKind, Modalities, Vectors
from .priors import Prior

# A larger selection of vectors shares the matrix that it was selected from. Leaving one mislabelled image out of
# 100,000 would otherwise copy 100 MB of embeddings at every write.
MAX_COPIED_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Term:
    """One channel's training vectors, and its term of the weighted kernel sum."""

    kind: DescriptorKind
    weight: float
    kernel: Kernel
    matrix: Floats  # (n, n_features) the vectors, or a larger matrix from which `positions` selects them
    rows: Ints  # (n,) the vectors' rows in the gallery; empty for Nyström centres
    labels: Ints  # the people of those rows
    positions: Ints | None = field(default=None, metadata={"stored": False})
    # Only `individual-klda` sets these, to remove the face that all images have in common. The kernel then applies to a
    # vector's coordinates, which are its dot products with `vectors`, times `basis`.
    basis: Floats | None = None
    coordinates: Floats | None = None

    @property
    def vectors(self) -> Floats:
        return self.take(slice(None))

    def take(self, images: Ints | Mask | slice) -> Floats:
        """Return `vectors[images]`, without first gathering all the vectors."""
        return self.matrix[images if self.positions is None else self.positions[images]]

    def compare(self, probes: Floats, count: int | None) -> tuple[Floats, Floats]:
        """Return this term's weighted part of the kernel values and squared distances of `Space.compare`."""
        probes = self.kind.comparable(probes.astype(self.matrix.dtype, copy=False))
        correlations = dots = probes @ self._comparable[:count].T
        if not self.kind.unit_length:
            (sums, spreads), (own_sums, own_spreads) = _sums_and_spreads(probes), self._moments
            correlations = (dots - np.outer(sums, own_sums[:count])) / np.outer(spreads, own_spreads[:count])
        if self.basis is not None and self.coordinates is not None:
            probes = dots @ self.basis
            dots = probes @ self.coordinates.T
        values = self.kernel(dots, np.vecdot(probes, probes), self._squares[:count])
        values *= self.weight
        return values, (1 - correlations) * (2 * self.weight)

    def cosines(self, probes: Floats) -> Floats:
        """Return the (n_probes, n) cosines. Unlike `compare`, this makes no normalised copy of a large gallery."""
        cosines = unit_rows(probes) @ self.matrix.T
        cosines *= self._inverse_lengths
        return cosines if self.positions is None else cosines.take(self.positions, axis=1)

    def subset(self, images: Ints | Mask) -> "Term":
        """Select some of the vectors. The result has no `basis`, because the common face depends on the selection."""
        rows, labels = self.rows[images], self.labels[images]
        if len(rows) <= MAX_COPIED_ROWS:
            return Term(self.kind, self.weight, self.kernel, self.take(images), rows, labels)
        positions = np.arange(len(self.matrix)) if self.positions is None else self.positions
        return Term(self.kind, self.weight, self.kernel, self.matrix, rows, labels, positions[images])

    def without_common_face(self) -> "Term":
        dots = self._comparable @ self._comparable.T
        basis = individual_basis(dots)
        return replace(self, basis=basis, coordinates=dots @ basis)

    @cached_property
    def clarity(self) -> Floats:
        clarity = self.kind.clarity(self.matrix)
        return clarity if self.positions is None else clarity[self.positions]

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

    @cached_property
    def _inverse_lengths(self) -> Floats:
        return 1 / np.sqrt(np.vecdot(self.matrix, self.matrix) + 1e-30)


def _sums_and_spreads(vectors: Floats) -> tuple[Floats, Floats]:
    """Return the two statistics of each row that turn dot products into correlations, with no centred copy."""
    sums = vectors.sum(axis=1) / np.sqrt(vectors.shape[1])
    return sums, np.sqrt(np.maximum(np.vecdot(vectors, vectors) - sums**2, 1e-6))


@dataclass(frozen=True, eq=False)
class Space:
    """The vectors that a model compares probes with, and the kernel between them.

    This class measures distances between plain descriptors, and each subclass measures them on its fitted axes. The
    dataclass fields are the stored form.

    Channels are fused at feature level. A weighted sum of two kernels is the kernel of the concatenated features,
    so every method works on it unchanged.
    """

    terms: Sequence[Term]

    @property
    def rows(self) -> Ints:
        return self.terms[0].rows

    @property
    def labels(self) -> Ints:
        return self.terms[0].labels

    @property
    def dimension(self) -> int:
        """The number of fitted axes."""
        return 0

    @property
    def descriptor_prior(self) -> Prior:
        """The prior of the distance that `compare` returns, for terms whose weights sum to 1."""
        first = self.terms[0].kind.prior
        radius = sum(term.weight * term.kind.prior.radius**2 for term in self.terms) ** 0.5
        return first._replace(radius=radius, apart=first.apart * radius / first.radius)

    def vectors(self, images: slice = slice(None)) -> Vectors:
        return {term.kind.channel: term.take(images) for term in self.terms}

    def subset(self, images: Ints | Mask) -> "Space":
        """Return the plain space of some of the vectors, under the same kernel."""
        return Space([term.subset(images) for term in self.terms])

    def compare(self, probes: Vectors, count: int | None = None) -> tuple[Floats, Floats]:
        """Return the (n_probes, n) kernel values and squared distances to the first `count` vectors, or to all.

        A squared distance is 2 - 2r, for the correlation r of two descriptors.
        """
        first, *others = self.terms
        values, squared = first.compare(probes[first.kind.channel], count)
        for term in others:
            more_values, more_squared = term.compare(probes[term.kind.channel], count)
            values, squared = values + more_values, squared + more_squared
        return values, squared

    def search(self, probes: Vectors, allowed: Mask | None, people: int) -> tuple[Floats, Floats]:
        """Return (n_probes, n_images) squared distances in this space, and a second such array for `Threshold.screen`.

        Only the `allowed` images of the nearest `people` matter, so a subclass may give the rest an infinite distance.
        """
        _, by_descriptor = self.compare(probes)
        return by_descriptor, by_descriptor


@dataclass(frozen=True, eq=False)
class AxesSpace(Space):
    """Euclidean distances between projections on fitted axes."""

    axes: Axes
    points: Floats  # (n_images, n_axes)

    @property
    def dimension(self) -> int:
        return self.axes.dimension

    def project(self, kernel_rows: Floats) -> Floats:
        return self.axes.project(kernel_rows)

    def search(self, probes: Vectors, allowed: Mask | None, people: int) -> tuple[Floats, Floats]:
        kernel_rows, by_descriptor = self.compare(probes)
        return squared_distances(self.project(kernel_rows), self.points, self._squares), by_descriptor

    @cached_property
    def _squares(self) -> Floats:
        return np.vecdot(self.points, self.points)


def squared_distances(probes: Floats, points: Floats, squares: Floats | None = None) -> Floats:
    """Return (n_probes, n_points) squared Euclidean distances. Rounding can leave them slightly negative."""
    distances = (-2 * probes) @ points.T
    distances += np.vecdot(points, points) if squares is None else squares
    distances += np.vecdot(probes, probes)[:, None]
    return distances


class Candidate(NamedTuple):
    label: int
    row: int  # the person's closest image
    distance: float


class Refusal(StrEnum):
    """Why a probe gets no name, however near its first candidate is."""

    BLANK = auto()  # the image is blank, or noise
    UNLIKE_ANY_FACE = auto()  # its descriptor is far from the gallery's, although its projection is near
    NOBODY_ENROLLED = auto()
    PHOTO_CHECK = auto()


@dataclass(frozen=True)
class Decision:
    """The result of matching one probe."""

    candidates: list[Candidate]  # the nearest people, best first. Empty if there are none that may be shown
    threshold: float
    refusal: Refusal | None = None
    face: Face = NO_FACE
    modalities: Modalities = FACE  # those that were matched
    tail: float = 1.0  # as in `Prior`
    photo_check: PhotoCheck | None = None

    def with_photo_check(self, check: PhotoChecker | None) -> "Decision":
        """Apply the photo check. A refused face loses its candidates, so the answer reveals nobody's membership."""
        if check is None:
            return self
        verdict = check.verdict(self.face)
        if verdict.result == "refused":
            return replace(self, candidates=[], refusal=Refusal.PHOTO_CHECK, photo_check=verdict)
        return replace(self, photo_check=verdict)

    @property
    def accepted(self) -> bool:
        """Whether the first candidate is named."""
        return self.refusal is None and bool(self.candidates) and self.candidates[0].distance <= self.threshold

    @property
    def public_threshold(self) -> float:
        """The threshold to report. The API promises a name exactly when the distance is within it."""
        return 0.0 if self.refusal else self.threshold

    def similarity(self, candidate: Candidate) -> float:
        """Return a score from 0 to 1, which is 0.5 at the threshold. Its odds double as the false match rate halves."""
        if self.refusal:
            return 0.0
        log_odds = log(self.threshold / max(candidate.distance, 1e-9)) / self.tail
        return (1 + tanh(log_odds / 2)) / 2


@dataclass(frozen=True, eq=False)
class Matcher:
    """A calibrated model for one combination of modalities."""

    mode: Literal["exact", "bounded"]  # a bounded model is fitted on a sample, so that its cost has a limit
    answering: str  # the method in use, in words. It differs from the recipe's where that is undefined
    rows: Ints  # the n gallery rows that it matches against
    labels: Ints  # (n,)
    image_count: int  # the images that it was given, including any that it left out of `rows`
    space: Space
    held_out: HeldOut
    threshold: Threshold

    def has_anyone_except(self, hidden: Collection[int]) -> bool:
        return not hidden or not np.isin(self.labels, list(hidden)).all()

    def match(
        self, probes: Vectors, top_k: int = 1, only: int | None = None, hidden: Collection[int] = ()
    ) -> list[Decision]:
        """Match each probe with everyone but the `hidden` labels, or with `only`, which must be among `labels`."""
        allowed = None
        if only is not None:
            allowed = self.labels == only
        elif hidden:
            allowed = ~np.isin(self.labels, list(hidden))
        squared, all_screened = self.space.search(probes, allowed, top_k)
        if allowed is not None:
            squared = np.where(allowed, squared, np.inf)
        screen, decisions = self.threshold.screen, []
        for to_images, screened in zip(squared, all_screened, strict=True):
            nearest = self._nearest_people(to_images, top_k)
            screened_out = screen < np.inf and screened[self.labels == self.labels[nearest[0]]].min() > screen**2
            candidates = [
                Candidate(self.labels.item(column), self.rows.item(column), max(to_images.item(column), 0) ** 0.5)
                for column in nearest
            ]
            refusal = Refusal.UNLIKE_ANY_FACE if screened_out else None
            decisions.append(Decision(candidates, self.threshold.distance, refusal, tail=self.threshold.tail))
        return decisions

    def _nearest_people(self, squared: Floats, top_k: int) -> list[int]:
        """Return the index of the closest image of each of the `top_k` nearest people."""
        measured = np.flatnonzero(squared < np.inf)
        columns = [int(squared.argmin())]
        while len(columns) < top_k:
            measured = measured[self.labels[measured] != self.labels[columns[-1]]]
            if not len(measured):
                break
            columns.append(int(measured[squared[measured].argmin()]))
        return columns
