"""Kernel linear discriminant analysis, plain and on individual differences."""

from typing import ClassVar, Literal

from ...arrays import Floats, Ints
from ...subspace.axes import Axes
from ...subspace.klda import fit_klda
from ..spaces.eigen import EigenRecipe
from ..spaces.support import Support
from .recipe import REGULARISATIONS, Grid, Regularisation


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
        return self.prepared(support.part(kept)).compare(support.own())[0]
