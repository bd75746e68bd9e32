"""Slow, obvious versions of the methods, on explicit feature vectors and with no Gram matrix."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, null_space, orth
from scipy.spatial.distance import cdist


class Problem(NamedTuple):
    gallery: np.ndarray
    labels: np.ndarray
    probes: np.ndarray

    @property
    def features(self):
        return quadratic_features(self.gallery)

    @property
    def probe_features(self):
        return quadratic_features(self.probes)

    @property
    def gram(self):
        return (self.gallery @ self.gallery.T + 1) ** 2

    @property
    def kernel_rows(self):
        return (self.probes @ self.gallery.T + 1) ** 2


def make_problem(seed=0, counts=(4, 2, 5, 3, 1), dimension=7):
    """Clusters of unequal size in shuffled order, with labels numbered by first appearance."""
    random = np.random.default_rng(seed)
    people = random.permutation(np.repeat(np.arange(len(counts)), counts)).tolist()
    labels = np.array([list(dict.fromkeys(people)).index(person) for person in people])
    centres = random.normal(size=(len(counts), dimension))
    gallery = centres[labels] + 0.5 * random.normal(size=(len(labels), dimension))
    return Problem(gallery, labels, random.normal(size=(6, dimension)))


def quadratic_features(vectors):
    """The feature map of (x.y + 1)^2."""
    padded = np.column_stack([vectors, np.ones(len(vectors))])
    return np.column_stack([first * second for first, second in product(padded.T, repeat=2)])


def scatters(features, labels):
    within = np.zeros((features.shape[1],) * 2)
    between = np.zeros_like(within)
    for person in set(labels):
        own = features[labels == person]
        for row in own:
            within += np.outer(row - own.mean(axis=0), row - own.mean(axis=0))
        between += len(own) * np.outer(own.mean(axis=0) - features.mean(axis=0), own.mean(axis=0) - features.mean(0))
    return within, between


def leading(numerator, denominator, count):
    return eigh(numerator, denominator)[1][:, ::-1][:, :count]


def unit(directions):
    return directions / np.linalg.norm(directions, axis=0)


def pca(features, count):
    return np.linalg.svd(features - features.mean(axis=0))[2][:count].T


def lda(features, labels, principal_count):
    principal = pca(features, principal_count)
    within, between = scatters(features @ principal, labels)
    return unit(principal @ leading(between, within, labels.max()))


def klda(features, labels, regularisation):
    within, between = scatters(features, labels)
    ridge = regularisation * np.trace(within + between) / np.linalg.matrix_rank(features - features.mean(axis=0))
    return leading(between, within / ridge + np.eye(len(within)), labels.max())


def null_and_range(features, labels):
    span = orth((features - features.mean(axis=0)).T, rcond=1e-10)
    within, _ = scatters(features @ span, labels)
    null, regular = span @ null_space(within, rcond=1e-10), span @ orth(within, rcond=1e-10)
    in_null = leading(scatters(features @ null, labels)[1], None, labels.max())
    within, between = scatters(features @ regular, labels)
    return null @ in_null, unit(regular @ leading(between, within, labels.max()))


def assert_same_geometry(axes, problem, directions):
    """Axes are unique only up to sign and origin, so compare the distances that a nearest neighbour sees."""
    assert axes.dimension == directions.shape[1]
    found = cdist(axes.project(problem.kernel_rows), axes.project(problem.gram))
    expected = cdist(problem.probe_features @ directions, problem.features @ directions)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8)
