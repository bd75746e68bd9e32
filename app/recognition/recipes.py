"""Recipes: a descriptor, a kernel and a method, with their parameters.

This file has what all recipes share, and the papers' recipes. `kfda.py` and `hybrid.py` have the others.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from ..arrays import Floats, Ints, Mask, count_people, number_people, rank_within_person
from ..errors import Code, KernelfaceError
from ..subspace.feature_space import Axes, KernelName, scaled_kernel, typical_scales
from ..subspace.full_space import ScatterSpace, fit_full_space
from ..subspace.kpca import fit_kpca
from ..subspace.lda import fit_klda, fit_lda
from .calibration import ENOUGH_PEOPLE, NO_TRIALS, HeldOut, Trials, calibrate, held_out_size
from .descriptors import Channel, DescriptorName, Modalities, Modality, Samples, Vectors
from .label_errors import Neighbours
from .priors import effective_size
from .spaces import AxesSpace, Matcher, Space, Term, squared_distances

Grid = dict[str, list[float | int | None]]

EIGEN_IMAGE_LIMIT = 2_500  # the papers' methods solve N x N eigenproblems at every write
_MEMBER_FOLDS = 5  # for the papers' genuine trials. Each fold costs an eigenproblem
_SCREEN_QUANTILE = 0.99  # of the impostors' distances between descriptors
REGULARISATIONS: Grid = {"regularisation": [0.001, 0.005, 0.05, 0.5]}

Descriptor = Annotated[
    DescriptorName,
    Field(description="How a face becomes a vector: raw grey values, Gabor and gradient texture, or a network."),
]
KernelChoice = Annotated[KernelName, Field(description="The kernel between two vectors.")]
Width = Annotated[
    float,
    Field(
        ge=0.05,
        le=100,
        description="Gaussian kernel: exp(-squared distance / (width x typical squared distance)). "
        "Sigmoid kernel: tanh(dot product / (width x typical squared length) + offset).",
    ),
]
Components = Annotated[
    int | None, Field(ge=1, le=EIGEN_IMAGE_LIMIT, description="The most axes to keep; null keeps them all.")
]
Regularisation = Annotated[
    float,
    Field(ge=1e-4, le=10, description="Added to the within-class scatter. More gives a smoother model."),
]


def _without_shared_defaults(schema: dict[str, Any]) -> None:
    """Hide the shared parameters' defaults. A generated client sends every default it knows, which would reset them."""
    for name in SharedParameters.model_fields:
        del schema["properties"][name]["default"]


