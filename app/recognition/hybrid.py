"""The model of `hybrid` and `neural`: a kernel Fisher discriminant on an embedding, with score normalisation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints, unit_rows
from ..subspace.local_fisher import ORDINARY, LocalFisher, fit_local_fisher
from .calibration import (
    MOST_COMPARED,
    NOBODY,
    Findings,
    HeldOut,
    Neighbours,
    Threshold,
    Trials,
    calibrate,
    examine,
    trusted,
)
from .descriptors import ALTERED_VIEWS, CLEAR, DescriptorKind, Samples, Vectors, number_people, rank_within_person
from .embedding import FAMILY_OF_VIEW
from .priors import Cosines, effective_size, picture_weights, rarity_of
from .spaces import Measures, Space, Support, Term

KEPT = 512  # images
_DEVIATIONS = 4  # of a unit vector's numbers, that fit in a byte on each side of zero
_ROWS_AT_A_TIME = 512  # which stay in the processor's cache

_PEOPLE = 64
# The nearest other person may be the same face under another name, so the next two say how crowded a place is.
_NEIGHBOURS = slice(1, 3)
# Crowding, a cosine, is in units of the distance between people. Ordinary pictures vary by about the margin.
_MARGIN = 0.047
_MARGIN_OF_FEW = 0.1  # divided by the number of people, whose median is less sure when they are few
_SLOPE = 3.5
_MOST_STRETCH = 1.25  # a person's own clear picture still matches
# Between two faces of no clarity, strangers' squared distances are a third of the usual. That has faded by half
# clarity, which a usable picture of dark skin in a dim room may have.
_POOR_STRETCH, _POOR_CLARITY = 2.5, 0.5

_SHORTLIST = 24  # images
_SPARE_PEOPLE = 7  # on the shortlist, besides those who are asked for
_INDEXED_FROM = 30_000  # images. Scanning fewer takes under 1.5 ms
_MOST_INDEXED = 2  # probes. More of them share one scan

# The first to be enrolled, so that the sample changes only when one of them leaves. Each costs a dozen embeddings,
# and 300 named no more people.
SAMPLED_PEOPLE = 200
_PICTURES_EACH = 4  # besides the first. They show what the gallery's own cameras change
_HELD_OUT_IMAGES, _HELD_OUT_EACH = 1_000, 8
_FOLDS = 3
_ROUNDS = 2  # of calibration
_COUNTED_IMAGES = 500  # spread over the gallery, to tell how many members lie near each cohort

_RARE = 0.01  # of strangers
_PAIRS_AT_A_TIME = 1_000_000
_MOST_PEOPLE_SPLIT = 300  # the latest


# A rough first pass over a large gallery, on one byte for each number of an embedding.
#
# A scan is bound by the memory that it reads, and this reads a quarter as much. It only chooses which images are
# compared exactly. Its error is about 0.04 in cosine, while any image near enough to be named stands 0.2 above the last
# that it keeps.


@dataclass(frozen=True, eq=False)
class QuantisedIndex:
    codes: NDArray[np.uint8]

    @classmethod
    def of(cls, embeddings: Floats) -> "QuantisedIndex":
        codes = np.empty(embeddings.shape, np.uint8)
        for start in range(0, len(codes), _ROWS_AT_A_TIME):
            codes[start : start + _ROWS_AT_A_TIME] = _encoded(embeddings[start : start + _ROWS_AT_A_TIME])
        return cls(codes)

    def nearest(self, embedding: Floats) -> Ints:
        """The positions of the `KEPT` nearest, by the sum of absolute differences, which processors do fastest."""
        from ..imaging.opencv import cv2

        probe = _encoded(embedding[None])
        _, positions = cv2.batchDistance(probe, self.codes, cv2.CV_32S, normType=cv2.NORM_L1, K=KEPT)
        return positions[0].astype(np.intp)


def _encoded(embeddings: Floats) -> NDArray[np.uint8]:
    from ..imaging.opencv import cv2

    steps = 127 / _DEVIATIONS * np.sqrt(embeddings.shape[1] / (np.vecdot(embeddings, embeddings) + 1e-30))
    return cast(NDArray[np.uint8], cv2.add(embeddings * steps[:, None], 128.0, dtype=cv2.CV_8U))  # rounds and clips


# Cohort normalisation: hold an enrolled picture to a stricter match where strangers come near it too easily.
#
# The squared distance to each picture is multiplied by one factor, the largest that its crowding calls for:
#
# - Among people. The network's cohorts give the picture a radius, within which no group's strangers come more often
# than
#   the gallery's rate allows. Where that is less than the threshold, the factor makes it equal.
# - Among pictures. One that lies unusually near other members' altered views shows more of a lens, a hat or a blur than
#   of its person, and strangers who show the same come near it. A very dark or ruined picture resembles all others
#   of its kind.


class Crowding(NamedTuple):
    """Of some enrolled pictures."""

    least_factors: Floats  # by their views and clarity, on the model's scale
    squared_radii: Floats  # by the network's cohorts

    def factors(self, threshold: float) -> Floats:
        """For the squared distances to them."""
        return np.maximum(self.least_factors, threshold**2 / self.squared_radii)


@dataclass(frozen=True, eq=False)
class ViewCohort:
    """Some members' pictures and altered views, in the model's space."""

    points: Floats  # (people, views, d), of unit length
    people: Ints  # their labels
    usual: float = np.inf  # the median crowding of their own pictures

    @classmethod
    def of(cls, points: Floats, people: Ints) -> "ViewCohort":
        """Each person's first point is of their unaltered picture."""
        cohort = cls(points[:_PEOPLE], people[:_PEOPLE])
        if len(people) <= _NEIGHBOURS.stop:
            return cohort
        return replace(cohort, usual=float(np.median(cohort._crowding(cohort.points[:, 0], cohort.people))))

    def stretch(self, templates: Floats, labels: Ints) -> Floats:
        """The factor for the squared distance to each template."""
        if self.usual == np.inf:
            return np.ones(len(templates), np.float32)
        margin = _MARGIN + _MARGIN_OF_FEW / len(self.people)
        excess = (self._crowding(templates, labels) - self.usual) / max(1 - self.usual, 1e-6) - margin
        return np.clip(1 + _SLOPE * excess, 1, _MOST_STRETCH)

    def _crowding(self, templates: Floats, labels: Ints) -> Floats:
        people, views, dimension = self.points.shape
        cosines = (self.points.reshape(-1, dimension) @ templates.T).reshape(people, views, -1).max(axis=1)
        cosines[self.people[:, None] == labels] = -1
        return -np.sort(-cosines, axis=0)[_NEIGHBOURS].mean(axis=0)


