"""Kernel principal component analysis. With the linear kernel, eigenfaces.

Yang Shaohua, "A Face Recognition Method Based on Kernel-PCA", Journal of Hebei Normal University of Science
& Technology 22(3), 2008, pp. 45-48.

K is `gram` (N, N), m is `components`, and the scaled eigenvectors a are the coefficients (N, m).
"""

import numpy as np

from ..arrays import Floats
from .feature_space import Axes

# Relative to the trace of the uncentred K, which sets the size of the rounding errors that centring leaves.
_NULL_EIGENVALUE = 1e-12


def fit_kpca(gram: Floats, components: int | None = None) -> Axes:
    """Find the leading principal axes. With `components` None, keep every axis that has any variance."""
    means = gram.mean(axis=0)
    values, vectors = np.linalg.eigh(gram - means - means[:, None] + means.mean())

    # This drops duplicates' null directions, and the negative ones of the sigmoid kernel.
    kept = np.flatnonzero(values > _NULL_EIGENVALUE * abs(np.trace(gram)))[::-1][:components]

    # The paper's equation 11 prints a.a = 1, but a unit axis in feature space needs eigenvalue x a.a = 1.
    coefficients = vectors[:, kept] / np.sqrt(values[kept])

    # With coefficients that sum to zero, centring a probe's kernel row is the same as moving the origin.
    coefficients -= coefficients.mean(axis=0)
    return Axes(coefficients, means @ coefficients)
