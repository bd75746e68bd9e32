"""Find faces with the Viola-Jones cascades that ship with OpenCV, which need no download.

A quick, lenient search proposes boxes. Each proposal's landmarks are refined, and it counts as a face only if a second
cascade then detects the aligned patch in many nearby windows. Few false positives survive that check.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ..arrays import Floats, Pixels
from . import cv2
from .alignment import CROP_LANDMARKS, refine_landmarks
from .face import Detection, min_face_width, rotation_search, suppress_overlaps
from .geometry import (
    Box,
    fit_similarity,
    inverse_transform_points,
    resize,
    size_of,
    transform_points,
    transform_scale,
    turn,
    warp,
)
from .pixels import to_grey


class _Search(NamedTuple):
    """One search pass. The image is scaled until its long side is `side`, and tilted by each of `degrees`.

    `smallest` and `largest` are window sizes at that scale, and 0 means no limit.
    """

    side: int
    degrees: tuple[int, ...] = (0,)
    smallest: int = 24
    largest: int = 0
    equalised: bool = False


_DIM_OR_TILTED = _Search(240, degrees=(0, -20, 20), smallest=20, equalised=True)
# At this size the padding is wide enough for a face that is larger than the image.
_CLOSE_UP = _Search(48, smallest=36)
_DISTANT = _Search(640, smallest=24, largest=52)
# The cascade's window includes the whole head, so a face of this width in pixels fills its smallest window.
_MIN_DETECTABLE_WIDTH, _MIN_SIDE = 21, 320
_SCALE_STEP = 1.2
# The cascade needs its whole window, which overhangs the image when a face is at the edge.
_BORDER = 16
_MAX_PROPOSALS = 300

# The mean landmarks of ORL's files 1-5 within the cascade's box, whose side is 1.
_BOX_LANDMARKS = (CROP_LANDMARKS - (1.3, 17)) / 88.4
# OpenCV tries every position, not every other one, only for windows of twice the cascade's 20 pixels or more.
_CHECK_SIDE, _CHECK_FACE, _CHECK_WINDOWS = 76, 60, (48, 72)
_CHECK_LANDMARKS = _BOX_LANDMARKS * _CHECK_FACE + (_CHECK_SIDE - _CHECK_FACE) / 2
# A face with less contrast is stretched to this standard deviation, in grey levels.
_CHECK_CONTRAST = 18
# A clear face gets about 70 votes, including those of its mirror image. A false second face could displace the true
# subject, so further faces need more votes than the first.
_MIN_VOTES, _MIN_VOTES_AFTER_FIRST, _FULL_VOTES = 14, 24, 70


T = TypeVar("T")


class InstancePool(Generic[T]):
    """A pool of objects that are not thread-safe. It creates another object only when all of them are in use."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._idle: list[T] = []

    @contextmanager
    def borrow(self) -> Iterator[T]:
        try:
            item = self._idle.pop()
        except IndexError:
            item = self._make()
        try:
            yield item
        finally:
            self._idle.append(item)


class CascadeDetector:
    sees_every_crop = False
    enrolment_score = 0.0

    def __init__(self) -> None:
        self._proposers = InstancePool(lambda: _load_cascade("alt2"))
        self._checkers = InstancePool(lambda: _load_cascade("alt"))

    def allows_crop(self, crop: Pixels) -> bool:
        return True

    def find(self, pixels: Pixels, reduction: float = 1) -> list[Detection]:
        grey = to_grey(pixels)
        plain = _Search(
            max(round(max(grey.shape) * _MIN_DETECTABLE_WIDTH / min_face_width(grey, reduction)), _MIN_SIDE)
        )

        def search(turns: int) -> list[Detection]:
            return self._search(grey, turns, (plain, _CLOSE_UP) if turns else (plain, _CLOSE_UP, _DIM_OR_TILTED))

        faces = rotation_search(search, _MIN_VOTES_AFTER_FIRST / _FULL_VOTES)
        return faces or self._search(grey, 0, (_DISTANT,) if plain.side < _DISTANT.side else ())

    def propose(self, pixels: Pixels, smallest: float, turns: int) -> list[Detection]:
        grey = to_grey(pixels)
        return self._search(
            grey,
            turns,
            (_Search(round(max(grey.shape) * _MIN_DETECTABLE_WIDTH / max(smallest, _MIN_DETECTABLE_WIDTH))),),
        )

    def refine(self, pixels: Pixels, proposal: Detection) -> Detection | None:
        return proposal  # the search has already verified it

    def _search(self, grey: Pixels, turns: int, searches: tuple[_Search, ...]) -> list[Detection]:
        rotated, to_rotated = turn(grey, turns)
        faces: list[Detection] = []
        with self._proposers.borrow() as proposer, self._checkers.borrow() as checker:
            for search in searches:
                proposals = (
                    inverse_transform_points(rough, to_rotated) for rough in _propose(proposer, rotated, search)
                )
                faces += _confirm(checker, grey, proposals, faces)
        return _with_enough_votes(faces)


