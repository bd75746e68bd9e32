"""The recipes `hybrid` and `neural`: a kernel Fisher discriminant on a face embedding, with score normalisation.

The discriminant is fitted on a sample of the people and stores no point for each image, so a fit costs about the same
at any gallery size. A search shortlists images by their embeddings, and projects only the shortlist.

Score normalisation demands a closer match from an enrolled image that attracts impostors. The squared distance to
each image is multiplied by the largest of three factors:

1. Demographic. The network's cohorts give the image a radius, within which no group's impostors come more often than
   the false match rate allows. If that radius is below the threshold, the factor stretches it to the threshold.
2. Conditions. An image that lies unusually near other members' altered views shows more of a lens, a hat or a blur
   than of its person, so it attracts impostors in the same conditions.
3. Quality. A very dark or blurred face resembles every other such face.

Before each fit, `survey_labels` looks for mislabelled images and duplicate people, which would distort the model.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from ..arrays import Floats, Ints, Mask, batch_slices, number_people, rank_within_person, unit_rows
from ..subspace.local_fisher import ORDINARY, LocalFisher, fit_local_fisher
from . import calibration
from .calibration import NOBODY, HeldOut, LabelErrors, Neighbours, Threshold, Trials
from .descriptors import ALTERED_VIEWS, EAR, EMBEDDING, FACE, MIN_CLARITY, MIRROR, Channel, Modalities, Samples, Vectors
from .embedding import FAMILY_OF_VIEW
from .kfda import KfdaRecipe
from .priors import Cohorts, Cosines, effective_size, picture_weights
from .recipes import REGULARISATIONS, Grid, Recipe, Regularisation, Width
from .spaces import Matcher, Space, Term

# The model trains on the first people to be enrolled, so the sample changes only when one of them leaves. Each person
# costs a dozen embeddings, and a sample of 300 named no more members.
SAMPLED_PEOPLE = 200
_EXTRA_IMAGES_PER_PERSON = 4  # besides the first. They show the variation of the gallery's own cameras

# Calibration compares every pair of held-out images, so these bound its cost.
_HELD_OUT_IMAGES, _HELD_OUT_IMAGES_PER_PERSON = 1_000, 8
_HELD_OUT_SOURCE_IMAGES = 32_000  # the latest images, among which those are chosen. Ranking them all would be slow
_FOLDS = 3  # each costs one more fit
_CALIBRATION_ROUNDS = 2  # the factors and the threshold depend on each other
_COHORT_SAMPLE_IMAGES = 500  # spread over the gallery, to count the members near each cohort

# The factor for conditions rises with an image's affinity: its cosine with other members' altered views. Margins are
# in units of the usual distance between people.
_AFFINITY_PEOPLE = 64  # bounds the stored model's size and the cost of a factor
_AFFINITY_RANKS = slice(1, 3)  # skips the nearest person, who may be the same face under another name
_AFFINITY_MARGIN = 0.047  # ordinary images vary by about this much
_SMALL_GALLERY_MARGIN = 0.1  # divided by the number of people, because the median of a few is uncertain
_AFFINITY_SLOPE = 3.5  # the factor's rise for each unit of affinity beyond the margin
_MAX_CONDITIONS_FACTOR = 1.25  # low enough that a clear picture of the same person still matches

# Between two faces of zero clarity, impostors' squared distances are a third of the usual. The effect has faded by a
# clarity of 0.5, which a usable picture of dark skin in a dim room may have.
_POOR_QUALITY_GAIN, _POOR_CLARITY = 2.5, 0.5
_POOR_QUALITY_POWER = 3  # keeps the factor near 1 for a face that is only a little below that clarity

# A shortlist is longer than the answer, because the discriminant reorders it.
_SHORTLIST_IMAGES, _SHORTLIST_EXTRA_PEOPLE = 24, 7

_SURVEYED_PAIRS = 1_000_000  # compared for label errors at each fit: every pair of 1,000 images, in about 15 ms
_MAX_CLEANING_ROUNDS = 2  # if two people's images were swapped, the first round finds only one side
_REFERENCE_RATE = 0.01  # the false match rate at which an image's radius is compared with the prior's
_BATCH_PAIRS, _BATCH_IMAGES = 1_000_000, 4_000  # 4 MB of distances, and 2 MB of embeddings


class NeuralRecipe(Recipe):
    """The same model as hybrid's, fitted on the enrolled pictures' plain embeddings alone."""

    title: ClassVar[str] = "kernel Fisher discriminant on the embedding"

    recipe: Literal["neural"]
    descriptor: Literal["neural"] = Field("neural", description="Always the face network.")
    width: Width = 2.0
    regularisation: Regularisation = 0.005
    exact_limit: int = Field(3_000, ge=50, le=6_000, description="As in kfda, for the model of ears alone.")
    dimension: int = Field(256, ge=8, le=384, description="As in kfda, for the model of ears alone.")

    def fit(self, samples: Samples, modalities: Modalities, earlier: Matcher | None = None) -> Matcher:
        if "face" not in modalities:
            return self._ear_recipe().fit(samples, modalities, earlier)
        all_rows = samples.rows_of(modalities)
        plain, mislabelled = self._without_mislabelled(samples, all_rows)
        rows, labels = plain.rows, plain.labels
        face, held_out, threshold = _EmbeddingFit(self, samples, plain).calibrated(mislabelled)
        space: Space = face
        if "ear" in modalities:
            ears = self.plain_space(samples, samples.vectors(EAR, rows), rows)
            space = FusedSpace(ears.terms, face, self.ear_weight)
        return Matcher("bounded", self._method_for(labels), rows, labels, len(all_rows), space, held_out, threshold)

    def extend(self, matcher: Matcher, samples: Samples, modalities: Modalities) -> Matcher | None:
        return None if "face" in modalities else self._ear_recipe().extend(matcher, samples, modalities)

    def member_trials(self, samples: Samples, modalities: Modalities) -> Trials:
        return super().member_trials(samples, FACE)

    def grid(self, images: int, people: int) -> Grid:
        return super().grid(images, people) | REGULARISATIONS

    def _ear_recipe(self) -> KfdaRecipe:
        """A face network is of no use for an ear, so `kfda` matches ears that come without a face."""
        return KfdaRecipe(recipe="kfda", **self.model_dump(exclude={"recipe", "descriptor"}))

    def _without_mislabelled(self, samples: Samples, rows: Ints) -> tuple[Space, Trials]:
        """Return the faces, without the images that show another member, and every image that seems mislabelled."""
        plain, left_out = self.plain_space(samples, samples.vectors(FACE, rows), rows), list[Trials]()
        while True:
            errors = survey_labels(plain.terms[0], _SURVEYED_PAIRS)
            kept = errors.trusted(plain.rows, plain.labels)
            if kept.all() or len(left_out) == _MAX_CLEANING_ROUNDS:
                return plain, Trials.joined([*left_out, errors.mislabelled])
            left_out.append(errors.mislabelled[np.isin(errors.mislabelled.rows, plain.rows[~kept])])
            plain = plain.subset(kept)


class HybridRecipe(NeuralRecipe):
    """The default, for ordinary photos: kernel Fisher on a face network, fitted on altered views of the faces."""

    title: ClassVar[str] = "kernel Fisher discriminant on the embedding, fitted on altered views"

    recipe: Literal["hybrid"]  # type: ignore[assignment]

    @property
    def face_channels(self) -> list[Channel]:
        return [EMBEDDING, MIRROR, ALTERED_VIEWS]


@dataclass(frozen=True, eq=False)
class EmbeddingSpace(Space):
    """The fitted discriminant and its score normalisation. The distance to one image depends on no other image.

    The first term holds every image's embedding. A second term, if any, holds the mirror images' embeddings.
    `columns` always index these images.
    """

    fisher: LocalFisher
    views: Floats  # (n_people, n_views, n_axes) the points of some members: an image, and then its altered views
    view_labels: Ints  # (n_people,)
    scale: float = 1.0  # restores the embedding's median squared impostor distance, so that its prior still applies
    z_scores: Floats | None = None  # (n_cohorts,), from `Cosines.z_scores`
    threshold: float = 0.0  # the distance to which a smaller radius is stretched

    @property
    def dimension(self) -> int:
        return self.fisher.axes.shape[2]

    def search(self, probes: Vectors, allowed: Mask | None, people: int) -> tuple[Floats, Floats]:
        listed = self._shortlists(probes[EMBEDDING], allowed, people + _SHORTLIST_EXTRA_PEOPLE)
        columns = np.flatnonzero(listed.any(axis=0))
        normalised = self.raw_distances(probes[EMBEDDING], columns) * self._factors(columns)
        squared = np.full(listed.shape, np.inf, np.float32)
        squared[:, columns] = np.where(listed[:, columns], normalised, np.inf)
        return squared, squared

    def raw_distances(self, embeddings: Floats, columns: Ints) -> Floats:
        """Return (n_probes, n_columns) squared distances before normalisation, on the axes of each probe's family."""
        fisher, probes, enrolled = self.fisher, unit_rows(embeddings), self._features(columns)
        features, families = fisher.features(probes), fisher.families(probes)
        squared = np.empty((len(probes), len(columns)), np.float32)
        for family in set(families.tolist()):
            points = fisher.points(features[families == family], family)
            squared[families == family] = 2 - 2 * points @ self._templates(enrolled, family).T
        return squared

    def image_factors(self, columns: Ints) -> Floats:
        """Return, for each of these images, the larger of its factors for conditions and for quality."""
        shortfall = np.maximum(1 - self.terms[0].clarity[columns] / _POOR_CLARITY, 0)
        for_quality = 1 + _POOR_QUALITY_GAIN * shortfall**_POOR_QUALITY_POWER
        if len(self.view_labels) <= _AFFINITY_RANKS.stop:  # too few people to tell what affinity is usual
            return for_quality
        affinity = self._affinity(self._templates(self._features(columns)), self.labels[columns])
        margin = _AFFINITY_MARGIN + _SMALL_GALLERY_MARGIN / len(self.view_labels)
        excess = (affinity - self._median_affinity) / max(1 - self._median_affinity, 1e-6) - margin
        return np.maximum(for_quality, np.clip(1 + _AFFINITY_SLOPE * excess, 1, _MAX_CONDITIONS_FACTOR))

    def cohort_cosines(self, columns: Ints) -> Cosines:
        """Predict the cosines between these images and each cohort's impostors, in the model's space."""
        embeddings = self.terms[0]
        assert embeddings.kind.cohorts
        allowances = embeddings.kind.cohorts.allowances(embeddings.vectors[columns])
        return self._cohorts.cosines(self._templates(self._features(columns)), allowances)

    def _factors(self, columns: Ints) -> Floats:
        """Return the factors that normalise the squared distances to these images. Each is computed only once."""
        if len(new := columns[np.isnan(self._cached_factors[columns])]):
            factors = self.scale * self.image_factors(new)
            if self.z_scores is not None:
                factors = np.maximum(factors, self.threshold**2 / self.cohort_cosines(new).squared_radii(self.z_scores))
            self._cached_factors[new] = factors
        return self._cached_factors[columns]

    def _features(self, columns: Ints) -> Floats:
        """Return the features of these images, followed by those of any mirror images."""
        return self.fisher.features(unit_rows(np.concatenate([term.vectors[columns] for term in self.terms])))

    def _templates(self, features: Floats, family: int = ORDINARY) -> Floats:
        """Average each image's point with its mirror image's."""
        points = self.fisher.points(features, family)
        return unit_rows(points.reshape(len(self.terms), -1, self.dimension).sum(axis=0))

    def _affinity(self, templates: Floats, labels: Ints) -> Floats:
        cosines = self.views.reshape(-1, self.dimension) @ templates.T
        by_person = cosines.reshape(len(self.views), -1, len(templates)).max(axis=1)
        by_person[self.view_labels[:, None] == labels] = -1
        return -np.sort(-by_person, axis=0)[_AFFINITY_RANKS].mean(axis=0)

    def _shortlists(self, embeddings: Floats, allowed: Mask | None, people: int) -> Mask:
        """Return an (n_probes, n_images) mask of the images that are worth projecting."""
        columns = slice(None) if allowed is None else allowed
        labels, listed = self.labels[columns], np.zeros((len(embeddings), len(self.labels)), bool)
        if len(labels) <= _SHORTLIST_IMAGES:  # as in verification, which then needs no scan
            listed[:, columns] = True
            return listed
        for mask, cosines in zip(listed, self.terms[0].cosines(embeddings), strict=True):
            mask[columns] = _shortlist(cosines[columns], labels, people)
        return listed

    @cached_property
    def _median_affinity(self) -> float:
        return float(np.median(self._affinity(self.views[:, 0], self.view_labels)))

    @cached_property
    def _cohorts(self) -> Cohorts:
        assert self.terms[0].kind.cohorts
        return self.terms[0].kind.cohorts.projected(lambda faces: _ordinary_points(self.fisher, faces))

    @cached_property
    def _cached_factors(self) -> Floats:
        return np.full(len(self.labels), np.nan, np.float32)


