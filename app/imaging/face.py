"""Find the faces or the ear in an upload, and judge their quality."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from .alignment import CROP_COVER, CROP_SIZE, crop_window, fit_crop, frame_face, refine_landmarks
from .codec import Decodable, decode
from .detection import Detection, Detector, prominence
from .geometry import Box, quarter_turns, size_of
from .pixels import Picture

_ORDERS = np.arange(1, 33)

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
# Brows, eyes and mouth lie level, so a sharp face has half as much detail again from top to bottom as across.
_USUAL_BESIDE_ACROSS = 1.5 ** -np.cos(2 * _DIRECTIONS)
_AT_RIGHT_ANGLES = np.roll(np.arange(len(_DIRECTIONS)), len(_DIRECTIONS) // 2)
# Streaks reach this at about 6 pixels. `python -m benchmarks --only refusals` counts the warnings.
_STREAK_RATIO = 0.042

MAX_FACES = 100  # of one picture, that are answered

# Why the photo check cannot judge a frame.
Unjudged = Literal["grey", "too_dark", "too_small", "no_surroundings", "networks_missing"]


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


def _wedges(lowest: float, highest: float) -> Floats:
    """For each direction, weights that average a band's power in it. They rise as a picture's power falls."""
    waves = (_FREQUENCIES_ACROSS + 1j * _FREQUENCIES_DOWN[:, None]).ravel()
    band = ((lowest <= abs(waves)) & (abs(waves) < highest)) * abs(waves) ** 2
    weights = band * np.cos(np.angle(waves) - _DIRECTIONS[:, None]) ** 12
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


_COARSE_WEDGES, _FINE_WEDGES = _wedges(0.03, 0.09), _wedges(0.11, 0.25)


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


class Ear(NamedTuple):
    crop: Pixels  # (112, 92) grey

    @property
    def featureless(self) -> bool:
        return is_featureless(self.crop)


def read_ear(data: Decodable) -> Ear:
    image = Image.fromarray(decode(data).pixels).convert("L")
    return Ear(np.asarray(image.resize(CROP_SIZE, Image.Resampling.LANCZOS)))


@dataclass(frozen=True, eq=False)
class Face:
    """One face. `box` places it in the upload as the user sees that, and is None for a crop.

    `score` is the detector's, and None if none saw the face. `source` is the picture, as pixels or still encoded,
    and None when the crop says everything. `landmarks` lie in the source, and are None unless the face was just
    detected. For a restored face the source is the stored region, and `box` lies in that.
    A template's faces have no pixels.
    """

    given_crop: Pixels | None
    box: Box | None = None
    score: float | None = None
    source: Pixels | bytes | None = None
    landmarks: Floats | None = None
    quality: float | None = None  # from 0 to 1: how well the picture shows the face, once a network has seen it
    reduction: float = 1.0  # the upload was this many times as wide as the source is
    photo_scores: tuple[float | Unjudged, ...] = ()  # one for each frame that the photo check has seen

    @cached_property
    def crop(self) -> Pixels:
        """Grey, (112, 92) and upright."""
        if self.given_crop is not None:
            return self.given_crop
        assert self.landmarks is not None
        return frame_face(self.surroundings, refine_landmarks(self.surroundings, self.landmarks))

    @cached_property
    def featureless(self) -> bool:
        """Blank or noise, which a detected face is not. Its crop, which may never be needed, is then left uncut."""
        return self.score is None and is_featureless(self.crop)

    @property
    def sharpness(self) -> float:
        """From 0 to 1. The detector's own framing does for this, so the crop may stay uncut."""
        if self.given_crop is None and self.landmarks is not None:
            return sharpness(frame_face(self.surroundings, self.landmarks))
        return sharpness(self.crop)

    @cached_property
    def surroundings(self) -> Pixels:
        """The best pixels there are of this face, grey or RGB."""
        if isinstance(self.source, bytes):
            return decode(self.source).pixels
        return self.crop if self.source is None else self.source


def find_faces(data: Decodable, detector: Detector, *, cropped: bool) -> list[Face]:
    """The faces of a probe, the subject first. There is at least one."""
    picture = decode(data)
    pixels = picture.pixels
    found = [] if has_crop_size(picture) else detect(picture, detector)  # a search would take ten times the answer
    if is_crop(picture, found, declared=cropped):
        crop = fit_crop(pixels)
        score, landmarks = (found[0].score, found[0].landmarks) if found else (None, None)
        return [Face(crop, None, score, None if crop is pixels else pixels, landmarks)]
    if not found:
        raise no_face_error(picture)
    reduction = _reduction(picture)
    return [
        Face(None, box_in_upload(face, picture), face.score, pixels, face.landmarks, reduction=reduction)
        for face in found
    ]


def detect(picture: Picture, detector: Detector) -> list[Detection]:
    """The subject first, and the others by their prominence."""
    found = detector.find(picture.pixels, _reduction(picture))
    return sorted(found, key=lambda face: -prominence(face.box, size_of(picture.pixels)))


def is_crop(picture: Picture, found: Sequence[Detection], *, declared: bool) -> bool:
    """A picture's size, or its sender, may say that it is a crop. That stands unless the face in it says otherwise."""
    if not (declared or has_crop_size(picture)):
        return False
    if not found:
        return True
    window = crop_window(picture.pixels)
    fills_it = has_crop_size(picture) or found[0].box.shared_area(window) >= CROP_COVER * window.area
    return fills_it and quarter_turns(found[0].landmarks) == 0


def has_crop_size(picture: Picture) -> bool:
    return (picture.width, picture.height) == CROP_SIZE


def box_in_upload(face: Detection, picture: Picture) -> Box:
    return face.box.rescaled(size_of(picture.pixels), (picture.width, picture.height))


def no_face_error(picture: Picture) -> KernelfaceError:
    return KernelfaceError(
        Code.NO_FACE,
        f"No face was found in this {picture.width}x{picture.height} image. Send a photo of someone facing the "
        "camera, with the whole head in view.",
    )


def _reduction(picture: Picture) -> float:
    return max(picture.width, picture.height) / max(size_of(picture.pixels))
