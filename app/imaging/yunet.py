"""Find faces and their five landmarks with YuNet.

A lenient search of the reduced image proposes faces. The network then runs again on an aligned patch around each
proposal, which gives the final score, box and landmarks.
"""

from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Floats, Pixels
from .alignment import CROP_LANDMARKS, MIN_CROP_COVERAGE
from .face import Detection, min_face_width, non_maximum_suppression, rotation_search, suppress_overlaps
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

# The lowest score of a detection. False positives score less, and so do faces in deep shadow, which `locate` still
# uses.
_DETECTION_SCORE = 0.8
# A sharp face that is upside down can average 0.91 over its proposal and its patch, while seeming upright.
_UPRIGHT_SCORE = 0.92
# A sideways face can score 0.88 while seeming upright.
_NOT_SIDEWAYS_SCORE = 0.9
# The patch underrates a face whose brow and chin are outside the image, so the proposal's score minus this also counts.
_PROPOSAL_DISCOUNT = 0.04

# The next three are fractions of a patch's side. A face that is further off centre is a neighbour.
_PATCH_LANDMARKS = (CROP_LANDMARKS - (45.5, 60)) / 116 + 0.5
_MAX_OFFSET = 0.25
_CONVERGED_OFFSET = 0.07
# The sides, in pixels, of the plain and the mirrored patch. A face whose outline is cut off needs larger patches.
_PATCH_SIDES, _CLOSE_UP_PATCH_SIDES = (128, 96), (192, 160)
_HINT_PATCH_SIDE = 64
_MAX_ITERATIONS = 3
_MIRRORED_ORDER = [1, 0, 2, 4, 3]

# YuNet proposes nearly every face from this width up to about 300 pixels, and under half of those of 16.
_MIN_DETECTABLE_WIDTH = 25.6
# Bounds on the long side of the searched image. Small images are cheap, so they are searched for smaller faces too.
_MIN_SIDE, _MAX_SIDE = 160, 1280
# A large image is searched in strips, to bound memory. A further pass at `_COARSE_SIDE` finds the largest faces.
_STRIP_AREA, _STRIP_OVERLAP, _COARSE_SIDE = 1280 * 320, 64, 320
_DARK_GAMMA = 0.5

_PROPOSAL_SCORE = 0.2
# In video, a faint face can wait for a better frame, and false positives would cost time in every frame.
_VIDEO_PROPOSAL_SCORE = 0.6
# More faces of the minimum size than fit in an image.
_MAX_PROPOSALS = 1500
# Other rotations are first tried at a reduced scale. The smallest face is 13 pixels wide there and scores very low, so
# the best few hints are each checked on a small patch.
_TRIAL_SCALE, _HINT_SCORE, _MAX_HINTS = 0.52, 0.07, 3
# Few things other than faces reach this score.
_LIKELY_SCORE = 0.6
# Nearly all upright faces reach this score, and almost nothing else does.
_CLEAR_SCORE = 0.85
# A face with less than this fraction of another face's area is hardly ever the subject.
_BACKGROUND_AREA = 0.5
# Crops of full profiles score from 0.77, of ears up to 0.62, and of rooms and scenery under 0.5.
_PROFILE_SCORE = 0.7


