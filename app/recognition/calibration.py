"""Choose the threshold for a false match rate, and find the label errors that would distort it.

Training distances are near zero and say nothing about impostors. So the evidence is held-out trials: in a genuine
("member") trial one image is left out, and in an impostor ("stranger") trial the whole person is.

`python -m benchmarks.priors` fits the constants of `calibrate`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from math import ceil, exp, inf, log

import numpy as np

from ..arrays import Floats, Ints, Mask
from .descriptors import MIN_CLARITY, DescriptorKind
from .priors import Prior, effective_size, tail_position

NOBODY = -1  # in place of a label

ENOUGH_PEOPLE = 8  # with fewer, impostor trials alone are too little evidence for a threshold
MAX_COMPARED_IMAGES = 1_000  # images of one person that are compared pairwise, which bounds the quadratic cost

# People below the quantile that is read. False matches come in pairs, and a quantile of under five pairs is unstable.
_ANCHOR_PEOPLE = 10
_TAIL_PEOPLE = 2  # the weight of the prior's tail length, as a number of people
# Without a prior: a tail length like that of the Fisher outputs, and a safety margin in tail lengths.
_DEFAULT_TAIL, _MARGIN_TAILS = 0.1, 4
_MIN_DISTANCE = 1e-3  # rounding can leave a repeat of an enrolled image this far from itself

# Two people count as duplicates only at a false match rate of this fraction of the anchor's.
_DUPLICATE_FRACTION = 0.05
# A duplicate must also be nearer than this fraction of the typical impostor distance. The prior alone would find
# duplicates everywhere if the images have much in common, such as their background.
_DUPLICATE_DISTANCE_RATIO = 0.8
# An image unlike its own person is taken to show another member if it matches them at this false match rate.
_MISLABELLED_RATE = 0.05
_MAX_CLUSTERED_PEOPLE = 300  # bounds the time spent looking for two faces under one name
_TYPICAL_ROWS, _TYPICAL_COLUMNS = 200, 10_000  # the sample of distances whose median is the typical one


@dataclass(frozen=True, eq=False)
class Trials:
    """The results of matching n held-out images. Every field has the shape (n,)."""

    rows: Ints  # in the gallery
    labels: Ints  # the true person
    nearest: Ints  # the nearest person
    distances: Floats
    screened: Floats  # the distance to the nearest person that `Threshold.screen` applies to

    @classmethod
    def of(cls, rows: Ints, labels: Ints, squared: Floats, column_labels: Ints) -> "Trials":
        """Pick the nearest column of (n, n_columns) squared distances. A column is an image or a person."""
        columns = squared.argmin(axis=1)
        distances = np.sqrt(np.maximum(squared[np.arange(len(rows)), columns], 0), dtype=np.float64)
        return cls(rows, labels, column_labels[columns], distances, distances)

    @classmethod
    def joined(cls, parts: list["Trials"]) -> "Trials":
        ints, floats = np.zeros(0, np.intp), np.zeros(0)
        parts = [cls(ints, ints, ints, floats, floats), *parts]
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Ints | Mask) -> "Trials":
        return Trials(*(getattr(self, column.name)[chosen] for column in fields(self)))

    def __iter__(self) -> Iterator[tuple[int, int, int, float]]:
        """Yield each trial's row, label, nearest label and distance."""
        return zip(*(part.tolist() for part in (self.rows, self.labels, self.nearest, self.distances)), strict=True)

    @property
    def pairs(self) -> Ints:
        """A key for each trial's unordered pair of people."""
        low, high = np.minimum(self.labels, self.nearest), np.maximum(self.labels, self.nearest)
        return low.astype(np.int64) << 32 | high

    @property
    def person_weights(self) -> Floats:
        """Weights under which each person counts once, however many images they have."""
        return 1 / np.bincount(self.labels)[self.labels]


