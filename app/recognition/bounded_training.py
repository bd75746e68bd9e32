"""Train the bounded model, which the `kfda` and `neural` recipes use past their exact limit.

The axes are fitted on a sample of the gallery and built from a fixed number of landmarks. Every image is
then projected on them, so the cost is linear in the gallery, and only the projections stay in memory.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints
from ..subspace.axes import Axes, unit_rows
from ..subspace.landmark_fisher import fit_landmark_fisher
from ..subspace.scatter import person_means
from .held_out import HeldOut, Trials
from .matcher import Matcher, squared_distances
from .recipes import FisherRecipe, KfdaRecipe, NeuralRecipe
from .samples import Samples, View, number_people, rank_within_person
from .support import Support
from .threshold import calibrate

LANDMARKS = 1_500
SAMPLE = 16_000
_SAMPLE_PER_PERSON = 8  # or more, when there are too few people to fill the sample
_FOLDS = 8
_ENOUGH_STRANGERS = 100
_TRIALS_PER_FOLD = 2_000
_CHUNK = 2_000
# The axes are refitted once the gallery has grown by this factor, which keeps the total cost linear.
_REFIT_GROWTH = 1.25


def train_bounded(recipe: KfdaRecipe | NeuralRecipe, samples: Samples, view: View) -> Matcher:
    rows = samples.rows_of(view)
    sample = rows[spread_sample(samples.labels[rows], SAMPLE, _SAMPLE_PER_PERSON)]
    labels = samples.labels[sample]
    vectors = samples.vectors(view, sample)

    groups = _landmark_groups(number_people(labels), min(LANDMARKS, recipe.exact_limit))
    used = groups >= 0
    landmarks = {modality: person_means(part[used], groups[used]) for modality, part in vectors.items()}
    support = Support.of(recipe, samples, landmarks)
    landmark_gram, _ = support.compare(support.own())
    kernel_rows = np.empty((len(sample), len(landmark_gram)), np.float32)
    for start in range(0, len(sample), _CHUNK):
        chunk = {modality: part[start : start + _CHUNK] for modality, part in vectors.items()}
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
    matcher = Matcher(
        mode="bounded",
        answering=f"kernel Fisher discriminant on {len(landmark_gram)} landmarks, fitted on {len(sample)} images",
        rows=rows,
        labels=samples.labels[rows],
        support=support,
        axes=axes,
        points=np.empty((len(rows), axes.dimension), np.float32),
        spherical=True,
        share=1.0,
        held_out=held_out,
        threshold=calibrate(held_out, recipe.false_accept_rate, rows, samples.labels[rows], None),
        fitted_rows=len(rows),
    )
    sampled = np.isin(rows, sample)
    matcher.points[sampled] = sample_points
    matcher.points[~sampled] = _project(matcher, samples, view, rows[~sampled])
    return matcher


def can_extend(recipe: FisherRecipe, matcher: Matcher, labels: Ints) -> bool:
    """Whether the axes still suit a gallery that has grown to these labels."""
    if matcher.fitted_rows is None:
        return False
    before, now = len(np.unique(labels[: matcher.fitted_rows])), len(np.unique(labels))
    # While there is room for an axis for each person, a newcomer gets one.
    allowed_people = before if before <= recipe.dimension else _REFIT_GROWTH * before
    return now <= allowed_people and len(labels) <= _REFIT_GROWTH * matcher.fitted_rows


def extend_bounded(recipe: FisherRecipe, matcher: Matcher, samples: Samples, view: View) -> Matcher:
    """Project the images enrolled since, and tighten the threshold for the larger gallery."""
    rows = samples.rows_of(view)
    return replace(
        matcher,
        rows=rows,
        labels=samples.labels[rows],
        points=np.concatenate([matcher.points, _project(matcher, samples, view, rows[len(matcher.rows) :])]),
        threshold=calibrate(matcher.held_out, recipe.false_accept_rate, rows, samples.labels[rows], None),
    )


def spread_sample(labels: Ints, size: int, per_person: int) -> Ints:
    """At most `size` positions, in order: people picked at random, and each one's images picked at random."""
    random = np.random.default_rng(0)
    people = number_people(labels)
    shuffled = random.permutation(len(people))
    ranks = np.empty(len(people), np.intp)
    ranks[shuffled] = rank_within_person(people[shuffled])
    turn = random.permutation(people.max() + 1)[people]
    return np.sort(np.lexsort((ranks, turn, np.maximum(ranks, per_person - 1)))[:size])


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


def _project(matcher: Matcher, samples: Samples, view: View, rows: Ints) -> Floats:
    points = np.empty((len(rows), matcher.axes.dimension), np.float32)
    for start in range(0, len(rows), _CHUNK):
        kernel_rows, _ = matcher.support.compare(samples.vectors(view, rows[start : start + _CHUNK]))
        points[start : start + _CHUNK] = matcher.place(kernel_rows)
    return points
