from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from kernelface.arrays import unit_rows
from kernelface.recognition.calibration import NOBODY
from kernelface.recognition.descriptors import ALTERED_VIEWS, EMBEDDING, FACE, Samples, Template, kind_of
from kernelface.recognition.hybrid import SAMPLED_PEOPLE
from kernelface.recognition.model import dump_model, load_model, train
from kernelface.recognition.pipeline import decide
from kernelface.recognition.review import held_out_images, summarise_model, tune, tuning_sample
from kernelface.recognition.spaces import MAX_COPIED_ROWS
from tests.recognition.embeddings import KINDS, by_channel, face, fit, names, samples, shots, vectors
from tests.recognition.galleries import TEXTURE, accepted, distances, look_alikes, recipe, suspects

STRANGERS = shots(range(1_000, 3_000), [0])[1]


@pytest.mark.parametrize("people", [200, 2_500])
@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_a_large_gallery_keeps_to_its_rate(rate, people):
    admitted = []
    for start in range(10_000, 10_000 + max(800, people), people):  # a few people show their closest pairs by chance
        matcher = fit(*shots(range(start, start + people), [0]), false_accept_rate=rate)
        assert np.mean(names(matcher, shots(range(start, start + people), [1])[1]) == np.arange(people)) > 0.99
        admitted.append(np.mean(names(matcher, STRANGERS) >= 0))
    assert 0.4 * rate <= np.mean(admitted) <= 1.5 * rate


def test_views_keep_strangers_from_matching_by_what_their_pictures_share():
    people, faces = shots(range(20), [0])
    faces[:2] = shots(range(2), [0], changed=2)[1]
    alike, members = shots(range(100, 400), [0], changed=2)[1], shots(range(20), [1], changed=2)[1]
    hybrid, neural = fit(people, faces), fit(people, faces, "neural")
    assert np.mean(names(neural, alike) >= 0) > 0.05
    assert np.mean(names(hybrid, alike) >= 0) <= 0.01
    assert names(hybrid, members).tolist() == people


def test_the_stored_model_and_the_views_it_needs_do_not_grow_with_the_gallery():
    sizes = []
    for people in (1_100, 4_000):
        everyone, asked = samples(*shots(range(people), [0])), set()

        def fetch(channel, rows, fetch=everyone.fetch, asked=asked):
            asked.update(rows.tolist() if channel == ALTERED_VIEWS else ())
            return fetch(channel, rows)

        sizes.append(len(dump_model(train(recipe("hybrid"), replace(everyone, fetch=fetch)))))
        assert asked == set(range(SAMPLED_PEOPLE))
    assert sizes[1] < 1.01 * sizes[0] < 2e6


def test_the_shortlist_finds_what_measuring_everyone_does():
    people, faces = shots(range(300), [0])
    matcher = fit([*people, *[7] * 200], [*faces, *shots([7], range(1, 201))[1]])
    probes = by_channel(shots(range(20), [900])[1])
    (everyone, _), found = matcher.space.search(probes, None, 300), matcher.match(probes, top_k=30)
    assert np.isfinite(everyone).all()
    np.testing.assert_allclose(distances(found), everyone.min(axis=1) ** 0.5, atol=1e-4)
    assert {len({candidate.label for candidate in match.candidates}) for match in found} == {30}
    assert 7 not in {match.candidates[0].label for match in matcher.match(probes, hidden=[7])}


def test_a_claim_does_not_depend_on_the_same_face_under_other_names():
    (people, faces), probe = shots(range(20), [0]), by_channel([face(3, 1)])
    (alone,) = fit(people, faces).match(probe, only=3)
    (doubled,) = fit([*people, 20], [*faces, face(3, 1)]).match(probe, only=3)
    assert (alone.accepted, doubled.accepted) == (True, True)
    assert doubled.candidates[0].distance == pytest.approx(alone.candidates[0].distance, abs=0.06)


@pytest.mark.parametrize("name", ["hybrid", "neural"])
def test_a_poor_stranger_does_not_pass_for_a_members_poor_picture(name):
    matcher = fit([0] * 4, [face(0, 0), face(0, 1), face(0, 2, poor=True), face(0, 3, poor=True)], name)
    assert np.mean(names(matcher, shots(range(1, 300), [0], poor=True)[1]) >= 0) <= 0.02
    assert names(matcher, [face(0, 9), face(0, 2, poor=True)]).tolist() == [0, 0]
    assert not summarise_model(matcher).mislabelled


