"""A kernel Fisher discriminant that keeps every axis, with one set of axes for each family of changes.

The kernel is x.y + a^2 k(x, y). The linear part spans what no enrolled face does, which is where strangers differ.
The other is approximated on m Nyström centres, so the feature vector is f(x) = [x, a k(x, centres) L^-1/2] for the
centres' Gram matrix L, whatever the number of faces.

Fisher's axes solve Sb w = l (Sw + ridge I) w. Were only those with l > 0 kept, every stranger would be projected
among the members. With all of them, Sb only rotates the space, so the axes are any square root of (Sw + ridge I)^-1.

Blur and sunglasses hide different things, and one Sw would distrust both in every probe. So each family adds its own
scatter to Sw, and a linear discriminant between the families says which axes suit a probe.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Floats, Ints, unit_rows
from .axes import Axes, person_means, scatter
from .kernels import Kernel

ORDINARY = 0  # the family of unaltered pictures

_KERNEL_WEIGHT = 0.5  # a. At 1 it costs clear faces half a point
_CENTRES = 64  # 128 and 256 named no more people
# A few people's scatter and mean mostly show who they are. They count half with this many people besides the first,
# and one person's model is the embedding itself.
_HALF_TRUST = 6
# A family has one or two views of each person, so its scatter needs about as many people as there are features.
_HALF_TRUST_IN_FAMILY = 200


@dataclass(frozen=True, eq=False)
class LocalFisher:
    kernel: Kernel
    centres: Floats  # (m, D)
    basis: Floats  # (m, r): a L^-1/2
    mean: Floats  # (D + r,)
    axes: Floats  # (families, D + r, D + r)
    gate: Axes  # from a vector to a score for each family

    def families(self, vectors: Floats) -> Ints:
        return self.gate.project(vectors).argmax(axis=1)

    def features(self, vectors: Floats) -> Floats:
        """(n, D + r), centred, of (n, D) unit vectors."""
        kernel_rows = _kernel_rows(self.kernel, vectors, self.centres).astype(np.float32)
        return np.hstack([vectors, kernel_rows @ self.basis]) - self.mean

    def points(self, features: Floats, family: int) -> Floats:
        """Of unit length, so that a face which says little about who it is lies no nearer to everyone."""
        return unit_rows(features @ self.axes[family])


def fit_local_fisher(
    vectors: Floats, labels: Ints, families: Ints, kernel: Kernel, ridge: float, people: int
) -> LocalFisher:
    """`vectors` are (n, D), float32 and of unit length. Labels and families run from 0, and each is present.

    The scatter is trusted as that of so many `people`. A fold passes the whole's number, to stand in for its model.
    """
    trust = (people - 1) / (people - 1 + _HALF_TRUST)
    centres = vectors[np.random.default_rng(0).permutation(len(vectors))[:_CENTRES]]
    values, directions = np.linalg.eigh(_kernel_rows(kernel, centres, centres))
    kept = values > 1e-4 * abs(values).max()  # repeated centres, and the sigmoid kernel, give ones that are not
    basis = (_KERNEL_WEIGHT * trust * directions[:, kept] / np.sqrt(values[kept])).astype(np.float32)
    gate = _gate(vectors, families)
    uncentred = LocalFisher(kernel, centres, basis, np.zeros(1, np.float32), np.zeros(0), gate)
    features = uncentred.features(vectors)

    within = _within_scatter(features, labels)
    scatters, own_trust = [within], people / (people + _HALF_TRUST_IN_FAMILY)
    ordinary = person_means(features[families == ORDINARY], labels[families == ORDINARY])
    for family in range(ORDINARY + 1, families.max() + 1):
        changes = features[families == family] - ordinary[labels[families == family]]
        own = changes.T @ changes
        scatters.append(within + own_trust * (own * within.trace() / max(own.trace(), 1e-12) - within))
    factors = np.linalg.cholesky(trust * np.array(scatters, np.float64) + ridge * np.eye(len(within)))
    axes = np.ascontiguousarray(np.linalg.inv(factors).transpose(0, 2, 1), np.float32)
    return replace(uncentred, mean=np.float32(trust) * features.mean(axis=0), axes=axes)


def _within_scatter(features: Floats, labels: Ints) -> Floats:
    """Without each person's own direction. A poor view only shrinks along it, and axes that distrusted that would
    shorten the very part of an enrolled face that says who it is, most of all in a small gallery.
    """
    means = person_means(features, labels)[labels]
    residuals, directions = features - means, unit_rows(means)
    residuals -= directions * np.vecdot(residuals, directions)[:, None]
    return residuals.T @ residuals / len(features)


def _kernel_rows(kernel: Kernel, vectors: Floats, centres: Floats) -> Floats:
    return kernel(vectors @ centres.T, np.ones(len(vectors)), np.ones(len(centres)))


def _gate(vectors: Floats, families: Ints) -> Axes:
    """Linear discriminant analysis with equal priors, its scatter shrunk by a third of the mean variance."""
    centre = vectors.mean(axis=0)
    means, within = person_means(vectors, families) - centre, scatter(vectors, families)[0] / len(vectors)
    shrinkage = max(within.trace() / len(within) / 3, 1e-9)
    coefficients = np.linalg.solve(within + shrinkage * np.eye(len(within)), means.T).astype(np.float32)
    return Axes(coefficients, centre @ coefficients + np.vecdot(means, coefficients.T) / 2)
