"""Frame a face as ORL does, so that crops and photos can share a gallery."""

from importlib.resources import files

import numpy as np
from PIL import Image, ImageOps

from ..arrays import Floats, Pixels
from .geometry import Box, beyond_edge, fit_similarity, inverse_transform_points, size_of, turn, warp
from .pixels import to_grey

CROP_SIZE = (92, 112)
# A face covers about three quarters of a crop, and at most a third of an ordinary portrait.
CROP_COVER = 0.4
# Where YuNet puts the landmarks, on average, in ORL's files 1-5 and their mirror images.
CROP_LANDMARKS = np.array([[29.2, 52.1], [61.8, 52.1], [45.5, 70.2], [31.6, 84.0], [59.4, 84.0]])
# A photo is framed a little tighter than that mean, since its background is not ORL's plain one.
_PHOTO_LANDMARKS = (CROP_LANDMARKS - (45.5, 38)) * 1.05 + (45.5, 38)
_STREAK_BLUR = 6

REGION_SIDE = 320
# On each side of the box, as a share of its longer side.
_REGION_MARGIN = 0.5

_SIDE = 40
_CELLS = 10
_DIRECTIONS = 8
# The patch runs from the forehead to the chin.
PATCH_LANDMARKS = (CROP_LANDMARKS - (45.5, 66)) * 0.5 + (_SIDE - 1) / 2

_ANGLES = 2 * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
_COMPASS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1).astype(np.float32)
_CELL_SIDE = (_SIDE - 2) / _CELLS
_OFFSETS = np.subtract.outer(np.arange(_CELLS) + 0.5, (np.arange(_SIDE - 2) + 0.5) / _CELL_SIDE)
_WINDOWS = np.maximum(1 - np.abs(_OFFSETS), 0).astype(np.float32)
_NEIGHBOURS = np.exp(-(np.subtract.outer(range(_CELLS), range(_CELLS)) ** 2) / 2).astype(np.float32)

_CENTRED = PATCH_LANDMARKS - PATCH_LANDMARKS.mean(axis=0)
_MOTIONS = np.stack([_CENTRED, _CENTRED[:, ::-1] * (-1, 1), np.tile((1, 0), (5, 1)), np.tile((0, 1), (5, 1))])
# (4, 5, 2), orthonormal: how zoom, turn and the two shifts move the landmarks.
MOTIONS = _MOTIONS / np.linalg.norm(_MOTIONS, axis=(1, 2), keepdims=True)


def frame_face(pixels: Pixels, landmarks: Floats) -> Pixels:
    """The grey crop that has the face upright, at ORL's size and place."""
    from .opencv import cv2

    to_crop = fit_similarity(landmarks, _PHOTO_LANDMARKS)
    crop = to_grey(warp(pixels, to_crop, CROP_SIZE))
    if (outside := beyond_edge(pixels, to_crop, CROP_SIZE)) is None:
        return crop
    # Beyond the picture its edge repeats, in streaks that would pass for the face's own texture.
    blurred = cv2.GaussianBlur(crop.astype(np.float32), (0, 0), _STREAK_BLUR)  # five times as fast as in integers
    return np.where(outside, np.rint(blurred).astype(np.uint8), crop)


def fit_crop(pixels: Pixels) -> Pixels:
    """Scale a declared crop to 92x112. Its longer sides are trimmed, so the face keeps its shape."""
    grey = to_grey(pixels)
    if size_of(grey) == CROP_SIZE:
        return grey
    return np.asarray(ImageOps.fit(Image.fromarray(grey), CROP_SIZE, Image.Resampling.LANCZOS))


def crop_window(pixels: Pixels) -> Box:
    """The part of a picture that `fit_crop` keeps."""
    size = np.array(size_of(pixels))
    kept = np.multiply(CROP_SIZE, (size / CROP_SIZE).min())
    return Box.within(size_of(pixels), *(size - kept) / 2, *kept)


def cut_region(pixels: Pixels, box: Box, turns: int) -> tuple[Pixels, Box]:
    """The face with its surroundings, turned upright and at a bounded size, and the box within that."""
    margin = _REGION_MARGIN * max(box.width, box.height)
    x, y, width, height = Box.within(
        size_of(pixels), box.x - margin, box.y - margin, box.width + 2 * margin, box.height + 2 * margin
    )
    region = shrink(pixels[y : y + height, x : x + width], REGION_SIDE)
    inside = box._replace(x=box.x - x, y=box.y - y).rescaled((width, height), size_of(region))
    upright, to_upright = turn(region, turns)
    return upright, inside.moved(to_upright)


def shrink(pixels: Pixels, side: int) -> Pixels:
    """Scale down, if need be, until neither side is longer than `side`."""
    if max(size_of(pixels)) <= side:
        return pixels
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    return np.asarray(image)


# Settle a rough face box on the eyes and mouth, which also levels the head.
#
# After Xiong and De la Torre, "Supervised Descent Method and its Applications to Face Alignment", 2013.
# Each stage frames the face by the current estimate, and regresses a correction on its gradient histograms.
# Only turn, zoom and shift are regressed, since framing uses no more. `landmark_training` fits the stages.


with files(__package__).joinpath("landmark_stages.npy").open("rb") as _file:
    _STAGES = np.load(_file)


def refine_landmarks(pixels: Pixels, landmarks: Floats) -> Floats:
    """Improve (5, 2) landmarks that are within about half an eye distance and 25 degrees."""
    for stage in _STAGES:
        landmarks = _step(pixels, landmarks, stage)
    return landmarks


def _step(pixels: Pixels, landmarks: Floats, stage: Floats) -> Floats:
    to_patch = fit_similarity(landmarks, PATCH_LANDMARKS)
    correction = np.tensordot(describe_patch(pixels, to_patch) @ stage, MOTIONS, 1)
    return inverse_transform_points(PATCH_LANDMARKS + correction, to_patch)


def describe_patch(pixels: Pixels, to_patch: Floats) -> Floats:
    """Locally normalised gradient histograms, and a final 1 for the regression's intercept."""
    grey = to_grey(warp(pixels, to_patch, (_SIDE, _SIDE)))
    # A head that the picture's edge cuts is given an outline there, or it would seem to go on for ever.
    if (outside := beyond_edge(pixels, to_patch, (_SIDE, _SIDE))) is not None:
        grey = np.where(outside, grey // 3, grey)
    patch = np.sqrt(grey, dtype=np.float32)
    gradient = np.stack([patch[1:-1, 2:] - patch[1:-1, :-2], patch[2:, 1:-1] - patch[:-2, 1:-1]])
    # Each direction takes the gradients within 45 degrees of it.
    votes = np.maximum(np.tensordot(_COMPASS, gradient, 1) - 0.7 * np.hypot(*gradient), 0)
    cells = _WINDOWS @ votes @ _WINDOWS.T
    energy = _NEIGHBOURS @ cells.sum(axis=0) @ _NEIGHBOURS
    return np.append(np.sqrt(cells / (energy + 0.1 * energy.mean() + 1e-6)), np.float32(1))
