"""Find label errors: images that are filed under the wrong person, and people who are enrolled under two names.

Every test compares plain descriptors, because a fitted model would have learnt the errors.

- `Neighbours` tests each image against its nearest neighbours. Every fit uses it.
- `LabelSurvey` runs that test on a gallery of embeddings at a bounded cost, and also clusters each person's images.
- `outlier_mask` tests the images of one enrolment, before they are stored.
"""

from dataclasses import dataclass, replace
from math import ceil, exp

import numpy as np

from ..arrays import Floats, Ints, Mask, batch_slices, count_people, unit_rows
from .calibration import NOBODY, Trials, anchor_rate
from .descriptors import MIN_CLARITY, DescriptorKind
from .priors import RADIUS_RATE, Prior, effective_size
from .spaces import Term

MAX_COMPARED_IMAGES = 1_000  # images of one person that are compared pairwise, which bounds the quadratic cost

# Two people are duplicates only if they match at this fraction of the `anchor_rate`.
_DUPLICATE_FRACTION = 0.05
# A mislabelled image must match another member at this false match rate.
_MISLABELLED_RATE = 0.05
# Either match must also be nearer than this fraction of the gallery's own distances. The prior alone would find errors
# everywhere if the images have much in common, such as their background.
_DISTANCE_RATIO = 0.8
_MAX_CLUSTERED_PEOPLE = 300  # bounds the time spent looking for two faces under one name
_MEDIAN_ROWS, _MEDIAN_COLUMNS = 200, 10_000  # the sample of distances from which the median is taken
_BATCH_PAIRS, _BATCH_IMAGES = 1_000_000, 4_000  # 4 MB of distances, and 2 MB of embeddings


