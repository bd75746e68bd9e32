"""A camera's frames, and which of them to examine."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ..arrays import Pixels
from ..errors import KernelfaceError
from ..imaging.codec import Decodable, decode
from ..imaging.geometry import size_of

# Frames that are closer together than this show much the same, and add little to a template.
FRAMES_A_SECOND = 5
_GAP_SECONDS = 0.9 / FRAMES_A_SECOND  # a little less, for timestamps that jitter

# A cell is about half as wide as the smallest face. A sensor's noise averages out in it, to well below these levels.
_CELLS_DOWN, _SAMPLES_DOWN, _CHANGED_LEVELS = 20, 120, 6
# An unchanged room is looked at this often all the same, in case a face crept in.
_UNCHANGED_SECONDS = 5

# Someone who is not recognised at first may yet look up, or take off their sunglasses.
_PATIENCE_SECONDS = 5.0
# Once everyone in view has been told of, every second frame is enough to see who comes next.
_SETTLED_SECONDS = 1.8 / FRAMES_A_SECOND
# A face that the detector missed may not have left, so an unchanged room is looked at this often until its visit ends.
_ABSENT_SECONDS = 0.9
_TIME_ROUNDING = 0.001  # of a server's answer


class Frame(NamedTuple):
    pixels: Pixels  # grey or RGB
    seconds: float  # on any clock that does not run backwards
    reduction: float = 1  # the frame as it was sent is this many times as wide as the pixels


def to_frame(read: Callable[[], Decodable], seconds: float, number: int) -> Frame:
    """An error says which frame it is about, by that number."""
    try:
        picture = decode(read())
    except KernelfaceError as error:
        raise KernelfaceError(error.code, f"Frame {number}: {error.detail}") from None
    return Frame(picture.pixels, seconds, picture.width / picture.pixels.shape[1])


class FrameSampler:
    """Says which frames to keep of a camera that gives more than are needed."""

    def __init__(self) -> None:
        self._last = -inf

    def keeps(self, seconds: float) -> bool:
        if kept := seconds - self._last >= _GAP_SECONDS:
            self._last = seconds
        return kept


class ChangeDetector:
    """Says whether a frame differs from the last one that did."""

    def __init__(self) -> None:
        self._cells, self._seconds = np.zeros(0, np.int16), -inf

    def has_changed(self, frame: Frame) -> bool:
        cells = _cells(frame.pixels)
        changed = (
            frame.seconds - self._seconds >= _UNCHANGED_SECONDS
            or cells.shape != self._cells.shape
            or bool(np.abs(cells - self._cells).max() >= _CHANGED_LEVELS)
        )
        if changed:
            self._cells, self._seconds = cells, frame.seconds
        return changed


def _cells(pixels: Pixels) -> np.ndarray:
    from ..imaging.opencv import cv2

    width, height = size_of(pixels)
    across, fineness = max(round(_CELLS_DOWN * width / height), 1), _SAMPLES_DOWN // _CELLS_DOWN
    samples = cv2.resize(pixels, (across * fineness, _SAMPLES_DOWN), interpolation=cv2.INTER_NEAREST)
    return cv2.resize(samples, (across, _CELLS_DOWN), interpolation=cv2.INTER_AREA).astype(np.int16)


class Seen(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def status(self) -> str: ...
    @property
    def first_seen(self) -> float: ...
    @property
    def last_seen(self) -> float: ...


V = TypeVar("V", bound=Seen)


def watch(frames: Iterable[Frame], look: Callable[[Frame], Sequence[V]]) -> Iterator[V]:
    """A member is told of as soon as they are named, and a stranger after a few seconds.

    `look` gives a tracker's visits after a frame, without the faces that it ignores. While none is in view, frames
    that show no change are skipped. A stranger who is named after all is told of again, under the same id.
    """
    room, visits, looked_at = ChangeDetector(), list[V](), 0.0
    told: dict[str, str] = {}
    for frame in frames:
        pause = frame.seconds - looked_at
        if in_view := {visit.id for visit in visits if visit.last_seen >= looked_at - _TIME_ROUNDING}:
            is_due = pause >= _SETTLED_SECONDS or not in_view.issubset(told)
        else:
            is_due = room.has_changed(frame) or (bool(visits) and pause >= _ABSENT_SECONDS)
        if not is_due:
            continue
        before, visits, looked_at = visits, list(look(frame)), frame.seconds
        current = {visit.id for visit in visits}
        yield from (visit for visit in before if visit.id not in current and _is_news(visit, told))
        for visit in visits:
            waited = visit.status == "named" or frame.seconds - visit.first_seen >= _PATIENCE_SECONDS
            if waited and _is_news(visit, told):
                told[visit.id] = visit.status
                yield visit
        told = {id_: status for id_, status in told.items() if id_ in current}
    yield from (visit for visit in visits if _is_news(visit, told))


def _is_news(visit: Seen, told: dict[str, str]) -> bool:
    return visit.status != "undecided" and told.get(visit.id) not in ("named", visit.status)
