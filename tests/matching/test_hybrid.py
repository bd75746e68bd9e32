import numpy as np
import pytest

from kernelface.features.kinds import kind_of
from kernelface.matching.model import extend, train
from kernelface.matching.model_format import dump_model, load_model
from kernelface.matching.review.insights import inspect
from kernelface.matching.samples import FACE, Samples
from kernelface.matching.tuning import tune
from tests.matching.embeddings import EMBEDDING, KINDS, described, face, fit, names, samples, shots
from tests.matching.galleries import TEXTURE, distances, recipe

STRANGERS = shots(range(1_000, 3_000), [0])[1]


@pytest.mark.parametrize("exact_limit", [3_000, 50])
@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_a_large_gallery_keeps_to_its_rate(rate, exact_limit):
    admitted = []
    for start in range(0, 800, 200):  # one gallery shows its closest pairs only by chance
        matcher = fit(*shots(range(start, start + 200), [0]), false_accept_rate=rate, exact_limit=exact_limit)
        assert np.mean(names(matcher, shots(range(start, start + 200), [1])[1]) == np.arange(200)) > 0.99
        admitted.append(np.mean(names(matcher, STRANGERS) >= 0))
    assert 0.4 * rate <= np.mean(admitted) <= 1.5 * rate


def test_texture_ranks_poor_faces_and_admits_nobody():
    gallery, (people, probes) = shots(range(20), range(2)), shots(range(20), [5], poor=True)
    hybrid, neural = fit(*gallery), fit(*gallery, "neural")
    assert np.mean(names(hybrid, probes, always=True) == people) >= 0.95
    assert np.mean(names(neural, probes, always=True) == people) < 0.5
    squared, by_embedding = hybrid.space.measure(described(probes))
    assert (squared >= by_embedding).all()
    assert (names(hybrid, probes) == -1).all()


def test_a_clear_face_needs_no_texture():
    matcher, probes = fit(*shots(range(5), range(2))), described(shots(range(5), [7])[1])
    assert matcher.match({EMBEDDING: probes[EMBEDDING]}) == matcher.match(probes)


@pytest.mark.parametrize("name", ["hybrid", "neural"])
def test_a_poor_stranger_does_not_pass_for_a_members_poor_picture(name):
    matcher = fit([0] * 4, [face(0, 0), face(0, 1), face(0, 2, poor=True), face(0, 3, poor=True)], name)
    assert np.mean(names(matcher, shots(range(1, 300), [0], poor=True)[1]) >= 0) <= 0.02
    assert names(matcher, [face(0, 9), face(0, 2, poor=True)]).tolist() == [0, 0]
    assert inspect(matcher).mislabelled == []


def test_the_distance_is_to_the_nearest_enrolled_image():
    people, faces = shots(range(6), range(3))
    found = fit(people, faces).match(described(faces))
    assert [match.candidates[0].row for match in found] == list(range(18))
    assert distances(found).max() < 0.01


def test_held_out_trials_are_where_a_refit_puts_them():
    people, faces = shots(range(12), range(3))
    held_out = fit(people, faces).held_out
    for trials, kept in ((held_out.strangers, 33), (held_out.members, 35)):
        refitted = fit(people[:kept], faces[:kept]).match(described(faces[kept:]))
        np.testing.assert_allclose(trials.distances[kept:], distances(refitted), atol=2e-3)


def test_a_misfiled_picture_is_listed_alone_and_takes_nobodys_name():
    people, faces = shots(range(3), range(4))
    matcher = fit([*people, 2], [*faces, face(0, 4)])
    found = inspect(matcher)
    assert [suspect[:2] for suspect in found.mislabelled] == [(12, 0)]
    assert found.look_alikes == found.needs_photo == []
    assert (names(matcher, shots([0], range(4, 30))[1]) == 0).all()


