"""The full-space kernel Fisher discriminant: both the null space and the range of the within-class scatter.

Yuan Li et al., "Multimodal biometric recognition based on face and ear", vol. 29, suppl. 2, p. 191.

Sw is `within` (r, r) and Sb is `between`'`between`, where r is the rank of the total scatter.
"""

from typing import Literal

import numpy as np

from ..arrays import Floats, Ints
from .feature_space import Axes, between_class_axes, scatter
from .kpca import fit_kpca

ScatterSpace = Literal["full", "null", "range"]


def fit_full_space(gram: Floats, labels: Ints, components: int | None, space: ScatterSpace) -> Axes:
    """Keep at most `components` axes from each space. The axes of the null space come first."""
    # 1. The non-null space of the total scatter.
    principal = fit_kpca(gram)

    # 2. Split that space into the null space and the range of Sw.
    within, between = scatter(principal.project(gram), labels)
    values, vectors = np.linalg.eigh(within)
    null = values < 1e-13 * abs(np.trace(gram))

    # 3. Where Sw vanishes the Fisher criterion is infinite, so Sb alone ranks the directions.
    irregular = between_class_axes(between, vectors[:, null], components)

    # 4. Elsewhere, the generalised eigenvectors of Sb and Sw. The paper gives no relative scale for the
    # two sets; both get unit length in feature space.
    regular = between_class_axes(between, vectors[:, ~null] / np.sqrt(values[~null]), components)
    regular = regular / np.linalg.norm(regular, axis=0)

    # 5. Concatenate.
    chosen = {"full": [irregular, regular], "null": [irregular], "range": [regular]}[space]
    return principal.followed_by(np.hstack(chosen))
