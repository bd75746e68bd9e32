"""The charts of an evaluation, drawn without pyplot's global state or a display."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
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

from .comparison import FALLBACK, Evaluation, Result
from .metrics import Rate, cumulative_match, open_set_curve

# A chart's lines by caption. Each line has a result for each value on the x axis.
_Lines = Mapping[str, Mapping[str, Result]]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_GREY = "#667085"
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "os^Dv"
_WIDTH = 5.4  # inches: the text of a thesis page, so that a figure needs no scaling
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


@dataclass(frozen=True)
class Chart:
    """A chart that can be painted on its own figure or on a panel of a shared figure."""

    name: str
    paint: Callable[[Axes], None]
    x_label: str
    y_label: str
    height: float = 3.2  # inches, without the legend
    legend_lines: int = 0  # the legend goes under the axes, where it hides no curve

    @property
    def stem(self) -> str:
        """The file name without its suffix. TeX misreads dots in a file name, and Windows forbids colons."""
        return re.sub(r"\W+", "-", self.name)


class _NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        stream = BytesIO()
        self.savefig(stream, format="png", dpi=_NOTEBOOK_DPI)
        return stream.getvalue()


def all_charts(evaluation: Evaluation) -> list[Chart]:
    results = evaluation.featured
    curves = filter(None, [cmc_chart(results), open_set_chart(results)])
    distances = [distance_chart(result) for result in results if result.rates["members_named"]]
    return [*sweep_charts(evaluation), *curves, *distances]


def as_figures(charts: Sequence[Chart]) -> dict[str, Figure]:
    """Draw each chart on its own figure, under the stem of its file name."""
    with rc_context(_STYLE):
        return {chart.stem: _figure([chart]) for chart in charts}


def write_charts(charts: list[Chart], folder: Path) -> None:
    """Write each chart to its own file, as SVG and as PDF."""
    for chart in charts:
        for file_format in ("svg", "pdf"):
            (folder / f"{chart.stem}.{file_format}").write_bytes(draw([chart], file_format))


def _line_style(number: int) -> dict[str, Any]:
    """Vary the marker as well as the colour, for a page printed in grey."""
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "linestyle": _DASHES[number // len(_COLOURS) % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
    }


def draw(charts: Sequence[Chart], file_format: str = "svg") -> bytes:
    """Render charts as one file. A PDF has a page for each chart, and an SVG or PNG stacks them."""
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
    figure = _NotebookFigure(figsize=(_WIDTH, sum(heights)), layout="constrained")
    panels = [figure] if len(charts) == 1 else figure.subfigures(len(charts), squeeze=False, height_ratios=heights).flat
    for chart, panel in zip(charts, panels, strict=True):
        axes = panel.add_subplot(xlabel=chart.x_label, ylabel=chart.y_label)
        chart.paint(axes)
        if chart.legend_lines:
            # Matplotlib would hide a label that starts with an underscore, unless the line is passed to it.
            lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
            labels = [fill(str(line.get_label()), _LEGEND_CHARACTERS) for line in lines]
            panel.legend(lines, labels, loc="outside lower center")
    return figure


def cmc_chart(results: Sequence[Result]) -> Chart:
    def paint(axes: Axes) -> None:
        curves = [100 * np.array(cumulative_match(result.runs)) for result in results]
        for number, (result, found) in enumerate(zip(results, curves, strict=True)):
            axes.plot(np.arange(len(found)) + 1, found, markersize=2.5, label=result.caption, **_line_style(number))
        last_rank = max(map(len, curves))
        axes.set_xticks([rank for rank in range(1, last_rank + 1) if last_rank <= 10 or rank == 1 or rank % 5 == 0])
        _limit_to_percentages(axes)

    return Chart("cmc", paint, "Rank", "Members found (%)", legend_lines=len(results))


def open_set_chart(results: Sequence[Result]) -> Chart | None:
    """Plot members named against strangers admitted. Returns None if no strangers were tried."""
    totals = [rate.total for result in results if (rate := result.rates["strangers_admitted"])]
    if not totals:
        return None
    # A logarithmic axis has no zero, so "none admitted" is drawn at its left edge.
    edge = min(50 / max(totals), 1)

    def paint(axes: Axes) -> None:
        for number, result in enumerate(results):
            if (admitted := result.rates["strangers_admitted"]) and (named := result.rates["members_named"]):
                style, (x, y, _) = _line_style(number), open_set_curve(result.runs)
                axes.step(np.maximum(100 * x, edge), 100 * y, where="post", markevery=[], label=result.caption, **style)
                calibrated = max(100 * admitted.rate, edge), 100 * named.rate
                axes.plot(*calibrated, markeredgecolor="white", markersize=7, clip_on=False, zorder=3, **style)
        axes.set(xscale="log", xlim=(edge, 100))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
        _limit_to_percentages(axes)

    return Chart("open-set", paint, "Strangers admitted (%)", "Members named (%)", legend_lines=len(results))


def distance_chart(result: Result) -> Chart:
    sides = {
        "Members": [answer.distance for run in result.runs for answer in run.members if answer.nearest is not None],
        "Strangers": [answer.distance for run in result.runs for answer in run.strangers],
    }
    edges = np.histogram_bin_edges([0, 1.1, *sides["Members"], *sides["Strangers"]], _HISTOGRAM_BINS)

    def paint(axes: Axes) -> None:
        for (side, distances), colour in zip(sides.items(), _COLOURS, strict=False):
            if distances:
                shares = 100 * np.histogram(distances, edges)[0] / len(distances)
                axes.stairs(shares, edges, fill=True, alpha=0.6, color=colour, label=side)
        axes.axvline(1, color=_GREY, linestyle="--", linewidth=1, label="Threshold")
        axes.legend(title=result.caption, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)

    x_label = "Distance to the nearest person, as a multiple of the threshold"
    return Chart(f"distances-{result.title}", paint, x_label, "Probes (%)", 2.8)


def _limit_to_percentages(axes: Axes) -> None:
    bottom, top = axes.get_ylim()
    bottom = max(min(bottom, 98), -1)
    axes.set_ylim(bottom, min(top, 100 + (100 - bottom) / 40))


def sweep_charts(evaluation: Evaluation) -> list[Chart]:
    """Plot rank-1, and then the rates at the calibrated threshold, against `enrol` and each swept parameter."""
    by_parameter = {"enrol": _enrol_lines(evaluation)} if len(evaluation.plans) > 1 else {}
    named_label = "Members named (%)"
    if any(result.rates["strangers_admitted"] for result in evaluation.results):
        named_label += "\nDotted: strangers admitted (%)"
    kinds = [("", _paint_rank1, "Rank-1 (%)")]
    if any(result.rates["members_named"] for result in evaluation.results):
        kinds.append(("-named", _paint_named, named_label))
    charts = []
    for parameter, lines in (by_parameter | evaluation.sweep_lines).items():
        x_label = "Training images of each person" if parameter == "enrol" else parameter
        for suffix, paint, y_label in kinds:
            painter = partial(paint, {_with_fallbacks(caption, line): line for caption, line in lines.items()})
            charts.append(Chart(f"sweep-{parameter}{suffix}", painter, x_label, y_label, legend_lines=len(lines)))
    return charts


def _enrol_lines(evaluation: Evaluation) -> dict[str, dict[str, Result]]:
    return {
        f"{best.name} ({best.descriptor})": {
            str(result.plan.enrol): result for result in evaluation.results if result.name == best.name
        }
        for best in evaluation.featured
    }


def _with_fallbacks(caption: str, line: Mapping[str, Result]) -> str:
    """Add to a line's caption the points at which another method answered."""
    values = [value for value, result in line.items() if result.fallback]
    where = "" if len(values) == len(line) else f" at {', '.join(values)}"
    return f"{caption}, {FALLBACK}{where}" if values else caption


