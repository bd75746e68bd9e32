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
_TINY = 1e-6

# Streaks are sought from the brow to the chin, in waves of twelve directions. Frequencies are in cycles per pixel.
_INNER = np.s_[26:106, 6:86]
_WINDOW = np.outer(np.hanning(80), np.hanning(80)).astype(np.float32)
_DIRECTIONS = np.radians(np.arange(0, 180, 15))
# Only frequencies under a quarter are used, so two small products give them sooner than a whole Fourier transform.
_FREQUENCIES_DOWN, _FREQUENCIES_ACROSS = np.arange(-19, 20) / 80, np.arange(20) / 80
_WAVES_DOWN = np.exp(-2j * np.pi * np.outer(_FREQUENCIES_DOWN, np.arange(80))).astype(np.complex64)
_WAVES_ACROSS = np.exp(-2j * np.pi * np.outer(np.arange(80), _FREQUENCIES_ACROSS)).astype(np.complex64)


def _wedges(lowest: float, highest: float) -> Floats:
    """For each direction, weights that average a band's power in it. They rise as a picture's power falls."""
    waves = (_FREQUENCIES_ACROSS + 1j * _FREQUENCIES_DOWN[:, None]).ravel()
    band = ((lowest <= abs(waves)) & (abs(waves) < highest)) * abs(waves) ** 2
    weights = band * np.cos(np.angle(waves) - _DIRECTIONS[:, None]) ** 12
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


_COARSE_WEDGES, _FINE_WEDGES = _wedges(0.03, 0.09), _wedges(0.11, 0.25)
# Brows, eyes and mouth lie level, so a sharp face has half as much detail again from top to bottom as across.
_USUAL_BESIDE_ACROSS = 1.5 ** -np.cos(2 * _DIRECTIONS)
_AT_RIGHT_ANGLES = np.roll(np.arange(len(_DIRECTIONS)), len(_DIRECTIONS) // 2)
# Streaks reach this at about 6 pixels. `python -m benchmarks --only refusals` counts the warnings.
_STREAK_RATIO = 0.042


def _contrasts(crop: Pixels) -> list[float]:
    """The root mean square of the coarse, middle and fine bands, in grey levels."""
    spectrum = (_DOWN @ crop.astype(np.float32) @ _ACROSS).ravel()
    return np.sqrt(_BANDS @ (spectrum * spectrum)).tolist()


def is_featureless(crop: Pixels) -> bool:
    """Whether the crop is blank, a smooth gradient or noise."""
    coarse, middle, fine = _contrasts(crop)
    return middle < _MIN_CONTRAST or fine > _NOISE_RATIO * coarse or middle < _GRADIENT_RATIO * coarse


def is_blurred(crop: Pixels) -> bool:
    return _detail(crop) < 1


def is_streaked(crop: Pixels) -> bool:
    """Whether it is blurred in one direction, which leaves enough detail in the others to pass `is_blurred`."""
    return _least_directional_detail(crop) < 1


def sharpness(crop: Pixels) -> float:
    """From 0 to 1. Under a half, the crop is blurred or streaked."""
    return min(max(min(_detail(crop), _least_directional_detail(crop)) - 0.5, 0.0), 1.0)


def _detail(crop: Pixels) -> float:
    """Fine detail, as a multiple of the least that is enrolled."""
    _, middle, fine = _contrasts(crop)
    return fine / (_BLUR_RATIO * middle + _TINY)


def _least_directional_detail(crop: Pixels) -> float:
    """Along a streak, fine detail is weak both beside the coarse there and beside the fine at right angles.

    Neither would do alone: a soft picture has the first, and a hard shadow or a profile the second.
    """
    inner = np.sqrt(crop[_INNER], dtype=np.float32)  # the root keeps a highlight from outweighing the face
    windowed = (inner - np.vdot(inner, _WINDOW) / _WINDOW.sum()) * _WINDOW
    power = abs(_WAVES_DOWN @ (windowed @ _WAVES_ACROSS)).ravel() ** 2
    fine, coarse = np.sqrt(_FINE_WEDGES @ power) + _TINY, np.sqrt(_COARSE_WEDGES @ power) + _TINY
    beside_across = fine / fine[_AT_RIGHT_ANGLES] / _USUAL_BESIDE_ACROSS
    return float((fine / coarse * np.sqrt(beside_across)).min()) / _STREAK_RATIO