@dataclass(frozen=True, eq=False)
class LabelErrors:
    """Likely label errors, with distances between descriptors."""

    mislabelled: Trials  # unlike their person's other pictures; `nearest` is whom they show, or NOBODY
    duplicates: Trials  # showing the same face as a picture of `nearest`

    def trusted(self, rows: Ints, labels: Ints) -> Mask:
        """Mask the rows to train on: all but the images of another member, unless their person has no others."""
        kept = ~np.isin(rows, self.mislabelled.rows[self.mislabelled.nearest != NOBODY])
        return kept | (np.bincount(labels, kept)[labels] == 0)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A model's genuine and impostor trials."""

    members: Trials  # the image was left out, and its person's other images were not
    strangers: Trials  # its whole person was left out
    size: float  # the effective size of the gallery that each stranger was matched with
    errors: LabelErrors

    @classmethod
    def among(cls, rows: Ints, labels: Ints, squared: Floats, errors: LabelErrors) -> "HeldOut":
        """Match each image with the others, given their (n, n) squared distances."""
        counts = np.bincount(labels)
        tried = np.flatnonzero(counts[labels] > 1)
        to_others = np.where(tried[:, None] == np.arange(len(rows)), np.inf, squared[tried])
        members = Trials.of(rows[tried], labels[tried], to_others, labels)
        strangers = Trials.of(rows, labels, np.where(labels[:, None] == labels, np.inf, squared), labels)
        size = effective_size(counts) * (1 - 1 / np.count_nonzero(counts))
        return cls(members, strangers[strangers.distances < np.inf], size, errors)

    @property
    def true_strangers(self) -> Trials:
        """The impostor trials, without people who are also enrolled under a second name."""
        strangers, duplicates = self.strangers, self.errors.duplicates
        return strangers[~np.isin(strangers.pairs, duplicates.pairs) & ~np.isin(strangers.rows, duplicates.rows)]


@dataclass(frozen=True)
class Threshold:
    distance: float
    rests_on: str  # the evidence, in words
    lowest_rate: float  # the lowest false match rate that the evidence supports; a lower one is extrapolated
    tail: float  # the tail length of impostor distances, which scales a similarity
    screen: float = inf  # a probe whose descriptor is farther than this from the nearest person's gets no name

    def admits(self, trials: Trials) -> Mask:
        return (trials.distances <= self.distance) & (trials.screened <= self.screen)


def calibrate(
    held_out: HeldOut, rate: float, size: float, prior: Prior | None, tail_people: int = _TAIL_PEOPLE
) -> Threshold:
    """Choose the threshold at which `rate` of impostors match someone in a gallery of this effective `size`.

    1. A small gallery has too few people to estimate a 1% quantile. So read the impostor distances at an anchor
       quantile that has enough people below it, counting each person once.
    2. Extrapolate to `rate` along the exponential tail that the minimum of many distances has.
    3. If `prior`, which is already scaled to `size`, is stricter, shrink the estimate towards it. The prior decides
       alone for one person, and fades as people are added.
    """
    strangers = held_out.true_strangers
    people = len(np.unique(strangers.labels))
    lowest_rate = prior.lowest_rate if prior else 0.5
    usual_tail = prior.tail if prior else _DEFAULT_TAIL
    if not people:
        basis = "the descriptor's prior, as there are no held-out strangers"
        return Threshold(prior.at(rate) if prior else _MIN_DISTANCE, basis, lowest_rate, usual_tail)

    anchor = max(_anchor_rate(people), rate)
    at_anchor, median = _quantiles(strangers, [anchor, 0.5])
    tail = usual_tail
    # Estimate the tail between the anchor and the median only, because poor images spread the far half.
    if tail_sample := people * (0.5 - anchor):
        seen_tail = (median - at_anchor) / (tail_position(0.5) - tail_position(anchor))
        tail += (seen_tail - tail) * tail_sample / (tail_sample + tail_people)
    # A real impostor is compared with the whole gallery, but a held-out person only with the rest of it.
    wanted = tail_position(rate) + log(held_out.size / size)
    estimate = at_anchor + tail * (wanted - tail_position(anchor))

    # Without a prior, a safety margin takes its place. Evidence is weighed in pairs of people.
    shrinkage, prior_people = (
        (log(prior.at(rate)) - estimate, prior.people) if prior else (-_MARGIN_TAILS * tail, ENOUGH_PEOPLE)
    )
    distance = exp(estimate + min(shrinkage, 0) * prior_people**2 / (prior_people**2 + people * (people - 1)))

    evidence = f"{len(strangers)} held-out images of {people} people"
    if prior and shrinkage < 0:
        evidence += ", and the descriptor's prior"
    if left_out := len(np.unique(held_out.errors.duplicates.pairs)):
        evidence += f", without {left_out} of the look-alike pairs, which seem to share a face"
    return Threshold(max(distance, _MIN_DISTANCE), evidence, min(1 / people, lowest_rate), usual_tail)


