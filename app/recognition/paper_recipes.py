"""The papers' recipes, which solve an eigenproblem for their axes."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ..arrays import Floats, Ints
from ..subspace.axes import Axes
from ..subspace.full_space import ScatterSpace, fit_full_space
from ..subspace.kpca import fit_kpca
from ..subspace.lda import fit_klda, fit_lda
from .calibration import ENOUGH_PEOPLE, Findings, HeldOut, Neighbours, Trials, calibrate, find_label_errors
from .descriptors import Modalities, Samples, number_people, rank_within_person
from .priors import effective_size
from .recipes import EIGEN_IMAGE_LIMIT, REGULARISATIONS, Components, Grid, KernelChoice, Recipe, Regularisation
from .spaces import AxesSpace, DescriptorSpace, Matcher, Space, Support, squared_distances

_MEMBER_FOLDS = 5  # for genuine trials. Each fold costs an eigenproblem


class EigenRecipe(Recipe):
    """Projects faces on the axes that a subclass fits, and matches the nearest neighbour."""

    image_limit: ClassVar[int] = EIGEN_IMAGE_LIMIT
    tuning_limit: ClassVar[int] = 300

    components: Components = None

    @abstractmethod
    def axes(self, gram: Floats, labels: Ints) -> Axes:
        """Fit axes to an (n, n) Gram matrix, with labels numbered from 0. There are none if the method is undefined."""

    def prepared(self, support: Support) -> Support:
        """Transform the training vectors before the kernel is applied."""
        return support

    def kernel_rows(self, support: Support, gram: Floats, kept: Ints) -> Floats:
        """Return the (n, n_kept) kernel values that a fit on the `kept` images alone would compute."""
        return gram[:, kept]

    def grid(self, images: int, people: int) -> Grid:
        return super().grid(images, people) | {"components": [*(n for n in (16, 32) if n < people - 1), None]}

    def fit(self, samples: Samples, view: Modalities, earlier: Matcher | None = None) -> Matcher:
        folds = _Folds(self, samples, view)
        support, rows, labels = folds.support, folds.rows, folds.labels
        axes = self.axes(folds.gram, number_people(labels))
        size, by_descriptor = effective_size(np.bincount(labels)), folds.by_descriptor()
        radius = calibrate(by_descriptor, self.false_accept_rate, size, support.prior.among(size))
        if not axes.dimension:
            answering = f"nearest descriptor, as {self.title} is undefined for this gallery"
            space: Space = DescriptorSpace(folds.plain)
            return Matcher("exact", answering, rows, labels, len(rows), space, by_descriptor, radius)

        points, held_out = axes.project(folds.gram), folds.held_out(by_descriptor.findings)
        if min(len(np.unique(held_out.true_strangers.labels)), axes.dimension + 1) >= ENOUGH_PEOPLE:
            # Held-out trials cover only probes like the gallery's images. A probe that is farther away than 99% of
            # the impostors, as under very different light, can land anywhere on the axes, so it is screened out.
            screen = max(float(np.quantile(by_descriptor.strangers.distances, 0.99)), radius.distance)
            threshold = replace(calibrate(held_out, self.false_accept_rate, size, None), screen=screen)
        else:
            # A few people span so few axes that impostors land on members. Only the descriptors can reject them.
            span = float(np.sqrt(squared_distances(points, points).max()))
            basis = f"a screen on the descriptors, as the axes are too few to reject by; it rests on {radius.rests_on}"
            threshold = replace(radius, distance=span, rests_on=basis, screen=radius.distance)
        return Matcher(
            "exact", self.title, rows, labels, len(rows), AxesSpace(support, axes, points), held_out, threshold
        )

    def member_trials(self, samples: Samples, view: Modalities) -> Trials:
        return _Folds(self, samples, view).members()


class _Folds:
    """Cross-validation on one Gram matrix."""

    def __init__(self, recipe: EigenRecipe, samples: Samples, view: Modalities) -> None:
        self._recipe = recipe
        self.rows = samples.rows_of(view)
        self.labels = samples.labels[self.rows]
        self.plain = recipe.support(samples.kinds, samples.vectors(samples.channels_of(view), self.rows), self.rows)
        self.support = recipe.prepared(self.plain)
        self.gram, self.squared = self.support.compare(self.support.vectors())

    def members(self) -> Trials:
        """Hold out each image once, unless it is its person's only one."""
        people = number_people(self.labels)
        fold_of = (rank_within_person(people) + people) % _MEMBER_FOLDS
        fold_of[np.bincount(people)[people] == 1] = -1
        return Trials.joined([self._refitted(fold_of == fold) for fold in range(_MEMBER_FOLDS)])

    def held_out(self, findings: Findings) -> HeldOut:
        people = number_people(self.labels)
        folds = 10 if len(people) <= 300 else 4  # a fit's cost is cubic in the number of images
        strangers = Trials.joined([self._refitted(people % folds == fold) for fold in range(folds)])
        size = effective_size(np.bincount(people)) * (1 - 1 / min(folds, people.max() + 1))
        return HeldOut(self.members(), strangers, size, findings)

    def by_descriptor(self) -> HeldOut:
        """Run the trials on plain descriptors, which need no fit."""
        rows, labels, counts = self.rows, self.labels, np.bincount(self.labels)
        squared = np.where(np.eye(len(rows), dtype=bool), np.inf, self.squared)
        neighbours = Neighbours.of(rows, labels, squared, labels)
        return HeldOut(
            Trials.of(rows, labels, squared, labels)[counts[labels] > 1],
            neighbours.others[neighbours.others.distances < np.inf],
            effective_size(counts) * (1 - 1 / np.count_nonzero(counts)),
            find_label_errors(neighbours, self.support.prior, counts),
        )

    def _refitted(self, held: NDArray[np.bool_]) -> Trials:
        """Match the `held` images with a fit of the others. There are no trials where that is undefined."""
        kept = np.flatnonzero(~held)
        if not held.any() or not len(kept):
            return Trials.joined([])
        kernel_rows = self._recipe.kernel_rows(self.support, self.gram, kept)
        axes = self._recipe.axes(kernel_rows[kept], number_people(self.labels[kept]))
        if not axes.dimension:
            return Trials.joined([])
        points = axes.project(kernel_rows)
        labels = self.labels[kept]
        trials = Trials.of(self.rows[held], self.labels[held], squared_distances(points[held], points[kept]), labels)
        squared = self.squared[np.ix_(held, kept)].min(axis=1, where=trials.nearest[:, None] == labels, initial=np.inf)
        return replace(trials, screened=np.sqrt(np.maximum(squared, 0)))


