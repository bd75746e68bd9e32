"""What is remembered of one face from frame to frame."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator

from ..arrays import Floats, Pixels
from ..imaging.detection import prominence
from ..imaging.face import Face, Unjudged
from ..imaging.geometry import Box, fit_similarity, resize, size_of, warp
from ..imaging.photo_check import FRAMES
from ..imaging.pixels import to_grey
from ..recognition.descriptors import Channel, DescriptorKind, Template
from ..recognition.embedding import ALIGNED_SIZE, ARCFACE_LANDMARKS
from .frames import Frame

# The margin allows for rough landmarks.
_SIDE, _MARGIN, _THUMBNAIL_SHADING_SIGMA = 24, 3, 2
_LANDMARKS = ARCFACE_LANDMARKS * _SIDE / ALIGNED_SIZE[0] + _MARGIN
# The correlation of different people stays under 0.75 at a webcam, and under 0.79 for 99% of pairs in one studio's
# pose and light. Two in three consecutive frames of one person reach this.
_ALIKE = 0.85

_FACE_SIDE, _SCENE_SIDE, _SHADING_SIGMA = 64, 160, 4
# Each is a share of the face's side, and the least pixels. Under heavy noise or changing light, a picture seems to move
# by less than the first. It has to pass the second once something has come before it, or after many chances.
_FAINT_SWAY, _CLEAR_SWAY = (0.0013, 0.2), (0.006, 0.8)
_UNOBSTRUCTED = 0.85  # the correlation of a face's picture with its anchor
# A camera that shakes moves the whole scene. So does someone before a bare wall, so a new face counts even so once it
# has moved by this share of the frame's long side.
_MOST_SHAKE = 0.004
_SCENE_PERCENTILE = 10  # the rest of the scene may be people

# A dark or turned face counts for this much of a clear one, so that a few clear frames outweigh a poor start.
_LEAST_WEIGHT = 0.1
# Two frames show one face if they are as near as this share of strangers come. For SFace that is a cosine of 0.55:
# at a webcam, consecutive frames of one person are above 0.75, and different people below 0.53.
_MISTAKEN_RATE = 1e-4
# Of strangers of the face's own group. For a toddler that is a cosine of about 0.75, and more would split their visit.
_MISTAKEN_RATE_IN_GROUP = 1e-3

# Every frame is pooled up to this many. More add little, so later ones are pooled only when they are extracted anyway.
_FULL_POOL = 10
# A face that looks unchanged is extracted this often all the same, which bounds the harm of a mistaken likeness.
_EXTRACT_SECONDS = 1.0
# An older anchor would take the day's changing light for movement.
_ANCHOR_SECONDS = 3.0
# A picture that was once taken for a person, as when it was hung up, becomes a picture again after this long.
_STILL_AGAIN_SECONDS = 30.0


def _written(array: NDArray[Any]) -> tuple[str, tuple[int, ...], str]:
    return array.dtype.str, array.shape, b64encode(array.tobytes()).decode()


def _read(written: tuple[str, tuple[int, ...], str]) -> NDArray[Any]:
    dtype, shape, data = written
    return np.frombuffer(b64decode(data), dtype).reshape(shape)


PortableArray = Annotated[NDArray[Any], PlainValidator(_read), PlainSerializer(_written)]


def appearance_of(pixels: Pixels, landmarks: Floats) -> Pixels:
    """A tiny aligned picture of the face."""
    return to_grey(warp(pixels, fit_similarity(landmarks, _LANDMARKS), (_SIDE + 2 * _MARGIN,) * 2))


def look_alike(before: Pixels, now: Pixels) -> bool:
    from ..imaging.opencv import cv2

    def detail(appearance: Pixels) -> Floats:
        levels = appearance.astype(np.float32)
        return levels - cv2.GaussianBlur(levels, (0, 0), _THUMBNAIL_SHADING_SIGMA)

    middle = detail(before)[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    return bool(cv2.matchTemplate(detail(now), middle, cv2.TM_CCOEFF_NORMED).max() >= _ALIKE)


# Tell a person from a picture on the wall: even someone who sits still sways by a pixel or so.
#
# A detector's landmarks jitter by more than that, so the sway is measured by optical flow (Lucas and Kanade).


class Anchor(NamedTuple):
    """Where a face was, and how that place and the whole scene looked."""

    box: Box
    face: PortableArray
    scene: PortableArray
    frame_size: tuple[int, int]
    seconds: float


def anchor_at(frame: Frame, box: Box) -> Anchor:
    return Anchor(box, _face(frame.pixels, box), _scene(frame.pixels), size_of(frame.pixels), frame.seconds)


def has_moved(anchor: Anchor, pixels: Pixels, box: Box, *, has_been_still: bool) -> bool:
    """`box` is where the face is now. One that `has_been_still` is not believed when the whole scene jumps."""
    if size_of(pixels) != anchor.frame_size:
        return not has_been_still
    side = max(anchor.box.width, anchor.box.height)
    if box.likeness(anchor.box) < 0.5:  # too far for the flow to follow
        return True
    face = _face(pixels, anchor.box)
    shift = np.linalg.norm(np.median(_flow(anchor.face, face), axis=0)).item() * side / _FACE_SIDE
    faint_will_do = not has_been_still and np.corrcoef(anchor.face.ravel(), face.ravel())[0, 1] >= _UNOBSTRUCTED
    share, least = _FAINT_SWAY if faint_will_do else _CLEAR_SWAY
    if shift < max(share * side, least):
        return False
    longest, scene_shifts = max(size_of(pixels)), np.linalg.norm(_flow(anchor.scene, _scene(pixels)), axis=1)
    shake = np.percentile(scene_shifts, _SCENE_PERCENTILE).item() * longest / _SCENE_SIDE
    return shift > 2 * shake or (shift > _MOST_SHAKE * longest and not has_been_still)


def _face(pixels: Pixels, box: Box) -> Pixels:
    return _detail(resize(pixels[box.y : box.y + box.height, box.x : box.x + box.width], _FACE_SIDE))


def _scene(pixels: Pixels) -> Pixels:
    return _detail(resize(pixels, _SCENE_SIDE))


def _detail(pixels: Pixels) -> Pixels:
    """Without exposure and shading, whose changes would pass for movement."""
    from ..imaging.opencv import cv2

    levels = np.log(to_grey(pixels) + np.float32(16))
    detail = levels - cv2.GaussianBlur(levels, (0, 0), _SHADING_SIGMA)
    return np.clip(128 + 40 * detail / (detail.std() + 1e-6), 0, 255).astype(np.uint8)


def _flow(before: Pixels, now: Pixels) -> Floats:
    """(n, 2): how each of the picture's corners has moved, in its pixels. At least one row."""
    from ..imaging.opencv import cv2

    corners = cv2.goodFeaturesToTrack(before, 60, 0.03, 6)
    if corners is None:
        return np.zeros((1, 2))
    places, found, _ = cv2.calcOpticalFlowPyrLK(before, now, corners, corners.copy(), winSize=(13, 13), maxLevel=2)
    return (places - corners)[found == 1] if found.any() else np.zeros((1, 2))


