"""A kernel Fisher discriminant whose axes are combinations of m Nyström centres, not of all N images.

With f(x) the kernel values between x and the centres, an axis is w'f(x), and its squared length in feature
space is w'L w for the centres' Gram matrix L. The axes maximise w'St w / w'(Sw + ridge L)w. The total
scatter St gives the same directions as Sb, and still ranks them when everyone has a single image.
The cost is O(N m^2 + m^3).
"""

import numpy as np

from ..arrays import Floats, Ints
from .axes import Axes
from .scatter import scatter


def fit_nystrom_fisher(kernel_rows: Floats, labels: Ints, centre_gram: Floats, ridge: float, dimension: int) -> Axes:
    """`kernel_rows` is (N, m) float32. Returns at most min(`dimension`, C - 1) axes."""
    within, between = scatter(kernel_rows, labels)
    total = within + between.T @ between
    values, vectors = np.linalg.eigh(within + ridge * centre_gram)
    # Directions below float32's rounding, and the sigmoid kernel's negative ones, carry nothing.
    kept = values > 1e-7 * values[-1]
    whitening = vectors[:, kept] / np.sqrt(values[kept])
    _, directions = np.linalg.eigh(whitening.T @ total @ whitening)
    coefficients = whitening @ directions[:, ::-1][:, : min(dimension, len(between) - 1)]
    origin = kernel_rows.mean(axis=0, dtype=np.float64) @ coefficients
    return Axes(coefficients.astype(np.float32), origin.astype(np.float32))
