"""Where a network puts the strangers of each group of people, such as children of one age.

A network places some groups close together, so a distance that is rare between two adults is usual between two
toddlers. A cohort is a Gaussian fitted to one group's unit embeddings. It gives the mean and the deviation of the
cosines between any face and that group's strangers, and so the radius that only a given share of them come within.
Cohorts have no names, and hold nobody's embedding.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from io import BytesIO
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, unit_rows

FEWEST_PICTURES = 15  # of a group
_AXES = 24  # of each covariance. Keeping all would widen the deviations by 3% more
_POOLED_PICTURES = 30  # the weight of all groups' covariance in each group's
_POINTS = 129  # the fewest that can have a covariance in 128 dimensions
# A crowded cohort's tail is heavier than a Gaussian's, since it mixes origins and cameras. So the mean squared distance
# from a face inside one is cut by a share, its allowance. That goes by the face's mean cosine with the cohort, above
# the most diverse cohort's own. It peaks near children of 10, and falls for toddlers, whose tail has little room.
_EXCESS, _ALLOWANCE = (0.06, 0.13, 0.35), (0.0, 0.24, 0.12)
# Only the far tail needs all of it.
_RARITY, _SHARE_OF_ALLOWANCE = (2.3, 3.6), (0.25, 1.0)
_LEAST_SHARE = 0.15  # of the mean squared distance to a cohort. A second photo of one sitting is nearer still


class Cosines(NamedTuple):
    """Between each of n faces and the strangers of each of K cohorts, as (n, K) arrays."""

    means: Floats
    deviations: Floats
    allowances: Floats

    def squared_radii(self, rarity: Floats | float) -> Floats:
        """For each face, the least squared distance that a cohort reaches, at so many deviations above its mean."""
        gaps = (1 - self.means) * (1 - self.allowances * np.interp(rarity, _RARITY, _SHARE_OF_ALLOWANCE))
        return 2 * np.maximum(gaps - self.deviations * rarity, _LEAST_SHARE * (1 - self.means)).min(axis=1)


def rarity_of(share: float) -> float:
    """The number of deviations above the mean beyond which this share of strangers lie."""
    return -NormalDist().inv_cdf(min(share, 0.5))


@dataclass(frozen=True, eq=False)
class Cohorts:
    parameters: Floats  # (K, 1 + axes, D): each mean, then the principal axes, scaled by their deviations

    @classmethod
    def fit(cls, groups: Sequence[Floats]) -> "Cohorts":
        """From each group's embeddings, mostly of different people."""
        units = [unit_rows(group.astype(np.float64)) for group in groups]
        pooled = np.cov(np.concatenate([rows - rows.mean(axis=0) for rows in units]).T)
        cohorts = []
        for rows in units:
            mean = rows.mean(axis=0)
            covariance = len(rows) * np.cov(rows.T) + _POOLED_PICTURES * pooled
            values, axes = np.linalg.eigh(covariance * (1 - mean @ mean) / covariance.trace())
            kept = min(_AXES, len(values) - 1)
            cohorts.append(np.vstack([mean, (axes[:, -kept:] * np.sqrt(values[-kept:] - values[:-kept].mean())).T]))
        return cls(np.array(cohorts, np.float32))

    def to_bytes(self) -> bytes:
        """As an .npy file."""
        np.save(buffer := BytesIO(), self.parameters.astype("<f2"))
        return buffer.getvalue()

    def cosines(self, embeddings: Floats) -> Cosines:
        count, rows, dimension = self.parameters.shape
        dots = (unit_rows(embeddings) @ self.parameters.reshape(-1, dimension).T).reshape(-1, count, rows)
        deviations = np.sqrt(np.vecdot(dots[..., 1:], dots[..., 1:]) + self._other_variance)
        return Cosines(dots[..., 0], deviations, self.allowances(embeddings))

    def allowances(self, embeddings: Floats) -> Floats:
        """(n, K), as shares of the mean squared distances."""
        means = self.parameters[:, 0]
        least = np.vecdot(means, means).min()  # near 0, unless the network packs all faces into a cone
        return np.interp((unit_rows(embeddings) @ means.T - least) / (1 - least), _EXCESS, _ALLOWANCE)

    @cached_property
    def points(self) -> Floats:
        """(K, points, D) made-up unit embeddings with each cohort's mean and covariance, for a model to project."""
        dimension = self.parameters.shape[2]
        noise = np.random.default_rng(0).normal(size=(_POINTS, dimension))
        left, _, right = np.linalg.svd(noise - noise.mean(axis=0), full_matrices=False)
        rank = min(_POINTS - 1, dimension)
        white = left[:, :rank] @ right[:rank] * np.sqrt(_POINTS * dimension / rank)
        points = []
        for (mean, *axes), other in zip(self.parameters, self._other_variance, strict=True):
            lengths = np.linalg.norm(axes, axis=1)
            directions = unit_rows(np.array(axes))
            along_axes = (white @ directions.T * (np.sqrt(lengths**2 + other) - np.sqrt(other))) @ directions
            points.append(unit_rows(mean + white * np.sqrt(other) + along_axes))
        return np.array(points, np.float32)

    @cached_property
    def _other_variance(self) -> Floats:
        """(K,) in every direction: what the mean and the axes leave of a unit vector's squared length."""
        return np.maximum(1 - (self.parameters**2).sum(axis=(1, 2)), 1e-6) / self.parameters.shape[2]


@lru_cache(maxsize=16)
def cohorts_in(text: str) -> Cohorts | None:
    """From a record, which holds the .npy file in base64, or nothing."""
    if not text:
        return None
    try:
        parameters = np.load(BytesIO(base64.b64decode(text, validate=True)), allow_pickle=False).astype(np.float32)
    except (EOFError, AttributeError) as error:
        raise ValueError("the cohorts are not an array") from error
    if parameters.ndim != 3 or not parameters.size or not np.isfinite(parameters).all():
        raise ValueError("the cohorts are not a mean and axes for each group")
    return Cohorts(parameters)