class YuNetDetector:
    """The network is loaded on first use. A bad file raises `weights_invalid` at that point."""

    sees_every_crop = True
    enrolment_score = _CLEAR_SCORE

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loading = Lock()
        self._loaded: YuNet | None = None

    def allows_crop(self, crop: Pixels) -> bool:
        faces = self._candidates(crop, 1)
        return any(face.score >= _PROFILE_SCORE and face.box.area >= MIN_CROP_COVERAGE * crop.size for face in faces)

    def find(self, pixels: Pixels, reduction: float = 1) -> list[Detection]:
        return [face for face in self._candidates(pixels, reduction) if face.score >= _DETECTION_SCORE]

    def propose(self, pixels: Pixels, smallest: float, turns: int) -> list[Detection]:
        longest = max(size_of(pixels))
        side = min(max(round(longest * _MIN_DETECTABLE_WIDTH / smallest / 32) * 32, _MIN_SIDE), longest, _MAX_SIDE)
        return self._one_pass(pixels, lighten(resize(pixels, side)), turns, _VIDEO_PROPOSAL_SCORE)

    def refine(self, pixels: Pixels, proposal: Detection) -> Detection | None:
        face = _confirm(self._network(), pixels, proposal)
        return face if face and face.score >= _DETECTION_SCORE else None

    def locate(self, pixels: Pixels, box: Box) -> Floats | None:
        """Return the landmarks of a face that is known to be in `box`, however low its score."""
        faces = [face for face in self._candidates(pixels, 1) if face.box.overlap(box) > 0.5]
        if found := [face for face in faces if face.score >= _DETECTION_SCORE]:
            return max(found, key=lambda face: face.box.mutual_overlap(box)).landmarks
        return faces[0].landmarks if faces else None

    def _candidates(self, pixels: Pixels, reduction: float) -> list[Detection]:
        """Return every plausible face, best first, including those that score too low to be a detection."""
        longest = max(size_of(pixels))
        side = min(max(round(longest * _MIN_DETECTABLE_WIDTH / min_face_width(pixels, reduction)), _MIN_SIDE), longest)
        small = lighten(resize(pixels, side))

        # Most large images with no upright face show an empty room, so each further search needs a hint of a face.
        is_large = side > _COARSE_SIDE
        upright = self._propose(pixels, small, 0, _HINT_SCORE)

        def search(turns: int) -> list[Detection]:
            if turns and is_large:
                reduced = resize(small, round(side * _TRIAL_SCALE))
                if not self._hints_at_a_face(pixels, self._one_pass(pixels, reduced, turns, _HINT_SCORE)):
                    return []
            return self._confirmed(pixels, self._propose(pixels, small, turns) if turns else upright)

        faces = rotation_search(search, _CLEAR_SCORE)
        best = faces[0].score if faces else 0
        faint = [proposal for proposal in upright if proposal.score <= _PROPOSAL_SCORE]
        if best >= _DETECTION_SCORE or (is_large and best < _LIKELY_SCORE and not self._hints_at_a_face(pixels, faint)):
            return faces
        finer_and_lighter = with_gamma(resize(pixels, min(longest, _MAX_SIDE)), _DARK_GAMMA)
        return suppress_overlaps(faces + self._confirmed(pixels, self._propose(pixels, finer_and_lighter, 0)))

    def _hints_at_a_face(self, pixels: Pixels, hints: list[Detection]) -> bool:
        return any(
            hint.score >= _LIKELY_SCORE or _small_patch_score(self._network(), pixels, hint.landmarks) >= _LIKELY_SCORE
            for hint in hints[:_MAX_HINTS]
        )

    def _confirmed(self, pixels: Pixels, proposals: list[Detection]) -> list[Detection]:
        """Check proposals, best first. Once a face is certainly upright, much smaller faces get a cheaper check."""
        faces: list[Detection] = []
        for proposal in (proposal for proposal in proposals if proposal.score > _PROPOSAL_SCORE):
            sure_area = max((face.box.area for face in faces if face.score >= _UPRIGHT_SCORE), default=0)
            is_background = proposal.box.area < _BACKGROUND_AREA * sure_area
            if is_background and not self._hints_at_a_face(pixels, [proposal]):
                continue
            face = _confirm(self._network(), pixels, proposal, may_turn=not is_background)
            if face and face.score >= _PROPOSAL_SCORE:
                faces.append(face)
        return suppress_overlaps(faces)

    def _one_pass(self, pixels: Pixels, small: Pixels, turns: int, min_score: float) -> list[Detection]:
        rotated, to_rotated = turn(small, turns)
        return _to_detections([self._network().predict(rotated, min_score)], to_rotated, small, pixels)

    def _propose(
        self, pixels: Pixels, small: Pixels, turns: int, min_score: float = _PROPOSAL_SCORE
    ) -> list[Detection]:
        network, (rotated, to_rotated) = self._network(), turn(small, turns)
        width, height = size_of(rotated)
        rows = _STRIP_AREA // width // 32 * 32
        tops = range(0, max(height - _STRIP_OVERLAP, 1), rows - _STRIP_OVERLAP)
        passes = [network.predict(rotated[top : top + rows], min_score).moved(down=top) for top in tops]
        if (scale := max(width, height) / _COARSE_SIDE) > 1.5:
            passes.append(network.predict(resize(rotated, _COARSE_SIDE), _PROPOSAL_SCORE).moved(scale=scale))
        return _to_detections(passes, to_rotated, small, pixels)

    def _network(self) -> "YuNet":
        with self._loading:
            if self._loaded is None:
                from .yunet_network import YuNet

                self._loaded = YuNet(self._path)
            return self._loaded


