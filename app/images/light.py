"""Lighten dark faces for the networks, which learnt from well-exposed photos."""

from math import log

import numpy as np

from ..arrays import Pixels

_LEVELS = np.arange(256) / 255
# The mean level, out of 1, that a darker face is raised to.
_WELL_LIT = 0.4


def with_gamma(pixels: Pixels, gamma: float) -> Pixels:
    from .opencv import cv2

    return np.asarray(cv2.LUT(pixels, np.rint(255 * _LEVELS**gamma).astype(np.uint8)), np.uint8)


def lighten(pixels: Pixels) -> Pixels:
    """Judged by the middle of the picture. Black stays black, and white stays white."""
    down, across = pixels.shape[0] // 4, pixels.shape[1] // 4
    middle = pixels[down : 3 * down + 1 : 3, across : 3 * across + 1 : 3]
    level = max(int(middle.sum()) / middle.size, 1) / 255
    return pixels if level >= _WELL_LIT else with_gamma(pixels, log(_WELL_LIT) / log(level))