@dataclass(frozen=True, eq=False)
class Neighbours:
    """For each of n images, the nearest image of another person and the nearest of the same person."""

    others: Trials  # the nearest other person
    own: Floats  # (n,) distances to the same person; NaN if there is no image to compare with
    median: float  # of the distances between different people

    @classmethod
    def of(cls, rows: Ints, labels: Ints, squared: Floats, column_labels: Ints) -> "Neighbours":
        """Summarise (n, n_columns) squared distances, in which each image must be infinitely far from itself."""
        is_same = labels[:, None] == column_labels
        own = np.sqrt(np.maximum(squared.min(axis=1, where=is_same, initial=np.inf), 0))
        others = Trials.of(rows, labels, np.where(is_same, np.inf, squared), column_labels)
        sample = np.s_[:: 1 + len(rows) // _MEDIAN_ROWS, :: 1 + len(column_labels) // _MEDIAN_COLUMNS]
        between = squared[sample][~is_same[sample]]
        median = float(np.median(between).clip(0) ** 0.5) if len(between) else np.inf
        return cls(others, np.where(own < np.inf, own, np.nan), median)

    @classmethod
    def joined(cls, parts: list["Neighbours"]) -> "Neighbours":
        others, own = Trials.joined([part.others for part in parts]), np.concatenate([part.own for part in parts])
        return cls(others, own, float(np.median([part.median for part in parts])))

    def duplicates(self, prior: Prior, gallery_labels: Ints) -> Trials:
        """Return the images that are too near to another person to show a different face."""
        rate = _DUPLICATE_FRACTION * anchor_rate(count_people(gallery_labels))
        # If most names belong to one face, the median is a genuine distance, so the prior gives a floor.
        median = max(self.median, prior.apart) if prior.decisive else self.median
        limit = min(prior.at(rate, effective_size(gallery_labels)), _DISTANCE_RATIO * median)
        return self.others[self.others.distances < limit]

    def mislabelled(self, prior: Prior, gallery_labels: Ints) -> Trials:
        """Return the images that match another person, and do not match their own."""
        others, own, pairs = self.others, self.own, self.others.pairs
        limit = np.minimum(prior.at(_MISLABELLED_RATE, effective_size(gallery_labels)), _DISTANCE_RATIO * own)
        suspects = (others.distances < limit) & (own > prior.radius)
        # The image that a mislabelled image matches can be a suspect too. Of the two people, blame only the one whose
        # suspect is farthest from their other images.
        for pair in np.unique(pairs[suspects]):
            of_pair = np.flatnonzero(suspects & (pairs == pair))
            farthest = of_pair[own[of_pair].argmax()]
            suspects[of_pair] = others.labels[of_pair] == others.labels[farthest]
        return others[suspects]


def trusted_mask(rows: Ints, labels: Ints, mislabelled: Trials) -> Mask:
    """Mask the rows to train on. An image of another member is left out, unless its person would then have none."""
    trusted = ~np.isin(rows, mislabelled.rows[mislabelled.nearest != NOBODY])
    return trusted | (np.bincount(labels, trusted)[labels] == 0)


class LabelSurvey:
    """The label errors in a gallery of embeddings, as far as comparing `max_pairs` pairs of images shows them.

    The images of people who may have two faces are checked first, and then the latest images.
    """

    def __init__(self, term: Term, max_pairs: int) -> None:
        self._term, labels, prior = term, term.labels, term.kind.prior
        self._suspects = np.isin(labels, labels[_distances_to_first_image(term) > prior.radius])
        order = np.concatenate([np.flatnonzero(self._suspects)[::-1], np.flatnonzero(~self._suspects)[::-1]])
        checked = np.sort(order[: max(max_pairs // len(labels), 1)])
        batches = np.array_split(checked, 1 + len(checked) * len(labels) // _BATCH_PAIRS)
        self._neighbours = Neighbours.joined([_find_neighbours(term, batch) for batch in batches if len(batch)])
        self.duplicates = self._neighbours.duplicates(prior, labels)

    def mislabelled(self) -> Trials:
        """Return the images that show another member, or lie outside the largest cluster of their person's images."""
        term, prior = self._term, self._term.kind.prior
        of_members = self._neighbours.mislabelled(prior, term.labels)
        if not prior.decisive:
            return of_members
        # The test by neighbours misses several wrong images of one face, because they are near each other.
        is_clustered = self._suspects & trusted_mask(term.rows, term.labels, of_members) & (term.clarity >= MIN_CLARITY)
        outliers = _outside_largest_cluster(term, np.flatnonzero(is_clustered))
        outliers_of_members = self.duplicates[np.isin(self.duplicates.rows, outliers.rows)]
        return Trials.joined([of_members, outliers_of_members, outliers.without(self.duplicates)])


def _distances_to_first_image(term: Term) -> Floats:
    """Return the distance from each image to the first image of the same person."""
    _, firsts, people = np.unique(term.labels, return_index=True, return_inverse=True)
    first_of, distances = firsts[people], np.zeros(len(people))
    later = np.flatnonzero(first_of != np.arange(len(people)))
    for batch in batch_slices(len(later), _BATCH_IMAGES):
        images = later[batch]
        differences = unit_rows(term.take(images)) - unit_rows(term.take(first_of[images]))
        distances[images] = np.linalg.norm(differences, axis=1)
    return distances


def _find_neighbours(term: Term, images: Ints) -> Neighbours:
    """Compare some `images` with all of a term's, allowing for poor faces and for groups whose faces are alike."""
    labels, kind, probes, clear = term.labels, term.kind, term.take(images), term.clarity >= MIN_CLARITY
    squared, both_poor = 2 - 2 * term.cosines(probes), np.ix_(~clear[images], ~clear)
    squared[both_poor] = np.maximum(squared[both_poor], kind.prior.radius**2)  # poor faces resemble each other
    squared[np.arange(len(images)), images] = np.inf
    found = Neighbours.of(term.rows[images], labels[images], squared, labels)
    # Only a clear image, whose person has another clear image, can be said to differ from its own person.
    comparable = clear[images] & (np.bincount(labels, clear)[labels[images]] > 1)
    # Where a cohort's impostors come nearer than the prior predicts, a match must be nearer by the same factor.
    size = effective_size(labels)
    factors = kind.prior.at(RADIUS_RATE, size) / kind.radii(probes, RADIUS_RATE, size)
    others = replace(found.others, distances=found.others.distances * factors)
    return Neighbours(others, np.where(comparable, found.own, np.nan), found.median)


def _outside_largest_cluster(term: Term, candidates: Ints) -> Trials:
    """Cluster each person's `candidates` by single linkage. Return those outside the largest, with distances to it."""
    labels, to_largest = term.labels, np.zeros(len(term.labels))
    for label in np.unique(labels[candidates])[-_MAX_CLUSTERED_PEOPLE:]:
        images = candidates[labels[candidates] == label][-MAX_COMPARED_IMAGES:]
        if len(images) > 1:
            distances = term.kind.distances(term.take(images), term.take(images))
            clusters = _connected_components(distances <= term.kind.prior.apart_for_nearest_of(len(images) - 1))
            largest = clusters == np.bincount(clusters).argmax()  # the earliest cluster wins a tie
            to_largest[images] = np.where(largest, 0, distances[:, largest].min(axis=1))
    return Trials(term.rows, labels, np.full(len(labels), NOBODY), to_largest, to_largest)[to_largest > 0]


def outlier_mask(kind: DescriptorKind, offered: Floats, enrolled: Floats) -> Mask:
    """Mask those of a person's (n, n_features) `offered` images that show someone else. A poor image never counts.

    The images are clustered by single linkage. The person is every cluster that reaches an `enrolled` image or, if
    there is no such image, the one cluster that is largest and holds at least half of the images.
    """
    if len(offered) > MAX_COMPARED_IMAGES:
        return _outlier_mask_by_sample(kind, offered, enrolled)
    clear, known = kind.clarity(offered) >= MIN_CLARITY, enrolled[kind.clarity(enrolled) >= MIN_CLARITY]
    pictures = np.concatenate([offered[clear], known])
    count = len(pictures) - len(known)
    alike = kind.distances(offered[clear], pictures) <= kind.prior.apart_for_nearest_of(max(len(pictures) - 1, 1))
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
    """Find the person in a sample of the images, and test the rest against that sample, so that the work is linear."""
    parts = ceil(len(offered) / MAX_COMPARED_IMAGES)
    sample = offered[::parts]
    outliers = outlier_mask(kind, sample, enrolled)
    known = np.concatenate([enrolled, sample[~outliers]])
    if outliers.any() and (kind.clarity(known) < MIN_CLARITY).all():  # the sample agrees on no person
        return kind.clarity(offered) >= MIN_CLARITY
    return np.concatenate([outlier_mask(kind, part, known) for part in np.array_split(offered, parts)])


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