def _to_detections(passes: list["Proposals"], to_rotated: Floats, small: Pixels, pixels: Pixels) -> list[Detection]:
    """Keep the best proposal for each face, and map it from the rotated `small` image back into `pixels`."""
    scores, sizes, points = (np.concatenate(parts) for parts in zip(*passes, strict=True))
    kept = non_maximum_suppression(scores, points[:, 0] - sizes / 2, sizes)[:_MAX_PROPOSALS]
    scale = np.divide(size_of(pixels), size_of(small))
    points = (inverse_transform_points(points[kept], to_rotated) + 0.5) * scale - 0.5
    sizes = sizes[kept] @ abs(to_rotated[:, :2]) * scale
    boxes = np.hstack([points[:, 0] - sizes / 2, sizes]).tolist()
    return [
        Detection(Box.within(size_of(pixels), *box), landmarks, score)
        for box, landmarks, score in zip(boxes, points[:, 1:], scores[kept].tolist(), strict=True)
    ]


def _confirm(network: "YuNet", pixels: Pixels, proposal: Detection, *, may_turn: bool = True) -> Detection | None:
    """Re-detect a proposed face on aligned patches. The result may have another rotation, or a very low score."""
    face = _converge(network, pixels, proposal.landmarks)
    if face and (face.score + proposal.score) / 2 >= _UPRIGHT_SCORE:
        return face
    score = max(face.score if face else 0, proposal.score - _PROPOSAL_DISCOUNT)
    best, seen = face and face._replace(score=score), face.landmarks if face else proposal.landmarks
    if not may_turn:
        return best
    for turns in (2, 1, 3) if _DETECTION_SCORE <= score < _NOT_SIDEWAYS_SCORE else (2,):
        turned = _converge(
            network, pixels, _rotated_landmarks(seen, turns), min_score=max(score - 0.1, _DETECTION_SCORE / 2)
        )
        if turned and turned.score > max(score, _DETECTION_SCORE):
            best, score = turned, turned.score
    return best


def _small_patch_score(network: "YuNet", pixels: Pixels, rough: Floats) -> float:
    """Return the score of one small patch around the `rough` landmarks."""
    face = _detect_in_patch(network, pixels, rough, _HINT_PATCH_SIDE)
    return face.score if face else 0


def _converge(network: "YuNet", pixels: Pixels, rough: Floats, min_score: float = 0) -> Detection | None:
    """Realign and re-detect until the landmarks stop moving, since YuNet underestimates large offsets.

    Its errors vary with size and mirroring, so the converged estimates are averaged with one from a mirrored patch of
    another size. The iteration stops at a score below `min_score`.
    """
    # The fraction of a patch that the whole image could fill.
    patch_scale = transform_scale(fit_similarity(rough, _PATCH_LANDMARKS))
    cover = pixels.shape[0] * pixels.shape[1] * patch_scale**2
    side, mirrored_side = _PATCH_SIDES if cover > 0.5 else _CLOSE_UP_PATCH_SIDES
    face, estimates = None, []
    for _ in range(_MAX_ITERATIONS):
        seen = _detect_in_patch(network, pixels, rough, side)
        if not seen or seen.score < max(min_score, face.score - 0.1 if face else 0):
            break
        face = seen
        if np.hypot(*(face.landmarks - rough).T).mean() * patch_scale < _CONVERGED_OFFSET:
            estimates.append(face._replace(landmarks=rough))
            break
        rough, patch_scale = face.landmarks, transform_scale(fit_similarity(face.landmarks, _PATCH_LANDMARKS))
    if not face:
        return None
    other = _detect_in_patch(network, pixels, face.landmarks, mirrored_side, mirrored=True) or face._replace(score=0)
    estimates += [face, other]
    landmarks = sum(each.score * each.landmarks for each in estimates) / sum(each.score for each in estimates)
    return Detection(face.box, np.asarray(landmarks), (face.score + other.score) / 2)


def _detect_in_patch(
    network: "YuNet", pixels: Pixels, rough: Floats, side: int, *, mirrored: bool = False
) -> Detection | None:
    """Detect the face at the centre of a patch that is aligned by the `rough` landmarks."""
    to_patch = fit_similarity(rough, _PATCH_LANDMARKS * side)
    if mirrored:
        to_patch[0] = (0, 0, side - 1) - to_patch[0]
    patch = lighten(warp(pixels, to_patch, (side, side), for_network=True, sparse=True))
    scores, sizes, points = network.predict(patch, 0.05)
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


def _rotated_landmarks(landmarks: Floats, quarters: int) -> Floats:
    """Rotate landmarks about their centre. YuNet fits upright landmarks even to a face that is upside down."""
    centre = landmarks.mean(axis=0)
    return (landmarks - centre) @ np.linalg.matrix_power([[0, 1], [-1, 0]], quarters) + centre
