"""Train the bounded model, which the Fisher recipes use past their exact limit.

The axes are fitted on a sample of the gallery and built from a fixed number of Nyström centres. Every image is
then projected on them, so the cost is linear in the gallery, and only the projections stay in memory.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints, unit_rows
from ...features.kinds import Channel
from ...features.priors import Prior, effective_size
from ...subspace.axes import Axes
from ...subspace.nystrom_fisher import fit_nystrom_fisher
from ...subspace.scatter import person_means
from ..calibration.held_out import HeldOut, Trials
from ..review.findings import Neighbours, examine
from ..samples import Samples, Vectors, number_people, rank_within_person, spread_sample
from .space import AxesSpace, Measures, Space, squared_distances
from .support import NO_ROWS, Support

if TYPE_CHECKING:
    from ..recipes.kfda import FisherRecipe

CENTRES = 1_500
SAMPLE = 16_000
_SAMPLE_PER_PERSON = 8  # or more, when there are too few people to fill the sample
_FOLDS = 8
_ENOUGH_STRANGERS = 100
_TRIALS_PER_FOLD = 2_000
_CHUNK = 2_000
# The axes are refitted once the gallery has grown by this factor, which keeps the total cost linear.
_REFIT_GROWTH = 1.25
# The axes have no prior. Strangers hardly ever come within this share of their own median distance.
_SAME_OF_MEDIAN = 0.5


@dataclass(frozen=True, eq=False)
class NystromSpace(AxesSpace):
    """Points are scaled to unit length."""

    fitted_rows: int  # later ones were projected without a refit

    def measure(self, probes: Vectors) -> Measures:
        squared = squared_distances(_place(self.support, self.axes, probes), self.points, self.squares)
        return Measures(squared, squared)


class NystromFit:
    """The kernel values of a sample of the gallery's rows, from which axes are fitted for any part of it."""

    def __init__(self, recipe: "FisherRecipe", samples: Samples, channels: list[Channel], rows: Ints) -> None:
        self._recipe, self._samples, self._rows = recipe, samples, rows
        self._sample = rows[spread_sample(samples.labels[rows], SAMPLE, _SAMPLE_PER_PERSON)]
        self._labels = samples.labels[self._sample]
        vectors = samples.vectors(channels, self._sample)

        self._groups = groups = _centre_groups(number_people(self._labels), min(CENTRES, recipe.exact_limit))
        used = groups >= 0
        centres = {channel: person_means(part[used], groups[used]) for channel, part in vectors.items()}
        self._support = support = recipe.support(samples.kinds, centres, NO_ROWS)
        self._gram, _ = support.compare(support.own())
        self._kernel_rows = np.empty((len(self._sample), len(self._gram)), np.float32)
        for start in range(0, len(self._sample), _CHUNK):
            chunk = {channel: part[start : start + _CHUNK] for channel, part in vectors.items()}
            self._kernel_rows[start : start + _CHUNK], _ = support.compare(chunk)

    def space(self) -> NystromSpace:
        axes, sample_points = self._fit(np.ones(len(self._sample), bool))
        points = np.empty((len(self._rows), axes.dimension), np.float32)
        sampled = np.isin(self._rows, self._sample)
        points[sampled] = sample_points
        points[~sampled] = _project(self._support, axes, self._samples, self._rows[~sampled])
        return NystromSpace(self._support, axes, points, len(points))

    def held_out(self) -> HeldOut:
        labels, people = self._labels, number_people(self._labels)
        members: list[Trials] = []
        strangers: list[Trials] = []
        neighbours = []
        for fold in range(_FOLDS):
            absent = people % _FOLDS == fold
            spare = _is_spare(people) & (people % _FOLDS == (fold + 1) % _FOLDS)
            kept = ~absent & ~spare
            _, points = self._fit(kept)
            for held, trials in ((spare, members), (absent, strangers)):
                tried = np.flatnonzero(held)
                if len(tried := tried[:: 1 + len(tried) // _TRIALS_PER_FOLD]):
                    seen = (
                        self._sample[tried],
                        labels[tried],
                        squared_distances(points[tried], points[kept]),
                        labels[kept],
                    )
                    trials.append(Trials.of(*seen))
                    neighbours.append(Neighbours.of(*seen))
            if len(np.unique(labels[people % _FOLDS <= fold])) >= _ENOUGH_STRANGERS:
                break
        tried_strangers = Trials.joined(strangers)
        same_face = Prior(max(_SAME_OF_MEDIAN * float(np.median(tried_strangers.distances)), 1e-6), 0.0, np.inf)
        findings = examine(Neighbours.joined(neighbours), same_face, np.bincount(labels))
        return HeldOut(Trials.joined(members), tried_strangers, effective_size(np.bincount(labels[kept])), findings)

    def _fit(self, kept: NDArray[np.bool_]) -> tuple[Axes, Floats]:
        """Axes that owe nothing to the images left out, and the whole sample's points on them."""
        columns = np.setdiff1d(np.arange(len(self._gram)), self._groups[~kept])
        features = self._kernel_rows[:, columns]
        axes = fit_nystrom_fisher(
            features[kept],
            number_people(self._labels[kept]),
            self._gram[np.ix_(columns, columns)],
            self._recipe.regularisation * kept.sum() / len(columns),
            self._recipe.dimension,
        )
        return axes, unit_rows(axes.project(features))


def extended_space(space: Space, samples: Samples, rows: Ints, dimension: int) -> NystromSpace | None:
    """Project the last of `rows`, which were enrolled since. None for an exact model, or if the axes no longer suit."""
    if not isinstance(space, NystromSpace):
        return None
    labels = samples.labels[rows]
    before, now = len(np.unique(labels[: space.fitted_rows])), len(np.unique(labels))
    # While there is room for an axis for each person, a newcomer gets one.
    allowed_people = before if before <= dimension else _REFIT_GROWTH * before
    if now > allowed_people or len(rows) > _REFIT_GROWTH * space.fitted_rows:
        return None
    added = _project(space.support, space.axes, samples, rows[len(space.points) :])
    return replace(space, points=np.concatenate([space.points, added]))


def _is_spare(people: Ints) -> NDArray[np.bool_]:
    """Images that go into no centre, so that they can be held out as members. Never a person's first."""
    ranks = rank_within_person(people)
    return (ranks > 0) & ((ranks + people) % _FOLDS == 0)


def _centre_groups(people: Ints, count: int) -> Ints:
    """For each image, the centre that it is averaged into, or -1.

    A mean of a person's images lies much nearer to the discriminant axes than any one of them.
    """
    ranks = rank_within_person(people)
    each = -(-count // (people.max() + 1))
    eligible = ~_is_spare(people)
    _, groups = np.unique(np.where(eligible, ranks % each * len(people) + people, 2**62), return_inverse=True)
    return np.where(eligible & (groups < count), groups, -1)


def _project(support: Support, axes: Axes, samples: Samples, rows: Ints) -> Floats:
    points = np.empty((len(rows), axes.dimension), np.float32)
    for start in range(0, len(rows), _CHUNK):
        vectors = samples.vectors(support.channels, rows[start : start + _CHUNK])
        points[start : start + _CHUNK] = _place(support, axes, vectors)
    return points


def _place(support: Support, axes: Axes, vectors: Vectors) -> Floats:
    return unit_rows(axes.project(support.compare(vectors)[0]))
