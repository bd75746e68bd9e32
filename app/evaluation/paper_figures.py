"""Figures 3 and 4 of Yang (2008): accuracy and time against the number of components."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from ..arrays import Floats
from .canvas import COLOURS, draw
from .reproduction import Sweep


def paper_figures(sweeps: Sequence[Sweep]) -> dict[str, bytes]:
    """SVG images by file name."""
    return {
        "reproduce-figure-3.svg": _figure(sweeps, "Rank-1 (%)", lambda sweep: 100 * np.array(sweep.rank1)),
        "reproduce-figure-4.svg": _figure(
            sweeps, "Time to recognise 200 probes (ms)", lambda sweep: 1000 * np.array(sweep.seconds)
        ),
    }


def _figure(sweeps: Sequence[Sweep], y_label: str, heights: Callable[[Sweep], Floats]) -> bytes:
    def paint(axes: Axes) -> None:
        for sweep, colour in zip(sweeps, COLOURS, strict=False):
            axes.plot(sweep.components, heights(sweep), color=colour, marker="o", markersize=3, label=sweep.method)
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.legend(loc="lower right")

    return draw(paint, "Components", y_label)
