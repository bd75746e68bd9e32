"""Fit and calibrate an `EmbeddingSpace`, each on a bounded part of the gallery."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints, unit_rows
from ...features.kinds import ALTERED_VIEWS
from ...features.priors import effective_size, picture_weights
from ...features.views import FAMILY_OF_VIEW
from ...subspace.local_fisher import ORDINARY, LocalFisher, fit_local_fisher
from ..calibration.held_out import Findings, HeldOut, Trials
from ..calibration.threshold import Threshold, calibrate
from ..samples import Samples, number_people, rank_within_person
from .cohort import ViewCohort, share_out
from .embedding import EmbeddingSpace
from .support import Support

# The first to be enrolled, so that the sample changes only when one of them leaves. Each costs a dozen embeddings,
# and 300 named no more people.
SAMPLED_PEOPLE = 200
_PICTURES_EACH = 4  # besides the first. They show what the gallery's own cameras change
_HELD_OUT_IMAGES, _HELD_OUT_EACH = 1_000, 8
_FOLDS = 3
_ROUNDS = 2  # of calibration
_COUNTED_IMAGES = 500  # spread over the gallery, to tell how many members lie near each cohort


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
