"""Find faces and their five landmarks with YuNet."""

from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats, Pixels
from .alignment import CROP_COVER, CROP_LANDMARKS
from .detection import Detection, best_of_each_face, rotation_search, smallest_face, suppress_overlaps
from .geometry import (
    Box,
    fit_similarity,
    inverse_transform_points,
    quarter_turns,
    resize,
    size_of,
    transform_scale,
    turn,
    warp,
)
from .pixels import lighten, with_gamma

if TYPE_CHECKING:
    from .yunet_network import Proposals, YuNet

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

# YuNet proposes nearly every face from this width up to about 300 pixels, and under half of those of 16.
_SEEN_WIDTH = 25.6
# A small picture is cheap to search, and may hold a face that is smaller than promised.
_MIN_SIDE, _MAX_SIDE = 160, 1280
# A larger search goes strip by strip, which bounds its memory. One at `_COARSE_SIDE` sees the largest faces.
_STRIP_AREA, _STRIP_OVERLAP, _COARSE_SIDE = 1280 * 320, 64, 320
_DARK_GAMMA = 0.5

_PROPOSED = 0.2
# A camera gives more frames, so a faint face can wait for a better one. Its clutter would cost in every frame.
_PROPOSED_IN_VIDEO = 0.6
# More than there is room for at the smallest promised size.
_MAX_PROPOSALS = 1500
# A face of 13 pixels, as the smallest promised one is in a trial, scores very low. So the best hints get a glimpse.
_TRIAL_SCALE, _HINTED, _MOST_HINTS = 0.52, 0.07, 3
# Little but a face scores this.
_FAINT = 0.6
# Nearly all upright faces reach this, and hardly anything that is not a face.
_CLEAR = 0.85
# A face with less than this share of another's area is hardly ever the subject.
_BACKGROUND_AREA = 0.5
# Crops of full profiles score from 0.77, of ears up to 0.62, and of rooms and scenery under 0.5.
_IN_PROFILE = 0.7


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
    zoom = transform_scale(fit_similarity(rough, _LOOK_LANDMARKS))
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
        rough, zoom = face.landmarks, transform_scale(fit_similarity(face.landmarks, _LOOK_LANDMARKS))
    if not face:
        return None
    other = _look(network, pixels, face.landmarks, mirrored_side, mirrored=True) or face._replace(score=0)
    estimates += [face, other]
    landmarks = sum(each.score * each.landmarks for each in estimates) / sum(each.score for each in estimates)
    return Detection(face.box, np.asarray(landmarks), (face.score + other.score) / 2)


def _look(network: "YuNet", pixels: Pixels, rough: Floats, side: int, *, mirrored: bool = False) -> Detection | None:
    to_patch = fit_similarity(rough, _LOOK_LANDMARKS * side)
    if mirrored:
        to_patch[0] = (0, 0, side - 1) - to_patch[0]
    patch = lighten(warp(pixels, to_patch, (side, side), for_network=True))
    scores, sizes, points = network.guess(patch, 0.05)
    scores = scores * (np.hypot(*(points[:, 0] - side / 2).T) < _MAX_OFFSET * side)
    if not scores.any():
        return None
    best = scores.argmax()
    points = inverse_transform_points(points[best], to_patch)
    landmarks = points[1:][_MIRRORED_ORDER] if mirrored else points[1:]
    width, height = (sizes[best, :: -1 if quarter_turns(landmarks) % 2 else 1] / transform_scale(to_patch)).tolist()
    x, y = points[0].tolist()
    box = Box.within(size_of(pixels), x - width / 2, y - height / 2, width, height)
    return Detection(box, landmarks, scores.item(best))


def _turned(landmarks: Floats, quarters: int) -> Floats:
    """YuNet fits upright landmarks to a face that is not, as when it takes the mouth for the eyes."""
    centre = landmarks.mean(axis=0)
    return (landmarks - centre) @ np.linalg.matrix_power([[0, 1], [-1, 0]], quarters) + centre


# Find faces and their five landmarks with YuNet.
#
# A lenient search of the shrunken picture proposes faces. A close look at each gives its score, box and landmarks.


