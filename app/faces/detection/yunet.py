"""Find faces and their five landmarks with YuNet.

A lenient search of the shrunken picture proposes faces. A close look at each gives its score, box and landmarks.
"""

from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from ...arrays import Floats, Pixels
from ...images.geometry import Box, move_back, resize, size_of, turn
from ...images.light import lighten, with_gamma
from ..alignment.framing import CROP_COVER
from .detector import Detection, best_of_each_face, rotation_search, smallest_face, suppress_overlaps
from .refinement import FOUND, SURELY_UPRIGHT, confirm, glimpse

if TYPE_CHECKING:
    from .yunet_network import Guesses, YuNet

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


def _placed(passes: list["Guesses"], to_view: Floats, small: Pixels, pixels: Pixels) -> list[Detection]:
    """The best guess at each face, moved from a turned view of `small` into the picture that it was shrunk from."""
    scores, sizes, points = (np.concatenate(parts) for parts in zip(*passes, strict=True))
    kept = best_of_each_face(scores, points[:, 0] - sizes / 2, sizes)[:_MAX_PROPOSALS]
    scale = np.divide(size_of(pixels), size_of(small))
    points = (move_back(points[kept], to_view) + 0.5) * scale - 0.5
    sizes = sizes[kept] @ abs(to_view[:, :2]) * scale
    boxes = np.hstack([points[:, 0] - sizes / 2, sizes]).tolist()
    return [
        Detection(Box.within(size_of(pixels), *box), landmarks, score)
        for box, landmarks, score in zip(boxes, points[:, 1:], scores[kept].tolist(), strict=True)
    ]
