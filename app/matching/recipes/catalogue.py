"""Every recipe. The API, the command line and exports all take their list from here."""

from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter

from .full_space import FullSpaceKfdaRecipe
from .hybrid import HybridRecipe, NeuralRecipe
from .kfda import KfdaRecipe
from .klda import IndividualKldaRecipe, KldaRecipe
from .kpca import KpcaRecipe, PcaRecipe
from .lda import LdaRecipe
from .recipe import Recipe

_Listed = (
    HybridRecipe
    | KfdaRecipe
    | NeuralRecipe
    | KpcaRecipe
    | PcaRecipe
    | LdaRecipe
    | KldaRecipe
    | IndividualKldaRecipe
    | FullSpaceKfdaRecipe
)

AnyRecipe = Annotated[_Listed, Field(discriminator="recipe")]
RECIPES: dict[str, type[Recipe]] = {
    get_args(recipe.model_fields["recipe"].annotation)[0]: recipe for recipe in get_args(_Listed)
}
_PARSER: TypeAdapter[Recipe] = TypeAdapter(AnyRecipe)


def parse_recipe(fields: dict[str, Any]) -> Recipe:
    return _PARSER.validate_python(fields)


def default_recipe(*, has_networks: bool) -> Recipe:
    """What a new gallery gets."""
    return HybridRecipe(recipe="hybrid") if has_networks else KfdaRecipe(recipe="kfda")
