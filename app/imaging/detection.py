"""The detectors' interface, and the choice of a picture's subject."""

from collections.abc import Callable, Sequence
from math import exp
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Floats, Pixels
from .alignment import CROP_LANDMARKS
from .geometry import Box, fit_similarity, quarter_turns, size_of, transform_scale

# Every clear face is found that is this wide, in pixels and as a share of the picture's long side.
_SMALLEST_WIDTH, _SMALLEST_SHARE = 40, 1 / 50
_SAME_FACE_OVERLAP = 0.6

Size = tuple[int, int]

# Halfway from the centre to an edge, a face counts for 0.6 of its area, and halfway to a corner for 0.4. So a poster
# in a corner yields to the visitor, while a visitor at the side still outweighs a central face of half their width.
_FALL_OFF = 2.0
# A second face with this share of the subject's area may be the one that was meant, however unclear it is.
_RIVAL_AREA = 0.5
# From the eye to the face's outline, in a crop's pixels.
_CHEEK_WIDTH = 20


class Detection(NamedTuple):
    """`landmarks` is (5, 2): x and y of the eyes, the nose tip and the mouth's corners.

    Of each pair, the first is on the left once the face is upright. `score` runs from 0 to 1.
    """

    box: Box
    landmarks: Floats
    score: float


class Detector(Protocol):
    @property
    def sees_every_crop(self) -> bool:
        """Whether it sees the face in any usable crop, however tight, so that finding none is proof of none."""
        ...

    @property
    def enrolment_score(self) -> float:
        """What it finds with a lower score may be an ear or an animal, and is not enrolled."""
        ...

    def allows_crop(self, crop: Pixels) -> bool:
        """Whether a crop in which it finds no face may hold one all the same, such as a profile."""
        ...

    def find(self, pixels: Pixels, reduction: float = 1) -> list[Detection]:
        """Detect the faces in grey or RGB pixels, in any order and any way up. Safe to call from several threads.

        The upload was `reduction` times as wide as the pixels are.
        """
        ...

    def propose(self, pixels: Pixels, smallest: float, turns: int) -> list[Detection]:
        """One quick search of a camera's frame, turned by so many quarters, for faces from `smallest` pixels wide.

        Their landmarks are rough, and some are clutter.
        """
        ...

    def refine(self, pixels: Pixels, proposal: Detection) -> Detection | None:
        """The proposal as `find` would give it, or None if it is no face."""
        ...


def smallest_face(pixels: Pixels, reduction: float) -> float:
    """The width of the smallest face that must be found."""
    return max(_SMALLEST_WIDTH / reduction, _SMALLEST_SHARE * max(size_of(pixels)))


def rotation_search(search: Callable[[int], list[Detection]], clear_score: float) -> list[Detection]:
    """`search` turns the picture by so many quarters. It is turned only until a clear face stands upright in it."""
    as_sent = search(0)
    for turns in (0, 2, 1, 3):
        faces = search(turns) if turns else as_sent
        if any(face.score >= clear_score and quarter_turns(face.landmarks) == turns for face in faces):
            return faces
    return as_sent


def suppress_overlaps(detections: list[Detection]) -> list[Detection]:
    """The best detection of each face, best first."""
    if len(detections) < 2:
        return detections
    boxes = np.array([detection.box for detection in detections]).reshape(-1, 4)
    scores = np.array([detection.score for detection in detections])
    return [detections[index] for index in best_of_each_face(scores, boxes[:, :2], boxes[:, 2:])]


def best_of_each_face(scores: Floats, corners: Floats, sizes: Floats) -> list[int]:
    """Non-maximum suppression. Returns indices, best first. Boxes are given by (n, 2) top left corners and sizes."""
    (lefts, tops), (rights, bottoms) = corners.T, (corners + sizes).T
    least_shared = _SAME_FACE_OVERLAP * sizes[:, 0] * sizes[:, 1]
    kept, waiting = [], np.ones(len(scores), bool)
    for best in np.argsort(-scores, kind="stable").tolist():
        if waiting[best]:
            kept.append(best)
            widths = np.minimum(rights[best], rights) - np.maximum(lefts[best], lefts)
            heights = np.minimum(bottoms[best], bottoms) - np.maximum(tops[best], tops)
            waiting &= np.maximum(widths, 0) * heights < np.minimum(least_shared[best], least_shared)
    return kept


def prominence(box: Box, size: Size) -> float:
    """A face's area, discounted by its distance from the picture's centre. The subject has the most."""
    across, down = (2 * box.x + box.width) / size[0] - 1, (2 * box.y + box.height) / size[1] - 1
    return box.area * exp(-_FALL_OFF * (across**2 + down**2))


def is_ambiguous(
    subject: Detection, others: Sequence[Detection], size: Size, can_enrol: Callable[[Detection], bool]
) -> bool:
    """Whether the sender could have meant one of the other faces."""
    centre = Box(size[0] // 2, size[1] // 2, 1, 1)
    is_aimed_at = subject.box.shared_area(centre) and not _is_cut_off(subject, size)

    def is_rival(other: Detection) -> bool:
        if is_aimed_at and other.box.area <= subject.box.area and _is_cut_off(other, size):
            return False  # a bystander who is partly outside a portrait
        return (
            other.box.area > _RIVAL_AREA * subject.box.area
            or other.box.shared_area(centre) > subject.box.shared_area(centre)
            or can_enrol(other)
        )

    return any(map(is_rival, others))


def _is_cut_off(face: Detection, size: Size) -> bool:
    room = min(face.landmarks.min(), (size - face.landmarks).min())
    return room < _CHEEK_WIDTH * transform_scale(fit_similarity(CROP_LANDMARKS, face.landmarks))
