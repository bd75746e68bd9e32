"""Judge a 92x112 crop by its spectrum. A face has strong coarse structure, and less at each finer scale."""

import numpy as np

from ..arrays import Floats, Pixels
from .alignment.framing import CROP_SIZE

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
_BANDS = np.stack([_band(2, 8), _band(8, 16), _band(16, 32)])

_MIN_CONTRAST = 0.25
# Fine over coarse is near 0.5 for faces, and 4 for white noise.
_NOISE_RATIO = 1.6
# Middle over coarse is near 0.65 for faces, and far lower for a clipped or round gradient.
_GRADIENT_RATIO = 0.18
# Fine over middle is near 0.75 for sharp faces. Gaussian blur reaches this at about 2.5 pixels.
_BLUR_RATIO = 0.33


def _contrasts(crop: Pixels) -> list[float]:
    """The root mean square of the coarse, middle and fine bands, in grey levels."""
    spectrum = (_DOWN @ crop.astype(np.float32) @ _ACROSS).ravel()
    return np.sqrt(_BANDS @ (spectrum * spectrum)).tolist()


def is_featureless(crop: Pixels) -> bool:
    """Whether the crop is blank, a smooth gradient or noise."""
    coarse, middle, fine = _contrasts(crop)
    return middle < _MIN_CONTRAST or fine > _NOISE_RATIO * coarse or middle < _GRADIENT_RATIO * coarse


def is_blurred(crop: Pixels) -> bool:
    _, middle, fine = _contrasts(crop)
    return fine < _BLUR_RATIO * middle
