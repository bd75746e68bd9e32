import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import orth
from scipy.spatial.distance import cdist

from kernelface.errors import Code, KernelfaceError
from kernelface.recognition.descriptors import FACE
from kernelface.recognition.model import train
from kernelface.recognition.recipes import EIGEN_IMAGE_LIMIT
from kernelface.recognition.review import summarise_model
from tests.recognition.galleries import (
    PIXELS,
    RECIPES,
    accepted,
    by_channel,
    distances,
    fit,
    match,
    nearest,
    recipe,
    rows,
    samples,
    samples_of,
)
from tests.subspace import naive

pytestmark = pytest.mark.filterwarnings("error")

# Gallery rows, and who they are enrolled as.
AWKWARD = {
    "one image": ([0], "a"),
    "one person": ([0, 1, 2], "aaa"),
    "one image each": ([0, 10, 20], "abc"),
    "unequal counts": ([0, 10, 1, 2, 20, 3, 21], "abaacac"),
    "duplicates": ([0, 0, 1, 10, 10], "aaabb"),
    "only duplicates": ([0, 0, 10, 10], "aabb"),
    "a duplicate across people": ([0, 1, 0, 10, 20], "aabbc"),
    "all the same image": ([0, 0, 0], "abb"),
    "the same images under two names": ([0, 1, 2, 2, 0, 1], "aaabbb"),
}


@pytest.mark.parametrize("descriptor", ["pixels", "texture"])
@pytest.mark.parametrize("kernel", ["linear", "quadratic", "polynomial", "sigmoid", "gaussian"])
@pytest.mark.parametrize("name", RECIPES)
def test_awkward_galleries_give_finite_answers(name, kernel, descriptor):
    chosen = recipe(name, kernel=kernel, descriptor=descriptor)
    for case, (gallery, people) in AWKWARD.items():
        model = fit(chosen, gallery, people)
        matcher = model.matchers[FACE]
        assert 0 < matcher.threshold.distance < np.inf, case
        for found in match(model, [0, 5, 399], top_k=5):
            ranked = [candidate.distance for candidate in found.candidates]
            assert np.isfinite(ranked).all() and ranked == sorted(ranked), case
            assert sorted(candidate.label for candidate in found.candidates) == list(range(len(set(people)))), case
        assert np.isfinite(summarise_model(matcher).held_out.histogram.edges).all(), case
        if len(set(zip(gallery, people, strict=True))) == len(set(gallery)):
            own = match(model, gallery)
            assert (nearest(own) == matcher.labels).all() and accepted(own).all(), case


@pytest.mark.parametrize(
    ("name", "parameters", "undefined_for"),
    [
        ("kfda", {}, {"one image", "one person"}),
        ("pca", {}, {"one image"}),
        ("kpca", {}, {"one image"}),
        ("lda", {}, {"one image", "one person", "one image each", "only duplicates"}),
        ("klda", {}, {"one image", "one person"}),
        ("individual-klda", {}, {"one image", "one person"}),
        ("full-space-kfda", {}, {"one image", "one person"}),
        ("full-space-kfda", {"space": "range"}, {"one image", "one person", "one image each", "only duplicates"}),
    ],
)
def test_the_model_says_when_something_else_answers(name, parameters, undefined_for):
    for case in ["one image", "one person", "one image each", "only duplicates", "unequal counts"]:
        answering = fit(recipe(name, **parameters), *AWKWARD[case]).matchers[FACE].answering
        assert answering.startswith("nearest descriptor") == (case in undefined_for), case


@pytest.mark.parametrize("name", ["klda", "individual-klda", "full-space-kfda"])
def test_people_with_the_same_mean_have_no_discriminant(name):
    matcher = fit(recipe(name), *AWKWARD["the same images under two names"]).matchers[FACE]
    assert matcher.answering.startswith("nearest descriptor")


