"""Parse recipes as written on a command line: `kfda,pca`, `kpca:degree=3,components=64` or `kpca:degree=1..7`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import product
from typing import NamedTuple, get_args

from ..errors import Code, KernelfaceError
from ..recognition.model import RECIPES, recipe_named
from ..recognition.recipes import Recipe
from ..subspace.kernels import KERNEL_PARAMETERS, ignored_by

# Each recipe takes a fit for every split, so a longer list is a typing mistake or days of work.
_MAX_RECIPES = 500
_NUMBER = r"(\d{1,12}(?:\.\d{1,12})?)"
_RANGE = re.compile(rf"{_NUMBER}\.\.{_NUMBER}(?:\.\.{_NUMBER})?")

_Parameters = Mapping[str, str]  # one value for each parameter, as text
_Values = dict[str, list[str]]  # all the values given for each parameter


@dataclass(frozen=True)
class Sweep:
    """Recipes that differ in one parameter alone: one line of a plot."""

    parameter: str
    title: str  # the recipe's name with its other parameters
    labels: dict[str, str]  # the label of each value's recipe


class RecipeList(NamedTuple):
    recipes: dict[str, Recipe]  # by label
    sweeps: list[Sweep]


def _label(name: str, parameters: _Parameters) -> str:
    written = ",".join(f"{key}={value}" for key, value in parameters.items())
    return f"{name}:{written}" if written else name


def expand_range(word: str) -> list[str]:
    """Expand a range such as `1..7` or `10..100..10`, which includes both ends. Any other word is one value."""
    if ".." not in word:
        return [word]
    if found := _RANGE.fullmatch(word):
        first, last, step = map(Decimal, found.groups("1"))
        if first <= last and step and (found[3] or first % 1 == last % 1 == 0):
            count = int((last - first) / step) + 1
            _check_count(count)
            return [f"{(first + step * turn).normalize():f}" for turn in range(count)]
    raise KernelfaceError(
        Code.INVALID_REQUEST,
        f"{word} is not a range. Write first..last for whole numbers, as in 1..7, or first..last..step, as in "
        "0.5..4..0.5, or list the values with commas.",
    )


def _check_count(recipes: int) -> None:
    if recipes > _MAX_RECIPES:
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            f"That is {recipes:,} recipes, and the limit is {_MAX_RECIPES}. Take larger steps, as in 10..100..10.",
        )


def _sweeps(name: str, values: Mapping[str, Sequence[str]], variants: Iterable[_Parameters]) -> list[Sweep]:
    """Put the parameter with the most values on the x axis. Each combination of the others is one line."""
    swept = [key for key in values if len(values[key]) > 1]
    if not swept:
        return []
    x_parameter = max(swept, key=lambda key: (key != "descriptor", len(values[key])))
    lines: dict[str, dict[str, str]] = defaultdict(dict)
    for variant in variants:
        if x_parameter in variant:
            others = {key: value for key, value in variant.items() if key != x_parameter}
            lines[_label(name, others)][variant[x_parameter]] = _label(name, variant)
    return [Sweep(x_parameter, title, labels) for title, labels in lines.items()]


def parse_recipes(options: Sequence[str], *, descriptors: Sequence[str] = (), has_networks: bool = False) -> RecipeList:
    """Build a recipe for every combination of values. `descriptors` apply to each recipe that names no descriptor."""
    descriptors = list(dict.fromkeys(_words(descriptors)))
    listed = RecipeList({}, [])
    for word, values in _group_by_recipe(options):
        same_descriptor = bool(descriptors) or "descriptor" in values
        names = (
            _runnable_recipes(has_networks=has_networks, same_descriptor=same_descriptor) if word == "all" else [word]
        )
        used: set[str] = set()
        for name in names:
            shared: dict[str, str] = {}
            own = {key: values[key] for key in values if key in RECIPES[name].model_fields or word != "all"}
            if descriptors and "descriptor" not in own and _has_choice_of_descriptor(name):
                if len(descriptors) == 1:  # shared by all recipes, so left out of their labels
                    shared["descriptor"] = descriptors[0]
                else:
                    own["descriptor"] = descriptors
            variants = _variants(name, own)
            listed.recipes.update({_label(name, each): _recipe(name, shared | each) for each in variants})
            listed.sweeps.extend(_sweeps(name, own, variants))
            _check_count(len(listed.recipes))
            used.update(*variants)
        if unused := [key for key in values if key not in used]:
            raise _unused_parameter_error(word, unused[0], values)
    return listed


def _words(options: Sequence[str]) -> list[str]:
    return re.findall(r"[^,:\s]+", ",".join(options))


def _group_by_recipe(options: Sequence[str]) -> list[tuple[str, _Values]]:
    """Group words by recipe. `key=value` belongs to the preceding recipe, and a bare value to the preceding key."""
    requests: list[tuple[str, _Values]] = []
    key = ""
    for word in _words(options):
        if word in RECIPES or word == "all":
            requests.append((word, {}))
            key = ""
        elif "=" in word:
            if not requests:
                raise _invalid(f"Put a recipe before its parameters, as in kpca:{word}.")
            key, _, value = word.partition("=")
            key = key.replace("-", "_")
            requests[-1][1].setdefault(key, []).extend(expand_range(value))
        elif key and (not word[0].isalpha() or word == "null" or word in _choices(key)):
            requests[-1][1][key] += expand_range(word)
        else:
            other = f" The parameter {key} takes {', '.join(_choices(key))}." if _choices(key) else ""
            raise _invalid(f"There is no recipe {word}. Choose from {', '.join(RECIPES)} or all.{other}")
    if not requests:
        raise _invalid(f"Name a recipe: {', '.join(RECIPES)} or all.")
    return requests


def _runnable_recipes(*, has_networks: bool, same_descriptor: bool) -> list[str]:
    runnable = [name for name in RECIPES if has_networks or not _recipe(name, {}).needs_networks]
    return [name for name in runnable if not same_descriptor or _has_choice_of_descriptor(name)]


def _variants(name: str, values: _Values) -> list[dict[str, str]]:
    """List the combinations of values. Parameters that the kernel ignores are dropped, so no model appears twice."""
    _check_count(math.prod(map(len, values.values())))
    variants = {}
    for chosen in product(*values.values()):
        written = dict(zip(values, chosen, strict=True))
        ignored = ignored_by(_recipe(name, written).kernel)
        variant = {key: value for key, value in written.items() if key not in ignored}
        variants[_label(name, variant)] = variant
    return list(variants.values())


def _recipe(name: str, parameters: _Parameters) -> Recipe:
    if "modalities" in parameters:
        raise _invalid("The modalities follow the data. For faces and ears, use --ears.")
    # "null" means None, except in space=null.
    nulls = [key for key, value in parameters.items() if value == "null" and value not in _choices(key)]
    return recipe_named(name, {**parameters, **dict.fromkeys(nulls)})


def _choices(key: str) -> list[str]:
    """List the words that a parameter accepts, in any recipe."""
    fields = [recipe.model_fields[key] for recipe in RECIPES.values() if key in recipe.model_fields]
    return list({word: None for field in fields for word in get_args(field.annotation) if isinstance(word, str)})


def _has_choice_of_descriptor(name: str) -> bool:
    return len(get_args(RECIPES[name].model_fields["descriptor"].annotation)) > 1


def _unused_parameter_error(word: str, key: str, values: _Values) -> KernelfaceError:
    choices = [kernel for kernel, parameters in KERNEL_PARAMETERS.items() if key in parameters]
    if word == "all":
        return _invalid(f"No recipe uses {key} with its kernel." if choices else f"No recipe has a parameter {key}.")
    kernels = " or ".join(values.get("kernel") or [_recipe(word, {}).kernel])
    return _invalid(
        f"In the recipe {word}, the {kernels} kernel ignores {key}. Leave it out, or use kernel={' or '.join(choices)}."
    )


def _invalid(detail: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_REQUEST, detail)
