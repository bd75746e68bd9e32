"""The model of `hybrid` and `neural`: a kernel Fisher discriminant on a face embedding, with score normalisation.

The discriminant is fitted on a sample of the people and stores no point for each image, so a fit costs about the same
at any gallery size. A search shortlists images by their embeddings, and projects only the shortlist.

Score normalisation demands a closer match from an enrolled image that attracts impostors. The squared distance to
each image is multiplied by the largest of three factors:

1. Demographic. The network's cohorts give the image a radius, within which no group's impostors come more often than
   the false match rate allows. If that radius is below the threshold, the factor stretches it to the threshold.
2. Conditions. An image that lies unusually near other members' altered views shows more of a lens, a hat or a blur
   than of its person, so it attracts impostors in the same conditions.
3. Quality. A very dark or blurred face resembles every other such face.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints, unit_rows
from ..subspace.local_fisher import ORDINARY, LocalFisher, fit_local_fisher
from .calibration import (
    MAX_COMPARED_IMAGES,
    NOBODY,
    Findings,
    HeldOut,
    Neighbours,
    Threshold,
    Trials,
    calibrate,
    connected_components,
    find_label_errors,
    trusted_mask,
)
from .descriptors import ALTERED_VIEWS, MIN_CLARITY, DescriptorKind, Samples, Vectors, number_people, rank_within_person
from .embedding import FAMILY_OF_VIEW
from .priors import Cosines, effective_size, picture_weights, z_score_of
from .spaces import Measures, Space, Support, Term

# The model trains on the first people to be enrolled, so the sample changes only when one of them leaves. Each person
# costs a dozen embeddings, and a sample of 300 named no more members.
SAMPLED_PEOPLE = 200
_EXTRA_IMAGES_PER_PERSON = 4  # besides the first. They show the variation of the gallery's own cameras

# Calibration compares every pair of held-out images, so these bound its cost.
_HELD_OUT_IMAGES, _HELD_OUT_IMAGES_PER_PERSON = 1_000, 8
_FOLDS = 3  # each costs one more fit
_CALIBRATION_ROUNDS = 2  # the factors and the threshold depend on each other
_COHORT_SAMPLE_IMAGES = 500  # spread over the gallery, to count the members near each cohort

# An image's crowding is its cosine with other members' altered views. Margins are in units of the usual distance
# between people.
_VIEW_COHORT_PEOPLE = 64  # bounds the stored model's size and the cost of a factor
_CROWDING_RANKS = slice(1, 3)  # skips the nearest person, who may be the same face under another name
_CROWDING_MARGIN = 0.047  # ordinary images vary by about this much
_SMALL_GALLERY_MARGIN = 0.1  # divided by the number of people, because the median of a few is uncertain
_CROWDING_SLOPE = 3.5  # the factor's rise for each unit of crowding beyond the margin
_MAX_CROWDING_FACTOR = 1.25  # low enough that a clear picture of the same person still matches

# Between two faces of zero clarity, impostors' squared distances are a third of the usual. The effect has faded by a
# clarity of 0.5, which a usable picture of dark skin in a dim room may have.
_POOR_QUALITY_GAIN, _POOR_CLARITY = 2.5, 0.5

# A shortlist is longer than the answer, because the discriminant reorders it.
_SHORTLIST_IMAGES, _SHORTLIST_EXTRA_PEOPLE = 24, 7

_REFERENCE_RATE = 0.01  # the false match rate at which an image's radius is compared with the prior's
_BATCH_PAIRS = 1_000_000  # 4 MB of distances
_MAX_CLUSTERED_PEOPLE = 300  # bounds the time spent looking for two faces under one name


@dataclass(frozen=True, eq=False)
class ViewCohort:
    """The images and altered views of some members, in the model's space."""

    points: Floats  # (n_people, n_views, n_axes), of unit length. The first view is the unaltered image
    people: Ints  # (n_people,) labels
    median_crowding: float = np.inf  # of the unaltered images; infinite if there are too few people to tell

    @classmethod
    def of(cls, points: Floats, people: Ints) -> "ViewCohort":
        cohort = cls(points[:_VIEW_COHORT_PEOPLE], people[:_VIEW_COHORT_PEOPLE])
        if len(people) <= _CROWDING_RANKS.stop:
            return cohort
        return replace(cohort, median_crowding=float(np.median(cohort._crowding(cohort.points[:, 0], cohort.people))))

    def factors(self, templates: Floats, labels: Ints) -> Floats:
        """Return the (n,) factors for squared distances to (n, n_axes) templates."""
        if (median := self.median_crowding) == np.inf:
            return np.ones(len(templates), np.float32)
        margin = _CROWDING_MARGIN + _SMALL_GALLERY_MARGIN / len(self.people)
        excess = (self._crowding(templates, labels) - median) / max(1 - median, 1e-6) - margin
        return np.clip(1 + _CROWDING_SLOPE * excess, 1, _MAX_CROWDING_FACTOR)

    def _crowding(self, templates: Floats, labels: Ints) -> Floats:
        people, views, dimension = self.points.shape
        cosines = (self.points.reshape(-1, dimension) @ templates.T).reshape(people, views, -1).max(axis=1)
        cosines[self.people[:, None] == labels] = -1
        return -np.sort(-cosines, axis=0)[_CROWDING_RANKS].mean(axis=0)