def without_common_face(problem):
    basis = orth((problem.gallery - problem.gallery.mean(axis=0)).T, rcond=1e-10)
    return naive.Problem(problem.gallery @ basis, problem.labels, problem.probes @ basis)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("pca", lambda features, _: naive.pca(features, 14)),
        ("kpca", lambda features, _: naive.pca(features, 14)),
        ("lda", lambda features, labels: naive.lda(features, labels, 10)),
        ("klda", lambda features, labels: naive.klda(features, labels, 0.001)),
        ("individual-klda", lambda features, labels: naive.klda(features, labels, 0.001)),
        ("full-space-kfda", lambda features, labels: np.hstack(naive.null_and_range(features, labels))),
    ],
)
def test_a_recipe_serves_its_method_in_the_polynomial_feature_space(name, method):
    problem = naive.make_problem(dimension=17)
    model = train(recipe(name, kernel="quadratic"), samples_of(problem.labels, {PIXELS: problem.gallery}))
    found = model.matchers[FACE].match({PIXELS: problem.probes})

    scale = (problem.gallery**2).sum(axis=1).mean() + 1
    if name == "individual-klda":
        problem = without_common_face(problem)
    directions = method(problem.features, problem.labels) / scale
    expected = cdist(problem.probe_features @ directions, problem.features @ directions)
    np.testing.assert_allclose(distances(found), expected.min(axis=1), rtol=1e-5)
    assert [each.candidates[0].row for each in found] == expected.argmin(axis=1).tolist()


def test_removing_the_common_face_scales_a_gaussian_kernel_row_by_one_factor():
    gallery = rows(range(6), range(3))
    probes = by_channel(rows(range(8), [7]))
    plain, individual = (
        fit(recipe(name), gallery).matchers[FACE].space.compare(probes)[0] for name in ("klda", "individual-klda")
    )
    factors = individual / plain
    assert (factors > 1.01).all()
    np.testing.assert_allclose(factors / factors[:, :1], 1, rtol=1e-8)


@pytest.mark.parametrize("parameters", [{}, {"descriptor": "pixels"}, {"kernel": "sigmoid"}])
def test_adding_images_to_a_solver_equals_a_full_fit(parameters):
    chosen = recipe(**parameters)
    gallery, probes = np.random.default_rng(0).permutation(rows(range(30), range(5))), rows(range(40), [8])
    grown = None
    for size in (1, 2, 40, 41, 149, 150):
        grown = train(chosen, samples(chosen, gallery[:size]), grown)
    whole = fit(chosen, gallery)
    assert (nearest(match(grown, probes)) == nearest(match(whole, probes))).all()
    np.testing.assert_allclose(distances(match(grown, probes)), distances(match(whole, probes)), atol=1e-3)
    assert grown.matchers[FACE].threshold.distance == pytest.approx(whole.matchers[FACE].threshold.distance, rel=1e-3)


@given(st.sampled_from(RECIPES), st.permutations(rows(range(4), range(3)).tolist()))
def test_the_order_of_enrolment_changes_no_distance(name, gallery):
    probes = rows(range(6), [9])
    shuffled, ordered = (distances(match(fit(recipe(name), order), probes)) for order in (gallery, sorted(gallery)))
    np.testing.assert_allclose(shuffled, ordered, rtol=1e-3)


def test_verifying_gives_the_distance_of_that_persons_candidate():
    chosen = recipe()
    matcher = fit(chosen, rows(range(40), range(4))).matchers[FACE]
    probe = by_channel([77])
    everyone = matcher.match(probe, top_k=40)[0].candidates
    assert matcher.match(probe, top_k=2)[0].candidates == everyone[:2]
    assert [matcher.match(probe, only=candidate.label)[0].candidates[0] for candidate in everyone] == everyone


def test_a_paper_recipe_refuses_a_gallery_that_is_too_large():
    images = EIGEN_IMAGE_LIMIT + 1
    with pytest.raises(KernelfaceError) as refusal:
        train(recipe("klda"), samples_of(range(images), {PIXELS: np.ones((images, 2), np.float32)}))
    assert refusal.value.code == Code.GALLERY_FULL