class YuNetDetector:
    """The network is read on first need, and a bad file raises `weights_invalid` then."""

    sees_every_crop = True
    enrolment_score = _CLEAR

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loading = Lock()
        self._loaded: YuNet | None = None

    def allows_crop(self, crop: Pixels) -> bool:
        faces = self._candidates(crop, 1)
        return any(face.score >= _IN_PROFILE and face.box.area >= CROP_COVER * crop.size for face in faces)

    def find(self, pixels: Pixels, reduction: float = 1) -> list[Detection]:
        return [face for face in self._candidates(pixels, reduction) if face.score >= FOUND]

    def propose(self, pixels: Pixels, smallest: float, turns: int) -> list[Detection]:
        longest = max(size_of(pixels))
        side = min(max(round(longest * _SEEN_WIDTH / smallest / 32) * 32, _MIN_SIDE), longest, _MAX_SIDE)
        return self._one_pass(pixels, lighten(resize(pixels, side)), turns, _PROPOSED_IN_VIDEO)

    def refine(self, pixels: Pixels, proposal: Detection) -> Detection | None:
        face = confirm(self._network(), pixels, proposal)
        return face if face and face.score >= FOUND else None

    def locate(self, pixels: Pixels, box: Box) -> Floats | None:
        """The landmarks of the face that is known to be in `box`, however faintly it shows."""
        faces = [face for face in self._candidates(pixels, 1) if face.box.overlap(box) > 0.5]
        if found := [face for face in faces if face.score >= FOUND]:
            return max(found, key=lambda face: face.box.likeness(box)).landmarks
        return faces[0].landmarks if faces else None

    def _candidates(self, pixels: Pixels, reduction: float) -> list[Detection]:
        """Best first."""
        longest = max(size_of(pixels))
        side = min(max(round(longest * _SEEN_WIDTH / smallest_face(pixels, reduction)), _MIN_SIDE), longest)
        small = lighten(resize(pixels, side))

        # Most large pictures without an upright face are of an empty room. So each further search of one needs a hint.
        is_large = side > _COARSE_SIDE
        upright = self._propose(pixels, small, 0, _HINTED)

        def search(turns: int) -> list[Detection]:
            if turns and is_large:
                reduced = resize(small, round(side * _TRIAL_SCALE))
                if not self._hints_at_a_face(pixels, self._one_pass(pixels, reduced, turns, _HINTED)):
                    return []
            return self._confirmed(pixels, self._propose(pixels, small, turns) if turns else upright)

        faces = rotation_search(search, _CLEAR)
        best = faces[0].score if faces else 0
        faint = [proposal for proposal in upright if proposal.score <= _PROPOSED]
        if best >= FOUND or (is_large and best < _FAINT and not self._hints_at_a_face(pixels, faint)):
            return faces
        finer_and_lighter = with_gamma(resize(pixels, min(longest, _MAX_SIDE)), _DARK_GAMMA)
        return suppress_overlaps(faces + self._confirmed(pixels, self._propose(pixels, finer_and_lighter, 0)))

    def _hints_at_a_face(self, pixels: Pixels, hints: list[Detection]) -> bool:
        return any(
            hint.score >= _FAINT or glimpse(self._network(), pixels, hint.landmarks) >= _FAINT
            for hint in hints[:_MOST_HINTS]
        )

    def _confirmed(self, pixels: Pixels, proposals: list[Detection]) -> list[Detection]:
        """The best proposal comes first. A sure face shows which way is up, and that what is smaller is background."""
        faces: list[Detection] = []
        for proposal in (proposal for proposal in proposals if proposal.score > _PROPOSED):
            sure_area = max((face.box.area for face in faces if face.score >= SURELY_UPRIGHT), default=0)
            is_background = proposal.box.area < _BACKGROUND_AREA * sure_area
            if is_background and not self._hints_at_a_face(pixels, [proposal]):
                continue
            face = confirm(self._network(), pixels, proposal, may_turn=not is_background)
            if face and face.score >= _PROPOSED:
                faces.append(face)
        return suppress_overlaps(faces)

    def _one_pass(self, pixels: Pixels, small: Pixels, turns: int, least: float) -> list[Detection]:
        view, to_view = turn(small, turns)
        return _placed([self._network().guess(view, least)], to_view, small, pixels)

    def _propose(self, pixels: Pixels, small: Pixels, turns: int, least: float = _PROPOSED) -> list[Detection]:
        network, (view, to_view) = self._network(), turn(small, turns)
        width, height = size_of(view)
        rows = _STRIP_AREA // width // 32 * 32
        tops = range(0, max(height - _STRIP_OVERLAP, 1), rows - _STRIP_OVERLAP)
        passes = [network.guess(view[top : top + rows], least).moved(down=top) for top in tops]
        if (scale := max(width, height) / _COARSE_SIDE) > 1.5:
            passes.append(network.guess(resize(view, _COARSE_SIDE), _PROPOSED).moved(scale=scale))
        return _placed(passes, to_view, small, pixels)

    def _network(self) -> "YuNet":
        with self._loading:
            if self._loaded is None:
                from .yunet_network import YuNet

                self._loaded = YuNet(self._path)
            return self._loaded


def _placed(passes: list["Proposals"], to_view: Floats, small: Pixels, pixels: Pixels) -> list[Detection]:
    """The best guess at each face, moved from a turned view of `small` into the picture that it was shrunk from."""
    scores, sizes, points = (np.concatenate(parts) for parts in zip(*passes, strict=True))
    kept = best_of_each_face(scores, points[:, 0] - sizes / 2, sizes)[:_MAX_PROPOSALS]
    scale = np.divide(size_of(pixels), size_of(small))
    points = (inverse_transform_points(points[kept], to_view) + 0.5) * scale - 0.5
    sizes = sizes[kept] @ abs(to_view[:, :2]) * scale
    boxes = np.hstack([points[:, 0] - sizes / 2, sizes]).tolist()
    return [
        Detection(Box.within(size_of(pixels), *box), landmarks, score)
        for box, landmarks, score in zip(boxes, points[:, 1:], scores[kept].tolist(), strict=True)
    ]
