"""Camera footage: the webcam set's clips, an empty room, and recordings made of them."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from kernelface.imaging.yunet import YuNetDetector
from kernelface.networks.weights import YUNET
from tests.support.scenes import Figure, jpeg, scene

from . import faces
from .faces import People
from .page import Run

Clip = tuple[str, list[bytes]]  # a person, and frames at about five a second


def enrolled(run: Run) -> People:
    return {name: [frames[0]] for name, frames in _staged(run, 0)} if run.tiny else faces.folder(run, "webcam/enrol")


def clips(run: Run, session: str) -> list[Clip]:
    if run.tiny or run.data is None:
        return _staged(run, 2)
    folders = sorted((run.data / "faces" / "webcam" / session).glob("*/*"))
    return [(folder.parent.name, [path.read_bytes() for path in sorted(folder.iterdir())]) for folder in folders]


def empty_rooms(run: Run, frames: Iterable[bytes]) -> list[np.ndarray]:
    """The frames in BGR, with each face covered by a corner of the room. Shoulders, backs and clutter stay."""
    if run.tiny or run.weights is None:
        return [cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR) for frame in scene(2)]
    detector, rooms = YuNetDetector(run.weights / YUNET.filename), []
    for room in map(pixels_of, frames):
        corner = room[:200, -150:].copy()
        for (x, y, width, height), _, _ in detector.find(room[..., ::-1]):
            margin = width // 3
            head = room[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin]
            head[:] = cv2.resize(corner, head.shape[1::-1])
        rooms += [] if detector.find(room[..., ::-1]) else [room]
    return rooms


def pixels_of(frame: bytes) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(frame, np.uint8), cv2.IMREAD_COLOR)


def record(path: Path, frames: list[np.ndarray], *, fps: int = 5, size: str = "640:480") -> Path:
    """H.264 as a camera codes it, with fresh sensor noise in each frame. `frames` come at five a second."""
    filters = f"scale={size}:force_original_aspect_ratio=increase,crop={size},fps={fps},noise=alls=4:allf=t"
    source = "-f rawvideo -pix_fmt bgr24 -s 640x480 -r 5 -i -"
    coding = f"-c:v libx264 -preset veryfast -tune zerolatency -pix_fmt yuv420p -g {2 * fps} -maxrate 4M -bufsize 4M"
    _ffmpeg(*source.split(), "-vf", filters, *coding.split(), path, data=b"".join(map(np.ndarray.tobytes, frames)))
    return path


def looped(video: Path, times: int) -> Path:
    longer = video.with_stem(f"{video.stem}-{times}")
    _ffmpeg("-stream_loop", times - 1, "-i", video, "-c", "copy", longer)
    return longer


def _ffmpeg(*arguments: object, data: bytes = b"") -> None:
    subprocess.run(["ffmpeg", "-loglevel", "error", *map(str, arguments)], input=data, check=True)


def _staged(run: Run, picture: int) -> list[Clip]:
    """Make substitute footage for a tiny run."""
    people = list(faces.orl(run).items())[:3]
    grey = {name: cv2.cvtColor(pixels_of(images[picture]), cv2.COLOR_BGR2GRAY) for name, images in people}
    return [(name, [jpeg(frame) for frame in scene(3, Figure(face))]) for name, face in grey.items()]
