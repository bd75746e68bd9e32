"""Align a face, embed it with an ONNX network, and make the altered views that a model trains on."""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator

from ..arrays import Floats, Mask, Pixels
from ..imaging import cv2
from ..imaging.alignment import CROP_LANDMARKS
from ..imaging.face import Face
from ..imaging.geometry import Box, fit_similarity, size_of, warp
from ..imaging.pixels import lighten
from ..imaging.yunet import YuNetDetector
from ..networks.onnx import Network, report_load_errors
from .priors import NetworkInput

ALIGNED_SIZE = (112, 112)
ARCFACE_LANDMARKS = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
_DEFAULT_INPUT = NetworkInput()

VERSION = 1  # raise this with any change to the mirror image or the altered views, whose embeddings are stored

# Altered views are drawn on the aligned face, in its pixels. The eyes lie 18 to either side of (56, 52).
_SIDE = 112
_DOWN, _FROM_LEFT = np.mgrid[:_SIDE, :_SIDE].astype(np.float32)
_ACROSS = _FROM_LEFT - _SIDE / 2  # from the nose
_TEMPLES = (abs(_DOWN - 50) < 1.5) & (abs(_ACROSS) < 42)  # the arms and bridge of a pair of glasses


class Embedder:
    """A thread-safe embedding network. It runs once on loading, so that a bad file fails early."""

    def __init__(self, path: Path, detector: YuNetDetector, wants: NetworkInput = _DEFAULT_INPUT) -> None:
        self.detector, self.wants = detector, wants
        advice = "A network of your own needs `kernelface weights calibrate`, which finds the input that it takes."
        with report_load_errors(path, f"an ONNX embedding of {wants.size[0]}x{wants.size[1]} faces", advice):
            self._network = Network(path)
            output = self._run(np.full(ALIGNED_SIZE, 128, np.uint8))
            if max(output.shape) != output.size or output.size < 2 or not np.isfinite(output).all():
                raise ValueError("the output is not one vector")
        self.dimension = output.size

    def align(self, face: Face) -> Pixels:
        """Warp a face onto the ArcFace landmarks. The result is grey or RGB, and always has `ALIGNED_SIZE`."""
        pixels, landmarks = face.surroundings, face.landmarks
        if landmarks is None:
            landmarks = self.detector.locate(pixels, face.box or Box(0, 0, *size_of(pixels)))
        if landmarks is None:
            pixels, landmarks = face.crop, CROP_LANDMARKS
        return warp(pixels, fit_similarity(landmarks, ARCFACE_LANDMARKS), ALIGNED_SIZE, for_network=True)

    def embed(self, faces: Sequence[Pixels]) -> Floats:
        """Return (n_faces, dimension) float32 embeddings. They are not normalised, since the norm reflects quality."""
        rows = np.empty((len(faces), self.dimension), np.float32)
        for row, face in zip(rows, faces, strict=True):
            row[:] = self._run(lighten(face)).ravel()
        return rows

    def _run(self, aligned: Pixels) -> Floats:
        """Convert an aligned face to the size, layout and range that the network takes, and embed it."""
        wants = self.wants
        if wants.size != ALIGNED_SIZE:  # a narrower input loses the sides, as the older 96x112 template does
            zoom = max(wants.size) / ALIGNED_SIZE[0]
            across, down = (np.array(wants.size) - max(wants.size) + zoom - 1) / 2
            aligned = warp(aligned, np.array([[zoom, 0, across], [0, zoom, down]]), wants.size)
        planes = np.empty((3, *aligned.shape[:2]), np.float32)
        channel_step = 1 if wants.channels == "RGB" else -1
        planes[:] = aligned if aligned.ndim == 2 else aligned.transpose(2, 0, 1)[::channel_step]
        planes -= np.array(wants.mean, np.float32)[:, None, None]
        planes /= np.array(wants.deviation, np.float32)[:, None, None]
        tensor = planes.transpose(1, 2, 0) if wants.channels_last else planes
        return self._network.run(np.ascontiguousarray(tensor)[None])


def mirrored(face: Pixels) -> Pixels:
    return np.ascontiguousarray(face[:, ::-1])


def altered_views(face: Pixels) -> list[Pixels]:
    """Augment an aligned face, with one view for each entry of `FAMILY_OF_VIEW`. About half are also mirrored.

    The views teach a model what can change in a picture of the same person. It learns only the changes that it sees,
    so each view draws its strength at random from a realistic range. The face seeds the draws, so a refit repeats them.
    """
    random = np.random.default_rng(zlib.crc32(face.tobytes()))
    colour = face if face.ndim == 3 else np.dstack([face] * 3)
    changes = (change for family in _FAMILIES for change in family)
    return [change(mirrored(colour) if random.random() < 0.5 else colour, random) for change in changes]


def _motion_blurred(face: Pixels, length: float, angle: float) -> Pixels:
    path, steps = np.zeros((21, 21), np.float32), np.linspace(-length / 2, length / 2, 40)
    np.add.at(path, tuple(np.rint(10 + steps * towards(angle)).astype(int) for towards in (np.sin, np.cos)), 1 / 40)
    return np.asarray(cv2.filter2D(face, -1, path), np.uint8)


def _walking_past(face: Pixels, random: Generator) -> Pixels:
    return _motion_blurred(face, random.uniform(9, 18), random.normal(0, 0.1))


