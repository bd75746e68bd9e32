"""The photo check: whether a face in a camera's frames looks live, or like a picture that is held up.

Minivision's two MiniFASNet networks see the face with its surroundings, where a print's or a screen's edge shows. So
it is a deterrent only: a picture that fills the frame usually passes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ..arrays import Pixels
from ..errors import Code, KernelfaceError
from ..networks.weights import PHOTO_CHECK, explain_missing, locate, missing_weights
from .face import Face, Unjudged
from .geometry import quarter_turns, size_of

if TYPE_CHECKING:
    from ..networks.runtime import Network

Result = Literal["passed", "marked", "not_judged", "refused"]
Reason = Literal["looks_like_picture", Unjudged]

# A visit is judged once, on this many frames.
FRAMES = 5
# Fewer vary more, and a single frame can be sent again and again. For each that is lacking, the threshold moves this
# share of the way to 1, so that one frame needs 0.7 where five need 0.5.
_STRICTER_EACH = 0.1

_SIZE, _LIVE_CLASS = (80, 80), 1
_ENLARGEMENTS = (2.7, 4.0)  # of the face's box, for each network
_SMALLEST_FACE = 48  # pixels
# Prints begin to pass in frames that are darker than this. It is the level of the surroundings' highlights, since the
# face's own mean would call dark skin in good light a dark frame.
_LEAST_LIGHT, _HIGHLIGHT_PERCENTILE = 48, 95
# In grey levels, across the line that a single hue would lie on. Webcam frames have 8 or more, and grey ones under 1.
_LEAST_COLOUR = 1.5
_CLIPPED = 250


class Verdict(NamedTuple):
    result: Result
    reason: Reason | None  # None if it passed
    score: float | None  # from 0 for a picture to 1 for a live face; None if no frame could be judged


class PhotoNetworks:
    """They load on first need, and are looked for until they are there. Threads share them."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders, self._loading = folders, Lock()
        self._networks: list[Network] = []

    @property
    def fault(self) -> KernelfaceError | None:
        if self._networks or not (files := missing_weights(PHOTO_CHECK, self._folders)):
            return None
        error = explain_missing(files[0], self._folders, "kernelface weights pull --photo-check")
        return KernelfaceError(Code.PHOTO_CHECK_UNAVAILABLE, f"The photo check needs its networks. {error.detail}")

    def score(self, face: Face) -> float | Unjudged:
        """The face must still have its pixels."""
        if self.fault:
            return "networks_missing"
        if face.box is None:
            return "no_surroundings"
        if _side(face) < _SMALLEST_FACE:
            return "too_small"
        patches = [_patch(face, enlargement) for enlargement in _ENLARGEMENTS]
        if np.percentile(patches[-1], _HIGHLIGHT_PERCENTILE) < _LEAST_LIGHT:
            return "too_dark"
        if not _has_colour(patches[-1]):
            return "grey"
        outputs = [network.run(patch[..., ::-1])[0] for network, patch in zip(self._loaded(), patches, strict=True)]
        return float(np.mean([output.ravel()[_LIVE_CLASS] for output in outputs]))

    def _loaded(self) -> list["Network"]:
        from ..networks.onnx import to_onnx
        from ..networks.runtime import Network

        with self._loading:
            if not self._networks:
                paths = [path for file in PHOTO_CHECK if (path := locate(file, self._folders))]
                self._networks = [
                    Network(to_onnx(layers.read_text("ascii"), numbers.read_bytes(), _SIZE))
                    for layers, numbers in (paths[:2], paths[2:])
                ]
        return self._networks


@dataclass(frozen=True)
class PhotoCheck:
    """As one gallery has set it."""

    networks: PhotoNetworks
    refuses: bool
    threshold: float

    def scored(self, face: Face) -> Face:
        return replace(face, photo_scores=(self.networks.score(face),))

    def verdict(self, face: Face | None) -> Verdict:
        """On all the face's frames together. An ear alone has no face."""
        frames = face.photo_scores if face and face.photo_scores else ("no_surroundings",)
        if not (scores := [score for score in frames if not isinstance(score, str)]):
            reason = max((reason for reason in frames if isinstance(reason, str)), key=frames.count)
            return Verdict("refused" if self.refuses else "not_judged", reason, None)
        score = sum(scores) / len(scores)
        if score >= self.threshold + (1 - self.threshold) * _STRICTER_EACH * max(FRAMES - len(scores), 0):
            return Verdict("passed", None, score)
        return Verdict("refused" if self.refuses else "marked", "looks_like_picture", score)


def _side(face: Face) -> float:
    """Of a square with the box's area, in the face's own pixels."""
    assert face.box
    return face.box.area**0.5 / face.reduction


def _patch(face: Face, enlargement: float) -> Pixels:
    """An upright square around the face, shrunk and shifted as needed to stay inside the frame."""
    from .opencv import cv2

    assert face.box and face.landmarks is not None
    pixels, (x, y, width, height) = face.surroundings, face.box
    side = min(int(enlargement * _side(face)), *size_of(pixels))
    centre = np.array([x + width / 2, y + height / 2]) / face.reduction
    left, top = np.clip(centre - side / 2, 0, np.subtract(size_of(pixels), side)).astype(int)
    patch = np.asarray(cv2.resize(pixels[top : top + side, left : left + side], _SIZE), np.uint8)
    return np.rot90(patch, quarter_turns(face.landmarks))


def _has_colour(patch: Pixels) -> bool:
    """An infrared camera's frames are often tinted. Their colours still lie on one line, except where they clip."""
    if patch.ndim == 2:
        return False
    colours = patch[patch.max(axis=2) < _CLIPPED]
    return len(colours) > 1 and bool(np.linalg.eigvalsh(np.cov(colours.T))[1] >= _LEAST_COLOUR**2)
