"""The charts of an evaluation."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, StrMethodFormatter

from .canvas import COLOURS, GREY, Chart, line_style
from .comparison import Result
from .metrics import open_set_curve
from .summary import caption

_BINS = 40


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
