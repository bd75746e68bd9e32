"""The recipe `kfda`, which is fitted exactly for a small gallery, and on Nyström centres for a large one.

The exact model's Fisher outputs say which enrolled person a face is most like, but among a few people every face is
like one of them. So its distance also includes the descriptors' own, with a weight that falls as people are added.
That part also separates one person's images, which the Fisher axes collapse to a single point.

The bounded model fits its axes on a sample of the gallery, from a fixed number of centres, and then projects every
image. Its cost is linear in the gallery's size, and only the projections stay in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from ..arrays import (
    Floats,
    Ints,
    Mask,
    batch_slices,
    count_people,
    number_people,
    rank_within_person,
    spread_sample,
    unit_rows,
)
from ..subspace.feature_space import Axes, groups_by_size, person_means
from ..subspace.kfda import BLOCK, FisherFit, fit_nystrom_fisher, ridge_for_indefinite, training_outputs
from .calibration import ENOUGH_PEOPLE, NO_TRIALS, HeldOut, Trials, calibrate, held_out_size
from .descriptors import Modalities, Samples, Vectors
from .label_errors import Neighbours, trusted_mask
from .priors import Prior, effective_size
from .recipes import REGULARISATIONS, Descriptor, Grid, Recipe, Regularisation, Width
from .spaces import AxesSpace, Matcher, Space, squared_distances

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


class KfdaRecipe(Recipe):
    """For face crops, and where there are no networks: a kernel Fisher discriminant on lighting-normalised texture."""

    title: ClassVar[str] = "kernel Fisher discriminant"

    recipe: Literal["kfda"]
    descriptor: Descriptor = "texture"
    width: Width = 2.0
    regularisation: Regularisation = 0.005
    exact_limit: int = Field(
        3_000,
        ge=50,
        le=6_000,
        description="With more images than this, a bounded model with at most this many Nyström centres answers.",
    )
    dimension: int = Field(256, ge=8, le=384, description="The most axes that the bounded model keeps.")

    def fit(self, samples: Samples, modalities: Modalities, earlier: Matcher | None = None) -> Matcher:
        all_rows = rows = samples.rows_of(modalities)
        if is_large := len(rows) > self.exact_limit:
            if count_people(samples.labels[rows]) >= ENOUGH_PEOPLE:
                fit = _NystromFit(self, samples, modalities)
                return self._bounded_matcher(fit.space(), fit.held_out(), rows, samples.labels[rows])
            # A few people with many images are sampled, because only the exact model rejects impostors among so few.
            rows = rows[spread_sample(samples.labels[rows], self.exact_limit, 1)]

        plain = self.plain_space(samples, samples.vectors(modalities, rows), rows)
        solvers = earlier.space.solvers if earlier and isinstance(earlier.space, FisherSpace) else ()
        space, held_out = _fit_exact(plain, self.regularisation, solvers)
        rows, labels, size = space.rows, space.labels, effective_size(space.labels)
        threshold = calibrate(held_out, self.false_accept_rate, size, space.prior(size))
        matcher = Matcher("exact", self._method_for(labels), rows, labels, len(all_rows), space, held_out, threshold)
        if is_large:
            return replace(matcher, mode="bounded", answering=f"{matcher.answering}, on a sample of {len(rows)} images")
        return matcher

    def extend(self, matcher: Matcher, samples: Samples, modalities: Modalities) -> Matcher | None:
        """Project the new images on a bounded model's axes, and tighten the threshold for the larger gallery."""
        if not isinstance(space := matcher.space, NystromSpace):
            return None
        rows = samples.rows_of(modalities)
        labels = samples.labels[rows]
        fitted_people = count_people(labels[: space.fitted_rows])
        # While `dimension` allows an axis for each person, every newcomer causes a new fit.
        allowed_people = fitted_people if fitted_people <= self.dimension else _REFIT_GROWTH * fitted_people
        if count_people(labels) > allowed_people or len(rows) > _REFIT_GROWTH * space.fitted_rows:
            return None
        points = np.concatenate([space.points, space.project_rows(samples, rows[len(space.points) :])])
        return self._bounded_matcher(replace(space, points=points), matcher.held_out, rows, labels)

    def member_trials(self, samples: Samples, modalities: Modalities) -> Trials:
        return self.model_copy(update={"exact_limit": len(samples.labels)}).fit(samples, modalities).held_out.members

    def grid(self, images: int, people: int) -> Grid:
        return super().grid(images, people) | REGULARISATIONS

    def _bounded_matcher(self, space: Space, held_out: HeldOut, rows: Ints, labels: Ints) -> Matcher:
        threshold = calibrate(held_out, self.false_accept_rate, effective_size(labels), None)
        method = f"{self.title}, on Nyström centres"
        return Matcher("bounded", method, rows, labels, len(rows), space, held_out, threshold)


