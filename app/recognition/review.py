"""Report how well a gallery's model works, and tune its parameters by cross-validation."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import BaseModel, Field

from ..arrays import Ints, Mask, count_people, spread_sample
from ..errors import Code, KernelfaceError
from .calibration import NOBODY, HeldOut, Trials
from .descriptors import ALTERED_VIEWS, FACE, MIN_CLARITY, Samples
from .hybrid import EmbeddingSpace, sampled_first_images
from .label_errors import LabelSurvey
from .priors import ENOUGH_PICTURES
from .recipes import Recipe
from .spaces import Matcher

Reason = Literal["one_image", "poor_images", "hard_to_recognise", "often_unknown"]

_HISTOGRAM_BINS = 30
_SURVEYED_PAIRS = 40_000_000  # every pair of 6,000 images, in about half a second
_TUNING_IMAGES_PER_PERSON = 5  # or more, when there are too few people to fill the sample
_STANDARD_ERRORS = 2.0  # the gain that tuning requires: about 95% confidence


class Histogram(BaseModel):
    """Nearest-neighbour distances of held-out images. There is one more edge than counts."""

    edges: list[float]
    members: list[int]
    strangers: list[int]


class HeldOutEstimate(BaseModel):
    """Accuracy on gallery images that were held out of a fit. New pictures often differ more than these."""

    member_trials: int
    member_people: int = Field(description="How many people `rank1` and `members_named` rest on.")
    stranger_trials: int
    stranger_people: int = Field(description="How many people `strangers_named` rests on.")
    rank1: float | None = Field(description="The share whose nearest person is right. Null if nobody has two images.")
    members_named: float | None = Field(description="The share that is also within the threshold.")
    strangers_named: float | None = Field(description="The share named when their whole person is left out.")
    histogram: Histogram


@dataclass(frozen=True, eq=False)
class ModelSummary:
    """A model's accuracy, and the faults in its gallery, with the worst case of each kind first."""

    held_out: HeldOutEstimate
    mislabelled: Trials  # `nearest` is whom the image shows, or NOBODY
    look_alikes: Trials  # the closest trial of each pair of people
    needs_photo: dict[int, Reason]  # by label


_summaries: WeakKeyDictionary[Matcher, ModelSummary] = WeakKeyDictionary()


def summarise_model(matcher: Matcher) -> ModelSummary:
    """Summarise a matcher. The result is kept for as long as the matcher is, because a large gallery's is slow."""
    if matcher not in _summaries:
        held_out = _with_all_label_errors(matcher)
        mislabelled, look_alikes = _worst_first(held_out.mislabelled), _look_alikes(matcher, held_out)
        needs_photo = _needs_photo(matcher, held_out)
        _summaries[matcher] = ModelSummary(_estimate(matcher), mislabelled, look_alikes, needs_photo)
    return _summaries[matcher]


def _with_all_label_errors(matcher: Matcher) -> HeldOut:
    """Complete the search for label errors. A fit checks only part of a large gallery, to keep writes fast."""
    known = matcher.held_out
    if not isinstance(matcher.space, EmbeddingSpace) or len(known.strangers) == len(matcher.rows):
        return known
    survey = LabelSurvey(matcher.space.terms[0], _SURVEYED_PAIRS)
    mislabelled = Trials.joined([known.mislabelled, survey.mislabelled().without(known.mislabelled)])
    return replace(known, mislabelled=mislabelled, duplicates=Trials.joined([known.duplicates, survey.duplicates]))


def _estimate(matcher: Matcher) -> HeldOutEstimate:
    members, strangers, threshold = matcher.held_out.members, matcher.held_out.true_strangers, matcher.threshold
    correct = members.nearest == members.labels
    farthest = max(members.distances.max(initial=0), strangers.distances.max(initial=0), threshold.distance, 1e-6)
    edges = np.linspace(0, 1.02 * farthest, _HISTOGRAM_BINS + 1)
    return HeldOutEstimate(
        member_trials=len(members),
        member_people=count_people(members.labels),
        stranger_trials=len(strangers),
        stranger_people=count_people(strangers.labels),
        rank1=_rate(members, correct),
        members_named=_rate(members, correct & threshold.admits(members)),
        strangers_named=_rate(strangers, threshold.admits(strangers)),
        histogram=Histogram(
            edges=edges.tolist(),
            members=np.histogram(members.distances, edges)[0].tolist(),
            strangers=np.histogram(strangers.distances, edges)[0].tolist(),
        ),
    )


def _worst_first(mislabelled: Trials) -> Trials:
    """Sort images of other members by rising distance to that member, then the rest by falling distance."""
    of_nobody = mislabelled.nearest == NOBODY
    return mislabelled[np.lexsort((np.where(of_nobody, -mislabelled.distances, mislabelled.distances), of_nobody))]


def _rate(trials: Trials, counted: Mask) -> float | None:
    return float(np.average(counted, weights=trials.person_weights)) if len(trials) else None


