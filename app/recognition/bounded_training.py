"""Train the bounded model, which the `kfda` and `neural` recipes use past their exact limit.

The axes are fitted on a sample of the gallery and built from a fixed number of landmarks. Every image is
then projected on them, so the cost is linear in the gallery, and only the projections stay in memory.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints
from ..descriptors.kinds import Channel
from ..subspace.axes import Axes, unit_rows
from ..subspace.landmark_fisher import fit_landmark_fisher
from ..subspace.scatter import person_means
from .held_out import HeldOut, Trials
from .matcher import Matcher
from .samples import Samples, Vectors, number_people, rank_within_person, spread_sample
from .spaces import AxesSpace, Measures, squared_distances
from .support import LANDMARK_ROWS, Support
from .threshold import calibrate

if TYPE_CHECKING:
    from .methods.kfda import FisherRecipe

LANDMARKS = 1_500
SAMPLE = 16_000
_SAMPLE_PER_PERSON = 8  # or more, when there are too few people to fill the sample
_FOLDS = 8
_ENOUGH_STRANGERS = 100
_TRIALS_PER_FOLD = 2_000
_CHUNK = 2_000
# The axes are refitted once the gallery has grown by this factor, which keeps the total cost linear.
_REFIT_GROWTH = 1.25


@dataclass(frozen=True, eq=False)
class LandmarkSpace(AxesSpace):
    """Points are scaled to unit length."""

    fitted_rows: int  # later ones were projected without a refit

    def measure(self, probes: Vectors) -> Measures:
        squared = squared_distances(_place(self.support, self.axes, probes), self.points, self.squares)
        return Measures(squared, squared)


def train_bounded(recipe: "FisherRecipe", samples: Samples, channels: list[Channel], rows: Ints) -> Matcher:
    sample = rows[spread_sample(samples.labels[rows], SAMPLE, _SAMPLE_PER_PERSON)]
    labels = samples.labels[sample]
    vectors = samples.vectors(channels, sample)

    groups = _landmark_groups(number_people(labels), min(LANDMARKS, recipe.exact_limit))
    used = groups >= 0
    landmarks = {channel: person_means(part[used], groups[used]) for channel, part in vectors.items()}
    support = recipe.support(samples.kinds, landmarks, LANDMARK_ROWS)
    landmark_gram, _ = support.compare(support.own())
    kernel_rows = np.empty((len(sample), len(landmark_gram)), np.float32)
    for start in range(0, len(sample), _CHUNK):
        chunk = {channel: part[start : start + _CHUNK] for channel, part in vectors.items()}
        kernel_rows[start : start + _CHUNK], _ = support.compare(chunk)
    del vectors

    def fit(kept: NDArray[np.bool_]) -> tuple[Axes, Floats]:
        """Axes that owe nothing to the images left out, and the whole sample's points on them."""
        columns = np.setdiff1d(np.arange(len(landmark_gram)), groups[~kept])
        features = kernel_rows[:, columns]
        ridge = recipe.regularisation * kept.sum() / len(columns)
        axes = fit_landmark_fisher(
            features[kept],
            number_people(labels[kept]),
            landmark_gram[np.ix_(columns, columns)],
            ridge,
            recipe.dimension,
        )
        return axes, unit_rows(axes.project(features))

    def trials(held: NDArray[np.bool_], kept: NDArray[np.bool_], points: Floats) -> Trials:
        tried = np.flatnonzero(held)
        tried = tried[:: 1 + len(tried) // _TRIALS_PER_FOLD]
        return Trials.of(sample[tried], squared_distances(points[tried], points[kept]), labels[kept])

    people = number_people(labels)
    members, strangers, tried_people = [], [], 0
    for fold in range(_FOLDS):
        absent = people % _FOLDS == fold
        spare = _is_spare(people) & (people % _FOLDS == (fold + 1) % _FOLDS)
        kept = ~absent & ~spare
        _, points = fit(kept)
        members.append(trials(spare, kept, points))
        strangers.append(trials(absent, kept, points))
        tried_people += len(np.unique(people[absent]))
        if tried_people >= _ENOUGH_STRANGERS:
            break
    held_out = HeldOut(Trials.joined(members), Trials.joined(strangers), tried_people, float(kept.sum()))

    axes, sample_points = fit(np.ones(len(sample), bool))
    points = np.empty((len(rows), axes.dimension), np.float32)
    sampled = np.isin(rows, sample)
    points[sampled] = sample_points
    points[~sampled] = _project(support, axes, samples, rows[~sampled])
    return Matcher(
        "bounded",
        f"kernel Fisher discriminant on {len(landmark_gram)} landmarks, fitted on {len(sample)} images",
        rows,
        samples.labels[rows],
        LandmarkSpace(support, axes, points, len(rows)),
        held_out,
        calibrate(held_out, recipe.false_accept_rate, rows, samples.labels[rows], None),
    )


def extend_bounded(recipe: "FisherRecipe", matcher: Matcher, samples: Samples, rows: Ints) -> Matcher | None:
    """Project the images enrolled since, and tighten the threshold. None once the axes no longer suit the gallery."""
    space, labels = matcher.space, samples.labels[rows]
    if not isinstance(space, LandmarkSpace):
        return None
    before, now = len(np.unique(labels[: space.fitted_rows])), len(np.unique(labels))
    # While there is room for an axis for each person, a newcomer gets one.
    allowed_people = before if before <= recipe.dimension else _REFIT_GROWTH * before
    if now > allowed_people or len(rows) > _REFIT_GROWTH * space.fitted_rows:
        return None
    added = _project(space.support, space.axes, samples, rows[len(matcher.rows) :])
    return replace(
        matcher,
        rows=rows,
        labels=labels,
        space=replace(space, points=np.concatenate([space.points, added])),
        threshold=calibrate(matcher.held_out, recipe.false_accept_rate, rows, labels, None),
    )


def _is_spare(people: Ints) -> NDArray[np.bool_]:
    """Images that go into no landmark, so that they can be held out as members. Never a person's first."""
    ranks = rank_within_person(people)
    return (ranks > 0) & ((ranks + people) % _FOLDS == 0)


def _landmark_groups(people: Ints, count: int) -> Ints:
    """For each image, the landmark that it is averaged into, or -1.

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
