"""From an upload to its faces: all of them for a probe, and one safe portrait for enrolment."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from ..images.decode import Decodable, decode
from ..images.encode import decode_png, encode_jpeg, encode_png
from ..images.geometry import Box, quarter_turns, similarity, size_of, zoom_of
from ..images.modes import to_grey
from ..images.picture import Picture
from .alignment.framing import CROP_LANDMARKS, CROP_SIZE, REGION_SIDE, crop_window, cut_region, fit_crop, frame, shrink
from .alignment.landmarks import refine
from .detection.detector import Detection, Detector
from .quality import is_blurred, is_featureless

# An enrolled face must have this many times the area of any other in its photo.
DOMINANCE = 2.0
# The least width, in pixels, of what is enlarged to an enrolled crop.
MIN_FACE_WIDTH = 46
# A face covers about three quarters of a crop, and at most a third of an ordinary portrait.
_CROP_COVER = 0.4
# Crops are upright or square, and cameras' frames are 5:4 or wider.
_FRAME_SHAPE = 1.2
# From the eye to the face's outline, in a crop's pixels.
_CHEEK_WIDTH = 20


@dataclass(frozen=True, eq=False)
class Face:
    """One face. `box` places it in the upload as the user sees that, and is None for a crop.

    `score` is the detector's, and None if none saw the face. `source` is the picture, as pixels or still encoded,
    and None when the crop says everything. `landmarks` lie in the source, and are None unless the face was just
    detected. For a restored face the source is the stored region, and `box` lies in that.
    """

    given_crop: Pixels | None
    box: Box | None = None
    score: float | None = None
    source: Pixels | bytes | None = None
    landmarks: Floats | None = None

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
    return [Face(None, box.rescaled(*sizes), score, pixels, landmarks) for box, landmarks, score in found]


def take_portrait(data: Decodable, detector: Detector, *, cropped: bool) -> Portrait:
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
    return Portrait(digest.hexdigest(), encode_png(crop), None if region is None else encode_jpeg(region), box)


def restore_face(portrait: Portrait) -> Face:
    return Face(decode_png(portrait.crop), portrait.box, source=portrait.region)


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


def _has_crop_size(picture: Picture) -> bool:
    return (picture.width, picture.height) == CROP_SIZE


def _fills_a_crop(face: Detection, pixels: Pixels) -> bool:
    window = crop_window(pixels)
    return quarter_turns(face.landmarks) == 0 and face.box.shared_area(window) >= _CROP_COVER * window.area


def _without_false_colour(pixels: Pixels) -> Pixels:
    """A grey picture is the same picture in a container that only has RGB."""
    if pixels.ndim == 3 and all((pixels[..., 0] == pixels[..., channel]).all() for channel in (1, 2)):
        return to_grey(pixels)
    return pixels


def _largest_first(picture: Picture, detector: Detector) -> list[Detection]:
    found = detector.find(picture.pixels, max(picture.width, picture.height) / max(size_of(picture.pixels)))
    return sorted(found, key=lambda detection: -detection.box.area)


def _no_face(picture: Picture) -> KernelfaceError:
    return KernelfaceError(
        Code.NO_FACE,
        f"No face was found in this {picture.width}x{picture.height} image. Send a photo of someone facing the "
        "camera, with the whole head in view.",
    )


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