def _load_cascade(variant: str) -> "cv2.CascadeClassifier":
    # Load from memory, because on Windows OpenCV cannot open a path that is not ASCII.
    xml = Path(cv2.data.haarcascades, f"haarcascade_frontalface_{variant}.xml").read_text("utf-8")
    storage = cv2.FileStorage(xml, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    cascade = cv2.CascadeClassifier()
    cascade.read(storage.getFirstTopLevelNode())
    return cascade


def _propose(cascade: "cv2.CascadeClassifier", grey: Pixels, search: _Search) -> Iterator[Floats]:
    """Yield the rough landmarks of each candidate face, most likely first."""
    small = resize(grey, min(search.side, max(grey.shape)))
    scale = np.divide(size_of(grey), size_of(small))
    # The cascade skips windows of low contrast, such as a face in a dim room or against the light.
    if search.equalised:
        small = np.asarray(cv2.createCLAHE(clipLimit=4, tileGridSize=(4, 4)).apply(small), np.uint8)
    small = np.pad(small, _BORDER, "edge")
    for degrees in search.degrees:
        tilt = cv2.getRotationMatrix2D((small.shape[1] / 2, small.shape[0] / 2), degrees, 1).astype(float)
        tilted = cv2.warpAffine(small, tilt, size_of(small), borderMode=cv2.BORDER_REPLICATE)
        windows = cascade.detectMultiScale(
            tilted, _SCALE_STEP, 0, minSize=(search.smallest,) * 2, maxSize=(search.largest,) * 2
        )
        # Grouping drops lone windows, and a tilted face may have only one: count each twice.
        boxes, votes = cv2.groupRectangles(2 * list(windows), 1)
        for index in np.argsort(np.negative(votes), kind="stable")[:_MAX_PROPOSALS]:
            x, y, side, _ = boxes[index]
            yield (inverse_transform_points(_BOX_LANDMARKS * side + (x, y), tilt) - _BORDER) * scale


def _confirm(
    cascade: "cv2.CascadeClassifier", grey: Pixels, proposals: Iterator[Floats], known: list[Detection]
) -> Iterator[Detection]:
    """Refine and score each proposal that does not overlap a confident detection."""
    confident = [face.box for face in known if face.score > 0.5]
    for rough in proposals:
        box = _box(grey, rough)
        if all(box.overlap(other) < 0.5 for other in confident):
            landmarks = refine_landmarks(grey, rough)
            face = Detection(_box(grey, landmarks), landmarks, min(_votes(cascade, grey, landmarks) / _FULL_VOTES, 1))
            if face.score > 0.5:
                confident.append(face.box)
            yield face


def _with_enough_votes(faces: list[Detection]) -> list[Detection]:
    """Keep the best detection of each face, if it has enough votes."""
    ranked = suppress_overlaps([face for face in faces if face.score >= _MIN_VOTES / _FULL_VOTES])
    return ranked[:1] + [face for face in ranked[1:] if face.score >= _MIN_VOTES_AFTER_FIRST / _FULL_VOTES]


def _votes(cascade: "cv2.CascadeClassifier", grey: Pixels, landmarks: Floats) -> int:
    """Count the windows in which the cascade detects the aligned face or its mirror image."""
    patch = warp(grey, fit_similarity(landmarks, _CHECK_LANDMARKS), (_CHECK_SIDE, _CHECK_SIDE))
    middle = patch[_CHECK_SIDE // 4 : -_CHECK_SIDE // 4, _CHECK_SIDE // 4 : -_CHECK_SIDE // 4]
    if (contrast := float(middle.std())) < _CHECK_CONTRAST:
        stretched = (patch - middle.mean()) * _CHECK_CONTRAST / max(contrast, 2) + 128
        patch = stretched.clip(0, 255).astype(np.uint8)
    smallest, largest = _CHECK_WINDOWS
    return sum(
        len(cascade.detectMultiScale(image, 1.1, 0, minSize=(smallest,) * 2, maxSize=(largest,) * 2))
        for image in (patch, patch[:, ::-1])
    )


def _box(grey: Pixels, landmarks: Floats) -> Box:
    from_box = fit_similarity(_BOX_LANDMARKS, landmarks)
    side = transform_scale(from_box)
    x, y = transform_points(np.array([0.5, 0.5]), from_box) - side / 2
    return Box.within(size_of(grey), x, y, side, side)