@dataclass(frozen=True, eq=False)
class EmbeddingSpace(Space):
    """The fitted discriminant and its score normalisation. The distance to one image depends on no other image.

    The support's first term holds every image's embedding. A second term, if any, holds the mirror images' embeddings.
    `columns` always index these images.
    """

    labels: Ints  # (n_images,)
    fisher: LocalFisher
    views: ViewCohort
    scale: float = 1.0  # restores the embedding's median squared impostor distance, so that its prior still applies
    z_scores: Floats | None = None  # (n_cohorts,), from `_cohort_z_scores`
    threshold: float = 0.0  # the distance to which a smaller radius is stretched

    @property
    def dimension(self) -> int:
        return self.fisher.axes.shape[2]

    @property
    def kind(self) -> DescriptorKind:
        return self.support.terms[0].kind

    def measure(self, probes: Vectors) -> Measures:
        squared = self._normalised_distances(probes[self.kind.channel], np.arange(len(self.labels)))
        return Measures(squared, squared)

    def search(self, probes: Vectors, excluded: NDArray[np.bool_] | None, people: int) -> Measures:
        embeddings = probes[self.kind.channel]
        listed = self._shortlists(embeddings, excluded, people + _SHORTLIST_EXTRA_PEOPLE)
        columns = np.flatnonzero(listed.any(axis=0))
        squared = np.full(listed.shape, np.inf, np.float32)
        squared[:, columns] = np.where(listed[:, columns], self._normalised_distances(embeddings, columns), np.inf)
        return Measures(squared, squared)

    def raw_distances(self, embeddings: Floats, columns: Ints) -> Floats:
        """Return (n_probes, n_columns) squared distances before normalisation, on the axes of each probe's family."""
        fisher, probes, enrolled = self.fisher, unit_rows(embeddings), self._features(columns)
        features, families = fisher.features(probes), fisher.families(probes)
        squared = np.empty((len(probes), len(columns)), np.float32)
        for family in set(families.tolist()):
            points = fisher.points(features[families == family], family)
            squared[families == family] = 2 - 2 * points @ self._templates(enrolled, family).T
        return squared

    def factors(self, columns: Ints, threshold: float) -> Floats:
        """Return the (n_columns,) factors that normalise the squared distances to these images."""
        for_conditions = self.views.factors(self._templates(self._features(columns)), self.labels[columns])
        clarity = self.support.terms[0].clarity[columns]
        for_quality = 1 + _POOR_QUALITY_GAIN * np.maximum(1 - clarity / _POOR_CLARITY, 0) ** 3
        factors = self.scale * np.maximum(for_conditions, for_quality)
        if self.z_scores is None:
            return factors
        return np.maximum(factors, threshold**2 / self.cohort_cosines(columns).squared_radii(self.z_scores))

    def cohort_cosines(self, columns: Ints) -> Cosines:
        """Predict the cosines between these images and each cohort's impostors, in the model's space."""
        assert self.kind.cohorts
        means, spreads = self._cohort_moments
        templates, embeddings = self._templates(self._features(columns)), self.support.terms[0].vectors[columns]
        deviations = np.array([np.linalg.norm(templates @ spread.T, axis=1) for spread in spreads]).T
        return Cosines(templates @ means.T, deviations, self.kind.cohorts.allowances(embeddings))

    def _normalised_distances(self, embeddings: Floats, columns: Ints) -> Floats:
        if len(new := columns[np.isnan(self._cached_factors[columns])]):
            self._cached_factors[new] = self.factors(new, self.threshold)
        return self.raw_distances(embeddings, columns) * self._cached_factors[columns]

    def _features(self, columns: Ints) -> Floats:
        """Return the features of these images, followed by those of any mirror images."""
        return self.fisher.features(unit_rows(np.concatenate([term.vectors[columns] for term in self.support.terms])))

    def _templates(self, features: Floats, family: int = ORDINARY) -> Floats:
        """Average each image's point with its mirror image's."""
        points = self.fisher.points(features, family)
        return unit_rows(points.reshape(len(self.support.terms), -1, self.dimension).sum(axis=0))

    def _shortlists(self, embeddings: Floats, excluded: NDArray[np.bool_] | None, people: int) -> NDArray[np.bool_]:
        """Return an (n_probes, n_images) mask of the images that are worth projecting."""
        allowed = slice(None) if excluded is None else ~excluded
        labels, listed = self.labels[allowed], np.zeros((len(embeddings), len(self.labels)), bool)
        if len(labels) <= _SHORTLIST_IMAGES:  # as in verification, which then needs no scan
            listed[:, allowed] = True
            return listed
        for mask, cosines in zip(listed, self.support.terms[0].cosines(embeddings), strict=True):
            mask[allowed] = _shortlist(cosines[allowed], labels, people)
        return listed

    @cached_property
    def _cohort_moments(self) -> tuple[Floats, Floats]:
        """Each cohort's mean in the model's space, and a matrix S whose S'S is the cohort's covariance."""
        assert self.kind.cohorts
        fisher = self.fisher
        points = np.array([fisher.points(fisher.features(cohort), ORDINARY) for cohort in self.kind.cohorts.points])
        means = points.mean(axis=1)
        return means, (points - means[:, None]) / points.shape[1] ** 0.5

    @cached_property
    def _cached_factors(self) -> Floats:
        """An image's factor is NaN until a search first shortlists the image."""
        return np.full(len(self.labels), np.nan, np.float32)


