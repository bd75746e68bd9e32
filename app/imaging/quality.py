"""Measure whether an aligned face crop is blank, out of focus or blurred by motion."""

import numpy as np

from ..arrays import Floats, Pixels
from .alignment import CROP_SIZE

# Blur and noise are measured in three bands of the cosine transform (DCT), whose orders are these.
_ORDERS = np.arange(1, 33)
_MIN_CONTRAST = 0.25  # grey levels
# The ratio of fine to coarse contrast is near 0.5 for faces, and 4 for white noise.
_NOISE_RATIO = 1.6
# The ratio of middle to coarse contrast is near 0.65 for faces, and far lower for a clipped or radial gradient.
_GRADIENT_RATIO = 0.18
# The ratio of fine to middle contrast is near 0.75 for sharp faces. A Gaussian blur of 2.5 pixels reduces it to this.
_BLUR_RATIO = 0.33
_EPSILON = 1e-6

# Motion blur is measured from the brow to the chin, in twelve directions. Frequencies are in cycles per pixel.
_INNER = np.s_[26:106, 6:86]
_WINDOW = np.outer(np.hanning(80), np.hanning(80)).astype(np.float32)
_DIRECTIONS = np.radians(np.arange(0, 180, 15))
# Only frequencies below 0.25 are used, so two small matrix products are faster than a full Fourier transform.
_FREQUENCIES_DOWN, _FREQUENCIES_ACROSS = np.arange(-19, 20) / 80, np.arange(20) / 80
_FOURIER_DOWN = np.exp(-2j * np.pi * np.outer(_FREQUENCIES_DOWN, np.arange(80))).astype(np.complex64)
_FOURIER_ACROSS = np.exp(-2j * np.pi * np.outer(np.arange(80), _FREQUENCIES_ACROSS)).astype(np.complex64)
# Brows, eyes and mouth are horizontal, so a sharp face has 1.5 times as much vertical as horizontal detail.
_EXPECTED_ANISOTROPY = 1.5 ** -np.cos(2 * _DIRECTIONS)
_AT_RIGHT_ANGLES = np.roll(np.arange(len(_DIRECTIONS)), len(_DIRECTIONS) // 2)
# Motion blur of about 6 pixels reaches this ratio. `python -m benchmarks --only refusals` counts the warnings.
_STREAK_RATIO = 0.042


def _cosines(length: int) -> Floats:
    """Return rows of the DCT, scaled to give grey levels. Order 0 is left out, which removes ramps and stripes."""
    angles = np.pi * np.outer(_ORDERS, np.arange(length) + 0.5) / length
    return (np.sqrt(2) / length * np.cos(angles)).astype(np.float32)


def _band(lowest: float, highest: float) -> Floats:
    order = np.hypot.outer(_ORDERS, _ORDERS).ravel()
    return ((lowest <= order) & (order < highest)).astype(np.float32)


_DCT_DOWN = _cosines(CROP_SIZE[1])
_DCT_ACROSS = np.ascontiguousarray(_cosines(CROP_SIZE[0]).T)
_BANDS = np.stack([_band(2, 8), _band(8, 16), _band(16, 32)])


def _wedges(lowest: float, highest: float) -> Floats:
    """Return weights that average a band's power in each direction, offsetting its natural fall with frequency."""
    waves = (_FREQUENCIES_ACROSS + 1j * _FREQUENCIES_DOWN[:, None]).ravel()
    band = ((lowest <= abs(waves)) & (abs(waves) < highest)) * abs(waves) ** 2
    weights = band * np.cos(np.angle(waves) - _DIRECTIONS[:, None]) ** 12
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


_COARSE_WEDGES, _FINE_WEDGES = _wedges(0.03, 0.09), _wedges(0.11, 0.25)


def _contrasts(crop: Pixels) -> list[float]:
    """Return the root mean square of the coarse, middle and fine frequency bands, in grey levels."""
    spectrum = (_DCT_DOWN @ crop.astype(np.float32) @ _DCT_ACROSS).ravel()
    return np.sqrt(_BANDS @ (spectrum * spectrum)).tolist()


def is_featureless(crop: Pixels) -> bool:
    """Return whether the crop is blank, a smooth gradient or noise."""
    coarse, middle, fine = _contrasts(crop)
    return middle < _MIN_CONTRAST or fine > _NOISE_RATIO * coarse or middle < _GRADIENT_RATIO * coarse


def is_blurred(crop: Pixels) -> bool:
    return _detail(crop) < 1


def has_motion_blur(crop: Pixels) -> bool:
    """Return whether the crop has motion blur, which leaves enough detail in other directions to pass `is_blurred`."""
    return _min_directional_detail(crop) < 1


def sharpness(crop: Pixels) -> float:
    """Rate a crop from 0 to 1. Below 0.5, it is out of focus or has motion blur."""
    return min(max(min(_detail(crop), _min_directional_detail(crop)) - 0.5, 0.0), 1.0)


def _detail(crop: Pixels) -> float:
    """Return the crop's fine detail, as a multiple of the minimum for enrolment."""
    _, middle, fine = _contrasts(crop)
    return fine / (_BLUR_RATIO * middle + _EPSILON)


def _min_directional_detail(crop: Pixels) -> float:
    """Return the fine detail in the crop's weakest direction, as a multiple of the limit for motion blur.

    Along the motion, fine detail is weak relative both to coarse detail in that direction and to fine detail at right
    angles. Both ratios are needed: a soft image has only the first, and a hard shadow or a profile only the second.
    """
    inner = np.sqrt(crop[_INNER], dtype=np.float32)  # the root keeps a highlight from outweighing the face
    windowed = (inner - np.vdot(inner, _WINDOW) / _WINDOW.sum()) * _WINDOW
    power = abs(_FOURIER_DOWN @ (windowed @ _FOURIER_ACROSS)).ravel() ** 2
    fine, coarse = np.sqrt(_FINE_WEDGES @ power) + _EPSILON, np.sqrt(_COARSE_WEDGES @ power) + _EPSILON
    anisotropy = fine / fine[_AT_RIGHT_ANGLES] / _EXPECTED_ANISOTROPY
    return float((fine / coarse * np.sqrt(anisotropy)).min()) / _STREAK_RATIO