def _anchor_rate(people: int) -> float:
    return min(_ANCHOR_PEOPLE / people, 0.5)


def _quantiles(trials: Trials, shares: list[float]) -> list[float]:
    """Return quantiles of the log distances, counting each person once."""
    trials = trials[trials.distances.argsort()]
    weights = trials.person_weights
    below = (np.cumsum(weights) - weights / 2) / weights.sum()
    return np.interp(shares, below, np.log(np.maximum(trials.distances, _MIN_DISTANCE))).tolist()


@dataclass(frozen=True, eq=False)
class Neighbours:
    """For n images, the nearest image of another person and of the same person."""

    others: Trials  # the nearest other person
    own: Floats  # (n,) distances to the same person; NaN if there is no image to compare with
    typical: float  # the median impostor distance

    @classmethod
    def of(cls, rows: Ints, labels: Ints, squared: Floats, column_labels: Ints) -> "Neighbours":
        """Summarise (n, n_columns) squared distances, in which each image must be infinitely far from itself."""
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


def find_label_errors(neighbours: Neighbours, prior: Prior, counts: Ints) -> LabelErrors:
    """Find mislabelled images and duplicate people. `counts` gives each label's number of images."""
    others, own, size = neighbours.others, neighbours.own, effective_size(counts)
    rate = _DUPLICATE_FRACTION * _anchor_rate(int(np.count_nonzero(counts)))
    # If most names belong to one face, the typical distance is a genuine one, so the prior gives a floor.
    typical = max(neighbours.typical, prior.apart) if prior.decisive else neighbours.typical
    same_face = min(prior.at(rate, size), _DUPLICATE_DISTANCE_RATIO * typical)

    shows_other = others.distances < np.minimum(prior.at(_MISLABELLED_RATE, size), _DUPLICATE_DISTANCE_RATIO * own)
    mislabelled = _likelier_culprits(others, own, shows_other & (own > prior.radius))
    return LabelErrors(others[mislabelled], others[others.distances < same_face])


def _likelier_culprits(others: Trials, own: Floats, suspects: Mask) -> Mask:
    """A mislabelled image and the image that it matches are both suspects. Blame the one less like its own person."""
    pairs, kept = others.pairs, suspects.copy()
    for pair in np.unique(pairs[suspects]):
        between = np.flatnonzero(suspects & (pairs == pair))
        kept[between] = others.labels[between] == others.labels[between[own[between].argmax()]]
    return kept


