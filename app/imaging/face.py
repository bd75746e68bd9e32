"""Find the faces in an upload: the interface of a detector, the steps that detectors share, and the faces found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import exp
from typing import Literal, NamedTuple, Protocol

import numpy as np
from PIL import Image

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from .alignment import CROP_SIZE, MIN_CROP_COVERAGE, aligned_crop, crop_window, fit_crop, refine_landmarks
from .codec import Decodable, decode
from .geometry import Box, quarter_turns, size_of
from .pixels import Picture
from .quality import is_featureless, sharpness

MAX_FACES = 100  # the most faces that are answered for one image
# A detector must find every clear face of at least this width, in pixels and as a fraction of the image's long side.
_MIN_WIDTH_PIXELS, _MIN_WIDTH_FRACTION = 40, 1 / 50
_SAME_FACE_OVERLAP = 0.6  # as a fraction of the smaller box
# Halfway from the centre to an edge, a face counts for 0.6 of its area, and halfway to a corner for 0.4. So a poster
# in a corner yields to the visitor, while a visitor at the side still outweighs a central face of half their width.
_OFF_CENTRE_DECAY = 2.0

# Why the photo check cannot judge a frame.
NotJudgedReason = Literal["grey", "too_dark", "too_small", "no_surroundings", "networks_missing"]


class Detection(NamedTuple):
    """A detected face, with a `score` from 0 to 1.

    `landmarks` is (5, 2): x and y of the eyes, the nose tip and the mouth's corners. The first point of each pair is on
    the left when the face is upright.
    """

    box: Box
    landmarks: Floats
    score: float


class Detector(Protocol):
    sees_every_crop: bool  # whether it finds the face in any usable crop, however tight
    enrolment_score: float  # the lowest score that is enrolled; a weaker detection may be an ear or an animal

    def allows_crop(self, crop: Pixels) -> bool:
        """Return whether a crop with no detection may still contain a face, such as a profile."""

    def find(self, pixels: Pixels, reduction: float = 1) -> list[Detection]:
        """Detect the faces in grey or RGB pixels, at any rotation and in no fixed order. This is thread-safe.

        The uploaded image was `reduction` times as wide as `pixels`.
        """

    def propose(self, pixels: Pixels, smallest: float, turns: int) -> list[Detection]:
        """Quickly search a video frame, rotated by `turns` quarter turns, for faces at least `smallest` pixels wide.

        The landmarks are rough, and some proposals are false positives.
        """

    def refine(self, pixels: Pixels, proposal: Detection) -> Detection | None:
        """Return the proposal as `find` would have detected it, or None if it is not a face."""


@dataclass(frozen=True, eq=False)
class Face:
    """One face in an image.

    `box` is its position in the upright upload, and None for a crop. `score` is the detector's, and None if no detector
    found the face. `source` is the image, decoded or still encoded, and None if it holds nothing more than the crop.
    `landmarks` are in the source's coordinates, and only a newly detected face has them.

    For a face restored from the store, the source is the stored region, and `box` is relative to that region. The faces
    of a template have no pixels.
    """

    given_crop: Pixels | None
    box: Box | None = None
    score: float | None = None
    source: Pixels | bytes | None = None
    landmarks: Floats | None = None
    quality: float | None = None  # from 0 to 1; set once an embedding network has seen the face
    reduction: float = 1.0  # the upload was this many times as wide as the source is
    photo_scores: tuple[float | NotJudgedReason, ...] = ()  # one for each frame that the photo check has seen

    @cached_property
    def crop(self) -> Pixels:
        """The aligned face: grey, (112, 92) and upright."""
        if self.given_crop is not None:
            return self.given_crop
        assert self.landmarks is not None
        return aligned_crop(self.surroundings, refine_landmarks(self.surroundings, self.landmarks))

    @cached_property
    def featureless(self) -> bool:
        """Whether the image is blank or noise. A detected face never is, so its crop need not be computed."""
        return self.score is None and is_featureless(self.crop)

    @property
    def sharpness(self) -> float:
        """Sharpness from 0 to 1. The detector's landmarks are accurate enough for this, without refinement."""
        if self.given_crop is None and self.landmarks is not None:
            return sharpness(aligned_crop(self.surroundings, self.landmarks))
        return sharpness(self.crop)

    @cached_property
    def surroundings(self) -> Pixels:
        """The best available pixels of this face, grey or RGB."""
        if isinstance(self.source, bytes):
            return decode(self.source).pixels
        return self.crop if self.source is None else self.source


NO_FACE = Face(None)  # the face of a probe that has only an ear


def find_faces(data: Decodable, detector: Detector, *, cropped: bool) -> list[Face]:
    """Return the faces in a probe image, with the subject first. Raises `no_face` if there is none."""
    picture = decode(data)
    found = [] if picture.size == CROP_SIZE else detect(picture, detector)  # searching a crop costs 10x matching it
    if is_crop(picture, found, declared=cropped):
        crop = fit_crop(picture.pixels)
        score, landmarks = (found[0].score, found[0].landmarks) if found else (None, None)
        return [Face(crop, None, score, None if crop is picture.pixels else picture.pixels, landmarks)]
    if not found:
        raise no_face_error(picture)
    return [
        Face(None, picture.in_upload(box), score, picture.pixels, landmarks, reduction=picture.reduction)
        for box, landmarks, score in found
    ]


def read_ear(data: Decodable) -> Pixels:
    """Scale the whole of an ear's image to a grey crop."""
    image = Image.fromarray(decode(data).pixels).convert("L")
    return np.asarray(image.resize(CROP_SIZE, Image.Resampling.LANCZOS))


def detect(picture: Picture, detector: Detector) -> list[Detection]:
    """Detect the faces in order of prominence, which puts the subject first."""
    found = detector.find(picture.pixels, picture.reduction)
    return sorted(found, key=lambda face: -prominence(face.box, size_of(picture.pixels)))


def prominence(box: Box, size: tuple[int, int]) -> float:
    """Return a face's area, discounted by its distance from the image's centre. The subject is the most prominent."""
    across, down = (2 * box.x + box.width) / size[0] - 1, (2 * box.y + box.height) / size[1] - 1
    return box.area * exp(-_OFF_CENTRE_DECAY * (across**2 + down**2))


def is_crop(picture: Picture, found: Sequence[Detection], *, declared: bool) -> bool:
    """Decide whether an image is a face crop. Its size or the caller says so, unless the detected face disagrees."""
    if found and quarter_turns(found[0].landmarks):
        return False
    if picture.size == CROP_SIZE:
        return True
    if declared and found:
        window = crop_window(picture.pixels)
        return found[0].box.shared_area(window) >= MIN_CROP_COVERAGE * window.area
    return declared


def no_face_error(picture: Picture) -> KernelfaceError:
    return KernelfaceError(
        Code.NO_FACE,
        f"No face was found in this {picture.width}x{picture.height} image. Send a photo of someone facing the "
        "camera, with the whole head in view.",
    )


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
    boxes = np.array([detection.box for detection in detections])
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
