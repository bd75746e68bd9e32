"""The rules of a visit, through the library."""

from itertools import count, islice

import numpy as np
import pytest

from kernelface import KernelfaceError, Recogniser
from kernelface.recognition.embedding import Embedder
from tests.support.scenes import Figure, members, scene


@pytest.fixture(scope="module")
def recogniser(weights_folder, orl):
    recogniser = Recogniser(weights=weights_folder)
    for name, photos in members(orl).items():
        recogniser.enrol(name, photos)
    return recogniser


@pytest.fixture(params=["identify_frames", "watch"])
def names(recogniser, request):
    """Who visits, decided at the end of the frames or as they come."""
    return lambda frames, **options: [visit.identity for visit in getattr(recogniser, request.param)(frames, **options)]


@pytest.fixture
def who(orl):
    return lambda name, **placing: Figure(orl[name][2], **placing)


def test_everyone_in_view_is_one_visit_with_the_subject_first(recogniser, who):
    frames = scene(6, who("s1", x=130, zoom=1.8), who("s34", x=550, zoom=1.3), who("s2", x=340, zoom=2.2))
    visits = recogniser.identify_frames(frames)
    assert [(visit.identity, visit.frames) for visit in visits] == [("s2", 6), ("s1", 6), (None, 6)]
    assert visits[0].box.x < 340 < visits[0].box.x + visits[0].box.width
    assert visits[0].distance <= visits[0].threshold < visits[2].distance


@pytest.mark.parametrize("light", [1, 0.2])
def test_a_face_that_takes_anothers_place_inherits_no_name(names, who, light):
    assert names(scene(8, who("s1")) + scene(4, who("s34"), light=light) + scene(3, who("s2"))) in (
        ["s1", None, "s2"],
        ["s1", "s2", None],
    )


def test_a_visit_outlasts_a_short_interruption_and_not_a_long_one(names, who):
    stay, stranger = scene(3, who("s1")), scene(3, who("s34"))
    assert names(stay + scene(10) + stay + stranger + scene(3, who("s1", x=150))) == ["s1", None]
    assert names(stay + scene(7) + stay, fps=1) == ["s1", "s1"]


def test_a_passer_by_is_no_visit_until_they_come_near(names, who):
    far = scene(5, who("s1", zoom=0.65))
    assert names(far) == []
    assert names(far, min_face=40) == ["s1"]
    assert names(far + scene(3, who("s1", zoom=1.2))) == ["s1"]


def test_a_picture_on_the_wall_is_no_visit_whatever_the_light_and_the_camera_do(names, who):
    picture = who("s1", x=130, zoom=1.5, sway=0)
    wall = scene(4, picture)
    shaken = [np.roll(frame, step, axis=1) for frame, step in zip(wall, (1, -2, 2, 0), strict=True)]
    frames = wall + scene(3, picture, light=0.6) + shaken + scene(4, picture, who("s2", x=450)) + wall
    assert names(frames) == ["s2"]


def test_a_lone_frame_is_judged_as_a_photo_is(recogniser, who):
    (frame,) = scene(1, who("s1"))
    (visit,), answer = recogniser.identify_frames([frame]), recogniser.identify(frame)
    assert (visit.identity, visit.threshold) == ("s1", answer.threshold)
    assert visit.distance == pytest.approx(answer.distance, abs=0.05)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_camera_may_be_mounted_any_way_up(names, who, turns):
    assert names([np.rot90(frame, turns) for frame in scene(8, who("s1"))]) == ["s1"]


def test_a_box_is_in_the_pixels_of_the_frame_as_it_was_given(recogniser, who):
    frames = scene(2, who("s1"))
    (small,) = recogniser.identify_frames(frames)
    (large,) = recogniser.identify_frames([frame.repeat(5, 0).repeat(5, 1) for frame in frames])
    assert np.array(large.box) / 5 == pytest.approx(np.array(small.box), abs=15)


def test_a_visit_that_is_decided_again_and_again_is_held_to_a_stricter_threshold(recogniser, who):
    frames = scene(3, who("s1"))
    (once,), (repeatedly,) = recogniser.identify_frames(frames), recogniser.watch(frames)
    assert repeatedly.threshold < once.threshold


def test_watching_tells_of_a_member_at_once_and_of_a_waiting_stranger_once(recogniser, who):
    frames, shown = scene(5, who("s1", x=150), who("s34", x=450)), []
    endless = (shown.append(index) or frames[index % 5] for index in count())
    visits = recogniser.watch(islice(endless, 45))
    assert (next(visits).identity, len(shown)) == ("s1", 2)
    assert (next(visits).status, len(shown)) == ("unknown", 26)
    assert list(visits) == []


def test_a_named_face_is_extracted_about_once_a_second(recogniser, who, monkeypatch):
    embed, calls = Embedder.embed, []
    monkeypatch.setattr(Embedder, "embed", lambda *arguments: calls.append(1) or embed(*arguments))
    assert len(list(recogniser.watch(scene(22, who("s1"))))) == 1
    assert 5 <= len(calls) <= 8


def test_the_recipe_without_networks_follows_faces_too(orl, who):
    recogniser = Recogniser("kfda")
    for number in range(1, 9):
        recogniser.enrol(f"s{number}", orl[f"s{number}"][:5])
    visits = recogniser.identify_frames(scene(5, who("s1")) + scene(3, who("s34")))
    assert [(visit.identity, visit.frames) for visit in visits] == [("s1", 5), (None, 3)]


def test_what_is_not_frames_is_refused_by_name(recogniser):
    with pytest.raises(KernelfaceError, match="Frame 2: The file is not an image"):
        recogniser.identify_frames([*scene(1), b"text"])
    with pytest.raises(TypeError, match="iterable of frames"):
        recogniser.identify_frames("door.mp4")
    with pytest.raises(ValueError, match="fps"):
        recogniser.identify_frames(scene(1), fps=0)


def test_a_face_far_behind_the_subject_is_no_visit_until_it_steps_forward(names, recogniser, who):
    visitor, behind = who("s1", x=220, zoom=3), who("s2", x=520, zoom=1.2)
    assert names(scene(4, behind)) == ["s2"]
    frames = scene(4, visitor, behind) + scene(8, behind)
    assert names(frames) == ["s1"]
    assert sorted(names(frames + scene(3, who("s2", x=520, zoom=1.7)))) == ["s1", "s2"]
    assert [visit.identity for visit in recogniser.identify_frames(frames[:1])] == ["s1"]


@pytest.mark.parametrize("frames", [5, 14])
def test_a_large_picture_on_the_wall_hides_nobody(recogniser, who, frames):
    frames = scene(frames, who("s1", x=220, zoom=3, sway=0), who("s2", x=520, zoom=1.2))
    assert [visit.identity for visit in recogniser.identify_frames(frames)] == ["s2"]
    assert [visit.identity for visit in recogniser.watch(frames * 3)] == ["s2"]
