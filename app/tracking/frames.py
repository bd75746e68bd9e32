"""A camera's frames: which frames and which region to examine, and whether the picture is live."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple, Protocol, Self, TypeVar
from zlib import crc32

import numpy as np

from ..arrays import Pixels
from ..errors import Code, KernelfaceError
from ..imaging import cv2
from ..imaging.codec import Decodable, decode
from ..imaging.geometry import Box, size_of

PictureState = Literal["live", "dark", "frozen"]

# Frames at a higher rate are nearly the same, and add little to a template.
FRAMES_A_SECOND = 5
_MIN_GAP_SECONDS = 0.9 / FRAMES_A_SECOND  # slightly short, because timestamps jitter

# Change is measured on a grid whose cells are about half as wide as the smallest face.
_GRID_ROWS, _SAMPLES_PER_CELL_SIDE = 20, 6
_CHANGED_GREY_LEVELS = 6  # a cell's sensor noise averages well below this
# An unchanged scene is still examined this often, in case a face entered slowly.
_UNCHANGED_SECONDS = 5

_MIN_REGION_PERCENT = 5  # a narrower region holds no face, and was probably given in fractions

# A picture is dark if its highlights are under this grey level. Its mean would call dark skin in good light dark.
DARK_LEVEL, HIGHLIGHT_QUANTILE = 48, 0.95
_MONITOR_SECONDS, _MONITORED_ROWS = 1.0, 8  # how often the picture's state is measured, and on how many rows
# Sensor noise changes a live picture in every frame, but a video codec may repeat pixels until its next key frame.
_FROZEN_SECONDS = 30.0

# A stranger is reported only after this time, because a member may still look up or take off their sunglasses.
_STRANGER_DELAY_SECONDS = 5.0
# Once every visit in view has been reported, every second frame is enough to notice a newcomer.
_REPORTED_GAP_SECONDS = 1.8 / FRAMES_A_SECOND
# The detector can miss a face that is still there, so frames are examined this often until its visit ends.
_ABSENT_GAP_SECONDS = 0.9
_ROUNDING_SECONDS = 0.001  # of the times in a server's answer


class Frame(NamedTuple):
    pixels: Pixels  # grey or RGB
    seconds: float  # on any clock that does not run backwards
    reduction: float = 1  # the width of the frame as it was sent, over the width of `pixels`


def to_frame(read: Callable[[], Decodable], seconds: float, number: int) -> Frame:
    """Decode a frame. An error's message names the frame by its `number`."""
    try:
        picture = decode(read())
    except KernelfaceError as error:
        raise KernelfaceError(error.code, f"Frame {number}: {error.detail}") from None
    return Frame(picture.pixels, seconds, picture.width / picture.pixels.shape[1])


class Region(NamedTuple):
    """The part of the picture in which faces count, in percent of the picture's width and height."""

    left: float
    top: float
    width: float
    height: float

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            left, top, width, height = (float(part.strip().removesuffix("%")) for part in text.split(","))
        except ValueError:
            left = top = width = height = -1
        spans = (left, width), (top, height)
        if not all(
            start >= 0 and size >= _MIN_REGION_PERCENT and round(start + size, 6) <= 100 for start, size in spans
        ):
            raise KernelfaceError(
                Code.INVALID_REQUEST,
                f"A region is LEFT,TOP,WIDTH,HEIGHT in percent of the picture, and at least {_MIN_REGION_PERCENT}% "
                "wide and high. For example, 0,0,60,100 leaves out the right 40%.",
            )
        return cls(left, top, width, height)

    def contains(self, box: Box, size: tuple[int, int]) -> bool:
        """Return whether the box's centre is in the region, in a picture of this (width, height)."""
        x, y = 100 * (box.x + box.width / 2) / size[0], 100 * (box.y + box.height / 2) / size[1]
        return self.left <= x <= self.left + self.width and self.top <= y <= self.top + self.height