@pytest.mark.parametrize("misfiled", [[(0, 1), (1, 0)], [(0, 1), (0, 1)]], ids=["swapped", "two of one member"])
def test_several_misfiled_pictures_are_all_listed(misfiled):
    people, faces = shots(range(4), range(3))
    people += [name for name, _ in misfiled]
    faces += [face(shown, 8 + shot) for shot, (_, shown) in enumerate(misfiled)]
    matcher = fit(people, faces)
    found = inspect(matcher)
    assert sorted(suspect[:2] for suspect in found.mislabelled) == [(12, misfiled[0][1]), (13, misfiled[1][1])]
    assert found.look_alikes == []
    assert names(matcher, faces[12:]).tolist() == [shown for _, shown in misfiled]


@pytest.mark.parametrize("people", [[0, 1], [0, 0, 1, 1, 2, 2]])
def test_one_face_under_every_name_is_listed_and_still_named(people):
    matcher = fit(people, shots([0], range(len(people)))[1])
    assert inspect(matcher).look_alikes
    assert (names(matcher, shots([0], range(10, 30))[1]) >= 0).all()
    assert np.mean(names(matcher, STRANGERS) >= 0) <= 0.01


def test_a_picture_of_nobody_enrolled_is_listed_and_kept():
    people, faces = shots(range(3), range(4))
    matcher = fit([*people, 2], [*faces, face(50, 0)])
    assert [suspect[:2] for suspect in inspect(matcher).mislabelled] == [(12, None)]
    assert names(matcher, [face(50, 1)]).tolist() == [2]


def test_second_names_are_listed_and_cost_the_others_nothing():
    (people, faces), (again, more) = shots(range(10), range(3)), shots(range(6), range(3, 6))
    matcher = fit([*people, *(10 + person for person in again)], [*faces, *more])
    assert sorted(sorted(pair[:2]) for pair in inspect(matcher).look_alikes) == [[n, 10 + n] for n in range(6)]
    assert matcher.threshold.distance == pytest.approx(fit(people, faces).threshold.distance, rel=0.03)


def test_one_clear_picture_is_enough():
    matcher = fit([0, 1], [face(0, 0), face(1, 0, poor=True)])
    assert inspect(matcher).needs_photo == [(1, "poor_images")]


@pytest.mark.parametrize("exact_limit", [3_000, 50])
def test_it_grows_and_is_stored(exact_limit):
    chosen, (people, faces) = recipe("hybrid", exact_limit=exact_limit), shots(range(20), range(4))
    people, faces = [*people, 3, 5], [*faces, face(4, 7), face(5, 7)]  # the first of these is misfiled
    earlier, everyone = train(chosen, samples(people[:-1], faces[:-1])), samples(people, faces)
    grown = extend(chosen, earlier, everyone) or train(chosen, everyone, earlier)
    probes = described([face(4, 7), face(5, 7), face(6, 8, poor=True)])
    found = grown.matchers[FACE].match(probes)
    assert [match.candidates[0].label for match in found] == [4, 5, 6]
    assert found[1].candidates[0].row == 81
    assert load_model(dump_model(grown), everyone).matchers[FACE].match(probes) == found


def test_an_ear_has_its_own_model_and_helps_to_rank():
    ear = TEXTURE._replace(source="ear")
    people, faces = shots(range(10), range(2))
    vectors = described(faces) | {ear: described(shots(range(100, 110), range(2))[1])[TEXTURE]}
    kinds = KINDS | {ear: kind_of(ear)}
    matchers = train(recipe("hybrid", modalities=["face", "ear"]), Samples.of(people, kinds, vectors)).matchers
    # Faces that tell nothing, with the members' ears.
    probes = described([face(999, 0, poor=True)] * 10) | {ear: described(shots(range(100, 110), [5])[1])[TEXTURE]}
    for view in (("ear",), ("face", "ear")):
        assert [match.candidates[0].label for match in matchers[view].match(probes)] == list(range(10))


def test_it_can_be_tuned():
    tuning = tune(recipe("hybrid"), samples(*shots(range(8), range(3))))
    assert (tuning.images, len(tuning.trials), tuning.winner) == (24, 16, None)


def test_dim_pictures_do_not_drag_a_small_gallerys_threshold_down():
    people, faces = shots(range(5), range(3))
    dim = fit([*people, *range(5)], [*faces, *shots(range(5), [9], poor=True)[1]])
    assert dim.threshold.distance == pytest.approx(fit(people, faces).threshold.distance, rel=0.02)
