"""Whole photos, altered as a poor camera or a costume would alter them, by other code than the model's views."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import cv2
import numpy as np

from kernelface.errors import KernelfaceError
from kernelface.imaging.face import Face
from kernelface.process import in_parallel

from .described import pipeline_of
from .faces import People, labelled
from .page import Run

# From BGR pixels and their subject.
Alteration = Callable[[np.ndarray, Face], np.ndarray]


def altered(run: Run, people: People, alteration: Alteration) -> People:
    """Alter each photo. A photo in which no face is found is left unchanged."""

    def alter(image: bytes) -> bytes:
        with suppress(KernelfaceError):
            if (face := pipeline_of(run).detect(image)[0]).box:
                pixels = alteration(cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_COLOR), face)
                return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()
        return image

    done = iter(list(in_parallel(partial(alter, image) for _, image in labelled(people))))
    return {name: [next(done) for _ in images] for name, images in people.items()}


def motion(pixels: np.ndarray, face: Face) -> np.ndarray:
    return cv2.blur(pixels, (round(0.13 * face.box.width), 1))


def fisheye(pixels: np.ndarray, _: Face) -> np.ndarray:
    height, width = pixels.shape[:2]
    across, down = np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in (width, height)))
    zoom = 0.5 + 0.75 * (across**2 + down**2)
    return cv2.remap(pixels, (across * zoom + 1) * width / 2, (down * zoom + 1) * height / 2, cv2.INTER_LINEAR)


def half_width(pixels: np.ndarray, _: Face) -> np.ndarray:
    return cv2.resize(pixels, None, fx=0.5, fy=1, interpolation=cv2.INTER_AREA)


def hard_hat(pixels: np.ndarray, face: Face) -> np.ndarray:
    left, top, width, height = face.box
    middle, brim = left + width // 2, round(face.landmarks[:2, 1].mean() - 0.11 * height)
    strap = [(-0.5, brim), (-0.42, top + 0.85 * height), (0, top + height), (0.42, top + 0.85 * height), (0.5, brim)]
    points = np.array([(middle + across * width, down) for across, down in strap], np.int32)
    cv2.polylines(pixels, [points], False, (20, 20, 20), max(2, width // 25))
    cv2.ellipse(pixels, (middle, brim), (round(0.68 * width), round(0.7 * width)), 0, 180, 360, (20, 200, 240), -1)
    reach = round(0.74 * width)
    return cv2.line(pixels, (middle - reach, brim), (middle + reach, brim), (10, 180, 225), max(1, width // 8))


def sunglasses(pixels: np.ndarray, face: Face) -> np.ndarray:
    first, second = face.landmarks[:2]
    between, black = second - first, (15, 15, 15)
    span, tilt = np.linalg.norm(between), np.degrees(np.arctan2(between[1], between[0]))
    for eye in (first, second):
        cv2.ellipse(pixels, _point(eye), _point(span * np.array([0.44, 0.31])), tilt, 0, 360, black, -1)
    temples = _point(first - 0.6 * between), _point(second + 0.6 * between)
    return cv2.line(pixels, *temples, black, max(1, round(span / 14)))


def face_width(width: int) -> Alteration:
    def shrink(pixels: np.ndarray, face: Face) -> np.ndarray:
        zoom = width / face.box.width
        return cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)

    return shrink


def _point(place: np.ndarray) -> tuple[int, int]:
    return round(place[0]), round(place[1])