def outlier_mask(kind: DescriptorKind, offered: Floats, enrolled: Floats) -> Mask:
    """Mask the (n, n_features) images offered for one person that show someone else. A poor image is never an outlier.

    The person is whoever the `enrolled` images show or, if there are none, whoever most offered images show.
    """
    if len(offered) > MAX_COMPARED_IMAGES:
        return _outlier_mask_by_sample(kind, offered, enrolled)
    clear, known = kind.clarity(offered) >= MIN_CLARITY, enrolled[kind.clarity(enrolled) >= MIN_CLARITY]
    pictures = np.concatenate([offered[clear], known])
    count = len(pictures) - len(known)
    alike = kind.distances(offered[clear], pictures) <= kind.prior.apart_from(max(len(pictures) - 1, 1))
    clusters = _connected_components(alike[:, :count])
    if len(known):
        same_person = np.isin(clusters, clusters[alike[:, count:].any(axis=1)])
    else:
        sizes = np.bincount(clusters, minlength=2)
        second, largest = np.sort(sizes)[-2:]
        same_person = (clusters == sizes.argmax()) & (2 * largest >= count and largest > second)
    outliers = clear.copy()
    outliers[clear] = ~same_person
    return outliers


def clear_outlier_mask(kind: DescriptorKind, offered: Floats, enrolled: Floats, outliers: Mask) -> Mask:
    """Mask the `outliers` that are too far away to be difficult images of the right person.

    The test uses the mean distance because, unlike the minimum, it does not shrink as a person gains images.
    """
    if not (kind.prior.decisive and outliers.any()):
        return np.zeros(len(offered), bool)
    person = np.concatenate([enrolled, offered[~outliers]])
    person = person[kind.clarity(person) >= MIN_CLARITY][:MAX_COMPARED_IMAGES]
    distances = kind.distances(offered[outliers], person if len(person) else offered[outliers][:MAX_COMPARED_IMAGES])
    # If the images agree on no person, compare each one with the images of the other faces.
    counted = np.ones_like(distances, bool) if len(person) else distances > kind.prior.radius
    # Over 90% of impostor distances between clear images exceed this limit, even within one studio.
    limit = kind.prior.apart * exp(kind.prior.tail)
    clear = outliers.copy()
    clear[outliers] = distances.sum(axis=1, where=counted) > limit * counted.sum(axis=1)
    return clear


def _outlier_mask_by_sample(kind: DescriptorKind, offered: Floats, enrolled: Floats) -> Mask:
    """Establish the person from a sample of the images, which keeps the work linear."""
    parts = ceil(len(offered) / MAX_COMPARED_IMAGES)
    sample = offered[::parts]
    outliers = outlier_mask(kind, sample, enrolled)
    known = np.concatenate([enrolled, sample[~outliers]])
    if outliers.any() and (kind.clarity(known) < MIN_CLARITY).all():
        return kind.clarity(offered) >= MIN_CLARITY
    return np.concatenate([outlier_mask(kind, part, known) for part in np.array_split(offered, parts)])


def outlier_distances(kind: DescriptorKind, vectors: Floats, labels: Ints, suspects: Ints) -> Floats:
    """Return each suspect row's distance to its person's largest single-linkage cluster, and 0 for other rows.

    A nearest-neighbour test misses several wrong images of one face, because they are near each other.
    """
    result = np.zeros(len(labels))
    for label in np.unique(labels[suspects])[-_MAX_CLUSTERED_PEOPLE:]:
        images = suspects[labels[suspects] == label][-MAX_COMPARED_IMAGES:]
        if len(images) > 1:
            distances = kind.distances(vectors[images], vectors[images])
            clusters = _connected_components(distances <= kind.prior.apart_from(len(images) - 1))
            largest = clusters == np.bincount(clusters).argmax()  # the earliest cluster wins a tie
            result[images] = np.where(largest, 0, distances[:, largest].min(axis=1))
    return result


def _connected_components(adjacent: Mask) -> Ints:
    """Label each node of a symmetric (n, n) adjacency matrix with the lowest index in its component.

    Importing SciPy's version would add 20 MB to every worker, and 0.13 s to its first enrolment.
    """
    components = np.full(len(adjacent), -1)
    for start in range(len(adjacent)):
        frontier = np.array([start])
        while len(frontier := frontier[components[frontier] < 0]):
            components[frontier] = start
            frontier = np.flatnonzero(adjacent[frontier].any(axis=0))
    return components
