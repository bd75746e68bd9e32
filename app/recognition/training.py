"""Train a gallery's model under any recipe. The server and `kernelface evaluate` both come through here."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..errors import Code, KernelfaceError
from .bounded_training import can_extend, extend_bounded, spread_sample, train_bounded
from .fisher_training import Solver, train_fisher
from .matcher import Matcher
from .paper_training import train_paper
from .recipes import FisherRecipe, Recipe, image_limit
from .samples import Samples, View
from .support import Support
from .threshold import ENOUGH_PEOPLE


@dataclass(frozen=True, eq=False)
class Model:
    recipe: Recipe
    matchers: Mapping[View, Matcher]
    fit_seconds: float
    solvers: Mapping[View, Solver] = field(default_factory=dict)


def train(recipe: Recipe, samples: Samples, solvers: Mapping[View, Solver] | None = None) -> Model:
    """Fit and calibrate a matcher for each view of at least one image.

    `solvers` only saves time. They come from a fit of the same recipe on the first of these same samples.
    """
    check_size(recipe, len(samples.labels))
    started = time.perf_counter()
    matchers, new_solvers = {}, {}
    for view in samples.views(recipe):
        rows = samples.rows_of(view)
        labels = samples.labels[rows]
        if not isinstance(recipe, FisherRecipe):
            support = Support.of(recipe, samples, samples.vectors(view, rows))
            matchers[view] = train_paper(recipe, support, rows, labels)
        elif len(rows) <= recipe.exact_limit:
            support = Support.of(recipe, samples, samples.vectors(view, rows))
            earlier = (solvers or {}).get(view)
            matchers[view], new_solvers[view] = train_fisher(recipe, support, rows, labels, earlier)
        elif len(np.unique(labels)) >= ENOUGH_PEOPLE:
            matchers[view] = train_bounded(recipe, samples, view)
        else:
            # So few people need the descriptors to reject strangers, and have images to spare.
            rows = rows[spread_sample(labels, recipe.exact_limit, 1)]
            support = Support.of(recipe, samples, samples.vectors(view, rows))
            matcher, _ = train_fisher(recipe, support, rows, samples.labels[rows], None)
            answering = f"{matcher.answering}, on a sample of {len(rows)} images"
            matchers[view] = replace(matcher, mode="bounded", answering=answering)
    return Model(recipe, matchers, time.perf_counter() - started, new_solvers)


def extend(model: Model, samples: Samples) -> Model | None:
    """The model for the same samples with more at the end, or None if that takes a new fit."""
    recipe = model.recipe
    if not isinstance(recipe, FisherRecipe) or list(model.matchers) != samples.views(recipe):
        return None
    matchers = {}
    for view, matcher in model.matchers.items():
        labels = samples.labels[samples.rows_of(view)]
        if len(labels) == len(matcher.rows):
            matchers[view] = matcher
        elif can_extend(recipe, matcher, labels):
            matchers[view] = extend_bounded(recipe, matcher, samples, view)
        else:
            return None
    return replace(model, matchers=matchers)


def check_size(recipe: Recipe, images: int) -> None:
    limit = image_limit(recipe)
    if images > limit:
        advice = "Use another gallery" if isinstance(recipe, FisherRecipe) else "Use the recipe kfda"
        raise KernelfaceError(
            Code.GALLERY_FULL,
            f"The recipe {recipe.recipe} takes at most {limit:,} images, and this would be {images:,}. "
            f"{advice}, or delete some images.",
        )
