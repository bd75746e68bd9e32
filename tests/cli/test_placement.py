"""`kernelface watch --check`."""

import os

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support.cameras import mjpeg_camera
from tests.support.scenes import Figure, jpeg, scene, write_video
from tests.support.server import free_port


@pytest.fixture
def check(networks, run, tmp_path, monkeypatch):
    """Run the check on these frames, in a folder with no store, and return its report on one line."""
    monkeypatch.chdir(tmp_path)
    for variable in ("OPENCV_LOG_LEVEL", "OPENCV_FFMPEG_LOGLEVEL"):  # the command sets these
        monkeypatch.setenv(variable, os.environ.get(variable, "0"))

    def check(source, *options, status):
        (tmp_path / "door.mp4").unlink(missing_ok=True)
        source = source if isinstance(source, str) else write_video(tmp_path / "door.mp4", source)
        return " ".join(run("watch", source, "--check", *options, status=status).split())

    return check


@pytest.fixture
def face(orl):
    return orl["s1"][2]


def test_a_good_placement_passes_despite_a_poster_and_a_passer_by(check, orl, face, tmp_path):
    poster, passer_by = Figure(orl["s2"][0], x=90, zoom=1.6, sway=0), Figure(orl["s3"][0], x=560, zoom=0.5)
    report = check(scene(8, poster, passer_by, Figure(face)), status=0)
    assert "The placement is good" in report
    assert "Ignored, motionless: 1 face" in report and "Ignored, too far: 1 face" in report
    assert report.count(" none ") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["door.mp4"]


@pytest.mark.parametrize(
    ("frames", "advice"),
    [
        (lambda face: scene(4), "No face was seen"),
        (lambda face: scene(4, light=0.1), "The picture is dark"),
        (lambda face: scene(4, Figure(face, zoom=0.4)), "Zoom in"),  # too small for `watch` even to detect
        (lambda face: scene(4, Figure(face, zoom=1)), "Zoom in"),  # over the limit, with no margin
        (lambda face: scene(4, Figure(face), light=0.2), "Faces are too dark"),
        (lambda face: [cv2.GaussianBlur(frame, (0, 0), 6) for frame in scene(4, Figure(face))], "Faces are blurred"),
        (lambda face: scene(4, Figure(face, sway=0)), "never moves"),
    ],
)
def test_a_poor_placement_fails_with_advice(check, face, frames, advice):
    report = check(frames(face), status=1)
    assert "People may be missed" in report and advice in report


def test_a_face_in_profile_fails(check, shared):
    profile = np.asarray(Image.open(shared / "faces" / "profiles" / "probe" / "p6" / "1.png"))
    assert "seen from the side" in check(scene(4, Figure(profile)), status=1)


def test_a_camera_on_its_side_passes(check, face):
    frames = [
        np.pad(np.rot90(frame[:, 80:560]), [(0, 0), (80, 80)], constant_values=80) for frame in scene(8, Figure(face))
    ]
    check(frames, status=0)


def test_min_face_and_the_region_are_honoured_and_drawn(check, face, tmp_path):
    check(scene(4, Figure(face, zoom=0.9)), "--min-face", 45, status=0)
    report = check(scene(4, Figure(face, x=500)), "--region", "0,0,50,100", "--save", "frame.png", status=1)
    assert "Ignored, outside the region: 1 face" in report
    saved = np.asarray(Image.open(tmp_path / "frame.png"))
    _, yellow_columns = (saved == (255, 255, 0)).all(axis=2).nonzero()
    assert 380 < yellow_columns.min() < 500 < yellow_columns.max()
    assert tuple(saved[240, 320]) == (0, 191, 255)
    assert (tmp_path / "frame.png").stat().st_mode & 0o077 == 0


def test_a_live_check_ends_by_itself_and_a_dead_camera_is_an_error(check, face):
    with mjpeg_camera([jpeg(frame) for frame in scene(7, Figure(face))]) as address:
        assert "The placement is good" in check(address, "--seconds", 4, status=0)
    assert "Nothing answers" in check(f"http://127.0.0.1:{free_port()}/door", status=1)


@pytest.mark.parametrize("options", [["--checkin"], ["--save", "frame.txt"], ["--save", "absent/frame.jpg"]])
def test_unsuitable_options_are_refused(check, options):
    assert options[0] in check(scene(1), *options, status=1).partition("Error: ")[2]
