"""Train the papers' methods and their baselines. They have no held-out shortcut, so calibration refits."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints
from ..subspace.axes import Axes
from ..subspace.full_space import fit_full_space
from ..subspace.klda import fit_klda
from ..subspace.kpca import fit_kpca
from ..subspace.lda import fit_lda
from .held_out import HeldOut, Trials
from .matcher import Matcher, squared_distances
from .recipes import (
    FullSpaceKfdaRecipe,
    IndividualKldaRecipe,
    KldaRecipe,
    KpcaRecipe,
    LdaRecipe,
    PaperRecipe,
    PcaRecipe,
)
from .samples import number_people, rank_within_person
from .support import Support
from .threshold import ENOUGH_PEOPLE, Threshold, calibrate

_MEMBER_FOLDS = 5
_METHODS = {
    "kpca": "kernel PCA",
    "pca": "PCA",
    "lda": "Fisherfaces",
    "klda": "kernel LDA",
    "individual-klda": "kernel LDA of individual differences",
    "full-space-kfda": "full-space kernel Fisher discriminant",
}


def train_paper(recipe: PaperRecipe, support: Support, rows: Ints, labels: Ints) -> Matcher:
    gram, gaps = support.compare(support.own())
    axes = fit_axes(recipe, gram, labels)
    by_descriptor = _hold_out_descriptors(gaps, rows, labels)
    radius = calibrate(by_descriptor, recipe.false_accept_rate, rows, labels, support.stranger_radius)
    matcher = Matcher(
        mode="exact",
        answering=f"nearest descriptor, as {_METHODS[recipe.recipe]} is undefined for this gallery",
        rows=rows,
        labels=labels,
        support=support,
        axes=axes,
        points=axes.project(gram),
        spherical=False,
        share=0.0,
        held_out=by_descriptor,
        threshold=radius,
    )
    if not axes.dimension:
        return matcher

    held_out = _hold_out(recipe, support, gram, rows, labels)
    matcher = replace(matcher, answering=_METHODS[recipe.recipe], share=1.0, held_out=held_out)
    if isinstance(recipe, IndividualKldaRecipe):
        matcher = replace(matcher, support=_individual(support))
        if recipe.kernel != "gaussian":  # only there does the removal leave the Gram matrix as it was
            gram, _ = matcher.support.compare(support.own())
            axes = fit_axes(recipe, gram, labels)
            matcher = replace(matcher, axes=axes, points=axes.project(gram))
    if min(held_out.people, axes.dimension + 1) >= ENOUGH_PEOPLE:
        # Held-out people vouch only for probes like the gallery's. One that is farther from it than nearly
        # all of them, as under very different light, can land anywhere on the axes.
        screen = max(float(np.quantile(by_descriptor.strangers.distances, 0.99)), radius.distance)
        threshold = calibrate(held_out, recipe.false_accept_rate, rows, labels, None)
        return replace(matcher, threshold=threshold, screen=screen)

    # On so few axes, as a few people span, strangers land on top of members. The descriptor has to reject.
    span = float(np.sqrt(squared_distances(matcher.points, matcher.points).max()))
    rests_on = f"a screen on the descriptors, as the axes are too few to reject by; it rests on {radius.rests_on}"
    return replace(matcher, threshold=Threshold(span, rests_on), screen=radius.distance)


def fit_axes(recipe: PaperRecipe, gram: Floats, labels: Ints) -> Axes:
    """The recipe's method. It has no axes where the method is undefined."""
    labels = number_people(labels)
    match recipe:
        case KpcaRecipe() | PcaRecipe():
            return fit_kpca(gram, recipe.components)
        case LdaRecipe():
            return fit_lda(gram, labels, recipe.components, recipe.pca_components)
        case KldaRecipe() | IndividualKldaRecipe():
            return fit_klda(gram, labels, recipe.components, recipe.regularisation)
        case FullSpaceKfdaRecipe():
            return fit_full_space(gram, labels, recipe.components, recipe.space)


def member_trials(recipe: PaperRecipe, support: Support, gram: Floats, rows: Ints, labels: Ints) -> Trials:
    """Cross-validate: hold out each image once, unless it is its person's only one."""
    people = number_people(labels)
    fold_of = (rank_within_person(people) + people) % _MEMBER_FOLDS
    fold_of[np.bincount(people)[people] == 1] = -1
    return Trials.joined(
        [_refitted(recipe, support, gram, rows, labels, fold_of == fold) for fold in range(_MEMBER_FOLDS)]
    )


def _individual(support: Support) -> Support:
    return Support(tuple(channel.without_common_face() for channel in support.channels))


def _refitted(
    recipe: PaperRecipe, support: Support, gram: Floats, rows: Ints, labels: Ints, held: NDArray[np.bool_]
) -> Trials:
    """Match the `held` images with a fit of the others. There are no trials where that is undefined."""
    kept = np.flatnonzero(~held)
    if not held.any() or not len(kept):
        return Trials.joined([])
    if isinstance(recipe, IndividualKldaRecipe):  # the common face depends on the images that are kept
        kernel_rows, _ = _individual(support.holding(support.own(kept))).compare(support.own())
    else:
        kernel_rows = gram[:, kept]
    axes = fit_axes(recipe, kernel_rows[kept], labels[kept])
    if not axes.dimension:
        return Trials.joined([])
    points = axes.project(kernel_rows)
    return Trials.of(rows[held], squared_distances(points[held], points[kept]), labels[kept])


def _hold_out(recipe: PaperRecipe, support: Support, gram: Floats, rows: Ints, labels: Ints) -> HeldOut:
    folds = 10 if len(rows) <= 300 else 4
    fold_of = number_people(labels) % folds
    strangers = Trials.joined(
        [_refitted(recipe, support, gram, rows, labels, fold_of == fold) for fold in range(folds)]
    )
    tried = len(np.unique(labels[np.isin(rows, strangers.rows)]))
    members = member_trials(recipe, support, gram, rows, labels)
    return HeldOut(members, strangers, tried, len(rows) * (1 - 1 / min(folds, max(tried, 2))))


def _hold_out_descriptors(gaps: Floats, rows: Ints, labels: Ints) -> HeldOut:
    same = labels[:, None] == labels
    counts = same.sum(axis=1)
    others = np.where(np.eye(len(rows), dtype=bool), np.inf, gaps)
    members = Trials.of(rows[counts > 1], others[counts > 1], labels)
    if same.all():
        return HeldOut(members, Trials.joined([]), 0, len(rows))
    strangers = Trials.of(rows, np.where(same, np.inf, gaps), labels)
    return HeldOut(members, strangers, len(np.unique(labels)), len(rows) - counts.mean())
