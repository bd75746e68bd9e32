"""The space of `hybrid` and `neural`: a kernel Fisher discriminant on a face network's embedding.

Nothing is projected or stored for each image, so a fit costs the same at any size. A search shortlists images by
the embedding alone, and measures only those through the model. The distance to an image depends on no rival's.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints
from ...features.kinds import Kind
from ...subspace.axes import unit_rows
from ...subspace.local_fisher import ORDINARY, LocalFisher
from ..samples import Vectors
from .cohort import Cohort
from .quantised import QuantisedIndex
from .space import Measures, Space
from .support import Term

# Poor faces resemble each other. Between two of no clarity, strangers' squared distances are a third of the usual.
# On Yale B that fades quickly: between two of half clarity they are only a tenth shorter.
_POOR_STRETCH = 2.5
_SHORTLIST = 24  # images
_SPARE_PEOPLE = 7  # on the shortlist, besides those who are asked for
_INDEXED_FROM = 30_000  # images. Scanning fewer takes under 1.5 ms
_MOST_INDEXED = 2  # probes. More of them share one scan


@dataclass(frozen=True, eq=False)
class EmbeddingSpace(Space):
    """The support's first term has every image's embedding, and a second, if any, that of its mirror image."""

    labels: Ints
    fisher: LocalFisher
    cohort: Cohort
    scale: float = 1.0  # keeps the usual squared distance between people that of the embedding, whose prior then holds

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
        """(p, len(columns)), squared."""
        fisher, probes = self.fisher, unit_rows(embeddings)
        enrolled = [fisher.features(unit_rows(term.vectors[columns])) for term in self.support.terms]

        def templates(family: int) -> Floats:
            return unit_rows(np.sum([fisher.points(features, family) for features in enrolled], axis=0))

        features, families, ordinary = fisher.features(probes), fisher.families(probes), templates(ORDINARY)
        squared = np.empty((len(probes), len(columns)), np.float32)
        for family in set(families.tolist()):
            points = fisher.points(features[families == family], family)
            squared[families == family] = 2 - 2 * points @ (ordinary if family == ORDINARY else templates(family)).T
        squared *= self.scale * self.cohort.stretch(ordinary, self.labels[columns])
        return stretched_if_poor(squared, self.kind.clarity(embeddings), self.support.terms[0].clarity[columns])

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


def stretched_if_poor(squared: Floats, probe_clarity: Floats, own_clarity: Floats) -> Floats:
    """Lengthen, in place, the distances between two poor faces. A poor probe can still match a clear picture."""
    lacks, own_lacks = 1 - probe_clarity, 1 - own_clarity
    poor, own_poor = np.flatnonzero(lacks), np.flatnonzero(own_lacks)
    squared[np.ix_(poor, own_poor)] *= 1 + _POOR_STRETCH * np.outer(lacks[poor], own_lacks[own_poor]) ** 2
    return squared
