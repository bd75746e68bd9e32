"""Train the `kfda` model: exactly for a small gallery, and on Nyström centres for a large one.

The exact model's Fisher outputs say which enrolled person a face is most like, but among a few people every face is
like one of them. So its distance also includes the descriptors' own, with a weight that falls as people are added.
That part also separates one person's images, which the Fisher axes collapse to a single point.

The bounded model fits its axes on a sample of the gallery, from a fixed number of centres, and then projects every
image. Its cost is linear in the gallery's size, and only the projections stay in memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..arrays import Floats, Ints, unit_rows
from ..subspace.axes import Axes, groups_by_size, person_means
from ..subspace.kfda import BLOCK, FisherFit, fit_nystrom_fisher, training_outputs
from .calibration import Findings, HeldOut, Neighbours, Trials, find_label_errors, trusted_mask
from .descriptors import Channel, Samples, Vectors, number_people, rank_within_person, spread_sample
from .priors import Prior, effective_size
from .spaces import AxesSpace, Measures, Space, Support, squared_distances

# The exact model.
_MAX_FISHER_SHARE = 0.9  # of the squared distance, approached as people are added
# The radius and tail of the Fisher outputs' prior, which depend more on geometry than on the data.
# `python -m benchmarks.priors` fits them.
AXIS_RADIUS, AXIS_TAIL = 0.48, 0.091
_BATCH_TRIALS = 64  # few enough that a batch needs the points of only a few people

# The bounded model. The sample's float32 kernel values with the centres take 96 MB.
_MAX_CENTRES, _SAMPLE_IMAGES = 1_500, 16_000
_SAMPLE_IMAGES_PER_PERSON = 8  # or more, when there are too few people to fill the sample
_FOLDS = 8  # each holds out one person in 8, and costs a fit
_ENOUGH_IMPOSTORS = 100  # people, which shows a 1% rate. Later folds are skipped
_MAX_TRIALS_PER_FOLD = 2_000  # bounds the matrix of distances to the sample
_BATCH_IMAGES = 2_000  # whose descriptors are projected at once
# The axes are refitted once the gallery has grown by this factor, which keeps the total cost linear.
_REFIT_GROWTH = 1.25
# These axes have no prior. An impostor hardly ever comes within this fraction of the median impostor distance.
_DUPLICATE_RATIO = 0.5


@dataclass(frozen=True, eq=False)
class Solver:
    """The state from which the next fit adds an image in O(n_images^2). It is kept in memory only."""

    support: Support
    fit: FisherFit
    to_people: Floats  # (n_images, n_people) squared distances from each image to each person's nearest other image


@dataclass(frozen=True, eq=False)
class FisherSpace(Space):
    """The exact model. Its squared distance mixes that of unit Fisher outputs, by `share`, with the descriptors'."""

    coefficients: Floats  # (n_images, n_people)
    people: Ints  # (n_images,) each image's column in `coefficients`
    ridge: float
    # The last solver is this model's. An earlier one includes the mislabelled images, which the next fit checks again.
    solvers: tuple[Solver, ...] = field(default=(), metadata={"stored": False})

    @cached_property
    def points(self) -> Floats:
        return unit_rows(training_outputs(self.coefficients, self.people, self.ridge))

    @property
    def share(self) -> float:
        people = self.coefficients.shape[1]
        return _MAX_FISHER_SHARE * (people - 1) / (people + 1)

    @property
    def dimension(self) -> int:
        return self.coefficients.shape[1]

    def measure(self, probes: Vectors) -> Measures:
        kernel_rows, by_descriptor = self.support.compare(probes)
        return Measures(
            self.share * (2 - 2 * self._outputs(kernel_rows) @ self.points.T) + (1 - self.share) * by_descriptor,
            by_descriptor,
        )

    def prior(self) -> Prior:
        descriptors = self.support.prior.among(effective_size(np.bincount(self.people)))
        return descriptors._replace(
            radius=((1 - self.share) * descriptors.radius**2 + self.share * AXIS_RADIUS**2) ** 0.5,
            tail=(1 - self.share) * descriptors.tail + self.share * AXIS_TAIL,
        )

    def _outputs(self, kernel_rows: Floats) -> Floats:
        return unit_rows(kernel_rows.astype(np.float32) @ self.coefficients)


