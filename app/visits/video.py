"""Read frames from a video file, a network camera or a local one. Only commands do: a server opens no address."""

import time
from collections.abc import Callable, Generator
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Thread

import numpy as np

from ..arrays import Pixels
from ..errors import Code, KernelfaceError
from ..images.opencv import cv2
from .frames import FRAMES_A_SECOND, Frame, Pace

# The decoder's own threads would hold frames back, and cost more in all.
_FILE_OPTIONS = [cv2.CAP_PROP_N_THREADS, 1]
# A camera that loses its power closes no connection, and only falls silent.
_STREAM_OPTIONS = [*_FILE_OPTIONS, cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 10_000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 5_000]
_RETRY_SECONDS = 2


class Recording:
    """A video file, read as fast as it decodes. Its frames keep its own timestamps."""

    def __init__(self, path: Path) -> None:
        self._capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG, _FILE_OPTIONS)
        if not self._capture.grab():
            raise KernelfaceError(Code.UNSUPPORTED_IMAGE, f"{path} cannot be read as a video.")
        self._frame_seconds = 1 / (self._capture.get(cv2.CAP_PROP_FPS) or FRAMES_A_SECOND)
        self.seconds = max(self._capture.get(cv2.CAP_PROP_FRAME_COUNT), 0) * self._frame_seconds

    def frames(self) -> Generator[Frame, None, None]:
        pace, seconds = Pace(), 0.0
        try:
            while True:
                if pace.keeps(seconds) and (pixels := _grabbed(self._capture)) is not None:
                    yield Frame(pixels, seconds)
                if not self._capture.grab():
                    return
                stamp = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                seconds = stamp if stamp > seconds else seconds + self._frame_seconds  # a raw stream has no stamps
        finally:
            self._capture.release()


class Camera:
    """A live source: an address, or a local camera's number. It never ends, and never gives a stale frame.

    A thread takes every frame as it comes, and drops those that nobody is waiting for. `on_signal` is told when
    frames begin to come, and when they have stopped. Their clock starts when the camera is made.
    """

    def __init__(self, source: str | int, on_signal: Callable[[bool], None]) -> None:
        self._source, self._on_signal = source, on_signal
        self._origin = time.monotonic()
        self._wanted, self._closed = Event(), Event()
        self._frames: SimpleQueue[Frame] = SimpleQueue()

    def frames(self) -> Generator[Frame, None, None]:
        reader = Thread(target=self._read, name="camera", daemon=True)
        reader.start()
        try:
            self._wanted.set()
            while reader.is_alive():
                try:
                    frame = self._frames.get(timeout=1)  # on Windows, Ctrl-C cannot end an endless wait
                except Empty:
                    continue
                yield frame
                self._wanted.set()
            raise KernelfaceError(Code.INTERNAL_ERROR, "The camera's reader failed.")
        finally:
            self._closed.set()
            reader.join()  # the interpreter aborts if it ends while a thread is inside OpenCV

    def _read(self) -> None:
        pace, had_signal = Pace(), None
        while not self._closed.is_set():
            capture = self._open()
            if (has_signal := capture.grab()) != had_signal:
                self._on_signal(had_signal := has_signal)
            grabbed = has_signal
            while grabbed and not self._closed.is_set():
                now = round(time.monotonic() - self._origin, 3)
                if self._wanted.is_set() and pace.keeps(now) and (pixels := _grabbed(capture)) is not None:
                    self._wanted.clear()
                    self._frames.put(Frame(pixels, now))
                grabbed = capture.grab()
            capture.release()
            # An address that gives one picture each time is so asked at the pace of a stream.
            self._closed.wait(1 / FRAMES_A_SECOND if has_signal else _RETRY_SECONDS)

    def _open(self) -> cv2.VideoCapture:
        if isinstance(self._source, int):
            return cv2.VideoCapture(self._source)
        return cv2.VideoCapture(self._source, cv2.CAP_FFMPEG, _STREAM_OPTIONS)


def _grabbed(capture: cv2.VideoCapture) -> Pixels | None:
    """Only the frames that are kept pay for this change of colours."""
    succeeded, bgr = capture.retrieve()
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, bgr), np.uint8) if succeeded else None
