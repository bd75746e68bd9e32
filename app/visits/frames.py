"""A camera's frames, and which of them are worth looking at."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from ..arrays import Pixels
from ..errors import KernelfaceError
from ..images.decode import Decodable, decode
from ..images.geometry import size_of

# Frames that are closer together than this show much the same, and add little to a template.
FRAMES_A_SECOND = 5
_GAP_SECONDS = 0.9 / FRAMES_A_SECOND  # a little less, for timestamps that jitter

# A cell is about half as wide as the smallest face. A sensor's noise averages out in it, to well below these levels.
_CELLS_DOWN, _SAMPLES_DOWN, _CHANGED_LEVELS = 20, 120, 6
# An unchanged room is looked at this often all the same, in case a face crept in.
_UNCHANGED_SECONDS = 5


class Frame(NamedTuple):
    pixels: Pixels  # grey or RGB
    seconds: float  # on any clock that does not run backwards
    reduction: float = 1  # the frame as it was sent is this many times as wide as the pixels


def frame_of(read: Callable[[], Decodable], seconds: float, number: int) -> Frame:
    """An error says which frame it is about, by that number."""
    try:
        picture = decode(read())
    except KernelfaceError as error:
        raise KernelfaceError(error.code, f"Frame {number}: {error.detail}") from None
    return Frame(picture.pixels, seconds, picture.width / picture.pixels.shape[1])


class Pace:
    """Says which frames to keep of a camera that gives more than are needed."""

    def __init__(self) -> None:
        self._last = -inf

    def keeps(self, seconds: float) -> bool:
        if kept := seconds - self._last >= _GAP_SECONDS:
            self._last = seconds
        return kept


class Room:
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
    from ..images.opencv import cv2

    width, height = size_of(pixels)
    across, fineness = max(round(_CELLS_DOWN * width / height), 1), _SAMPLES_DOWN // _CELLS_DOWN
    samples = cv2.resize(pixels, (across * fineness, _SAMPLES_DOWN), interpolation=cv2.INTER_NEAREST)
    return cv2.resize(samples, (across, _CELLS_DOWN), interpolation=cv2.INTER_AREA).astype(np.int16)
