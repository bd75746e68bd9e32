"""Choose the threshold from held-out trials, leaving out mislabelled pictures and duplicate people."""

from dataclasses import dataclass, fields
from math import exp, inf, log

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints
from .descriptors import CLEAR, DescriptorKind
from .priors import Prior, effective_size, tail_position

NOBODY = -1

# With fewer people than this, held-out strangers cannot stand without a prior.
ENOUGH_PEOPLE = 8

# Lie below the quantile that is read. They come in pairs, and with fewer than five of those it jumps with each one.
_ANCHOR_PEOPLE = 10
_TAIL_PEOPLE = 2  # in the tail sample show it as well as the prior does
_USUAL_TAIL, _CAUTION = 0.1, 4  # where there is no prior: about that of the Fisher outputs, and a margin of them
_FLOOR = 1e-3  # rounding leaves a repeat of an enrolled image this far from itself

# Two people are taken for one only so far out in the tail that real strangers are this share of the calibration's.
_DUPLICATE_SHARE = 0.05
# One face is nearer to itself than this share of the distance between two. The prior alone would call everyone the
# same where pictures have much in common, such as their background.
_SAME_OF_APART = 0.8
# A picture that is unlike its own person shows another member if only this share of strangers come as near to one.
_BY_CHANCE = 0.05
_TYPICAL_ROWS, _TYPICAL_COLUMNS = 200, 10_000

MOST_COMPARED = 1_000  # of one person's pictures, with each other


@dataclass(frozen=True, eq=False)
class Trials:
    """Held-out images, as gallery rows, each with its own label and the nearest person's."""

    rows: Ints
    labels: Ints
    nearest: Ints
    distances: Floats
    screened: Floats  # to the same person, as a screen measures it

    @classmethod
    def of(cls, rows: Ints, labels: Ints, squared: Floats, column_labels: Ints) -> "Trials":
        """From the (len(rows), n) squared distances to columns that are images or people."""
        columns = squared.argmin(axis=1)
        distances = np.sqrt(np.maximum(squared[np.arange(len(rows)), columns], 0), dtype=np.float64)
        return cls(rows, labels, column_labels[columns], distances, distances)

    @classmethod
    def joined(cls, parts: list["Trials"]) -> "Trials":
        whole, real = np.zeros(0, np.intp), np.zeros(0)
        parts = [cls(whole, whole, whole, real, real), *parts]
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Ints | NDArray[np.bool_]) -> "Trials":
        return Trials(*(getattr(self, column.name)[chosen] for column in fields(self)))

    @property
    def pairs(self) -> Ints:
        """One number for the two people of each trial, whichever way round."""
        low, high = np.minimum(self.labels, self.nearest), np.maximum(self.labels, self.nearest)
        return low.astype(np.int64) << 32 | high

    @property
    def person_weights(self) -> Floats:
        """Each person counts once, however many pictures they have."""
        return 1 / np.bincount(self.labels)[self.labels]


@dataclass(frozen=True, eq=False)
class Findings:
    """Where the pictures contradict their names, with descriptor distances."""

    mislabelled: Trials  # unlike their person's other pictures; `nearest` is whom they show, or NOBODY
    duplicates: Trials  # showing the same face as a picture of `nearest`


@dataclass(frozen=True, eq=False)
class HeldOut:
    members: Trials  # the image was left out, and its person's other images were not
    strangers: Trials  # its whole person was left out
    size: float  # the effective size of the gallery that each stranger was matched with
    findings: Findings

    @property
    def true_strangers(self) -> Trials:
        """Someone who is enrolled under a second name is no stranger when the first is left out."""
        strangers, duplicates = self.strangers, self.findings.duplicates
        return strangers[~np.isin(strangers.pairs, duplicates.pairs) & ~np.isin(strangers.rows, duplicates.rows)]


# Choose the distance beyond which a face is a stranger's.
#
# 1. Training distances are near zero and say nothing about strangers, so the evidence is each person held out in
#    turn, and each person counts once.
# 2. A few people show no 1% quantile. It is read where enough of them lie below, and extended along the exponential
#    tail that the minimum of many distances has.
# 3. If a prior is stricter, the result is shrunk to it. It decides for one person, and fades as people are added.
#
# `python -m benchmarks.priors` fits the constants.


