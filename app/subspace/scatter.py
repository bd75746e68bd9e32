"""The scatter matrices that the Fisher methods share. Labels run from 0 to C - 1."""

import numpy as np

from ..arrays import Floats, Ints


def person_means(points: Floats, labels: Ints) -> Floats:
    """(C, d) mean of each person's points."""
    counts = np.bincount(labels)
    sums = np.zeros((len(counts), points.shape[1]), points.dtype)
    for people, rows in groups_by_size(labels):
        sums[people] = points[rows].sum(axis=1)
    return sums / counts[:, None].astype(points.dtype)


def groups_by_size(labels: Ints) -> list[tuple[Ints, Ints]]:
    """For each image count k: the people who have k images, and their (people, k) rows in order."""
    counts = np.bincount(labels)
    order, starts = np.argsort(labels, kind="stable"), np.cumsum(counts) - counts
    groups: list[tuple[Ints, Ints]] = []
    for size in np.unique(counts[counts > 0]):
        people = np.flatnonzero(counts == size)
        groups.append((people, order[starts[people, None] + np.arange(size)]))
    return groups


def scatter(points: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """The within-class scatter Sw (d, d), and a factor B (C, d) of the between-class scatter Sb = B'B."""
    means = person_means(points, labels)
    residuals = points - means[labels]
    between = (means - points.mean(axis=0)) * np.sqrt(np.bincount(labels))[:, None]
    if np.linalg.norm(between) < 1e-7 * np.linalg.norm(residuals):  # equal means, whose rounding is no direction
        between[:] = 0
    return residuals.T @ residuals, between


def leading_between(between: Floats, basis: Floats, components: int | None) -> Floats:
    """The leading eigenvectors of Sb among the combinations of `basis` columns: at most C - 1."""
    reduced = between @ basis
    if not reduced.size:
        return basis
    _, singular, directions = np.linalg.svd(reduced, full_matrices=False)
    rank = min(len(between) - 1, int((singular > 1e-7 * singular[0]).sum()))
    return basis @ directions[:rank][:components].T
