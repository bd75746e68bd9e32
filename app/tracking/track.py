"""A track: one face's position, pooled template, appearance and movement, carried from frame to frame.

Movement tells a person from a picture on the wall, because even someone who sits still sways by a pixel or so. A
detector's landmarks jitter by more than that, so movement is measured by optical flow (Lucas and Kanade).
"""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from math import dist
from secrets import token_hex
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator

from ..arrays import Floats, Pixels
from ..imaging import cv2
from ..imaging.face import Face, NotJudgedReason, prominence
from ..imaging.geometry import Box, fit_similarity, resize, size_of, warp
from ..imaging.photo_check import FRAMES
from ..imaging.pixels import to_grey
from ..recognition.descriptors import DescriptorKind, Template
from ..recognition.embedding import ALIGNED_SIZE, ARCFACE_LANDMARKS
from .frames import DARK_LEVEL, HIGHLIGHT_QUANTILE, Frame

PictureProblem = Literal["too_far", "too_dark", "blurred_or_turned"]
POOR_QUALITY = 0.5  # below this, a face is dark, blurred or turned away

# A face's appearance is a tiny aligned picture. Sizes are in pixels, and the margin allows for rough landmarks.
_APPEARANCE_SIDE, _APPEARANCE_MARGIN, _APPEARANCE_SHADING_SIGMA = 24, 3, 2
_APPEARANCE_LANDMARKS = ARCFACE_LANDMARKS * _APPEARANCE_SIDE / ALIGNED_SIZE[0] + _APPEARANCE_MARGIN
# Different people's appearances correlate below 0.75 at a webcam, and below 0.79 for 99% of pairs in one studio's pose
# and light. Two in three consecutive frames of one person reach this limit.
_SAME_APPEARANCE_CORRELATION = 0.85

# Optical flow is measured on reduced pictures of the face and of the scene. Sizes are in pixels.
_FLOW_FACE_SIDE, _FLOW_SCENE_SIDE, _FLOW_SHADING_SIGMA = 64, 160, 4
# Minimum movement, as (fraction of the face's side, pixels). Heavy noise or changing light moves a picture by less
# than the slight movement. A face that is partly covered, or has long been still, needs the clear movement.
_SLIGHT_MOVEMENT, _CLEAR_MOVEMENT = (0.0013, 0.2), (0.006, 0.8)
_UNCOVERED_CORRELATION = 0.85  # between a face and its anchor
# A shaking camera moves the whole scene, but so does a person in front of a bare wall. A new face therefore counts as
# moving, whatever the scene does, once it has moved by this fraction of the frame's long side.
_MAX_SHAKE = 0.004
_SHAKE_PERCENTILE = 10  # of the scene's movements; the larger ones may be people's
# An older anchor would mistake the day's changing light for movement.
_ANCHOR_SECONDS = 3.0
# A picture that moved once, as when it was hung up, counts as still again after this time.
_STILL_AGAIN_SECONDS = 30.0

# Optical flow costs too much for distant faces, so they count as people once their box has moved by this fraction of
# its width. A picture's box jitters by less.
_DISTANT_MOVEMENT = 0.07

# The weight of a dark or turned face in a pool, so that a few clear frames outweigh a poor start.
_MIN_WEIGHT = 0.1
# The false match rate at which two frames are taken to show one face. For SFace it gives a cosine of 0.55. At a
# webcam, consecutive frames of one person are above 0.75, and different people below 0.53.
_SAME_FACE_RATE = 1e-4
# The same within the face's own cohort. For a toddler it gives a cosine of about 0.75; a higher one splits the visit.
_SAME_FACE_COHORT_RATE = 1e-3
# Every frame is pooled up to this many. More add little, so later frames are pooled only when extracted anyway.
_FULL_POOL_FRAMES = 10
# A face whose appearance is unchanged is still extracted this often, in case the appearance matched by mistake.
_EXTRACT_SECONDS = 1.0


