"""Look closely at a proposed face: cut from the full picture, levelled, lightened, and at the size YuNet sees best."""

from typing import TYPE_CHECKING

import numpy as np

from ...arrays import Floats, Pixels
from ...images.geometry import Box, move_back, quarter_turns, similarity, size_of, warp, zoom_of
from ...images.light import lighten
from ..alignment.framing import CROP_LANDMARKS
from .detector import Detection

if TYPE_CHECKING:
    from .yunet_network import YuNet

# Below this score lie clutter, and also faces in deep shadow, whose landmarks still beat a guess.
FOUND = 0.8
# Upside down, a sharp face can average 0.91 between its proposal and its close look, and seem upright.
SURELY_UPRIGHT = 0.92
# On its side, one can score 0.88 as if upright.
_SURELY_NOT_SIDEWAYS = 0.9
# A close look underrates a face whose brow and chin are outside the picture, so its proposal counts too, less this.
_PROPOSAL_DISCOUNT = 0.04

# These are in shares of a close look's side. A face that is further off centre is a neighbour.
_LOOK_LANDMARKS = (CROP_LANDMARKS - (45.5, 60)) / 116 + 0.5
_MAX_OFFSET = 0.25
_SETTLED = 0.07
# The sides of the plain and the mirrored look. A face without its outline has to be shown larger.
_LOOK_SIDES, _CLOSE_UP_LOOK_SIDES = (128, 96), (192, 160)
_GLIMPSE_SIDE = 64
_MAX_LOOKS = 3
_MIRRORED_ORDER = [1, 0, 2, 4, 3]


def confirm(network: "YuNet", pixels: Pixels, proposal: Detection, *, may_turn: bool = True) -> Detection | None:
    """The face that was proposed. It may turn out to lie another way up, or to score very low."""
    face = _settle(network, pixels, proposal.landmarks)
    if face and (face.score + proposal.score) / 2 >= SURELY_UPRIGHT:
        return face
    score = max(face.score if face else 0, proposal.score - _PROPOSAL_DISCOUNT)
    best, seen = face and face._replace(score=score), face.landmarks if face else proposal.landmarks
    if not may_turn:
        return best
    for turns in (2, 1, 3) if FOUND <= score < _SURELY_NOT_SIDEWAYS else (2,):
        turned = _settle(network, pixels, _turned(seen, turns), worth=max(score - 0.1, FOUND / 2))
        if turned and turned.score > max(score, FOUND):
            best, score = turned, turned.score
    return best


def glimpse(network: "YuNet", pixels: Pixels, rough: Floats) -> float:
    """The score of one small look at `rough`."""
    face = _look(network, pixels, rough, _GLIMPSE_SIDE)
    return face.score if face else 0


def _settle(network: "YuNet", pixels: Pixels, rough: Floats, worth: float = 0) -> Detection | None:
    """Look again until the face is where it was expected, since YuNet underestimates how far off it is.

    Its errors change with size and with mirroring, so the estimates that agree are averaged with an unlike one.
    A look that scores under `worth` ends it.
    """
    # How much of a look the whole picture could fill.
    cover = pixels.shape[0] * pixels.shape[1] * zoom_of(similarity(rough, _LOOK_LANDMARKS)) ** 2
    side, mirrored_side = _LOOK_SIDES if cover > 0.5 else _CLOSE_UP_LOOK_SIDES
    face, estimates = None, []
    for _ in range(_MAX_LOOKS):
        seen = _look(network, pixels, rough, side)
        if not seen or seen.score < max(worth, face.score - 0.1 if face else 0):
            break
        face = seen
        drift = np.linalg.norm(face.landmarks - rough, axis=1).mean() * zoom_of(similarity(rough, _LOOK_LANDMARKS))
        if drift < _SETTLED:
            estimates.append(face._replace(landmarks=rough))
            break
        rough = face.landmarks
    if not face:
        return None
    other = _look(network, pixels, face.landmarks, mirrored_side, mirrored=True) or face._replace(score=0)
    _, landmarks, scores = zip(*estimates, face, other, strict=True)
    return Detection(face.box, np.average(landmarks, axis=0, weights=scores), (face.score + other.score) / 2)


def _look(network: "YuNet", pixels: Pixels, rough: Floats, side: int, *, mirrored: bool = False) -> Detection | None:
    to_patch = similarity(rough, _LOOK_LANDMARKS * side)
    patch = lighten(warp(pixels, to_patch, (side, side), for_network=True))
    scores, centres, sizes, landmarks = network.guess(patch[:, ::-1] if mirrored else patch, 0.05)
    scores = scores * (np.linalg.norm(centres / side - 0.5, axis=1) < _MAX_OFFSET)
    if not scores.any():
        return None
    best = scores.argmax()
    points = np.vstack([landmarks[best, _MIRRORED_ORDER] if mirrored else landmarks[best], centres[best]])
    if mirrored:
        points[:, 0] = side - 1 - points[:, 0]
    points = move_back(points, to_patch)
    size = sizes[best, :: -1 if quarter_turns(points[:5]) % 2 else 1] / zoom_of(to_patch)
    return Detection(Box.within(size_of(pixels), *(points[5] - size / 2), *size), points[:5], float(scores[best]))


def _turned(landmarks: Floats, quarters: int) -> Floats:
    """YuNet fits upright landmarks to a face that is not, as when it takes the mouth for the eyes."""
    centre = landmarks.mean(axis=0)
    return (landmarks - centre) @ np.linalg.matrix_power([[0, 1], [-1, 0]], quarters) + centre
