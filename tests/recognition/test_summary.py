import numpy as np
import pytest

from kernelface.recognition.descriptors import FACE
from kernelface.recognition.review import summarise_model
from tests.recognition.galleries import accepted, fit, look_alikes, match, nearest, recipe, rows, suspects

GALLERY = rows(range(20), range(5))


def summary(gallery, people=None):
    matcher = fit(recipe(), gallery, people).matchers[FACE]
    return summarise_model(matcher)


def test_a_clean_gallery_raises_no_alarm():
    found = summary(GALLERY)
    assert not found.mislabelled
    assert sum(found.held_out.histogram.members) == sum(found.held_out.histogram.strangers) == 100


@pytest.mark.parametrize("person", [0, 3, 11])
def test_a_mislabelled_image_is_found(person):
    assert suspects(summary([*GALLERY, 10 * person + 5], [*GALLERY // 10, 12]))[0] == (100, person)


def test_one_person_under_two_names_is_the_closest_pair():
    pair = look_alikes(summary([*GALLERY, 65, 66, 67], [*GALLERY // 10, 20, 20, 20]))[0]
    assert pair == [6, 20]


@pytest.mark.parametrize("people", [1, 3, 10])
def test_a_second_name_is_found_in_a_small_gallery(people):
    gallery = rows(range(1, people + 1), range(5))
    pair = look_alikes(summary([*gallery, *rows([1], range(5, 10))], [*gallery // 10, *[99] * 5]))[0]
    assert pair == [0, people]


def test_it_says_who_needs_another_photo():
    needs = summary([*GALLERY, 200, 210, 220], [*GALLERY // 10, 20, 21, 21]).needs_photo
    assert list(needs.items()) == [(21, "often_unknown"), (20, "one_image")]


def test_the_estimate_is_near_the_accuracy_on_new_images():
    chosen, probes = recipe(descriptor="pixels"), rows(range(40), [2, 4, 5, 7, 8, 9])
    matcher = fit(chosen, rows(range(40), [0, 3, 6, 1])).matchers[FACE]
    # A held-out image is matched with three of its person's images.
    actual = np.mean(nearest(match(fit(chosen, rows(range(40), [0, 3, 6])), probes)) == probes // 10)
    estimate = summarise_model(matcher).held_out.rank1
    assert estimate < 1
    assert estimate == pytest.approx(actual, abs=0.06)


def test_one_image_gives_no_estimates():
    found = summary([0]).held_out
    assert (found.rank1, found.members_named, found.strangers_named) == (None, None, None)


@pytest.mark.parametrize("name", ["pca", "klda", "full-space-kfda"])
def test_held_out_figures_include_the_screen(name):
    matcher = fit(recipe(name), rows(range(5), range(5))).matchers[FACE]
    found, model = summarise_model(matcher).held_out, fit(recipe(name), rows(range(5), range(4)))
    assert found.strangers_named <= 0.05
    assert found.members_named == pytest.approx(accepted(match(model, rows(range(5), range(4, 10)))).mean(), abs=0.25)
