"""The recipes `hybrid` and `neural`: a kernel Fisher discriminant on a face embedding, with score normalisation.

A fit has three steps, and costs about the same at any gallery size:

1. Leave out the images that show another member (`label_errors.py`).
2. Fit the discriminant (`subspace/local_fisher.py`) on a sample of the people. One photo of a person has no
   within-class scatter, so `hybrid` adds altered views of the photo: blurred, masked and so on (`embedding.py`).
3. Choose the threshold from held-out trials among the latest people (`calibration.py`).

The model stores no point for each image. A search shortlists images by their embeddings, and projects only those.

Some enrolled images attract impostors, so score normalisation demands a closer match to them. The squared distance to
an image is multiplied by the largest of three factors:

- Cohorts. Each image has a radius: the distance within which no group's impostors come more often than the false
  match rate allows (`priors.py`). The factor is (threshold / radius)^2, so that no match lies beyond the radius.
- Conditions. An image that lies unusually near other members' altered views shows more of a lens, a hat or a blur
  than of its person, so it attracts impostors in the same conditions.
- Quality. A very dark or blurred face resembles every other such face.

The formulas are under "The default: hybrid" in docs/how-it-works.md.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from ..arrays import Floats, Ints, Mask, number_people, rank_within_person, unit_rows
from ..subspace.local_fisher import ORDINARY, LocalFisher, fit_local_fisher
from .calibration import HeldOut, Threshold, Trials, calibrate
from .descriptors import ALTERED_VIEWS, EAR, EMBEDDING, FACE, MIRROR, Channel, Modalities, Samples, Vectors
from .embedding import FAMILY_OF_VIEW
from .kfda import KfdaRecipe
from .label_errors import LabelSurvey, trusted_mask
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

# The factor for conditions rises with an image's affinity, which is its cosine with the altered views of the nearest
# other members. Margins are fractions of the gap between the median affinity and 1.
_AFFINITY_PEOPLE = 64  # whose views are stored. This bounds the model's size and the cost of a factor
_AFFINITY_RANKS = slice(1, 3)  # the second and third nearest people. The nearest may be the same face, enrolled twice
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
            mislabelled = LabelSurvey(plain.terms[0], _SURVEYED_PAIRS).mislabelled()
            trusted = trusted_mask(plain.rows, plain.labels, mislabelled)
            if trusted.all() or len(left_out) == _MAX_CLEANING_ROUNDS:
                return plain, Trials.joined([*left_out, mislabelled])
            left_out.append(mislabelled[np.isin(mislabelled.rows, plain.rows[~trusted])])
            plain = plain.subset(trusted)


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
    An argument called `images` holds indices into the terms' vectors.

    The discriminant has one set of axes for each family of degradations, such as blur or masks. It guesses a probe's
    family, and the probe and the enrolled images are then projected on that family's axes.
    """

    fisher: LocalFisher
    views: Floats  # (n_people, n_views, n_axes), for affinities. Each person's plain image precedes its altered views
    view_labels: Ints  # (n_people,)
    # Calibration sets the remaining fields.
    scale: float = 1.0  # restores the embedding's median squared impostor distance, so that its prior still applies
    z_scores: Floats | None = None  # (n_cohorts,), which determine the radii. None if the network has no cohorts
    threshold: float = 0.0

    @property
    def dimension(self) -> int:
        return self.fisher.axes.shape[2]

    def search(self, probes: Vectors, allowed: Mask | None, people: int) -> tuple[Floats, Floats]:
        shortlisted = self._shortlists(probes[EMBEDDING], allowed, people + _SHORTLIST_EXTRA_PEOPLE)
        images = np.flatnonzero(shortlisted.any(axis=0))
        normalised = self.raw_distances(probes[EMBEDDING], images) * self._factors(images)
        squared = np.full(shortlisted.shape, np.inf, np.float32)
        squared[:, images] = np.where(shortlisted[:, images], normalised, np.inf)
        return squared, squared

    def raw_distances(self, embeddings: Floats, images: Ints) -> Floats:
        """Return (n_probes, n_images) squared distances before normalisation, on the axes that suit each probe."""
        fisher, probes, enrolled = self.fisher, unit_rows(embeddings), self._features(images)
        features, families = fisher.features(probes), fisher.families(probes)
        squared = np.empty((len(probes), len(images)), np.float32)
        for family in set(families.tolist()):
            points = fisher.points(features[families == family], family)
            squared[families == family] = 2 - 2 * points @ self._templates(enrolled, family).T
        return squared

    def image_factors(self, images: Ints) -> Floats:
        """Return, for each of these images, the larger of its factors for conditions and for quality."""
        shortfall = np.maximum(1 - self.terms[0].clarity[images] / _POOR_CLARITY, 0)
        for_quality = 1 + _POOR_QUALITY_GAIN * shortfall**_POOR_QUALITY_POWER
        if len(self.view_labels) <= _AFFINITY_RANKS.stop:  # too few people to tell what affinity is usual
            return for_quality
        affinity = self._affinity(self._templates(self._features(images)), self.labels[images])
        margin = _AFFINITY_MARGIN + _SMALL_GALLERY_MARGIN / len(self.view_labels)
        excess = (affinity - self._median_affinity) / max(1 - self._median_affinity, 1e-6) - margin
        return np.maximum(for_quality, np.clip(1 + _AFFINITY_SLOPE * excess, 1, _MAX_CONDITIONS_FACTOR))

    def cohort_cosines(self, images: Ints) -> Cosines:
        """Predict the cosines between these images and each cohort's impostors, in the model's space."""
        embeddings = self.terms[0]
        assert embeddings.kind.cohorts
        allowances = embeddings.kind.cohorts.allowances(embeddings.take(images))
        return self._projected_cohorts.cosines(self._templates(self._features(images)), allowances)

    def _factors(self, images: Ints) -> Floats:
        """Return the factors that normalise the squared distances to these images. Each is computed only once."""
        if len(new := images[np.isnan(self._cached_factors[images])]):
            factors = self.scale * self.image_factors(new)
            if self.z_scores is not None:
                factors = np.maximum(factors, self.threshold**2 / self.cohort_cosines(new).squared_radii(self.z_scores))
            self._cached_factors[new] = factors
        return self._cached_factors[images]

    def _features(self, images: Ints) -> Floats:
        """Return the features of these images, followed by those of any mirror images."""
        return self.fisher.features(unit_rows(np.concatenate([term.take(images) for term in self.terms])))

    def _templates(self, features: Floats, family: int = ORDINARY) -> Floats:
        """Project `_features` on one family's axes, and average each image's point with its mirror image's."""
        points = self.fisher.points(features, family)
        return unit_rows(points.reshape(len(self.terms), -1, self.dimension).sum(axis=0))

    def _affinity(self, templates: Floats, labels: Ints) -> Floats:
        """Return each template's mean cosine with the closest view of each of its nearest other people."""
        cosines = self.views.reshape(-1, self.dimension) @ templates.T
        by_person = cosines.reshape(len(self.views), -1, len(templates)).max(axis=1)  # (n_people, n_templates)
        by_person[self.view_labels[:, None] == labels] = -1  # a person's own views do not count
        return -np.sort(-by_person, axis=0)[_AFFINITY_RANKS].mean(axis=0)

    def _shortlists(self, embeddings: Floats, allowed: Mask | None, people: int) -> Mask:
        """Return an (n_probes, n_images) mask of the images that are worth projecting."""
        searched = slice(None) if allowed is None else allowed
        labels, shortlisted = self.labels[searched], np.zeros((len(embeddings), len(self.labels)), bool)
        if len(labels) <= _SHORTLIST_IMAGES:  # as in verification, which then needs no scan
            shortlisted[:, searched] = True
            return shortlisted
        for mask, cosines in zip(shortlisted, self.terms[0].cosines(embeddings), strict=True):
            mask[searched] = _shortlist(cosines[searched], labels, people)
        return shortlisted

    @cached_property
    def _median_affinity(self) -> float:
        return float(np.median(self._affinity(self.views[:, 0], self.view_labels)))

    @cached_property
    def _projected_cohorts(self) -> Cohorts:
        assert self.terms[0].kind.cohorts
        return self.terms[0].kind.cohorts.projected(partial(_ordinary_points, self.fisher))

    @cached_property
    def _cached_factors(self) -> Floats:
        return np.full(len(self.labels), np.nan, np.float32)  # NaN until `_factors` fills an entry


