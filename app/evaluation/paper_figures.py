"""Figures 3 and 4 of Yang (2008): accuracy and time against the number of components."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from ..arrays import Floats
from .canvas import COLOURS, Chart
from .reproduction import ComponentSweep


def paper_figures(sweeps: Sequence[ComponentSweep]) -> list[Chart]:
    return [
        _figure(3, sweeps, "Rank-1 (%)", lambda sweep: 100 * np.array(sweep.rank1)),
        _figure(4, sweeps, "Time to recognise 200 probes (ms)", lambda sweep: 1000 * np.array(sweep.seconds)),
    ]


def _figure(
    number: int, sweeps: Sequence[ComponentSweep], y_label: str, heights: Callable[[ComponentSweep], Floats]
) -> Chart:
    def paint(axes: Axes) -> None:
        for sweep, colour in zip(sweeps, COLOURS, strict=False):
            axes.plot(sweep.components, heights(sweep), color=colour, marker="o", markersize=3, label=sweep.method)
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.legend(loc="lower right")

    return Chart(f"reproduce-figure-{number}", paint, "Components", y_label, 3.4)