class SharedParameters(BaseModel):
    """Settings that outlive a change of recipe: each keeps its value until a request names it."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, json_schema_extra=_without_shared_defaults
    )

    names_recipe: ClassVar[bool] = False  # whether a request with this body chooses a recipe

    false_accept_rate: float = Field(
        0.01, ge=1e-4, le=0.5, description="The share of strangers who may get a name. Starts at 0.01."
    )
    modalities: list[Modality] = Field(
        ["face"], min_length=1, max_length=2, description='["face"], as a gallery starts, or ["face", "ear"].'
    )
    ear_weight: float = Field(0.5, ge=0.01, le=0.99, description="The ear's share of the fused kernel. Starts at 0.5.")

    @field_validator("modalities")
    @classmethod
    def _face_comes_first(cls, modalities: list[Modality]) -> list[Modality]:
        if "face" not in modalities:
            raise ValueError('send ["face"] or ["face", "ear"]')
        return ["face", "ear"] if "ear" in modalities else ["face"]

    def applied_to(self, current: "Recipe") -> "Recipe":
        """Return the `current` recipe, with the parameters that were set here."""
        return type(current)(**current.model_dump() | self.model_dump(exclude_unset=True))


class Recipe(SharedParameters):
    """The base of every recipe. `model.py` lists the subclasses that users can choose.

    A variant of a recipe subclasses it, and replaces the literal type of `recipe`, which mypy must be told to allow.
    """

    names_recipe: ClassVar[bool] = True
    title: ClassVar[str]
    # Whether the kernel ignores the gallery's spread, so that a solver can add images without starting again.
    fixed_kernel_scale: ClassVar[bool] = True
    image_limit: ClassVar[int] = 250_000  # a bounded model's points must fit in one database value
    tuning_limit: ClassVar[int] = 1_000  # a larger gallery is sampled down to this many images for tuning

    recipe: str
    descriptor: Descriptor = "pixels"
    kernel: KernelChoice = "gaussian"
    width: Width = 4.0
    degree: int = Field(2, ge=1, le=10, description="The polynomial kernel's degree.")
    offset: float = Field(1.0, ge=0, le=1e9, description="The polynomial or sigmoid kernel's constant.")

    @abstractmethod
    def fit(self, samples: Samples, modalities: Modalities, earlier: Matcher | None = None) -> Matcher:
        """Fit and calibrate. `earlier` is this recipe's fit of a prefix of the samples, and only saves time."""

    def extend(self, matcher: Matcher, samples: Samples, modalities: Modalities) -> Matcher | None:
        """Add the samples that were appended since `matcher` was fitted. Returns None if that needs a new fit."""
        return None

    def member_trials(self, samples: Samples, modalities: Modalities) -> Trials:
        """Run the genuine trials by which tuning compares parameters."""
        return self.fit(samples, modalities).held_out.members

    def grid(self, images: int, people: int) -> Grid:
        """Return the parameter values that tuning tries."""
        if self.kernel in ("gaussian", "sigmoid"):
            return {"width": [0.5, 2.0, 4.0, 16.0]}
        return {"degree": [1, 2, 3, 5]} if self.kernel == "polynomial" else {}

    @property
    def face_channels(self) -> list[Channel]:
        return [Channel("face", self.descriptor)]

    @property
    def ear_channel(self) -> Channel:
        """A face network is of no use for an ear, so texture takes its place."""
        return Channel("ear", "pixels" if self.descriptor == "pixels" else "texture")

    @property
    def channels(self) -> list[Channel]:
        return [*self.face_channels, self.ear_channel] if "ear" in self.modalities else self.face_channels

    @property
    def needs_networks(self) -> bool:
        return self.descriptor == "neural"

    def applied_to(self, current: "Recipe") -> "Recipe":
        """Return this recipe, with the `current` value of each shared parameter that it does not set."""
        kept = current.model_dump(include=set(SharedParameters.model_fields))
        return type(self)(**kept | self.model_dump(exclude_unset=True))

    def check_size(self, images: int) -> None:
        if images > self.image_limit:
            advice = "Use the recipe hybrid or kfda" if self.image_limit == EIGEN_IMAGE_LIMIT else "Use another gallery"
            raise KernelfaceError(
                Code.GALLERY_FULL,
                f"The recipe {self.recipe} takes at most {self.image_limit:,} images, and this would be {images:,}. "
                f"{advice}, or delete some images.",
            )

    def plain_space(self, samples: Samples, vectors: Vectors, rows: Ints) -> Space:
        """Return a space without fitted axes, for the `vectors` of these gallery `rows`. They scale the kernel."""
        is_fused = len({channel.modality for channel in vectors}) > 1
        weights = {"face": 1 - self.ear_weight, "ear": self.ear_weight}
        terms = []
        for channel, values in vectors.items():
            kind, square, spread = samples.kinds[channel], 1.0, 1.0
            if not (self.fixed_kernel_scale and kind.unit_length):
                values = values.astype(np.float64)  # float32 cannot tell a null space from rounding error
                square, spread = typical_scales(kind.comparable(values))
            kernel = scaled_kernel(
                self.kernel, degree=self.degree, offset=self.offset, width=self.width, square=square, spread=spread
            )
            weight = weights[channel.modality] if is_fused else 1.0
            terms.append(Term(kind, weight, kernel, values, rows, samples.labels[rows]))
        return Space(terms)

    def _method_for(self, labels: Ints) -> str:
        """Name the method that answers for these people. A discriminant needs two."""
        return self.title if np.ptp(labels) > 0 else "nearest descriptor, as there is one person"


