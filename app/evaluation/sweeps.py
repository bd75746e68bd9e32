"""One parameter tried at several values."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from ..errors import Code, KernelfaceError

# Each takes a fit for every split, so more is a slip of the keyboard, or days of work.
MAX_RECIPES = 500
_NUMBER = r"(\d{1,12}(?:\.\d{1,12})?)"
_RANGE = re.compile(rf"{_NUMBER}\.\.{_NUMBER}(?:\.\.{_NUMBER})?")

Written = Mapping[str, str]  # parameters, with their values as text


@dataclass(frozen=True)
class Sweep:
    """Recipes that differ in one parameter alone: one line of a plot."""

    parameter: str
    title: str  # what they have in common
    labels: dict[str, str]  # each value's recipe


def label_of(name: str, parameters: Written) -> str:
    written = ",".join(f"{key}={value}" for key, value in parameters.items())
    return f"{name}:{written}" if written else name


def values_in(word: str) -> list[str]:
    """`1..7` and `10..100..10` are ranges that include both ends, as in a shell's braces. Anything else is itself."""
    if ".." not in word:
        return [word]
    if found := _RANGE.fullmatch(word):
        first, last, step = map(Decimal, found.groups("1"))
        if first <= last and step and (found[3] or first % 1 == last % 1 == 0):
            count = int((last - first) / step) + 1
            check_count(count)
            return [f"{(first + step * turn).normalize():f}" for turn in range(count)]
    raise KernelfaceError(
        Code.INVALID_REQUEST,
        f"{word} is not a range. Write first..last for whole numbers, as in 1..7, or first..last..step, as in "
        "0.5..4..0.5, or list the values with commas.",
    )


def check_count(recipes: int) -> None:
    if recipes > MAX_RECIPES:
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            f"That is {recipes:,} recipes, and the limit is {MAX_RECIPES}. Take larger steps, as in 10..100..10.",
        )


def sweeps_of(name: str, values: Mapping[str, Sequence[str]], variants: Iterable[Written]) -> list[Sweep]:
    """The parameter with the most values runs along the axis, and each choice of the others is a line."""
    swept = [key for key in values if len(values[key]) > 1]
    if not swept:
        return []
    along = max(swept, key=lambda key: (key != "descriptor", len(values[key])))
    lines: dict[str, dict[str, str]] = defaultdict(dict)
    for variant in variants:
        if along in variant:
            others = {key: value for key, value in variant.items() if key != along}
            lines[label_of(name, others)][variant[along]] = label_of(name, variant)
    return [Sweep(along, title, labels) for title, labels in lines.items()]