@dataclass(frozen=True, eq=False)
class Solver:
    """The state from which the next exact fit adds an image in O(n_images^2). It is kept in memory only."""

    plain: Space  # the images so far
    fit: FisherFit
    to_people: Floats  # (n_images, n_people) squared distances from each image to each person's nearest other image

    @property
    def person_labels(self) -> Ints:
        """The label of each column of `to_people`. The fit numbers its people without gaps."""
        _, first_images = np.unique(self.fit.labels, return_index=True)
        return self.plain.labels[first_images]

    def neighbours(self) -> Neighbours:
        return Neighbours.of(self.plain.rows, self.plain.labels, self.to_people, self.person_labels)

    def can_grow_to(self, plain: Space, ridge: float) -> bool:
        """Return whether `plain` has the same kernel and ridge, and starts with this solver's rows."""
        own, other = ([(term.kind, term.kernel) for term in space.terms] for space in (self.plain, plain))
        is_prefix = np.array_equal(self.plain.rows, plain.rows[: len(self.plain.rows)])
        return own == other and self.fit.ridge == ridge and is_prefix


@dataclass(frozen=True, eq=False)
class FisherSpace(Space):
    """The exact model. Its squared distance mixes that of unit Fisher outputs, by `share`, with the descriptors'."""

    coefficients: Floats  # (n_images, n_people)
    ridge: float
    # The last solver is this model's. An earlier one includes the mislabelled images, which the next fit checks again.
    solvers: Sequence[Solver] = field(default=(), metadata={"stored": False})

    @property
    def dimension(self) -> int:
        return self.coefficients.shape[1]

    @property
    def share(self) -> float:
        return _MAX_FISHER_SHARE * (self.dimension - 1) / (self.dimension + 1)

    @cached_property
    def points(self) -> Floats:
        return unit_rows(training_outputs(self.coefficients, number_people(self.labels), self.ridge))

    def search(self, probes: Vectors, allowed: Mask | None, people: int) -> tuple[Floats, Floats]:
        kernel_rows, by_descriptor = self.compare(probes)
        outputs = unit_rows(kernel_rows.astype(np.float32) @ self.coefficients)
        return self.share * (2 - 2 * outputs @ self.points.T) + (1 - self.share) * by_descriptor, by_descriptor

    def prior(self, size: float) -> Prior:
        """Return the prior of the mixed distance, in a gallery of this effective size."""
        descriptors = self.descriptor_prior.scaled_to(size)
        return descriptors._replace(
            radius=((1 - self.share) * descriptors.radius**2 + self.share * AXIS_RADIUS**2) ** 0.5,
            tail=(1 - self.share) * descriptors.tail + self.share * AXIS_TAIL,
        )


def _fit_exact(plain: Space, regularisation: float, earlier: Sequence[Solver]) -> tuple[FisherSpace, HeldOut]:
    """Fit the exact model, and fit it again without any image that shows another member."""
    solvers = [solver := _solve(plain, regularisation, earlier)]
    neighbours = solver.neighbours()
    mislabelled = neighbours.mislabelled(plain.descriptor_prior, plain.labels)
    if not (trusted := trusted_mask(plain.rows, plain.labels, mislabelled)).all():
        plain = plain.subset(trusted)
        solvers.append(solver := _solve(plain, regularisation, earlier))
        neighbours = solver.neighbours()
    duplicates = neighbours.duplicates(plain.descriptor_prior, plain.labels)
    coefficients = solver.fit.coefficients.astype(np.float32, copy=False)
    space = FisherSpace(plain.terms, coefficients, solver.fit.ridge, solvers)

    # Leaving out an image or a person has a closed form, so the trials need no refit.
    people, counts = solver.fit.labels, np.bincount(solver.fit.labels)
    without_image, without_person = solver.fit.held_out_outputs()
    has_others = np.flatnonzero(counts[people] > 1)
    members = _exact_trials(space, has_others, without_image[has_others], as_strangers=False)
    strangers = NO_TRIALS
    if len(counts) > 1:
        strangers = _exact_trials(space, np.arange(len(people)), without_person, as_strangers=True)
    return space, HeldOut(members, strangers, held_out_size(people), mislabelled, duplicates)


