"""A kernel Fisher discriminant that keeps every axis, with one set of axes for each family of image degradations.

The kernel is x.y + a^2 k(x, y). The linear part covers directions that no enrolled face spans, and strangers differ
from members in those directions. The non-linear part is approximated on m Nyström centres with Gram matrix L, so the
feature vector f(x) = [x, a k(x, centres) L^-1/2] does not grow with the number of faces.

Fisher's axes solve Sb w = l (Sw + ridge I) w. Keeping only the axes with l > 0 would project every stranger among the
members. When all axes are kept, Sb only rotates the space, so the axes are any square root of (Sw + ridge I)^-1.

Blur and sunglasses corrupt different directions, and a single Sw would give both less weight in every probe. So each
family adds its own scatter to Sw, and a linear discriminant between the families (the gate) chooses a probe's axes.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Floats, Ints, unit_rows
from .feature_space import Axes, Kernel, person_means, scatter

ORDINARY = 0  # the family of unaltered pictures

_KERNEL_WEIGHT = 0.5  # a in the formula above. A weight of 1 recognises 0.5% fewer clear faces
_CENTRES = 64  # m. With 128 or 256 centres, no more people were recognised
# The scatter and mean of a few people mostly reflect their identities, so both are shrunk. They get half weight with
# this many people besides the first. With one person the weight is zero, and the model is the embedding itself.
_PEOPLE_FOR_HALF_WEIGHT = 6
# A family has one or two altered copies of each person, so its scatter needs about as many people as features.
_PEOPLE_FOR_HALF_FAMILY_WEIGHT = 200


@dataclass(frozen=True, eq=False)
class LocalFisher:
    kernel: Kernel
    centres: Floats  # (m, D)
    basis: Floats  # (m, r): a L^-1/2
    mean: Floats  # (D + r,)
    axes: Floats  # (families, D + r, D + r)
    gate: Axes  # from a vector to a score for each family

    def families(self, vectors: Floats) -> Ints:
        """Return the family of degradations that each vector most likely belongs to."""
        return self.gate.project(vectors).argmax(axis=1)

    def features(self, vectors: Floats) -> Floats:
        """Map (n, D) unit vectors to centred (n, D + r) features."""
        kernel_rows = _kernel_rows(self.kernel, vectors, self.centres).astype(np.float32)
        return np.hstack([vectors, kernel_rows @ self.basis]) - self.mean

    def points(self, features: Floats, family: int) -> Floats:
        """Project on a family's axes, to unit length. A poor face's short vector would otherwise be near everyone."""
        return unit_rows(features @ self.axes[family])


def fit_local_fisher(
    vectors: Floats, labels: Ints, families: Ints, kernel: Kernel, ridge: float, people: int
) -> LocalFisher:
    """Fit on (n, D) float32 unit vectors. Labels and families are numbered from 0, without gaps.

    `people` sets the shrinkage. A cross-validation fold passes the whole gallery's count, to imitate the full model.
    """
    weight = (people - 1) / (people - 1 + _PEOPLE_FOR_HALF_WEIGHT)
    centres = vectors[np.random.default_rng(0).permutation(len(vectors))[:_CENTRES]]
    values, directions = np.linalg.eigh(_kernel_rows(kernel, centres, centres))
    kept = values > 1e-4 * abs(values).max()  # drops repeated centres' and the sigmoid kernel's directions
    basis = (_KERNEL_WEIGHT * weight * directions[:, kept] / np.sqrt(values[kept])).astype(np.float32)
    gate = _fit_gate(vectors, families)
    uncentred = LocalFisher(kernel, centres, basis, np.zeros(1, np.float32), np.zeros(0), gate)
    features = uncentred.features(vectors)

    within = _within_scatter(features, labels)
    scatters, family_weight = [within], people / (people + _PEOPLE_FOR_HALF_FAMILY_WEIGHT)
    ordinary = person_means(features[families == ORDINARY], labels[families == ORDINARY])
    for family in range(ORDINARY + 1, families.max() + 1):
        changes = features[families == family] - ordinary[labels[families == family]]
        family_scatter = changes.T @ changes
        rescaled = family_scatter * within.trace() / max(family_scatter.trace(), 1e-12)
        scatters.append(within + family_weight * (rescaled - within))
    factors = np.linalg.cholesky(weight * np.array(scatters, np.float64) + ridge * np.eye(len(within)))
    axes = np.ascontiguousarray(np.linalg.inv(factors).transpose(0, 2, 1), np.float32)
    return replace(uncentred, mean=np.float32(weight) * features.mean(axis=0), axes=axes)


def _within_scatter(features: Floats, labels: Ints) -> Floats:
    """Compute the within-class scatter, leaving out variation along each person's own mean direction.

    A degraded face's vector shrinks along that direction. Counting the shrinkage as scatter would reduce the weight of
    the direction that identifies the person, especially in a small gallery.
    """
    means = person_means(features, labels)[labels]
    residuals, directions = features - means, unit_rows(means)
    residuals -= directions * np.vecdot(residuals, directions)[:, None]
    return residuals.T @ residuals / len(features)


def _kernel_rows(kernel: Kernel, vectors: Floats, centres: Floats) -> Floats:
    return kernel(vectors @ centres.T, np.ones(len(vectors)), np.ones(len(centres)))


def _fit_gate(vectors: Floats, families: Ints) -> Axes:
    """Fit LDA between the families, with equal priors and the scatter shrunk by a third of the mean variance."""
    centre = vectors.mean(axis=0)
    means, within = person_means(vectors, families) - centre, scatter(vectors, families)[0] / len(vectors)
    shrinkage = max(within.trace() / len(within) / 3, 1e-9)
    coefficients = np.linalg.solve(within + shrinkage * np.eye(len(within)), means.T).astype(np.float32)
    return Axes(coefficients, centre @ coefficients + np.vecdot(means, coefficients.T) / 2)
