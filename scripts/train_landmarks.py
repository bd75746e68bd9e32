"""Fit the stages that `landmarks` ships with, on ORL's files 1-5 as labelled by YuNet.

python -m scripts.train_landmarks ORL_FOLDER YUNET_FILE app/imaging/landmark_stages.npy
"""

import sys
from pathlib import Path

import numpy as np

from kernelface.arrays import Floats, Pixels
from kernelface.imaging import cv2
from kernelface.imaging.alignment import CROP_LANDMARKS, MOTIONS, PATCH_LANDMARKS, patch_features
from kernelface.imaging.codec import decode
from kernelface.imaging.geometry import Box, fit_similarity, size_of, transform_points
from kernelface.imaging.yunet import YuNetDetector

# How far each stage's starting points stray: 1 is a rough detection of a tilted head.
_SPREADS = (1.0, 0.4, 0.15)
_SCENES_PER_FACE = 12
_RIDGE = 6e-3
_MARGIN = 34
_CANVAS = (160, 180)


def fit_stages(crops: list[Pixels], detector: YuNetDetector) -> Floats:
    """Return (stages, features, 4) coefficients."""
    random = np.random.default_rng(0)
    scenes: list[tuple[Pixels, Floats]] = []
    for face in crops + [np.fliplr(crop).copy() for crop in crops]:
        truth = _label(face, detector) + _MARGIN
        scenes += [(_restage(face, random), truth) for _ in range(_SCENES_PER_FACE)]
    return np.stack([_fit_stage(scenes, spread, random) for spread in _SPREADS]).astype(np.float32)


def _label(crop: Pixels, detector: YuNetDetector) -> Floats:
    seen = detector.locate(crop, Box(0, 0, *size_of(crop)))
    assert seen is not None
    by_eyes, by_eyes_and_mouth = (
        transform_points(CROP_LANDMARKS, fit_similarity(CROP_LANDMARKS[points], seen[points]))
        for points in ([0, 1], [0, 1, 3, 4])
    )
    # Photos match each other best when framed by their features. They match crops best when framed by the
    # whole head, as the crop itself is. The nose is left out because it swings when the head turns.
    return 0.35 * by_eyes + 0.35 * by_eyes_and_mouth + 0.3 * CROP_LANDMARKS


def _fit_stage(scenes: list[tuple[Pixels, Floats]], spread: float, random: np.random.Generator) -> Floats:
    rows, corrections = [], []
    for scene, truth in 2 * scenes:
        to_patch = fit_similarity(_stray(truth, spread, random), PATCH_LANDMARKS)
        rows.append(patch_features(scene, to_patch))
        corrections.append(np.tensordot(MOTIONS, transform_points(truth, to_patch) - PATCH_LANDMARKS))
    features = np.array(rows, float)
    penalty = _RIDGE * len(features) * np.diag([*np.ones(features.shape[1] - 1), 0])
    return np.linalg.solve(features.T @ features + penalty, features.T @ np.array(corrections))


def _stray(landmarks: Floats, spread: float, random: np.random.Generator) -> Floats:
    zoom, turn, across, down = spread * random.normal(0, (0.13, 0.22, 6, 6))
    points = landmarks @ (1, 1j)
    points = (points - points.mean()) * np.exp(zoom + 1j * turn) + points.mean() + complex(across, down)
    return np.stack([points.real, points.imag], axis=1)


def _restage(crop: Pixels, random: np.random.Generator) -> Pixels:
    """ORL has one backdrop, one light and one camera. Vary all three, so that none is learnt."""

    def clouds(cells: int) -> Floats:
        knots = random.random((cells, cells), np.float32)
        return np.asarray(cv2.resize(knots, _CANVAS, interpolation=cv2.INTER_CUBIC), np.float32)

    face = np.pad(crop, _MARGIN, "edge").astype(np.float32) / 255
    down, across = np.ogrid[: _CANVAS[1], : _CANVAS[0]]
    radius = np.hypot((across - _CANVAS[0] / 2) / 46, (down - _CANVAS[1] / 2) / 62)
    head = np.clip((random.uniform(0.9, 1.3) - radius) * 12, 0, 1)
    scene = head * face + (1 - head) * clouds(int(random.integers(2, 20))).clip(0, 1)
    scene = scene ** random.uniform(0.6, 1.8) * np.exp(random.uniform(0, 1.5) * (clouds(5) - 0.8))
    scene = cv2.GaussianBlur(scene, (0, 0), random.uniform(0.3, 1.8))
    noise = random.uniform(0, 6) * random.standard_normal(scene.shape, np.float32)
    return np.clip(255 * scene + noise, 0, 255).astype(np.uint8)


if __name__ == "__main__":
    orl, yunet, output = map(Path, sys.argv[1:])
    enrolled = [decode(path.read_bytes()).pixels for path in sorted(orl.glob("*/[1-5].pgm"))]
    np.save(output, fit_stages(enrolled, YuNetDetector(yunet)))