def _look_alikes(matcher: Matcher, held_out: HeldOut) -> Trials:
    """List pairs who seem to be one person, or would match each other. Pairs due to a mislabelled image are omitted."""
    strangers, mislabelled = held_out.strangers, held_out.mislabelled
    close = Trials.joined([held_out.duplicates, strangers[matcher.threshold.admits(strangers)]])
    close = close[close.distances.argsort(kind="stable")]
    close = close[~np.isin(close.pairs, mislabelled[np.isin(mislabelled.rows, matcher.rows)].pairs)]
    return close[np.sort(np.unique(close.pairs, return_index=True)[1])]


def _needs_photo(matcher: Matcher, held_out: HeldOut) -> dict[int, Reason]:
    """List the people whom another photo would help, as opposed to a better recipe, a merge or a corrected label."""
    members, duplicates, term = held_out.members, held_out.duplicates, matcher.space.terms[0]
    counts = np.bincount(matcher.labels)
    needs: dict[Reason, Ints] = {}
    if term.kind.channel.descriptor != "neural":  # a network names a person from one clear picture
        needs["one_image"] = np.flatnonzero(counts == 1)
    elif len(term.rows):
        clear = np.bincount(matcher.labels, term.clarity >= MIN_CLARITY)
        needs["poor_images"] = np.flatnonzero((counts > 0) & (clear == 0))
        distinct = np.bincount(matcher.labels, ~term.kind.indistinct(term.vectors))
        needs["hard_to_recognise"] = np.flatnonzero((clear > 0) & (distinct == 0) & (counts < ENOUGH_PICTURES))
    named = (members.nearest == members.labels) & matcher.threshold.admits(members)
    if (_rate(members, named) or 0) >= 0.5:  # if most people fail, the fault is the recipe's
        mostly_unnamed = np.flatnonzero(np.bincount(members.labels, np.where(named, -1, 1)) > 0)
        explained = [held_out.mislabelled.labels, duplicates.labels, duplicates.nearest, *needs.values()]
        needs["often_unknown"] = np.setdiff1d(mostly_unnamed, np.concatenate(explained))
    return {label: reason for reason, labels in reversed(needs.items()) for label in labels.tolist()}


class TuneTrial(BaseModel):
    parameters: dict[str, float | int | None] = Field(title="Trial Parameters")  # a client names a class after it
    rank1: float
    gain: float = Field(description="Over the current parameters.")
    noise: float = Field(description="The gain that chance could explain: two standard errors.")
    current: bool

    @property
    def is_improvement(self) -> bool:
        return self.gain > self.noise + 1e-12


def tuning_sample(recipe: Recipe, samples: Samples) -> Samples:
    """Load the sample that tuning uses. It includes ears only if every person has one."""
    modalities = samples.modality_sets[-1]
    if count_people(samples.labels[samples.rows_of(modalities)]) < count_people(samples.labels):
        modalities = FACE
    rows = samples.rows_of(modalities)
    rows = rows[spread_sample(samples.labels[rows], recipe.tuning_limit, _TUNING_IMAGES_PER_PERSON)]
    vectors = dict(samples.vectors(modalities, rows))
    if ALTERED_VIEWS in samples.kinds:
        needed = sampled_first_images(samples.labels[rows])  # a fit reads no other row of this channel
        views = samples.fetch(ALTERED_VIEWS, rows[needed])
        vectors[ALTERED_VIEWS] = np.zeros((len(rows), views.shape[1]), np.float32)
        vectors[ALTERED_VIEWS][needed] = views
    return Samples.of(samples.labels[rows], samples.kinds, vectors)


def held_out_images(samples: Samples) -> int:
    """Count the images that tuning can hold out: those of people who have several."""
    counts = np.bincount(samples.labels)
    return int(counts[counts > 1].sum())


def tune(recipe: Recipe, samples: Samples) -> list[TuneTrial]:
    """Try the recipe's parameter grid on a `tuning_sample`. The best held-out rank-1 accuracy comes first."""
    people, images = count_people(samples.labels), held_out_images(samples)
    if people < 2 or not images:
        raise KernelfaceError(
            Code.TOO_FEW_IMAGES, "Tuning holds images out. Enrol at least two people, one with two images."
        )

    grid = recipe.grid(len(samples.labels), people)
    current = {name: getattr(recipe, name) for name in grid}
    baseline = _correct_by_person(recipe, samples)
    trials = [TuneTrial(parameters=current, rank1=baseline.sum() / images, gain=0, noise=0, current=True)]
    for values in product(*grid.values()):
        if (parameters := dict(zip(grid, values, strict=True))) == current:
            continue
        correct = _correct_by_person(recipe.model_copy(update=parameters), samples)
        # A paired test. One person's images succeed or fail together, so people are its unit.
        change = (correct - baseline) / images
        rank1, noise = correct.sum() / images, _STANDARD_ERRORS * float(np.linalg.norm(change))
        trials.append(TuneTrial(parameters=parameters, rank1=rank1, gain=change.sum(), noise=noise, current=False))
    return sorted(trials, key=lambda trial: -trial.rank1)


def _correct_by_person(recipe: Recipe, samples: Samples) -> Ints:
    trials = recipe.member_trials(samples, samples.modality_sets[-1])
    return np.bincount(trials.labels[trials.nearest == trials.labels], minlength=samples.labels.max() + 1)