def _fit_exact(support: Support, labels: Ints, regularisation: float, earlier: Sequence[Space]) -> FisherSpace:
    ridge = _ridge(regularisation, support)
    solvers = [solver for space in earlier if isinstance(space, FisherSpace) for solver in space.solvers]
    usable = [solver for solver in solvers if solver.fit.ridge == ridge and solver.support.is_prefix_of(support)]
    known = max(usable, key=lambda solver: len(solver.fit.labels), default=None)
    solver = _solve(support, number_people(labels), ridge, _precision(ridge, support), known)
    coefficients = solver.fit.coefficients.astype(np.float32, copy=False)
    return FisherSpace(support, coefficients, solver.fit.labels, ridge, (solver,))


def train_fisher(
    support: Support, labels: Ints, regularisation: float, earlier: Sequence[Space]
) -> tuple[FisherSpace, HeldOut]:
    """Fit the exact model, and fit it again without any image that shows another member.

    `earlier` holds the same recipe's fits of a prefix of these images, and only saves time.
    """
    space = _fit_exact(support, labels, regularisation, earlier)
    findings = _findings(space, labels)
    if not (kept := trusted_mask(support.rows, labels, findings)).all():
        labels = labels[kept]
        cleaned = _fit_exact(support.subset(np.flatnonzero(kept)), labels, regularisation, earlier)
        space = replace(cleaned, solvers=space.solvers + cleaned.solvers)
        findings = replace(_findings(space, labels), mislabelled=findings.mislabelled)
    return space, _hold_out(space, labels, findings)


def _findings(space: FisherSpace, labels: Ints) -> Findings:
    label_of = labels[np.unique(space.people, return_index=True)[1]]
    neighbours = Neighbours.of(space.support.rows, labels, space.solvers[-1].to_people, label_of)
    return find_label_errors(neighbours, space.support.prior, np.bincount(labels))


def _ridge(regularisation: float, support: Support) -> float:
    if support.kernels[0].name != "sigmoid":
        return regularisation
    # The sigmoid kernel has negative eigenvalues, which the ridge must outweigh.
    gram, _ = support.compare(support.vectors())
    return regularisation - min(0.0, float(np.linalg.eigvalsh(gram)[0]))


def _precision(ridge: float, support: Support) -> DTypeLike:
    """Float32 is twice as fast, and within these bounds moves a point by about 1e-4 at most."""
    well_conditioned = ridge >= 1e-3 and all(k.name == "gaussian" and k.scale <= 4 for k in support.kernels)
    return np.result_type(*support.vectors().values()) if well_conditioned else np.float64


def _solve(support: Support, labels: Ints, ridge: float, precision: DTypeLike, earlier: Solver | None) -> Solver:
    to_people = np.full((len(labels), labels.max() + 1), np.inf, np.float32)
    fit = FisherFit(ridge)
    if earlier:
        fit = earlier.fit
        to_people[: len(fit.labels), : earlier.to_people.shape[1]] = earlier.to_people
    for start in range(len(fit.labels), len(labels), BLOCK):
        stop = min(start + BLOCK, len(labels))
        kernel_rows, by_descriptor = support.compare(support.vectors(slice(start, stop)), stop)
        fit = fit.extended(kernel_rows.astype(precision, copy=False), labels[start:stop])

        np.fill_diagonal(by_descriptor[:, start:], np.inf)
        for people, members in groups_by_size(labels[:stop]):
            to_people[start:stop, people] = by_descriptor.T[members].min(axis=1).T
        for people, members in groups_by_size(labels[start:stop]):
            nearest = by_descriptor[members, :start].min(axis=1).T
            to_people[:start, people] = np.minimum(to_people[:start, people], nearest)
    return Solver(support, fit, to_people)


