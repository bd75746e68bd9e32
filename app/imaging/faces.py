"""From an upload to its faces: all of them for a probe, and one safe portrait for enrolment."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from .decode import Decodable, Picture, decode
from .encode import decode_png, encode_jpeg, encode_png
from .finder import Detection, Finder
from .framing import CROP_LANDMARKS, CROP_SIZE, REGION_SIDE, cut_region, fit_crop, frame, shrink
from .geometry import Box, similarity, size_of, zoom_of
from .landmarks import refine
from .modes import to_grey
from .quality import is_blurred, is_featureless

# An enrolled face must have this many times the area of any other in its photo.
DOMINANCE = 2.0
# The least width, in pixels, of what is enlarged to an enrolled crop.
MIN_FACE_WIDTH = 46


@dataclass(frozen=True, eq=False)
class Face:
    """One face. `crop` is (112, 92) grey; `box` places it in the upright upload, and is None for a crop.

    `source` is the picture that the crop came from, as pixels or still encoded, and None when the crop
    says everything. `landmarks` lie in the source, and are None unless the face was just detected.
    For a restored face the source is the stored region, and `box` lies in that.
    """

    given_crop: Pixels | None
    box: Box | None = None
    score: float | None = None
    source: Pixels | bytes | None = None
    landmarks: Floats | None = None

    @cached_property
    def crop(self) -> Pixels:
        if self.given_crop is not None:
            return self.given_crop
        assert self.landmarks is not None
        return frame(self.surroundings, refine(self.surroundings, self.landmarks))

    @cached_property
    def featureless(self) -> bool:
        return is_featureless(self.crop)

    @cached_property
    def surroundings(self) -> Pixels:
        """The best pixels there are of this face, grey or RGB."""
        if isinstance(self.source, bytes):
            return decode(self.source).pixels
        return self.crop if self.source is None else self.source


@dataclass(frozen=True)
class Portrait:
    """What is stored of an enrolled image.

    `digest` is the SHA-256 of its decoded pixels, and `crop` a 92x112 grey PNG. `region` is a JPEG around
    the face, or None when the crop says everything. `box` is the face in the region, or None for a crop.
    """

    digest: str
    crop: bytes
    region: bytes | None
    box: Box | None


def find_faces(data: Decodable, finder: Finder, *, cropped: bool) -> list[Face]:
    """The faces of a probe, largest first. There is at least one."""
    picture = decode(data)
    if _is_crop(picture, cropped):
        crop = fit_crop(picture.pixels)
        return [Face(crop, None, None, None if crop is picture.pixels else picture.pixels)]
    faces = []
    for box, landmarks, score in _detect(picture, finder):
        full_size_box = box.rescaled(size_of(picture.pixels), (picture.width, picture.height))
        faces.append(Face(None, full_size_box, score, picture.pixels, landmarks))
    return faces


def take_portrait(data: Decodable, finder: Finder, *, cropped: bool) -> Portrait:
    """The one face that an image enrols. Where that would be a guess or unsafe, the error says why."""
    picture = decode(data)
    pixels = _without_false_colour(picture.pixels)
    if _is_crop(picture, cropped):
        crop, box = fit_crop(pixels), None
        region = None if crop is pixels else shrink(pixels, REGION_SIDE)
        _refuse_blank(crop)
        _refuse_small(min(picture.width, picture.height * CROP_SIZE[0] / CROP_SIZE[1]))
    else:
        face = _dominant(_detect(picture, finder))
        landmarks = refine(pixels, face.landmarks)
        crop = frame(pixels, landmarks)
        region, box = cut_region(pixels, face.box)
        _refuse_small(CROP_SIZE[0] * zoom_of(similarity(CROP_LANDMARKS, landmarks)))
        _refuse_blank(crop)
    _refuse_blurred(crop)
    digest = hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()
    return Portrait(digest, encode_png(crop), None if region is None else encode_jpeg(region), box)


def restore_face(portrait: Portrait) -> Face:
    return Face(decode_png(portrait.crop), portrait.box, source=portrait.region)


def _is_crop(picture: Picture, cropped: bool) -> bool:
    return cropped or (picture.width, picture.height) == CROP_SIZE


def _without_false_colour(pixels: Pixels) -> Pixels:
    """A grey picture is the same picture in a container that only has RGB."""
    if pixels.ndim == 3 and all((pixels[..., 0] == pixels[..., channel]).all() for channel in (1, 2)):
        return to_grey(pixels)
    return pixels


def _detect(picture: Picture, finder: Finder) -> list[Detection]:
    if detections := finder.find(picture.pixels):
        return sorted(detections, key=lambda detection: -detection.box.area)
    raise KernelfaceError(
        Code.NO_FACE,
        f"No face was found in this {picture.width}x{picture.height} image. Send a photo of someone facing "
        "the camera. If the image is already a face crop, send it at 92x112 or add `cropped=true`.",
    )


def _dominant(detections: list[Detection]) -> Detection:
    comparable = sum(DOMINANCE * other.box.area > detections[0].box.area for other in detections)
    if comparable > 1:
        raise KernelfaceError(
            Code.SEVERAL_FACES,
            f"The photo has {comparable} faces of comparable size. Crop it to the person being enrolled.",
        )
    return detections[0]


def _refuse_blank(crop: Pixels) -> None:
    if is_featureless(crop):
        raise KernelfaceError(
            Code.BLANK_IMAGE, "The image is blank or only noise. Check the camera and light, and send a face."
        )


def _refuse_small(width: float) -> None:
    if width < MIN_FACE_WIDTH:
        raise KernelfaceError(
            Code.FACE_TOO_SMALL,
            f"The face is too small to enrol safely: {int(width)} pixels wide, where {MIN_FACE_WIDTH} are "
            "needed. Move closer to the camera, or send a larger picture.",
        )


def _refuse_blurred(crop: Pixels) -> None:
    if is_blurred(crop):
        raise KernelfaceError(
            Code.FACE_TOO_BLURRED,
            "The face is too blurred to enrol safely: strangers could match it. Send a sharper picture.",
        )
