"""The base classes of the estimators: a kernel projection, and a classifier on it."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, Literal, Self, cast, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import pairwise_kernels
from sklearn.utils import Tags, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ..arrays import Floats, Ints
from ..subspace.axes import Axes
from ..subspace.kernels import KernelName, scaled_kernel, typical_scales

KernelChoice = KernelName | Literal["rbf", "poly", "precomputed"] | Callable[..., ArrayLike]
_SYNONYMS = {"rbf": "gaussian", "poly": "polynomial"}  # scikit-learn's names


class KernelProjection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    kernel: KernelChoice
    width: float
    degree: int
    offset: float
    _axes: Axes

    def transform(self, X: ArrayLike) -> Floats:
        """The (n_samples, n_components_) coordinates of X on the fitted axes."""
        return self._project(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _project(self, X: ArrayLike) -> Floats:
        """Project X as an array, whereas `set_output` may make `transform` return a data frame."""
        check_is_fitted(self, "n_components_")
        return self._axes.project(self._kernel_rows(validate_data(self, X, dtype=np.float64, reset=False)))

    def _fit_kernel(self, samples: Floats) -> Floats:
        """Fit the kernel's constants to the samples, and return their Gram matrix."""
        if callable(self.kernel):
            self._origin = np.zeros(samples.shape[1])
            self._fit_samples(samples)
            self._takes_matrices = _takes_matrices(self.kernel, self._samples)
            return self._kernel_rows(samples)
        check_choice(self.kernel, "kernel", (*get_args(KernelName), *_SYNONYMS, "precomputed"))
        if self.kernel == "precomputed":
            if samples.shape[0] != samples.shape[1]:
                raise ValueError(f"A precomputed kernel must be square, but X has the shape {samples.shape}.")
            return samples
        check_positive(self.width, "width")
        check_scalar(self.degree, "degree", Integral, min_val=1)
        check_scalar(self.offset, "offset", Real, min_val=0)
        name = cast(KernelName, _SYNONYMS.get(self.kernel, self.kernel))
        # Distances computed from dot products lose precision far from the origin, so the samples are centred. Only
        # the Gaussian kernel is unchanged by that shift.
        self._origin = samples.mean(axis=0) if name == "gaussian" else np.zeros(samples.shape[1])
        self._fit_samples(samples - self._origin)
        square, spread = typical_scales(samples - self._origin)
        self.kernel_ = scaled_kernel(
            name, degree=self.degree, offset=self.offset, width=self.width, square=square, spread=spread
        )
        return self._kernel_rows(samples)

    def _fit_samples(self, samples: Floats) -> None:
        self._samples = samples

    def _features(self, samples: Floats) -> Floats:
        """Map samples to the kernel's inputs."""
        return samples - self._origin

    def _kernel_rows(self, samples: Floats) -> Floats:
        if self.kernel == "precomputed":
            return samples
        rows, own = self._features(samples), self._samples
        if callable(self.kernel):
            if self._takes_matrices:
                return np.asarray(self.kernel(rows, own), np.float64)
            return np.asarray(pairwise_kernels(rows, own, metric=self.kernel), np.float64)
        return self.kernel_(rows @ own.T, np.vecdot(rows, rows), np.vecdot(own, own))

    def _set_axes(self, axes: Axes) -> None:
        self._axes, self.n_components_ = axes, axes.dimension


def _takes_matrices(kernel: Callable[..., ArrayLike], samples: Floats) -> bool:
    """Find out whether a callable kernel takes two matrices, as in SVC, or two samples, as in scikit-learn's KernelPCA.

    The two trial matrices' row counts differ from each other and from the number of features, so that a function of
    two samples cannot return the expected shape by chance.
    """
    columns = 4 if samples.shape[1] == 3 else 3
    with suppress(ValueError, TypeError, IndexError):
        rows, others = (samples.take(range(count), axis=0, mode="wrap") for count in (2, columns))
        return np.shape(kernel(rows, others)) == (2, columns)
    return False


def fix_signs(axes: Axes, gram: Floats) -> Axes:
    """Point each axis towards its farthest sample, so that signs do not depend on the order of the samples."""
    points = axes.project(gram)
    farthest = np.take_along_axis(points, np.abs(points).argmax(axis=0)[None], axis=0)[0]
    signs = np.where(farthest < 0, -1, 1)
    return Axes(axes.coefficients * signs, axes.origin * signs)


def check_components(components: int | None) -> None:
    if components is not None:
        check_scalar(components, "n_components", Integral, min_val=1)


def check_positive(value: float, name: str) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")


def check_choice(value: str, name: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


class KernelClassifier(ClassifierMixin, KernelProjection, metaclass=ABCMeta):
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find axes that separate the classes y of the samples X, (n_samples, n_features)."""
        samples, classes = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(classes)
        self.classes_, labels = np.unique(classes, return_inverse=True)
        self._fit(self._fit_kernel(samples), labels)
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The class with the highest score."""
        best = self._scores(self._project(X)).argmax(axis=1)
        return self.classes_[best]

    def decision_function(self, X: ArrayLike) -> Floats:
        """(n_samples, n_classes) scores, higher for a likelier class. Two classes give the score difference."""
        scores = self._scores(self._project(X))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    @abstractmethod
    def _fit(self, gram: Floats, labels: Ints) -> None: ...

    @abstractmethod
    def _scores(self, points: Floats) -> Floats: ...
