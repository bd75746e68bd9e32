"""The charts of an evaluation report."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from .canvas import COLOURS, GREY, draw, line_style
from .comparison import Result
from .metrics import open_set_curve

_BINS = 40


def cmc_chart(results: Sequence[Result]) -> bytes:
    def paint(axes: Axes) -> None:
        for number, result in enumerate(results):
            colour, dashes = line_style(number)
            ranks, found = np.arange(len(result.cmc)) + 1, 100 * np.array(result.cmc)
            axes.plot(ranks, found, color=colour, linestyle=dashes, marker="o", markersize=2.5, label=result.title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5], min_n_ticks=1))
        _finish_percentages(axes)

    return draw(paint, "Rank", "Members found (%)")


def open_set_chart(results: Sequence[Result]) -> bytes | None:
    """None when no strangers were tried."""
    totals = [result.strangers_admitted.total for result in results if result.strangers_admitted]
    if not totals:
        return None
    # A logarithmic axis has no zero, so "none admitted" is drawn at its left edge.
    edge = min(50 / max(totals), 1)

    def paint(axes: Axes) -> None:
        for number, result in enumerate(results):
            if result.strangers_admitted and result.members_named:
                colour, dashes = line_style(number)
                admitted, named = open_set_curve(result.runs)
                across, up = np.maximum(100 * admitted, edge), 100 * named
                axes.step(across, up, where="post", color=colour, linestyle=dashes, label=result.title)
                served = max(100 * result.strangers_admitted.rate, edge), 100 * result.members_named.rate
                axes.plot(*served, "o", color=colour, markeredgecolor="white", markersize=7, clip_on=False, zorder=3)
        axes.set(xscale="log", xlim=(edge, 100))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
        _finish_percentages(axes)

    return draw(paint, "Strangers admitted (%)", "Members named (%)")


def distance_chart(result: Result) -> bytes:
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
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)

    return draw(paint, "Distance to the nearest person, as a multiple of the threshold", "Probes (%)", 2.6)


def _finish_percentages(axes: Axes) -> None:
    bottom = min(axes.get_ylim()[0], 98)
    axes.set_ylim(max(bottom, -1), 100 + (100 - bottom) / 40)
    axes.legend(loc="lower right")
