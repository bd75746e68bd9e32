"""The baseline discriminants: Fisherfaces, and regularised kernel linear discriminant analysis.

Fisherfaces are from Belhumeur, Hespanha and Kriegman, "Eigenfaces vs. Fisherfaces", IEEE PAMI 19(7), 1997. Kernel LDA
is the baseline of Ma (2016), and the last step of its method. Every solution lies in the span of the training images,
so both are solved in the coordinates of a kernel PCA.
"""

import numpy as np

from ..arrays import Floats, Ints
from .feature_space import Axes, between_class_axes, scatter
from .kpca import fit_kpca


def fit_lda(gram: Floats, labels: Ints, components: int | None, pca_components: int | None) -> Axes:
    """Fit Fisherfaces: PCA until the within-class scatter is regular, then Fisher's discriminant.

    There are no axes for one person, or when nobody has two different images.
    """
    max_rank = len(labels) - int(labels.max()) - 1
    principal = fit_kpca(gram, min(max_rank, pca_components or max_rank))
    within, between = scatter(principal.project(gram), labels)
    values, vectors = np.linalg.eigh(within)
    # Duplicates leave Sw singular even after N - C components.
    regular = values > 1e-12 * abs(np.trace(gram))
    directions = between_class_axes(between, vectors[:, regular] / np.sqrt(values[regular]), components)
    # Unit directions, as in the paper: after whitening, near-singular directions would dominate distances.
    return principal.followed_by(directions / np.linalg.norm(directions, axis=0))


def fit_klda(gram: Floats, labels: Ints, components: int | None, regularisation: float) -> Axes:
    """Fit kernel LDA: maximise w'Sb w / w'(Sw + r I)w in feature space. There are no axes for one person.

    r is `regularisation` times the total scatter's mean eigenvalue.
    """
    principal = fit_kpca(gram)
    if not principal.dimension:
        return principal
    points = principal.project(gram)
    within, between = scatter(points, labels)
    ridge = regularisation * np.square(points).sum() / principal.dimension
    values, vectors = np.linalg.eigh(within)
    # Scaled so that directions with no within-class scatter keep their length, whatever the gallery's size.
    whitening = vectors / np.sqrt(1 + np.maximum(values, 0) / ridge)
    return principal.followed_by(between_class_axes(between, whitening, components))