def _shortlist(cosines: Floats, labels: Ints, people: int) -> NDArray[np.bool_]:
    """Mask the nearest images, taking more until they cover this many people."""
    size = max(_SHORTLIST_IMAGES, people)
    while size < len(labels):
        nearest: NDArray[np.bool_] = cosines >= np.partition(cosines, -size)[-size]
        if len(set(labels[nearest].tolist())) >= people:
            return nearest
        size *= 4
    return np.ones(len(labels), bool)


@dataclass(frozen=True, eq=False)
class FusedSpace(Space):
    """Score-level fusion of a face and an ear. The support holds the ears.

    The two together rank the candidates, but the best candidate's face alone must be within the threshold.
    """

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
        fused = by_face + ears.squared_distances(probes[ears.kind.channel]) * (self.ear_weight / (1 - self.ear_weight))
        best = fused.argmin(axis=1, keepdims=True)
        behind_best = fused - np.take_along_axis(fused, best, axis=1)
        squared = np.maximum(by_face, np.take_along_axis(by_face, best, axis=1) + behind_best)
        return Measures(squared, squared)


def sampled_first_images(labels: Ints) -> Ints:
    """Return the index of each sampled person's first image. Only these images need altered views."""
    return np.sort(np.unique(labels, return_index=True)[1])[:SAMPLED_PEOPLE]


def held_out_indices(labels: Ints) -> Ints:
    """Choose the images for calibration: those of the latest people, which are most like the next probes."""
    latest = np.arange(len(labels))[::-1][: _HELD_OUT_IMAGES * _HELD_OUT_IMAGES_PER_PERSON * 4]
    latest = latest[rank_within_person(labels[latest]) < _HELD_OUT_IMAGES_PER_PERSON]
    return np.sort(latest[np.argsort(-labels[latest], kind="stable")[:_HELD_OUT_IMAGES]])


