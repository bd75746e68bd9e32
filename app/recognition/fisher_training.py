"""Train the exact model of the `kfda` and `neural` recipes.

Fisher outputs say which of the enrolled people a face is most like, but with few people every face is like
one of them. So the model's space also keeps the descriptor itself, with a share that falls as people are
added. That part also tells a person's images apart, which the Fisher axes collapse to one point.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Floats, Ints
from ..subspace.axes import unit_rows
from ..subspace.kfda import BLOCK, FisherFit, training_outputs
from ..subspace.scatter import groups_by_size, person_means
from .held_out import HeldOut, Trials
from .matcher import Matcher
from .samples import Vectors, number_people
from .spaces import Measures, Space
from .support import Support
from .threshold import calibrate

_LARGEST_SHARE = 0.9
# The Fisher axes bring all of a look-alike's images close to one person, so the nearest strangers are nearer
# than the calibration's tail predicts. Aiming at this share of the rate leaves room for them.
_AIM = 0.5
_TRIALS_AT_A_TIME = 64


@dataclass(frozen=True, eq=False)
class Solver:
    """What lets the next fit add images in O(N^2). It stays in memory, and is never stored."""

    support: Support
    fit: FisherFit
    person_gaps: Floats  # (N, C): from each image to each person's nearest other image


@dataclass(frozen=True, eq=False)
class FisherSpace(Space):
    """A squared distance is `share` times that between unit Fisher outputs, plus the rest times the descriptor gap."""

    coefficients: Floats  # (N, C)
    people: Ints  # (N,) each image's column of them
    ridge: float
    solver: Solver | None = field(default=None, metadata={"stored": False})

    @cached_property
    def points(self) -> Floats:
        return unit_rows(training_outputs(self.coefficients, self.people, self.ridge))

    @property
    def share(self) -> float:
        people = self.coefficients.shape[1]
        return _LARGEST_SHARE * (people - 1) / (people + 1)

    @property
    def dimension(self) -> int:
        return self.coefficients.shape[1]

    def measure(self, probes: Vectors) -> Measures:
        kernel_rows, gaps = self.support.compare(probes)
        outputs = unit_rows(kernel_rows.astype(np.float32) @ self.coefficients)
        return Measures(self.share * (2 - 2 * outputs @ self.points.T) + (1 - self.share) * gaps, gaps)


def train_fisher(support: Support, labels: Ints, regularisation: float, rate: float, earlier: Space | None) -> Matcher:
    """`earlier` must have been fitted on the first of these same images and labels."""
    rows, ridge = support.terms[0].rows, _ridge(regularisation, support)
    known = earlier.solver if isinstance(earlier, FisherSpace) else None
    solver = _solve(support, number_people(labels), ridge, _precision(ridge, support), known)
    fit = solver.fit
    space = FisherSpace(support, fit.coefficients.astype(np.float32, copy=False), fit.labels, ridge, solver)
    people, share = space.dimension, space.share
    held_out = _hold_out(solver, space.points, share, rows, labels)
    prior = ((1 - share) * support.stranger_radius**2 + share * _stranger_radius(people) ** 2) ** 0.5
    answering = "kernel Fisher discriminant" if people > 1 else "nearest descriptor, as there is one person"
    return Matcher(
        "exact", answering, rows, labels, space, held_out, calibrate(held_out, _AIM * rate, rows, labels, prior)
    )


def _stranger_radius(people: int) -> float:
    """How near 1 stranger in 100 comes to a person's axis. It depends on the geometry more than the data."""
    return 0.7 * max(0.0, 1 - 1.7 / people) ** 1.3


def _ridge(regularisation: float, support: Support) -> float:
    if support.kernels[0].name != "sigmoid":
        return regularisation
    # The sigmoid kernel has negative eigenvalues, which the ridge must outweigh.
    gram, _ = support.compare(support.own())
    return regularisation - min(0.0, float(np.linalg.eigvalsh(gram)[0]))


