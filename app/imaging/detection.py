"""The interface of a face detector, the steps that the detectors share, and the choice of a photo's subject."""

from collections.abc import Callable, Sequence
from math import exp
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Floats, Pixels
from .alignment import CROP_LANDMARKS
from .geometry import Box, fit_similarity, quarter_turns, size_of, transform_scale

# A detector must find every clear face of at least this width, in pixels and as a fraction of the image's long side.
_MIN_WIDTH_PIXELS, _MIN_WIDTH_FRACTION = 40, 1 / 50
_SAME_FACE_OVERLAP = 0.6

_Size = tuple[int, int]

# Halfway from the centre to an edge, a face counts for 0.6 of its area, and halfway to a corner for 0.4. So a poster
# in a corner yields to the visitor, while a visitor at the side still outweighs a central face of half their width.
_OFF_CENTRE_DECAY = 2.0
# A second face with this fraction of the subject's area may be the intended person, however unclear it is.
_RIVAL_AREA = 0.5
# The distance from the eye to the face's outline, in pixels of a crop.
_CHEEK_WIDTH = 20


class Detection(NamedTuple):
    """A detected face, with a `score` from 0 to 1.

    `landmarks` is (5, 2): x and y of the eyes, the nose tip and the mouth's corners. The first point of each pair is on
    the left when the face is upright.
    """

    box: Box
    landmarks: Floats
    score: float


class Detector(Protocol):
    @property
    def sees_every_crop(self) -> bool:
        """Whether the detector finds the face in any usable crop, however tight, so that no detection means no face."""
        ...

    @property
    def enrolment_score(self) -> float:
        """The lowest score that is enrolled. A weaker detection may be an ear or an animal."""
        ...

    def allows_crop(self, crop: Pixels) -> bool:
        """Return whether a crop with no detection may still contain a face, such as a profile."""
        ...

    def find(self, pixels: Pixels, reduction: float = 1) -> list[Detection]:
        """Detect the faces in grey or RGB pixels, at any rotation and in no fixed order. This is thread-safe.

        The uploaded image was `reduction` times as wide as `pixels`.
        """
        ...

    def propose(self, pixels: Pixels, smallest: float, turns: int) -> list[Detection]:
        """Quickly search a video frame, rotated by `turns` quarter turns, for faces at least `smallest` pixels wide.

        The landmarks are rough, and some proposals are false positives.
        """
        ...

    def refine(self, pixels: Pixels, proposal: Detection) -> Detection | None:
        """Return the proposal as `find` would have detected it, or None if it is not a face."""
        ...


def min_face_width(pixels: Pixels, reduction: float) -> float:
    """Return the width, in `pixels`, of the smallest face that must be found."""
    return max(_MIN_WIDTH_PIXELS / reduction, _MIN_WIDTH_FRACTION * max(size_of(pixels)))


def rotation_search(search: Callable[[int], list[Detection]], clear_score: float) -> list[Detection]:
    """Call `search` with each number of quarter turns, until it finds a clear face that is upright at that rotation."""
    unrotated = search(0)
    for turns in (0, 2, 1, 3):
        faces = search(turns) if turns else unrotated
        if any(face.score >= clear_score and quarter_turns(face.landmarks) == turns for face in faces):
            return faces
    return unrotated


def suppress_overlaps(detections: list[Detection]) -> list[Detection]:
    """Keep the best detection of each face, in order of score."""
    if len(detections) < 2:
        return detections
    boxes = np.array([detection.box for detection in detections]).reshape(-1, 4)
    scores = np.array([detection.score for detection in detections])
    return [detections[index] for index in non_maximum_suppression(scores, boxes[:, :2], boxes[:, 2:])]


def non_maximum_suppression(scores: Floats, corners: Floats, sizes: Floats) -> list[int]:
    """Return the indices of the boxes to keep, best first. `corners` (top left) and `sizes` are (n, 2)."""
    (lefts, tops), (rights, bottoms) = corners.T, (corners + sizes).T
    min_overlap = _SAME_FACE_OVERLAP * sizes[:, 0] * sizes[:, 1]
    kept, remaining = [], np.ones(len(scores), bool)
    for best in np.argsort(-scores, kind="stable").tolist():
        if remaining[best]:
            kept.append(best)
            widths = np.minimum(rights[best], rights) - np.maximum(lefts[best], lefts)
            heights = np.minimum(bottoms[best], bottoms) - np.maximum(tops[best], tops)
            remaining &= np.maximum(widths, 0) * heights < np.minimum(min_overlap[best], min_overlap)
    return kept


def prominence(box: Box, size: _Size) -> float:
    """Return a face's area, discounted by its distance from the image's centre. The subject is the most prominent."""
    across, down = (2 * box.x + box.width) / size[0] - 1, (2 * box.y + box.height) / size[1] - 1
    return box.area * exp(-_OFF_CENTRE_DECAY * (across**2 + down**2))


def is_ambiguous(
    subject: Detection, others: Sequence[Detection], size: _Size, can_enrol: Callable[[Detection], bool]
) -> bool:
    """Return whether one of the other faces, and not the subject, could be the person to enrol."""
    centre = Box(size[0] // 2, size[1] // 2, 1, 1)
    is_centred = subject.box.shared_area(centre) and not _is_cut_off(subject, size)

    def is_rival(other: Detection) -> bool:
        if is_centred and other.box.area <= subject.box.area and _is_cut_off(other, size):
            return False  # a bystander who is partly outside a portrait
        return (
            other.box.area > _RIVAL_AREA * subject.box.area
            or other.box.shared_area(centre) > subject.box.shared_area(centre)
            or can_enrol(other)
        )

    return any(map(is_rival, others))


def _is_cut_off(face: Detection, size: _Size) -> bool:
    margin = min(face.landmarks.min(), (size - face.landmarks).min())
    return margin < _CHEEK_WIDTH * transform_scale(fit_similarity(CROP_LANDMARKS, face.landmarks))
