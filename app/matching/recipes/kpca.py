"""Kernel PCA, and eigenfaces as its linear case."""

from typing import ClassVar, Literal

from ...arrays import Floats, Ints
from ...subspace.axes import Axes
from ...subspace.kpca import fit_kpca
from ..spaces.eigen import EigenRecipe
from .recipe import Components, Grid, KernelChoice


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
