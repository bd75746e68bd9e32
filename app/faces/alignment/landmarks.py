"""Settle a rough face box on the eyes and mouth, which also levels the head.

After Xiong and De la Torre, "Supervised Descent Method and its Applications to Face Alignment", 2013.
Each stage frames the face by the current estimate, and regresses a correction on its gradient histograms.
Only turn, zoom and shift are regressed, since framing uses no more. `landmark_training` fits the stages.
"""

from importlib.resources import files

import numpy as np

from ...arrays import Floats, Pixels
from ...images.geometry import beyond_edge, move_back, similarity, warp
from ...images.modes import to_grey
from .framing import CROP_LANDMARKS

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

with files(__package__).joinpath("landmark_stages.npy").open("rb") as _file:
    _STAGES = np.load(_file)


def refine(pixels: Pixels, landmarks: Floats) -> Floats:
    """Improve (5, 2) landmarks that are within about half an eye distance and 25 degrees."""
    for stage in _STAGES:
        landmarks = _step(pixels, landmarks, stage)
    return landmarks


def _step(pixels: Pixels, landmarks: Floats, stage: Floats) -> Floats:
    to_patch = similarity(landmarks, PATCH_LANDMARKS)
    correction = np.tensordot(describe_patch(pixels, to_patch) @ stage, MOTIONS, 1)
    return move_back(PATCH_LANDMARKS + correction, to_patch)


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
