"""The charts of an evaluation, drawn without pyplot's global state or a display."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from io import BytesIO
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter
from matplotlib.typing import RcKeyType
from numpy.typing import ArrayLike

from .results import FALLBACK, Evaluation, Lines, Result

Chart = Callable[[Axes], None]  # paints and labels the axes, which may be a panel of a larger figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_GREY = "#667085"
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "os^Dv"
_WIDTH = 5.4  # inches: the text of a thesis page, so that a figure needs no scaling
_HEIGHT = 3.2  # inches, without the legend
_LEGEND_LINE = 0.18  # inches
_LEGEND_CHARACTERS = 66  # as many as fit in the width
_STYLE: dict[RcKeyType, object] = {
    "text.parse_math": False,  # a label with two dollar signs is still text
    "svg.hashsalt": "kernelface",  # the same chart gives the same bytes
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "savefig.dpi": 200,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eaecf0",
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "legend.frameon": False,
}
_NOTEBOOK_DPI = 120
_HISTOGRAM_BINS = 40
_MAX_TICKS = 12
# Use a logarithmic axis when the widest step between values is this many times the narrowest.
_LOG_AXIS_STEP_RATIO = 3


class _NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        stream = BytesIO()
        self.savefig(stream, format="png", dpi=_NOTEBOOK_DPI)
        return stream.getvalue()


def draw(charts: Sequence[Chart]) -> Figure:
    """Stack charts in one figure. A chart without its own legend gets one under the axes, where it hides no curve."""
    with rc_context(_STYLE):
        figure = _NotebookFigure(layout="constrained")
        grid, heights = figure.add_gridspec(len(charts)), []
        for row, paint in enumerate(charts):
            panel = figure if len(charts) == 1 else figure.add_subfigure(grid[row])
            paint(axes := panel.add_subplot())
            heights.append(_HEIGHT)
            if not axes.get_legend():
                # Matplotlib would hide a label that starts with an underscore, unless the line is passed to it.
                lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
                labels = [fill(str(line.get_label()), _LEGEND_CHARACTERS) for line in lines]
                panel.legend(lines, labels, loc="outside lower center")
                heights[-1] += _LEGEND_LINE * len(lines)
        grid.set_height_ratios(heights)
        figure.set_size_inches(_WIDTH, sum(heights))
    return figure


def render(charts: Sequence[Chart], file_format: str) -> bytes:
    """Render charts as one file. A PDF has a page for each chart, and an SVG or PNG stacks them."""
    stream = BytesIO()
    with rc_context(_STYLE):
        if file_format == "pdf":
            with PdfPages(stream, metadata={"CreationDate": None}) as pages:
                for chart in charts:
                    pages.savefig(draw([chart]))
        else:
            draw(charts).savefig(stream, format=file_format, metadata={"Date": None, "Creator": None})
    return stream.getvalue()


def write_charts(charts: Mapping[str, Chart], folder: Path) -> None:
    """Write each chart to its own file, as SVG and as PDF."""
    for name, chart in charts.items():
        for file_format in ("svg", "pdf"):
            (folder / f"{name}.{file_format}").write_bytes(render([chart], file_format))


def all_charts(evaluation: Evaluation) -> dict[str, Chart]:
    """Return the charts by file name, without a suffix."""
    results = evaluation.featured
    charts = sweep_charts(evaluation) | {"cmc": partial(paint_cmc, results)}
    if any(result.strangers for result in results):
        charts["open-set"] = partial(paint_open_set, results)
    for number, result in enumerate(results, 1):
        # TeX misreads dots in a file name, and Windows forbids colons. Without them, two titles may be the same.
        name = re.sub(r"\W+", "-", f"distances-{result.title}")
        if result.rates["members_named"]:
            charts[f"{name}-{number}" if name in charts else name] = partial(paint_distances, result)
    return charts


def paint_cmc(results: Sequence[Result], axes: Axes) -> None:
    curves = [100 * np.array(result.cumulative_match()) for result in results]
    for number, (result, found) in enumerate(zip(results, curves, strict=True)):
        axes.plot(np.arange(len(found)) + 1, found, markersize=2.5, label=result.caption, **_line_style(number))
    last_rank = max(map(len, curves))
    axes.set_xticks([rank for rank in range(1, last_rank + 1) if last_rank <= 10 or rank == 1 or rank % 5 == 0])
    _label_percentages(axes, "Rank", "Members found (%)")


def paint_open_set(results: Sequence[Result], axes: Axes) -> None:
    """Plot members named against strangers admitted, with a marker at the calibrated threshold."""
    # A logarithmic axis has no zero, so "none admitted" is drawn at its left edge.
    edge = min(50 / max(len(result.strangers) for result in results), 1)
    for number, result in enumerate(results):
        if (admitted := result.rates["strangers_admitted"]) and (named := result.rates["members_named"]):
            style, (x, y, _) = _line_style(number), result.open_set_curve()
            axes.step(np.maximum(100 * x, edge), 100 * y, where="post", markevery=[], label=result.caption, **style)
            calibrated = max(100 * admitted.rate, edge), 100 * named.rate
            axes.plot(*calibrated, markeredgecolor="white", markersize=7, clip_on=False, zorder=3, **style)
    axes.set(xscale="log", xlim=(edge, 100))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_locator(NullLocator())
    _label_percentages(axes, "Strangers admitted (%)", "Members named (%)")


def paint_distances(result: Result, axes: Axes) -> None:
    members = [trial.distance for trial in result.members if trial.nearest]
    strangers = [trial.distance for trial in result.strangers]
    edges = np.histogram_bin_edges([0, 1.1, *members, *strangers], _HISTOGRAM_BINS)
    for side, distances, colour in (("Members", members, _COLOURS[0]), ("Strangers", strangers, _COLOURS[1])):
        if distances:
            shares = 100 * np.histogram(distances, edges)[0] / len(distances)
            axes.stairs(shares, edges, fill=True, alpha=0.6, color=colour, label=side)
    axes.axvline(1, color=_GREY, linestyle="--", linewidth=1, label="Threshold")
    axes.legend(title=result.caption, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    axes.set(xlabel="Distance to the nearest person, as a multiple of the threshold", ylabel="Probes (%)")


def sweep_charts(evaluation: Evaluation) -> dict[str, Chart]:
    """Plot rank-1, and then the rates at the calibrated threshold, against `enrol` and each swept parameter."""
    sweeps: dict[str, Lines] = {}
    if len(evaluation.protocol.enrol) > 1:
        sweeps["enrol"] = {}
        for best in evaluation.featured:
            line = {str(result.enrol): result for result in evaluation.results if result.name == best.name}
            sweeps["enrol"][f"{best.name} ({best.descriptor})"] = line
    charts: dict[str, Chart] = {}
    for parameter, lines in (sweeps | evaluation.sweeps).items():
        charts[f"sweep-{parameter}"] = partial(_paint_sweep, parameter, lines, "rank1")
        if any(result.rates["members_named"] for result in evaluation.results):
            charts[f"sweep-{parameter}-named"] = partial(_paint_sweep, parameter, lines, "members_named")
    return charts


def _paint_sweep(parameter: str, lines: Lines, rate: str, axes: Axes) -> None:
    """Plot one rate against a parameter. Members named come with the strangers admitted, as dotted lines."""
    positions = _set_x_axis(axes, lines)

    def plot(line: dict[str, Result], name: str, **style: Any) -> None:
        """Plot a rate at each value that has it, with the spread as a band."""
        rates = [(positions[value], result.rates[name]) for value, result in line.items()]
        if points := sorted((x, 100 * rate.rate, 100 * (rate.spread or 0)) for x, rate in rates if rate):
            x, y, spread = np.transpose(points)
            axes.plot(x, y, markersize=4, **style)
            low, high = np.clip([y - spread, y + spread], 0, 100)
            axes.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)

    y_label = "Rank-1 (%)" if rate == "rank1" else "Members named (%)"
    for number, (caption, line) in enumerate(lines.items()):
        if fallbacks := [value for value, result in line.items() if result.fallback]:
            caption += f", {FALLBACK}" + ("" if len(fallbacks) == len(line) else f" at {', '.join(fallbacks)}")
        plot(line, rate, label=caption, **_line_style(number))
        if rate == "members_named" and any(result.strangers for result in line.values()):
            plot(line, "strangers_admitted", markerfacecolor="white", **_line_style(number) | {"linestyle": ":"})
            y_label = "Members named (%)\nDotted: strangers admitted (%)"
    _label_percentages(axes, "Training images of each person" if parameter == "enrol" else parameter, y_label)


def paint_paper_figure(components: Sequence[int], lines: Mapping[str, ArrayLike], y_label: str, axes: Axes) -> None:
    """Plot figure 3 or 4 of Yang (2008), with a line for each method."""
    for (method, values), colour in zip(lines.items(), _COLOURS, strict=False):
        axes.plot(components, values, color=colour, marker="o", markersize=3, label=method)
    axes.set(xlabel="Components", ylabel=y_label, xlim=(0, None), ylim=(0, 1.05 * axes.get_ylim()[1]))
    axes.legend(loc="lower right")


def _line_style(number: int) -> dict[str, Any]:
    """Vary the marker as well as the colour, for a page printed in grey."""
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "linestyle": _DASHES[number // len(_COLOURS) % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
    }


def _label_percentages(axes: Axes, x_label: str, y_label: str) -> None:
    """Label the axes, and keep the y axis from running far past 0 or 100."""
    bottom, top = axes.get_ylim()
    bottom = max(min(bottom, 98), -1)
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(bottom, min(top, 100 + (100 - bottom) / 40)))


def _set_x_axis(axes: Axes, lines: Lines) -> dict[str, float]:
    """Set the scale and ticks, and return each value's position. With a word such as null, spacing is even."""
    numbers = {value: _as_number(value) for line in lines.values() for value in line}
    ordered = sorted(numbers, key=numbers.__getitem__)
    has_words = math.inf in numbers.values()
    positions = {value: index if has_words else numbers[value] for index, value in enumerate(ordered)}
    steps = np.diff(np.unique(list(positions.values())))
    if min(positions.values()) > 0 and len(steps) and steps.max() > _LOG_AXIS_STEP_RATIO * steps.min():
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    ticks = ordered[:: math.ceil(len(ordered) / _MAX_TICKS)]
    axes.set_xticks([positions[value] for value in ticks], ticks)
    return positions


def _as_number(value: str) -> float:
    try:
        return float(value)
    except ValueError:
        return math.inf
