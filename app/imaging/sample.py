"""Choose the face in an enrolment image, check that it is safe to enrol, and reduce it to the sample that is stored."""

import hashlib
from dataclasses import dataclass, field
from functools import partial
from math import dist
from typing import Literal

from ..arrays import Pixels
from ..errors import Code, KernelfaceError
from .alignment import (
    CROP_LANDMARKS,
    CROP_SIZE,
    REGION_SIDE,
    aligned_crop,
    cut_region,
    fit_crop,
    refine_landmarks,
    shrink,
)
from .codec import Decodable, decode, encode_jpeg, encode_png, run_by_size
from .face import (
    MAX_FACES,
    Detection,
    Detector,
    Face,
    box_in_upload,
    detect,
    has_crop_size,
    is_ambiguous,
    is_crop,
    no_face_error,
    read_ear,
)
from .geometry import Box, fit_similarity, quarter_turns, size_of, transform_scale
from .pixels import Picture, to_grey
from .quality import has_motion_blur, is_blurred, is_featureless

# The minimum width, in pixels, of the area that is enlarged to an enrolled crop.
_MIN_FACE_WIDTH = 46
# Crops are portrait or square, while camera frames have an aspect ratio of 5:4 or wider.
_MIN_FRAME_ASPECT = 1.2

Point = tuple[float, float]  # x and y in the upright upload, like a face's box
PictureWarningCode = Literal["other_faces", "motion_blur"]


_MOTION_BLUR = (
    "The face is soft or streaked, as when the person or the camera moves, so they may be recognised less often. "
    "Add a sharper picture if you can."
)


@dataclass(frozen=True)
class Sample:
    """The stored form of one enrolled image."""

    digest: str  # the SHA-256 of the decoded pixels, plus the face's index if it is not the subject
    crop: bytes  # a 92x112 grey PNG
    region: bytes | None  # a JPEG around the face; None if it would hold nothing more than the crop
    box: Box | None  # the face in the region; None for a crop
    ear: bytes | None = None  # a 92x112 grey PNG
    # A message for each reason to review the upload. These are not stored.
    warnings: dict[PictureWarningCode, str] = field(default_factory=dict, compare=False)

    def restore_face(self) -> Face:
        return Face(decode(self.crop).pixels, self.box, source=self.region)

    def restore_ear(self) -> Pixels | None:
        return decode(self.ear).pixels if self.ear else None


def take_sample(
    data: Decodable,
    detector: Detector,
    *,
    cropped: bool,
    ear: Decodable | None = None,
    point: Point | None = None,
    only_face: bool = False,
) -> Sample:
    """Make a sample of the face at `point`, or else of the subject. Raises if the choice is ambiguous or unsafe.

    With `only_face`, any second face is an error. That suits a caller that cannot receive warnings.
    """
    return run_by_size(data, lambda: _take_sample(decode(data), detector, ear, point, cropped, only_face))


def _take_sample(
    picture: Picture, detector: Detector, ear: Decodable | None, point: Point | None, cropped: bool, only_face: bool
) -> Sample:
    pixels = _grey_if_colourless(picture.pixels)
    found = [] if has_crop_size(picture) and not detector.sees_every_crop else detect(picture, detector)
    boxes = [box_in_upload(face, picture) for face in found]
    chosen = 0
    warnings: dict[PictureWarningCode, str] = {}
    if found and point is not None:
        chosen = _index_at(point, boxes)
    elif len(found) > 1:
        if only_face or is_ambiguous(found[0], found[1:], size_of(pixels), partial(_can_enrol, pixels, detector)):
            raise _several_faces_error(boxes)
        warnings["other_faces"] = _other_faces_warning(boxes)
    region: Pixels | None
    if is_crop(picture, found[chosen:], declared=cropped):
        crop, box = _usable_crop(picture, detector, seen=bool(found)), None
        region = None if has_crop_size(picture) and pixels.ndim == 2 else shrink(pixels, REGION_SIDE)
    elif found:
        face = found[chosen]
        crop = _usable_face(pixels, face, detector)
        region, box = cut_region(pixels, face.box, quarter_turns(face.landmarks))
    else:
        raise no_face_error(picture)
    if has_motion_blur(crop):
        warnings["motion_blur"] = _MOTION_BLUR
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.tobytes())
    digest.update(f"face {chosen}".encode() if chosen else b"")  # a group photo can enrol each of its people
    jpeg = None if region is None else encode_jpeg(region)
    ear_png = None if ear is None else _usable_ear(ear)
    return Sample(digest.hexdigest(), encode_png(crop), jpeg, box, ear_png, warnings)