def stretch_if_poor(clarity: Floats) -> Floats:
    return 1 + _POOR_STRETCH * np.maximum(1 - clarity / _POOR_CLARITY, 0) ** 3


def share_out(sample: Cosines, weights: Floats, rate: float) -> Floats:
    """For each cohort, how many deviations above its mean a match must lie, so that `rate` of its strangers get a name.

    A stranger can only be taken for the members who lie near their own cohort. So ten children among a thousand adults
    share the children's rate between ten, and are held no more strictly than ten children alone. `sample` has some of
    the gallery's pictures, and `weights` the effective size that each stands for.
    """
    size = float(weights.sum())
    strictest = rarity_of(rate / size)
    needed = (sample.means + sample.deviations * strictest).max(axis=1, keepdims=True)
    margins = (needed - sample.means) / sample.deviations
    rivals = weights @ np.exp((strictest**2 - margins**2) / 2)  # each one's chance of a match, as a share of the most
    return np.array([rarity_of(rate / count) for count in rivals.clip(max(weights.max(), 1), max(size, 1))], np.float32)


# The space of `hybrid` and `neural`: a kernel Fisher discriminant on a face network's embedding.
#
# No point is stored for each image, so a fit costs the same at any size. A search shortlists images by
# the embedding alone, and measures only those through the model. The distance to an image depends on no rival's.