def _hold_out(space: FisherSpace, labels: Ints, findings: Findings) -> HeldOut:
    """Run leave-one-image-out and leave-one-person-out trials, in closed form and without refitting."""
    solver, points, share, rows = space.solvers[-1], space.points, space.share, space.support.rows
    own = solver.fit.labels
    counts = np.bincount(own)
    label_of = np.empty(len(counts), np.intp)
    label_of[own] = labels
    centres = unit_rows(person_means(points, own))
    by_descriptor = solver.to_people * np.float32(1 - share)

    def trials(tried: Ints, outputs: Floats, *, as_strangers: bool) -> Trials:
        """Pick the nearest person by the centre of their points, then measure to the nearest of those points."""
        lengths = np.linalg.norm(outputs, axis=1)
        outputs = unit_rows(outputs)
        rough = by_descriptor[tried] - np.float32(2 * share) * (outputs @ centres.T)
        if as_strangers:
            rough[np.arange(len(tried)), own[tried]] = np.inf
        nearest = rough.argmin(axis=1)
        cosines = np.empty(len(tried))
        order = nearest.argsort(kind="stable")  # groups the trials by their nearest person
        for start in range(0, len(order), _BATCH_TRIALS):
            probes = order[start : start + _BATCH_TRIALS]
            columns = np.flatnonzero((nearest[probes[0]] <= own) & (own <= nearest[probes[-1]]))
            candidates = points[columns]
            dots = outputs[probes] @ candidates.T
            if as_strangers:
                # Without the impostor's axis, a point's weight on that axis moves to where the impostor's images land.
                # That is exact for a person with one image, and matters when the ridge is large.
                lost = candidates[:, own[tried[probes]]].T
                moved = lost * lengths[probes, None]
                dots = (dots + moved) / np.sqrt(np.maximum(1 - lost**2 + moved * (2 * dots + moved), 1e-6))
            counted = (own[columns] == nearest[probes, None]) & (columns != tried[probes, None])
            cosines[probes] = np.where(counted, dots, -1).max(axis=1)
        squared = by_descriptor[tried, nearest] + 2 * share * np.maximum(1 - cosines, 0)
        distances = np.sqrt(np.maximum(squared, 0))
        return Trials(rows[tried], labels[tried], label_of[nearest], distances, distances)

    without_image, without_person = solver.fit.held_out_outputs()
    has_others = np.flatnonzero(counts[own] > 1)
    members = trials(has_others, without_image[has_others], as_strangers=False)
    strangers = trials(np.arange(len(own)), without_person, as_strangers=True) if len(counts) > 1 else Trials.joined([])
    return HeldOut(members, strangers, effective_size(counts) * (1 - 1 / len(counts)), findings)


@dataclass(frozen=True, eq=False)
class NystromSpace(AxesSpace):
    """The bounded model. Its points have unit length."""

    fitted_rows: int  # how many rows the axes were fitted for; later rows were projected without a refit

    def measure(self, probes: Vectors) -> Measures:
        squared = squared_distances(_unit_points(self.support, self.axes, probes), self.points, self.squares)
        return Measures(squared, squared)


