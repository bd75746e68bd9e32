"""Find faces with the Viola-Jones cascades that ship with OpenCV: no download, works offline.

A quick, lenient search proposes boxes. Each is settled on its landmarks and levelled, and counts as a face
only if a second cascade then sees it from many nearby windows. Clutter rarely survives that.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Floats, Pixels
from .finder import Detection
from .framing import CROP_LANDMARKS
from .geometry import Box, move, move_back, similarity, size_of, warp, zoom_of
from .landmarks import refine
from .modes import to_grey
from .pool import Pool

if TYPE_CHECKING:
    from cv2 import CascadeClassifier


class _Search(NamedTuple):
    """The image is scaled to `area` pixels and turned by `degrees`. Face sides are at that scale."""

    area: int
    degrees: tuple[int, ...] = (0,)
    smallest: int = 24
    largest: int = 0
    equalised: bool = False


# Each runs only if those before it found nobody: plain faces, dim or tilted ones, then distant ones.
_SEARCHES = (
    _Search(320 * 240),
    _Search(240 * 180, degrees=(0, -20, 20), smallest=20, equalised=True),
    _Search(640 * 480, smallest=28, largest=52),
)
# Large photos are searched at more than that area: they often hold groups.
_MIN_ZOOM = 0.22
_SCALE_STEP = 1.2
# The cascade needs its whole window, which overhangs the image when a face is at the edge.
_BORDER = 16
_MAX_PROPOSALS = 40

# The mean landmarks of ORL's files 1-5 within the cascade's box, whose side is 1.
_BOX_LANDMARKS = (CROP_LANDMARKS - (1.3, 17)) / 88.4
# OpenCV tries every position, not every other one, only for windows of twice the cascade's 20 pixels or more.
_CHECK_SIDE, _CHECK_FACE, _CHECK_WINDOWS = 76, 60, (48, 72)
_CHECK_LANDMARKS = _BOX_LANDMARKS * _CHECK_FACE + (_CHECK_SIDE - _CHECK_FACE) / 2
# A fainter face is raised to this standard deviation, in grey levels.
_CHECK_CONTRAST = 18
# A clear face gets about 70 votes, counting its mirror image's.
# A false second face could displace the true one, so it needs more.
_MIN_VOTES, _MIN_VOTES_AFTER_FIRST = 14, 24


class CascadeFinder:
    def __init__(self) -> None:
        self._proposers = Pool(lambda: _load_cascade("alt2"))
        self._checkers = Pool(lambda: _load_cascade("alt"))

    def find(self, pixels: Pixels) -> list[Detection]:
        grey = to_grey(pixels)
        with self._proposers.borrow() as proposer, self._checkers.borrow() as checker:
            for search in _SEARCHES:
                if detections := _confirm(checker, grey, list(_propose(proposer, grey, search))):
                    break
        return detections


def _load_cascade(variant: str) -> "CascadeClassifier":
    from cv2.data import haarcascades

    from .opencv import cv2

    return cv2.CascadeClassifier(f"{haarcascades}haarcascade_frontalface_{variant}.xml")


def _propose(cascade: "CascadeClassifier", grey: Pixels, search: _Search) -> Iterator[Floats]:
    """Yield the rough landmarks of whatever the cascade takes for a face, the likeliest first."""
    from .opencv import cv2

    width, height = size_of(grey)
    zoom = min(max((search.area / grey.size) ** 0.5, _MIN_ZOOM), 1)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    small = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    # The cascade skips windows of low contrast, such as a face in a dim room or against the light.
    if search.equalised:
        small = cv2.createCLAHE(clipLimit=4, tileGridSize=(4, 4)).apply(small)
    small = cv2.copyMakeBorder(small, _BORDER, _BORDER, _BORDER, _BORDER, cv2.BORDER_REPLICATE)
    for degrees in search.degrees:
        turn = cv2.getRotationMatrix2D((small.shape[1] / 2, small.shape[0] / 2), degrees, 1).astype(float)
        turned = cv2.warpAffine(small, turn, small.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
        windows = cascade.detectMultiScale(
            turned, _SCALE_STEP, 0, minSize=(search.smallest,) * 2, maxSize=(search.largest,) * 2
        )
        # Grouping drops lone windows, and a tilted face may have only one: count each twice.
        boxes, votes = cv2.groupRectangles(2 * list(windows), 1)
        for index in np.argsort(np.negative(votes), kind="stable")[:_MAX_PROPOSALS]:
            x, y, side, _ = boxes[index]
            landmarks = move_back(_BOX_LANDMARKS * side + (x, y), turn)
            yield (landmarks - _BORDER) * (width / size[0], height / size[1])


def _confirm(cascade: "CascadeClassifier", grey: Pixels, proposals: list[Floats]) -> list[Detection]:
    scored = []
    for rough in proposals:
        landmarks = refine(grey, rough)
        votes = _votes(cascade, grey, landmarks)
        scored.append((votes, Detection(_box(grey, landmarks), landmarks, min(votes / 70, 1))))
    detections: list[Detection] = []
    for votes, found in sorted(scored, key=lambda pair: -pair[0]):
        needed = _MIN_VOTES_AFTER_FIRST if detections else _MIN_VOTES
        if votes >= needed and all(found.box.overlap(other.box) < 0.5 for other in detections):
            detections.append(found)
    return detections


def _votes(cascade: "CascadeClassifier", grey: Pixels, landmarks: Floats) -> int:
    patch = warp(grey, similarity(landmarks, _CHECK_LANDMARKS), (_CHECK_SIDE, _CHECK_SIDE))
    middle = patch[_CHECK_SIDE // 4 : -_CHECK_SIDE // 4, _CHECK_SIDE // 4 : -_CHECK_SIDE // 4]
    if (contrast := float(middle.std())) < _CHECK_CONTRAST:
        stretched = (patch - middle.mean()) * _CHECK_CONTRAST / max(contrast, 2) + 128
        patch = stretched.clip(0, 255).astype(np.uint8)
    smallest, largest = _CHECK_WINDOWS
    return sum(
        len(cascade.detectMultiScale(view, 1.1, 0, minSize=(smallest,) * 2, maxSize=(largest,) * 2))
        for view in (patch, patch[:, ::-1])
    )


def _box(grey: Pixels, landmarks: Floats) -> Box:
    from_box = similarity(_BOX_LANDMARKS, landmarks)
    side = zoom_of(from_box)
    x, y = move(np.array([0.5, 0.5]), from_box) - side / 2
    return Box.within(size_of(grey), x, y, side, side)
