"""From a Python program's arguments to a recipe, with the networks that it needs."""

import sys
import warnings
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from ..errors import Code, KernelfaceError
from ..features.extractor import Extractor
from ..matching.recipes.catalogue import RECIPES, default_recipe, parse_recipe
from ..matching.recipes.recipe import Recipe
from ..networks import download, weights
from ..settings import Settings


def choose(name: str | None, parameters: Mapping[str, Any], settings: Settings) -> tuple[Recipe, Extractor]:
    """Without a name, the recipe is the one that a server's new gallery would get."""
    recipe = recipe_named(name or default_recipe(has_networks=True).recipe, parameters)
    extractor = Extractor(settings)
    if recipe.needs_networks:
        cause = fetch_networks(settings)
        if not name and not extractor.has_networks:
            warnings.warn(
                f"{cause} So the recipe is kfda, which suits face crops but names few people from ordinary photos. "
                "Run `kernelface weights pull`, or ask for kfda by name.",
                stacklevel=3,
            )
            recipe = recipe_named(default_recipe(has_networks=False).recipe, parameters)
    return recipe, extractor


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


def fetch_networks(settings: Settings) -> str:
    """As a server's first start does. Returns what to say if they are still missing."""
    try:
        if download.may_download() and weights.lacking(files := weights.needed(settings), settings.weights_folders):
            print("kernelface: downloading the face networks (11 MB, once).", file=sys.stderr)
            download.fetch(files, settings)
    except KernelfaceError as error:
        return error.detail
    return "The face networks are missing."
