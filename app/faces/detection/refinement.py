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
    zoom = zoom_of(similarity(rough, _LOOK_LANDMARKS))
    cover = pixels.shape[0] * pixels.shape[1] * zoom**2
    side, mirrored_side = _LOOK_SIDES if cover > 0.5 else _CLOSE_UP_LOOK_SIDES
    face, estimates = None, []
    for _ in range(_MAX_LOOKS):
        seen = _look(network, pixels, rough, side)
        if not seen or seen.score < max(worth, face.score - 0.1 if face else 0):
            break
        face = seen
        if np.hypot(*(face.landmarks - rough).T).mean() * zoom < _SETTLED:
            estimates.append(face._replace(landmarks=rough))
            break
        rough, zoom = face.landmarks, zoom_of(similarity(face.landmarks, _LOOK_LANDMARKS))
    if not face:
        return None
    other = _look(network, pixels, face.landmarks, mirrored_side, mirrored=True) or face._replace(score=0)
    estimates += [face, other]
    landmarks = sum(each.score * each.landmarks for each in estimates) / sum(each.score for each in estimates)
    return Detection(face.box, np.asarray(landmarks), (face.score + other.score) / 2)


def _look(network: "YuNet", pixels: Pixels, rough: Floats, side: int, *, mirrored: bool = False) -> Detection | None:
    to_patch = similarity(rough, _LOOK_LANDMARKS * side)
    if mirrored:
        to_patch[0] = (0, 0, side - 1) - to_patch[0]
    patch = lighten(warp(pixels, to_patch, (side, side), for_network=True))
    scores, sizes, points = network.guess(patch, 0.05)
    scores = scores * (np.hypot(*(points[:, 0] - side / 2).T) < _MAX_OFFSET * side)
    if not scores.any():
        return None
    best = scores.argmax()
    points = move_back(points[best], to_patch)
    landmarks = points[1:][_MIRRORED_ORDER] if mirrored else points[1:]
    width, height = (sizes[best, :: -1 if quarter_turns(landmarks) % 2 else 1] / zoom_of(to_patch)).tolist()
    x, y = points[0].tolist()
    box = Box.within(size_of(pixels), x - width / 2, y - height / 2, width, height)
    return Detection(box, landmarks, scores.item(best))


def _turned(landmarks: Floats, quarters: int) -> Floats:
    """YuNet fits upright landmarks to a face that is not, as when it takes the mouth for the eyes."""
    centre = landmarks.mean(axis=0)
    return (landmarks - centre) @ np.linalg.matrix_power([[0, 1], [-1, 0]], quarters) + centre