def _ordinary_points(fisher: LocalFisher, faces: Floats) -> Floats:
    """Project (..., n_features) unit embeddings on the axes that enrolled images use."""
    points = fisher.points(fisher.features(faces.reshape(-1, faces.shape[-1])), ORDINARY)
    return points.reshape(*faces.shape[:-1], -1)


def _shortlist(cosines: Floats, labels: Ints, people: int) -> Mask:
    """Mask the nearest images, taking more until they cover this many people."""
    size = max(_SHORTLIST_IMAGES, people)
    while size < len(labels):
        nearest: Mask = cosines >= np.partition(cosines, -size)[-size]
        if len(set(labels[nearest].tolist())) >= people:
            return nearest
        size *= 4  # each round passes over the whole gallery, so rounds should be few
    return np.ones(len(labels), bool)


@dataclass(frozen=True, eq=False)
class FusedSpace(Space):
    """Score-level fusion of a face and an ear. The one term holds the ears.

    The two together rank the candidates, but the best candidate's face alone must be within the threshold.
    """

    face: EmbeddingSpace
    ear_weight: float

    @property
    def dimension(self) -> int:
        return self.face.dimension

    def search(self, probes: Vectors, allowed: Mask | None, people: int) -> tuple[Floats, Floats]:
        by_face, _ = self.face.search(probes, allowed, people)
        by_ear, _ = super().search(probes, allowed, people)
        fused = by_face + by_ear * (self.ear_weight / (1 - self.ear_weight))
        best = fused.argmin(axis=1, keepdims=True)
        behind_best = fused - np.take_along_axis(fused, best, axis=1)
        squared = np.maximum(by_face, np.take_along_axis(by_face, best, axis=1) + behind_best)
        return squared, squared


