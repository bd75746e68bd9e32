"""Regularised kernel Fisher analysis as a classifier."""

import numpy as np

from ..arrays import Floats, Ints
from ..subspace.axes import Axes
from ..subspace.kfda import BLOCK, FisherFit
from .classifier import KernelClassifier
from .projection import KernelChoice, check_positive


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
        self._keep(Axes(fit.coefficients[order.argsort()], np.zeros(len(self.classes_))))

    def _scores(self, points: Floats) -> Floats:
        return points
