"""What the estimators share: a kernel scaled to the training samples, and axes to project its rows on."""

from numbers import Integral, Real
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from ..arrays import Floats
from ..subspace.axes import Axes
from ..subspace.kernels import KernelName, scaled_kernel, typical_scales

KernelChoice = KernelName | Literal["precomputed"]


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
        """Always an array, whereas `set_output` may make `transform` return a data frame."""
        check_is_fitted(self, "n_components_")
        return self._axes.project(self._kernel_rows(validate_data(self, X, dtype=np.float64, reset=False)))

    def _fit_kernel(self, samples: Floats) -> Floats:
        """Returns the Gram matrix."""
        check_choice(self.kernel, "kernel", (*get_args(KernelName), "precomputed"))
        if self.kernel == "precomputed":
            if samples.shape[0] != samples.shape[1]:
                raise ValueError(f"A precomputed kernel must be square, but X has the shape {samples.shape}.")
            return samples
        check_positive(self.width, "width")
        check_scalar(self.degree, "degree", Integral, min_val=1)
        check_scalar(self.offset, "offset", Real, min_val=0)
        # Distances come from dot products, which lose their digits far from the origin. Only this kernel can move it.
        self._origin = samples.mean(axis=0) if self.kernel == "gaussian" else np.zeros(samples.shape[1])
        self._fit_samples(samples - self._origin)
        square, spread = typical_scales(samples - self._origin)
        self.kernel_ = scaled_kernel(
            self.kernel, degree=self.degree, offset=self.offset, width=self.width, square=square, spread=spread
        )
        return self._kernel_rows(samples)

    def _fit_samples(self, samples: Floats) -> None:
        self._samples = samples

    def _features(self, samples: Floats) -> Floats:
        """What the kernel is given of each sample."""
        return samples - self._origin

    def _kernel_rows(self, samples: Floats) -> Floats:
        if self.kernel == "precomputed":
            return samples
        rows, own = self._features(samples), self._samples
        return self.kernel_(rows @ own.T, np.vecdot(rows, rows), np.vecdot(own, own))

    def _keep(self, axes: Axes) -> None:
        self._axes, self.n_components_ = axes, axes.dimension


def signed(axes: Axes, gram: Floats) -> Axes:
    """An eigenvector's sign is arbitrary, and would change with the samples' order. Point each at its farthest one."""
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
