"""Fisherfaces."""

from typing import ClassVar, Literal

from pydantic import Field

from ...arrays import Floats, Ints
from ...subspace.axes import Axes
from ...subspace.lda import fit_lda
from ..spaces.eigen import EigenRecipe
from .recipe import EIGEN_IMAGE_LIMIT, Grid, KernelChoice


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
