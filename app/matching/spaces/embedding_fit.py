"""Fit and calibrate an `EmbeddingSpace`, each on a bounded part of the gallery."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints
from ...features.kinds import ALTERED_VIEWS
from ...features.priors import effective_size
from ...features.views import FAMILY_OF_VIEW
from ...subspace.axes import unit_rows
from ...subspace.local_fisher import ORDINARY, fit_local_fisher
from ..calibration.held_out import Findings, HeldOut, Trials
from ..samples import Samples, number_people, rank_within_person
from .cohort import Cohort
from .embedding import EmbeddingSpace
from .support import Support

# The first to be enrolled, so that the sample changes only when one of them leaves. Each costs a dozen embeddings,
# and 300 named no more people.
SAMPLED_PEOPLE = 200
_PICTURES_EACH = 4  # besides the first. They show what the gallery's own cameras change
_HELD_OUT_IMAGES, _HELD_OUT_EACH = 1_000, 8
_FOLDS = 3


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

    def fit(self, support: Support, labels: Ints, regularisation: float) -> EmbeddingSpace:
        people, views, dimension = self.views.shape
        flat = self.views.reshape(-1, dimension)
        fisher = fit_local_fisher(
            np.concatenate([flat, self.pictures]),
            number_people(np.append(np.repeat(self.people, views), self.picture_labels)),
            np.append(np.tile(self.families, people), np.full(len(self.pictures), ORDINARY)),
            support.kernels[0],
            regularisation * support.terms[0].kind.prior.radius ** 2,  # networks spread faces differently
            self.size,
        )
        points = fisher.points(fisher.features(flat), ORDINARY).reshape(people, views, -1)
        return EmbeddingSpace(support, labels, fisher, Cohort.of(points, self.people))


def held_out_positions(labels: Ints) -> Ints:
    """The latest people's images, as those are the most like what comes next."""
    latest = np.arange(len(labels))[::-1][: _HELD_OUT_IMAGES * _HELD_OUT_EACH * 4]
    latest = latest[rank_within_person(labels[latest]) < _HELD_OUT_EACH]
    return np.sort(latest[np.argsort(-labels[latest], kind="stable")[:_HELD_OUT_IMAGES]])


def hold_out(
    training: Training, support: Support, labels: Ints, regularisation: float, findings: Findings
) -> tuple[HeldOut, float]:
    """Match each of these images with the rest, through a model that was fitted without its person.

    Also returns the factor that gives that model's squared distances the embedding's scale, as the trials' have.
    """
    term, everyone = support.terms[0], np.arange(len(labels))
    squared = np.empty((len(labels), len(labels)), np.float32)
    folds = number_people(labels) % _FOLDS
    for fold in np.unique(folds):
        rest = training.without(labels[folds == fold])
        space = (rest if len(rest.people) else training).fit(support, labels, regularisation)
        squared[folds == fold] = space.distances_to(term.vectors[folds == fold], everyone)
    same = labels[:, None] == labels
    scale = 1.0
    if not same.all():
        # Where most of the names are one person's, what is usual between them is no distance between people.
        least = term.kind.prior.at(0.5) ** 2
        scale = max(_median(term.squared_distances(term.vectors), ~same), least) / max(_median(squared, ~same), least)
    return trials_among(support.rows, labels, scale * squared, findings), scale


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
