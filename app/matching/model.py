"""A gallery's model under any recipe: a matcher for each view of its images."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..errors import Code, KernelfaceError
from .matcher import Matcher
from .recipes.recipe import Recipe
from .samples import Samples, View


@dataclass(frozen=True, eq=False)
class Model:
    matchers: Mapping[View, Matcher]
    fit_seconds: float


def train(recipe: Recipe, samples: Samples, earlier: Model | None = None) -> Model:
    """`earlier` only saves time. It is the same recipe's model of the first of these same samples."""
    recipe.check_size(len(samples.labels))
    started = time.perf_counter()
    known = earlier.matchers if earlier else {}
    try:
        matchers = {view: recipe.fit(samples, view, known.get(view)) for view in samples.views}
    except (np.linalg.LinAlgError, ArithmeticError, ValueError, MemoryError) as error:
        raise KernelfaceError(
            Code.FIT_FAILED,
            f"The model could not be fitted ({type(error).__name__}). Give it more regularisation, or another recipe.",
        ) from error
    return Model(matchers, time.perf_counter() - started)


def extend(recipe: Recipe, model: Model, samples: Samples) -> Model | None:
    """The model for the same samples with more at the end, or None if that takes a new fit."""
    if list(model.matchers) != samples.views:
        return None
    matchers = {}
    for view, matcher in model.matchers.items():
        unchanged = len(samples.rows_of(view)) == matcher.seen
        if (extended := matcher if unchanged else recipe.extend(matcher, samples, view)) is None:
            return None
        matchers[view] = extended
    return replace(model, matchers=matchers)


def extend_or_train(recipe: Recipe, samples: Samples, earlier: Model | None) -> tuple[Model, bool]:
    """The model for these samples, and whether it took a new fit. `earlier` is the model of the first of them."""
    extended = earlier and extend(recipe, earlier, samples)
    return (extended, False) if extended else (train(recipe, samples, earlier), True)
