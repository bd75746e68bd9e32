"""Fisherfaces: PCA until the within-class scatter is regular, then Fisher's discriminant.

Belhumeur, Hespanha and Kriegman, "Eigenfaces vs. Fisherfaces", IEEE PAMI 19(7), 1997.
"""

import numpy as np

from ..arrays import Floats, Ints
from .axes import Axes, leading_between, scatter
from .kpca import fit_kpca


def fit_lda(gram: Floats, labels: Ints, components: int | None, pca_components: int | None) -> Axes:
    """Fit Fisherfaces. There are no axes for one person, or when nobody has two different images."""
    max_rank = len(labels) - int(labels.max()) - 1
    principal = fit_kpca(gram, min(max_rank, pca_components or max_rank))
    within, between = scatter(principal.project(gram), labels)
    values, vectors = np.linalg.eigh(within)
    # Duplicates leave Sw singular even after N - C components.
    regular = values > 1e-12 * abs(np.trace(gram))
    directions = leading_between(between, vectors[:, regular] / np.sqrt(values[regular]), components)
    # Unit directions, as in the paper: after whitening, near-singular directions would dominate distances.
    return principal.then(directions / np.linalg.norm(directions, axis=0))
