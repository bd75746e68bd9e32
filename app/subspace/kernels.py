"""The five kernels of Yang (2008), as functions of dot products."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..arrays import Floats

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