def _solve(plain: Space, regularisation: float, earlier: Sequence[Solver]) -> Solver:
    """Add the images block by block to the largest `earlier` solver that fits them, or to an empty one."""
    people, ridge, kernels = number_people(plain.labels), regularisation, [term.kernel for term in plain.terms]
    if kernels[0].name == "sigmoid":
        gram, _ = plain.compare(plain.vectors())
        ridge = ridge_for_indefinite(gram, ridge)
    # Float32 is twice as fast, and within these bounds moves a point by about 1e-4 at most.
    well_conditioned = ridge >= 1e-3 and all(kernel.name == "gaussian" and kernel.scale <= 4 for kernel in kernels)
    precision = np.result_type(*plain.vectors().values()) if well_conditioned else np.float64

    fit, to_people = FisherFit(ridge), np.full((len(people), people.max() + 1), np.inf, np.float32)
    if usable := [solver for solver in earlier if solver.can_grow_to(plain, ridge)]:
        known = max(usable, key=lambda solver: len(solver.to_people))
        fit = known.fit
        to_people[: len(fit.labels), : known.to_people.shape[1]] = known.to_people
    for start in range(len(fit.labels), len(people), BLOCK):
        stop = min(start + BLOCK, len(people))
        kernel_rows, by_descriptor = plain.compare(plain.vectors(slice(start, stop)), stop)
        fit = fit.extended(kernel_rows.astype(precision, copy=False), people[start:stop])

        np.fill_diagonal(by_descriptor[:, start:], np.inf)
        for group, images in groups_by_size(people[:stop]):  # from the new images to everyone
            to_people[start:stop, group] = by_descriptor.T[images].min(axis=1).T
        for group, images in groups_by_size(people[start:stop]):  # from the old images to the new images' people
            nearest = by_descriptor[images, :start].min(axis=1).T
            to_people[:start, group] = np.minimum(to_people[:start, group], nearest)
    return Solver(plain, fit, to_people)


def _exact_trials(space: FisherSpace, tried: Ints, outputs: Floats, *, as_strangers: bool) -> Trials:
    """Match the images at the indices `tried`, given the Fisher `outputs` that a fit without them would give.

    To save comparing every pair, the nearest person is picked by the centre of their points. The distance is then
    measured to the nearest of that person's points.
    """
    solver, share = space.solvers[-1], space.share
    people, by_descriptor = solver.fit.labels, solver.to_people[tried] * np.float32(1 - share)
    lengths, outputs = np.linalg.norm(outputs, axis=1), unit_rows(outputs)
    to_centres = by_descriptor - np.float32(2 * share) * (outputs @ unit_rows(person_means(space.points, people)).T)
    if as_strangers:
        to_centres[np.arange(len(tried)), people[tried]] = np.inf
    nearest = to_centres.argmin(axis=1)

    cosines = np.empty(len(tried))
    order = nearest.argsort(kind="stable")  # groups the trials by their nearest person
    for batch in batch_slices(len(order), _BATCH_TRIALS):
        probes = order[batch]
        columns = np.flatnonzero((nearest[probes[0]] <= people) & (people <= nearest[probes[-1]]))
        candidates = space.points[columns]
        dots = outputs[probes] @ candidates.T
        if as_strangers:
            # Without the impostor's axis, a point's weight on that axis moves to where the impostor's images land.
            # That is exact for a person with one image, and matters when the ridge is large.
            lost = candidates[:, people[tried[probes]]].T
            moved = lost * lengths[probes, None]
            dots = (dots + moved) / np.sqrt(np.maximum(1 - lost**2 + moved * (2 * dots + moved), 1e-6))
        counted = (people[columns] == nearest[probes, None]) & (columns != tried[probes, None])
        cosines[probes] = np.where(counted, dots, -1).max(axis=1)
    squared = by_descriptor[np.arange(len(tried)), nearest] + 2 * share * np.maximum(1 - cosines, 0)
    distances = np.sqrt(np.maximum(squared, 0))
    return Trials(space.rows[tried], space.labels[tried], solver.person_labels[nearest], distances, distances)


@dataclass(frozen=True, eq=False)
class NystromSpace(AxesSpace):
    """The bounded model. Its terms hold the centres, and its points have unit length."""

    fitted_rows: int  # how many rows the axes were fitted for; later rows were projected without a refit

    def project(self, kernel_rows: Floats) -> Floats:
        return unit_rows(self.axes.project(kernel_rows))

    def project_rows(self, samples: Samples, rows: Ints) -> Floats:
        points = np.empty((len(rows), self.dimension), np.float32)
        for batch in batch_slices(len(rows), _BATCH_IMAGES):
            vectors = {channel: samples.fetch(channel, rows[batch]) for channel in self.vectors()}
            points[batch] = self.project(self.compare(vectors)[0])
        return points