def _several_faces_error(boxes: list[Box]) -> KernelfaceError:
    detail = (
        f"The photo has {len(boxes)} faces. Crop it to the person being enrolled, or give a `point` in their face, "
        f"such as {_centres(boxes)}."
    )
    return KernelfaceError(Code.SEVERAL_FACES, detail, boxes=boxes[:MAX_FACES])


def _other_faces_warning(boxes: list[Box]) -> str:
    return (
        f"The photo has {len(boxes)} faces, and the most prominent, at {_centres(boxes[:1])}, was taken. If that is "
        "the wrong person, delete the image and crop the photo."
    )


def _index_at(point: Point, boxes: list[Box]) -> int:
    x, y = point
    around = [box for box in boxes if 0 <= x - box.x <= box.width and 0 <= y - box.y <= box.height]
    if not around:
        detail = f"The point {x:g},{y:g} lies in no face. Give one such as {_centres(boxes)}."
        raise KernelfaceError(Code.NO_FACE, detail, boxes=boxes[:MAX_FACES])
    return boxes.index(min(around, key=lambda box: dist(point, _centre(box))))


def _centre(box: Box) -> tuple[int, int]:
    return box.x + box.width // 2, box.y + box.height // 2


def _centres(boxes: list[Box]) -> str:
    return " or ".join("{},{}".format(*_centre(box)) for box in boxes[:3])


def _usable_crop(picture: Picture, detector: Detector, *, seen: bool) -> Pixels:
    crop = fit_crop(picture.pixels)
    _require_quality(crop, min(picture.width, picture.height * CROP_SIZE[0] / CROP_SIZE[1]))
    # If the detector can miss real crops, only the aspect ratio tells a crop from a frame of an empty room.
    plausible = detector.sees_every_crop or picture.width < _MIN_FRAME_ASPECT * picture.height
    if not seen and not (plausible and detector.allows_crop(crop)):
        raise no_face_error(picture)
    return crop


def _usable_face(pixels: Pixels, face: Detection, detector: Detector) -> Pixels:
    if face.score < detector.enrolment_score:
        raise KernelfaceError(
            Code.NO_FACE, "No face shows clearly enough to enrol. Send a photo of an uncovered face, from the front."
        )
    landmarks = refine_landmarks(pixels, face.landmarks)
    crop = aligned_crop(pixels, landmarks)
    _require_quality(crop, CROP_SIZE[0] * transform_scale(fit_similarity(CROP_LANDMARKS, landmarks)))
    return crop


def _can_enrol(pixels: Pixels, detector: Detector, face: Detection) -> bool:
    try:
        _usable_face(pixels, face, detector)
    except KernelfaceError:
        return False
    return True


def _usable_ear(data: Decodable) -> bytes:
    try:
        ear = read_ear(data)
    except KernelfaceError as error:
        raise KernelfaceError(error.code, f"Its ear: {error.detail}") from error
    if is_featureless(ear):
        raise KernelfaceError(Code.BLANK_IMAGE, "Its ear is blank or only noise. Send an ear.")
    return encode_png(ear)


def _grey_if_colourless(pixels: Pixels) -> Pixels:
    """Convert RGB with equal channels to grey, so that a grey image has the same digest in every file format."""
    if pixels.ndim == 3 and all((pixels[..., 0] == pixels[..., channel]).all() for channel in (1, 2)):
        return to_grey(pixels)
    return pixels


def _require_quality(crop: Pixels, width: float) -> None:
    """Refuse a crop with too little detail to tell people apart. `width` is the crop's width before scaling."""
    if width < _MIN_FACE_WIDTH:
        raise KernelfaceError(
            Code.FACE_TOO_SMALL,
            f"The face is too small to enrol safely: {int(width)} pixels wide, where {_MIN_FACE_WIDTH} are "
            "needed. Move closer to the camera, or send a larger picture.",
        )
    if is_featureless(crop):
        raise KernelfaceError(
            Code.BLANK_IMAGE, "The image is blank or only noise. Check the camera and light, and send a face."
        )
    if is_blurred(crop):
        raise KernelfaceError(
            Code.FACE_TOO_BLURRED,
            "The face is too blurred to enrol safely: strangers could match it. Send a sharper picture.",
        )