class _PrincipalRecipe(EigenRecipe):
    components: Components = 32

    def axes(self, gram: Floats, labels: Ints) -> Axes:
        return fit_kpca(gram, self.components)

    def grid(self, images: int, people: int) -> Grid:
        return super().grid(images, people) | {"components": [*(n for n in (16, 32, 64, 128) if n < images), None]}


class KpcaRecipe(_PrincipalRecipe):
    """Kernel PCA with a nearest neighbour (Yang 2008)."""

    title: ClassVar[str] = "kernel PCA"

    recipe: Literal["kpca"]
    kernel: KernelChoice = "polynomial"


class PcaRecipe(_PrincipalRecipe):
    """Eigenfaces, a baseline."""

    title: ClassVar[str] = "PCA"

    recipe: Literal["pca"]
    kernel: KernelChoice = "linear"


class LdaRecipe(EigenRecipe):
    """Fisherfaces, a baseline."""

    title: ClassVar[str] = "Fisherfaces"

    recipe: Literal["lda"]
    kernel: KernelChoice = "linear"
    pca_components: int | None = Field(
        None,
        ge=1,
        le=EIGEN_IMAGE_LIMIT,
        description="Principal components kept before the discriminant; null keeps images minus people.",
    )

    def axes(self, gram: Floats, labels: Ints) -> Axes:
        return fit_lda(gram, labels, self.components, self.pca_components)

    def grid(self, images: int, people: int) -> Grid:
        kept = [count for count in (32, 64, 128) if count < images - people]
        return super().grid(images, people) | {"pca_components": [*kept, None]}


class _DiscriminantRecipe(EigenRecipe):
    regularisation: Regularisation = 0.001

    def axes(self, gram: Floats, labels: Ints) -> Axes:
        return fit_klda(gram, labels, self.components, self.regularisation)

    def grid(self, images: int, people: int) -> Grid:
        return super().grid(images, people) | REGULARISATIONS


class KldaRecipe(_DiscriminantRecipe):
    """Plain kernel linear discriminant analysis."""

    title: ClassVar[str] = "kernel LDA"

    recipe: Literal["klda"]


class IndividualKldaRecipe(_DiscriminantRecipe):
    """Kernel LDA after removing the face that all images have in common (Ma 2016)."""

    title: ClassVar[str] = "kernel LDA of individual differences"

    recipe: Literal["individual-klda"]

    def prepared(self, support: Support) -> Support:
        return Support(tuple(term.without_common_face() for term in support.terms))

    def kernel_rows(self, support: Support, gram: Floats, kept: Ints) -> Floats:
        """The common face depends on the images that are kept."""
        return self.prepared(support.subset(kept)).compare(support.vectors())[0]


class FullSpaceKfdaRecipe(EigenRecipe):
    """Kernel Fisher analysis in the null space and the range of the within-class scatter (Yuan et al.)."""

    title: ClassVar[str] = "full-space kernel Fisher discriminant"

    recipe: Literal["full-space-kfda"]
    space: ScatterSpace = Field("full", description="Use both spaces, or one alone for comparison.")

    def axes(self, gram: Floats, labels: Ints) -> Axes:
        return fit_full_space(gram, labels, self.components, self.space)