@dataclass
class TemplatePool:
    """Weighted sums over the frames, for each descriptor of the face."""

    frames: int = 0
    weight: float = 0.0
    quality: float | None = None  # the weighted mean, where the descriptor can tell
    sums: dict[str, PortableArray] = field(default_factory=dict)
    lengths: dict[str, float] = field(default_factory=dict)
    latest: PortableArray | None = None  # the main descriptor of the face's last frame, pooled or not
    photo_scores: list[float | Unjudged] = field(default_factory=list)

    def add(self, template: Template) -> None:
        quality = template.faces[0].quality
        weight = 1.0 if quality is None else max(quality, _LEAST_WEIGHT)
        self.frames += 1
        self.weight += weight
        if quality is not None:
            self.quality = (self.quality or 0) + (quality - (self.quality or 0)) * weight / self.weight
        for (_, name), vector in template.vectors.items():
            self.sums[name] = self.sums.get(name, 0) + weight * vector
            self.lengths[name] = self.lengths.get(name, 0) + weight * float(np.linalg.norm(vector))

    def add_photo_score(self, score: float | Unjudged) -> None:
        """A face may stand in the dark for hours, so only the first reasons for not judging it are kept."""
        if isinstance(score, float) or len(self.photo_scores) < FRAMES:
            self.photo_scores.append(score)

    def template(self, channels: Iterable[Channel], box: Box) -> Template:
        pooled = (channel for channel in channels if channel.source == "face" and channel.descriptor in self.sums)
        face = Face(None, box, quality=self.quality, photo_scores=tuple(self.photo_scores))
        return Template((face,), {channel: self._mean(channel) for channel in pooled})

    def distance_to(self, template: Template, kind: DescriptorKind) -> float | None:
        """None if that is another face. One that turns away may stray from the mean, but only step by step."""
        assert self.latest is not None
        own = np.array([self._mean(kind.channel), self.latest])
        from_mean, from_latest = kind.distances(own, template.vectors[kind.channel][None]).ravel().tolist()
        nearest = min(from_mean, from_latest)
        limit = min(kind.prior.at(_MISTAKEN_RATE), kind.radii(own[:1], _MISTAKEN_RATE_IN_GROUP).item())
        return nearest if nearest <= limit and from_mean <= kind.prior.apart else None

    def _mean(self, channel: Channel) -> Floats:
        """At the frames' mean length. A plain mean is shorter, which would pass for a poorer face."""
        total, length = self.sums[channel.descriptor], self.lengths[channel.descriptor] / self.weight
        return total * (length / max(float(np.linalg.norm(total)), 1e-12))


