import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_wine, make_circles
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from kernelface.estimators import FullSpaceKFDA, IndividualKLDA, KernelFisher, KernelLDA, KernelPCA
from kernelface.recognition.model import parse_recipe
from tests.subspace.naive import make_problem
from tests.support.optional import require_module

RECIPES = {
    KernelPCA: "kpca",
    KernelFisher: "kfda",
    KernelLDA: "klda",
    FullSpaceKFDA: "full-space-kfda",
    IndividualKLDA: "individual-klda",
}
CLASSIFIERS = [KernelFisher, KernelLDA, FullSpaceKFDA, IndividualKLDA]


@pytest.mark.parametrize("kind", RECIPES)
def test_it_passes_every_check_of_scikit_learn(kind, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    checks = check_estimator(kind(), on_skip=None)
    require_module("pandas")  # without it, those that need it were skipped
    assert {check["status"] for check in checks} == {"passed"}


@pytest.mark.parametrize(("kind", "name"), RECIPES.items())
def test_its_defaults_are_its_recipes(kind, name):
    recipe = parse_recipe({"recipe": name})
    parameters = kind().get_params()
    assert parameters == {key: getattr(recipe, key.removeprefix("n_")) for key in parameters}


@pytest.mark.parametrize(
    ("model", "correct"),
    [
        (make_pipeline(KernelPCA(), KNeighborsClassifier(1)), 174),
        (KernelLDA(), 184),
        (IndividualKLDA(), 184),
        (FullSpaceKFDA(space="range"), 174),
        (FullSpaceKFDA(), 180),
    ],
)
def test_orl_gives_the_figures_of_independent_prototypes(orl, model, correct):
    pixels = np.array(list(orl.values())).reshape(40, 10, -1)
    names = np.repeat(list(orl), 5)
    model.fit(pixels[:, :5].reshape(200, -1), names)
    assert abs(np.sum(model.predict(pixels[:, 5:].reshape(200, -1)) == names) - correct) <= 1


def test_kernel_pca_is_scikit_learns_own():
    gallery, _, probes = make_problem()
    gamma = 1 / (4 * np.median(pdist(gallery, "sqeuclidean")))
    ours = KernelPCA(5, kernel="gaussian").fit(gallery)
    theirs = decomposition.KernelPCA(5, kernel="rbf", gamma=gamma).fit(gallery)
    np.testing.assert_allclose(ours.transform(probes), theirs.transform(probes), atol=1e-9)
    np.testing.assert_allclose(ours.eigenvalues_, theirs.eigenvalues_)


def test_kernel_fisher_is_ridge_regression_on_the_classes_over_several_blocks():
    gallery, labels, probes = make_problem(counts=(150, 1, 200, 90))
    ours = KernelFisher().fit(gallery, 3 - labels)
    theirs = KernelRidge(alpha=0.005, kernel="rbf", gamma=1 / ours.kernel_.scale).fit(gallery, np.eye(4)[3 - labels])
    np.testing.assert_allclose(ours.decision_function(probes), theirs.predict(probes), atol=1e-8)


def test_a_score_is_minus_the_distance_to_the_nearest_sample_of_the_class():
    gallery, labels, probes = make_problem()
    model = KernelLDA().fit(gallery, labels)
    distances = cdist(model.transform(probes), model.transform(gallery))
    nearest = np.column_stack([distances[:, labels == label].min(axis=1) for label in model.classes_])
    np.testing.assert_allclose(model.decision_function(probes), -nearest, atol=1e-7)


def test_individual_differences_ignore_what_no_training_samples_differ_in():
    gallery, labels, probes = make_problem(dimension=40)
    elsewhere = np.linalg.svd(gallery - gallery.mean(axis=0))[2][-1]
    individual, plain = IndividualKLDA().fit(gallery, labels), KernelLDA().fit(gallery, labels)
    np.testing.assert_allclose(individual.transform(probes + 9 * elsewhere), individual.transform(probes), atol=1e-9)
    assert not np.allclose(plain.transform(probes + 9 * elsewhere), plain.transform(probes), atol=1e-3)


@pytest.mark.parametrize("kind", RECIPES)
def test_neither_the_samples_order_nor_their_units_change_the_axes(kind):
    gallery, labels, probes = make_problem()
    expected = kind(kernel="gaussian").fit(gallery, labels).transform(probes)
    moved = kind(kernel="gaussian").fit(1e3 * gallery[::-1] + 1e10, labels[::-1]).transform(1e3 * probes + 1e10)
    np.testing.assert_allclose(moved, expected, atol=1e-6)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_grid_search_over_a_pipeline_finds_the_kernel_that_parts_two_rings(kind):
    rings = make_circles(90, noise=0.05, factor=0.5, random_state=0)
    pipeline = make_pipeline(StandardScaler(), kind())
    key = f"{kind.__name__.lower()}__kernel"
    search = GridSearchCV(pipeline, {key: ["linear", "gaussian"]}, cv=3, scoring="roc_auc").fit(*rings)
    assert search.best_params_ == {key: "gaussian"}
    assert search.best_score_ > 0.97


@pytest.mark.parametrize("kind", [KernelFisher, KernelLDA, FullSpaceKFDA])
def test_a_precomputed_kernel_is_split_by_cross_validation(kind):
    samples, classes = load_wine(return_X_y=True)
    samples = StandardScaler().fit_transform(samples)
    samples /= np.linalg.norm(samples, axis=1, keepdims=True)
    gram = ((samples @ samples.T + 1) / 2) ** 3
    np.testing.assert_array_equal(
        cross_val_predict(kind(kernel="precomputed"), gram, classes, cv=3),
        cross_val_predict(kind(kernel="polynomial", degree=3), samples, classes, cv=3),
    )


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("kernel", ["linear", "quadratic", "polynomial", "sigmoid", "gaussian"])
def test_one_sample_of_each_class_is_enough_under_every_kernel(kind, kernel):
    samples = np.random.default_rng(0).normal(size=(5, 30))
    assert kind(kernel=kernel).fit(samples, list("edcba")).predict(samples + 0.01).tolist() == list("edcba")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KernelPCA(kernel="gauss"), "kernel must be one of .*'gaussian'"),
        (KernelPCA(0), "n_components"),
        (KernelLDA(width=float("nan")), "width must be a positive number"),
        (KernelFisher(regularisation=0), "regularisation must be a positive number"),
        (KernelFisher(kernel="precomputed"), "must be square"),
        (IndividualKLDA(kernel="precomputed"), "needs the features"),
        (FullSpaceKFDA(space="both"), "space must be one of"),
        (FullSpaceKFDA(space="null", kernel="linear"), "undefined for these samples"),
    ],
)
def test_a_fit_that_cannot_work_says_why(model, message):
    gallery, labels, _ = make_problem()
    with pytest.raises(ValueError, match=message):
        clone(model).fit(gallery, labels)


@pytest.mark.parametrize("features", [3, 13])
@pytest.mark.parametrize("kind", RECIPES)
def test_rbf_and_callables_are_the_gaussian_kernel(kind, features):
    samples, labels = load_wine(return_X_y=True)
    samples, labels = StandardScaler().fit_transform(samples[::4, :features]), labels[::4]
    named = kind(kernel="gaussian").fit(samples, labels)
    gamma = 1 / named.kernel_.scale
    kernels = "rbf", lambda X, Y: rbf_kernel(X, Y, gamma), lambda x, y: np.exp(-gamma * np.sum((x - y) ** 2))
    for kernel in kernels:
        other = clone(kind(kernel=kernel)).fit(samples, labels)
        assert other.transform(samples + 0.1)[:, :2] == pytest.approx(named.transform(samples + 0.1)[:, :2], abs=1e-3)
