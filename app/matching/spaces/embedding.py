"""The space of `hybrid` and `neural`: a kernel Fisher discriminant on a face network's embedding.

No point is stored for each image, so a fit costs the same at any size. A search shortlists images by
the embedding alone, and measures only those through the model. The distance to an image depends on no rival's.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints, unit_rows
from ...features.cohorts import Cosines
from ...features.kinds import Kind
from ...subspace.local_fisher import ORDINARY, LocalFisher
from ..samples import Vectors
from .cohort import Crowding, ViewCohort, stretch_if_poor
from .quantised import QuantisedIndex
from .space import Measures, Space
from .support import Term

_SHORTLIST = 24  # images
_SPARE_PEOPLE = 7  # on the shortlist, besides those who are asked for
_INDEXED_FROM = 30_000  # images. Scanning fewer takes under 1.5 ms
_MOST_INDEXED = 2  # probes. More of them share one scan


@dataclass(frozen=True, eq=False)
class EmbeddingSpace(Space):
    """The support's first term has every image's embedding, and a second, if any, that of its mirror image."""

    labels: Ints
    fisher: LocalFisher
    views: ViewCohort
    scale: float = 1.0  # keeps the usual squared distance between people that of the embedding, whose prior then holds
    rarities: Floats | None = None  # for each of the network's cohorts, from `share_out`
    threshold: float = 0.0  # the distance that a picture's radius is stretched to

    @property
    def dimension(self) -> int:
        return self.fisher.axes.shape[2]

    @property
    def kind(self) -> Kind:
        return self.support.terms[0].kind

    def measure(self, probes: Vectors) -> Measures:
        squared = self.distances_to(probes[self.kind.channel], np.arange(len(self.labels)))
        return Measures(squared, squared)

    def search(self, probes: Vectors, excluded: NDArray[np.bool_] | None, people: int) -> Measures:
        embeddings = probes[self.kind.channel]
        listed = self._shortlists(embeddings, excluded, people + _SPARE_PEOPLE)
        columns = np.flatnonzero(listed.any(axis=0))
        squared = np.full(listed.shape, np.inf, np.float32)
        squared[:, columns] = np.where(listed[:, columns], self.distances_to(embeddings, columns), np.inf)
        return Measures(squared, squared)

    def distances_to(self, embeddings: Floats, columns: Ints) -> Floats:
        """(p, len(columns)), squared and normalised."""
        if len(new := columns[np.isnan(self._factors[columns])]):
            self._factors[new] = self.crowding(new).factors(self.threshold)
        return self.raw_distances(embeddings, columns) * self._factors[columns]

    def raw_distances(self, embeddings: Floats, columns: Ints) -> Floats:
        """(p, len(columns)), squared, along the axes of each probe's family."""
        fisher, probes, enrolled = self.fisher, unit_rows(embeddings), self._features(columns)
        features, families = fisher.features(probes), fisher.families(probes)
        squared = np.empty((len(probes), len(columns)), np.float32)
        for family in set(families.tolist()):
            points = fisher.points(features[families == family], family)
            squared[families == family] = 2 - 2 * points @ self._templates(enrolled, family).T
        return squared

    def crowding(self, columns: Ints) -> Crowding:
        stretch = self.views.stretch(self._templates(self._features(columns)), self.labels[columns])
        least = self.scale * np.maximum(stretch, stretch_if_poor(self.support.terms[0].clarity[columns]))
        if self.rarities is None:
            return Crowding(least, np.full(len(columns), np.inf))
        return Crowding(least, self.cohort_cosines(columns).squared_radii(self.rarities))

    def cohort_cosines(self, columns: Ints) -> Cosines:
        """Between these images and the network's cohorts, which it must have, in the model's space."""
        assert self.kind.cohorts
        means, spreads = self._cohort_points
        templates, embeddings = self._templates(self._features(columns)), self.support.terms[0].vectors[columns]
        deviations = np.array([np.linalg.norm(templates @ spread.T, axis=1) for spread in spreads]).T
        return Cosines(templates @ means.T, deviations, self.kind.cohorts.allowances(embeddings))

    def _features(self, columns: Ints) -> list[Floats]:
        return [self.fisher.features(unit_rows(term.vectors[columns])) for term in self.support.terms]

    def _templates(self, features: list[Floats], family: int = ORDINARY) -> Floats:
        return unit_rows(np.sum([self.fisher.points(own, family) for own in features], axis=0))

    @cached_property
    def _cohort_points(self) -> tuple[Floats, Floats]:
        """Each cohort's mean, and a factor of its covariance."""
        assert self.kind.cohorts
        fisher = self.fisher
        points = np.array([fisher.points(fisher.features(cohort), ORDINARY) for cohort in self.kind.cohorts.points])
        means = points.mean(axis=1)
        return means, (points - means[:, None]) / points.shape[1] ** 0.5

    @cached_property
    def _factors(self) -> Floats:
        """Each image's, worked out when a search first reaches it."""
        return np.full(len(self.labels), np.nan, np.float32)

    def _shortlists(self, embeddings: Floats, excluded: NDArray[np.bool_] | None, people: int) -> NDArray[np.bool_]:
        listed = np.zeros((len(embeddings), len(self.labels)), bool)
        for marks, (columns, nearness) in zip(listed, self._candidates(embeddings, excluded, people), strict=True):
            marks[columns[_shortlist(nearness, self.labels[columns], people)]] = True
        return listed

    def _candidates(
        self, embeddings: Floats, excluded: NDArray[np.bool_] | None, people: int
    ) -> list[tuple[Ints, Floats]]:
        """For each probe, the images that may be on its shortlist, and its cosines with them."""
        term = self.support.terms[0]
        if len(self.labels) >= _INDEXED_FROM and len(embeddings) <= _MOST_INDEXED and excluded is None:
            rough = [self._index.nearest(embedding) for embedding in embeddings]
            if all(len(set(self.labels[columns].tolist())) >= people for columns in rough):
                pairs = zip(rough, unit_rows(embeddings), strict=True)
                return [(columns, unit_rows(term.vectors[columns]) @ probe) for columns, probe in pairs]
        columns = np.arange(len(self.labels)) if excluded is None else np.flatnonzero(~excluded)
        if len(columns) <= _SHORTLIST:  # as when a claim is verified: all are listed, so nothing is scanned
            return [(columns, np.zeros(len(columns), np.float32))] * len(embeddings)
        return [(columns, row[columns]) for row in term.cosines(embeddings)]

    @cached_property
    def _index(self) -> QuantisedIndex:
        return QuantisedIndex.of(self.support.terms[0].vectors)


