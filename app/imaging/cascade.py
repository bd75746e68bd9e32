"""Find faces with the Viola-Jones cascades that ship with OpenCV, which need no download.

A quick, lenient search proposes boxes. Each proposal's landmarks are refined, and it counts as a face only if a second
cascade then detects the aligned patch in many nearby windows. Few false positives survive that check.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..arrays import Floats, Pixels
from . import cv2, geometry
from .alignment import CROP_LANDMARKS, refine_landmarks
from .face import Detection, min_face_width, rotation_search, suppress_overlaps
from .geometry import Box, fit_similarity, inverse_transform_points, size_of
from .pixels import to_grey

# The cascade's window includes the whole head, so a face of this width in pixels fills its smallest window.
_MIN_DETECTABLE_WIDTH = 21
# The long side of the searched image, in pixels: at least, when looking for distant faces, and for dim or tilted faces.
_MIN_SIDE, _DISTANT_SIDE, _DIM_SIDE = 320, 640, 240
_CLOSE_UP_SIDE = 48  # at this size the border is wide enough for a face that is larger than the image
_BORDER = 16  # the cascade needs its whole window, which overhangs the image when a face is at the edge
_SCALE_STEP = 1.2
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

# A classifier is not thread-safe and is slow to load, so each search borrows an idle one of its kind.
_idle_classifiers: dict[str, list["cv2.CascadeClassifier"]] = {"alt": [], "alt2": []}


class CascadeDetector:
    sees_every_crop = False
    enrolment_score = 0.0

    def allows_crop(self, crop: Pixels) -> bool:
        return True

    def find(self, pixels: Pixels, reduction: float = 1) -> list[Detection]:
        grey = to_grey(pixels)
        side = max(round(max(grey.shape) * _MIN_DETECTABLE_WIDTH / min_face_width(grey, reduction)), _MIN_SIDE)

        def search(turns: int) -> list[Detection]:
            rotated, to_rotated = geometry.turn(grey, turns)
            proposals = _propose(rotated, side) + _propose(rotated, _CLOSE_UP_SIDE, windows=(36, 0))
            if not turns:
                proposals += _propose(grey, _DIM_SIDE, windows=(20, 0), tilts=(0, -20, 20), equalise=True)
            return _confirm(grey, [inverse_transform_points(rough, to_rotated) for rough in proposals])

        faces = rotation_search(search, _MIN_VOTES_AFTER_FIRST / _FULL_VOTES)
        if not faces and side < _DISTANT_SIDE:
            return _confirm(grey, _propose(grey, _DISTANT_SIDE, windows=(24, 52)))
        return faces

    def propose(self, pixels: Pixels, smallest: float, turns: int) -> list[Detection]:
        grey = to_grey(pixels)
        rotated, to_rotated = geometry.turn(grey, turns)
        side = round(max(grey.shape) * _MIN_DETECTABLE_WIDTH / max(smallest, _MIN_DETECTABLE_WIDTH))
        return _confirm(grey, [inverse_transform_points(rough, to_rotated) for rough in _propose(rotated, side)])

    def refine(self, pixels: Pixels, proposal: Detection) -> Detection | None:
        return proposal  # `propose` has already confirmed it


def _propose(
    grey: Pixels, side: int, windows: tuple[int, int] = (24, 0), tilts: Sequence[int] = (0,), equalise: bool = False
) -> list[Floats]:
    """Reduce the image to `side`, tilt it by each angle in degrees, and return rough landmarks, most likely first."""
    small = geometry.resize(grey, min(side, max(grey.shape)))
    scale = np.divide(size_of(grey), size_of(small))
    if equalise:  # the cascade skips windows of low contrast, such as a face in a dim room or against the light
        small = np.asarray(cv2.createCLAHE(clipLimit=4, tileGridSize=(4, 4)).apply(small), np.uint8)
    small = np.pad(small, _BORDER, "edge")
    proposals = []
    for degrees in tilts:
        tilt = cv2.getRotationMatrix2D((small.shape[1] / 2, small.shape[0] / 2), degrees, 1).astype(float)
        tilted = cv2.warpAffine(small, tilt, size_of(small), borderMode=cv2.BORDER_REPLICATE)
        # Grouping drops lone windows, and a tilted face may have only one: count each twice.
        boxes, votes = cv2.groupRectangles(2 * _scan("alt2", tilted, _SCALE_STEP, *windows), 1)
        for index in np.argsort(np.negative(votes), kind="stable")[:_MAX_PROPOSALS]:
            x, y, width, _ = boxes[index]
            proposals.append((inverse_transform_points(_BOX_LANDMARKS * width + (x, y), tilt) - _BORDER) * scale)
    return proposals


def _confirm(grey: Pixels, proposals: list[Floats]) -> list[Detection]:
    """Refine and score the proposals, and return the best detection of each face that has enough votes."""
    faces: list[Detection] = []
    for rough in proposals:
        box = _box(grey, rough)
        if any(face.score > 0.5 and box.overlap(face.box) >= 0.5 for face in faces):
            continue  # this face has already been found with confidence
        landmarks = refine_landmarks(grey, rough)
        if (votes := _votes(grey, landmarks)) >= _MIN_VOTES:
            faces.append(Detection(_box(grey, landmarks), landmarks, min(votes / _FULL_VOTES, 1)))
    ranked = suppress_overlaps(faces)
    return ranked[:1] + [face for face in ranked[1:] if face.score >= _MIN_VOTES_AFTER_FIRST / _FULL_VOTES]


def _votes(grey: Pixels, landmarks: Floats) -> int:
    """Count the windows in which the cascade detects the aligned face or its mirror image."""
    patch = geometry.warp(grey, fit_similarity(landmarks, _CHECK_LANDMARKS), (_CHECK_SIDE, _CHECK_SIDE))
    middle = patch[_CHECK_SIDE // 4 : -_CHECK_SIDE // 4, _CHECK_SIDE // 4 : -_CHECK_SIDE // 4]
    if (contrast := float(middle.std())) < _CHECK_CONTRAST:
        stretched = (patch - middle.mean()) * _CHECK_CONTRAST / max(contrast, 2) + 128
        patch = stretched.clip(0, 255).astype(np.uint8)
    return sum(len(_scan("alt", image, 1.1, *_CHECK_WINDOWS)) for image in (patch, patch[:, ::-1]))


def _box(grey: Pixels, landmarks: Floats) -> Box:
    from_box = fit_similarity(_BOX_LANDMARKS, landmarks)
    side = geometry.transform_scale(from_box)
    x, y = geometry.transform_points(np.array([0.5, 0.5]), from_box) - side / 2
    return Box.within(size_of(grey), x, y, side, side)


def _scan(kind: str, grey: "cv2.typing.MatLike", step: float, smallest: int, largest: int) -> list["cv2.typing.Rect"]:
    """Return every window that a cascade accepts. Their sides grow by `step`, and a `largest` of 0 is no limit."""
    try:
        classifier = _idle_classifiers[kind].pop()
    except IndexError:
        # Load from memory, because on Windows OpenCV cannot open a path that is not ASCII.
        xml = Path(cv2.data.haarcascades, f"haarcascade_frontalface_{kind}.xml").read_text("utf-8")
        storage = cv2.FileStorage(xml, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        classifier = cv2.CascadeClassifier()
        classifier.read(storage.getFirstTopLevelNode())
    windows = classifier.detectMultiScale(grey, step, 0, minSize=(smallest, smallest), maxSize=(largest, largest))
    _idle_classifiers[kind].append(classifier)
    return list(windows)
