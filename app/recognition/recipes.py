"""A recipe's channels, kernel and method, and the recipes meant for everyday use."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from ..arrays import Floats, Ints
from ..errors import Code, KernelfaceError
from ..subspace.kernels import KernelName, scaled_kernel, typical_scales
from .calibration import ENOUGH_PEOPLE, HeldOut, Threshold, Trials, calibrate, trusted
from .descriptors import (
    ALTERED_VIEWS,
    EMBEDDING,
    FACE,
    MIRROR,
    Channel,
    DescriptorKind,
    DescriptorName,
    Samples,
    Source,
    Vectors,
    View,
    spread_sample,
)
from .fisher import NystromFit, extended_space, train_fisher
from .hybrid import FusedSpace, fit_and_calibrate, held_out_positions, survey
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

_SURVEYED_PAIRS = 1_000_000  # every pair of 1,000 images, in about 15 ms
_MOST_CLEANINGS = 2  # where two people's pictures were swapped, the first finds only one side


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
    modalities: list[Source] = Field(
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
    def _face_comes_first(cls, modalities: list[Source]) -> list[Source]:
        if "face" not in modalities:
            raise ValueError('send ["face"] or ["face", "ear"]')
        return ["face", "ear"] if "ear" in modalities else ["face"]

    def applied_to(self, current: "Recipe") -> "Recipe":
        return type(current)(**current.model_dump() | self.model_dump(exclude_unset=True))


class Recipe(SharedParameters):
    """A method's file subclasses this, and recipes.py lists the class."""

    names_recipe: ClassVar[bool] = True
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
    def fit(self, samples: Samples, view: View, earlier: Matcher | None = None) -> Matcher:
        """Fit and calibrate. `earlier` only saves time: it is this recipe's fit of the first of these samples."""

    def extend(self, matcher: Matcher, samples: Samples, view: View) -> Matcher | None:
        """The matcher for its samples with more at the end, or None if that takes a new fit."""
        return None

    def member_trials(self, samples: Samples, view: View) -> Trials:
        """Match images with a model that has not seen them."""
        return self.fit(samples, view).held_out.members

    def grid(self, images: int, people: int) -> Grid:
        """The values that tuning tries."""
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
        """Gallery settings that this recipe does not name are kept."""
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
        """This recipe's kernel, scaled to the vectors of one channel for each source."""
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
        """The vectors, their mean squared length, and the median squared distance between different ones.

        Float32 is not enough to tell a null space from rounding.
        """
        vectors = vectors.astype(np.float64)
        return vectors, *typical_scales(kind.comparable(vectors))


class FisherRecipe(Recipe):
    title: ClassVar[str] = "kernel Fisher discriminant"
    image_limit: ClassVar[int] = 250_000  # the bounded model's points must fit in one database value
    tuning_limit: ClassVar[int] = 1_000

    width: Width = 2.0
    regularisation: Regularisation = 0.005
    exact_limit: int = Field(
        3_000,
        ge=50,
        le=6_000,
        description="With more images than this, a bounded model with at most this many Nyström centres answers.",
    )
    dimension: int = Field(256, ge=8, le=384, description="The most axes that the bounded model keeps.")

    def fit(self, samples: Samples, view: View, earlier: Matcher | None = None) -> Matcher:
        (rows, bounded), channels = self.rows_to_fit(samples, view), samples.channels_of(view)
        space: Space
        if bounded:
            fit = NystromFit(self, samples, channels, rows)
            space, held_out, prior = fit.space(), fit.held_out(), None
        else:
            support = self.support(samples.kinds, samples.vectors(channels, rows), rows)
            known = [earlier.space] if earlier else []
            space, held_out = train_fisher(support, samples.labels[rows], self.regularisation, known)
            rows, prior = space.support.rows, space.prior()
        threshold = calibrate(
            held_out, self.false_accept_rate, effective_size(np.bincount(samples.labels[rows])), prior
        )
        return self.matcher(samples, view, rows, space, held_out, threshold)

    def extend(self, matcher: Matcher, samples: Samples, view: View) -> Matcher | None:
        """A larger gallery also gets a tighter threshold."""
        rows = samples.rows_of(view)
        if (space := extended_space(matcher.space, samples, rows, self.dimension)) is None:
            return None
        size = effective_size(np.bincount(samples.labels[rows]))
        threshold = calibrate(matcher.held_out, self.false_accept_rate, size, None)
        return self.matcher(samples, view, rows, space, matcher.held_out, threshold)

    def rows_to_fit(self, samples: Samples, view: View) -> tuple[Ints, bool]:
        """And whether they take Nyström centres. A few people do not: they need the descriptors to reject strangers."""
        rows = samples.rows_of(view)
        if len(rows) <= self.exact_limit or len(np.unique(samples.labels[rows])) >= ENOUGH_PEOPLE:
            return rows, len(rows) > self.exact_limit
        return rows[spread_sample(samples.labels[rows], self.exact_limit, 1)], False

    def matcher(
        self, samples: Samples, view: View, rows: Ints, space: Space, held_out: HeldOut, threshold: Threshold
    ) -> Matcher:
        seen, labels = len(samples.rows_of(view)), samples.labels[rows]
        bounded, people = seen > self.exact_limit, len(np.unique(labels))
        answering = self.title if "face" in view else FisherRecipe.title
        if people == 1:
            answering = "nearest descriptor, as there is one person"
        if bounded:
            answering += ", on Nyström centres" if people >= ENOUGH_PEOPLE else f", on a sample of {len(rows)} images"
        return Matcher("bounded" if bounded else "exact", answering, rows, labels, seen, space, held_out, threshold)

    def member_trials(self, samples: Samples, view: View) -> Trials:
        return self.model_copy(update={"exact_limit": len(samples.labels)}).fit(samples, view).held_out.members

    def grid(self, images: int, people: int) -> Grid:
        return super().grid(images, people) | REGULARISATIONS

    def _scaled(self, kind: DescriptorKind, vectors: Floats) -> tuple[Floats, float, float]:
        """A scale that ignores the gallery lets the solver add images without starting again."""
        return (vectors, 1.0, 1.0) if kind.unit_length else super()._scaled(kind, vectors)