def _ordinary_points(fisher: LocalFisher, faces: Floats) -> Floats:
    """Project (..., n_features) unit embeddings on the axes for ordinary, undegraded pictures."""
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
        # The best image gets its face's distance, and every other image trails by at least its fused gap.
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
        views = np.stack([term.take(firsts) for term in plain.terms], axis=1)
        families = np.full(len(plain.terms), ORDINARY)
        if ALTERED_VIEWS in samples.kinds and len(firsts) > 1:  # with one person there is nothing to discriminate
            altered = samples.fetch(ALTERED_VIEWS, plain.rows[firsts]).reshape(len(firsts), len(FAMILY_OF_VIEW), -1)
            views, families = np.hstack([views, altered]), np.append(families, FAMILY_OF_VIEW)
        self._views, self._people = unit_rows(views), labels[firsts]

        # The same people's latest other images.
        extra = np.setdiff1d(np.flatnonzero(np.isin(labels, self._people)), firsts)[::-1]
        extra = extra[rank_within_person(labels[extra]) < _EXTRA_IMAGES_PER_PERSON]
        self._vectors = np.concatenate([*self._views, unit_rows(plain.terms[0].take(extra))])
        self._labels = np.append(np.repeat(self._people, len(families)), labels[extra])
        self._families = np.append(np.tile(families, len(firsts)), np.full(len(extra), ORDINARY))

    def calibrated(self, mislabelled: Trials) -> tuple[EmbeddingSpace, HeldOut, Threshold]:
        """Fit the space, and choose its threshold from held-out trials among the latest people."""
        labels, kind, rate = self._plain.labels, self._plain.terms[0].kind, self._recipe.false_accept_rate
        fisher = self._fit(self._vectors, self._labels, self._families)
        views = _ordinary_points(fisher, self._views[:_AFFINITY_PEOPLE])
        space = EmbeddingSpace(self._plain.terms, fisher, views, self._people[:_AFFINITY_PEOPLE])

        # Measure the distances between the held-out images, before any normalisation.
        images = _held_out_images(labels)
        held = replace(space, terms=space.subset(images).terms)
        duplicates = LabelSurvey(held.terms[0], max_pairs=len(images) ** 2).duplicates
        squared, size = self._held_out_distances(held), effective_size(labels)
        prior, scale = kind.prior.scaled_to(size), _scale(held.terms[0], squared)

        # Find each image's radius, and the usual radius: the median among the images that no cohort limits more tightly
        # than the prior does. A group of alike faces, such as children, then does not tighten everyone's threshold.
        z_scores, usual_radius, squared_radii = None, prior.at(rate), np.full(len(images), np.inf, np.float32)
        if kind.cohorts:
            sample = np.arange(0, len(labels), 1 + len(labels) // _COHORT_SAMPLE_IMAGES)
            cosines, weights = space.cohort_cosines(sample), picture_weights(labels)[sample]
            z_scores = cosines.z_scores(weights * size / weights.sum(), rate)
            radii = np.sqrt(scale * cosines.squared_radii(z_scores))
            if len(wider := radii[radii > usual_radius]):
                usual_radius = float(np.median(wider))
            squared_radii = space.cohort_cosines(images).squared_radii(z_scores)

        # Normalise the distances and choose the threshold in turn, starting from the usual radius. However loose the
        # threshold ends up, the cohort factor stops each image from matching beyond its own radius.
        distance, image_factors = usual_radius, scale * space.image_factors(images)
        for _ in range(_CALIBRATION_ROUNDS):
            factors = np.maximum(image_factors, min(distance, usual_radius) ** 2 / squared_radii)
            held_out = HeldOut.of(held.rows, held.labels, squared * factors, mislabelled, duplicates)
            threshold = calibrate(held_out, rate, size, prior)
            distance = threshold.distance

        # A member trial needs two images of one person, not counting mislabelled images.
        members = held_out.members.without(mislabelled)
        held_out = replace(held_out, members=members[np.bincount(members.labels)[members.labels] > 1])
        return replace(space, scale=scale, z_scores=z_scores, threshold=distance), held_out, threshold

    def _held_out_distances(self, held: EmbeddingSpace) -> Floats:
        """Return the images' (n, n) raw squared distances. Each row comes from a fit without that row's person."""
        embeddings, images = held.terms[0].vectors, np.arange(len(held.labels))
        squared, folds = np.empty((len(images), len(images)), np.float32), number_people(held.labels) % _FOLDS
        for fold in np.unique(folds):
            in_fold = folds == fold
            kept = ~np.isin(self._labels, held.labels[in_fold])
            # Enrolled images need only the ordinary family's axes. Merging the families takes a third of the time.
            families = np.full(kept.sum(), ORDINARY)
            fisher = self._fit(self._vectors[kept], self._labels[kept], families) if kept.any() else held.fisher
            squared[in_fold] = replace(held, fisher=fisher).raw_distances(embeddings[in_fold], images)
        return squared

    def _fit(self, vectors: Floats, labels: Ints, families: Ints) -> LocalFisher:
        embeddings = self._plain.terms[0]
        ridge = self._recipe.regularisation * embeddings.kind.prior.radius**2  # networks spread faces differently
        return fit_local_fisher(vectors, number_people(labels), families, embeddings.kernel, ridge, len(self._people))


def _held_out_images(labels: Ints) -> Ints:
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
    plain = 2 - 2 * term.cosines(term.take(some))
    return max(float(np.median(plain[different])), floor) / max(float(np.median(squared[some][different])), floor)
