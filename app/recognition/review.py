"""Report how well a gallery's model works, and tune its parameters by cross-validation."""

from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..arrays import Ints
from ..errors import Code, KernelfaceError
from .calibration import NOBODY, Findings, Trials
from .descriptors import ALTERED_VIEWS, FACE, MIN_CLARITY, Samples, spread_sample
from .hybrid import EmbeddingSpace, sampled_first_images, survey_labels
from .priors import ENOUGH_PICTURES
from .recipes import Recipe
from .spaces import Matcher

Reason = Literal["one_image", "poor_images", "hard_to_recognise", "often_unknown"]

_HISTOGRAM_BINS = 30
_SURVEYED_PAIRS = 40_000_000  # every pair of 6,000 images, in about half a second
_STANDARD_ERRORS = 2.0  # the gain that tuning requires: about 95% confidence

Parameters = dict[str, float | int | None]


class Suspect(NamedTuple):
    """An image that seems mislabelled."""

    row: int
    looks_like: int | None
    distance: float


class Pair(NamedTuple):
    """The labels of two look-alikes."""

    first: int
    second: int
    distance: float


class Need(NamedTuple):
    """A person who needs another photo."""

    label: int
    reason: Reason


@dataclass(frozen=True)
class ModelSummary:
    """Held-out results. Rates count each person once, and are None without trials. Lists have the worst case first."""

    member_trials: int
    member_people: int
    stranger_trials: int
    stranger_people: int
    rank1: float | None
    members_named: float | None
    strangers_named: float | None
    bin_edges: list[float]
    member_counts: list[int]
    stranger_counts: list[int]
    mislabelled: list[Suspect]
    look_alikes: list[Pair]
    needs_photo: list[Need]


_summaries: WeakKeyDictionary[Matcher, ModelSummary] = WeakKeyDictionary()


def summarise_model(matcher: Matcher) -> ModelSummary:
    if matcher not in _summaries:
        _summaries[matcher] = _summarise(matcher, _findings(matcher))
    return _summaries[matcher]


def _findings(matcher: Matcher) -> Findings:
    """Complete the search for label errors. A fit checks only part of a large gallery, to keep writes fast."""
    known = matcher.held_out.findings
    if not isinstance(matcher.space, EmbeddingSpace) or len(matcher.held_out.strangers) == len(matcher.rows):
        return known
    found = survey_labels(matcher.space.terms[0], matcher.labels, _SURVEYED_PAIRS)
    mislabelled = Trials.joined(
        [known.mislabelled, found.mislabelled[~np.isin(found.mislabelled.rows, known.mislabelled.rows)]]
    )
    return Findings(mislabelled, Trials.joined([known.duplicates, found.duplicates]))


def _summarise(matcher: Matcher, findings: Findings) -> ModelSummary:
    held_out, threshold = matcher.held_out, matcher.threshold
    members, strangers, mislabelled = held_out.members, held_out.true_strangers, findings.mislabelled
    correct = members.nearest == members.labels
    named = correct & threshold.admits(members)
    farthest = max(members.distances.max(initial=0), strangers.distances.max(initial=0), threshold.distance, 1e-6)
    edges = np.linspace(0, 1.02 * farthest, _HISTOGRAM_BINS + 1)
    return ModelSummary(
        member_trials=len(members),
        member_people=len(np.unique(members.labels)),
        stranger_trials=len(strangers),
        stranger_people=len(np.unique(strangers.labels)),
        rank1=_rate(members, correct),
        members_named=_rate(members, named),
        strangers_named=_rate(strangers, threshold.admits(strangers)),
        bin_edges=edges.tolist(),
        member_counts=np.histogram(members.distances, edges)[0].tolist(),
        stranger_counts=np.histogram(strangers.distances, edges)[0].tolist(),
        mislabelled=[
            Suspect(
                mislabelled.rows.item(i),
                None if mislabelled.nearest[i] == NOBODY else mislabelled.nearest.item(i),
                mislabelled.distances.item(i),
            )
            for i in np.lexsort(
                (np.where(mislabelled.nearest == NOBODY, -1, 1) * mislabelled.distances, mislabelled.nearest == NOBODY)
            )
        ],
        look_alikes=_look_alikes(matcher, findings),
        needs_photo=_needs(matcher, findings, named),
    )


def _rate(trials: Trials, counted: np.ndarray) -> float | None:
    return float(np.average(counted, weights=trials.person_weights)) if len(trials) else None


def _look_alikes(matcher: Matcher, findings: Findings) -> list[Pair]:
    """List pairs who seem to be one person, or would match each other. Pairs due to a mislabelled image are omitted."""
    strangers, mislabelled = matcher.held_out.strangers, findings.mislabelled
    close = Trials.joined([findings.duplicates, strangers[matcher.threshold.admits(strangers)]])
    close = close[close.distances.argsort(kind="stable")]
    close = close[~np.isin(close.pairs, mislabelled[np.isin(mislabelled.rows, matcher.rows)].pairs)]
    firsts = np.sort(np.unique(close.pairs, return_index=True)[1])
    return [Pair(close.labels.item(i), close.nearest.item(i), close.distances.item(i)) for i in firsts]


def _needs(matcher: Matcher, findings: Findings, named: np.ndarray) -> list[Need]:
    """List the people whom another photo would help, as opposed to a better recipe, a merge or a corrected label."""
    members, term = matcher.held_out.members, matcher.space.terms[0]
    counts = np.bincount(matcher.labels)
    needs: dict[Reason, Ints] = {}
    if term.kind.channel.descriptor != "neural":  # a network names a person from one clear picture
        needs["one_image"] = np.flatnonzero(counts == 1)
    elif len(term.rows):
        clear = np.bincount(matcher.labels, term.clarity >= MIN_CLARITY)
        needs["poor_images"] = np.flatnonzero((counts > 0) & (clear == 0))
        distinct = np.bincount(matcher.labels, ~term.kind.indistinct(term.vectors))
        needs["hard_to_recognise"] = np.flatnonzero((clear > 0) & (distinct == 0) & (counts < ENOUGH_PICTURES))
    if (_rate(members, named) or 0) >= 0.5:
        failing = np.bincount(members.labels, np.where(named, -1, 1), len(counts)) > 0
        explained = [
            findings.mislabelled.labels,
            findings.duplicates.labels,
            findings.duplicates.nearest,
            *needs.values(),
        ]
        needs["often_unknown"] = np.setdiff1d(np.flatnonzero(failing), np.concatenate(explained))
    return [Need(label, reason) for reason, labels in reversed(needs.items()) for label in labels.tolist()]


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
    """Load the sample that tuning uses. It includes ears only if every person has one."""
    view = samples.views[-1]
    if len(np.unique(samples.labels[samples.rows_of(view)])) < len(np.unique(samples.labels)):
        view = FACE
    rows = samples.rows_of(view)
    rows = rows[spread_sample(samples.labels[rows], recipe.tuning_limit, 5)]
    channels = samples.channels_of(view)
    vectors = dict(samples.vectors([channel for channel in channels if not channel.lazy], rows))
    if ALTERED_VIEWS in channels:
        views = samples.fetch(ALTERED_VIEWS, rows[needed := sampled_first_images(samples.labels[rows])])
        vectors[ALTERED_VIEWS] = np.zeros((len(rows), views.shape[1]), np.float32)
        vectors[ALTERED_VIEWS][needed] = views
    return Samples.of(samples.labels[rows], samples.kinds, vectors)


def tune(recipe: Recipe, samples: Samples) -> Tuning:
    """Search the recipe's parameter grid for the best held-out rank-1 accuracy."""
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
