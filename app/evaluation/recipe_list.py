"""Recipes as they are written on a command line: `kfda,pca`, or `kpca:degree=3,components=64`."""

import re
from collections.abc import Sequence
from typing import Any, get_args

from pydantic import ValidationError

from ..errors import Code, KernelfaceError
from ..recognition.recipes import Recipe, parse_recipe

_CLASSES = {get_args(recipe.model_fields["recipe"].annotation)[0]: recipe for recipe in get_args(Recipe)}
# The neural recipe needs weights, which not everyone has.
_ALL = [name for name in _CLASSES if name != "neural"]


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
        raise KernelfaceError(Code.INVALID_REQUEST, f"Name a recipe: {', '.join(_CLASSES)} or all.")
    return {
        _label(name, parameters): _recipe(name, parameters)
        for word, parameters in named
        for name in (_ALL if word == "all" else [word])
    }


def _label(name: str, parameters: dict[str, str]) -> str:
    written = ",".join(f"{key}={value}" for key, value in parameters.items())
    return f"{name}:{written}" if written else name


def _recipe(name: str, parameters: dict[str, str]) -> Recipe:
    if name not in _CLASSES:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"There is no recipe {name}. Choose from {', '.join(_CLASSES)} or all."
        )
    known = sorted(_CLASSES[name].model_fields.keys() - {"recipe", "modalities"})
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
