"""Judge a 92x112 crop by its spectrum. A face has strong coarse structure, and less at each finer scale."""

import numpy as np

from ..arrays import Floats, Pixels
from .framing import CROP_SIZE

_ORDERS = np.arange(1, 33)


def _cosines(length: int) -> Floats:
    """Rows of the DCT, scaled to give grey levels. Without order 0, ramps and stripes vanish."""
    angles = np.pi * np.outer(_ORDERS, np.arange(length) + 0.5) / length
    return (np.sqrt(2) / length * np.cos(angles)).astype(np.float32)


def _band(lowest: float, highest: float) -> Floats:
    order = np.hypot.outer(_ORDERS, _ORDERS).ravel()
    return ((lowest <= order) & (order < highest)).astype(np.float32)


_DOWN = _cosines(CROP_SIZE[1])
_ACROSS = np.ascontiguousarray(_cosines(CROP_SIZE[0]).T)
# Octaves. White noise has four times more energy in each than in the one before.
_BANDS = np.stack([_band(2, 8), _band(8, 16), _band(16, 32)])

_MIN_CONTRAST = 0.25
_MAX_NOISE = 2.5
_MIN_SHARPNESS = 0.05


def _contrasts(crop: Pixels) -> list[float]:
    """The root mean square of the coarse, middle and fine bands, in grey levels."""
    spectrum = (_DOWN @ crop.astype(np.float32) @ _ACROSS).ravel()
    return np.sqrt(_BANDS @ (spectrum * spectrum)).tolist()


def is_featureless(crop: Pixels) -> bool:
    """Whether the crop is blank, a smooth gradient or noise."""
    coarse, middle, fine = _contrasts(crop)
    return middle < _MIN_CONTRAST or fine > _MAX_NOISE * coarse


def is_blurred(crop: Pixels) -> bool:
    coarse, middle, fine = _contrasts(crop)
    return fine < _MIN_SHARPNESS * coarse