@dataclass(frozen=True)
class Threshold:
    distance: float
    rests_on: str
    lowest_rate: float  # that the evidence can show; a lower one is extrapolated
    tail: float  # the usual one of such distances, by which a similarity is scaled
    screen: float = inf  # a probe whose descriptor is farther than this from the nearest person's gets no name

    def admits(self, trials: Trials) -> NDArray[np.bool_]:
        return (trials.distances <= self.distance) & (trials.screened <= self.screen)


def calibrate(
    held_out: HeldOut, rate: float, size: float, prior: Prior | None, tail_people: int = _TAIL_PEOPLE
) -> Threshold:
    """The threshold for a gallery of this effective `size`, for which `prior` is scaled."""
    strangers = held_out.true_strangers
    people = len(np.unique(strangers.labels))
    lowest_rate = prior.lowest_rate if prior else 0.5
    usual_tail = prior.tail if prior else _USUAL_TAIL
    if not people:
        basis = "the descriptor's prior, as there are no held-out strangers"
        return Threshold(prior.at(rate) if prior else _FLOOR, basis, lowest_rate, usual_tail)

    anchor = max(anchor_rate(people), rate)
    at_anchor, median = _quantiles(strangers, [anchor, 0.5])
    tail = usual_tail
    # Only those between the anchor and the median show the tail: the far half is spread by poor pictures.
    if tail_sample := people * (0.5 - anchor):
        seen_tail = (median - at_anchor) / (tail_position(0.5) - tail_position(anchor))
        tail += (seen_tail - tail) * tail_sample / (tail_sample + tail_people)
    # A stranger meets the whole gallery, and a held-out person met only the rest.
    wanted = tail_position(rate) + log(held_out.size / size)
    estimate = at_anchor + tail * (wanted - tail_position(anchor))

    # Where there is no prior, a stricter threshold stands in for one. The evidence is in pairs of people.
    shrinkage, prior_people = (
        (log(prior.at(rate)) - estimate, prior.people) if prior else (-_CAUTION * tail, ENOUGH_PEOPLE)
    )
    distance = exp(estimate + min(shrinkage, 0) * prior_people**2 / (prior_people**2 + people * (people - 1)))

    evidence = f"{len(strangers)} held-out images of {people} people"
    if prior and shrinkage < 0:
        evidence += ", and the descriptor's prior"
    if left_out := len(np.unique(held_out.findings.duplicates.pairs)):
        evidence += f", without {left_out} of the look-alike pairs, which seem to share a face"
    return Threshold(max(distance, _FLOOR), evidence, min(1 / people, lowest_rate), usual_tail)


def anchor_rate(people: int) -> float:
    return min(_ANCHOR_PEOPLE / people, 0.5)


def _quantiles(trials: Trials, shares: list[float]) -> list[float]:
    """Of the log distances."""
    trials = trials[trials.distances.argsort()]
    weights = trials.person_weights
    below = (np.cumsum(weights) - weights / 2) / weights.sum()
    return np.interp(shares, below, np.log(np.maximum(trials.distances, _FLOOR))).tolist()


