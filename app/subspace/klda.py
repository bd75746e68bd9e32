"""Kernel linear discriminant analysis: maximise w'Sb w / w'(Sw + r I)w in feature space.

The baseline of Ma (2016), and the last step of its method. Every solution lies in the span of the training
images, so the problem is solved in the coordinates of a full kernel PCA.
"""

import numpy as np

from ..arrays import Floats, Ints
from .axes import Axes, leading_between, scatter
from .kpca import fit_kpca


def fit_klda(gram: Floats, labels: Ints, components: int | None, regularisation: float) -> Axes:
    """Fit with r = `regularisation` times the total scatter's mean eigenvalue. One person gives no axes."""
    principal = fit_kpca(gram)
    if not principal.dimension:
        return principal
    points = principal.project(gram)
    within, between = scatter(points, labels)
    ridge = regularisation * np.square(points).sum() / principal.dimension
    values, vectors = np.linalg.eigh(within)
    # Scaled so that directions with no within-class scatter keep their length, whatever the gallery's size.
    whitening = vectors / np.sqrt(1 + np.maximum(values, 0) / ridge)
    return principal.then(leading_between(between, whitening, components))