class KfdaRecipe(FisherRecipe):
    """For face crops, and where there are no networks: a kernel Fisher discriminant on lighting-normalised texture."""

    recipe: Literal["kfda"]
    descriptor: Descriptor = "texture"


class _NetworkRecipe(FisherRecipe):
    """An ear alone is matched as under `kfda`, since a face network cannot describe it."""

    descriptor: Literal["neural"] = Field("neural", description="Always the face network.")
    exact_limit: int = Field(3_000, ge=50, le=6_000, description="As in kfda, for the model of ears alone.")
    dimension: int = Field(256, ge=8, le=384, description="As in kfda, for the model of ears alone.")

    def fit(self, samples: Samples, view: View, earlier: Matcher | None = None) -> Matcher:
        if "face" not in view:
            return super().fit(samples, view, earlier)
        everyone = samples.rows_of(view)
        support, mislabelled = self._without_misfiled(samples, everyone)
        rows, labels = support.rows, samples.labels[support.rows]

        tried = held_out_positions(labels)
        findings = replace(
            survey(support.part(tried).terms[0], labels[tried], len(tried) ** 2), mislabelled=mislabelled
        )
        face, held_out, threshold = fit_and_calibrate(
            samples, support, findings, self.regularisation, self.false_accept_rate
        )

        ears = [channel for channel in samples.channels_of(view) if channel.source == "ear"]
        space = face if view == FACE else FusedSpace(self._support(samples, ears, rows), face, self.ear_weight)
        answering = self.title if np.ptp(labels) > 0 else "nearest descriptor, as there is one person"
        return Matcher("bounded", answering, rows, labels, len(everyone), space, held_out, threshold)

    def extend(self, matcher: Matcher, samples: Samples, view: View) -> Matcher | None:
        return None if "face" in view else super().extend(matcher, samples, view)

    def member_trials(self, samples: Samples, view: View) -> Trials:
        return self.fit(samples, FACE).held_out.members

    def _without_misfiled(self, samples: Samples, rows: Ints) -> tuple[Support, Trials]:
        """The images that the model should answer with, and all those that are unlike their person."""
        channels, left_out = [channel for channel in (EMBEDDING, MIRROR) if channel in samples.kinds], list[Trials]()
        while True:
            support, labels = self._support(samples, channels, rows), samples.labels[rows]
            findings = survey(support.terms[0], labels, _SURVEYED_PAIRS)
            kept = trusted(rows, labels, findings)
            if kept.all() or len(left_out) == _MOST_CLEANINGS:
                return support, Trials.joined([*left_out, findings.mislabelled])
            left_out.append(findings.mislabelled[np.isin(findings.mislabelled.rows, rows[~kept])])
            rows = rows[kept]

    def _support(self, samples: Samples, channels: list[Channel], rows: Ints) -> Support:
        """A term for each channel, with no weights between them."""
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
