"""Axes in feature space, which every method returns, and the scatter matrices of the Fisher methods."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Axes:
    coefficients: Floats  # (N, d)
    origin: Floats  # (d,)

    @property
    def dimension(self) -> int:
        return self.coefficients.shape[1]

    def project(self, kernel_rows: Floats) -> Floats:
        """Map (p, N) kernel rows to (p, d) coordinates."""
        return kernel_rows.astype(self.coefficients.dtype, copy=False) @ self.coefficients - self.origin

    def followed_by(self, directions: Floats) -> "Axes":
        """Compose these axes with a (d, e) linear map."""
        return Axes(self.coefficients @ directions, self.origin @ directions)


def person_means(points: Floats, labels: Ints) -> Floats:
    """Return the (C, d) means of each person's points."""
    counts = np.bincount(labels)
    sums = np.zeros((len(counts), points.shape[1]), points.dtype)
    for people, rows in groups_by_size(labels):
        sums[people] = points[rows].sum(axis=1)
    return sums / counts[:, None].astype(points.dtype)


def groups_by_size(labels: Ints) -> list[tuple[Ints, Ints]]:
    """Group people by their image count k. Each group is the people's labels and their (people, k) rows."""
    counts = np.bincount(labels)
    order, starts = np.argsort(labels, kind="stable"), np.cumsum(counts) - counts
    groups: list[tuple[Ints, Ints]] = []
    for size in np.unique(counts[counts > 0]):
        people = np.flatnonzero(counts == size)
        groups.append((people, order[starts[people, None] + np.arange(size)]))
    return groups


def scatter(points: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """Return the within-class scatter Sw (d, d), and a factor B (C, d) of the between-class scatter Sb = B'B."""
    means = person_means(points, labels)
    residuals = points - means[labels]
    between = (means - points.mean(axis=0)) * np.sqrt(np.bincount(labels))[:, None]
    if np.linalg.norm(between) < 1e-7 * np.linalg.norm(residuals):  # the means differ only by rounding
        between[:] = 0
    return residuals.T @ residuals, between


def between_class_axes(between: Floats, basis: Floats, components: int | None) -> Floats:
    """Return at most C - 1 leading eigenvectors of Sb, within the span of the columns of `basis`."""
    reduced = between @ basis
    if not reduced.size:
        return basis
    _, singular, directions = np.linalg.svd(reduced, full_matrices=False)
    rank = min(len(between) - 1, int((singular > 1e-7 * singular[0]).sum()))
    return basis @ directions[:rank][:components].T
