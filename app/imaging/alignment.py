"""Align faces to the framing of the ORL database, so that crops and photos can share a gallery.

Rough landmarks are first refined by supervised descent (Xiong and De la Torre, "Supervised Descent Method and its
Applications to Face Alignment", 2013). Each stage warps the face by the current estimate, and regresses a correction
from the gradient histograms of that patch. Only rotation, scale and translation are regressed, because alignment uses
nothing else. `scripts/train_landmarks.py` fits the stages.
"""

from importlib.resources import files

import numpy as np
from PIL import Image, ImageOps

from ..arrays import Floats, Pixels
from . import cv2
from .geometry import Box, fit_similarity, inverse_transform_points, outside_mask, size_of, warp
from .pixels import to_grey

CROP_SIZE = (92, 112)
# The least fraction of a crop that its face covers. A face covers about three quarters of a crop, and at most a third
# of an ordinary portrait.
MIN_CROP_COVERAGE = 0.4
# The mean of YuNet's landmarks over ORL's files 1-5 and their mirror images.
CROP_LANDMARKS = np.array([[29.2, 52.1], [61.8, 52.1], [45.5, 70.2], [31.6, 84.0], [59.4, 84.0]])
# A photo is cropped a little tighter, because its background is not plain like ORL's.
_PHOTO_LANDMARKS = (CROP_LANDMARKS - (45.5, 38)) * 1.05 + (45.5, 38)
_EDGE_BLUR_SIGMA = 6  # pixels

# The regressor sees a square patch as a grid of cells, each with a histogram of gradient directions.
_PATCH_SIDE, _CELLS, _DIRECTIONS = 40, 10, 8
# The patch runs from the forehead to the chin.
PATCH_LANDMARKS = (CROP_LANDMARKS - (45.5, 66)) * 0.5 + (_PATCH_SIDE - 1) / 2

_ANGLES = 2 * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
_UNIT_VECTORS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1).astype(np.float32)
# Along one axis: how much each gradient counts in each cell, and each cell in its neighbours' normalisation.
_CELL_SIDE = (_PATCH_SIDE - 2) / _CELLS
_OFFSETS = np.subtract.outer(np.arange(_CELLS) + 0.5, (np.arange(_PATCH_SIDE - 2) + 0.5) / _CELL_SIDE)
_CELL_WEIGHTS = np.maximum(1 - np.abs(_OFFSETS), 0).astype(np.float32)
_NEIGHBOUR_WEIGHTS = np.exp(-(np.subtract.outer(range(_CELLS), range(_CELLS)) ** 2) / 2).astype(np.float32)

_CENTRED = PATCH_LANDMARKS - PATCH_LANDMARKS.mean(axis=0)
_MOTIONS = np.stack([_CENTRED, _CENTRED[:, ::-1] * (-1, 1), np.tile((1, 0), (5, 1)), np.tile((0, 1), (5, 1))])
# An orthonormal basis, (4, 5, 2), for how scale, rotation and the two translations move the landmarks.
MOTIONS = _MOTIONS / np.linalg.norm(_MOTIONS, axis=(1, 2), keepdims=True)

with files(__package__).joinpath("landmark_stages.npy").open("rb") as _file:
    _STAGES = np.load(_file)


def aligned_crop(pixels: Pixels, landmarks: Floats) -> Pixels:
    """Return the grey crop in which the face is upright, at ORL's size and position."""
    to_crop = fit_similarity(landmarks, _PHOTO_LANDMARKS)
    crop = warp(pixels, to_crop, CROP_SIZE)
    if crop.ndim == 3:  # OpenCV is loaded already, and converts eight times as fast as `to_grey`
        crop = np.asarray(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), np.uint8)
    if (outside := outside_mask(pixels, to_crop, CROP_SIZE)) is None:
        return crop
    # The warp repeats the image's edge in streaks, which descriptors would take for the face's texture. Blur them.
    blurred = cv2.GaussianBlur(crop.astype(np.float32), (0, 0), _EDGE_BLUR_SIGMA)  # five times as fast as in integers
    return np.where(outside, np.rint(blurred).astype(np.uint8), crop)


def fit_crop(pixels: Pixels) -> Pixels:
    """Scale an image that is already a face crop to 92x112, trimming it to keep the aspect ratio."""
    grey = to_grey(pixels)
    if size_of(grey) == CROP_SIZE:
        return grey
    return np.asarray(ImageOps.fit(Image.fromarray(grey), CROP_SIZE, Image.Resampling.LANCZOS))


def crop_window(pixels: Pixels) -> Box:
    """Return the part of an image that `fit_crop` keeps."""
    size = np.array(size_of(pixels))
    kept = np.multiply(CROP_SIZE, (size / CROP_SIZE).min())
    return Box.within(size_of(pixels), *(size - kept) / 2, *kept)


def refine_landmarks(pixels: Pixels, landmarks: Floats, stages: Floats = _STAGES) -> Floats:
    """Improve (5, 2) landmarks that are within about half an eye distance and 25 degrees."""
    for stage in stages:
        to_patch = fit_similarity(landmarks, PATCH_LANDMARKS)
        correction = np.tensordot(patch_features(pixels, to_patch) @ stage, MOTIONS, 1)
        landmarks = inverse_transform_points(PATCH_LANDMARKS + correction, to_patch)
    return landmarks


def patch_features(pixels: Pixels, to_patch: Floats) -> Floats:
    """Return the patch's locally normalised gradient histograms, followed by a 1 for the regression's intercept."""
    grey = to_grey(warp(pixels, to_patch, (_PATCH_SIDE, _PATCH_SIDE)))
    # Darken the area outside the image, so that a head cut off by the edge still has an outline.
    if (outside := outside_mask(pixels, to_patch, (_PATCH_SIDE, _PATCH_SIDE))) is not None:
        grey = np.where(outside, grey // 3, grey)
    patch = np.sqrt(grey, dtype=np.float32)
    gradient = np.stack([patch[1:-1, 2:] - patch[1:-1, :-2], patch[2:, 1:-1] - patch[:-2, 1:-1]])
    # Each direction takes the gradients within 45 degrees of it.
    votes = np.maximum(np.tensordot(_UNIT_VECTORS, gradient, 1) - 0.7 * np.hypot(*gradient), 0)
    cells = _CELL_WEIGHTS @ votes @ _CELL_WEIGHTS.T
    energy = _NEIGHBOUR_WEIGHTS @ cells.sum(axis=0) @ _NEIGHBOUR_WEIGHTS
    return np.append(np.sqrt(cells / (energy + 0.1 * energy.mean() + 1e-6)), np.float32(1))
