"""Tell, for a hundredth of an embedding's cost, that a frame shows the very face that the frame before did."""

import numpy as np

from ..arrays import Floats, Pixels
from ..features.embedding import ALIGNED_SIZE, ARCFACE_LANDMARKS
from ..images.geometry import similarity, warp
from ..images.modes import to_grey

# The margin allows for rough landmarks.
_SIDE, _MARGIN, _SHADING_SIGMA = 24, 3, 2
_LANDMARKS = ARCFACE_LANDMARKS * _SIDE / ALIGNED_SIZE[0] + _MARGIN
# The correlation of different people stays under 0.75 at a webcam, and under 0.79 for 99% of pairs in one studio's
# pose and light. Two in three consecutive frames of one person reach this.
_ALIKE = 0.85


def appearance_of(pixels: Pixels, landmarks: Floats) -> Pixels:
    """A tiny aligned picture of the face."""
    return to_grey(warp(pixels, similarity(landmarks, _LANDMARKS), (_SIDE + 2 * _MARGIN,) * 2))


def look_alike(before: Pixels, now: Pixels) -> bool:
    from ..images.opencv import cv2

    def detail(appearance: Pixels) -> Floats:
        levels = appearance.astype(np.float32)
        return levels - cv2.GaussianBlur(levels, (0, 0), _SHADING_SIGMA)

    middle = detail(before)[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    return bool(cv2.matchTemplate(detail(now), middle, cv2.TM_CCOEFF_NORMED).max() >= _ALIKE)
