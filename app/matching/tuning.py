"""Choose a recipe's parameters by cross-validation on the gallery alone, which Yang (2008) leaves open."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from ..arrays import Ints
from ..errors import Code, KernelfaceError
from ..features.kinds import ALTERED_VIEWS
from .recipes.recipe import Recipe
from .samples import FACE, Samples, spread_sample
from .spaces.embedding_fit import sampled

_STANDARD_ERRORS = 2.0

Parameters = dict[str, float | int | None]


class Trial(NamedTuple):
    parameters: Parameters
    rank1: float
    gain: float  # over the current recipe
    noise: float  # the gain that chance could explain


@dataclass(frozen=True)
class Tuning:
    trials: list[Trial]  # the best first
    current: Parameters
    images: int  # held out in each trial
    winner: Recipe | None  # None unless it beats the current recipe by more than noise


def tuning_sample(recipe: Recipe, samples: Samples) -> Samples:
    """The part of a gallery that tuning uses, in memory: with all its sources if everyone has them."""
    view = samples.views[-1]
    if len(np.unique(samples.labels[samples.rows_of(view)])) < len(np.unique(samples.labels)):
        view = FACE
    rows = samples.rows_of(view)
    rows = rows[spread_sample(samples.labels[rows], recipe.tuning_limit, 5)]
    channels = samples.channels_of(view)
    vectors = dict(samples.vectors([channel for channel in channels if not channel.lazy], rows))
    if ALTERED_VIEWS in channels:
        views = samples.fetch(ALTERED_VIEWS, rows[needed := sampled(samples.labels[rows])])
        vectors[ALTERED_VIEWS] = np.zeros((len(rows), views.shape[1]), np.float32)
        vectors[ALTERED_VIEWS][needed] = views
    return Samples.of(samples.labels[rows], samples.kinds, vectors)


def tune(recipe: Recipe, samples: Samples) -> Tuning:
    samples = tuning_sample(recipe, samples)
    counts = np.bincount(samples.labels)
    images = int(counts[counts > 1].sum())
    if len(counts) < 2 or not images:
        raise KernelfaceError(
            Code.TOO_FEW_IMAGES, "Tuning holds images out. Enrol at least two people, one with two images."
        )

    grid = recipe.grid(len(samples.labels), len(counts))
    current = {name: getattr(recipe, name) for name in grid}
    others = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    baseline = _correct_by_person(recipe, samples)
    trials = [Trial(current, float(baseline.sum() / images), 0.0, 0.0)]
    for parameters in others:
        if parameters != current:
            correct = _correct_by_person(recipe.model_copy(update=parameters), samples)
            # A paired test. One person's images succeed or fail together, so people are its unit.
            change = (correct - baseline) / images
            noise = _STANDARD_ERRORS * float(np.linalg.norm(change))
            trials.append(Trial(parameters, float(correct.sum() / images), float(change.sum()), noise))
    trials.sort(key=lambda trial: -trial.rank1)
    best = trials[0]
    winner = recipe.model_copy(update=best.parameters) if best.gain > best.noise + 1e-12 else None
    return Tuning(trials, current, images, winner)


def _correct_by_person(recipe: Recipe, samples: Samples) -> Ints:
    trials = recipe.member_trials(samples, samples.views[-1])
    return np.bincount(trials.labels[trials.nearest == trials.labels], minlength=samples.labels.max() + 1)