@dataclass
class PictureMonitor:
    """Tells a live picture from a dark or frozen one."""

    state: PictureState = "live"
    measured_at: float | None = None
    checksum: int = 0
    changed_at: float = 0.0

    def see(self, frame: Frame) -> None:
        if self.measured_at is not None and frame.seconds - self.measured_at < _MONITOR_SECONDS:
            return
        step = max(len(frame.pixels) // _MONITORED_ROWS, 1)
        rows = frame.pixels[step // 2 :: step]
        if (checksum := crc32(rows.tobytes())) != self.checksum:
            self.checksum, self.changed_at = checksum, frame.seconds
        is_frozen = frame.seconds - self.changed_at >= _FROZEN_SECONDS
        is_dark = np.count_nonzero(rows >= DARK_LEVEL) < (1 - HIGHLIGHT_QUANTILE) * rows.size
        self.state, self.measured_at = "dark" if is_dark else "frozen" if is_frozen else "live", frame.seconds


class FrameSampler:
    """Reduces a faster camera's frames to about `FRAMES_A_SECOND`."""

    def __init__(self) -> None:
        self._last = -inf

    def keeps(self, seconds: float) -> bool:
        if kept := seconds - self._last >= _MIN_GAP_SECONDS:
            self._last = seconds
        return kept


class ChangeDetector:
    """Compares each frame with the last frame that counted as changed."""

    def __init__(self) -> None:
        self._cells, self._seconds = np.zeros(0, np.int16), -inf

    def has_changed(self, frame: Frame) -> bool:
        cells = _cell_means(frame.pixels)
        changed = (
            frame.seconds - self._seconds >= _UNCHANGED_SECONDS
            or cells.shape != self._cells.shape
            or bool(np.abs(cells - self._cells).max() >= _CHANGED_GREY_LEVELS)
        )
        if changed:
            self._cells, self._seconds = cells, frame.seconds
        return changed


def _cell_means(pixels: Pixels) -> np.ndarray:
    width, height = size_of(pixels)
    columns = max(round(_GRID_ROWS * width / height), 1)
    sampled_size = columns * _SAMPLES_PER_CELL_SIDE, _GRID_ROWS * _SAMPLES_PER_CELL_SIDE
    samples = cv2.resize(pixels, sampled_size, interpolation=cv2.INTER_NEAREST)
    return cv2.resize(samples, (columns, _GRID_ROWS), interpolation=cv2.INTER_AREA).astype(np.int16)


class _Visit(Protocol):
    """What `watch` needs of a visit, which may be the library's or the server's."""

    @property
    def id(self) -> str: ...
    @property
    def status(self) -> str: ...
    @property
    def first_seen(self) -> float: ...
    @property
    def last_seen(self) -> float: ...


V = TypeVar("V", bound=_Visit)


def watch(frames: Iterable[Frame], examine: Callable[[Frame], Sequence[V]]) -> Iterator[V]:
    """Yield a member's visit as soon as it is named, and a stranger's after a few seconds.

    `examine` gives a frame to a tracker, and returns the visits without the ignored faces. While no visit is in view,
    unchanged frames are skipped. A stranger who is named later is yielded again, with the same id.
    """
    scene, visits, examined_at = ChangeDetector(), list[V](), 0.0
    reported: dict[str, str] = {}  # the status that was yielded, by the visit's id
    for frame in frames:
        gap = frame.seconds - examined_at
        if in_view := {visit.id for visit in visits if visit.last_seen >= examined_at - _ROUNDING_SECONDS}:
            is_due = gap >= _REPORTED_GAP_SECONDS or not in_view.issubset(reported)
        else:
            is_due = scene.has_changed(frame) or (bool(visits) and gap >= _ABSENT_GAP_SECONDS)
        if not is_due:
            continue
        previous, visits, examined_at = visits, list(examine(frame)), frame.seconds
        current = {visit.id for visit in visits}
        yield from (visit for visit in previous if visit.id not in current and _is_unreported(visit, reported))
        for visit in visits:
            is_ready = visit.status == "named" or frame.seconds - visit.first_seen >= _STRANGER_DELAY_SECONDS
            if is_ready and _is_unreported(visit, reported):
                reported[visit.id] = visit.status
                yield visit
        reported = {id_: status for id_, status in reported.items() if id_ in current}
    yield from (visit for visit in visits if _is_unreported(visit, reported))


def _is_unreported(visit: _Visit, reported: dict[str, str]) -> bool:
    return visit.status != "undecided" and reported.get(visit.id) not in ("named", visit.status)