@dataclass(frozen=True, eq=False)
class EmbeddingSpace(Space):
    """The support's first term has every image's embedding, and a second, if any, that of its mirror image."""

    labels: Ints
    fisher: LocalFisher
    views: ViewCohort
    scale: float = 1.0  # keeps the usual squared distance between people that of the embedding, whose prior then holds
    rarities: Floats | None = None  # for each of the network's cohorts, from `share_out`
    threshold: float = 0.0  # the distance that a picture's radius is stretched to

    @property
    def dimension(self) -> int:
        return self.fisher.axes.shape[2]

    @property
    def kind(self) -> DescriptorKind:
        return self.support.terms[0].kind

    def measure(self, probes: Vectors) -> Measures:
        squared = self.distances_to(probes[self.kind.channel], np.arange(len(self.labels)))
        return Measures(squared, squared)

    def search(self, probes: Vectors, excluded: NDArray[np.bool_] | None, people: int) -> Measures:
        embeddings = probes[self.kind.channel]
        listed = self._shortlists(embeddings, excluded, people + _SPARE_PEOPLE)
        columns = np.flatnonzero(listed.any(axis=0))
        squared = np.full(listed.shape, np.inf, np.float32)
        squared[:, columns] = np.where(listed[:, columns], self.distances_to(embeddings, columns), np.inf)
        return Measures(squared, squared)

    def distances_to(self, embeddings: Floats, columns: Ints) -> Floats:
        """(p, len(columns)), squared and normalised."""
        if len(new := columns[np.isnan(self._factors[columns])]):
            self._factors[new] = self.crowding(new).factors(self.threshold)
        return self.raw_distances(embeddings, columns) * self._factors[columns]

    def raw_distances(self, embeddings: Floats, columns: Ints) -> Floats:
        """(p, len(columns)), squared, along the axes of each probe's family."""
        fisher, probes, enrolled = self.fisher, unit_rows(embeddings), self._features(columns)
        features, families = fisher.features(probes), fisher.families(probes)
        squared = np.empty((len(probes), len(columns)), np.float32)
        for family in set(families.tolist()):
            points = fisher.points(features[families == family], family)
            squared[families == family] = 2 - 2 * points @ self._templates(enrolled, family).T
        return squared

    def crowding(self, columns: Ints) -> Crowding:
        stretch = self.views.stretch(self._templates(self._features(columns)), self.labels[columns])
        least = self.scale * np.maximum(stretch, stretch_if_poor(self.support.terms[0].clarity[columns]))
        if self.rarities is None:
            return Crowding(least, np.full(len(columns), np.inf))
        return Crowding(least, self.cohort_cosines(columns).squared_radii(self.rarities))

    def cohort_cosines(self, columns: Ints) -> Cosines:
        """Between these images and the network's cohorts, which it must have, in the model's space."""
        assert self.kind.cohorts
        means, spreads = self._cohort_points
        templates, embeddings = self._templates(self._features(columns)), self.support.terms[0].vectors[columns]
        deviations = np.array([np.linalg.norm(templates @ spread.T, axis=1) for spread in spreads]).T
        return Cosines(templates @ means.T, deviations, self.kind.cohorts.allowances(embeddings))

    def _features(self, columns: Ints) -> list[Floats]:
        return [self.fisher.features(unit_rows(term.vectors[columns])) for term in self.support.terms]

    def _templates(self, features: list[Floats], family: int = ORDINARY) -> Floats:
        return unit_rows(np.sum([self.fisher.points(own, family) for own in features], axis=0))

    @cached_property
    def _cohort_points(self) -> tuple[Floats, Floats]:
        """Each cohort's mean, and a factor of its covariance."""
        assert self.kind.cohorts
        fisher = self.fisher
        points = np.array([fisher.points(fisher.features(cohort), ORDINARY) for cohort in self.kind.cohorts.points])
        means = points.mean(axis=1)
        return means, (points - means[:, None]) / points.shape[1] ** 0.5

    @cached_property
    def _factors(self) -> Floats:
        """Each image's, worked out when a search first reaches it."""
        return np.full(len(self.labels), np.nan, np.float32)

    def _shortlists(self, embeddings: Floats, excluded: NDArray[np.bool_] | None, people: int) -> NDArray[np.bool_]:
        listed = np.zeros((len(embeddings), len(self.labels)), bool)
        for marks, (columns, nearness) in zip(listed, self._candidates(embeddings, excluded, people), strict=True):
            marks[columns[_shortlist(nearness, self.labels[columns], people)]] = True
        return listed

    def _candidates(
        self, embeddings: Floats, excluded: NDArray[np.bool_] | None, people: int
    ) -> list[tuple[Ints, Floats]]:
        """For each probe, the images that may be on its shortlist, and its cosines with them."""
        term = self.support.terms[0]
        if len(self.labels) >= _INDEXED_FROM and len(embeddings) <= _MOST_INDEXED and excluded is None:
            rough = [self._index.nearest(embedding) for embedding in embeddings]
            if all(len(set(self.labels[columns].tolist())) >= people for columns in rough):
                pairs = zip(rough, unit_rows(embeddings), strict=True)
                return [(columns, unit_rows(term.vectors[columns]) @ probe) for columns, probe in pairs]
        columns = np.arange(len(self.labels)) if excluded is None else np.flatnonzero(~excluded)
        if len(columns) <= _SHORTLIST:  # as when a claim is verified: all are listed, so nothing is scanned
            return [(columns, np.zeros(len(columns), np.float32))] * len(embeddings)
        return [(columns, row[columns]) for row in term.cosines(embeddings)]

    @cached_property
    def _index(self) -> QuantisedIndex:
        return QuantisedIndex.of(self.support.terms[0].vectors)


