"""The photo check, which judges whether a face in a camera's frames is live or a picture that someone holds up.

Minivision's two MiniFASNet networks see the face with its surroundings, where the edge of a print or a screen shows.
The check is therefore only a deterrent: a picture that fills the frame usually passes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from ..networks.onnx import Network, from_ncnn
from ..networks.weights import PHOTO_CHECK, explain_missing, locate, missing_weights
from . import cv2
from .face import Face, NotJudgedReason
from .geometry import quarter_turns, size_of

# A visit is judged once, on this many frames.
FRAMES = 5
# Fewer frames give a noisier score, and a single frame can be retried. Each missing frame moves the threshold this
# fraction of the way to 1, so one frame needs 0.7 where five need 0.5.
_PENALTY_PER_MISSING_FRAME = 0.1

_INPUT_SIZE, _LIVE_CLASS = (80, 80), 1
_ENLARGEMENTS = (2.7, 4.0)  # each network's patch, as a multiple of the face's size
_MIN_FACE_SIDE = 48  # pixels
# Prints begin to pass in frames darker than this grey level. It is measured on the highlights of the surroundings,
# because the mean of the face would treat dark skin in good light as a dark frame.
_MIN_HIGHLIGHT_LEVEL, _HIGHLIGHT_PERCENTILE = 48, 95
# The standard deviation, in grey levels, of the colours' second principal component. Webcam frames have 8 or more, and
# grey frames less than 1.
_MIN_COLOUR_SPREAD = 1.5
_CLIPPED_LEVEL = 250  # brighter pixels are overexposed, and have lost their colour


class PhotoCheck(BaseModel):
    """The photo check's verdict on a visit or a picture."""

    result: Literal["passed", "marked", "not_judged", "refused"] = Field(
        description="`refused` gets no name. `marked` and `not_judged` can be named."
    )
    reason: Literal["looks_like_picture", NotJudgedReason] | None = Field(
        description="Null if it passed. Any reason but `looks_like_picture` says why the face was not judged."
    )
    score: float | None = Field(
        description="From 0 for a picture to 1 for a live face. Null if it was not judged, and for an identify key."
    )


class PhotoNetworks:
    """The two networks, shared by all threads. They load on first use, so their files may arrive after start-up."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders, self._loading = folders, Lock()
        self._networks: list[Network] = []

    @property
    def fault(self) -> KernelfaceError | None:
        """The error to report while the networks' files are missing or damaged."""
        if self._networks or not (files := missing_weights(PHOTO_CHECK, self._folders)):
            return None
        error = explain_missing(files[0], self._folders, "kernelface weights pull --photo-check")
        return KernelfaceError(Code.PHOTO_CHECK_UNAVAILABLE, f"The photo check needs its networks. {error.detail}")

    def score(self, face: Face) -> float | NotJudgedReason:
        """Score one frame from 0 (a picture) to 1 (live), or say why it cannot be judged. The face needs its pixels."""
        if self.fault:
            return "networks_missing"
        if face.box is None or face.landmarks is None:
            return "no_surroundings"
        side = face.box.area**0.5 / face.reduction  # of a square with the box's area, in pixels of the decoded frame
        if side < _MIN_FACE_SIDE:
            return "too_small"
        x, y, width, height = face.box
        centre = np.array([x + width / 2, y + height / 2]) / face.reduction
        squares = (_cut_square(face.surroundings, centre, int(enlargement * side)) for enlargement in _ENLARGEMENTS)
        patches = [np.rot90(square, quarter_turns(face.landmarks)) for square in squares]
        if np.percentile(patches[-1], _HIGHLIGHT_PERCENTILE) < _MIN_HIGHLIGHT_LEVEL:
            return "too_dark"
        if not _has_colour(patches[-1]):
            return "grey"
        inputs = [patch.transpose(2, 0, 1)[None, ::-1].astype(np.float32) for patch in patches]  # blue, green, red
        outputs = [network.run(planes) for network, planes in zip(self._loaded(), inputs, strict=True)]
        return float(np.mean([output.ravel()[_LIVE_CLASS] for output in outputs]))

    def _loaded(self) -> list[Network]:
        with self._loading:
            if not self._networks:
                paths = [path for file in PHOTO_CHECK if (path := locate(file, self._folders))]
                self._networks = [
                    Network(from_ncnn(layers.read_text("ascii"), weights.read_bytes(), _INPUT_SIZE))
                    for layers, weights in (paths[:2], paths[2:])
                ]
        return self._networks


@dataclass(frozen=True)
class PhotoChecker:
    """The photo check with one gallery's settings."""

    networks: PhotoNetworks
    refuses: bool
    threshold: float

    def scored(self, face: Face) -> Face:
        return replace(face, photo_scores=(self.networks.score(face),))

    def verdict(self, face: Face) -> PhotoCheck:
        """Judge all of the face's frames together. A probe that has only an ear has no frames."""
        frames = face.photo_scores or ("no_surroundings",)
        if not (scores := [score for score in frames if not isinstance(score, str)]):
            reason = max((reason for reason in frames if isinstance(reason, str)), key=frames.count)
            return PhotoCheck(result="refused" if self.refuses else "not_judged", reason=reason, score=None)
        score = sum(scores) / len(scores)
        if score >= self.threshold + (1 - self.threshold) * _PENALTY_PER_MISSING_FRAME * max(FRAMES - len(scores), 0):
            return PhotoCheck(result="passed", reason=None, score=score)
        return PhotoCheck(result="refused" if self.refuses else "marked", reason="looks_like_picture", score=score)


def _cut_square(pixels: Pixels, centre: Floats, side: int) -> Pixels:
    """Cut a square, shrunk and shifted as needed to stay inside the frame, and scale it for the networks."""
    side = min(side, *size_of(pixels))
    left, top = np.clip(centre - side / 2, 0, np.subtract(size_of(pixels), side)).astype(int)
    return np.asarray(cv2.resize(pixels[top : top + side, left : left + side], _INPUT_SIZE), np.uint8)


def _has_colour(patch: Pixels) -> bool:
    """Tell colour from grey. An infrared frame is often tinted, but its unclipped colours still lie on one line."""
    if patch.ndim == 2:
        return False
    colours = patch[patch.max(axis=2) < _CLIPPED_LEVEL]
    return len(colours) > 1 and bool(np.linalg.eigvalsh(np.cov(colours.T))[1] >= _MIN_COLOUR_SPREAD**2)
