"""Recipes: a descriptor, a kernel and a method, with their parameters. Each gallery stores its own."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, field_validator

from ..descriptors.describer import DescriptorName
from ..subspace.full_space import Space
from ..subspace.kernels import KernelName

Modality = Literal["face", "ear"]

# The paper recipes solve N x N eigenproblems at every write. The others switch to a bounded model, whose
# points must fit in one database value.
PAPER_IMAGE_LIMIT = 2_500
BOUNDED_IMAGE_LIMIT = 250_000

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
    int | None, Field(ge=1, le=PAPER_IMAGE_LIMIT, description="The most axes to keep; null keeps them all.")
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


class _KernelRecipe(GallerySettings):
    descriptor: Descriptor = "pixels"
    kernel: KernelChoice = "gaussian"
    width: Width = 4.0
    degree: int = Field(2, ge=1, le=10, description="The polynomial kernel's degree.")
    offset: float = Field(1.0, ge=0, le=1e9, description="The polynomial or sigmoid kernel's constant.")


class FisherRecipe(_KernelRecipe):
    width: Width = 2.0
    regularisation: Regularisation = 0.005
    exact_limit: int = Field(
        3_000,
        ge=50,
        le=6_000,
        description="With more images than this, a bounded model with at most this many landmarks answers.",
    )
    dimension: int = Field(256, ge=8, le=384, description="The most axes that the bounded model keeps.")


class KfdaRecipe(FisherRecipe):
    """The default: a regularised kernel Fisher discriminant on lighting-normalised texture."""

    recipe: Literal["kfda"]
    descriptor: Descriptor = "texture"


class NeuralRecipe(FisherRecipe):
    """For unconstrained photos: the same discriminant on a face network's embedding. Needs weights."""

    recipe: Literal["neural"]
    descriptor: Literal["neural"] = Field("neural", description="Always the face network.")


class KpcaRecipe(_KernelRecipe):
    """Kernel PCA with a nearest neighbour (Yang 2008)."""

    recipe: Literal["kpca"]
    kernel: KernelChoice = "polynomial"
    components: Components = 32


class PcaRecipe(_KernelRecipe):
    """Eigenfaces, a baseline."""

    recipe: Literal["pca"]
    kernel: KernelChoice = "linear"
    components: Components = 32


class LdaRecipe(_KernelRecipe):
    """Fisherfaces, a baseline."""

    recipe: Literal["lda"]
    kernel: KernelChoice = "linear"
    components: Components = None
    pca_components: int | None = Field(
        None,
        ge=1,
        le=PAPER_IMAGE_LIMIT,
        description="Principal components kept before the discriminant; null keeps images minus people.",
    )


class KldaRecipe(_KernelRecipe):
    """Plain kernel linear discriminant analysis."""

    recipe: Literal["klda"]
    components: Components = None
    regularisation: Regularisation = 0.001


class IndividualKldaRecipe(_KernelRecipe):
    """Kernel LDA after removing the face that all images have in common (Ma 2016)."""

    recipe: Literal["individual-klda"]
    components: Components = None
    regularisation: Regularisation = 0.001


class FullSpaceKfdaRecipe(_KernelRecipe):
    """Kernel Fisher analysis in the null space and the range of the within-class scatter (Yuan et al.)."""

    recipe: Literal["full-space-kfda"]
    components: Components = None
    space: Space = Field("full", description="Use both spaces, or one alone for comparison.")


PaperRecipe = KpcaRecipe | PcaRecipe | LdaRecipe | KldaRecipe | IndividualKldaRecipe | FullSpaceKfdaRecipe
Recipe = KfdaRecipe | NeuralRecipe | PaperRecipe

DEFAULT_RECIPE = KfdaRecipe(recipe="kfda")
_RECIPES: TypeAdapter[Recipe] = TypeAdapter(Annotated[Recipe, Field(discriminator="recipe")])


def parse_recipe(fields: dict[str, Any]) -> Recipe:
    return _RECIPES.validate_python(fields)


def updated(current: Recipe, change: GallerySettings) -> Recipe:
    """Apply a new recipe, or settings alone. Gallery settings that `change` does not name are kept."""
    kept = set(GallerySettings.model_fields) if hasattr(change, "recipe") else None
    return parse_recipe(current.model_dump(include=kept) | change.model_dump(exclude_unset=True))


def image_limit(recipe: Recipe) -> int:
    return BOUNDED_IMAGE_LIMIT if isinstance(recipe, FisherRecipe) else PAPER_IMAGE_LIMIT
