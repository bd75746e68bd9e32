"""One look for every chart, drawn as SVG without pyplot's global state or a display."""

from collections.abc import Callable
from io import BytesIO

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import RcKeyType

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_DASHES = ("-", "--", ":", "-.")
GREY = "#667085"


def line_style(number: int) -> tuple[str, str]:
    """A colour and a dash pattern."""
    return COLOURS[number % len(COLOURS)], _DASHES[number // len(COLOURS) % len(_DASHES)]


def draw(paint: Callable[[Axes], None], x_label: str, y_label: str, height: float = 3.4) -> bytes:
    style: dict[RcKeyType, object] = {
        "text.parse_math": False,  # a label with two dollar signs is still text
        "svg.hashsalt": "kernelface",  # the same chart gives the same bytes
        "font.size": 9,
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
    with rc_context(style):
        figure = Figure(figsize=(5.4, height), layout="constrained")
        axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
        paint(axes)
        stream = BytesIO()
        figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    return stream.getvalue()
