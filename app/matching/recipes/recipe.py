"""What every recipe has: channels, a kernel and a method, with their parameters. Each gallery stores its own."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from ...arrays import Floats, Ints
from ...errors import Code, KernelfaceError
from ...features.kinds import Channel, DescriptorName, Kind, Source
from ...subspace.kernels import KernelName, scaled_kernel, typical_scales
from ..calibration.held_out import Trials
from ..matcher import Matcher
from ..samples import Samples, Vectors, View
from ..spaces.support import Support, Term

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


def _without_default(schema: dict[str, Any]) -> None:
    """A generated client sends every default it knows, which would reset the setting."""
    schema.pop("default", None)


class GallerySettings(BaseModel):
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


class Recipe(GallerySettings):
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
        kept = current.model_dump(include=set(GallerySettings.model_fields))
        return type(self)(**kept | self.model_dump(exclude_unset=True))

    def check_size(self, images: int) -> None:
        if images > self.image_limit:
            advice = "Use the recipe hybrid or kfda" if self.image_limit == EIGEN_IMAGE_LIMIT else "Use another gallery"
            raise KernelfaceError(
                Code.GALLERY_FULL,
                f"The recipe {self.recipe} takes at most {self.image_limit:,} images, and this would be {images:,}. "
                f"{advice}, or delete some images.",
            )

    def support(self, kinds: Mapping[Channel, Kind], vectors: Vectors, rows: Ints) -> Support:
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

    def _scaled(self, kind: Kind, vectors: Floats) -> tuple[Floats, float, float]:
        """The vectors, their mean squared length, and the median squared distance between different ones.

        Float32 is not enough to tell a null space from rounding.
        """
        vectors = vectors.astype(np.float64)
        return vectors, *typical_scales(kind.comparable(vectors))