@dataclass
class Track:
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
    pool: TemplatePool = field(default_factory=TemplatePool)  # empty while the face is distant
    appearance: PortableArray | None = None
    extracted_at: float = 0.0
    anchor: Anchor | None = None
    moved_at: float | None = None
    named: bool = False  # its pool is then closed, so that the decision stands
    decided: bool = False  # whether it has been given as named, unknown or refused

    @property
    def is_moving(self) -> bool:
        return self.moved_at is not None and self.last_seen - self.moved_at < _STILL_AGAIN_SECONDS

    @property
    def needs_photo_score(self) -> bool:
        """Later frames change nothing, so holding a picture up for longer gives it no more chances."""
        scores = self.pool.photo_scores
        return sum(isinstance(score, float) for score in scores) < FRAMES and not (self.named and scores)

    @property
    def awaits_photo_check(self) -> bool:
        """Where no frame can be judged, that is said without waiting for one that can."""
        scores = self.pool.photo_scores
        return self.needs_photo_score and (len(scores) < FRAMES or any(isinstance(score, float) for score in scores))

    def needs_extracting(self, seconds: float) -> bool:
        filling = not self.named and self.pool.frames < _FULL_POOL
        return filling or seconds - self.extracted_at >= _EXTRACT_SECONDS

    def follow(self, frame: Frame, box: Box) -> None:
        self.box, self.last_seen, self.in_view = box, frame.seconds, True
        self.prominence, self.reduction = prominence(box, size_of(frame.pixels)), frame.reduction
        self.presence += self.prominence
        if self.pool.frames and (self.moved_at is None or frame.seconds - self.moved_at >= _ANCHOR_SECONDS):
            self._measure_movement(frame)

    def end(self) -> None:
        self.in_view, self.ended, self.anchor, self.appearance = False, True, None, None

    def _measure_movement(self, frame: Frame) -> None:
        has_been_still = not self.is_moving and frame.seconds - self.first_seen >= 2 * _ANCHOR_SECONDS
        if self.anchor and has_moved(self.anchor, frame.pixels, self.box, has_been_still=has_been_still):
            self.moved_at, self.anchor = frame.seconds, None
        elif not self.anchor or frame.seconds - self.anchor.seconds >= _ANCHOR_SECONDS:
            self.anchor = anchor_at(frame, self.box)
