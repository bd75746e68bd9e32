"""A projection that is fitted to labels, and so also classifies."""

from abc import ABCMeta, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from ..arrays import Floats, Ints
from .projection import KernelProjection


class KernelClassifier(ClassifierMixin, KernelProjection, metaclass=ABCMeta):
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the axes that tell the classes y of the samples X, (n_samples, n_features), apart."""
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
        """(n_samples, n_classes) scores, higher for a likelier class. For two classes, the second's lead alone."""
        scores = self._scores(self._project(X))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    @abstractmethod
    def _fit(self, gram: Floats, labels: Ints) -> None: ...

    @abstractmethod
    def _scores(self, points: Floats) -> Floats: ...
