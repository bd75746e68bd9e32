"""Choose a recipe's parameters by cross-validation on the gallery alone, which Yang (2008) leaves open."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from ..arrays import Ints
from ..errors import Code, KernelfaceError
from .bounded_training import spread_sample
from .fisher_training import train_fisher
from .paper_training import member_trials
from .recipes import FisherRecipe, KpcaRecipe, PcaRecipe, Recipe
from .samples import FACE, FUSED, Samples, Vectors
from .support import Support

_FISHER_SAMPLE, _PAPER_SAMPLE = 1_000, 300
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
    """The part of a gallery that tuning uses, in memory: with ears if everyone has them."""
    everyone_has_ears = len(np.unique(samples.labels[samples.has_ear])) == len(np.unique(samples.labels))
    view = FUSED if FUSED in samples.views(recipe) and everyone_has_ears else FACE
    rows = samples.rows_of(view)
    size = _FISHER_SAMPLE if isinstance(recipe, FisherRecipe) else _PAPER_SAMPLE
    rows = rows[spread_sample(samples.labels[rows], size, 5)]
    vectors = samples.vectors(view, rows)
    return Samples.of(samples.labels[rows].tolist(), samples.kind, vectors["face"], vectors.get("ear"))


def tune(recipe: Recipe, samples: Samples) -> Tuning:
    samples = tuning_sample(recipe, samples)
    labels, rows = samples.labels, np.arange(len(samples.labels))
    counts = np.bincount(labels)
    images = int(counts[counts > 1].sum())
    if len(counts) < 2 or not images:
        raise KernelfaceError(
            Code.TOO_FEW_IMAGES, "Tuning holds images out. Enrol at least two people, one with two images."
        )
    vectors = samples.vectors(samples.views(recipe)[-1], rows)

    grid = _grid(recipe, len(rows), len(counts))
    current = {name: getattr(recipe, name) for name in grid}
    others = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    baseline = _correct_by_person(recipe, samples, vectors, labels)
    trials = [Trial(current, float(baseline.sum() / images), 0.0, 0.0)]
    for parameters in others:
        if parameters != current:
            correct = _correct_by_person(recipe.model_copy(update=parameters), samples, vectors, labels)
            # A paired test. One person's images succeed or fail together, so people are its unit.
            change = (correct - baseline) / images
            noise = _STANDARD_ERRORS * float(np.linalg.norm(change))
            trials.append(Trial(parameters, float(correct.sum() / images), float(change.sum()), noise))
    trials.sort(key=lambda trial: -trial.rank1)
    best = trials[0]
    winner = recipe.model_copy(update=best.parameters) if best.gain > best.noise + 1e-12 else None
    return Tuning(trials, current, images, winner)


def _grid(recipe: Recipe, images: int, people: int) -> dict[str, list[float | int | None]]:
    grid: dict[str, list[float | int | None]] = {}
    if recipe.kernel in ("gaussian", "sigmoid"):
        grid["width"] = [0.5, 2.0, 4.0, 16.0]
    elif recipe.kernel == "polynomial":
        grid["degree"] = [1, 2, 3, 5]
    if hasattr(recipe, "regularisation"):
        grid["regularisation"] = [0.001, 0.005, 0.05, 0.5]
    if isinstance(recipe, KpcaRecipe | PcaRecipe):
        grid["components"] = [*(count for count in (16, 32, 64, 128) if count < images), None]
    elif not isinstance(recipe, FisherRecipe):
        grid["components"] = [*(count for count in (16, 32) if count < people - 1), None]
    if hasattr(recipe, "pca_components"):
        grid["pca_components"] = [*(count for count in (32, 64, 128) if count < images - people), None]
    return grid


def _correct_by_person(recipe: Recipe, samples: Samples, vectors: Vectors, labels: Ints) -> Ints:
    support, rows = Support.of(recipe, samples, vectors), np.arange(len(labels))
    if isinstance(recipe, FisherRecipe):
        trials = train_fisher(recipe, support, rows, labels, None)[0].held_out.members
    else:
        trials = member_trials(recipe, support, support.compare(support.own())[0], rows, labels)
    truth = labels[trials.rows]
    return np.bincount(truth[trials.nearest == truth], minlength=labels.max() + 1)
