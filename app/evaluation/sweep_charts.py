"""Accuracy against a parameter."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from .canvas import Chart, line_style
from .charts import limit_to_percentages
from .comparison import Evaluation
from .metrics import Rate
from .summary import SummaryLine, sweep_lines

_MOST_TICKS = 12
# Values whose widest step is over this many times their narrowest were chosen by their ratios.
_UNEVEN = 3


def sweep_charts(comparison: Evaluation) -> list[Chart]:
    """For each parameter: rank-1, and then the answers at the calibrated threshold."""
    by_parameter = defaultdict(list)
    for line in sweep_lines(comparison):
        by_parameter[line.parameter].append(line)
    at_threshold = "Members named (%)"
    if any(result.strangers_admitted for result in comparison.results):
        at_threshold += "\nDotted: strangers admitted (%)"
    return [
        Chart(f"sweep-{parameter}{suffix}", partial(paint, lines), parameter, y_label, legend_lines=len(lines))
        for parameter, lines in by_parameter.items()
        for suffix, paint, y_label in (("", _paint_rank1, "Rank-1 (%)"), ("-named", _paint_named, at_threshold))
    ]


def _paint_rank1(lines: list[SummaryLine], axes: Axes) -> None:
    places = _lay_out(axes, [value for line in lines for value in line.results])
    for number, line in enumerate(lines):
        rates = [(places[value], result.rank1) for value, result in line.results.items()]
        _plot(axes, rates, line_style(number) | {"label": line.caption})
    limit_to_percentages(axes)


def _paint_named(lines: list[SummaryLine], axes: Axes) -> None:
    places = _lay_out(axes, [value for line in lines for value in line.results])
    for number, line in enumerate(lines):
        named = [(places[value], result.members_named) for value, result in line.results.items()]
        admitted = [(places[value], result.strangers_admitted) for value, result in line.results.items()]
        _plot(axes, named, line_style(number) | {"label": line.caption})
        _plot(axes, admitted, line_style(number) | {"linestyle": ":", "markerfacecolor": "white"})
    limit_to_percentages(axes)


def _plot(axes: Axes, rates: Iterable[tuple[float, Rate | None]], style: dict[str, Any]) -> None:
    """The band is the table's ±."""
    if points := sorted((place, 100 * rate.rate, 100 * (rate.spread or 0)) for place, rate in rates if rate):
        across, up, spread = np.transpose(points)
        axes.plot(across, up, markersize=4, **style)
        low, high = np.clip([up - spread, up + spread], 0, 100)
        axes.fill_between(across, low, high, color=style["color"], alpha=0.12, linewidth=0)


def _lay_out(axes: Axes, values: list[str]) -> dict[str, float]:
    """Where each value lies. With a word among them, such as null, they are evenly spaced."""
    numbers = {value: _number(value) for value in values}
    ordered = sorted(numbers, key=numbers.__getitem__)
    worded = math.inf in numbers.values()
    places = {value: index if worded else numbers[value] for index, value in enumerate(ordered)}
    steps = np.diff(np.unique(list(places.values())))
    if min(places.values()) > 0 and len(steps) and steps.max() > _UNEVEN * steps.min():
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    ticked = ordered[:: math.ceil(len(ordered) / _MOST_TICKS)]
    axes.set_xticks([places[value] for value in ticked], ticked)
    return places


def _number(value: str) -> float:
    try:
        return float(value)
    except ValueError:
        return math.inf
