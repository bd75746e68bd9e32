from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles

from kernelface.subspace.kfda import BLOCK, FisherFit, training_outputs
from tests.subspace import naive

RIDGE = 0.05
problems = st.builds(naive.make_problem, st.integers(0, 10_000), st.lists(st.integers(1, 5), min_size=2, max_size=6))


def fitted(problem, cuts=()):
    fit, gram = FisherFit(RIDGE), problem.gram
    for start, stop in pairwise(sorted({0, *cuts, len(gram)})):
        fit = fit.extended(gram[start:stop, :stop], problem.labels[start:stop])
    return fit


def ridge_regression(problem, kept=slice(None)):
    """The weights in the explicit feature space."""
    features, targets = problem.features[kept], np.eye(problem.labels.max() + 1)[problem.labels[kept]]
    return np.linalg.solve(features.T @ features + RIDGE * np.eye(features.shape[1]), features.T @ targets)


@given(problems, st.sets(st.integers(1, 29)))
def test_any_batches_give_ridge_regression_in_the_feature_space(problem, cuts):
    fit = fitted(problem, [cut for cut in cuts if cut < len(problem.labels)])
    weights = ridge_regression(problem)
    np.testing.assert_allclose(problem.kernel_rows @ fit.coefficients, problem.probe_features @ weights, atol=1e-7)
    outputs = training_outputs(fit.coefficients, problem.labels, RIDGE)
    np.testing.assert_allclose(outputs, problem.features @ weights, atol=1e-7)


def test_single_enrolments_past_a_block_stay_exact_and_compact():
    problem = naive.make_problem(counts=[(BLOCK + 20) // 10] * 10)
    fit = fitted(problem, range(BLOCK - 10, len(problem.labels)))
    expected = problem.probe_features @ ridge_regression(problem)
    np.testing.assert_allclose(problem.kernel_rows @ fit.coefficients, expected, atol=1e-6)
    assert len(fit.panels) == 2


@given(problems)
def test_the_held_out_shortcut_equals_refitting(problem):
    labels, features = problem.labels, problem.features
    without_image, without_person = fitted(problem, [len(labels) // 2]).held_out_outputs()
    for row, label in enumerate(labels):
        others = np.arange(len(labels)) != row
        np.testing.assert_allclose(without_image[row], features[row] @ ridge_regression(problem, others), atol=1e-4)
        expected = features[row] @ ridge_regression(problem, labels != label)
        np.testing.assert_allclose(without_person[row], expected, atol=1e-4)


def test_on_centred_features_it_spans_the_fisher_discriminants():
    problem = naive.make_problem()
    features = problem.features - problem.features.mean(axis=0)
    weights = features.T @ FisherFit(RIDGE).extended(features @ features.T, problem.labels).coefficients
    within, between = naive.scatters(features, problem.labels)
    discriminants = naive.leading(between, within + RIDGE * np.eye(len(within)), problem.labels.max())
    assert subspace_angles(weights[:, :-1], discriminants).max() < 1e-6
