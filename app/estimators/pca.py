"""Kernel PCA as a transformer."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from ..subspace.kpca import fit_kpca
from .projection import KernelChoice, KernelProjection, check_components, signed


class KernelPCA(KernelProjection):
    """Kernel principal component analysis, with the kernels and defaults of Yang (2008). The recipe `kpca`.

    Parameters
    ----------
    n_components : int or None
        The most axes to keep. None keeps every one that has any variance.
    kernel : "linear", "quadratic", "polynomial", "sigmoid", "gaussian", "precomputed" or callable
        "rbf" is "gaussian" and "poly" is "polynomial". A callable takes two matrices, or two samples.
    width : float
        Gaussian: exp(-|x - y|^2 / (width * median squared distance)).
        Sigmoid: tanh(x.y / (width * mean squared length) + offset).
    degree, offset : int, float
        Polynomial: (x.y + offset)^degree, divided by a constant that keeps it near 1.

    Attributes
    ----------
    n_components_ : int
    eigenvalues_ : (n_components_,) array
        Of the centred Gram matrix, largest first.
    kernel_ : the kernel with its constants fixed
    """

    def __init__(
        self,
        n_components: int | None = 32,
        *,
        kernel: KernelChoice = "polynomial",
        width: float = 4.0,
        degree: int = 2,
        offset: float = 1.0,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.width = width
        self.degree = degree
        self.offset = offset

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Find the axes of X, (n_samples, n_features). y is ignored."""
        check_components(self.n_components)
        gram = self._fit_kernel(validate_data(self, X, dtype=np.float64, ensure_min_samples=2))
        self._keep(signed(fit_kpca(gram, self.n_components), gram))
        self.eigenvalues_ = np.square(self._axes.project(gram)).sum(axis=0)
        return self