def _shaken(face: Pixels, random: Generator) -> Pixels:
    return _motion_blurred(face, random.uniform(8, 15), random.uniform(0.4, np.pi - 0.4))


def _at_resolution(face: Pixels, side: int, random: Generator) -> Pixels:
    """Shrink the face to `side` pixels, with the misalignment and JPEG artefacts that a small face has."""
    zoom, (right, down) = random.normal(1, 0.03), random.normal(0, 1, 2)
    moved = _resampled(face, _ACROSS * zoom + right, (_DOWN - 72) * zoom + 72 + down)
    small = cv2.resize(moved, (side, side), interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(70, 96))])
    return np.asarray(cv2.resize(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), (_SIDE, _SIDE)), np.uint8)


def _far(face: Pixels, random: Generator) -> Pixels:
    return _at_resolution(face, int(random.integers(26, 38)), random)


def _very_far(face: Pixels, random: Generator) -> Pixels:
    return _at_resolution(face, int(random.integers(18, 26)), random)


def _resampled(face: Pixels, across: Floats, down: Floats) -> Pixels:
    maps = (across + _SIDE / 2).astype(np.float32), down.astype(np.float32)
    return np.asarray(cv2.remap(face, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), np.uint8)


def _through_fisheye(face: Pixels, random: Generator) -> Pixels:
    bulge, radius_squared = random.uniform(0.1, 0.45), (_ACROSS**2 + (_DOWN - 66) ** 2) / 56**2
    zoom = (1 + bulge * radius_squared) / (1 + bulge * 0.2)  # 0.2 is where the eyes are, which stay in place
    return _resampled(face, _ACROSS * zoom, (_DOWN - 66) * zoom + 66)


def _squeezed(face: Pixels, random: Generator) -> Pixels:
    """Imitate a stream with the wrong aspect ratio, whose faces alignment then enlarges."""
    width = random.uniform(0.5, 0.8)
    zoom = (width + 1) / (width**2 + 1)
    return _resampled(face, _ACROSS / (width * zoom), (_DOWN - 72) / zoom + 72)


def _painted(face: Pixels, where: Mask, colour: Floats | float) -> Pixels:
    painted = face.copy()
    painted[where] = colour
    return painted


def _in_hat(face: Pixels, random: Generator) -> Pixels:
    brim = random.uniform(36, 46) + random.uniform(0, 0.003) * _ACROSS**2
    return _painted(face, brim > _DOWN, random.uniform(0, 255, 3))


def _in_hood(face: Pixels, random: Generator) -> Pixels:
    """Cover the face's outline, as a hood, a headscarf or a helmet does."""
    outside = (_ACROSS / random.uniform(33, 40)) ** 2 + ((_DOWN - 70) / random.uniform(36, 44)) ** 2 > 1
    return _painted(face, outside | (random.uniform(32, 44) > _DOWN), random.uniform(0, 255, 3) * random.random())


def _from_eye(width: float, height: float, power: int) -> Floats:
    """Return each pixel's distance from the nearer eye, scaled to 1 on a lens's rim. A higher power is squarer."""
    return (((abs(_ACROSS) - 18) / width) ** power + ((_DOWN - 52) / height) ** power) ** (1 / power)


def _in_sunglasses(face: Pixels, random: Generator) -> Pixels:
    lenses = _from_eye(random.uniform(13, 18), random.uniform(9, 14), int(random.choice([2, 4]))) < 1
    return _painted(face, lenses | _TEMPLES, random.uniform(0, 45))


def _in_glasses(face: Pixels, random: Generator) -> Pixels:
    rim = _from_eye(random.uniform(13, 16), random.uniform(8, 11), 4)
    return _painted(face, (abs(rim - 1) < 0.09) | (_TEMPLES & (rim > 1)), random.uniform(0, 60))


def _in_mask(face: Pixels, random: Generator) -> Pixels:
    covered = (random.uniform(62, 72) + 0.006 * _ACROSS**2 < _DOWN) & (abs(_ACROSS) < 42)
    return _painted(face, covered, random.uniform(120, 255, 3) * random.choice([0.15, 1, 1]))


def _badly_lit(face: Pixels, random: Generator) -> Pixels:
    """Light the face from one side, at an exposure from very dark to burnt out, and add sensor noise."""
    angle = random.uniform(0, 2 * np.pi)
    shade = 0.4 + 0.8 / (1 + np.exp((_ACROSS * np.cos(angle) + (_DOWN - 60) * np.sin(angle)) / 14))
    exposure = random.choice([35, 120, 280]) / max(face[40:90, 30:82].mean(), 20)
    return (face * (exposure * shade)[..., None] + random.normal(0, 2, face.shape)).clip(0, 255).astype(np.uint8)


# The views of one family hide or distort the same features. The first family is the variation of ordinary photos.
_FAMILIES: tuple[tuple[Callable[[Pixels, Generator], Pixels], ...], ...] = (
    (_in_glasses, _badly_lit),
    (_walking_past, _shaken, _far, _very_far),
    (_through_fisheye, _squeezed),
    (_in_hat, _in_hood),
    (_in_sunglasses,),
    (_in_mask,),
)
FAMILY_OF_VIEW = np.repeat(np.arange(len(_FAMILIES)), [len(family) for family in _FAMILIES])
