"""From an upload to its faces."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from ..images.decode import Decodable, decode
from ..images.geometry import Box, quarter_turns, size_of
from ..images.modes import to_grey
from ..images.picture import Picture
from .alignment.framing import CROP_SIZE, crop_window, fit_crop, frame
from .alignment.landmarks import refine
from .detection.detector import Detection, Detector
from .quality import is_featureless

# A face covers about three quarters of a crop, and at most a third of an ordinary portrait.
_CROP_COVER = 0.4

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
    quality: float | None = None  # from 0 to 1, once a network that can tell has seen it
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

    @cached_property
    def surroundings(self) -> Pixels:
        """The best pixels there are of this face, grey or RGB."""
        if isinstance(self.source, bytes):
            return decode(self.source).pixels
        return self.crop if self.source is None else self.source


def find_faces(data: Decodable, detector: Detector, *, cropped: bool) -> list[Face]:
    """The faces of a probe, largest first. There is at least one."""
    picture = decode(data)
    pixels = picture.pixels
    if _has_crop_size(picture):
        crop = to_grey(pixels)
        return [Face(crop, source=None if crop is pixels else pixels)]
    found = _largest_first(picture, detector)
    if cropped and not found:
        return [Face(fit_crop(pixels), source=pixels)]
    if not found:
        raise _no_face(picture)
    if cropped and _fills_a_crop(found[0], pixels):
        return [Face(fit_crop(pixels), None, found[0].score, pixels, found[0].landmarks)]
    sizes = size_of(pixels), (picture.width, picture.height)
    reduction = max(sizes[1]) / max(sizes[0])
    return [
        Face(None, box.rescaled(*sizes), score, pixels, landmarks, reduction=reduction)
        for box, landmarks, score in found
    ]


def _has_crop_size(picture: Picture) -> bool:
    return (picture.width, picture.height) == CROP_SIZE


def _fills_a_crop(face: Detection, pixels: Pixels) -> bool:
    window = crop_window(pixels)
    return quarter_turns(face.landmarks) == 0 and face.box.shared_area(window) >= _CROP_COVER * window.area


def _largest_first(picture: Picture, detector: Detector) -> list[Detection]:
    found = detector.find(picture.pixels, max(picture.width, picture.height) / max(size_of(picture.pixels)))
    return sorted(found, key=lambda detection: -detection.box.area)


def _no_face(picture: Picture) -> KernelfaceError:
    return KernelfaceError(
        Code.NO_FACE,
        f"No face was found in this {picture.width}x{picture.height} image. Send a photo of someone facing the "
        "camera, with the whole head in view.",
    )
