"""The full-space kernel Fisher discriminant."""

from typing import ClassVar, Literal

from pydantic import Field

from ...arrays import Floats, Ints
from ...subspace.axes import Axes
from ...subspace.full_space import Space, fit_full_space
from ..spaces.eigen import EigenRecipe


class FullSpaceKfdaRecipe(EigenRecipe):
    """Kernel Fisher analysis in the null space and the range of the within-class scatter (Yuan et al.)."""

    title: ClassVar[str] = "full-space kernel Fisher discriminant"

    recipe: Literal["full-space-kfda"]
    space: Space = Field("full", description="Use both spaces, or one alone for comparison.")

    def axes(self, gram: Floats, labels: Ints) -> Axes:
        return fit_full_space(gram, labels, self.components, self.space)