def _shortlist(nearness: Floats, labels: Ints, people: int) -> NDArray[np.bool_]:
    """The nearest images, and more of them until they show this many people."""
    size = max(_SHORTLIST, people)
    while size < len(labels):
        nearest: NDArray[np.bool_] = nearness >= np.partition(nearness, -size)[-size]
        if len(set(labels[nearest].tolist())) >= people:
            return nearest
        size *= 4
    return np.ones(len(labels), bool)


@dataclass(frozen=True, eq=False)
class FusedSpace(Space):
    """A face with an ear. Both say who it is, and the face alone must be near enough. The support has the ears."""

    face: EmbeddingSpace
    ear_weight: float

    @property
    def dimension(self) -> int:
        return self.face.dimension

    @property
    def terms(self) -> tuple[Term, ...]:
        return (*self.face.terms, *self.support.terms)

    def measure(self, probes: Vectors) -> Measures:
        return self.search(probes, None, 1)

    def search(self, probes: Vectors, excluded: NDArray[np.bool_] | None, people: int) -> Measures:
        (ears,) = self.support.terms
        by_face = self.face.search(probes, excluded, people).squared
        both = by_face + ears.squared_distances(probes[ears.kind.channel]) * (self.ear_weight / (1 - self.ear_weight))
        best = both.argmin(axis=1, keepdims=True)
        behind_best = both - np.take_along_axis(both, best, axis=1)
        squared = np.maximum(by_face, np.take_along_axis(by_face, best, axis=1) + behind_best)
        return Measures(squared, squared)


def sampled(labels: Ints) -> Ints:
    """The positions of the images whose views a fit needs: each sampled person's first."""
    return np.sort(np.unique(labels, return_index=True)[1])[:SAMPLED_PEOPLE]


@dataclass(frozen=True, eq=False)
class Training:
    """The sampled people's unit embeddings."""

    people: Ints  # (C,) labels
    views: Floats  # (C, V, D): the first picture, then any mirror image and altered views of it
    families: Ints  # (V,)
    pictures: Floats  # (n, D): their latest other pictures
    picture_labels: Ints
    size: int  # the number of people, before any were held out

    @classmethod
    def of(cls, samples: Samples, support: Support, labels: Ints) -> "Training":
        firsts, embeddings = sampled(labels), support.terms[0].vectors
        views = np.stack([term.vectors[firsts] for term in support.terms], axis=1)
        families = np.full(len(support.terms), ORDINARY)
        if ALTERED_VIEWS in samples.kinds and len(firsts) > 1:  # one person's would count for nothing
            altered = samples.fetch(ALTERED_VIEWS, support.rows[firsts]).reshape(len(firsts), len(FAMILY_OF_VIEW), -1)
            views, families = np.hstack([views, altered]), np.append(families, FAMILY_OF_VIEW)
        others = np.setdiff1d(np.flatnonzero(np.isin(labels, labels[firsts])), firsts)[::-1]
        others = others[rank_within_person(labels[others]) < _PICTURES_EACH]
        views = unit_rows(views.reshape(-1, views.shape[2])).reshape(views.shape)
        return cls(labels[firsts], views, families, unit_rows(embeddings[others]), labels[others], len(firsts))

    def without(self, people: Ints) -> "Training":
        """And with one set of axes for all views, which is what enrolled pictures get, at a third of the cost."""
        kept, pictured = ~np.isin(self.people, people), ~np.isin(self.picture_labels, people)
        pictures = self.pictures[pictured], self.picture_labels[pictured]
        return Training(
            self.people[kept], self.views[kept], np.full_like(self.families, ORDINARY), *pictures, self.size
        )

    def fisher(self, support: Support, regularisation: float) -> LocalFisher:
        people, views, dimension = self.views.shape
        flat = self.views.reshape(-1, dimension)
        return fit_local_fisher(
            np.concatenate([flat, self.pictures]),
            number_people(np.append(np.repeat(self.people, views), self.picture_labels)),
            np.append(np.tile(self.families, people), np.full(len(self.pictures), ORDINARY)),
            support.kernels[0],
            regularisation * support.terms[0].kind.prior.radius ** 2,  # networks spread faces differently
            self.size,
        )

    def fit(self, support: Support, labels: Ints, regularisation: float) -> EmbeddingSpace:
        fisher, (people, views, dimension) = self.fisher(support, regularisation), self.views.shape
        points = fisher.points(fisher.features(self.views.reshape(-1, dimension)), ORDINARY).reshape(people, views, -1)
        return EmbeddingSpace(support, labels, fisher, ViewCohort.of(points, self.people))


