"""Recipes: a descriptor, a kernel and a method, with their parameters. `paper_recipes` has the papers' methods."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from ..arrays import Floats, Ints
from ..errors import Code, KernelfaceError
from ..subspace.kernels import KernelName, scaled_kernel, typical_scales
from .calibration import ENOUGH_PEOPLE, Findings, HeldOut, Threshold, Trials, calibrate, trusted_mask
from .descriptors import (
    ALTERED_VIEWS,
    EMBEDDING,
    FACE,
    MIRROR,
    Channel,
    DescriptorKind,
    DescriptorName,
    Modalities,
    Modality,
    Samples,
    Vectors,
    spread_sample,
)
from .fisher import NystromFit, extended_space, train_fisher
from .hybrid import FusedSpace, fit_and_calibrate, held_out_indices, survey_labels
from .priors import effective_size
from .spaces import Matcher, Space, Support, Term

Grid = dict[str, list[float | int | None]]

# Most of the papers' methods solve N x N eigenproblems at every write.
EIGEN_IMAGE_LIMIT = 2_500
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

_SURVEYED_PAIRS = 1_000_000  # compared for label errors at each fit: every pair of 1,000 images, in about 15 ms
_MAX_CLEANING_ROUNDS = 2  # if two people's images were swapped, the first round finds only one side
_FISHER_IMAGE_LIMIT = 250_000  # the bounded model's points must fit in one database value
_ONE_PERSON = "nearest descriptor, as there is one person"


def _without_default(schema: dict[str, Any]) -> None:
    """A generated client sends every default it knows, which would reset the setting."""
    schema.pop("default", None)


class SharedParameters(BaseModel):
    """Settings that outlive a change of recipe: each keeps its value until a request names it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    names_recipe: ClassVar[bool] = False

    false_accept_rate: float = Field(
        0.01,
        ge=1e-4,
        le=0.5,
        description="The share of strangers who may get a name. Starts at 0.01.",
        json_schema_extra=_without_default,
    )
    modalities: list[Modality] = Field(
        ["face"],
        min_length=1,
        max_length=2,
        description='["face"], as a gallery starts, or ["face", "ear"].',
        json_schema_extra=_without_default,
    )
    ear_weight: float = Field(
        0.5,
        ge=0.01,
        le=0.99,
        description="The ear's share of the fused kernel. Starts at 0.5.",
        json_schema_extra=_without_default,
    )

    @field_validator("modalities")
    @classmethod
    def _face_comes_first(cls, modalities: list[Modality]) -> list[Modality]:
        if "face" not in modalities:
            raise ValueError('send ["face"] or ["face", "ear"]')
        return ["face", "ear"] if "ear" in modalities else ["face"]

    def applied_to(self, current: "Recipe") -> "Recipe":
        return type(current)(**current.model_dump() | self.model_dump(exclude_unset=True))


class Recipe(SharedParameters):
    """The base of every recipe. `model.py` lists the subclasses that users can choose."""

    names_recipe: ClassVar[bool] = True
    # Whether the kernel ignores the gallery's spread, so that a solver can add images without starting again.
    fixed_kernel_scale: ClassVar[bool] = False
    title: ClassVar[str]
    image_limit: ClassVar[int]
    tuning_limit: ClassVar[int]  # a larger gallery is sampled down for tuning

    recipe: str
    descriptor: Descriptor = "pixels"
    kernel: KernelChoice = "gaussian"
    width: Width = 4.0
    degree: int = Field(2, ge=1, le=10, description="The polynomial kernel's degree.")
    offset: float = Field(1.0, ge=0, le=1e9, description="The polynomial or sigmoid kernel's constant.")

    @abstractmethod
    def fit(self, samples: Samples, view: Modalities, earlier: Matcher | None = None) -> Matcher:
        """Fit and calibrate. `earlier` is this recipe's fit of a prefix of the samples, and only saves time."""

    def extend(self, matcher: Matcher, samples: Samples, view: Modalities) -> Matcher | None:
        """Add the samples that were appended since `matcher` was fitted. Returns None if that needs a new fit."""
        return None

    def member_trials(self, samples: Samples, view: Modalities) -> Trials:
        """Run the genuine trials by which tuning compares parameters."""
        return self.fit(samples, view).held_out.members

    def grid(self, images: int, people: int) -> Grid:
        """Return the parameter values that tuning tries."""
        if self.kernel in ("gaussian", "sigmoid"):
            return {"width": [0.5, 2.0, 4.0, 16.0]}
        return {"degree": [1, 2, 3, 5]} if self.kernel == "polynomial" else {}

    @property
    def face_channels(self) -> list[Channel]:
        return [Channel("face", self.descriptor)]

    @property
    def channels(self) -> list[Channel]:
        # A face network cannot describe an ear.
        ear = Channel("ear", "pixels" if self.descriptor == "pixels" else "texture")
        channels = [*self.face_channels, ear]
        return [channel for channel in channels if channel.source in self.modalities]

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

    def support(self, kinds: Mapping[Channel, DescriptorKind], vectors: Vectors, rows: Ints) -> Support:
        """Scale this recipe's kernel to the training vectors, which have one channel for each modality."""
        weights = {"face": 1 - self.ear_weight, "ear": self.ear_weight}
        terms = []
        for channel, values in vectors.items():
            kind = kinds[channel]
            values, square, spread = self._scaled(kind, values)
            kernel = scaled_kernel(
                self.kernel, degree=self.degree, offset=self.offset, width=self.width, square=square, spread=spread
            )
            terms.append(Term(kind, weights[channel.source] if len(vectors) > 1 else 1.0, kernel, values, rows))
        return Support(tuple(terms))

    def _scaled(self, kind: DescriptorKind, vectors: Floats) -> tuple[Floats, float, float]:
        """Return the vectors, their mean squared length, and the median squared distance between them."""
        if self.fixed_kernel_scale and kind.unit_length:
            return vectors, 1.0, 1.0
        vectors = vectors.astype(np.float64)  # float32 cannot tell a null space from rounding error
        return vectors, *typical_scales(kind.comparable(vectors))