@dataclass(frozen=True, eq=False)
class _TrainingSample:
    """The unit embeddings of the sampled people."""

    people: Ints  # (n_people,) labels
    views: Floats  # (n_people, n_views, n_features): the first image, then any mirror image and altered views of it
    families: Ints  # (n_views,)
    extra: Floats  # (n_extra, n_features): these people's latest other images
    extra_labels: Ints  # (n_extra,)
    size: int  # the number of people before any were held out

    @classmethod
    def of(cls, samples: Samples, support: Support, labels: Ints) -> "_TrainingSample":
        firsts, embeddings = sampled_first_images(labels), support.terms[0].vectors
        views = np.stack([term.vectors[firsts] for term in support.terms], axis=1)
        families = np.full(len(support.terms), ORDINARY)
        if ALTERED_VIEWS in samples.kinds and len(firsts) > 1:  # with one person there is nothing to discriminate
            altered = samples.fetch(ALTERED_VIEWS, support.rows[firsts]).reshape(len(firsts), len(FAMILY_OF_VIEW), -1)
            views, families = np.hstack([views, altered]), np.append(families, FAMILY_OF_VIEW)
        extra = np.setdiff1d(np.flatnonzero(np.isin(labels, labels[firsts])), firsts)[::-1]
        extra = extra[rank_within_person(labels[extra]) < _EXTRA_IMAGES_PER_PERSON]
        views = unit_rows(views.reshape(-1, views.shape[2])).reshape(views.shape)
        return cls(labels[firsts], views, families, unit_rows(embeddings[extra]), labels[extra], len(firsts))

    def without(self, people: Ints) -> "_TrainingSample":
        """Hold some people out. All views join the ordinary family, whose axes enrolled images use.

        Fitting that one family takes a third of the time.
        """
        kept, kept_extra = ~np.isin(self.people, people), ~np.isin(self.extra_labels, people)
        return replace(
            self,
            people=self.people[kept],
            views=self.views[kept],
            families=np.full_like(self.families, ORDINARY),
            extra=self.extra[kept_extra],
            extra_labels=self.extra_labels[kept_extra],
        )

    def fit_fisher(self, support: Support, regularisation: float) -> LocalFisher:
        people, views, dimension = self.views.shape
        return fit_local_fisher(
            np.concatenate([self.views.reshape(-1, dimension), self.extra]),
            number_people(np.append(np.repeat(self.people, views), self.extra_labels)),
            np.append(np.tile(self.families, people), np.full(len(self.extra), ORDINARY)),
            support.kernels[0],
            regularisation * support.terms[0].kind.prior.radius ** 2,  # networks spread faces differently
            self.size,
        )

    def fit_space(self, support: Support, labels: Ints, regularisation: float) -> EmbeddingSpace:
        fisher, (people, views, dimension) = self.fit_fisher(support, regularisation), self.views.shape
        points = fisher.points(fisher.features(self.views.reshape(-1, dimension)), ORDINARY).reshape(people, views, -1)
        return EmbeddingSpace(support, labels, fisher, ViewCohort.of(points, self.people))