def test_the_distance_is_to_the_nearest_enrolled_image():
    people, faces = shots(range(6), range(3))
    found = fit(people, faces).match(by_channel(faces))
    assert [match.candidates[0].row for match in found] == list(range(18))
    assert distances(found).max() < 0.2  # its mirror image is averaged in


def test_a_misfiled_picture_is_listed_alone_and_takes_nobodys_name():
    people, faces = shots(range(3), range(4))
    matcher = fit([*people, 2], [*faces, face(0, 4)])
    found = summarise_model(matcher)
    assert suspects(found) == [(12, 0)]
    assert not found.look_alikes and not found.needs_photo
    assert (names(matcher, shots([0], range(4, 30))[1]) == 0).all()


@pytest.mark.parametrize("misfiled", [[(0, 1), (1, 0)], [(0, 1), (0, 1)]], ids=["swapped", "two of one member"])
def test_several_misfiled_pictures_are_all_listed(misfiled):
    people, faces = shots(range(4), range(3))
    people += [name for name, _ in misfiled]
    faces += [face(shown, 8 + shot) for shot, (_, shown) in enumerate(misfiled)]
    matcher = fit(people, faces)
    found = summarise_model(matcher)
    assert sorted(suspects(found)) == [(12, misfiled[0][1]), (13, misfiled[1][1])]
    assert not found.look_alikes
    assert names(matcher, faces[12:]).tolist() == [shown for _, shown in misfiled]


@pytest.mark.parametrize("people", [[0, 1], [0, 0, 1, 1, 2, 2]])
def test_one_face_under_every_name_is_listed_and_still_named(people):
    matcher = fit(people, shots([0], range(len(people)))[1])
    assert summarise_model(matcher).look_alikes
    assert (names(matcher, shots([0], range(10, 30))[1]) >= 0).all()
    assert np.mean(names(matcher, STRANGERS) >= 0) <= 0.01


def test_a_picture_of_nobody_enrolled_is_listed_and_kept():
    people, faces = shots(range(3), range(4))
    matcher = fit([*people, 2], [*faces, face(50, 0)])
    assert suspects(summarise_model(matcher)) == [(12, NOBODY)]
    assert names(matcher, [face(50, 1)]).tolist() == [2]


def test_two_pictures_of_one_outsider_do_not_vouch_for_each_other():
    people, faces = shots(range(3), range(2))
    matcher = fit([*people, 1, 1], [*faces, face(50, 0), face(50, 1)])
    assert sorted(suspects(summarise_model(matcher))) == [(6, NOBODY), (7, NOBODY)]


def test_one_wrong_second_photo_is_listed_alone_and_is_no_estimate():
    people, faces = shots(range(10), [0])
    found = summarise_model(fit([*people, 4], [*faces, face(50, 0)]))
    assert suspects(found) == [(10, NOBODY)]
    assert (found.held_out.members_named, found.held_out.member_people, found.held_out.stranger_people) == (None, 0, 10)


def test_a_large_gallery_has_its_oldest_faults_listed_too():
    people, faces = shots(range(2_000), [0])
    faces[1] = face(0, 1)
    matcher = fit([*people[:9], 5, *people[9:]], [*faces[:9], face(6, 1), *faces[9:]])
    found = summarise_model(matcher)
    assert suspects(found) == [(9, 6)]
    assert look_alikes(found)[0] == [0, 1]
    assert names(matcher, [face(6, 1)]).tolist() == [6]


def test_a_large_gallery_leaves_out_a_misfiled_picture_without_copying_the_embeddings():
    people, faces = shots(range(SAMPLED_PEOPLE), [0])
    people, real = [5, 5, *people], vectors([face(5, 1), face(6, 1), *faces])  # the second picture is misfiled
    others = np.random.default_rng(0).normal(size=(MAX_COPIED_ROWS, 128)).astype(np.float32)
    arrays = {channel: rows if channel.lazy else np.vstack([rows, others]) for channel, rows in real.items()}

    def fetch(channel, rows):  # like the store, which hands out the one matrix that it keeps
        return arrays[channel] if len(rows) == len(arrays[channel]) else arrays[channel][rows]

    everyone = replace(Samples.of([*people, *range(1_000, 1_000 + len(others))], KINDS, arrays), fetch=fetch)
    fitted, probes = train(recipe("hybrid"), everyone), [face(5, 2), face(6, 1), others[-1]]
    for model in (fitted, load_model(dump_model(fitted), everyone)):
        matcher = model.matchers[FACE]
        assert [match.candidates[0].label for match in matcher.match(by_channel(probes))] == [0, 6, everyone.labels[-1]]
        assert suspects(summarise_model(matcher)) == [(1, 6)]
        assert all(np.shares_memory(term.matrix, arrays[term.kind.channel]) for term in matcher.space.terms)


