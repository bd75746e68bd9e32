"""Every recipe. The API, the command line and exports all take their list from here."""

from collections.abc import Mapping
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter, ValidationError

from ...errors import Code, KernelfaceError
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


def recipe_named(name: str, parameters: Mapping[str, Any]) -> Recipe:
    if name not in RECIPES:
        raise KernelfaceError(Code.INVALID_REQUEST, f"There is no recipe {name}. Choose from {', '.join(RECIPES)}.")
    if unknown := [key for key in parameters if key not in RECIPES[name].model_fields]:
        known = ", ".join(sorted(RECIPES[name].model_fields.keys() - {"recipe"}))
        raise KernelfaceError(Code.INVALID_REQUEST, f"The recipe {name} has no parameter {unknown[0]}. It has {known}.")
    try:
        return parse_recipe({**parameters, "recipe": name})
    except ValidationError as error:
        problems = "; ".join(f"{fault['loc'][1]}={fault['input']}: {fault['msg']}" for fault in error.errors())
        raise KernelfaceError(Code.INVALID_REQUEST, f"In the recipe {name}, {problems}.") from None


def default_recipe(*, has_networks: bool) -> Recipe:
    """What a new gallery gets."""
    return HybridRecipe(recipe="hybrid") if has_networks else KfdaRecipe(recipe="kfda")
