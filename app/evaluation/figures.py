"""A comparison's charts as files."""

import re
from pathlib import Path

from .canvas import Chart, draw
from .charts import cmc_chart, distance_chart, open_set_chart
from .comparison import Evaluation
from .summary import featured
from .sweep_charts import sweep_charts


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
