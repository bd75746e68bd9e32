"""Find faces and their five landmarks with YuNet (Wu, Peng and Yu), through OpenCV."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from .finder import Detection
from .framing import CROP_LANDMARKS
from .geometry import Box, move_back, similarity, size_of, warp
from .pool import Pool

if TYPE_CHECKING:
    from cv2 import FaceDetectorYN

# The cost follows the area, so the larger search runs only when the smaller finds nobody.
_SEARCH_SIDES = (320, 640)
_MIN_SCORE = 0.8
_MIN_SCORE_WHEN_EXPECTED = 0.5

# These two are in shares of the patch's side. A face more than an eye distance off is a neighbour.
_PATCH_LANDMARKS = (CROP_LANDMARKS - (45.5, 60)) / 116 + 0.5
_MAX_DRIFT = 0.28
_MIRRORED_ORDER = [1, 0, 2, 4, 3]


class YuNetFinder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._detectors = Pool(self._load)

    def find(self, pixels: Pixels) -> list[Detection]:
        for side in _SEARCH_SIDES:
            zoom = min(side / max(size_of(pixels)), 1)
            if (detections := self._search(pixels, zoom, _MIN_SCORE)) or zoom == 1:
                break
        return detections

    def relocate(self, pixels: Pixels, rough: Floats) -> Floats | None:
        """The landmarks of the face expected at about `rough`, or None if there is none.

        YuNet underestimates tilt, so it is shown the face levelled and padded. Its errors change with size
        and with mirroring, so two unlike views are averaged.
        """
        views = self._look(pixels, rough, 128, mirrored=False), self._look(pixels, rough, 192, mirrored=True)
        seen = [view for view in views if view is not None]
        return np.mean(seen, axis=0) if seen else None

    def _look(self, pixels: Pixels, rough: Floats, side: int, *, mirrored: bool) -> Floats | None:
        expected = _PATCH_LANDMARKS * side
        to_patch = similarity(rough, expected)
        patch = warp(pixels, to_patch, (side, side))
        detections = self._search(patch[:, ::-1] if mirrored else patch, 1, _MIN_SCORE_WHEN_EXPECTED)
        found = [face.landmarks for face in detections]
        if mirrored:
            found = [np.column_stack([side - 1 - face[:, 0], face[:, 1]])[_MIRRORED_ORDER] for face in found]
        drifts = [np.linalg.norm(face - expected, axis=1).mean() / side for face in found]
        if min(drifts, default=np.inf) > _MAX_DRIFT:
            return None
        return move_back(found[np.argmin(drifts)], to_patch)

    def _search(self, pixels: Pixels, zoom: float, min_score: float) -> list[Detection]:
        from .opencv import cv2

        width, height = size_of(pixels)
        size = max(round(width * zoom), 1), max(round(height * zoom), 1)
        small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        small = cv2.cvtColor(small, cv2.COLOR_GRAY2BGR if pixels.ndim == 2 else cv2.COLOR_RGB2BGR)
        with self._detectors.borrow() as detector:
            detector.setInputSize(size)
            detector.setScoreThreshold(min_score)
            _, rows = detector.detect(small)
        if rows is None:
            return []
        found = np.asarray(rows[:, :14], float).reshape(-1, 7, 2) * (width / size[0], height / size[1])
        return [
            Detection(Box.within((width, height), *face[:2].ravel()), face[2:], float(score))
            for face, score in zip(found, rows[:, 14], strict=True)
        ]

    def _load(self) -> "FaceDetectorYN":
        from .opencv import cv2

        try:
            detector = cv2.FaceDetectorYN.create(str(self._path), "", (32, 32))
            detector.detect(np.zeros((32, 32, 3), np.uint8))
        except cv2.error as error:
            raise KernelfaceError(
                Code.WEIGHTS_INVALID,
                f"{self._path} cannot be read as the YuNet face detector. "
                "Replace it, or run `kernelface weights pull`.",
            ) from error
        return detector