class _NystromFit:
    """Fits the bounded model. The sample's kernel values are computed once, and reused by every held-out fold."""

    def __init__(self, recipe: KfdaRecipe, samples: Samples, modalities: Modalities) -> None:
        self._recipe, self._samples, self._rows = recipe, samples, samples.rows_of(modalities)
        self._sample = self._rows[spread_sample(samples.labels[self._rows], _SAMPLE_IMAGES, _SAMPLE_IMAGES_PER_PERSON)]
        self._labels = samples.labels[self._sample]
        vectors = samples.vectors(modalities, self._sample)

        self._centre_of = _assign_centres(number_people(self._labels), min(_MAX_CENTRES, recipe.exact_limit))
        used = self._centre_of >= 0
        means = {channel: person_means(part[used], self._centre_of[used]) for channel, part in vectors.items()}
        self._centres = recipe.plain_space(samples, means, np.zeros(0, np.intp))  # a centre is not a gallery row
        self._gram, _ = self._centres.compare(self._centres.vectors())
        self._kernel_rows = np.empty((len(self._sample), len(self._gram)), np.float32)
        for batch in batch_slices(len(self._sample), _BATCH_IMAGES):
            self._kernel_rows[batch], _ = self._centres.compare({key: part[batch] for key, part in vectors.items()})

    def space(self) -> NystromSpace:
        axes, sample_points = self._fit(np.ones(len(self._sample), bool))
        points = np.empty((len(self._rows), axes.dimension), np.float32)
        space = NystromSpace(self._centres.terms, axes, points, len(points))
        sampled = np.isin(self._rows, self._sample)
        points[sampled], points[~sampled] = sample_points, space.project_rows(self._samples, self._rows[~sampled])
        return space

    def held_out(self) -> HeldOut:
        """Run trials in folds. Each fold holds out some people as impostors, and the next fold's spare images."""
        labels, people = self._labels, number_people(self._labels)
        members, strangers, neighbours = list[Trials](), list[Trials](), []
        for fold in range(_FOLDS):
            absent = people % _FOLDS == fold
            spare = _is_spare(people) & (people % _FOLDS == (fold + 1) % _FOLDS)
            kept = ~absent & ~spare
            _, points = self._fit(kept)
            for held, trials in ((spare, members), (absent, strangers)):
                tried = np.flatnonzero(held)[:: 1 + held.sum() // _MAX_TRIALS_PER_FOLD]
                if len(tried):
                    squared = squared_distances(points[tried], points[kept])
                    trials.append(Trials.of(self._sample[tried], labels[tried], squared, labels[kept]))
                    neighbours.append(Neighbours.of(self._sample[tried], labels[tried], squared, labels[kept]))
            if count_people(labels[people % _FOLDS <= fold]) >= _ENOUGH_IMPOSTORS:
                break
        all_strangers = Trials.joined(strangers)
        # A prior without a tail gives one fixed limit at every rate.
        same_face = max(_DUPLICATE_RATIO * float(np.median(all_strangers.distances)), 1e-6)
        prior = Prior(radius=same_face, tail=0.0, apart=np.inf)
        found = Neighbours.joined(neighbours)
        mislabelled, duplicates = found.mislabelled(prior, labels), found.duplicates(prior, labels)
        return HeldOut(Trials.joined(members), all_strangers, effective_size(labels[kept]), mislabelled, duplicates)

    def _fit(self, kept: Mask) -> tuple[Axes, Floats]:
        """Fit axes on the `kept` images and on centres made only of them. Also returns the whole sample's points."""
        columns = np.setdiff1d(np.arange(len(self._gram)), self._centre_of[~kept])
        features, gram = self._kernel_rows[:, columns], self._gram[np.ix_(columns, columns)]
        ridge = self._recipe.regularisation * kept.sum() / len(columns)
        axes = fit_nystrom_fisher(
            features[kept], number_people(self._labels[kept]), gram, ridge, self._recipe.dimension
        )
        return axes, unit_rows(axes.project(features))


def _is_spare(people: Ints) -> Mask:
    """Mask the images that join no centre, and so can be genuine trials. A person's first image is never spare."""
    ranks = rank_within_person(people)
    return (ranks > 0) & ((ranks + people) % _FOLDS == 0)


def _assign_centres(people: Ints, count: int) -> Ints:
    """Return, for each image, which of `count` centres it is averaged into, or -1.

    A mean of a person's images lies much nearer to the discriminant axes than a single image does.
    """
    centres_each, eligible = ceil(count / (people.max() + 1)), ~_is_spare(people)
    # Everyone's first centre is numbered before anyone's second.
    keys = rank_within_person(people) % centres_each * len(people) + people
    centres = np.full(len(people), -1)
    centres[eligible] = np.unique(keys[eligible], return_inverse=True)[1]
    return np.where(centres < count, centres, -1)
