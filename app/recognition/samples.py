"""The input to training: who each image shows, and a way to fetch its descriptors."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints
from ..descriptors.kinds import Kind, ear_kind
from .recipes import Modality, Recipe

View = tuple[Modality, ...]
Vectors = Mapping[Modality, Floats]

FACE: View = ("face",)
EAR: View = ("ear",)
FUSED: View = ("face", "ear")


@dataclass(frozen=True, eq=False)
class Samples:
    """N images in enrolment order. A large gallery's descriptors are fetched in parts, never all at once."""

    labels: Ints  # people, numbered from 0 in order of first appearance
    has_ear: NDArray[np.bool_]
    kind: Kind  # of the face descriptors
    fetch: Callable[[Modality, Ints], Floats]  # the float32 descriptors of some rows

    @classmethod
    def of(cls, people: Sequence[Hashable], kind: Kind, faces: Floats, ears: Floats | None = None) -> "Samples":
        """Samples from arrays in memory. Label i is the i-th distinct entry of `people`."""
        return cls(
            number_people(people),
            np.full(len(faces), ears is not None),
            kind,
            lambda modality, rows: (ears if modality == "ear" and ears is not None else faces)[rows],
        )

    def kind_of(self, modality: Modality) -> Kind:
        return self.kind if modality == "face" else ear_kind(self.kind)

    def rows_of(self, view: View) -> Ints:
        return np.flatnonzero(self.has_ear) if "ear" in view else np.arange(len(self.labels))

    def vectors(self, view: View, rows: Ints) -> Vectors:
        return {modality: self.fetch(modality, rows) for modality in view}

    def views(self, recipe: Recipe) -> list[View]:
        """What a probe can be matched on. The views with an ear know only the images that have one."""
        if "ear" not in recipe.modalities or not self.has_ear.any():
            return [FACE]
        return [FACE, EAR, FUSED]


def number_people(people: Sequence[Hashable] | Ints) -> Ints:
    """Number the distinct entries from 0, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    entries = people.tolist() if isinstance(people, np.ndarray) else people
    return np.array([numbers.setdefault(person, len(numbers)) for person in entries], np.intp)


def rank_within_person(labels: Ints) -> Ints:
    """For each image, how many images of the same person come before it."""
    counts = np.bincount(labels)
    ranks = np.empty(len(labels), np.intp)
    ranks[np.argsort(labels, kind="stable")] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks
