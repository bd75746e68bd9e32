"""Choose the distance threshold at which a given fraction of impostors get a name: the false match rate.

A model's distances to its own training images are near zero, and say nothing about new faces. So the threshold is
estimated from held-out trials, in which an enrolled image is matched by a model that has not seen the image:

- In a member (genuine) trial, only that image is left out, so the right person can still be found.
- In a stranger (impostor) trial, all of its person's images are left out, so any match is false.

Each recipe runs these trials in its own way, and passes them to `calibrate`. The formulas are under "The threshold" in
docs/how-it-works.md, and `python -m benchmarks.priors` fits their constants.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from math import exp, inf, log

import numpy as np

from ..arrays import Floats, Ints, Mask, count_people
from .priors import Prior, effective_size, tail_position

NOBODY = -1  # in place of a label

ENOUGH_PEOPLE = 8  # with fewer, stranger trials alone are too little evidence for a threshold
# How many people lie below the anchor quantile. Two look-alikes match each other, so false matches come in pairs, and
# a quantile with under five pairs below it is unstable.
_ANCHOR_PEOPLE = 10
_TAIL_PEOPLE = 2  # the weight of the prior's tail length, as a number of people
# For a model without a prior: a tail length like that of the Fisher outputs, and a safety margin in tail lengths.
_DEFAULT_TAIL, _MARGIN_TAILS = 0.1, 4
_MIN_DISTANCE = 1e-3  # rounding can leave a repeat of an enrolled image this far from itself


@dataclass(frozen=True, eq=False)
class Trials:
    """A table of n enrolled images, each with the person whom it matched best. Every field has the shape (n,)."""

    rows: Ints  # the image's row in the gallery
    labels: Ints  # the person whom the image is enrolled as
    nearest: Ints  # the label of the best match
    distances: Floats  # to the best match
    screened: Floats  # the distances that `Threshold.screen` limits. They equal `distances` if there is no screen

    @classmethod
    def of(cls, rows: Ints, labels: Ints, squared: Floats, column_labels: Ints) -> "Trials":
        """Find each image's best match in (n, n_columns) squared distances. A column is an image or a person."""
        columns = squared.argmin(axis=1)
        distances = np.sqrt(np.maximum(squared[np.arange(len(rows)), columns], 0), dtype=np.float64)
        return cls(rows, labels, column_labels[columns], distances, distances)

    @classmethod
    def joined(cls, parts: list["Trials"]) -> "Trials":
        parts = parts or [NO_TRIALS]
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Ints | Mask) -> "Trials":
        return Trials(*(getattr(self, column.name)[chosen] for column in fields(self)))

    def __iter__(self) -> Iterator[tuple[int, int, int, float]]:
        """Yield each trial's row, label, nearest label and distance."""
        return zip(*(part.tolist() for part in (self.rows, self.labels, self.nearest, self.distances)), strict=True)

    def without(self, other: "Trials") -> "Trials":
        """Drop the images that also appear in `other`."""
        return self[~np.isin(self.rows, other.rows)]

    @property
    def pairs(self) -> Ints:
        """For each trial, one number that identifies its two people, in either order."""
        low, high = np.minimum(self.labels, self.nearest), np.maximum(self.labels, self.nearest)
        return low.astype(np.int64) << 32 | high

    @property
    def person_weights(self) -> Floats:
        """Weights under which each person counts once, however many images they have."""
        return 1 / np.bincount(self.labels)[self.labels]


NO_TRIALS = Trials(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0), np.zeros(0))


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A model's held-out trials, and the likely label errors among its images (see `label_errors.py`)."""

    members: Trials
    strangers: Trials
    size: float  # the effective size of the gallery that each stranger was matched with
    mislabelled: Trials  # images that are unlike their person's others. `nearest` is whom they show, or NOBODY
    duplicates: Trials  # images that show the same face as an image of the person `nearest`

    @classmethod
    def of(cls, rows: Ints, labels: Ints, squared: Floats, mislabelled: Trials, duplicates: Trials) -> "HeldOut":
        """Match each of n images with the others, given their (n, n) squared distances."""
        has_others = np.flatnonzero(np.bincount(labels)[labels] > 1)
        is_itself, is_same_person = has_others[:, None] == np.arange(len(rows)), labels[:, None] == labels
        members = Trials.of(rows[has_others], labels[has_others], np.where(is_itself, inf, squared[has_others]), labels)
        strangers = Trials.of(rows, labels, np.where(is_same_person, inf, squared), labels)
        return cls(members, strangers[strangers.distances < inf], held_out_size(labels), mislabelled, duplicates)

    @property
    def true_strangers(self) -> Trials:
        """The stranger trials, except those of a person who is also enrolled under a second name."""
        return self.strangers[~np.isin(self.strangers.pairs, self.duplicates.pairs)].without(self.duplicates)


