"""The experiments of Yang (2008), and every method side by side, on the ORL faces."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from timeit import repeat

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..errors import Code, KernelfaceError
from ..imaging.codec import decode
from ..imaging.pixels import to_grey
from ..recognition.pipeline import Extractor
from ..recognition.spaces import squared_distances
from ..subspace.feature_space import Axes, Kernel
from ..subspace.kpca import fit_kpca
from .dataset import ORL_SHAPE, Dataset, ShowProgress, no_progress
from .methods import parse_methods
from .protocols import SplitProtocol
from .reports import percentage
from .runs import compare

_PEOPLE, _IMAGES_EACH, _ENROLLED = 40, 10, 5
COMPONENTS = 32
_PUBLISHED = {1: 185, 2: 185, 3: 184, 4: 183, 5: 182, 6: 181, 7: 176}  # correct answers of 200, by degree
# Every choice of a person's enrolled files, the same for all people. The first is files 1-5.
CHOICES = list(combinations(range(_IMAGES_EACH), _ENROLLED))
COMPONENT_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 25, 32, 40, 50, 60, 70, 80, 90, 100)  # of figures 3 and 4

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


def table_one(
    vectors: Floats, choices: Sequence[tuple[int, ...]], track: ShowProgress = no_progress
) -> dict[str, list[float]]:
    """Count the correct answers of 200 for each degree: with the first choice of files enrolled, and on average."""
    dots, squares = vectors @ vectors.T, np.vecdot(vectors, vectors)
    # The kernel's scale changes no nearest neighbour, so one matrix for each degree serves every split.
    grams = [Kernel("polynomial", squares.mean(), degree, offset=1)(dots, squares, squares) for degree in _PUBLISHED]
    counts = np.zeros((len(choices), len(grams)), int)
    for row, choice in enumerate(track(choices, "Table 1")):
        enrolled = _is_enrolled(choice)
        for column, gram in enumerate(grams):
            points = fit_kpca(gram[np.ix_(enrolled, enrolled)], COMPONENTS).project(gram[:, enrolled])
            counts[row, column] = _count_correct(points[~enrolled], points[enrolled])
    return {"first_five": counts[0].tolist(), "mean_of_splits": counts.mean(axis=0).round(3).tolist()}


def table_one_rows(counts: dict[str, list[float]]) -> list[dict[str, str]]:
    """Format the counts of `table_one` under the published ones, with a column for each degree."""
    rows = {
        "Published": [str(count) for count in _PUBLISHED.values()],
        f"Mean of all {len(CHOICES)} splits": [f"{mean:.1f}" for mean in counts["mean_of_splits"]],
        "Files 1-5 enrolled": [str(count) for count in counts["first_five"]],
    }
    degrees = [str(degree) for degree in _PUBLISHED]
    return [{"Degree": name} | dict(zip(degrees, cells, strict=True)) for name, cells in rows.items()]


def write_figures(vectors: Floats, folder: Path, track: ShowProgress) -> None:
    """Draw figures 3 and 4: rank-1 and the time to recognise, against the number of components."""
    from .charts import paint_paper_figure, write_charts

    folder.mkdir(parents=True, exist_ok=True)
    rank1, milliseconds = {}, {}
    for method, degree in (("PCA", 1), ("KPCA, d = 2", 2)):
        points = sweep_components(vectors, degree, track(COMPONENT_COUNTS, f"Figures 3 and 4: {method}"))
        rank1[method], milliseconds[method] = np.transpose(list(points))
    time_label = "Time to recognise 200 probes (ms)"
    figures = {
        "reproduce-figure-3": partial(paint_paper_figure, COMPONENT_COUNTS, rank1, "Rank-1 (%)"),
        "reproduce-figure-4": partial(paint_paper_figure, COMPONENT_COUNTS, milliseconds, time_label),
    }
    write_charts(figures, folder)


def sweep_components(vectors: Floats, degree: int, counts: Iterable[int]) -> Iterator[tuple[float, float]]:
    """Enrol files 1-5. For each count of components, yield rank-1 in per cent and the milliseconds to match the probes.

    Degree 1 is PCA. It is timed on explicit eigenfaces, because through the kernel it would take as long as degree 2.
    """
    enrolled = _is_enrolled(CHOICES[0])
    gallery, probes = vectors[enrolled], vectors[~enrolled]
    gallery_squares, probe_squares = np.vecdot(gallery, gallery), np.vecdot(probes, probes)
    kernel = Kernel("polynomial", gallery_squares.mean(), degree, offset=1)
    gram = kernel(gallery @ gallery.T, gallery_squares, gallery_squares)

    def match(axes: Axes, gallery_points: Floats) -> int:
        inputs = probes if degree == 1 else kernel(probes @ gallery.T, probe_squares, gallery_squares)
        return _count_correct(axes.project(inputs), gallery_points)

    for components in counts:
        axes = fit_kpca(gram, components)
        gallery_points = axes.project(gram)
        if degree == 1:  # the same axes as eigenfaces, which project pixels
            axes = Axes(gallery.T @ axes.coefficients / kernel.scale, axes.origin)
        experiment = partial(match, axes, gallery_points)
        yield 100 * experiment() / len(probes), 1000 * min(repeat(experiment, number=1, repeat=3))


def _is_enrolled(choice: tuple[int, ...]) -> NDArray[np.bool_]:
    return np.tile(np.isin(range(_IMAGES_EACH), choice), _PEOPLE)


def _count_correct(probe_points: Floats, gallery_points: Floats) -> int:
    """Count the probes whose nearest neighbour is their own person. Each person has five consecutive rows."""
    people = np.arange(len(gallery_points)) // _ENROLLED
    return int(np.sum(people[squared_distances(probe_points, gallery_points).argmin(axis=1)] == people))


def compare_methods(dataset: Dataset, extractor: Extractor, track: ShowProgress) -> list[dict[str, str]]:
    """Tabulate each recipe's rank-1, with files 1-5 enrolled and on random splits."""
    first = SplitProtocol("first", [_ENROLLED]).adapted_to(dataset).split(dataset)
    random = SplitProtocol("random", [_ENROLLED], RANDOM_SPLITS)
    rows = []
    # One evaluation serves both columns, so that each image's descriptors are extracted once.
    for result in compare(dataset, parse_methods(RECIPES), random, extractor, track, extra_splits=first).results:
        on_first, on_random = (replace(result, runs=runs).rates["rank1"] for runs in (result.runs[:1], result.runs[1:]))
        row = {"Recipe": result.name, "Descriptor": result.descriptor, "Files 1-5": percentage(on_first).split()[0]}
        rows.append(row | {f"{RANDOM_SPLITS} random splits": percentage(on_random)})
    return rows