@dataclass(frozen=True, eq=False)
class Neighbours:
    others: Trials  # each image's nearest other person
    own: Floats  # and the distance to its own person's nearest other image; NaN where that is no evidence
    typical: float  # between different people

    @classmethod
    def of(cls, rows: Ints, labels: Ints, squared: Floats, column_labels: Ints) -> "Neighbours":
        """From the squared distances to images or people, in which an image is infinitely far from itself."""
        same = labels[:, None] == column_labels
        own = np.sqrt(np.maximum(squared.min(axis=1, where=same, initial=np.inf), 0))
        others = np.where(same, np.inf, squared)
        some = np.s_[:: 1 + len(rows) // _TYPICAL_ROWS, :: 1 + len(column_labels) // _TYPICAL_COLUMNS]
        between = others[some][~same[some]]
        typical = float(np.median(between).clip(0) ** 0.5) if len(between) else np.inf
        return cls(Trials.of(rows, labels, others, column_labels), np.where(own < np.inf, own, np.nan), typical)

    @classmethod
    def joined(cls, parts: list["Neighbours"]) -> "Neighbours":
        typical = float(np.median([part.typical for part in parts]))
        return cls(Trials.joined([part.others for part in parts]), np.concatenate([p.own for p in parts]), typical)


def examine(neighbours: Neighbours, prior: Prior, counts: Ints) -> Findings:
    """`counts` has the number of images of each label."""
    others, own = neighbours.others, neighbours.own
    rate = _DUPLICATE_SHARE * anchor_rate(int(np.count_nonzero(counts)))
    # Where most of the names are one person's, what is typical between them is no distance between people.
    typical = max(neighbours.typical, prior.apart) if prior.decisive else neighbours.typical
    same_face = min(prior.at(rate, effective_size(counts)), _SAME_OF_APART * typical)

    shows_other = others.distances < np.minimum(prior.at(_BY_CHANCE, effective_size(counts)), _SAME_OF_APART * own)
    misfiled = _odder_side(others, own, shows_other & (own > prior.radius))
    return Findings(others[misfiled], others[others.distances < same_face])


def trusted(rows: Ints, labels: Ints, findings: Findings) -> NDArray[np.bool_]:
    """Which rows a model should learn from: not those that show another member, unless a person has no others."""
    kept = ~np.isin(rows, findings.mislabelled.rows[findings.mislabelled.nearest != NOBODY])
    return kept | (np.bincount(labels, kept)[labels] == 0)


def _odder_side(others: Trials, own: Floats, suspects: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A misfiled picture and its rightly filed twin point at each other. The one less like its own person is wrong."""
    pairs, kept = others.pairs, suspects.copy()
    for pair in np.unique(pairs[suspects]):
        between = np.flatnonzero(suspects & (pairs == pair))
        kept[between] = others.labels[between] == others.labels[between[own[between].argmax()]]
    return kept


def outlier_mask(kind: DescriptorKind, offered: Floats, enrolled: Floats) -> NDArray[np.bool_]:
    """Which of the pictures offered for one person show someone else. A poor picture is no evidence either way.

    The person is whoever the enrolled pictures show or, without any, whoever most of the offered ones do.
    """
    if len(offered) > MOST_COMPARED:
        return _misfits_among_many(kind, offered, enrolled)
    clear, known = kind.clarity(offered) >= CLEAR, enrolled[kind.clarity(enrolled) >= CLEAR]
    pictures = np.concatenate([offered[clear], known])
    count = len(pictures) - len(known)
    alike = kind.distances(offered[clear], pictures) <= kind.prior.apart_from(max(len(pictures) - 1, 1))
    if len(known):
        person = _linked(alike[:, :count], alike[:, count:].sum(axis=1) > 0)
    else:
        groups, unseen = [np.zeros(count, bool)] * 2, np.ones(count, bool)
        while unseen.any():
            groups.append(_linked(alike, np.arange(count) == unseen.argmax()))
            unseen &= ~groups[-1]
        *_, second, largest = sorted(groups, key=np.count_nonzero)
        person = largest & (2 * largest.sum() >= count and largest.sum() > second.sum())
    strange = clear.copy()
    strange[clear] = ~person
    return strange


def clear_outlier_mask(
    kind: DescriptorKind, offered: Floats, enrolled: Floats, strange: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Which of the `strange` pictures lie too far off to be a hard picture of the person.

    That goes by the mean distance, which unlike the least does not shrink as a person gains pictures.
    """
    if not (kind.prior.decisive and strange.any()):
        return np.zeros(len(offered), bool)
    person = np.concatenate([enrolled, offered[~strange]])
    person = person[kind.clarity(person) >= CLEAR][:MOST_COMPARED]
    distances = kind.distances(offered[strange], person if len(person) else offered[strange][:MOST_COMPARED])
    # Where the pictures agree on nobody, each is measured against those of the other faces.
    counted = np.ones_like(distances, bool) if len(person) else distances > kind.prior.radius
    # One tail length past `apart` lie over 9 in 10 of other people's clear pictures, even from one studio.
    limit = kind.prior.apart * exp(kind.prior.tail)
    clear = strange.copy()
    clear[strange] = distances.sum(axis=1, where=counted) > limit * counted.sum(axis=1)
    return clear


def _misfits_among_many(kind: DescriptorKind, offered: Floats, enrolled: Floats) -> NDArray[np.bool_]:
    """A sample says who the person is, which keeps the work linear."""
    parts = -(-len(offered) // MOST_COMPARED)
    sample = offered[::parts]
    strange = outlier_mask(kind, sample, enrolled)
    known = np.concatenate([enrolled, sample[~strange]])
    if strange.any() and (kind.clarity(known) < CLEAR).all():
        return kind.clarity(offered) >= CLEAR
    return np.concatenate([outlier_mask(kind, part, known) for part in np.array_split(offered, parts)])


def _linked(alike: NDArray[np.bool_], reached: NDArray[np.bool_]) -> NDArray[np.bool_]:
    latest = reached
    while latest.any():
        latest = alike[latest].any(axis=0) & ~reached
        reached = reached | latest
    return reached
