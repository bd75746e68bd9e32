"""The kernel methods as scikit-learn estimators, for any feature matrix. Each starts from its recipe's defaults."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, Literal, Self, cast, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import Floats, Ints
from .subspace.feature_space import Axes, KernelName, scaled_kernel, typical_scales
from .subspace.full_space import ScatterSpace, fit_full_space
from .subspace.individual import individual_basis
from .subspace.kfda import ridge_for_indefinite
from .subspace.kpca import fit_kpca
from .subspace.lda import fit_klda

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.metrics import euclidean_distances, pairwise_kernels
    from sklearn.utils import Tags, check_scalar
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    advice = 'kernelface.estimators needs scikit-learn. Install the extra `sklearn`, as in pip install ".[sklearn]".'
    raise ModuleNotFoundError(advice, name="sklearn") from error

__all__ = ["FullSpaceKFDA", "IndividualKLDA", "KernelFisher", "KernelLDA", "KernelPCA"]

KernelChoice = KernelName | Literal["rbf", "poly", "precomputed"] | Callable[..., ArrayLike]
_SYNONYMS = {"rbf": "gaussian", "poly": "polynomial"}  # scikit-learn's names


class _KernelProjection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Projects samples on axes in a kernel's feature space. A subclass fits the axes."""

    def __init__(self, kernel: KernelChoice, width: float, degree: int, offset: float) -> None:
        self.kernel = kernel
        self.width = width
        self.degree = degree
        self.offset = offset

    def transform(self, X: ArrayLike) -> Floats:
        """Return the (n_samples, n_components_) coordinates of X on the fitted axes."""
        return self._project(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _project(self, X: ArrayLike) -> Floats:
        """Project X as an array, whereas `set_output` may make `transform` return a data frame."""
        check_is_fitted(self, "n_components_")
        return self._axes.project(self._kernel_rows(validate_data(self, X, dtype=np.float64, reset=False)))

    def _fit_kernel(self, samples: Floats) -> Floats:
        """Fit the kernel's constants to the samples, and return their Gram matrix."""
        if self.kernel == "precomputed":
            if samples.shape[0] != samples.shape[1]:
                raise ValueError(f"A precomputed kernel must be square, but X has the shape {samples.shape}.")
            return samples
        # Distances computed from dot products lose precision far from the origin, so the samples are centred. Only
        # the Gaussian kernel is unchanged by that shift.
        self._origin = samples.mean(axis=0) if self.kernel in ("gaussian", "rbf") else 0
        self._training_inputs = self._kernel_inputs(samples)
        if callable(self.kernel):
            self._takes_matrices = _takes_matrices(self.kernel, self._training_inputs)
            return self._kernel_rows(samples)
        _check_choice(self.kernel, "kernel", (*get_args(KernelName), *_SYNONYMS, "precomputed"))
        _check_positive(self.width, "width")
        check_scalar(self.degree, "degree", Integral, min_val=1)
        check_scalar(self.offset, "offset", Real, min_val=0)
        name = cast(KernelName, _SYNONYMS.get(self.kernel, self.kernel))
        square, spread = typical_scales(samples - self._origin)
        self.kernel_ = scaled_kernel(
            name, degree=self.degree, offset=self.offset, width=self.width, square=square, spread=spread
        )
        return self._kernel_rows(samples)

    def _kernel_inputs(self, samples: Floats) -> Floats:
        return samples - self._origin

    def _kernel_rows(self, samples: Floats) -> Floats:
        """Compute the kernel between each of these samples and each training sample."""
        if self.kernel == "precomputed":
            return samples
        inputs, training = self._kernel_inputs(samples), self._training_inputs
        if not callable(self.kernel):
            return self.kernel_(inputs @ training.T, np.vecdot(inputs, inputs), np.vecdot(training, training))
        if self._takes_matrices:
            return np.asarray(self.kernel(inputs, training), np.float64)
        return pairwise_kernels(inputs, training, metric=self.kernel)

    def _set_axes(self, axes: Axes) -> None:
        self._axes = axes
        self.n_components_ = self._n_features_out = axes.dimension


class KernelPCA(_KernelProjection):
    """Kernel principal component analysis, with the kernels and defaults of Yang (2008). The recipe `kpca`.

    Parameters
    ----------
    n_components : int or None
        The most axes to keep. None keeps every axis that has any variance.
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
        The eigenvalues of the centred Gram matrix, largest first.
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
        super().__init__(kernel, width, degree, offset)
        self.n_components = n_components

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Find the axes of X, (n_samples, n_features). y is ignored."""
        _check_components(self.n_components)
        gram = self._fit_kernel(validate_data(self, X, dtype=np.float64, ensure_min_samples=2))
        self._set_axes(_fix_signs(fit_kpca(gram, self.n_components), gram))
        self.eigenvalues_ = np.square(self._axes.project(gram)).sum(axis=0)
        return self


class _KernelClassifier(ClassifierMixin, _KernelProjection, metaclass=ABCMeta):
    """Classifies projected samples. The default score is minus the distance to a class's nearest training sample."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find axes that separate the classes y of the samples X, (n_samples, n_features)."""
        samples, classes = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(classes)
        self.classes_, labels = np.unique(classes, return_inverse=True)
        self._fit(self._fit_kernel(samples), labels)
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the class with the highest score for each sample."""
        best = self._scores(self._project(X)).argmax(axis=1)
        return self.classes_[best]

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return (n_samples, n_classes) scores, higher for a likelier class. Two classes give the score difference."""
        scores = self._scores(self._project(X))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    @abstractmethod
    def _fit(self, gram: Floats, labels: Ints) -> None: ...

    def _fit_neighbour(self, axes: Axes, gram: Floats, labels: Ints) -> None:
        """Keep a discriminant's axes, and fit a nearest neighbour to the projected training samples."""
        if len(self.classes_) < 2:
            raise ValueError(f"{type(self).__name__} needs at least 2 classes, but y has 1 class.")
        if not axes.dimension:
            raise ValueError(f"{self!r} is undefined for these samples: none of its axes separates their classes.")
        self._set_axes(_fix_signs(axes, gram))
        self._neighbour = NearestNeighbour().fit(self._axes.project(gram), labels)

    def _scores(self, points: Floats) -> Floats:
        return self._neighbour.decision_function(points)


class KernelFisher(_KernelClassifier):
    """Kernel Fisher analysis in its regression form, A = (K + regularisation I)^-1 Y. The recipe `kfda`.

    It has one axis for each class, and predicts the class with the largest output. It is defined for one sample of
    each class, and is the quickest of these estimators, as it solves no eigenproblem.

    Parameters
    ----------
    regularisation : float
        A larger value gives a smoother model.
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
        super().__init__(kernel, width, degree, offset)
        self.regularisation = regularisation

    def _fit(self, gram: Floats, labels: Ints) -> None:
        _check_positive(self.regularisation, "regularisation")
        ridge = self.regularisation
        if callable(self.kernel) or self.kernel in ("sigmoid", "precomputed"):
            ridge = ridge_for_indefinite(gram, ridge)
        one_hot = np.eye(len(self.classes_))[labels]
        coefficients = np.linalg.solve(gram + ridge * np.eye(len(gram)), one_hot)
        self._set_axes(Axes(coefficients, np.zeros(len(self.classes_))))

    def _scores(self, points: Floats) -> Floats:
        return points


class KernelLDA(_KernelClassifier):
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
        super().__init__(kernel, width, degree, offset)
        self.n_components = n_components
        self.regularisation = regularisation

    def _fit(self, gram: Floats, labels: Ints) -> None:
        _check_components(self.n_components)
        _check_positive(self.regularisation, "regularisation")
        self._fit_neighbour(fit_klda(gram, labels, self.n_components, self.regularisation), gram, labels)


class IndividualKLDA(KernelLDA):
    """Kernel LDA after removing the part that all training samples share (Ma 2016). The recipe `individual-klda`.

    There is such a part only with fewer independent samples than features; otherwise this is `KernelLDA`.
    It has the parameters and attributes of `KernelLDA`, but needs the features, so takes no precomputed kernel.
    """

    def _fit_kernel(self, samples: Floats) -> Floats:
        if self.kernel == "precomputed":
            raise ValueError("IndividualKLDA needs the features themselves, so its kernel cannot be precomputed.")
        centred = samples - samples.mean(axis=0)
        self._differences = centred.T @ individual_basis(centred @ centred.T)  # the paper's Qr
        return super()._fit_kernel(samples)

    def _kernel_inputs(self, samples: Floats) -> Floats:
        return super()._kernel_inputs(samples) @ self._differences


class FullSpaceKFDA(_KernelClassifier):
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
        super().__init__(kernel, width, degree, offset)
        self.n_components = n_components
        self.space = space

    def _fit(self, gram: Floats, labels: Ints) -> None:
        _check_components(self.n_components)
        _check_choice(self.space, "space", get_args(ScatterSpace))
        self._fit_neighbour(fit_full_space(gram, labels, self.n_components, self.space), gram, labels)


class NearestNeighbour(ClassifierMixin, BaseEstimator):
    """The last step of the discriminants here, and of any transformer in `evaluate`. It is not public.

    Unlike scikit-learn's KNeighborsClassifier, it scores every class, so that the classes can be ranked.
    """

    def fit(self, X: Floats, y: ArrayLike) -> Self:
        self.classes_, labels = np.unique(y, return_inverse=True)
        self._samples, self._labels = X, labels
        return self

    def decision_function(self, X: Floats) -> Floats:
        """Return minus the (n_samples, n_classes) distances to each class's nearest training sample."""
        distances = euclidean_distances(X, self._samples)
        nearest = np.full((len(distances), len(self.classes_)), np.inf)
        np.minimum.at(nearest.T, self._labels, distances.T)
        return -nearest

    def predict(self, X: Floats) -> NDArray[Any]:
        return self.classes_[self.decision_function(X).argmax(axis=1)]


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


def _fix_signs(axes: Axes, gram: Floats) -> Axes:
    """Point each axis towards its farthest sample, so that signs do not depend on the order of the samples."""
    points = axes.project(gram)
    farthest = np.take_along_axis(points, np.abs(points).argmax(axis=0)[None], axis=0)[0]
    signs = np.where(farthest < 0, -1, 1)
    return Axes(axes.coefficients * signs, axes.origin * signs)


def _check_components(components: int | None) -> None:
    if components is not None:
        check_scalar(components, "n_components", Integral, min_val=1)


def _check_positive(value: float, name: str) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")


def _check_choice(value: str, name: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