class EigenRecipe(Recipe):
    """The papers' recipes solve an eigenproblem for their axes, and match the nearest neighbour on those axes."""

    fixed_kernel_scale: ClassVar[bool] = False
    image_limit: ClassVar[int] = EIGEN_IMAGE_LIMIT
    tuning_limit: ClassVar[int] = 300
    removes_common_face: ClassVar[bool] = False

    components: Components = None

    @abstractmethod
    def axes(self, gram: Floats, labels: Ints) -> Axes:
        """Fit axes to an (n, n) Gram matrix, with labels numbered from 0. There are none if the method is undefined."""

    def fit(self, samples: Samples, modalities: Modalities, earlier: Matcher | None = None) -> Matcher:
        """Calibrate the plain descriptors first. They answer if the method is undefined, and set the screen."""
        folds = _Folds(self, samples, modalities)
        space, rows, labels = folds.space, folds.space.rows, folds.space.labels
        size, by_descriptor = effective_size(labels), folds.held_out_by_descriptor()
        plain = calibrate(by_descriptor, self.false_accept_rate, size, space.descriptor_prior.scaled_to(size))
        axes = self.axes(folds.gram, number_people(labels))
        if not axes.dimension:
            method = f"nearest descriptor, as {self.title} is undefined for this gallery"
            return Matcher("exact", method, rows, labels, len(rows), space, by_descriptor, plain)

        points, held_out = axes.project(folds.gram), folds.held_out(by_descriptor)
        if min(count_people(held_out.true_strangers.labels), axes.dimension + 1) >= ENOUGH_PEOPLE:
            # Held-out trials cover only probes like the gallery's images. A probe that is farther away than almost
            # every impostor, as under very different light, can land anywhere on the axes, so it is screened out.
            screen = max(float(np.quantile(by_descriptor.strangers.distances, _SCREEN_QUANTILE)), plain.distance)
            threshold = replace(calibrate(held_out, self.false_accept_rate, size, None), screen=screen)
        else:
            # A few people span so few axes that impostors land on members. Only the descriptors can reject them.
            span = float(np.sqrt(squared_distances(points, points).max()))
            basis = f"a screen on the descriptors, as the axes are too few to reject by; it rests on {plain.evidence}"
            threshold = replace(plain, distance=span, evidence=basis, screen=plain.distance)
        space = AxesSpace(space.terms, axes, points)
        return Matcher("exact", self.title, rows, labels, len(rows), space, held_out, threshold)

    def member_trials(self, samples: Samples, modalities: Modalities) -> Trials:
        return _Folds(self, samples, modalities).members()

    def grid(self, images: int, people: int) -> Grid:
        return super().grid(images, people) | {"components": [*(n for n in (16, 32) if n < people - 1), None]}


