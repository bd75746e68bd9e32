import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelface.subspace.feature_space import scatter
from kernelface.subspace.full_space import fit_full_space
from kernelface.subspace.kfda import fit_nystrom_fisher
from kernelface.subspace.lda import fit_klda, fit_lda
from tests.subspace import naive

problems = st.builds(naive.make_problem, st.integers(0, 10_000), st.lists(st.integers(2, 5), min_size=2, max_size=5))


@given(problems)
def test_scatter_matrices_match_their_definitions(problem):
    within, factor = scatter(problem.gallery, problem.labels)
    np.testing.assert_allclose([within, factor.T @ factor], naive.scatters(problem.gallery, problem.labels), atol=1e-9)


@pytest.mark.parametrize(("pca_components", "kept"), [(None, 10), (6, 6), (100, 10)])
def test_lda_is_fisherfaces_in_the_feature_space(pca_components, kept):
    problem = naive.make_problem()
    axes = fit_lda(problem.gram, problem.labels, None, pca_components)
    naive.assert_same_geometry(axes, problem, naive.lda(problem.features, problem.labels, kept))


@given(problems, st.sampled_from([1e-3, 0.1, 5]))
def test_klda_is_regularised_lda_in_the_feature_space(problem, regularisation):
    axes = fit_klda(problem.gram, problem.labels, None, regularisation)
    naive.assert_same_geometry(axes, problem, naive.klda(problem.features, problem.labels, regularisation))


def test_klda_keeps_the_leading_axes():
    problem = naive.make_problem()
    axes = fit_klda(problem.gram, problem.labels, 2, 0.1)
    naive.assert_same_geometry(axes, problem, naive.klda(problem.features, problem.labels, 0.1)[:, :2])


@given(problems, st.sampled_from([None, 1]))
def test_full_space_matches_each_space_in_the_feature_space(problem, components):
    null, regular = (part[:, :components] for part in naive.null_and_range(problem.features, problem.labels))
    for space, directions in {"null": null, "range": regular, "full": np.hstack([null, regular])}.items():
        naive.assert_same_geometry(fit_full_space(problem.gram, problem.labels, components, space), problem, directions)


@given(problems)
def test_the_null_space_has_no_within_class_scatter(problem):
    points = fit_full_space(problem.gram, problem.labels, None, "null").project(problem.gram)
    within, between = naive.scatters(points, problem.labels)
    assert np.trace(within) < 1e-15 * np.trace(between)
    assert np.linalg.matrix_rank(between) == problem.labels.max()


def test_one_image_each_leaves_only_the_null_space():
    problem = naive.make_problem(counts=(1, 1, 1, 1))
    spaces = [fit_full_space(problem.gram, problem.labels, None, space).dimension for space in ("null", "range")]
    assert spaces == [3, 0]
    assert fit_lda(problem.gram, problem.labels, None, None).dimension == 0


@pytest.mark.parametrize("dimension", [2, 50])
def test_nystrom_fisher_solves_its_generalised_eigenproblem(dimension):
    problem = naive.make_problem(counts=(9, 6, 8, 7, 10))
    centres, ridge = problem.features[:12], 0.3
    rows = problem.features @ centres.T
    axes = fit_nystrom_fisher(rows.astype(np.float32), problem.labels, centres @ centres.T, ridge, dimension)

    within, between = naive.scatters(rows, problem.labels)
    directions = naive.leading(within + between, within + ridge * centres @ centres.T, min(dimension, 4))
    probe_rows = problem.probe_features @ centres.T
    found, expected = axes.project(probe_rows), (probe_rows - rows.mean(axis=0)) @ directions
    np.testing.assert_allclose(found * np.sign((found * expected).sum(axis=0)), expected, atol=2e-3)
