"""kernelface beside OpenCV, scikit-learn and dlib, on the same images."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

from . import faces
from .page import Run, duration, percent, table
from .recognisers import HYBRID, KFDA, RECOGNISERS, Result, try_recogniser


def measure(run: Run) -> str:
    orl = faces.orl(run)
    sets = [
        faces.split(orl, 5),
        faces.split(orl, 1),
        (faces.folder(run, "yaleb/enrol"), faces.folder(run, "yaleb/probe")),
    ]
    protocols = [tuple(faces.labelled(side)[: run.size(None, 12)] for side in sides) for sides in sets]
    results = {}
    for name in [*([HYBRID] if run.weights else []), *RECOGNISERS]:
        with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as process:
            results[name] = process.submit(try_recogniser, name, protocols, Path(scratch), run.weights).result()
    _draw(results, run.figures / "accuracy-against-time.png")
    rows = [
        [
            name,
            *map(percent, result.correct),
            duration(result.probe_seconds),
            f"{result.probe_seconds / results[KFDA].probe_seconds:.1f}x",
            duration(result.fit_seconds),
            f"{result.peak_mb:.0f} MB",
        ]
        for name, result in results.items()
    ]
    headings = ["", "ORL, 5 images", "ORL, 1 image", "Yale B", "per probe", "against `kfda`", "fit", "peak memory"]
    return f"""## Crops, beside the peers

Rank-1 in per cent. Costs are for ORL with 200 images enrolled, each recogniser in a process of its own. Our time
runs from the file's bytes to the answer and includes the database check, and our fit includes storing and
calibrating. The peers get decoded pixels. scikit-learn works on pixels, and without LDA at one image each.

{table(headings, rows)}

![Accuracy against time per probe](figures/accuracy-against-time.png)
"""


def _draw(results: dict[str, Result], path: Path) -> None:
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, result in results.items():
        point = 1000 * result.probe_seconds, 100 * np.mean([np.mean(outcomes) for outcomes in result.correct])
        axes.scatter(*point, color="C0" if name in (KFDA, HYBRID) else "grey")
        axes.annotate(name.replace("`", ""), point, xytext=(6, 2), textcoords="offset points", fontsize=9)
    axes.set(xscale="log", xlabel="milliseconds per probe", ylabel="mean rank-1 of the three sets, %")
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)