class _Folds:
    """Cross-validates one of the papers' recipes, with one Gram matrix for all the folds."""

    def __init__(self, recipe: EigenRecipe, samples: Samples, modalities: Modalities) -> None:
        self._recipe, rows = recipe, samples.rows_of(modalities)
        self.space = recipe.plain_space(samples, samples.vectors(modalities, rows), rows)
        if recipe.removes_common_face:
            self.space = _without_common_face(self.space)
        self.gram, self._squared = self.space.compare(self.space.vectors())
        self._people = number_people(self.space.labels)

    def members(self) -> Trials:
        """Hold out each image once, unless it is its person's only one."""
        fold_of = (rank_within_person(self._people) + self._people) % _MEMBER_FOLDS
        fold_of[np.bincount(self._people)[self._people] == 1] = -1
        return Trials.joined([self._refitted(fold_of == fold) for fold in range(_MEMBER_FOLDS)])

    def held_out(self, by_descriptor: HeldOut) -> HeldOut:
        """Run the trials on refitted axes. The label errors remain those that were found by descriptor."""
        folds = 10 if len(self._people) <= 300 else 4  # a fit's cost is cubic in the number of images
        strangers = Trials.joined([self._refitted(self._people % folds == fold) for fold in range(folds)])
        size = held_out_size(self._people, folds)
        return replace(by_descriptor, members=self.members(), strangers=strangers, size=size)

    def held_out_by_descriptor(self) -> HeldOut:
        """Run the trials on plain descriptors, which need no fit."""
        rows, labels, prior = self.space.rows, self.space.labels, self.space.descriptor_prior
        neighbours = Neighbours.of(rows, labels, np.where(np.eye(len(rows), dtype=bool), np.inf, self._squared), labels)
        mislabelled, duplicates = neighbours.mislabelled(prior, labels), neighbours.duplicates(prior, labels)
        return HeldOut.of(rows, labels, self._squared, mislabelled, duplicates)

    def _refitted(self, held: Mask) -> Trials:
        """Match the `held` images with a fit of the others. There are no trials where that is undefined."""
        rows, labels, kept = self.space.rows, self.space.labels, ~held
        if not held.any() or not kept.any():
            return NO_TRIALS
        kernel_rows = self.gram[:, kept]
        if self._recipe.removes_common_face:  # the common face depends on the images that are kept
            kernel_rows, _ = _without_common_face(self.space.subset(kept)).compare(self.space.vectors())
        axes = self._recipe.axes(kernel_rows[kept], number_people(labels[kept]))
        if not axes.dimension:
            return NO_TRIALS
        points = axes.project(kernel_rows)
        trials = Trials.of(rows[held], labels[held], squared_distances(points[held], points[kept]), labels[kept])
        of_nearest = trials.nearest[:, None] == labels[kept]
        screened = self._squared[np.ix_(held, kept)].min(axis=1, where=of_nearest, initial=np.inf)
        return replace(trials, screened=np.sqrt(np.maximum(screened, 0)))


def _without_common_face(space: Space) -> Space:
    return Space([term.without_common_face() for term in space.terms])


class KpcaRecipe(EigenRecipe):
    """Kernel PCA with a nearest neighbour (Yang 2008)."""

    title: ClassVar[str] = "kernel PCA"

    recipe: Literal["kpca"]
    kernel: KernelChoice = "polynomial"
    components: Components = 32

    def axes(self, gram: Floats, labels: Ints) -> Axes:
        return fit_kpca(gram, self.components)

    def grid(self, images: int, people: int) -> Grid:
        return super().grid(images, people) | {"components": [*(n for n in (16, 32, 64, 128) if n < images), None]}


class PcaRecipe(KpcaRecipe):
    """Eigenfaces, a baseline."""

    title: ClassVar[str] = "PCA"

    recipe: Literal["pca"]  # type: ignore[assignment]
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


class KldaRecipe(EigenRecipe):
    """Plain kernel linear discriminant analysis."""

    title: ClassVar[str] = "kernel LDA"

    recipe: Literal["klda"]
    regularisation: Regularisation = 0.001

    def axes(self, gram: Floats, labels: Ints) -> Axes:
        return fit_klda(gram, labels, self.components, self.regularisation)

    def grid(self, images: int, people: int) -> Grid:
        return super().grid(images, people) | REGULARISATIONS


class IndividualKldaRecipe(KldaRecipe):
    """Kernel LDA after removing the face that all images have in common (Ma 2016)."""

    title: ClassVar[str] = "kernel LDA of individual differences"
    removes_common_face: ClassVar[bool] = True

    recipe: Literal["individual-klda"]  # type: ignore[assignment]


class FullSpaceKfdaRecipe(EigenRecipe):
    """Kernel Fisher analysis in the null space and the range of the within-class scatter (Yuan et al.)."""

    title: ClassVar[str] = "full-space kernel Fisher discriminant"

    recipe: Literal["full-space-kfda"]
    space: ScatterSpace = Field("full", description="Use both spaces, or one alone for comparison.")

    def axes(self, gram: Floats, labels: Ints) -> Axes:
        return fit_full_space(gram, labels, self.components, self.space)
