"""One look for every chart, drawn without pyplot's global state or a display."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.typing import RcKeyType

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
