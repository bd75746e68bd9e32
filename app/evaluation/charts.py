"""The charts of an evaluation, drawn without pyplot's global state or a display."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter
from matplotlib.typing import RcKeyType

from ..arrays import Floats
from .comparison import Evaluation, Result
from .metrics import Rate, open_set_curve
from .reproduction import ComponentSweep
from .tables import SummaryLine, caption, featured, sweep_lines

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
GREY = "#667085"
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "os^Dv"
_WIDTH = 5.4  # inches: the text of a thesis page, so that a figure needs no scaling
_LEGEND_LINE = 0.18
_STYLE: dict[RcKeyType, object] = {
    "text.parse_math": False,  # a label with two dollar signs is still text
    "svg.hashsalt": "kernelface",  # the same chart gives the same bytes
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "savefig.dpi": 200,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eaecf0",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
}

_BINS = 40

_MOST_TICKS = 12
# Values whose widest step is over this many times their narrowest were chosen by their ratios.
_UNEVEN = 3


@dataclass(frozen=True)
class Chart:
    name: str  # of its file
    paint: Callable[[Axes], None]
    x_label: str
    y_label: str
    height: float = 3.2
    legend_lines: int = 0  # of a legend under the axes, where it hides no curve


def line_style(number: int) -> dict[str, Any]:
    """Markers differ too, for a page printed in grey."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": _DASHES[number // len(COLOURS) % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
    }


def draw(charts: Sequence[Chart], file_format: str = "svg") -> bytes:
    """A PDF has a page for each chart. An SVG or PNG has them one below another."""
    stream = BytesIO()
    with rc_context(_STYLE):
        if file_format == "pdf":
            with PdfPages(stream, metadata={"CreationDate": None}) as pages:
                for chart in charts:
                    pages.savefig(_figure([chart]))
        else:
            _figure(charts).savefig(stream, format=file_format, metadata={"Date": None, "Creator": None})
    return stream.getvalue()


def _figure(charts: Sequence[Chart]) -> Figure:
    heights = [chart.height + _LEGEND_LINE * chart.legend_lines for chart in charts]
    figure = Figure(figsize=(_WIDTH, sum(heights)), layout="constrained")
    panels = figure.subfigures(len(charts), squeeze=False, height_ratios=heights)
    for chart, panel in zip(charts, panels.flat, strict=True):
        chart.paint(panel.add_subplot(xlabel=chart.x_label, ylabel=chart.y_label))
        if chart.legend_lines:
            panel.legend(loc="outside lower center")
    return figure


def cmc_chart(results: Sequence[Result]) -> Chart:
    def paint(axes: Axes) -> None:
        for number, result in enumerate(results):
            ranks, found = np.arange(len(result.cmc)) + 1, 100 * np.array(result.cmc)
            axes.plot(ranks, found, markersize=2.5, label=caption(result), **line_style(number))
        deepest = max(len(result.cmc) for result in results)
        axes.set_xticks([rank for rank in range(1, deepest + 1) if deepest <= 10 or rank == 1 or rank % 5 == 0])
        limit_to_percentages(axes)

    return Chart("cmc", paint, "Rank", "Members found (%)", legend_lines=len(results))


def open_set_chart(results: Sequence[Result]) -> Chart | None:
    """None when no strangers were tried."""
    totals = [result.strangers_admitted.total for result in results if result.strangers_admitted]
    if not totals:
        return None
    # A logarithmic axis has no zero, so "none admitted" is drawn at its left edge.
    edge = min(50 / max(totals), 1)

    def paint(axes: Axes) -> None:
        for number, result in enumerate(results):
            if result.strangers_admitted and result.members_named:
                style, curve = line_style(number), open_set_curve(result.runs)
                across, up = np.maximum(100 * curve.strangers_admitted, edge), 100 * curve.members_named
                axes.step(across, up, where="post", markevery=[], label=caption(result), **style)
                served = max(100 * result.strangers_admitted.rate, edge), 100 * result.members_named.rate
                axes.plot(*served, markeredgecolor="white", markersize=7, clip_on=False, zorder=3, **style)
        axes.set(xscale="log", xlim=(edge, 100))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
        limit_to_percentages(axes)

    return Chart("open-set", paint, "Strangers admitted (%)", "Members named (%)", legend_lines=len(results))


def distance_chart(result: Result) -> Chart:
    sides = {
        "Members": [answer.distance for run in result.runs for answer in run.members if answer.nearest is not None],
        "Strangers": [answer.distance for run in result.runs for answer in run.strangers],
    }
    edges = np.histogram_bin_edges([0, 1.1, *sides["Members"], *sides["Strangers"]], _BINS)

    def paint(axes: Axes) -> None:
        for (side, distances), colour in zip(sides.items(), COLOURS, strict=False):
            if distances:
                shares = 100 * np.histogram(distances, edges)[0] / len(distances)
                axes.stairs(shares, edges, fill=True, alpha=0.6, color=colour, label=side)
        axes.axvline(1, color=GREY, linestyle="--", linewidth=1, label="Threshold")
        axes.legend(title=caption(result), loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)

    x_label = "Distance to the nearest person, as a multiple of the threshold"
    return Chart(f"distances-{result.title}", paint, x_label, "Probes (%)", 2.8)


def limit_to_percentages(axes: Axes) -> None:
    bottom, top = axes.get_ylim()
    bottom = max(min(bottom, 98), -1)
    axes.set_ylim(bottom, min(top, 100 + (100 - bottom) / 40))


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


def all_charts(comparison: Evaluation) -> list[Chart]:
    results = featured(comparison)
    curves = filter(None, [cmc_chart(results), open_set_chart(results)])
    return [*sweep_charts(comparison), *curves, *map(distance_chart, results)]


def write_charts(charts: list[Chart], folder: Path) -> None:
    """Each in a file of its own, as SVG and as PDF."""
    for chart in charts:
        stem = re.sub(r"\W+", "-", chart.name)  # TeX stumbles on dots, and Windows on colons
        for file_format in ("svg", "pdf"):
            (folder / f"{stem}.{file_format}").write_bytes(draw([chart], file_format))


def paper_figures(sweeps: Sequence[ComponentSweep]) -> list[Chart]:
    return [
        _paper_figure(3, sweeps, "Rank-1 (%)", lambda sweep: 100 * np.array(sweep.rank1)),
        _paper_figure(4, sweeps, "Time to recognise 200 probes (ms)", lambda sweep: 1000 * np.array(sweep.seconds)),
    ]


def _paper_figure(
    number: int, sweeps: Sequence[ComponentSweep], y_label: str, heights: Callable[[ComponentSweep], Floats]
) -> Chart:
    def paint(axes: Axes) -> None:
        for sweep, colour in zip(sweeps, COLOURS, strict=False):
            axes.plot(sweep.components, heights(sweep), color=colour, marker="o", markersize=3, label=sweep.method)
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.legend(loc="lower right")

    return Chart(f"reproduce-figure-{number}", paint, "Components", y_label, 3.4)