class KfdaRecipe(Recipe):
    """For face crops, and where there are no networks: a kernel Fisher discriminant on lighting-normalised texture."""

    title: ClassVar[str] = "kernel Fisher discriminant"
    fixed_kernel_scale: ClassVar[bool] = True
    image_limit: ClassVar[int] = _FISHER_IMAGE_LIMIT
    tuning_limit: ClassVar[int] = 1_000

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

    def fit(self, samples: Samples, view: Modalities, earlier: Matcher | None = None) -> Matcher:
        (rows, bounded), channels = self._rows_to_fit(samples, view), samples.channels_of(view)
        space: Space
        if bounded:
            support_of = partial(self.support, samples.kinds)
            fit = NystromFit(samples, channels, rows, support_of, self.exact_limit, self.regularisation, self.dimension)
            space, held_out, prior = fit.space(), fit.held_out(), None
        else:
            support = self.support(samples.kinds, samples.vectors(channels, rows), rows)
            reusable = [earlier.space] if earlier else []
            space, held_out = train_fisher(support, samples.labels[rows], self.regularisation, reusable)
            rows, prior = space.support.rows, space.prior()
        threshold = calibrate(
            held_out, self.false_accept_rate, effective_size(np.bincount(samples.labels[rows])), prior
        )
        return self._matcher(samples, view, rows, space, held_out, threshold)

    def extend(self, matcher: Matcher, samples: Samples, view: Modalities) -> Matcher | None:
        """Project the new images on a bounded model's axes, and tighten the threshold for the larger gallery."""
        rows = samples.rows_of(view)
        if (space := extended_space(matcher.space, samples, rows, self.dimension)) is None:
            return None
        size = effective_size(np.bincount(samples.labels[rows]))
        threshold = calibrate(matcher.held_out, self.false_accept_rate, size, None)
        return self._matcher(samples, view, rows, space, matcher.held_out, threshold)

    def member_trials(self, samples: Samples, view: Modalities) -> Trials:
        return self.model_copy(update={"exact_limit": len(samples.labels)}).fit(samples, view).held_out.members

    def grid(self, images: int, people: int) -> Grid:
        return super().grid(images, people) | REGULARISATIONS

    def _rows_to_fit(self, samples: Samples, view: Modalities) -> tuple[Ints, bool]:
        """Return the rows to fit, and whether to use Nyström centres.

        A few people with many images are sampled instead, because only the exact model rejects impostors among so few.
        """
        rows = samples.rows_of(view)
        if len(rows) <= self.exact_limit or len(np.unique(samples.labels[rows])) >= ENOUGH_PEOPLE:
            return rows, len(rows) > self.exact_limit
        return rows[spread_sample(samples.labels[rows], self.exact_limit, 1)], False

    def _matcher(
        self, samples: Samples, view: Modalities, rows: Ints, space: Space, held_out: HeldOut, threshold: Threshold
    ) -> Matcher:
        seen, labels = len(samples.rows_of(view)), samples.labels[rows]
        bounded, people = seen > self.exact_limit, len(np.unique(labels))
        answering = self.title if people > 1 else _ONE_PERSON
        if bounded:
            answering += ", on Nyström centres" if people >= ENOUGH_PEOPLE else f", on a sample of {len(rows)} images"
        return Matcher("bounded" if bounded else "exact", answering, rows, labels, seen, space, held_out, threshold)


