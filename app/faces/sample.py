"""What is stored of an enrolled image: its one face, if that is safe to enrol."""

import hashlib
from dataclasses import dataclass

from ..arrays import Pixels
from ..errors import Code, KernelfaceError
from ..images.decode import Decodable, decode
from ..images.encode import decode_png, encode_jpeg, encode_png
from ..images.geometry import Box, quarter_turns, similarity, size_of, zoom_of
from ..images.modes import to_grey
from ..images.picture import Picture
from .alignment.framing import CROP_LANDMARKS, CROP_SIZE, REGION_SIDE, cut_region, fit_crop, frame, shrink
from .alignment.landmarks import refine
from .detection.detector import Detection, Detector
from .ears import Ear, read_ear
from .face import Face, _fills_a_crop, _has_crop_size, _largest_first, _no_face
from .quality import is_blurred, is_featureless

# An enrolled face must have this many times the area of any other in its photo.
DOMINANCE = 2.0
# The least width, in pixels, of what is enlarged to an enrolled crop.
MIN_FACE_WIDTH = 46
# Crops are upright or square, and cameras' frames are 5:4 or wider.
_FRAME_SHAPE = 1.2
# From the eye to the face's outline, in a crop's pixels.
_CHEEK_WIDTH = 20


@dataclass(frozen=True)
class Sample:
    digest: str  # the SHA-256 of the image's decoded pixels
    crop: bytes  # a 92x112 grey PNG
    region: bytes | None  # a JPEG around the face; None when the crop says everything
    box: Box | None  # the face in the region; None for a crop
    ear: bytes | None = None  # a 92x112 grey PNG

    def restore_face(self) -> Face:
        return Face(decode_png(self.crop), self.box, source=self.region)

    def restore_ear(self) -> Ear | None:
        return Ear(decode_png(self.ear)) if self.ear else None


def take_sample(data: Decodable, detector: Detector, *, cropped: bool, ear: Decodable | None = None) -> Sample:
    """The one face that an image enrols. Where that would be a guess or unsafe, the error says why."""
    picture = decode(data)
    pixels = _without_false_colour(picture.pixels)
    region: Pixels | None
    if face := _face_to_cut_out(picture, detector, cropped):
        landmarks = refine(pixels, face.landmarks)
        crop = frame(pixels, landmarks)
        region, box = cut_region(pixels, face.box, quarter_turns(face.landmarks))
        _refuse_small(CROP_SIZE[0] * zoom_of(similarity(CROP_LANDMARKS, landmarks)))
        _refuse_blank(crop)
        _refuse_blurred(crop)
    else:
        crop, box = fit_crop(pixels), None
        region = None if crop is pixels else shrink(pixels, REGION_SIDE)
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.tobytes())
    jpeg = None if region is None else encode_jpeg(region)
    return Sample(digest.hexdigest(), encode_png(crop), jpeg, box, None if ear is None else _usable_ear(ear))


def _usable_ear(data: Decodable) -> bytes:
    try:
        ear = read_ear(data)
    except KernelfaceError as error:
        raise KernelfaceError(error.code, f"Its ear: {error.detail}") from error
    if ear.featureless:
        raise KernelfaceError(Code.BLANK_IMAGE, "Its ear is blank or only noise. Send an ear.")
    return encode_png(ear.crop)


def _face_to_cut_out(picture: Picture, detector: Detector, cropped: bool) -> Detection | None:
    """None if the picture is a crop that can be enrolled as it is."""
    pixels, exact = picture.pixels, _has_crop_size(picture)
    found = _largest_first(picture, detector) if detector.sees_every_crop or not exact else []
    if exact:
        is_crop = not found or quarter_turns(found[0].landmarks) == 0
    else:
        is_crop = cropped and (not found or _fills_a_crop(found[0], pixels))
    if is_crop:
        _refuse_blank(crop := fit_crop(pixels))
        _refuse_small(min(picture.width, picture.height * CROP_SIZE[0] / CROP_SIZE[1]))
        _refuse_blurred(crop)
        if not found and not detector.sees_every_crop and picture.width < _FRAME_SHAPE * picture.height:
            return None
    if not found:
        raise _no_face(picture)
    face = _subject(found, size_of(pixels))
    if face.score < detector.enrolment_score:
        raise KernelfaceError(
            Code.NO_FACE, "No face shows clearly enough to enrol. Send a photo of an uncovered face, from the front."
        )
    return None if is_crop else face


def _without_false_colour(pixels: Pixels) -> Pixels:
    """A grey picture is the same picture in a container that only has RGB."""
    if pixels.ndim == 3 and all((pixels[..., 0] == pixels[..., channel]).all() for channel in (1, 2)):
        return to_grey(pixels)
    return pixels


def _subject(found: list[Detection], size: tuple[int, int]) -> Detection:
    """The largest face, unless it has a rival. Someone half out of a picture that is aimed at it is no rival."""
    largest, *others = found
    rivals = [other for other in others if DOMINANCE * other.box.area > largest.box.area]
    if largest.box.shared_area(Box(size[0] // 2, size[1] // 2, 1, 1)) and not _is_cut_off(largest, size):
        rivals = [rival for rival in rivals if not _is_cut_off(rival, size)]
    if rivals:
        raise KernelfaceError(
            Code.SEVERAL_FACES,
            f"The photo has {1 + len(rivals)} faces of comparable size. Crop it to the person being enrolled.",
        )
    return largest


def _is_cut_off(face: Detection, size: tuple[int, int]) -> bool:
    room = min(face.landmarks.min(), (size - face.landmarks).min())
    return room < _CHEEK_WIDTH * zoom_of(similarity(CROP_LANDMARKS, face.landmarks))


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