def _encode_array(array: NDArray[Any]) -> tuple[str, tuple[int, ...], str]:
    return array.dtype.str, array.shape, b64encode(array.tobytes()).decode()


def _decode_array(encoded: tuple[str, tuple[int, ...], str]) -> NDArray[Any]:
    dtype, shape, data = encoded
    return np.frombuffer(b64decode(data), dtype).reshape(shape)


# An array that can be written as JSON, as part of the state that a client carries.
_Array = Annotated[NDArray[Any], PlainValidator(_decode_array), PlainSerializer(_encode_array)]


def appearance_of(pixels: Pixels, landmarks: Floats) -> Pixels:
    """Return a tiny, aligned, grey picture of the face."""
    side = _APPEARANCE_SIDE + 2 * _APPEARANCE_MARGIN
    return to_grey(warp(pixels, fit_similarity(landmarks, _APPEARANCE_LANDMARKS), (side, side)))


def light_of(appearance: Pixels) -> int:
    """Return the grey level of a face's highlights."""
    rank = int(HIGHLIGHT_QUANTILE * appearance.size)
    return int(np.partition(appearance.ravel(), rank)[rank])


def picture_problem(width: float, min_width: float, light: float, quality: float | None) -> PictureProblem | None:
    """Return why a face may be missed, given its width in pixels, its `light_of` and its template's quality."""
    if width < min_width:
        return "too_far"
    if light < DARK_LEVEL:
        return "too_dark"
    return "blurred_or_turned" if quality is not None and quality < POOR_QUALITY else None


def _look_alike(before: Pixels, now: Pixels) -> bool:
    """Return whether two appearances are similar enough to be one face."""

    def detail(appearance: Pixels) -> Floats:
        levels = appearance.astype(np.float32)
        return levels - cv2.GaussianBlur(levels, (0, 0), _APPEARANCE_SHADING_SIGMA)

    middle = detail(before)[_APPEARANCE_MARGIN:-_APPEARANCE_MARGIN, _APPEARANCE_MARGIN:-_APPEARANCE_MARGIN]
    return bool(cv2.matchTemplate(detail(now), middle, cv2.TM_CCOEFF_NORMED).max() >= _SAME_APPEARANCE_CORRELATION)


class _Anchor(NamedTuple):
    """The reference for measuring movement: a face's earlier box, with pictures of that box and of the scene."""

    box: Box
    face: _Array
    scene: _Array
    frame_size: tuple[int, int]
    seconds: float


def _has_moved(anchor: _Anchor, pixels: Pixels, box: Box, *, has_been_still: bool) -> bool:
    """Return whether the face, now at `box`, has moved from its anchor by more than the camera has shaken."""
    if size_of(pixels) != anchor.frame_size:
        return not has_been_still
    side = max(anchor.box.width, anchor.box.height)
    if box.mutual_overlap(anchor.box) < 0.5:  # too far for the flow to follow
        return True
    face = _face_detail(pixels, anchor.box)
    shift = np.linalg.norm(np.median(_flow(anchor.face, face), axis=0)).item() * side / _FLOW_FACE_SIDE
    is_uncovered = np.corrcoef(anchor.face.ravel(), face.ravel())[0, 1] >= _UNCOVERED_CORRELATION
    fraction, min_pixels = _SLIGHT_MOVEMENT if is_uncovered and not has_been_still else _CLEAR_MOVEMENT
    if shift < max(fraction * side, min_pixels):
        return False
    longest = max(size_of(pixels))
    scene_shifts = np.linalg.norm(_flow(anchor.scene, _scene_detail(pixels)), axis=1)
    shake = np.percentile(scene_shifts, _SHAKE_PERCENTILE).item() * longest / _FLOW_SCENE_SIDE
    return shift > 2 * shake or (shift > _MAX_SHAKE * longest and not has_been_still)


def _face_detail(pixels: Pixels, box: Box) -> Pixels:
    return _detail(resize(pixels[box.y : box.y + box.height, box.x : box.x + box.width], _FLOW_FACE_SIDE))