def held_out_positions(labels: Ints) -> Ints:
    """The latest people's images, as those are the most like what comes next."""
    latest = np.arange(len(labels))[::-1][: _HELD_OUT_IMAGES * _HELD_OUT_EACH * 4]
    latest = latest[rank_within_person(labels[latest]) < _HELD_OUT_EACH]
    return np.sort(latest[np.argsort(-labels[latest], kind="stable")[:_HELD_OUT_IMAGES]])


def fit_and_calibrate(
    samples: Samples, support: Support, findings: Findings, regularisation: float, rate: float
) -> tuple[EmbeddingSpace, HeldOut, Threshold]:
    """`findings` are about the images at `held_out_positions`."""
    labels = samples.labels[support.rows]
    training, tried = Training.of(samples, support, labels), held_out_positions(labels)
    space, part = training.fit(support, labels, regularisation), support.part(tried)
    squared = _held_out_distances(training, replace(space, support=part, labels=labels[tried]), regularisation)
    size = effective_size(np.bincount(labels))
    prior, scale = space.kind.prior.among(size), _scale(part, labels[tried], squared)

    rarities, usual = None, prior.at(rate)
    if space.kind.cohorts:
        counted = np.arange(len(labels))[:: 1 + len(labels) // _COUNTED_IMAGES]
        cosines, weights = space.cohort_cosines(counted), picture_weights(labels)[counted]
        rarities = share_out(cosines, weights * size / weights.sum(), rate)
        radii = np.sqrt(scale * cosines.squared_radii(rarities))
        if len(uncrowded := radii[radii > usual]):
            usual = float(np.median(uncrowded))
    space = replace(space, scale=scale, rarities=rarities)

    # The factors depend on the threshold. Starting from an uncrowded picture's radius keeps crowded ones from
    # tightening it for everyone. No threshold, however loose, lets a picture match beyond its own radius.
    crowding, distance = space.crowding(tried), usual
    for _ in range(_ROUNDS):
        held_out = trials_among(part.rows, labels[tried], squared * crowding.factors(min(distance, usual)), findings)
        threshold = calibrate(held_out, rate, size, prior)
        distance = threshold.distance
    return replace(space, threshold=distance), held_out, threshold


def _held_out_distances(training: Training, space: EmbeddingSpace, regularisation: float) -> Floats:
    """From each of the space's images to all, squared and raw, through a model that was fitted without its person."""
    labels, embeddings = space.labels, space.support.terms[0].vectors
    squared, folds = np.empty((len(labels), len(labels)), np.float32), number_people(labels) % _FOLDS
    for fold in np.unique(folds):
        rest = training.without(labels[folds == fold])
        fisher = (rest if len(rest.people) else training).fisher(space.support, regularisation)
        refitted = replace(space, fisher=fisher)
        squared[folds == fold] = refitted.raw_distances(embeddings[folds == fold], np.arange(len(labels)))
    return squared


def _scale(support: Support, labels: Ints, squared: Floats) -> float:
    """The factor that makes the median of these squared distances between people that of their embeddings."""
    term, different = support.terms[0], labels[:, None] != labels
    if not different.any():
        return 1.0
    # Where most of the names are one person's, what is usual between them is no distance between people.
    least = term.kind.prior.at(0.5) ** 2
    plain = _median(term.squared_distances(term.vectors), different)
    return max(plain, least) / max(_median(squared, different), least)


def trials_among(rows: Ints, labels: Ints, squared: Floats, findings: Findings) -> HeldOut:
    """From the squared distances between some images. One that is listed as mislabelled is no trial of its person."""
    same, counts = labels[:, None] == labels, np.bincount(labels)
    strangers = Trials.of(rows, labels, np.where(same, np.inf, squared), labels)
    sound = ~np.isin(rows, findings.mislabelled.rows)
    members = Trials.of(rows, labels, np.where(np.eye(len(rows), dtype=bool), np.inf, squared), labels)
    members = members[sound & (np.bincount(labels, sound)[labels] > 1)]
    size = effective_size(counts) * (1 - 1 / np.count_nonzero(counts))
    return HeldOut(members, strangers[strangers.distances < np.inf], size, findings)


def _median(squared: Floats, where: NDArray[np.bool_]) -> float:
    step = 1 + len(squared) // 100
    return float(np.median(squared[::step][where[::step]]))


def survey(term: Term, labels: Ints, pairs: int) -> Findings:
    """Compare as many images with all the others as `pairs` allows: first the suspects, and then the latest."""
    spread = _distances_to_first(term, labels)
    suspects = np.isin(labels, labels[spread > term.kind.prior.radius])
    order = np.concatenate([np.flatnonzero(suspects)[::-1], np.flatnonzero(~suspects)[::-1]])
    positions = np.sort(order[: max(pairs // len(labels), 1)])
    parts = np.array_split(positions, 1 + len(positions) * len(labels) // _PAIRS_AT_A_TIME)
    neighbours = Neighbours.joined([_neighbours(term, labels, part) for part in parts if len(part)])
    findings = examine(neighbours, term.kind.prior, np.bincount(labels))
    if not term.kind.prior.decisive:
        return findings
    remaining = np.flatnonzero(suspects & trusted(term.rows, labels, findings))
    return replace(
        findings,
        mislabelled=Trials.joined([findings.mislabelled, *_outsiders(term, labels, remaining, findings.duplicates)]),
    )


def _distances_to_first(term: Term, labels: Ints) -> Floats:
    """From each image to its person's first."""
    first = np.empty(labels.max() + 1, np.intp)
    first[labels[::-1]] = np.arange(len(labels))[::-1]
    later, distances = np.flatnonzero(first[labels] != np.arange(len(labels))), np.zeros(len(labels))
    for part in np.array_split(later, 1 + len(later) // 4_000):
        apart = unit_rows(term.vectors[part]) - unit_rows(term.vectors[first[labels[part]]])
        distances[part] = np.linalg.norm(apart, axis=1)
    return distances


def _neighbours(term: Term, labels: Ints, positions: Ints) -> Neighbours:
    probes, clear = term.vectors[positions], term.clarity >= CLEAR
    squared, poor = term.squared_distances(probes), np.ix_(~clear[positions], ~clear)
    squared[poor] = np.maximum(squared[poor], term.kind.prior.radius**2)  # poor faces resemble each other
    squared[np.arange(len(positions)), positions] = np.inf
    found = Neighbours.of(term.rows[positions], labels[positions], squared, labels)
    comparable = clear[positions] & (np.bincount(labels, clear)[labels[positions]] > 1)
    # Where strangers come nearer than the prior says, another member must come as much nearer to be the same face.
    size = effective_size(np.bincount(labels))
    stretch = term.kind.prior.at(_RARE, size) / term.kind.radii(probes, _RARE, size)
    others = replace(found.others, distances=found.others.distances * stretch)
    return replace(found, others=others, own=np.where(comparable, found.own, np.nan))


def _outsiders(term: Term, labels: Ints, suspects: Ints, duplicates: Trials) -> list[Trials]:
    """Clear pictures that are not linked to most of their person's. Several of them may vouch for each other."""
    suspects, distances = suspects[term.clarity[suspects] >= CLEAR], np.zeros(len(labels))
    for label in np.unique(labels[suspects])[-_MOST_PEOPLE_SPLIT:]:
        own = suspects[labels[suspects] == label][-MOST_COMPARED:]
        distances[own] = _distances_to_majority(term.kind, term.vectors[own])
    outsiders = Trials(term.rows, labels, np.full(len(labels), NOBODY), distances, distances)[distances > 0]
    return [duplicates[np.isin(duplicates.rows, outsiders.rows)], outsiders[~np.isin(outsiders.rows, duplicates.rows)]]


def _distances_to_majority(kind: DescriptorKind, pictures: Floats) -> Floats:
    """Zero within the largest group that is linked by near pictures. Of equal ones, that is the earliest."""
    if len(pictures) < 2:
        return np.zeros(len(pictures))
    distances = kind.distances(pictures, pictures)
    alike, groups = distances <= kind.prior.apart_from(len(pictures) - 1), np.arange(len(pictures))
    while not np.array_equal(groups, joined := np.where(alike, groups, len(groups)).min(axis=1)):
        groups = joined
    majority = groups == np.bincount(groups).argmax()
    return np.where(majority, 0, distances[:, majority].min(axis=1))
