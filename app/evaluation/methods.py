"""The methods to compare: scikit-learn estimators, and recipes written as `kfda,pca` or `kpca:degree=1..7`."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import groupby, product
from typing import Any, get_args

from ..errors import Code, KernelfaceError
from ..recognition.model import RECIPES, default_recipe, recipe_named
from ..recognition.recipes import Recipe
from ..subspace.feature_space import KERNEL_PARAMETERS, ignored_by

WITHOUT_NETWORKS = "The face networks are missing, so this measures kfda. `kernelface weights pull` downloads them."

# Each recipe takes a fit for every split, so a longer list is a typing mistake or days of work.
_MAX_RECIPES = 500
_NUMBER = r"(\d{1,12}(?:\.\d{1,12})?)"
_RANGE = re.compile(rf"{_NUMBER}\.\.{_NUMBER}(?:\.\.{_NUMBER})?")

_Parameters = Mapping[str, str]  # one value for each parameter, as text
_Values = dict[str, list[str]]  # all the values given for each parameter


@dataclass(frozen=True, eq=False)
class Method:
    """A recipe or an estimator. An estimator's input is the descriptor of `recipe` if it has one, or else X itself."""

    label: str
    recipe: Recipe | None
    estimator: Any = None
    parameters: _Parameters = field(default_factory=dict)  # those that the label shows
    swept: str = ""  # the parameter on the x axis, if the recipe is a point of a sweep

    @property
    def name(self) -> str:
        return self.recipe.recipe if self.recipe and self.estimator is None else estimator_name(self.estimator)

    @property
    def sweep_label(self) -> str:
        """The label without the swept parameter, which all points of one line share."""
        return _label(self.name, {key: value for key, value in self.parameters.items() if key != self.swept})


def parse_methods(
    requests: Sequence[Any] | Mapping[Any, Any],
    descriptors: Sequence[str] = (),
    *,
    has_networks: bool = False,
    has_ears: bool = False,
    has_features: bool = False,
) -> list[Method]:
    """List the methods in the order requested. A request is text or an estimator, and a mapping labels them.

    `descriptors` apply to each method that names no descriptor. `has_features` says that the data is a matrix X.
    """

    def parse(texts: Sequence[str]) -> list[Method]:
        return _parse_recipes(texts, list(dict.fromkeys(_words(descriptors))), has_networks, has_ears)

    def labelled(label: str, request: Any) -> list[Method]:
        if isinstance(request, str):
            first, *others = parse([request])
            if others:
                raise ValueError(f"The label {label!r} stands for several recipes. Give sweeps in a list.")
            return [Method(label, first.recipe)]
        _check_estimator(request)
        if has_features and not descriptors:
            return [Method(label, None, request)]
        # The recipe pca supplies the descriptors, because it takes every one, and pixels by default.
        return [Method(label + pca.label.removeprefix("pca"), pca.recipe, request) for pca in parse(["pca"])]

    if not requests:
        # The default recipe with the networks has no choice of descriptor, so --descriptor alone means kfda.
        return parse([default_recipe(has_networks=has_networks and not descriptors).recipe])
    if isinstance(requests, Mapping):
        return [method for label in requests for method in labelled(str(label), requests[label])]
    methods: list[Method] = []
    labels: Counter[str] = Counter()
    for is_text, group in groupby(requests, lambda request: isinstance(request, str)):
        if is_text:  # a text may continue the recipe that the text before it names
            methods += parse(list(group))
        else:
            for estimator in group:
                methods += labelled(_estimator_label(estimator, labels), estimator)
    return methods


def estimator_name(estimator: Any, describe: Callable[[Any], str] = lambda step: type(step).__name__) -> str:
    """Name an estimator, or each step of a pipeline."""
    steps = [step for _, step in getattr(estimator, "steps", [("", estimator)]) if step not in (None, "passthrough")]
    return " + ".join(map(describe, steps))


def _check_estimator(estimator: Any) -> None:
    fits = hasattr(estimator, "fit") and hasattr(estimator, "get_params") and not isinstance(estimator, type)
    if not (fits and (hasattr(estimator, "predict") or hasattr(estimator, "transform"))):
        raise TypeError(
            f'A method is a recipe such as "kfda", or a scikit-learn classifier or transformer such as SVC(), not '
            f"{estimator!r}. A dictionary gives methods labels."
        )