def _scene_detail(pixels: Pixels) -> Pixels:
    return _detail(resize(pixels, _FLOW_SCENE_SIDE))


def _detail(pixels: Pixels) -> Pixels:
    """Remove exposure and shading, whose changes would look like movement."""
    levels = np.log(to_grey(pixels) + np.float32(16))
    detail = levels - cv2.GaussianBlur(levels, (0, 0), _FLOW_SHADING_SIGMA)
    return np.clip(128 + 40 * detail / (detail.std() + 1e-6), 0, 255).astype(np.uint8)


def _flow(before: Pixels, now: Pixels) -> Floats:
    """Return the movement of the picture's corner features in pixels, of shape (n, 2) with n >= 1."""
    corners = cv2.goodFeaturesToTrack(before, 60, 0.03, 6)
    if corners is None:
        return np.zeros((1, 2))
    places, found, _ = cv2.calcOpticalFlowPyrLK(before, now, corners, corners.copy(), winSize=(13, 13), maxLevel=2)
    return (places - corners)[found == 1] if found.any() else np.zeros((1, 2))


@dataclass
class TemplatePool:
    """A face's descriptor, averaged over its frames with each frame's quality as the weight."""

    frames: int = 0
    weight: float = 0.0
    quality: float | None = None  # the weighted mean, if the descriptor measures quality
    vector_sum: _Array = field(default_factory=lambda: np.zeros(1, np.float32))
    length_sum: float = 0.0
    latest: _Array | None = None  # the descriptor of the face's last frame, pooled or not

    def add(self, vector: Floats, quality: float | None) -> None:
        weight = 1.0 if quality is None else max(quality, _MIN_WEIGHT)
        self.frames += 1
        self.weight += weight
        if quality is not None:
            self.quality = (self.quality or 0) + (quality - (self.quality or 0)) * weight / self.weight
        self.vector_sum = self.vector_sum + weight * vector
        self.length_sum += weight * float(np.linalg.norm(vector))

    def mean(self) -> Floats:
        """Return the mean vector, scaled to the frames' mean length, because a shorter vector means lower quality."""
        return self.vector_sum * (self.length_sum / self.weight / max(float(np.linalg.norm(self.vector_sum)), 1e-12))

    def distance_to(self, template: Template, kind: DescriptorKind) -> float | None:
        """Return the distance to a new frame's template, or None if the template is another person's.

        A face that turns away drifts from the mean gradually, so it is compared with its latest frame too.
        """
        own = np.array([self.mean(), self.latest])
        from_mean, from_latest = kind.distances(own, template.vectors[kind.channel][None]).ravel().tolist()
        nearest = min(from_mean, from_latest)
        limit = min(kind.prior.at(_SAME_FACE_RATE), kind.radii(own[:1], _SAME_FACE_COHORT_RATE).item())
        return nearest if nearest <= limit and from_mean <= kind.prior.apart else None