def held_out_size(labels: Ints, folds: float = inf) -> float:
    """Return a gallery's effective size while one of its `folds` is held out. By default each person is a fold."""
    return effective_size(labels) * (1 - 1 / min(folds, count_people(labels)))


@dataclass(frozen=True)
class Threshold:
    distance: float  # a probe gets the nearest person's name if it is at most this far from them
    evidence: str  # what the threshold was estimated from, in words
    lowest_rate: float  # the lowest false match rate that the evidence supports; a lower one is extrapolated
    tail: float  # as in `Prior`. It converts a distance to a similarity
    screen: float = inf  # a second limit, on the distance between plain descriptors. Only the papers' recipes have one

    def admits(self, trials: Trials) -> Mask:
        """Mask the trials that would get a name."""
        return (trials.distances <= self.distance) & (trials.screened <= self.screen)


def calibrate(
    held_out: HeldOut, rate: float, size: float, prior: Prior | None, tail_people: int = _TAIL_PEOPLE
) -> Threshold:
    """Choose the threshold at which a fraction `rate` of strangers match someone in a gallery of effective `size`.

    The `prior` must already be scaled to `size`. All the estimates below are logarithms of distances.
    """
    strangers = held_out.true_strangers
    people = count_people(strangers.labels)
    lowest_rate, prior_tail = (prior.lowest_rate, prior.tail) if prior else (0.5, _DEFAULT_TAIL)
    if not people:
        evidence = "the descriptor's prior, as there are no held-out strangers"
        return Threshold(prior.at(rate) if prior else _MIN_DISTANCE, evidence, lowest_rate, prior_tail)

    # 1. A small gallery has too few people to estimate a 1% quantile, so start from a higher one: the anchor.
    anchor = max(anchor_rate(people), rate)
    at_anchor, at_median = _log_quantiles(strangers, [anchor, 0.5])

    # 2. Measure the tail length between the anchor and the median, because poor images distort the farther half.
    tail = prior_tail
    if people_between := people * (0.5 - anchor):
        measured_tail = (at_median - at_anchor) / (tail_position(0.5) - tail_position(anchor))
        tail += (measured_tail - prior_tail) * people_between / (people_between + tail_people)

    # 3. Extrapolate along the tail to `rate`. A real stranger is compared with more people than a held-out one was.
    target = tail_position(rate) + log(held_out.size / size)
    estimate = at_anchor + tail * (target - tail_position(anchor))

    # 4. Shrink towards the prior if that is stricter, or without a prior towards a safety margin. The prior's weight is
    # 1 for one person, and falls with the number of pairs of people.
    if prior:
        shift, prior_people = min(log(prior.at(rate)) - estimate, 0), prior.people
    else:
        shift, prior_people = -_MARGIN_TAILS * tail, ENOUGH_PEOPLE
    prior_weight = prior_people**2 / (prior_people**2 + people * (people - 1))
    distance = max(exp(estimate + prior_weight * shift), _MIN_DISTANCE)

    evidence = f"{len(strangers)} held-out images of {people} people"
    if prior and shift:
        evidence += ", and the descriptor's prior"
    if left_out := len(np.unique(held_out.duplicates.pairs)):
        evidence += f", without {left_out} of the look-alike pairs, which seem to share a face"
    return Threshold(distance, evidence, min(1 / people, lowest_rate), prior_tail)


def anchor_rate(people: int) -> float:
    """Return the lowest false match rate that the trials of this many people can measure reliably."""
    return min(_ANCHOR_PEOPLE / people, 0.5)


def _log_quantiles(trials: Trials, fractions: list[float]) -> list[float]:
    """Return quantiles of the log distances, counting each person once."""
    trials = trials[trials.distances.argsort()]
    weights = trials.person_weights
    below = (np.cumsum(weights) - weights / 2) / weights.sum()
    return np.interp(fractions, below, np.log(np.maximum(trials.distances, _MIN_DISTANCE))).tolist()