class _NetworkRecipe(Recipe):
    """A discriminant on a face network's embedding. The network cannot describe an ear, so `kfda` matches lone ears."""

    fixed_kernel_scale: ClassVar[bool] = True
    image_limit: ClassVar[int] = _FISHER_IMAGE_LIMIT
    tuning_limit: ClassVar[int] = 1_000

    descriptor: Literal["neural"] = Field("neural", description="Always the face network.")
    width: Width = 2.0
    regularisation: Regularisation = 0.005
    exact_limit: int = Field(3_000, ge=50, le=6_000, description="As in kfda, for the model of ears alone.")
    dimension: int = Field(256, ge=8, le=384, description="As in kfda, for the model of ears alone.")

    def fit(self, samples: Samples, view: Modalities, earlier: Matcher | None = None) -> Matcher:
        if "face" not in view:
            return self._ear_recipe().fit(samples, view, earlier)
        all_rows = samples.rows_of(view)
        support, mislabelled = self._without_mislabelled(samples, all_rows)
        rows, labels = support.rows, samples.labels[support.rows]

        held = held_out_indices(labels)
        duplicates = survey_labels(support.subset(held).terms[0], labels[held], len(held) ** 2).duplicates
        face, held_out, threshold = fit_and_calibrate(
            samples, support, Findings(mislabelled, duplicates), self.regularisation, self.false_accept_rate
        )

        ears = [channel for channel in samples.channels_of(view) if channel.source == "ear"]
        space = face if view == FACE else FusedSpace(self._support(samples, ears, rows), face, self.ear_weight)
        answering = self.title if np.ptp(labels) > 0 else _ONE_PERSON
        return Matcher("bounded", answering, rows, labels, len(all_rows), space, held_out, threshold)

    def extend(self, matcher: Matcher, samples: Samples, view: Modalities) -> Matcher | None:
        return None if "face" in view else self._ear_recipe().extend(matcher, samples, view)

    def member_trials(self, samples: Samples, view: Modalities) -> Trials:
        return self.fit(samples, FACE).held_out.members

    def grid(self, images: int, people: int) -> Grid:
        return super().grid(images, people) | REGULARISATIONS

    def _ear_recipe(self) -> KfdaRecipe:
        return KfdaRecipe(recipe="kfda", **self.model_dump(exclude={"recipe", "descriptor"}))

    def _without_mislabelled(self, samples: Samples, rows: Ints) -> tuple[Support, Trials]:
        """Return the support without the images that show another member, and every image that seems mislabelled."""
        channels, left_out = [channel for channel in (EMBEDDING, MIRROR) if channel in samples.kinds], list[Trials]()
        while True:
            support, labels = self._support(samples, channels, rows), samples.labels[rows]
            findings = survey_labels(support.terms[0], labels, _SURVEYED_PAIRS)
            kept = trusted_mask(rows, labels, findings)
            if kept.all() or len(left_out) == _MAX_CLEANING_ROUNDS:
                return support, Trials.joined([*left_out, findings.mislabelled])
            left_out.append(findings.mislabelled[np.isin(findings.mislabelled.rows, rows[~kept])])
            rows = rows[kept]

    def _support(self, samples: Samples, channels: list[Channel], rows: Ints) -> Support:
        """Build a support with an unweighted term for each channel."""
        alone = (self.support(samples.kinds, samples.vectors([channel], rows), rows) for channel in channels)
        return Support(tuple(support.terms[0] for support in alone))


class HybridRecipe(_NetworkRecipe):
    """The default, for ordinary photos: kernel Fisher on a face network, fitted on altered views of the faces."""

    title: ClassVar[str] = "kernel Fisher discriminant on the embedding, fitted on altered views"

    recipe: Literal["hybrid"]

    @property
    def face_channels(self) -> list[Channel]:
        return [EMBEDDING, MIRROR, ALTERED_VIEWS]


class NeuralRecipe(_NetworkRecipe):
    """The same model, fitted on the enrolled pictures' plain embeddings alone."""

    title: ClassVar[str] = "kernel Fisher discriminant on the embedding"

    recipe: Literal["neural"]
