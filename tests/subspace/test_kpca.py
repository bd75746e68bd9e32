import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from sklearn.decomposition import KernelPCA

from kernelface.subspace.feature_space import scaled_kernel
from kernelface.subspace.kpca import fit_kpca
from tests.subspace import naive

SQUARE, SPREAD, WIDTH, OFFSET = 9.0, 14.0, 2.0, 0.5


def values(name, first, second, **changes):
    constants = {"degree": 3, "offset": OFFSET, "width": WIDTH, "square": SQUARE, "spread": SPREAD} | changes
    return scaled_kernel(name, **constants)(first @ second.T, (first**2).sum(axis=1), (second**2).sum(axis=1))


@pytest.mark.parametrize(
    ("name", "theirs", "divisor"),
    [
        ("linear", {"kernel": "linear"}, SQUARE),
        ("quadratic", {"kernel": "poly", "degree": 2, "gamma": 1, "coef0": 1}, (SQUARE + 1) ** 2),
        ("polynomial", {"kernel": "poly", "degree": 3, "gamma": 1, "coef0": OFFSET}, (SQUARE + OFFSET) ** 3),
        ("sigmoid", {"kernel": "sigmoid", "gamma": 1 / (WIDTH * SQUARE), "coef0": OFFSET}, 1),
        ("gaussian", {"kernel": "rbf", "gamma": 1 / (WIDTH * SPREAD)}, 1),
    ],
)
def test_agrees_with_scikit_learn(name, theirs, divisor):
    gallery, _, probes = naive.make_problem()
    found = fit_kpca(values(name, gallery, gallery), 5).project(values(name, probes, gallery))
    expected = KernelPCA(5, **theirs).fit(gallery).transform(probes) / np.sqrt(divisor)
    np.testing.assert_allclose(found * np.sign(found[0] * expected[0]), expected, atol=1e-9)


@pytest.mark.parametrize("components", [1, 4, 14])
def test_is_pca_in_the_feature_space(components):
    problem = naive.make_problem()
    naive.assert_same_geometry(fit_kpca(problem.gram, components), problem, naive.pca(problem.features, components))


@given(st.integers(0, 10_000))
def test_all_components_keep_feature_space_distances(seed):
    problem = naive.make_problem(seed)
    points = fit_kpca(problem.gram).project(problem.gram)
    np.testing.assert_allclose(pdist(points), pdist(problem.features), rtol=1e-8)
    np.testing.assert_allclose(points.mean(axis=0), 0, atol=1e-8)


def test_duplicates_add_no_axes():
    gallery = naive.make_problem().gallery[[0, 1, 2, 0, 1, 2, 2]]
    assert fit_kpca(values("gaussian", gallery, gallery), 32).dimension == 2


def test_the_sigmoid_kernels_negative_directions_are_dropped():
    gallery = naive.make_problem().gallery
    gram = values("sigmoid", gallery, gallery, width=0.1)
    centring = np.eye(len(gram)) - 1 / len(gram)
    eigenvalues = np.linalg.eigvalsh(centring @ gram @ centring)
    assert eigenvalues[0] < -0.01
    assert fit_kpca(gram).dimension == (eigenvalues > 1e-9).sum()