def _estimator_label(estimator: Any, labels: Counter[str]) -> str:
    """Label an estimator by its repr. scikit-learn shortens a long repr, so repeated labels are numbered."""
    label = estimator_name(estimator, lambda step: " ".join(repr(step).split()))
    labels[label] += 1
    return label if labels[label] == 1 else f"{label} #{labels[label]}"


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
    raise _invalid(
        f"{word} is not a range. Write first..last for whole numbers, as in 1..7, or first..last..step, as in "
        "0.5..4..0.5, or list the values with commas."
    )


def _check_count(recipes: int) -> None:
    if recipes > _MAX_RECIPES:
        raise _invalid(
            f"That is {recipes:,} recipes, and the limit is {_MAX_RECIPES}. Take larger steps, as in 10..100..10."
        )


def _parse_recipes(texts: Sequence[str], descriptors: list[str], has_networks: bool, has_ears: bool) -> list[Method]:
    """Build a recipe for every combination of the values in the texts."""
    methods: list[Method] = []
    for word, values in _group_by_recipe(texts):
        names = [word]
        if word == "all":
            names = [name for name in RECIPES if has_networks or not _recipe(name, {}).needs_networks]
            if descriptors or "descriptor" in values:
                names = list(filter(_has_choice_of_descriptor, names))
        used: set[str] = set()
        for name in names:
            own = {key: values[key] for key in values if key in RECIPES[name].model_fields or word != "all"}
            unlabelled: dict[str, Any] = {"modalities": ["face", "ear"]} if has_ears else {}
            if descriptors and "descriptor" not in own and _has_choice_of_descriptor(name):
                if len(descriptors) == 1:  # all recipes share it, so their labels leave it out
                    unlabelled["descriptor"] = descriptors[0]
                else:
                    own["descriptor"] = descriptors
            # The parameter with the most values goes on the x axis. Each combination of the others is one line.
            varied = [key for key in own if len(own[key]) > 1]
            x_parameter = max(varied, key=lambda key: (key != "descriptor", len(own[key])), default="")
            for label, parameters in _variants(name, own).items():
                swept = x_parameter if x_parameter in parameters else ""
                methods.append(Method(label, _recipe(name, unlabelled | parameters), None, parameters, swept))
                used.update(parameters)
            _check_count(len({method.label for method in methods}))
        if unused := [key for key in values if key not in used]:
            raise _unused_parameter_error(word, unused[0], values)
    return methods


def _words(texts: Sequence[str]) -> list[str]:
    return re.findall(r"[^,:\s]+", ",".join(texts))


def _group_by_recipe(texts: Sequence[str]) -> list[tuple[str, _Values]]:
    """Group words by recipe. `key=value` belongs to the preceding recipe, and a bare value to the preceding key."""
    requests: list[tuple[str, _Values]] = []
    key = ""
    for word in _words(texts):
        if word in RECIPES or word == "all":
            requests.append((word, {}))
            key = ""
        elif "=" in word:
            if not requests:
                raise _invalid(f"Put a recipe before its parameters, as in kpca:{word}.")
            key, _, value = word.partition("=")
            key = key.replace("-", "_")
            if key == "modalities":
                raise _invalid("The modalities follow the data. For faces and ears, use --ears.")
            requests[-1][1].setdefault(key, []).extend(expand_range(value))
        elif key and (not word[0].isalpha() or word == "null" or word in _choices(key)):
            requests[-1][1][key] += expand_range(word)
        else:
            other = f" The parameter {key} takes {', '.join(_choices(key))}." if _choices(key) else ""
            raise _invalid(f"There is no recipe {word}. Choose from {', '.join(RECIPES)} or all.{other}")
    if not requests:
        raise _invalid(f"Name a recipe: {', '.join(RECIPES)} or all.")
    return requests


def _variants(name: str, values: _Values) -> dict[str, dict[str, str]]:
    """Return each combination of values by its label. Parameters that the kernel ignores are dropped."""
    _check_count(math.prod(map(len, values.values())))
    variants = {}
    for chosen in product(*values.values()):
        written = dict(zip(values, chosen, strict=True))
        ignored = ignored_by(_recipe(name, written).kernel)
        variant = {key: value for key, value in written.items() if key not in ignored}
        variants[_label(name, variant)] = variant
    return variants


def _recipe(name: str, parameters: _Parameters) -> Recipe:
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
