"""Kernel PCA as a transformer, and the kernel discriminants as classifiers."""

from abc import abstractmethod
from typing import Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import euclidean_distances
from sklearn.utils.validation import validate_data

from ..arrays import Floats, Ints
from ..subspace.axes import Axes
from ..subspace.full_space import ScatterSpace, fit_full_space
from ..subspace.individual import individual_basis
from ..subspace.kfda import BLOCK, FisherFit
from ..subspace.klda import fit_klda
from ..subspace.kpca import fit_kpca
from .base import (
    KernelChoice,
    KernelClassifier,
    KernelProjection,
    check_choice,
    check_components,
    check_positive,
    fix_signs,
)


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
        self._set_axes(fix_signs(fit_kpca(gram, self.n_components), gram))
        self.eigenvalues_ = np.square(self._axes.project(gram)).sum(axis=0)
        return self


class KernelFisher(KernelClassifier):
    """Kernel Fisher analysis in its regression form, A = (K + regularisation I)^-1 Y. The solver of the recipe `kfda`.

    It has one axis for each class, and predicts the class with the largest output. It is defined for one sample of
    each class, and is the quickest of these estimators, as it solves no eigenproblem.

    Parameters
    ----------
    regularisation : float
        More gives a smoother model.
    kernel, width, degree, offset
        As in `KernelPCA`.

    Attributes
    ----------
    classes_, n_components_, kernel_
    """

    def __init__(
        self,
        *,
        regularisation: float = 0.005,
        kernel: KernelChoice = "gaussian",
        width: float = 2.0,
        degree: int = 2,
        offset: float = 1.0,
    ) -> None:
        self.regularisation = regularisation
        self.kernel = kernel
        self.width = width
        self.degree = degree
        self.offset = offset

    def _fit(self, gram: Floats, labels: Ints) -> None:
        check_positive(self.regularisation, "regularisation")
        # These kernels can have negative eigenvalues, which the ridge must outweigh.
        indefinite = callable(self.kernel) or self.kernel in ("sigmoid", "precomputed")
        lowest = float(np.linalg.eigvalsh(gram)[0]) if indefinite else 0.0
        fit = FisherFit(self.regularisation - min(0.0, lowest))
        order = labels.argsort(kind="stable")  # the solver numbers classes as they first appear
        for start in range(0, len(order), BLOCK):
            known = order[: start + BLOCK]
            fit = fit.extended(gram[np.ix_(known[start:], known)], labels[known[start:]])
        self._set_axes(Axes(fit.coefficients[order.argsort()], np.zeros(len(self.classes_))))

    def _scores(self, points: Floats) -> Floats:
        return points


class _NearestOnAxes(KernelClassifier):
    n_components: int | None

    def _fit(self, gram: Floats, labels: Ints) -> None:
        check_components(self.n_components)
        if len(self.classes_) < 2:
            raise ValueError(f"{type(self).__name__} needs at least 2 classes, but y has 1 class.")
        axes = self._fit_axes(gram, labels)
        if not axes.dimension:
            raise ValueError(f"{self!r} is undefined for these samples: none of its axes separates their classes.")
        self._set_axes(fix_signs(axes, gram))
        order = labels.argsort()
        self._points = self._axes.project(gram)[order]
        self._class_starts = np.searchsorted(labels[order], np.arange(len(self.classes_)))

    def _scores(self, points: Floats) -> Floats:
        return -np.minimum.reduceat(euclidean_distances(points, self._points), self._class_starts, axis=1)

    @abstractmethod
    def _fit_axes(self, gram: Floats, labels: Ints) -> Axes: ...


class KernelLDA(_NearestOnAxes):
    """Kernel linear discriminant analysis, with a nearest neighbour. The recipe `klda`.

    `decision_function` is minus the distance to each class's nearest training sample.

    Parameters
    ----------
    n_components : int or None
        The most axes to keep. There are at most n_classes - 1.
    regularisation : float
        Added to the within-class scatter, as a multiple of the total scatter's mean eigenvalue.
    kernel, width, degree, offset
        As in `KernelPCA`.

    Attributes
    ----------
    classes_, n_components_, kernel_
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        regularisation: float = 0.001,
        kernel: KernelChoice = "gaussian",
        width: float = 4.0,
        degree: int = 2,
        offset: float = 1.0,
    ) -> None:
        self.n_components = n_components
        self.regularisation = regularisation
        self.kernel = kernel
        self.width = width
        self.degree = degree
        self.offset = offset

    def _fit_axes(self, gram: Floats, labels: Ints) -> Axes:
        check_positive(self.regularisation, "regularisation")
        return fit_klda(gram, labels, self.n_components, self.regularisation)


class IndividualKLDA(KernelLDA):
    """Kernel LDA after removing the part that all training samples share (Ma 2016). The recipe `individual-klda`.

    There is such a part only with fewer independent samples than features; otherwise this is `KernelLDA`.
    It has the parameters and attributes of `KernelLDA`, but needs the features, so takes no precomputed kernel.
    """

    def _fit_kernel(self, samples: Floats) -> Floats:
        if self.kernel == "precomputed":
            raise ValueError("IndividualKLDA needs the features themselves, so its kernel cannot be precomputed.")
        return super()._fit_kernel(samples)

    def _fit_samples(self, samples: Floats) -> None:
        self._differences = samples.T @ individual_basis(samples @ samples.T)  # the paper's Qr
        self._samples = samples @ self._differences

    def _features(self, samples: Floats) -> Floats:
        return super()._features(samples) @ self._differences


class FullSpaceKFDA(_NearestOnAxes):
    """Kernel Fisher analysis in both the null space and the range of the within-class scatter (Yuan et al.).

    The recipe `full-space-kfda`. It has no regularisation, and is meant for fewer samples than features.
    `decision_function` is minus the distance to each class's nearest training sample.

    Parameters
    ----------
    n_components : int or None
        The most axes to keep from each space. Each has at most n_classes - 1.
    space : "full", "null" or "range"
        Both spaces, with the null space's axes first, or one alone.
    kernel, width, degree, offset
        As in `KernelPCA`.

    Attributes
    ----------
    classes_, n_components_, kernel_
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        space: ScatterSpace = "full",
        kernel: KernelChoice = "gaussian",
        width: float = 4.0,
        degree: int = 2,
        offset: float = 1.0,
    ) -> None:
        self.n_components = n_components
        self.space = space
        self.kernel = kernel
        self.width = width
        self.degree = degree
        self.offset = offset

    def _fit_axes(self, gram: Floats, labels: Ints) -> Axes:
        check_choice(self.space, "space", get_args(ScatterSpace))
        return fit_full_space(gram, labels, self.n_components, self.space)
