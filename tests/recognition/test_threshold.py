import numpy as np
import pytest

from kernelface.arrays import unit_rows
from kernelface.recognition.descriptors import FACE
from kernelface.recognition.model import train
from kernelface.recognition.texture import DIMENSION
from tests.recognition.galleries import (
    RECIPES,
    TEXTURE,
    accepted,
    fit,
    match,
    nearest,
    recipe,
    rows,
    samples_of,
    vectors,
)


def open_set_rates(chosen, people, each, galleries=80):
    """The shares of members named and of strangers admitted, over random galleries."""
    random = np.random.default_rng(0)
    named, admitted = [], []
    for _ in range(galleries):
        order, images = random.permutation(40), random.permutation(10)
        model = fit(chosen, rows(order[:people], images[:each]))
        members = match(model, rows(order[:people], images[each:]))
        named.append(np.mean(accepted(members) & (nearest(members) == np.repeat(np.arange(people), 10 - each))))
        admitted.append(accepted(match(model, rows(order[people:], range(10)))).mean())
    return np.mean(named), np.mean(admitted)


@pytest.mark.parametrize("each", [1, 5])
@pytest.mark.parametrize("people", [1, 2, 5, 20])
def test_kfda_names_members_and_few_strangers(people, each):
    named, admitted = open_set_rates(recipe(), people, each)
    assert admitted <= 0.02
    assert named >= {1: 0.6, 5: 0.9}[each]


@pytest.mark.parametrize("people", [3, 12])
@pytest.mark.parametrize("name", RECIPES[1:])
def test_paper_recipes_admit_few_strangers(name, people):
    named, admitted = open_set_rates(recipe(name), people, 4, galleries=4)
    assert admitted <= 0.03
    assert named > 0.1


@pytest.mark.parametrize(("name", "people"), [("kfda", 1), ("kfda", 3), ("kfda", 20), ("klda", 3), ("klda", 12)])
def test_a_higher_rate_never_turns_anyone_away(name, people):
    gallery = rows(range(people), range(4))
    models = [fit(recipe(name, false_accept_rate=rate), gallery) for rate in (1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5)]
    named = np.array([accepted(match(model, np.arange(400))) for model in models])
    assert (named[1:] >= named[:-1]).all()
    assert named[-1].sum() > named[0].sum()


def test_one_person_under_two_names_barely_moves_the_threshold():
    gallery, again = rows(range(30), range(5)), rows([0], range(5, 10))
    clean = fit(recipe(), gallery).matchers[FACE].threshold.distance
    doubled = fit(recipe(), [*gallery, *again], [*gallery // 10, *[99] * 5]).matchers[FACE].threshold.distance
    assert doubled == pytest.approx(clean, rel=0.15)


@pytest.mark.parametrize("people", [3, 5, 10, 30])
@pytest.mark.parametrize(("name", "images"), [(99, 5), (99, 1), (2, 1)], ids=["second name", "one image", "misfiled"])
def test_a_mix_up_does_not_lock_the_others_out(people, name, images):
    gallery, again = rows(range(1, people + 1), range(5)), rows([1], range(5, 5 + images))
    others, strangers = rows(range(3, people + 1), range(5, 10)), rows(range(31, 40), range(10))
    clean, mixed = fit(recipe(), gallery), fit(recipe(), [*gallery, *again], [*gallery // 10, *[name] * images])
    assert accepted(match(mixed, others)).mean() >= 0.85 * accepted(match(clean, others)).mean() > 0
    assert accepted(match(mixed, strangers)).mean() <= 0.05


def test_fisherfaces_with_few_axes_admit_few_strangers():
    model = fit(recipe("lda"), [*rows([0], range(5)), *rows(range(1, 9), [0])])
    assert accepted(match(model, rows(range(20, 40), range(10)))).mean() <= 0.02


def test_the_threshold_says_what_it_rests_on():
    assert "prior" in fit(recipe(), rows([0], range(5))).matchers[FACE].threshold.evidence
    assert "60 held-out images of 20" in fit(recipe(), rows(range(20), range(3))).matchers[FACE].threshold.evidence


def test_held_out_strangers_are_where_a_refit_puts_them():
    gallery = rows(range(15), range(4))
    strangers = fit(recipe(), gallery).matchers[FACE].held_out.strangers
    refitted = match(fit(recipe(), gallery[:-4]), gallery[-4:])
    assert strangers.nearest[-4:].tolist() == nearest(refitted).tolist()
    np.testing.assert_allclose(strangers.distances[-4:], [each.candidates[0].distance for each in refitted], rtol=0.03)


def test_a_burst_of_one_person_counts_once():
    gallery, strangers = rows(range(20), [0]), rows(range(20, 40), range(10))
    frames = vectors("texture")[[0] * 100] + np.random.default_rng(0).normal(0, 0.002, (100, DIMENSION))
    everything = np.vstack([vectors("texture")[gallery], unit_rows(frames)]).astype(np.float32)
    burst = train(recipe(), samples_of([*range(20), *[0] * 100], {TEXTURE: everything}))
    assert accepted(match(burst, strangers)).sum() <= accepted(match(fit(recipe(), gallery), strangers)).sum() + 1


def test_six_second_names_among_ten_do_not_lock_the_others_out():
    gallery, again, others = rows(range(10), range(3)), rows(range(6), range(3, 6)), rows(range(6, 10), range(3, 10))
    clean, doubled = fit(recipe(), gallery), fit(recipe(), [*gallery, *again], [*gallery // 10, *(50 + again // 10)])
    assert accepted(match(doubled, others)).mean() >= accepted(match(clean, others)).mean() - 0.08 > 0.5
