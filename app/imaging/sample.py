"""Choose the face in an enrolment image, check that it is safe to enrol, and reduce it to the sample that is stored."""

import hashlib
from dataclasses import dataclass, field
from math import dist
from typing import Literal

import numpy as np
from PIL import Image

from ..arrays import Pixels
from ..errors import Code, KernelfaceError
from .alignment import CROP_LANDMARKS, CROP_SIZE, aligned_crop, fit_crop, refine_landmarks
from .codec import Decodable, decode, encode_jpeg, encode_png, run_by_size
from .face import MAX_FACES, Detection, Detector, Face, detect, is_crop, no_face_error, read_ear
from .geometry import Box, fit_similarity, quarter_turns, size_of, transform_scale, turn
from .pixels import Picture, to_grey
from .quality import has_motion_blur, is_blurred, is_featureless

REGION_SIDE = 320  # the longest side of the stored region around a face, in pixels
_REGION_MARGIN = 0.5  # on each side of the face's box, as a fraction of its longer side
_MIN_FACE_WIDTH = 46  # of the area that is enlarged to an enrolled crop, in pixels
_MIN_FRAME_ASPECT = 1.2  # crops are portrait or square, while camera frames are 5:4 or wider
_RIVAL_AREA = 0.5  # a face with this fraction of the subject's area may be the intended person, even if it is blurred
_CHEEK_WIDTH = 20  # from the eye to the face's outline, in pixels of a crop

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
    found = detect(picture, detector) if picture.size != CROP_SIZE or detector.sees_every_crop else []
    boxes = [picture.in_upload(face.box) for face in found]
    chosen = _index_at(point, boxes) if found and point is not None else 0
    warnings: dict[PictureWarningCode, str] = {}
    if len(found) > 1 and point is None:
        count = f"The photo has {len(found)} faces"
        if only_face or any(_could_be_intended(other, found[0], pixels, detector) for other in found[1:]):
            advice = f"Crop it to the person being enrolled, or give a `point` in their face, such as {_centres(boxes)}"
            raise KernelfaceError(Code.SEVERAL_FACES, f"{count}. {advice}.", boxes=boxes[:MAX_FACES])
        advice = "If that is the wrong person, delete the image and crop the photo"
        warnings["other_faces"] = f"{count}, and the most prominent, at {_centres(boxes[:1])}, was taken. {advice}."

    if is_crop(picture, found[chosen:], declared=cropped):
        crop, box = _usable_crop(picture, detector, detected=bool(found)), None
        region = None if pixels.shape == crop.shape else encode_jpeg(_shrink(pixels))
    elif found:
        crop = _usable_face(pixels, found[chosen], detector)
        region, box = _cut_region(pixels, found[chosen])
    else:
        raise no_face_error(picture)
    if has_motion_blur(crop):
        warnings["motion_blur"] = _MOTION_BLUR

    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.tobytes())
    digest.update(f"face {chosen}".encode() if chosen else b"")  # a group photo can enrol each of its people
    ear_png = None if ear is None else encode_png(_usable_ear(ear))
    return Sample(digest.hexdigest(), encode_png(crop), region, box, ear_png, warnings)


def _grey_if_colourless(pixels: Pixels) -> Pixels:
    """Convert RGB with equal channels to grey, so that a grey image has the same digest in every file format."""
    if pixels.ndim == 3 and all((pixels[..., 0] == pixels[..., channel]).all() for channel in (1, 2)):
        return to_grey(pixels)
    return pixels


def _index_at(point: Point, boxes: list[Box]) -> int:
    """Return the index of the face that contains `point`, or of the nearest if several do."""
    x, y = point
    around = [box for box in boxes if 0 <= x - box.x <= box.width and 0 <= y - box.y <= box.height]
    if not around:
        detail = f"The point {x:g},{y:g} lies in no face. Give one such as {_centres(boxes)}."
        raise KernelfaceError(Code.NO_FACE, detail, boxes=boxes[:MAX_FACES])
    return boxes.index(min(around, key=lambda box: dist(point, box.centre)))


def _centres(boxes: list[Box]) -> str:
    return " or ".join("{},{}".format(*box.centre) for box in boxes[:3])


def _could_be_intended(other: Detection, subject: Detection, pixels: Pixels, detector: Detector) -> bool:
    """Return whether `other`, and not the subject, could be the person to enrol."""
    centre = Box(pixels.shape[1] // 2, pixels.shape[0] // 2, 1, 1)
    is_portrait = subject.box.shared_area(centre) and not _is_cut_off(subject, pixels)
    if is_portrait and other.box.area <= subject.box.area and _is_cut_off(other, pixels):
        return False  # a bystander at the edge
    is_more_central = other.box.shared_area(centre) > subject.box.shared_area(centre)
    if is_more_central or other.box.area > _RIVAL_AREA * subject.box.area:
        return True
    try:
        _usable_face(pixels, other, detector)
    except KernelfaceError:
        return False
    return True


def _is_cut_off(face: Detection, pixels: Pixels) -> bool:
    """Return whether the edge of the picture passes through the face."""
    margin = min(face.landmarks.min(), (size_of(pixels) - face.landmarks).min())
    return margin < _CHEEK_WIDTH * transform_scale(fit_similarity(CROP_LANDMARKS, face.landmarks))


def _cut_region(pixels: Pixels, face: Detection) -> tuple[bytes, Box]:
    """Return a JPEG of the face and its surroundings, upright and of bounded size, and the face's box within it."""
    box, margin = face.box, _REGION_MARGIN * max(face.box.width, face.box.height)
    x, y, width, height = Box.within(
        size_of(pixels), box.x - margin, box.y - margin, box.width + 2 * margin, box.height + 2 * margin
    )
    region = _shrink(pixels[y : y + height, x : x + width])
    inside = box._replace(x=box.x - x, y=box.y - y).rescaled((width, height), size_of(region))
    upright, to_upright = turn(region, quarter_turns(face.landmarks))
    return encode_jpeg(upright), inside.moved(to_upright)


def _shrink(pixels: Pixels) -> Pixels:
    image = Image.fromarray(pixels)
    image.thumbnail((REGION_SIDE, REGION_SIDE))
    return np.asarray(image)


def _usable_crop(picture: Picture, detector: Detector, *, detected: bool) -> Pixels:
    crop = fit_crop(picture.pixels)
    _require_quality(crop, min(picture.width, picture.height * CROP_SIZE[0] / CROP_SIZE[1]))
    # If the detector can miss real crops, only the aspect ratio tells a crop from a frame of an empty room.
    plausible = detector.sees_every_crop or picture.width < _MIN_FRAME_ASPECT * picture.height
    if not detected and not (plausible and detector.allows_crop(crop)):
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


def _usable_ear(data: Decodable) -> Pixels:
    try:
        ear = read_ear(data)
    except KernelfaceError as error:
        raise KernelfaceError(error.code, f"Its ear: {error.detail}") from error
    if is_featureless(ear):
        raise KernelfaceError(Code.BLANK_IMAGE, "Its ear is blank or only noise. Send an ear.")
    return ear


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