class NystromFit:
    """Fits the bounded model. The sample's kernel values are computed once, and reused by every held-out fold."""

    def __init__(
        self,
        samples: Samples,
        channels: list[Channel],
        rows: Ints,
        support_of: Callable[[Vectors, Ints], Support],
        max_centres: int,
        regularisation: float,
        dimension: int,
    ) -> None:
        self._samples, self._rows, self._regularisation, self._dimension = samples, rows, regularisation, dimension
        self._sample = rows[spread_sample(samples.labels[rows], _SAMPLE_IMAGES, _SAMPLE_IMAGES_PER_PERSON)]
        self._labels = samples.labels[self._sample]
        vectors = samples.vectors(channels, self._sample)

        self._groups = groups = _centre_groups(number_people(self._labels), min(_MAX_CENTRES, max_centres))
        used = groups >= 0
        centres = {channel: person_means(part[used], groups[used]) for channel, part in vectors.items()}
        self._support = support = support_of(centres, np.zeros(0, np.intp))  # a centre is not a gallery row
        self._gram, _ = support.compare(support.vectors())
        self._kernel_rows = np.empty((len(self._sample), len(self._gram)), np.float32)
        for start in range(0, len(self._sample), _BATCH_IMAGES):
            chunk = {channel: part[start : start + _BATCH_IMAGES] for channel, part in vectors.items()}
            self._kernel_rows[start : start + _BATCH_IMAGES], _ = support.compare(chunk)

    def space(self) -> NystromSpace:
        axes, sample_points = self._fit(np.ones(len(self._sample), bool))
        points = np.empty((len(self._rows), axes.dimension), np.float32)
        sampled = np.isin(self._rows, self._sample)
        points[sampled] = sample_points
        points[~sampled] = _project(self._support, axes, self._samples, self._rows[~sampled])
        return NystromSpace(self._support, axes, points, len(points))

    def held_out(self) -> HeldOut:
        labels, people = self._labels, number_people(self._labels)
        members: list[Trials] = []
        strangers: list[Trials] = []
        neighbours = []
        for fold in range(_FOLDS):
            absent = people % _FOLDS == fold
            spare = _is_spare(people) & (people % _FOLDS == (fold + 1) % _FOLDS)
            kept = ~absent & ~spare
            _, points = self._fit(kept)
            for held, trials in ((spare, members), (absent, strangers)):
                tried = np.flatnonzero(held)
                if len(tried := tried[:: 1 + len(tried) // _MAX_TRIALS_PER_FOLD]):
                    seen = (
                        self._sample[tried],
                        labels[tried],
                        squared_distances(points[tried], points[kept]),
                        labels[kept],
                    )
                    trials.append(Trials.of(*seen))
                    neighbours.append(Neighbours.of(*seen))
            if len(np.unique(labels[people % _FOLDS <= fold])) >= _ENOUGH_IMPOSTORS:
                break
        tried_strangers = Trials.joined(strangers)
        same_face = Prior(max(_DUPLICATE_RATIO * float(np.median(tried_strangers.distances)), 1e-6), 0.0, np.inf)
        findings = find_label_errors(Neighbours.joined(neighbours), same_face, np.bincount(labels))
        return HeldOut(Trials.joined(members), tried_strangers, effective_size(np.bincount(labels[kept])), findings)

    def _fit(self, kept: NDArray[np.bool_]) -> tuple[Axes, Floats]:
        """Fit axes on the `kept` images and on centres made only of them. Also returns the whole sample's points."""
        columns = np.setdiff1d(np.arange(len(self._gram)), self._groups[~kept])
        features = self._kernel_rows[:, columns]
        axes = fit_nystrom_fisher(
            features[kept],
            number_people(self._labels[kept]),
            self._gram[np.ix_(columns, columns)],
            self._regularisation * kept.sum() / len(columns),
            self._dimension,
        )
        return axes, unit_rows(axes.project(features))


def extended_space(space: Space, samples: Samples, rows: Ints, dimension: int) -> NystromSpace | None:
    """Project the newly enrolled `rows`. Returns None for an exact model, or if the axes are due a refit."""
    if not isinstance(space, NystromSpace):
        return None
    labels = samples.labels[rows]
    before, now = len(np.unique(labels[: space.fitted_rows])), len(np.unique(labels))
    # While there is room for an axis for each person, a newcomer gets one.
    allowed_people = before if before <= dimension else _REFIT_GROWTH * before
    if now > allowed_people or len(rows) > _REFIT_GROWTH * space.fitted_rows:
        return None
    added = _project(space.support, space.axes, samples, rows[len(space.points) :])
    return replace(space, points=np.concatenate([space.points, added]))


def _is_spare(people: Ints) -> NDArray[np.bool_]:
    """Mask the images that join no centre, and so can be genuine trials. A person's first image is never spare."""
    ranks = rank_within_person(people)
    return (ranks > 0) & ((ranks + people) % _FOLDS == 0)


def _centre_groups(people: Ints, count: int) -> Ints:
    """Return, for each image, the centre that it is averaged into, or -1.

    A mean of a person's images lies much nearer to the discriminant axes than a single image does.
    """
    ranks = rank_within_person(people)
    each = -(-count // (people.max() + 1))
    eligible = ~_is_spare(people)
    _, groups = np.unique(np.where(eligible, ranks % each * len(people) + people, 2**62), return_inverse=True)
    return np.where(eligible & (groups < count), groups, -1)


def _project(support: Support, axes: Axes, samples: Samples, rows: Ints) -> Floats:
    points = np.empty((len(rows), axes.dimension), np.float32)
    for start in range(0, len(rows), _BATCH_IMAGES):
        vectors = samples.vectors(support.channels, rows[start : start + _BATCH_IMAGES])
        points[start : start + _BATCH_IMAGES] = _unit_points(support, axes, vectors)
    return points


def _unit_points(support: Support, axes: Axes, vectors: Vectors) -> Floats:
    return unit_rows(axes.project(support.compare(vectors)[0]))
