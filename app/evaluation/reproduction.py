"""The experiments of Yang (2008), and every method side by side, on the ORL faces."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from timeit import repeat
from typing import NamedTuple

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
from .comparison import compare
from .dataset import Dataset, ShowProgress, no_progress
from .metrics import Rate, rate_of
from .protocol_name import ProtocolName
from .protocols import plan_splits
from .recipe_list import parse_recipes

PEOPLE, EACH, ENROLLED = 40, 10, 5
_SHAPE = (112, 92)
DEGREES = range(1, 8)
COMPONENTS = 32
PUBLISHED = (185, 185, 184, 183, 182, 181, 176)
# Every choice of a person's enrolled files, the same for all people. The first is files 1-5.
CHOICES = list(combinations(range(EACH), ENROLLED))
_COMPONENT_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 25, 32, 40, 50, 60, 70, 80, 90, 100)
_LABELS = np.arange(PEOPLE * EACH) // EACH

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


@dataclass(frozen=True)
class TableOne:
    """Correct answers of 200, for each of DEGREES."""

    first_five: list[int]
    mean_of_splits: list[float]


@dataclass(frozen=True)
class ComponentSweep:
    """One method with files 1-5 enrolled, for each number of components."""

    method: str
    components: tuple[int, ...]
    rank1: list[float]
    seconds: list[float]  # to project and match all the probes


def orl_vectors(dataset: Dataset) -> Floats:
    """(400, 10304) grey values, person by person."""
    people = dataset.rows_by_person().values()
    if len(people) == PEOPLE and all(len(rows) == EACH for rows in people):
        faces = [to_grey(decode(dataset.images[row].path.read_bytes()).pixels) for rows in people for row in rows]
        if all(face.shape == _SHAPE for face in faces):
            return np.array(faces, np.float64).reshape(len(faces), -1)
    unread = [f" {note.subject}: {note.detail}" for note in dataset.notes if note.kind == "unreadable"]
    raise KernelfaceError(
        Code.INVALID_DATASET,
        f"ORL is {PEOPLE} folders of {EACH} images, each 92x112, but {dataset.name} has {len(people)} folders and "
        f"{len(dataset.images)} readable images. For other faces, use `kernelface evaluate`.{''.join(unread[:1])}",
    )


def table_one(vectors: Floats, track: ShowProgress = no_progress) -> TableOne:
    dots = vectors @ vectors.T
    squares = dots.diagonal()
    # The kernel's scale moves no neighbour, so one matrix for each degree serves every split.
    grams = [_polynomial(degree, squares)(dots, squares, squares) for degree in DEGREES]
    counts = []
    for choice in track(CHOICES, "Table 1"):
        gallery, probes = _divide(choice)
        counts.append([_correct_with(gram[:, gallery], gallery, probes) for gram in grams])
    return TableOne(counts[0], np.mean(counts, axis=0).round(3).tolist())


def sweep_components(vectors: Floats, track: ShowProgress = no_progress) -> list[ComponentSweep]:
    """PCA is timed in its classic form, on explicit eigenfaces. As kernel PCA of degree 1 it would cost the same."""
    gallery, probes = _divide(CHOICES[0])
    enrolled, unseen = vectors[gallery], vectors[probes]
    squares, unseen_squares = np.vecdot(enrolled, enrolled), np.vecdot(unseen, unseen)
    dots = enrolled @ enrolled.T
    kernel = _polynomial(2, squares)

    def recognise(axes: Axes, points: Floats, through_kernel: bool) -> int:
        rows = kernel(unseen @ enrolled.T, unseen_squares, squares) if through_kernel else unseen
        return _correct(axes.project(rows), points, gallery, probes)

    sweeps = []
    for method, gram, through_kernel in (("PCA", dots, False), ("KPCA, d = 2", kernel(dots, squares, squares), True)):
        rank1, seconds = [], []
        for components in track(_COMPONENT_COUNTS, f"Figures 3 and 4: {method}"):
            axes = fit_kpca(gram, components)
            points = axes.project(gram)
            if not through_kernel:
                axes = Axes(enrolled.T @ axes.coefficients, axes.origin)
            experiment = partial(recognise, axes, points, through_kernel)
            rank1.append(experiment() / len(probes))
            seconds.append(min(repeat(experiment, number=1, repeat=3)))
        sweeps.append(ComponentSweep(method, _COMPONENT_COUNTS, rank1, seconds))
    return sweeps


def _polynomial(degree: int, squares: Floats) -> Kernel:
    return scaled_kernel("polynomial", degree=degree, offset=1, width=1, square=float(squares.mean()), spread=1)


def _divide(choice: tuple[int, ...]) -> tuple[Ints, Ints]:
    enrolled = np.isin(np.arange(len(_LABELS)) % EACH, choice)
    return np.flatnonzero(enrolled), np.flatnonzero(~enrolled)


def _correct_with(kernel_rows: Floats, gallery: Ints, probes: Ints) -> int:
    points = fit_kpca(kernel_rows[gallery], COMPONENTS).project(kernel_rows)
    return _correct(points[probes], points[gallery], gallery, probes)


def _correct(probe_points: Floats, gallery_points: Floats, gallery: Ints, probes: Ints) -> int:
    nearest = squared_distances(probe_points, gallery_points).argmin(axis=1)
    return int(np.sum(_LABELS[gallery[nearest]] == _LABELS[probes]))


class MethodRow(NamedTuple):
    recipe: str
    descriptor: str
    first_five: Rate
    random_splits: Rate


def compare_methods(dataset: Dataset, extractor: Extractor, track: ShowProgress) -> list[MethodRow]:
    first = plan_splits(dataset, ProtocolName.FIRST, enrol=ENROLLED)
    random = plan_splits(dataset, ProtocolName.RANDOM, enrol=ENROLLED, splits=RANDOM_SPLITS)
    both = replace(random, splits=first.splits + random.splits)
    rows = []
    for result in compare(dataset, both, parse_recipes(RECIPES).recipes, extractor, track=track).results:
        members = [run.members for run in result.runs]
        rates = [rate_of(part, lambda answer: answer.rank == 1, dataset) for part in (members[:1], members[1:])]
        rows.append(MethodRow(result.label, result.descriptor, *filter(None, rates)))
    return rows