def _paint_rank1(lines: _Lines, axes: Axes) -> None:
    positions = _set_x_axis(axes, lines)
    for number, (caption, line) in enumerate(lines.items()):
        rates = [(positions[value], result.rates["rank1"]) for value, result in line.items()]
        _plot_rates(axes, rates, _line_style(number) | {"label": caption})
    _limit_to_percentages(axes)


def _paint_named(lines: _Lines, axes: Axes) -> None:
    positions = _set_x_axis(axes, lines)
    for number, (caption, line) in enumerate(lines.items()):
        named = [(positions[value], result.rates["members_named"]) for value, result in line.items()]
        admitted = [(positions[value], result.rates["strangers_admitted"]) for value, result in line.items()]
        _plot_rates(axes, named, _line_style(number) | {"label": caption})
        _plot_rates(axes, admitted, _line_style(number) | {"linestyle": ":", "markerfacecolor": "white"})
    _limit_to_percentages(axes)


def _plot_rates(axes: Axes, rates: Iterable[tuple[float, Rate | None]], style: dict[str, Any]) -> None:
    """Plot rates against their x positions, with the spread as a band."""
    if points := sorted((x, 100 * rate.rate, 100 * (rate.spread or 0)) for x, rate in rates if rate):
        x, y, spread = np.transpose(points)
        axes.plot(x, y, markersize=4, **style)
        low, high = np.clip([y - spread, y + spread], 0, 100)
        axes.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)


def _set_x_axis(axes: Axes, lines: _Lines) -> dict[str, float]:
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


def paper_charts(rank1: Mapping[str, Mapping[int, float]], seconds: Mapping[str, Mapping[int, float]]) -> list[Chart]:
    """Plot figures 3 and 4 of Yang (2008), from figures by method and then by the number of components."""

    def paint(lines: Mapping[str, Mapping[int, float]], scale: int, axes: Axes) -> None:
        for (method, line), colour in zip(lines.items(), _COLOURS, strict=False):
            heights = [scale * value for value in line.values()]
            axes.plot(list(line), heights, color=colour, marker="o", markersize=3, label=method)
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.legend(loc="lower right")

    time_label = "Time to recognise 200 probes (ms)"
    return [
        Chart("reproduce-figure-3", partial(paint, rank1, 100), "Components", "Rank-1 (%)", 3.4),
        Chart("reproduce-figure-4", partial(paint, seconds, 1000), "Components", time_label, 3.4),
    ]