def test_second_names_are_listed_and_cost_the_others_nothing():
    (people, faces), (again, more) = shots(range(10), range(3)), shots(range(6), range(3, 6))
    matcher = fit([*people, *(10 + person for person in again)], [*faces, *more])
    assert sorted(look_alikes(summarise_model(matcher))) == [[n, 10 + n] for n in range(6)]
    assert matcher.threshold.distance == pytest.approx(fit(people, faces).threshold.distance, rel=0.03)


def test_one_clear_picture_is_enough():
    matcher = fit([0, 1], [face(0, 0), face(1, 0, poor=True)])
    assert summarise_model(matcher).needs_photo == {1: "poor_images"}


def test_it_is_stored():
    people, faces = shots(range(20), range(4))
    everyone = samples([*people, 3, 5], [*faces, face(4, 7), face(5, 7)])  # the first of these is misfiled
    model, probes = train(recipe("hybrid"), everyone), by_channel([face(4, 7), face(5, 7), face(6, 8, changed=3)])
    found = model.matchers[FACE].match(probes)
    assert [match.candidates[0].label for match in found] == [4, 5, 6]
    assert found[1].candidates[0].row == 81
    assert load_model(dump_model(model), everyone).matchers[FACE].match(probes) == found


def test_an_ear_helps_to_say_who_but_admits_nobody():
    ear = TEXTURE._replace(modality="ear")
    (people, faces), ears = shots(range(10), range(2)), unit_rows(np.array(shots(range(100, 110), range(3))[1]))
    enrolled = vectors(faces) | {ear: np.delete(ears, np.s_[2::3], axis=0)}
    everyone = Samples.of(people, KINDS | {ear: kind_of(ear)}, enrolled)
    model = load_model(dump_model(train(recipe("hybrid", modalities=["face", "ear"]), everyone)), everyone)
    probes = by_channel([face(999, 0, poor=True)] * 10) | {ear: ears[2::3]}  # faces that tell nothing
    for view in (("ear",), ("face", "ear")):
        found = model.matchers[view].match(probes)
        assert [match.candidates[0].label for match in found] == list(range(10))
    assert not accepted(found).any()
    assert accepted(model.matchers["face", "ear"].match(probes | by_channel(shots(range(10), [5])[1]))).all()


def test_it_can_be_tuned():
    sample = tuning_sample(recipe("hybrid"), samples(*shots(range(8), range(3))))
    trials = tune(recipe("hybrid"), sample)
    assert (held_out_images(sample), len(trials), trials[0].is_improvement) == (24, 16, False)


def test_dim_pictures_do_not_drag_a_small_gallerys_threshold_down():
    people, faces = shots(range(5), range(3))
    dim = fit([*people, *range(5)], [*faces, *shots(range(5), [9], poor=True)[1]])
    assert dim.threshold.distance == pytest.approx(fit(people, faces).threshold.distance, rel=0.02)


def test_only_a_close_call_pays_for_the_mirror_image():
    model, own = train(recipe("hybrid"), samples(*shots(range(10), [0]))), face(3, 1)
    blends = [share * own + (1 - share) * face(99, 0) for share in np.linspace(0, 1, 100, dtype=np.float32)]
    alone, asked = model.matchers[FACE].match(by_channel(blends)), []

    def mirror(index):
        asked.append(index)
        return own

    found = decide(model, [Template({EMBEDDING: v}, mirror=partial(mirror, i)) for i, v in enumerate(blends)])
    assert 0 < len(asked) < 20
    assert not accepted(alone)[asked].all()
    assert accepted(found)[asked].all()
    assert np.allclose(np.delete(distances(found), asked), np.delete(distances(alone), asked), atol=1e-5)
