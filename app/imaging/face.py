"""Find the faces or the ear in an upload."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from .alignment import CROP_SIZE, MIN_CROP_COVERAGE, aligned_crop, crop_window, fit_crop, refine_landmarks
from .codec import Decodable, decode
from .detection import Detection, Detector, prominence
from .geometry import Box, quarter_turns, size_of
from .pixels import Picture
from .quality import is_featureless, sharpness

MAX_FACES = 100  # the most faces that are answered for one image

# Why the photo check cannot judge a frame.
NotJudgedReason = Literal["grey", "too_dark", "too_small", "no_surroundings", "networks_missing"]


class Ear(NamedTuple):
    crop: Pixels  # (112, 92) grey

    @property
    def featureless(self) -> bool:
        return is_featureless(self.crop)


def read_ear(data: Decodable) -> Ear:
    image = Image.fromarray(decode(data).pixels).convert("L")
    return Ear(np.asarray(image.resize(CROP_SIZE, Image.Resampling.LANCZOS)))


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


def find_faces(data: Decodable, detector: Detector, *, cropped: bool) -> list[Face]:
    """Return the faces in a probe image, with the subject first. Raises `no_face` if there is none."""
    picture = decode(data)
    pixels = picture.pixels
    found = [] if has_crop_size(picture) else detect(picture, detector)  # searching a crop costs 10x matching it
    if is_crop(picture, found, declared=cropped):
        crop = fit_crop(pixels)
        score, landmarks = (found[0].score, found[0].landmarks) if found else (None, None)
        return [Face(crop, None, score, None if crop is pixels else pixels, landmarks)]
    if not found:
        raise no_face_error(picture)
    reduction = _reduction(picture)
    return [
        Face(None, box_in_upload(face, picture), face.score, pixels, face.landmarks, reduction=reduction)
        for face in found
    ]


def detect(picture: Picture, detector: Detector) -> list[Detection]:
    """Detect the faces in order of prominence, which puts the subject first."""
    found = detector.find(picture.pixels, _reduction(picture))
    return sorted(found, key=lambda face: -prominence(face.box, size_of(picture.pixels)))


def is_crop(picture: Picture, found: Sequence[Detection], *, declared: bool) -> bool:
    """Decide whether an image is a face crop. Its size or the caller says so, unless the detected face disagrees."""
    if not (declared or has_crop_size(picture)):
        return False
    if not found:
        return True
    window = crop_window(picture.pixels)
    fills_it = has_crop_size(picture) or found[0].box.shared_area(window) >= MIN_CROP_COVERAGE * window.area
    return fills_it and quarter_turns(found[0].landmarks) == 0


def has_crop_size(picture: Picture) -> bool:
    return (picture.width, picture.height) == CROP_SIZE


def box_in_upload(face: Detection, picture: Picture) -> Box:
    return face.box.rescaled(size_of(picture.pixels), (picture.width, picture.height))


def no_face_error(picture: Picture) -> KernelfaceError:
    return KernelfaceError(
        Code.NO_FACE,
        f"No face was found in this {picture.width}x{picture.height} image. Send a photo of someone facing the "
        "camera, with the whole head in view.",
    )


def _reduction(picture: Picture) -> float:
    return max(picture.width, picture.height) / max(size_of(picture.pixels))
