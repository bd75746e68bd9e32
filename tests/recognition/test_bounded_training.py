import numpy as np
import pytest

from kernelface.recognition.descriptors import FACE
from kernelface.recognition.model import extend
from tests.recognition.galleries import accepted, distances, fit, match, nearest, recipe, rows, samples

BOUNDED = recipe(exact_limit=100)
GALLERY = rows(range(30), range(6))


@pytest.fixture(scope="module")
def model():
    return fit(BOUNDED, GALLERY)


def test_the_bounded_model_starts_past_the_exact_limit():
    assert [fit(BOUNDED, GALLERY[:size]).matchers[FACE].mode for size in (100, 101)] == ["exact", "bounded"]


def test_it_keeps_only_centres_and_still_recognises(model):
    assert len(model.matchers[FACE].space.terms[0].vectors) <= 100
    probes = rows(range(30), range(6, 10))
    members = match(model, probes)
    assert np.mean(nearest(members) == probes // 10) >= 0.97
    assert accepted(members).mean() >= 0.8
    assert accepted(match(model, rows(range(30, 40), range(10)))).mean() <= 0.05


def test_dimension_caps_the_axes():
    assert fit(recipe(exact_limit=100, dimension=8), GALLERY).matchers[FACE].space.dimension == 8


def test_extending_adds_the_new_images_and_moves_no_old_one(model):
    added = rows(range(10), [6])
    grown = extend(BOUNDED, model, samples(BOUNDED, [*GALLERY, *added]))
    found = match(grown, added)
    assert [each.candidates[0].row for each in found] == list(range(180, 190))
    assert distances(found).max() < 0.01 < distances(match(model, added)).min()
    np.testing.assert_array_equal(grown.matchers[FACE].space.points[:180], model.matchers[FACE].space.points)
    assert grown.matchers[FACE].threshold.distance < model.matchers[FACE].threshold.distance


@pytest.mark.parametrize("added", [rows([35], [0]), rows(range(30), [6, 7])], ids=["a newcomer", "a third more"])
def test_a_large_change_takes_a_new_fit(model, added):
    assert extend(BOUNDED, model, samples(BOUNDED, [*GALLERY, *added])) is None


def test_an_exact_model_is_never_extended():
    assert extend(recipe(), fit(recipe(), GALLERY[:20]), samples(recipe(), GALLERY[:21])) is None


def test_a_few_people_with_many_images_are_sampled():
    few = fit(recipe(exact_limit=50), rows(range(7), range(9)))
    assert "sample of 50 images" in few.matchers[FACE].answering
    assert nearest(match(few, rows(range(7), [9]))).tolist() == list(range(7))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kernel", ["linear", "polynomial", "sigmoid", "gaussian"])
@pytest.mark.parametrize("descriptor", ["pixels", "texture"])
def test_it_copes_with_one_image_each(kernel, descriptor):
    gallery = rows(range(30), range(2))
    single = fit(recipe(exact_limit=50, kernel=kernel, descriptor=descriptor), gallery, range(60))
    assert nearest(match(single, gallery)).tolist() == list(range(60))
    assert 0 < single.matchers[FACE].threshold.distance < 2
