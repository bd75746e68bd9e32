"""Find faces and their five landmarks with YuNet.

A lenient search of the shrunken picture proposes faces. Each is then looked at closely: cut from the full picture,
levelled, lightened and shown at the size that YuNet sees best. That look gives its score, box and landmarks.
"""

from collections.abc import Iterator
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats, Pixels
from .finder import Detection, any_way_up, distinct, smallest_face
from .framing import CROP_LANDMARKS
from .geometry import Box, move_back, quarter_turns, resize, similarity, size_of, turn, warp, zoom_of
from .light import lighten, with_gamma

if TYPE_CHECKING:
    from .yunet_network import YuNet

# YuNet proposes nearly every face from this width up to about 300 pixels, and under half of those of 16.
_SEEN_WIDTH = 25.6
# A small picture is cheap to search, and may hold a face that is smaller than promised.
_MIN_SIDE, _MAX_SIDE = 160, 1280
# A larger search goes strip by strip, which bounds its memory. One at `_COARSE_SIDE` sees the faces that strips cut.
_STRIP_AREA, _STRIP_OVERLAP, _COARSE_SIDE = 1280 * 320, 64, 320
# A face that overfills the picture shows when the picture is this small, in a margin.
_CLOSE_UP_SIDE, _CLOSE_UP_MARGIN = 64, 16
_DARK_GAMMA = 0.5

# Scores. Below `_FOUND` lie clutter, and also faces in deep shadow, whose landmarks still beat a guess.
_PROPOSED, _FOUND = 0.2, 0.8
# Nearly all upright faces reach this, and hardly anything that is not a face.
_CLEAR = 0.85
# Upside down, a sharp face can average 0.91 between its proposal and its close look, and seem upright.
_SURELY_UPRIGHT = 0.92
# A close look underrates a face whose brow and chin are outside the picture, so its proposal counts too, less this.
_PROPOSAL_DISCOUNT = 0.04

# These are in shares of a close look's side. A face that is further off centre is a neighbour.
_LOOK_LANDMARKS = (CROP_LANDMARKS - (45.5, 60)) / 116 + 0.5
_MAX_OFFSET = 0.25
_SETTLED = 0.07
# The sides of the plain and the mirrored look. A face without its outline has to be shown larger.
_LOOK_SIDES, _CLOSE_UP_LOOK_SIDES = (128, 96), (192, 160)
_MAX_LOOKS = 3
_MIRRORED_ORDER = [1, 0, 2, 4, 3]


