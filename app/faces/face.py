"""From an upload to its faces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from ..images.decode import Decodable, decode
from ..images.geometry import Box, quarter_turns, size_of
from ..images.picture import Picture
from .alignment.framing import CROP_COVER, CROP_SIZE, crop_window, fit_crop, frame
from .alignment.landmarks import refine
from .detection.detector import Detection, Detector
from .quality import is_featureless, sharpness
from .subject import prominence

MAX_FACES = 100  # of one picture, that are answered

# Why the photo check cannot judge a frame.
Unjudged = Literal["grey", "too_dark", "too_small", "no_surroundings", "networks_missing"]


@dataclass(frozen=True, eq=False)
class Face:
    """One face. `box` places it in the upload as the user sees that, and is None for a crop.

    `score` is the detector's, and None if none saw the face. `source` is the picture, as pixels or still encoded,
    and None when the crop says everything. `landmarks` lie in the source, and are None unless the face was just
    detected. For a restored face the source is the stored region, and `box` lies in that.
    A template's faces have no pixels.
    """

    given_crop: Pixels | None
    box: Box | None = None
    score: float | None = None
    source: Pixels | bytes | None = None
    landmarks: Floats | None = None
    quality: float | None = None  # from 0 to 1: how well the picture shows the face, once a network has seen it
    reduction: float = 1.0  # the upload was this many times as wide as the source is
    photo_scores: tuple[float | Unjudged, ...] = ()  # one for each frame that the photo check has seen

    @cached_property
    def crop(self) -> Pixels:
        """Grey, (112, 92) and upright."""
        if self.given_crop is not None:
            return self.given_crop
        assert self.landmarks is not None
        return frame(self.surroundings, refine(self.surroundings, self.landmarks))

    @cached_property
    def featureless(self) -> bool:
        """Blank or noise, which a detected face is not. Its crop, which may never be needed, is then left uncut."""
        return self.score is None and is_featureless(self.crop)

    @property
    def sharpness(self) -> float:
        """From 0 to 1. The detector's own framing does for this, so the crop may stay uncut."""
        if self.given_crop is None and self.landmarks is not None:
            return sharpness(frame(self.surroundings, self.landmarks))
        return sharpness(self.crop)

    @cached_property
    def surroundings(self) -> Pixels:
        """The best pixels there are of this face, grey or RGB."""
        if isinstance(self.source, bytes):
            return decode(self.source).pixels
        return self.crop if self.source is None else self.source


def find_faces(data: Decodable, detector: Detector, *, cropped: bool) -> list[Face]:
    """The faces of a probe, the subject first. There is at least one."""
    picture = decode(data)
    pixels = picture.pixels
    found = [] if has_crop_size(picture) else detect(picture, detector)  # a search would take ten times the answer
    if is_crop(picture, found, declared=cropped):
        crop = fit_crop(pixels)
        score, landmarks = (found[0].score, found[0].landmarks) if found else (None, None)
        return [Face(crop, None, score, None if crop is pixels else pixels, landmarks)]
    if not found:
        raise no_face(picture)
    reduction = _reduction(picture)
    return [
        Face(None, box_in_upload(face, picture), face.score, pixels, face.landmarks, reduction=reduction)
        for face in found
    ]


def detect(picture: Picture, detector: Detector) -> list[Detection]:
    """The subject first, and the others by their prominence."""
    found = detector.find(picture.pixels, _reduction(picture))
    return sorted(found, key=lambda face: -prominence(face.box, size_of(picture.pixels)))


def is_crop(picture: Picture, found: Sequence[Detection], *, declared: bool) -> bool:
    """A picture's size, or its sender, may say that it is a crop. That stands unless the face in it says otherwise."""
    if not (declared or has_crop_size(picture)):
        return False
    if not found:
        return True
    window = crop_window(picture.pixels)
    fills_it = has_crop_size(picture) or found[0].box.shared_area(window) >= CROP_COVER * window.area
    return fills_it and quarter_turns(found[0].landmarks) == 0


def has_crop_size(picture: Picture) -> bool:
    return (picture.width, picture.height) == CROP_SIZE


def box_in_upload(face: Detection, picture: Picture) -> Box:
    return face.box.rescaled(size_of(picture.pixels), (picture.width, picture.height))


def no_face(picture: Picture) -> KernelfaceError:
    return KernelfaceError(
        Code.NO_FACE,
        f"No face was found in this {picture.width}x{picture.height} image. Send a photo of someone facing the "
        "camera, with the whole head in view.",
    )


def _reduction(picture: Picture) -> float:
    return max(picture.width, picture.height) / max(size_of(picture.pixels))