def _shortlist(nearness: Floats, labels: Ints, people: int) -> NDArray[np.bool_]:
    """The nearest images, and more of them until they show this many people."""
    size = max(_SHORTLIST, people)
    while size < len(labels):
        nearest: NDArray[np.bool_] = nearness >= np.partition(nearness, -size)[-size]
        if len(set(labels[nearest].tolist())) >= people:
            return nearest
        size *= 4
    return np.ones(len(labels), bool)


@dataclass(frozen=True, eq=False)
class FusedSpace(Space):
    """A face with an ear. Both say who it is, and the face alone must be near enough. The support has the ears."""

    face: EmbeddingSpace
    ear_weight: float

    @property
    def dimension(self) -> int:
        return self.face.dimension

    @property
    def terms(self) -> tuple[Term, ...]:
        return (*self.face.terms, *self.support.terms)

    def measure(self, probes: Vectors) -> Measures:
        return self.search(probes, None, 1)

    def search(self, probes: Vectors, excluded: NDArray[np.bool_] | None, people: int) -> Measures:
        (ears,) = self.support.terms
        by_face = self.face.search(probes, excluded, people).squared
        both = by_face + ears.squared_distances(probes[ears.kind.channel]) * (self.ear_weight / (1 - self.ear_weight))
        best = both.argmin(axis=1, keepdims=True)
        behind_best = both - np.take_along_axis(both, best, axis=1)
        squared = np.maximum(by_face, np.take_along_axis(by_face, best, axis=1) + behind_best)
        return Measures(squared, squared)
