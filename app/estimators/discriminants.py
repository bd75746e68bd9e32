"""The papers' discriminants as classifiers. As in the papers, the nearest training sample on the axes decides."""

from abc import abstractmethod
from typing import get_args

import numpy as np
from sklearn.metrics import euclidean_distances

from ..arrays import Floats, Ints
from ..subspace.axes import Axes
from ..subspace.full_space import Space, fit_full_space
from ..subspace.individual import individual_basis
from ..subspace.klda import fit_klda
from .classifier import KernelClassifier
from .projection import KernelChoice, check_choice, check_components, check_positive, signed


class _NearestOnAxes(KernelClassifier):
    n_components: int | None

    def _fit(self, gram: Floats, labels: Ints) -> None:
        check_components(self.n_components)
        if len(self.classes_) < 2:
            raise ValueError(f"{type(self).__name__} needs at least 2 classes, but y has 1 class.")
        axes = self._fit_axes(gram, labels)
        if not axes.dimension:
            raise ValueError(f"{self!r} is undefined for these samples: none of its axes separates their classes.")
        self._keep(signed(axes, gram))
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
        space: Space = "full",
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
        check_choice(self.space, "space", get_args(Space))
        return fit_full_space(gram, labels, self.n_components, self.space)
