"""A camera's frames, staged with ORL's faces before a fixed wall."""

import shutil
import subprocess
from io import BytesIO
from math import cos, sin
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from tests.support.api import enrol_people, photo
from tests.support.optional import require

SIZE = (640, 480)
_WALL = cv2.resize(
    np.random.default_rng(0).integers(60, 110, (12, 16), np.uint8), SIZE, interpolation=cv2.INTER_NEAREST
)


class Figure(NamedTuple):
    face: np.ndarray
    x: int = 320  # of its middle
    zoom: float = 2.2
    sway: float = 3  # in pixels. A picture on the wall has none


def scene(count, *figures, light=1.0):
    """So many grey frames, each with its own sensor noise."""
    frames = []
    for index in range(count):
        frame = _WALL.copy()
        for face, x, zoom, sway in figures:
            left, top = x - 46 * zoom + sway * sin(1.3 * index), 240 - 56 * zoom + sway * cos(0.9 * index)
            place = np.array([[zoom, 0, left], [0, zoom, top]])
            cv2.warpAffine(face, place, SIZE, frame, borderMode=cv2.BORDER_TRANSPARENT)
        noise = np.random.default_rng(index).standard_normal(frame.shape, np.float32) * 2
        frames.append(np.clip(frame * np.float32(light) + noise, 0, 255).astype(np.uint8))
    return frames


def jpeg(frame):
    buffer = BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def members(orl):
    """One photo each of s1 to s4. Their third pictures stand before the camera, and s34's as a stranger."""
    return {f"s{number}": [photo((orl[f"s{number}"][0], 2))] for number in range(1, 5)}


def open_club(client, orl, gallery="default"):
    """Enrols the members, turns the log on, and gives their ids."""
    ids = enrol_people(client, members(orl), gallery=gallery)
    assert client.patch(f"/galleries/{gallery}", json={"keep_checkins_days": 30}).is_success
    return ids


def send_frames(client, frames, data=None, **params):
    files = [("images", ("frame.jpg", frame if isinstance(frame, bytes) else jpeg(frame))) for frame in frames]
    return client.post("/identify/frames", files=files, data=data, params=params)


def write_video(path, frames, fps=5):
    """As H.264, with a key frame each second."""
    ffmpeg = require(shutil.which("ffmpeg"), "ffmpeg on the PATH")
    source = f"-f rawvideo -pix_fmt gray -s {SIZE[0]}x{SIZE[1]} -r {fps} -i -"
    coding = f"-c:v libx264 -preset ultrafast -pix_fmt yuv420p -g {max(round(fps), 1)}"
    command = [ffmpeg, "-loglevel", "error", *source.split(), *coding.split(), str(path)]
    subprocess.run(command, input=b"".join(frame.tobytes() for frame in frames), check=True)
    return path
