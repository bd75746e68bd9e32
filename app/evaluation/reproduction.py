"""The experiments of Yang (2008), and every method side by side, on the ORL faces."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from timeit import repeat

import numpy as np

from ..arrays import Floats, Ints
from ..errors import Code, KernelfaceError
from ..imaging.codec import decode
from ..imaging.pixels import to_grey
from ..recognition.pipeline import Extractor
from ..recognition.spaces import squared_distances
from ..subspace.axes import Axes
from ..subspace.kernels import Kernel, scaled_kernel
from ..subspace.kpca import fit_kpca
from .dataset import ORL_SHAPE, Dataset, ShowProgress, no_progress
from .methods import parse_methods
from .protocols import Protocol
from .reports import percentage
from .runs import compare

_PEOPLE, _IMAGES_EACH, _ENROLLED = 40, 10, 5
DEGREES = range(1, 8)
COMPONENTS = 32
PUBLISHED = (185, 185, 184, 183, 182, 181, 176)
# Every choice of a person's enrolled files, the same for all people. The first is files 1-5.
CHOICES = list(combinations(range(_IMAGES_EACH), _ENROLLED))
_COMPONENT_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 25, 32, 40, 50, 60, 70, 80, 90, 100)
_LABELS = np.arange(_PEOPLE * _IMAGES_EACH) // _IMAGES_EACH

RANDOM_SPLITS = 10
RECIPES = [
    "pca",
    "kpca",
    "kpca:kernel=gaussian,components=null",
    "lda",
    "klda",
    "full-space-kfda:space=null",
    "full-space-kfda:space=range",
    "full-space-kfda",
    "individual-klda",
    "kfda:descriptor=pixels",
    "kfda",
]


def orl_vectors(dataset: Dataset) -> Floats:
    """Return the (400, 10304) grey values of ORL, person by person."""
    people = dataset.people.values()
    if len(people) == _PEOPLE and all(len(images) == _IMAGES_EACH for images in people):
        faces = [to_grey(decode(image.read()).pixels) for images in people for image in images]
        if all(face.shape == ORL_SHAPE for face in faces):
            return np.array(faces, np.float64).reshape(len(faces), -1)
    unread = [f" {note.subject}: {note.detail}" for note in dataset.notes if note.kind == "unreadable"]
    raise KernelfaceError(
        Code.INVALID_DATASET,
        f"ORL is {_PEOPLE} folders of {_IMAGES_EACH} images, each 92x112, but {dataset.name} has {len(people)} folders "
        f"and {len(dataset.images)} readable images. For other faces, use `kernelface evaluate`.{''.join(unread[:1])}",
    )


def table_one(vectors: Floats, track: ShowProgress = no_progress) -> dict[str, list[float]]:
    """Count the correct answers of 200 for each degree: with files 1-5 enrolled, and on average over CHOICES."""
    dots = vectors @ vectors.T
    squares = dots.diagonal()
    # The kernel's scale changes no nearest neighbour, so one matrix for each degree serves every split.
    grams = [_polynomial(degree, squares)(dots, squares, squares) for degree in DEGREES]
    counts = []
    for choice in track(CHOICES, "Table 1"):
        gallery, probes = _split_rows(choice)
        counts.append([_count_correct_by_kpca(gram[:, gallery], gallery, probes) for gram in grams])
    return {"first_five": [*counts[0]], "mean_of_splits": np.mean(counts, axis=0).round(3).tolist()}


def table_one_rows(counts: dict[str, list[float]]) -> list[dict[str, str]]:
    """Format the counts of `table_one` under the published ones, with a column for each degree."""
    rows = {
        "Published": map(str, PUBLISHED),
        f"Mean of all {len(CHOICES)} splits": (f"{mean:.1f}" for mean in counts["mean_of_splits"]),
        "Files 1-5 enrolled": map(str, counts["first_five"]),
    }
    return [dict(zip(["Degree", *map(str, DEGREES)], [name, *cells], strict=True)) for name, cells in rows.items()]


def write_figures(vectors: Floats, folder: Path, track: ShowProgress) -> None:
    from .charts import paint_paper_figure, write_charts

    folder.mkdir(parents=True, exist_ok=True)
    rank1, milliseconds = sweep_components(vectors, track)
    figures = {
        "reproduce-figure-3": partial(paint_paper_figure, rank1, "Rank-1 (%)"),
        "reproduce-figure-4": partial(paint_paper_figure, milliseconds, "Time to recognise 200 probes (ms)"),
    }
    write_charts(figures, folder)


def sweep_components(
    vectors: Floats, track: ShowProgress = no_progress, counts: Sequence[int] = _COMPONENT_COUNTS
) -> tuple[dict[str, dict[int, float]], dict[str, dict[int, float]]]:
    """Measure rank-1 in per cent, and the milliseconds to match all probes, by method and number of components.

    Files 1-5 are enrolled. PCA is timed on explicit eigenfaces, because as kernel PCA of degree 1 it would take as
    long as degree 2.
    """
    gallery, probes = _split_rows(CHOICES[0])
    enrolled, unseen = vectors[gallery], vectors[probes]
    squares, unseen_squares = np.vecdot(enrolled, enrolled), np.vecdot(unseen, unseen)
    dots = enrolled @ enrolled.T
    kernel = _polynomial(2, squares)

    def recognise(axes: Axes, points: Floats, through_kernel: bool) -> int:
        rows = kernel(unseen @ enrolled.T, unseen_squares, squares) if through_kernel else unseen
        return _count_correct(axes.project(rows), points, gallery, probes)

    rank1: dict[str, dict[int, float]] = {}
    milliseconds: dict[str, dict[int, float]] = {}
    for method, gram, through_kernel in (("PCA", dots, False), ("KPCA, d = 2", kernel(dots, squares, squares), True)):
        rank1[method], milliseconds[method] = {}, {}
        for components in track(counts, f"Figures 3 and 4: {method}"):
            axes = fit_kpca(gram, components)
            points = axes.project(gram)
            if not through_kernel:
                axes = Axes(enrolled.T @ axes.coefficients, axes.origin)
            experiment = partial(recognise, axes, points, through_kernel)
            rank1[method][components] = 100 * experiment() / len(probes)
            milliseconds[method][components] = 1000 * min(repeat(experiment, number=1, repeat=3))
    return rank1, milliseconds


def _polynomial(degree: int, squares: Floats) -> Kernel:
    return scaled_kernel("polynomial", degree=degree, offset=1, width=1, square=float(squares.mean()), spread=1)


def _split_rows(choice: tuple[int, ...]) -> tuple[Ints, Ints]:
    enrolled = np.isin(np.arange(len(_LABELS)) % _IMAGES_EACH, choice)
    return np.flatnonzero(enrolled), np.flatnonzero(~enrolled)


def _count_correct_by_kpca(kernel_rows: Floats, gallery: Ints, probes: Ints) -> int:
    points = fit_kpca(kernel_rows[gallery], COMPONENTS).project(kernel_rows)
    return _count_correct(points[probes], points[gallery], gallery, probes)


def _count_correct(probe_points: Floats, gallery_points: Floats, gallery: Ints, probes: Ints) -> int:
    nearest = squared_distances(probe_points, gallery_points).argmin(axis=1)
    return int(np.sum(_LABELS[gallery[nearest]] == _LABELS[probes]))


def compare_methods(dataset: Dataset, extractor: Extractor, track: ShowProgress) -> list[dict[str, str]]:
    """Tabulate each recipe's rank-1, with files 1-5 enrolled and on random splits."""
    methods = parse_methods(RECIPES)
    rows = [{"Recipe": method.label, "Descriptor": method.descriptor_for("face")} for method in methods]
    first = compare(dataset, methods, Protocol("first", [_ENROLLED]), extractor, track)
    random = compare(dataset, methods, Protocol("random", [_ENROLLED], RANDOM_SPLITS), extractor, track)
    for row, on_first, on_random in zip(rows, first.results, random.results, strict=True):
        row["Files 1-5"] = percentage(on_first.rates["rank1"]).partition(" ")[0]
        row[f"{RANDOM_SPLITS} random splits"] = percentage(on_random.rates["rank1"])
    return rows
