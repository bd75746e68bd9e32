"""What both detectors promise, and what only the network does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from kernelface.errors import Code, KernelfaceError
from kernelface.imaging.alignment import CROP_LANDMARKS
from kernelface.imaging.face import Detection, rotation_search
from kernelface.imaging.geometry import Box, quarter_turns, turn
from kernelface.imaging.yunet import YuNetDetector
from tests.imaging.pictures import faces_in, likeness, scene

# Of an ORL crop's 92 pixels.
FACE_WIDTH = 80


def assert_all_found(detector, placed, size):
    boxes = [face.box for face in faces_in(scene(*placed, size=size), detector)]
    assert len(boxes) == len(placed)
    for _, x, y, zoom in placed:
        assert max(box.mutual_overlap(Box(x, y, round(92 * zoom), round(112 * zoom))) for box in boxes) > 0.45


@pytest.mark.parametrize(("x", "y"), [(200, 100), (0, 0), (-15, 270), (470, -30)])
def test_a_face_is_found_anywhere_and_boxed_inside_the_image(face, detector, x, y):
    (found,) = faces_in(scene((face, x, y, 2)), detector)
    assert found.box.overlap(Box(x, y, 184, 224)) > 0.8
    assert found.box.overlap(Box(0, 0, 640, 480)) == 1
    assert all(type(number) is int for number in found.box)
    assert 0.5 < found.score <= 1


@pytest.mark.parametrize("size", [(640, 480), (1080, 1920), (2560, 1440), (4000, 3000)])
def test_the_smallest_promised_faces_are_found_beside_a_large_one(orl, yunet, size):
    width, height = size
    zoom = max(40, max(size) / 50) / FACE_WIDTH
    spots = [(width * (11 + 2 * column) // 20, height * (1 + 3 * row) // 20) for row in range(6) for column in range(4)]
    small = [(orl[f"s{number}"][0], x, y, zoom) for number, (x, y) in enumerate(spots, 2)]
    assert_all_found(yunet, [(orl["s1"][0], 0, height // 8, width / 190), *small], size)


def test_a_near_face_does_not_hide_far_ones(orl, detector):
    far = [(orl[f"s{number}"][0], 500 + 200 * number, 130 * number, 0.7) for number in range(2, 7)]
    assert_all_found(detector, [(orl["s1"][0], 100, 200, 5), *far], (1920, 1080))


@pytest.mark.parametrize("zoom", [0.8, 1.2, 1.7, 2.5])
def test_no_face_is_lost_or_doubled_between_the_strips_of_a_large_search(orl, yunet, zoom):
    step = round(100 * zoom)
    placed = [(orl[f"s{n + 1}"][0], n * step, 300 + 30 * n, zoom) for n in range(min(2000 // step, 10))]
    assert_all_found(yunet, placed, (2000, 1500))


def test_over_a_hundred_faces_are_all_found(orl, yunet):
    placed = [(orl[f"s{n % 40 + 1}"][n // 40], 10 + n % 15 * 80, 10 + n // 15 * 95, 0.7) for n in range(120)]
    assert_all_found(yunet, placed, (1220, 780))


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_group_is_boxed_as_it_was_sent(orl, detector, turns):
    photo = scene((orl["s5"][0], 20, 50, 1.2), (orl["s1"][0], 300, 100, 2.6))
    turned, to_turned = turn(photo, turns)
    for upright, found in zip(faces_in(photo, detector), faces_in(turned, detector), strict=True):
        assert found.box.mutual_overlap(upright.box.moved(to_turned)) > 0.8
        assert likeness(found.crop, upright.crop) > 0.95


def test_no_upside_down_face_passes_for_upright(orl, yunet):
    photos = [scene((person[3], 60, 20, 1.5), size=(320, 240))[::-1, ::-1] for person in orl.values()]
    assert [quarter_turns(face.landmarks) for photo in photos for face in yunet.find(photo)] == [2] * 40


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_no_sharp_studio_portrait_passes_for_upright_either(shared, yunet, turns):
    photos = [turn(np.asarray(Image.open(path)), turns)[0] for path in sorted(shared.glob("faces/london/probe/*/*"))]
    assert [quarter_turns(face.landmarks) for photo in photos[::3] for face in yunet.find(photo)] == [4 - turns] * 34


def test_an_upright_photo_is_searched_once():
    searched = []
    upright = [Detection(Box(0, 0, 92, 112), CROP_LANDMARKS, 0.9)]
    assert rotation_search(lambda turns: searched.append(turns) or upright, 0.85) is upright
    assert searched == [0]


def test_a_close_up_that_overfills_the_frame_is_found(orl, detector):
    for name in ("s2", "s5", "s9"):
        close_up = np.asarray(Image.fromarray(orl[name][5][20:110, 8:84]).resize((608, 720)))
        (found,) = faces_in(close_up, detector)
        assert likeness(found.crop, faces_in(scene((orl[name][5], 90, 100, 2)), detector)[0].crop) > 0.8


def test_a_dark_face_is_found_against_the_light_and_beside_a_bright_one(orl, face, detector):
    dark = (face // 7, 100, 100, 2)
    assert_all_found(detector, [dark], (640, 480))
    assert_all_found(detector, [dark, (orl["s5"][0], 400, 100, 2)], (640, 480))


def test_a_face_in_a_dark_room_is_found(face, detector):
    (found,) = faces_in(scene((face, 200, 100, 2)) // 12, detector)
    assert found.box.overlap(Box(200, 100, 184, 224)) > 0.8


def test_a_lone_face_is_found_below_the_promised_size(face, detector):
    assert_all_found(detector, [(face, 300, 200, 0.35)], (640, 480))


def test_threads_get_the_answers_of_one(orl, detector):
    scenes = [scene((orl[f"s{n}"][0], 10 * n, 30, 1.5), size=(300 + 10 * n, 240)) for n in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda pixels: faces_in(pixels, detector)[0].box, scenes))
    assert together == [faces_in(pixels, detector)[0].box for pixels in scenes]


@pytest.mark.parametrize("content", [b"", b"not a network"])
def test_a_file_that_is_no_network_is_invalid(tmp_path, face, content):
    (tmp_path / "yunet.onnx").write_bytes(content)
    with pytest.raises(KernelfaceError) as caught:
        YuNetDetector(tmp_path / "yunet.onnx").find(face)
    assert caught.value.code == Code.WEIGHTS_INVALID