@dataclass(eq=False)
class Track:
    """One face, followed through frames. Times are in seconds, on the frames' clock."""

    box: Box
    first_seen: float
    last_seen: float
    id: str = field(default_factory=lambda: token_hex(8))
    in_view: bool = True
    ended: bool = False
    last_frame: int = 0  # the number of the last frame that showed the face, near or distant
    seen_distant_at: float = 0.0  # when a named person was last found among the distant faces
    reduction: float = 1  # of its last frame
    prominence: float = 0  # in its last frame
    presence: float = 0  # its prominence, summed over the frames
    pool: TemplatePool = field(default_factory=TemplatePool)
    photo_scores: list[float | NotJudgedReason] = field(default_factory=list)
    appearance: _Array | None = None
    extracted_at: float = 0.0
    anchor: _Anchor | None = None
    moved_at: float | None = None
    named: bool = False  # a named track's pool takes no more frames, so that the decision is stable
    decided: bool = False  # whether it has been reported as named, unknown or refused
    first_centre: tuple[float, float] | None = None
    has_travelled: bool = False  # whether the box has left its first position, while the face was distant
    max_width: int = 0  # in pixels of the frames as they were sent
    light: float = 0  # the mean `light_of` the pooled frames
    in_foreground: bool = False  # whether it has been near while no much larger face was in view
    background_width: int | None = None  # its least width while a much larger, moving face was in view
    is_bystander: bool = False  # whether it was distant or in the background during someone else's visit

    @property
    def sent_box(self) -> Box:
        """The box in the frame as it was sent, which may be larger than the pixels that were examined."""
        return Box(*(round(value * self.reduction) for value in self.box))

    @property
    def has_template(self) -> bool:
        """False while the face has only been distant."""
        return self.pool.frames > 0

    @property
    def is_moving(self) -> bool:
        return self.moved_at is not None and self.last_seen - self.moved_at < _STILL_AGAIN_SECONDS

    @property
    def judged_frames(self) -> int:
        """The number of frames that the photo check could score."""
        return sum(isinstance(score, float) for score in self.photo_scores)

    @property
    def needs_photo_score(self) -> bool:
        """Only the first frames are scored, so that holding a picture up for longer gives no more chances."""
        return self.judged_frames < FRAMES and not (self.named and self.photo_scores)

    @property
    def awaits_photo_check(self) -> bool:
        """The photo check stops waiting if none of its first frames could be judged."""
        return self.needs_photo_score and (len(self.photo_scores) < FRAMES or self.judged_frames > 0)

    def add_photo_score(self, score: float | NotJudgedReason) -> None:
        """Keep every score, but only the first reasons for not judging: a face may stay in the dark for hours."""
        if isinstance(score, float) or len(self.photo_scores) < FRAMES:
            self.photo_scores.append(score)

    def template(self, kind: DescriptorKind) -> Template:
        face = Face(None, self.box, quality=self.pool.quality, photo_scores=tuple(self.photo_scores))
        return Template({kind.channel: self.pool.mean()}, face)

    def is_continued_by(self, appearance: Pixels, seconds: float) -> bool:
        """Return whether a face at the track's place can be followed by its appearance, without a new template."""
        assert self.appearance is not None
        is_filling = not self.named and self.pool.frames < _FULL_POOL_FRAMES
        needs_template = is_filling or seconds - self.extracted_at >= _EXTRACT_SECONDS
        return not needs_template and _look_alike(self.appearance, appearance)

    def follow(self, frame: Frame, box: Box) -> None:
        """Note that this frame shows the face at `box`."""
        self.box, self.last_seen, self.in_view = box, frame.seconds, True
        self.prominence, self.reduction = prominence(box, size_of(frame.pixels)), frame.reduction
        self.presence += self.prominence
        self.max_width = max(self.max_width, round(box.short_side * frame.reduction))
        if not self.has_template:
            centre = box.x + box.width / 2, box.y + box.height / 2
            self.first_centre = self.first_centre or centre
            self.has_travelled |= dist(centre, self.first_centre) >= _DISTANT_MOVEMENT * box.short_side
        elif self.moved_at is None or frame.seconds - self.moved_at >= _ANCHOR_SECONDS:
            self._measure_movement(frame)

    def end(self) -> None:
        self.in_view, self.ended, self.anchor, self.appearance = False, True, None, None

    def _measure_movement(self, frame: Frame) -> None:
        has_been_still = not self.is_moving and frame.seconds - self.first_seen >= 2 * _ANCHOR_SECONDS
        if self.anchor and _has_moved(self.anchor, frame.pixels, self.box, has_been_still=has_been_still):
            self.moved_at, self.anchor = frame.seconds, None
        elif not self.anchor or frame.seconds - self.anchor.seconds >= _ANCHOR_SECONDS:
            face, scene = _face_detail(frame.pixels, self.box), _scene_detail(frame.pixels)
            self.anchor = _Anchor(self.box, face, scene, size_of(frame.pixels), frame.seconds)
