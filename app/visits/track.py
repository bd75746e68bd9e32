"""What is remembered of one face from frame to frame."""

from dataclasses import dataclass, field
from secrets import token_hex

from ..faces.photo_check import FRAMES
from ..faces.subject import prominence
from ..images.geometry import Box, size_of
from .frames import Frame
from .movement import Anchor, anchor_at, has_moved
from .pool import Pool
from .portable import PortableArray

# Every frame is pooled up to this many. More add little, so later ones are pooled only when they are extracted anyway.
_FULL_POOL = 10
# A face that looks unchanged is extracted this often all the same, which bounds the harm of a mistaken likeness.
_EXTRACT_SECONDS = 1.0
# An older anchor would take the day's changing light for movement.
_ANCHOR_SECONDS = 3.0
# A picture that was once taken for a person, as when it was hung up, becomes a picture again after this long.
_STILL_AGAIN_SECONDS = 30.0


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
    pool: Pool = field(default_factory=Pool)  # empty while the face is distant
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
