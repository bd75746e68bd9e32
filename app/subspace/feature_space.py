"""What the methods share: the kernels that define a feature space, axes in that space, and scatter matrices.

The five kernels are those of Yang (2008), written as functions of dot products.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..arrays import Floats, Ints

KernelName = Literal["linear", "quadratic", "polynomial", "sigmoid", "gaussian"]

# The constants that a kernel's values depend on.
KERNEL_PARAMETERS: dict[KernelName, tuple[str, ...]] = {
    "linear": (),
    "quadratic": (),
    "polynomial": ("degree", "offset"),
    "sigmoid": ("width", "offset"),
    "gaussian": ("width",),
}
_SCALE_SAMPLE = 600  # the most vectors from which a kernel's scale is estimated


@dataclass(frozen=True)
class Kernel:
    """A kernel with its constants fixed.

        linear      x.y / scale
        quadratic   ((x.y + 1) / scale)^2
        polynomial  ((x.y + offset) / scale)^degree
        sigmoid     tanh(x.y / scale + offset)
        gaussian    exp(-|x - y|^2 / scale)

    In the first three, `scale` only multiplies the whole feature space. Without it a degree-7 kernel on raw
    pixels is near 1e57, and one regularisation constant could not serve every kernel.
    """

    name: KernelName
    scale: float
    degree: int = 1
    offset: float = 0.0

    def __call__(self, dots: Floats, row_squares: Floats, column_squares: Floats) -> Floats:
        """Compute float64 kernel values from (p, n) dot products and the squared lengths of both sides."""
        values = dots.astype(np.float64)
        if self.name == "gaussian":
            values -= 0.5 * column_squares
            values -= 0.5 * row_squares[:, None]
            values *= 2 / self.scale
            return np.exp(values, out=values)
        if self.name == "sigmoid":
            return np.tanh(values / self.scale + self.offset)
        return ((values + self.offset) / self.scale) ** self.degree


def ignored_by(name: KernelName) -> set[str]:
    """Return the parameters that have no effect on a kernel."""
    return {key for keys in KERNEL_PARAMETERS.values() for key in keys} - set(KERNEL_PARAMETERS[name])


def scaled_kernel(
    name: KernelName, *, degree: int, offset: float, width: float, square: float, spread: float
) -> Kernel:
    """Scale a kernel to data whose typical squared length is `square` and squared distance `spread`."""
    match name:
        case "linear":
            return Kernel(name, square)
        case "quadratic":
            return Kernel(name, square + 1, 2, 1.0)
        case "polynomial":
            return Kernel(name, square + offset, degree, offset)
        case "sigmoid":
            return Kernel(name, width * square, offset=offset)
        case "gaussian":
            return Kernel(name, width * spread)


def typical_scales(vectors: Floats) -> tuple[float, float]:
    """Return the mean squared length, and the median squared distance between different vectors."""
    sample = vectors[:: 1 + len(vectors) // _SCALE_SAMPLE].astype(np.float64)
    dots = sample @ sample.T
    squares = dots.diagonal()
    square = float(squares.mean()) or 1.0
    distances = squares + squares[:, None] - 2 * dots
    distances = distances[distances > 1e-9 * square]
    return square, float(np.median(distances)) if len(distances) else square


@dataclass(frozen=True, eq=False)
class Axes:
    """d axes in feature space, each a combination of the N training images. Every method returns these."""

    coefficients: Floats  # (N, d)
    origin: Floats  # (d,)

    @property
    def dimension(self) -> int:
        return self.coefficients.shape[1]

    def project(self, kernel_rows: Floats) -> Floats:
        """Map (p, N) kernel rows to (p, d) coordinates."""
        return kernel_rows.astype(self.coefficients.dtype, copy=False) @ self.coefficients - self.origin

    def followed_by(self, directions: Floats) -> "Axes":
        """Compose these axes with a (d, e) linear map."""
        return Axes(self.coefficients @ directions, self.origin @ directions)


def person_means(points: Floats, labels: Ints) -> Floats:
    """Return the (C, d) means of each person's points."""
    counts = np.bincount(labels)
    sums = np.zeros((len(counts), points.shape[1]), points.dtype)
    for people, rows in groups_by_size(labels):
        sums[people] = points[rows].sum(axis=1)
    return sums / counts[:, None].astype(points.dtype)


def groups_by_size(labels: Ints) -> list[tuple[Ints, Ints]]:
    """Group people by their image count k. Each group is the people's labels and their (people, k) rows."""
    counts = np.bincount(labels)
    order, starts = np.argsort(labels, kind="stable"), np.cumsum(counts) - counts
    groups: list[tuple[Ints, Ints]] = []
    for size in np.unique(counts[counts > 0]):
        people = np.flatnonzero(counts == size)
        groups.append((people, order[starts[people, None] + np.arange(size)]))
    return groups


def scatter(points: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """Return the within-class scatter Sw (d, d), and a factor B (C, d) of the between-class scatter Sb = B'B."""
    means = person_means(points, labels)
    residuals = points - means[labels]
    between = (means - points.mean(axis=0)) * np.sqrt(np.bincount(labels))[:, None]
    if np.linalg.norm(between) < 1e-7 * np.linalg.norm(residuals):  # the means differ only by rounding
        between[:] = 0
    return residuals.T @ residuals, between


def between_class_axes(between: Floats, basis: Floats, components: int | None) -> Floats:
    """Return at most C - 1 leading eigenvectors of Sb, within the span of the columns of `basis`."""
    reduced = between @ basis
    if not reduced.size:
        return basis
    _, singular, directions = np.linalg.svd(reduced, full_matrices=False)
    rank = min(len(between) - 1, int((singular > 1e-7 * singular[0]).sum()))
    return basis @ directions[:rank][:components].T
