"""Recipes as they are written on a command line: `kfda,pca`, or `kpca:degree=3,components=64`."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from ..errors import Code, KernelfaceError
from ..recognition.recipe import Recipe
from ..recognition.recipes import RECIPES, parse_recipe

# Not everyone has the networks.
_ALL = [name for name in RECIPES if not parse_recipe({"recipe": name}).needs_networks]


def parse_recipes(options: Sequence[str]) -> dict[str, Recipe]:
    """Each recipe under its label. A word with `=` is a parameter of the name before it."""
    named: list[tuple[str, dict[str, str]]] = []
    for word in re.findall(r"[^,:\s]+", ",".join(options)):
        key, equals, value = word.partition("=")
        if not equals:
            named.append((word, {}))
        elif named:
            named[-1][1][key.replace("-", "_")] = value
        else:
            raise KernelfaceError(Code.INVALID_REQUEST, f"Put a recipe before its parameters, as in kpca:{word}.")
    if not named:
        raise KernelfaceError(Code.INVALID_REQUEST, f"Name a recipe: {', '.join(RECIPES)} or all.")
    return {
        _label(name, parameters): _recipe(name, parameters)
        for word, parameters in named
        for name in (_ALL if word == "all" else [word])
    }


def _label(name: str, parameters: dict[str, str]) -> str:
    written = ",".join(f"{key}={value}" for key, value in parameters.items())
    return f"{name}:{written}" if written else name


def _recipe(name: str, parameters: dict[str, str]) -> Recipe:
    if name not in RECIPES:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"There is no recipe {name}. Choose from {', '.join(RECIPES)} or all."
        )
    known = sorted(RECIPES[name].model_fields.keys() - {"recipe", "modalities"})
    if unknown := [key for key in parameters if key not in known]:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"The recipe {name} has no parameter {unknown[0]}. It has {', '.join(known)}."
        )
    fields: dict[str, Any] = dict(parameters)
    # "null" is also the name of a space.
    fields |= {key: None for key, value in parameters.items() if value == "null" and key != "space"}
    try:
        return parse_recipe(fields | {"recipe": name})
    except ValidationError as error:
        problems = "; ".join(f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
        raise KernelfaceError(Code.INVALID_REQUEST, f"In the recipe {name}, {problems}.") from error