class YuNetFinder:
    """The network is read on first need, and a bad file raises `weights_invalid` then."""

    sees_every_crop = True
    enrolment_score = _CLEAR

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loading = Lock()
        self._loaded: YuNet | None = None

    def find(self, pixels: Pixels, reduction: float = 1) -> list[Detection]:
        return [face for face in self._candidates(pixels, reduction) if face.score >= _FOUND]

    def locate(self, pixels: Pixels, box: Box) -> Floats | None:
        """The landmarks of the face that is known to be in `box`, however faintly it shows."""
        faces = [face for face in self._candidates(pixels, 1) if face.box.overlap(box) > 0.5]
        if found := [face for face in faces if face.score >= _FOUND]:
            return max(found, key=lambda face: face.box.likeness(box)).landmarks
        return faces[0].landmarks if faces else None

    def _candidates(self, pixels: Pixels, reduction: float) -> list[Detection]:
        """Best first."""
        longest = max(size_of(pixels))
        side = min(max(round(longest * _SEEN_WIDTH / smallest_face(pixels, reduction)), _MIN_SIDE), longest)
        small = lighten(resize(pixels, side))
        faces = any_way_up(lambda turns: self._search(pixels, small, turns), _CLEAR)
        if faces and faces[0].score >= _FOUND:
            return faces
        finer_and_lighter = with_gamma(resize(pixels, min(longest, _MAX_SIDE)), _DARK_GAMMA)
        return distinct(faces + self._search(pixels, finer_and_lighter, 0))

    def _search(self, pixels: Pixels, small: Pixels, turns: int) -> list[Detection]:
        view, to_view = turn(small, turns)
        scale = np.divide(size_of(pixels), size_of(small))
        faces = (
            self._confirm(pixels, (move_back(proposal.landmarks, to_view) + 0.5) * scale - 0.5, proposal.score)
            for proposal in self._propose(view)
        )
        return distinct([face for face in faces if face and face.score >= _PROPOSED])

    def _confirm(self, pixels: Pixels, rough: Floats, proposed_score: float) -> Detection | None:
        face = self._settle(pixels, rough)
        if face and (face.score + proposed_score) / 2 >= _SURELY_UPRIGHT:
            return face
        score = max(face.score if face else 0, proposed_score - _PROPOSAL_DISCOUNT)
        inverted = self._settle(
            pixels, _inverted(face.landmarks if face else rough), worth=max(score - 0.1, _FOUND / 2)
        )
        if inverted and inverted.score > max(score, _FOUND):
            return inverted
        return face and face._replace(score=score)

    def _propose(self, view: Pixels) -> list[Detection]:
        width, height = size_of(view)
        rows = _STRIP_AREA // width // 32 * 32
        found: list[Detection] = []
        for top in range(0, max(height - _STRIP_OVERLAP, 1), rows - _STRIP_OVERLAP):
            found += self._guess(view[top : top + rows], 1, (0, top))
        if max(width, height) > 1.5 * _COARSE_SIDE:
            found += self._guess(resize(view, _COARSE_SIDE), max(width, height) / _COARSE_SIDE, (0, 0))
        if all(proposal.score < _CLEAR for proposal in found):
            margins = [(_CLOSE_UP_MARGIN,) * 2, (_CLOSE_UP_MARGIN,) * 2, (0, 0)][: view.ndim]
            scale = max(width, height) / _CLOSE_UP_SIDE
            found += self._guess(np.pad(resize(view, _CLOSE_UP_SIDE), margins), scale, (-_CLOSE_UP_MARGIN * scale,) * 2)
        return distinct(found)

    def _guess(self, part: Pixels, scale: float, corner: tuple[float, float]) -> Iterator[Detection]:
        """`part` is a piece of the view that starts at `corner`, `scale` times smaller."""
        scores, centres, sizes, landmarks = self._network().guess(part, _PROPOSED)
        boxes = np.concatenate([(centres - sizes / 2) * scale + corner, sizes * scale], axis=1).astype(int)
        for score, box, points in zip(scores.tolist(), boxes.tolist(), landmarks * scale + corner, strict=True):
            yield Detection(Box(*box), points, score)

    def _settle(self, pixels: Pixels, rough: Floats, worth: float = 0) -> Detection | None:
        """Look again until the face is where it was expected, since YuNet underestimates how far off it is.

        Its errors change with size and with mirroring, so the estimates that agree are averaged with an unlike one.
        A look that scores under `worth` ends it.
        """
        # How much of a look the whole picture could fill.
        cover = pixels.shape[0] * pixels.shape[1] * zoom_of(similarity(rough, _LOOK_LANDMARKS)) ** 2
        side, mirrored_side = _LOOK_SIDES if cover > 0.5 else _CLOSE_UP_LOOK_SIDES
        face, estimates = None, []
        for _ in range(_MAX_LOOKS):
            seen = self._look(pixels, rough, side)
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
        other = self._look(pixels, face.landmarks, mirrored_side, mirrored=True) or face._replace(score=0)
        _, landmarks, scores = zip(*estimates, face, other, strict=True)
        return Detection(face.box, np.average(landmarks, axis=0, weights=scores), (face.score + other.score) / 2)

    def _look(self, pixels: Pixels, rough: Floats, side: int, *, mirrored: bool = False) -> Detection | None:
        to_patch = similarity(rough, _LOOK_LANDMARKS * side)
        patch = lighten(warp(pixels, to_patch, (side, side), for_network=True))
        scores, centres, sizes, landmarks = self._network().guess(patch[:, ::-1] if mirrored else patch, 0.05)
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

    def _network(self) -> "YuNet":
        with self._loading:
            if self._loaded is None:
                from .yunet_network import YuNet

                self._loaded = YuNet(self._path)
            return self._loaded


def _inverted(landmarks: Floats) -> Floats:
    """YuNet takes an upside-down face's mouth for its eyes, and the reverse."""
    return 2 * landmarks.mean(axis=0) - landmarks