def sampled_first_images(labels: Ints) -> Ints:
    """Return the index of each sampled person's first image. Only these images need altered views."""
    _, first_images = np.unique(labels, return_index=True)
    return np.sort(first_images)[:SAMPLED_PEOPLE]


class _EmbeddingFit:
    """Fits and calibrates the model. The training set is gathered once, and reused by every held-out fold."""

    def __init__(self, recipe: NeuralRecipe, samples: Samples, plain: Space) -> None:
        self._recipe, self._plain = recipe, plain
        labels, firsts = plain.labels, sampled_first_images(plain.labels)
        # Each sampled person's first image, then its mirror image and its altered views, if the recipe has them.
        views = np.stack([term.vectors[firsts] for term in plain.terms], axis=1)
        families = np.full(len(plain.terms), ORDINARY)
        if ALTERED_VIEWS in samples.kinds and len(firsts) > 1:  # with one person there is nothing to discriminate
            altered = samples.fetch(ALTERED_VIEWS, plain.rows[firsts]).reshape(len(firsts), len(FAMILY_OF_VIEW), -1)
            views, families = np.hstack([views, altered]), np.append(families, FAMILY_OF_VIEW)
        self._views, self._people = unit_rows(views), labels[firsts]

        # The same people's latest other images.
        extra = np.setdiff1d(np.flatnonzero(np.isin(labels, self._people)), firsts)[::-1]
        extra = extra[rank_within_person(labels[extra]) < _EXTRA_IMAGES_PER_PERSON]
        self._vectors = np.concatenate([*self._views, unit_rows(plain.terms[0].vectors[extra])])
        self._labels = np.append(np.repeat(self._people, len(families)), labels[extra])
        self._families = np.append(np.tile(families, len(firsts)), np.full(len(extra), ORDINARY))

    def calibrated(self, mislabelled: Trials) -> tuple[EmbeddingSpace, HeldOut, Threshold]:
        """Fit the space, and choose its threshold from held-out trials among the latest people."""
        labels, kind, rate = self._plain.labels, self._plain.terms[0].kind, self._recipe.false_accept_rate
        fisher = self._fit(self._vectors, self._labels, self._families)
        views = _ordinary_points(fisher, self._views[:_AFFINITY_PEOPLE])
        space = EmbeddingSpace(self._plain.terms, fisher, views, self._people[:_AFFINITY_PEOPLE])

        columns = _held_out_columns(labels)
        held = replace(space, terms=space.subset(columns).terms)
        errors = replace(survey_labels(held.terms[0], len(columns) ** 2), mislabelled=mislabelled)
        squared, size = self._held_out_distances(held), effective_size(np.bincount(labels))
        prior, scale = kind.prior.among(size), _scale(held.terms[0], squared)

        z_scores, usual_radius = None, prior.at(rate)
        squared_radii = np.full(len(columns), np.inf, np.float32)  # without cohorts, no radius limits a match
        if kind.cohorts:
            counted = np.arange(0, len(labels), 1 + len(labels) // _COHORT_SAMPLE_IMAGES)
            cosines, weights = space.cohort_cosines(counted), picture_weights(labels)[counted]
            z_scores = cosines.z_scores(weights * size / weights.sum(), rate)
            radii = np.sqrt(scale * cosines.squared_radii(z_scores))
            if len(uncrowded := radii[radii > usual_radius]):
                usual_radius = float(np.median(uncrowded))
            squared_radii = space.cohort_cosines(columns).squared_radii(z_scores)

        # Start from an uncrowded image's radius, so that a crowded cohort does not tighten the threshold for everyone.
        # However loose the threshold ends up, the factors stop each image from matching beyond its own radius.
        distance, image_factors = usual_radius, scale * space.image_factors(columns)
        for _ in range(_CALIBRATION_ROUNDS):
            factors = np.maximum(image_factors, min(distance, usual_radius) ** 2 / squared_radii)
            held_out = HeldOut.among(held.rows, held.labels, squared * factors, errors)
            threshold = calibration.calibrate(held_out, rate, size, prior)
            distance = threshold.distance

        # A mislabelled image is no genuine trial, and neither is the image that it leaves without a partner.
        members = held_out.members[~np.isin(held_out.members.rows, mislabelled.rows)]
        held_out = replace(held_out, members=members[np.bincount(members.labels)[members.labels] > 1])
        return replace(space, scale=scale, z_scores=z_scores, threshold=distance), held_out, threshold

    def _held_out_distances(self, held: EmbeddingSpace) -> Floats:
        """Return the (n, n) raw squared distances between the images. No row's model has seen the row's person."""
        embeddings, columns = held.terms[0].vectors, np.arange(len(held.labels))
        squared, folds = np.empty((len(columns), len(columns)), np.float32), number_people(held.labels) % _FOLDS
        for fold in np.unique(folds):
            tried = folds == fold
            kept = ~np.isin(self._labels, held.labels[tried])
            # All views join the ordinary family, whose axes enrolled images use. That takes a third of the time.
            families = np.full(kept.sum(), ORDINARY)
            fisher = self._fit(self._vectors[kept], self._labels[kept], families) if kept.any() else held.fisher
            squared[tried] = replace(held, fisher=fisher).raw_distances(embeddings[tried], columns)
        return squared

    def _fit(self, vectors: Floats, labels: Ints, families: Ints) -> LocalFisher:
        embeddings = self._plain.terms[0]
        ridge = self._recipe.regularisation * embeddings.kind.prior.radius**2  # networks spread faces differently
        return fit_local_fisher(vectors, number_people(labels), families, embeddings.kernel, ridge, len(self._people))


def _held_out_columns(labels: Ints) -> Ints:
    """Choose the images for calibration: those of the latest people, which are most like the next probes."""
    latest = np.arange(len(labels))[::-1][:_HELD_OUT_SOURCE_IMAGES]
    latest = latest[rank_within_person(labels[latest]) < _HELD_OUT_IMAGES_PER_PERSON]
    return np.sort(latest[np.argsort(-labels[latest], kind="stable")[:_HELD_OUT_IMAGES]])


def _scale(term: Term, squared: Floats) -> float:
    """Return the factor that brings the median squared impostor distance back to that of the plain embeddings."""
    some = np.s_[:: 1 + len(squared) // 100]  # about 100 rows are enough for a median
    different = term.labels[some, None] != term.labels
    if not different.any():
        return 1.0
    # If most names belong to one face, the median is a genuine distance, so the prior's median is a floor.
    floor = term.kind.prior.at(0.5) ** 2
    plain = 2 - 2 * term.cosines(term.vectors[some])
    return max(float(np.median(plain[different])), floor) / max(float(np.median(squared[some][different])), floor)


def survey_labels(term: Term, pairs: int) -> LabelErrors:
    """Find mislabelled images and duplicate people by their embeddings, comparing at most `pairs` pairs of images.

    People whose own images disagree are checked first, and then the latest images.
    """
    labels, prior = term.labels, term.kind.prior
    suspects = np.isin(labels, labels[_distances_to_first_image(term) > prior.radius])
    order = np.concatenate([np.flatnonzero(suspects)[::-1], np.flatnonzero(~suspects)[::-1]])
    checked = np.sort(order[: max(pairs // len(labels), 1)])
    batches = np.array_split(checked, 1 + len(checked) * len(labels) // _BATCH_PAIRS)
    neighbours = Neighbours.joined([_neighbours(term, batch) for batch in batches if len(batch)])
    errors = calibration.find_label_errors(neighbours, prior, np.bincount(labels))
    if not prior.decisive:
        return errors
    clear_suspects = suspects & errors.trusted(term.rows, labels) & (term.clarity >= MIN_CLARITY)
    distances = calibration.outlier_distances(term.kind, term.vectors, labels, np.flatnonzero(clear_suspects))
    outliers = Trials(term.rows, labels, np.full(len(labels), NOBODY), distances, distances)[distances > 0]
    of_members = errors.duplicates[np.isin(errors.duplicates.rows, outliers.rows)]
    of_nobody = outliers[~np.isin(outliers.rows, errors.duplicates.rows)]
    return replace(errors, mislabelled=Trials.joined([errors.mislabelled, of_members, of_nobody]))


def _distances_to_first_image(term: Term) -> Floats:
    """Return the distance from each image to the first image of the same person."""
    _, firsts, people = np.unique(term.labels, return_index=True, return_inverse=True)
    first_of, distances = firsts[people], np.zeros(len(people))
    later = np.flatnonzero(first_of != np.arange(len(people)))
    for batch in batch_slices(len(later), _BATCH_IMAGES):
        images = later[batch]
        differences = unit_rows(term.vectors[images]) - unit_rows(term.vectors[first_of[images]])
        distances[images] = np.linalg.norm(differences, axis=1)
    return distances


def _neighbours(term: Term, indices: Ints) -> Neighbours:
    """Find the neighbours of these images among all the images, allowing for poor faces and crowded cohorts."""
    labels, kind, probes, clear = term.labels, term.kind, term.vectors[indices], term.clarity >= MIN_CLARITY
    squared, both_poor = 2 - 2 * term.cosines(probes), np.ix_(~clear[indices], ~clear)
    squared[both_poor] = np.maximum(squared[both_poor], kind.prior.radius**2)  # poor faces resemble each other
    squared[np.arange(len(indices)), indices] = np.inf
    found = Neighbours.of(term.rows[indices], labels[indices], squared, labels)
    comparable = clear[indices] & (np.bincount(labels, clear)[labels[indices]] > 1)
    # Where impostors come nearer than the prior predicts, a duplicate must come nearer by the same factor.
    size = effective_size(np.bincount(labels))
    factors = kind.prior.at(_REFERENCE_RATE, size) / kind.radii(probes, _REFERENCE_RATE, size)
    others = replace(found.others, distances=found.others.distances * factors)
    return replace(found, others=others, own=np.where(comparable, found.own, np.nan))