def fit_and_calibrate(
    samples: Samples, support: Support, findings: Findings, regularisation: float, rate: float
) -> tuple[EmbeddingSpace, HeldOut, Threshold]:
    """Fit the space, and choose its threshold for a false match `rate`.

    `findings` are the label errors among the images at `held_out_indices`.
    """
    labels = samples.labels[support.rows]
    training, held = _TrainingSample.of(samples, support, labels), held_out_indices(labels)
    space, held_support = training.fit_space(support, labels, regularisation), support.subset(held)
    squared = _held_out_distances(training, replace(space, support=held_support, labels=labels[held]), regularisation)
    size = effective_size(np.bincount(labels))
    prior, scale = space.kind.prior.among(size), _scale(held_support, labels[held], squared)

    z_scores, usual_radius = None, prior.at(rate)
    if space.kind.cohorts:
        counted = np.arange(len(labels))[:: 1 + len(labels) // _COHORT_SAMPLE_IMAGES]
        cosines, weights = space.cohort_cosines(counted), picture_weights(labels)[counted]
        z_scores = _cohort_z_scores(cosines, weights * size / weights.sum(), rate)
        radii = np.sqrt(scale * cosines.squared_radii(z_scores))
        if len(uncrowded := radii[radii > usual_radius]):
            usual_radius = float(np.median(uncrowded))
    space = replace(space, scale=scale, z_scores=z_scores)

    # Start from an uncrowded image's radius, so that crowded images do not tighten the threshold for everyone.
    # However loose the threshold ends up, the factors stop each image from matching beyond its own radius.
    distance = usual_radius
    for _ in range(_CALIBRATION_ROUNDS):
        normalised = squared * space.factors(held, min(distance, usual_radius))
        held_out = trials_among(held_support.rows, labels[held], normalised, findings)
        threshold = calibrate(held_out, rate, size, prior)
        distance = threshold.distance
    return replace(space, threshold=distance), held_out, threshold


def trials_among(rows: Ints, labels: Ints, squared: Floats, findings: Findings) -> HeldOut:
    """Make genuine and impostor trials from (n, n) squared distances. A mislabelled image is no genuine trial."""
    same, counts = labels[:, None] == labels, np.bincount(labels)
    strangers = Trials.of(rows, labels, np.where(same, np.inf, squared), labels)
    well_labelled = ~np.isin(rows, findings.mislabelled.rows)
    members = Trials.of(rows, labels, np.where(np.eye(len(rows), dtype=bool), np.inf, squared), labels)
    members = members[well_labelled & (np.bincount(labels, well_labelled)[labels] > 1)]
    size = effective_size(counts) * (1 - 1 / np.count_nonzero(counts))
    return HeldOut(members, strangers[strangers.distances < np.inf], size, findings)


def _cohort_z_scores(sample: Cosines, weights: Floats, rate: float) -> Floats:
    """Return, for each cohort, the z-score that a match must reach for the cohort's false match rate to be `rate`.

    An impostor can only match the members who lie near their own cohort. So ten children among a thousand adults
    divide the children's rate by ten, just as ten children alone would.

    `sample` covers some of the gallery's images, and `weights` gives the effective size that each image stands for.
    """
    size = float(weights.sum())
    strictest = z_score_of(rate / size)
    needed = (sample.means + sample.deviations * strictest).max(axis=1, keepdims=True)
    margins = (needed - sample.means) / sample.deviations
    # Count each image by its chance of a false match in this cohort, relative to the cohort where that is highest.
    counts = weights @ np.exp((strictest**2 - margins**2) / 2)
    counts = counts.clip(max(weights.max(), 1), max(size, 1))
    return np.array([z_score_of(rate / count) for count in counts], np.float32)


def _held_out_distances(training: _TrainingSample, space: EmbeddingSpace, regularisation: float) -> Floats:
    """Return the (n, n) raw squared distances between the space's images. No row's model has seen the row's person."""
    labels, embeddings = space.labels, space.support.terms[0].vectors
    squared, folds = np.empty((len(labels), len(labels)), np.float32), number_people(labels) % _FOLDS
    for fold in np.unique(folds):
        rest = training.without(labels[folds == fold])
        fisher = (rest if len(rest.people) else training).fit_fisher(space.support, regularisation)
        refitted = replace(space, fisher=fisher)
        squared[folds == fold] = refitted.raw_distances(embeddings[folds == fold], np.arange(len(labels)))
    return squared


def _scale(support: Support, labels: Ints, squared: Floats) -> float:
    """Return the factor that brings the median squared impostor distance back to that of the plain embeddings."""
    term, different = support.terms[0], labels[:, None] != labels
    if not different.any():
        return 1.0
    # If most names belong to one face, the median is a genuine distance, so the prior's median is a floor.
    floor = term.kind.prior.at(0.5) ** 2
    plain = _sampled_median(term.squared_distances(term.vectors), different)
    return max(plain, floor) / max(_sampled_median(squared, different), floor)


def _sampled_median(squared: Floats, where: NDArray[np.bool_]) -> float:
    step = 1 + len(squared) // 100  # about 100 rows are enough for a median
    return float(np.median(squared[::step][where[::step]]))


def survey_labels(term: Term, labels: Ints, pairs: int) -> Findings:
    """Find mislabelled images and duplicate people by their embeddings, comparing at most `pairs` pairs of images.

    People whose own images disagree are checked first, and then the latest images.
    """
    spread = _distances_to_first_image(term, labels)
    suspects = np.isin(labels, labels[spread > term.kind.prior.radius])
    order = np.concatenate([np.flatnonzero(suspects)[::-1], np.flatnonzero(~suspects)[::-1]])
    checked = np.sort(order[: max(pairs // len(labels), 1)])
    batches = np.array_split(checked, 1 + len(checked) * len(labels) // _BATCH_PAIRS)
    neighbours = Neighbours.joined([_neighbours(term, labels, batch) for batch in batches if len(batch)])
    findings = find_label_errors(neighbours, term.kind.prior, np.bincount(labels))
    if not term.kind.prior.decisive:
        return findings
    remaining = np.flatnonzero(suspects & trusted_mask(term.rows, labels, findings))
    outliers = _outliers(term, labels, remaining, findings.duplicates)
    return replace(findings, mislabelled=Trials.joined([findings.mislabelled, *outliers]))


def _distances_to_first_image(term: Term, labels: Ints) -> Floats:
    """Return the distance from each image to the first image of the same person."""
    first = np.empty(labels.max() + 1, np.intp)
    first[labels[::-1]] = np.arange(len(labels))[::-1]
    later, distances = np.flatnonzero(first[labels] != np.arange(len(labels))), np.zeros(len(labels))
    for batch in np.array_split(later, 1 + len(later) // 4_000):
        differences = unit_rows(term.vectors[batch]) - unit_rows(term.vectors[first[labels[batch]]])
        distances[batch] = np.linalg.norm(differences, axis=1)
    return distances


def _neighbours(term: Term, labels: Ints, indices: Ints) -> Neighbours:
    probes, clear = term.vectors[indices], term.clarity >= MIN_CLARITY
    squared, both_poor = term.squared_distances(probes), np.ix_(~clear[indices], ~clear)
    squared[both_poor] = np.maximum(squared[both_poor], term.kind.prior.radius**2)  # poor faces resemble each other
    squared[np.arange(len(indices)), indices] = np.inf
    found = Neighbours.of(term.rows[indices], labels[indices], squared, labels)
    comparable = clear[indices] & (np.bincount(labels, clear)[labels[indices]] > 1)
    # Where impostors come nearer than the prior predicts, a duplicate must come nearer by the same factor.
    size = effective_size(np.bincount(labels))
    factors = term.kind.prior.at(_REFERENCE_RATE, size) / term.kind.radii(probes, _REFERENCE_RATE, size)
    others = replace(found.others, distances=found.others.distances * factors)
    return replace(found, others=others, own=np.where(comparable, found.own, np.nan))


def _outliers(term: Term, labels: Ints, suspects: Ints, duplicates: Trials) -> list[Trials]:
    """Find clear images outside their person's largest cluster: those that show another member, then the rest.

    A nearest-neighbour test misses several wrong images of one face, because they are near each other.
    """
    suspects, distances = suspects[term.clarity[suspects] >= MIN_CLARITY], np.zeros(len(labels))
    for label in np.unique(labels[suspects])[-_MAX_CLUSTERED_PEOPLE:]:
        images = suspects[labels[suspects] == label][-MAX_COMPARED_IMAGES:]
        distances[images] = _distances_to_largest_cluster(term.kind, term.vectors[images])
    outliers = Trials(term.rows, labels, np.full(len(labels), NOBODY), distances, distances)[distances > 0]
    return [duplicates[np.isin(duplicates.rows, outliers.rows)], outliers[~np.isin(outliers.rows, duplicates.rows)]]


def _distances_to_largest_cluster(kind: DescriptorKind, vectors: Floats) -> Floats:
    """Return each vector's distance to the largest single-linkage cluster. The earliest cluster wins a tie."""
    if len(vectors) < 2:
        return np.zeros(len(vectors))
    distances = kind.distances(vectors, vectors)
    clusters = connected_components(distances <= kind.prior.apart_from(len(vectors) - 1))
    largest = clusters == np.bincount(clusters).argmax()
    return np.where(largest, 0, distances[:, largest].min(axis=1))