def _precision(ridge: float, support: Support) -> DTypeLike:
    """Float32 is twice as fast, and within these bounds moves a point by about 1e-4 at most."""
    well_conditioned = ridge >= 1e-3 and all(k.name == "gaussian" and k.scale <= 4 for k in support.kernels)
    return np.result_type(*support.own().values()) if well_conditioned else np.float64


def _solve(support: Support, labels: Ints, ridge: float, precision: DTypeLike, earlier: Solver | None) -> Solver:
    person_gaps = np.full((len(labels), labels.max() + 1), np.inf, np.float32)
    fit = FisherFit(ridge)
    if earlier and earlier.fit.ridge == ridge and earlier.support.kernels == support.kernels:
        fit = earlier.fit
        person_gaps[: len(fit.labels), : earlier.person_gaps.shape[1]] = earlier.person_gaps
    for start in range(len(fit.labels), len(labels), BLOCK):
        stop = min(start + BLOCK, len(labels))
        kernel_rows, gaps = support.compare(support.own(slice(start, stop)), stop)
        fit = fit.extended(kernel_rows.astype(precision, copy=False), labels[start:stop])

        np.fill_diagonal(gaps[:, start:], np.inf)
        for people, members in groups_by_size(labels[:stop]):
            person_gaps[start:stop, people] = gaps.T[members].min(axis=1).T
        for people, members in groups_by_size(labels[start:stop]):
            nearest = gaps[members, :start].min(axis=1).T
            person_gaps[:start, people] = np.minimum(person_gaps[:start, people], nearest)
    return Solver(support, fit, person_gaps)


def _hold_out(solver: Solver, points: Floats, share: float, rows: Ints, labels: Ints) -> HeldOut:
    own = solver.fit.labels
    counts = np.bincount(own)
    label_of = np.empty(len(counts), np.intp)
    label_of[own] = labels
    centres = unit_rows(person_means(points, own))
    gaps = solver.person_gaps * np.float32(1 - share)

    def trials(tried: Ints, outputs: Floats, *, as_strangers: bool) -> Trials:
        """Pick the nearest person by the centre of their points, then measure to the nearest of those points."""
        lengths = np.linalg.norm(outputs, axis=1)
        outputs = unit_rows(outputs)
        rough = gaps[tried] - np.float32(2 * share) * (outputs @ centres.T)
        if as_strangers:
            rough[np.arange(len(tried)), own[tried]] = np.inf
        nearest = rough.argmin(axis=1)
        cosines = np.empty(len(tried))
        order = nearest.argsort(kind="stable")  # so that each batch needs only a few people's points
        for start in range(0, len(order), _TRIALS_AT_A_TIME):
            probes = order[start : start + _TRIALS_AT_A_TIME]
            columns = np.flatnonzero((nearest[probes[0]] <= own) & (own <= nearest[probes[-1]]))
            theirs = points[columns]
            dots = outputs[probes] @ theirs.T
            if as_strangers:
                # Without the stranger's axis, what a point had on it moves to where the stranger's images land.
                # That is exact for a person with one image, and matters when the ridge is large.
                lost = theirs[:, own[tried[probes]]].T
                moved = lost * lengths[probes, None]
                dots = (dots + moved) / np.sqrt(np.maximum(1 - lost**2 + moved * (2 * dots + moved), 1e-6))
            counted = (own[columns] == nearest[probes, None]) & (columns != tried[probes, None])
            cosines[probes] = np.where(counted, dots, -1).max(axis=1)
        squared = gaps[tried, nearest] + 2 * share * np.maximum(1 - cosines, 0)
        return Trials(rows[tried], label_of[nearest], np.sqrt(np.maximum(squared, 0)))

    without_image, without_person = solver.fit.held_out_outputs()
    has_others = np.flatnonzero(counts[own] > 1)
    members = trials(has_others, without_image[has_others], as_strangers=False)
    if len(counts) == 1:
        return HeldOut(members, Trials.joined([]), 0, len(rows))
    strangers = trials(np.arange(len(own)), without_person, as_strangers=True)
    return HeldOut(members, strangers, len(counts), len(rows) - counts[own].mean())
