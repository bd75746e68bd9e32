"""Read frames from a video file, a network camera or a local one. Only commands do: a server opens no address."""

import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from threading import Event

import numpy as np

from ..arrays import Pixels
from ..errors import Code, KernelfaceError
from ..images.opencv import cv2
from .frames import FRAMES_A_SECOND, Frame, Pace
from .streams import Stream

# The decoder's own threads would hold frames back, and cost more in all.
_FILE_OPTIONS = [cv2.CAP_PROP_N_THREADS, 1]
# A camera that loses its power closes no connection, and only falls silent.
_STREAM_OPTIONS = [*_FILE_OPTIONS, cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 10_000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 5_000]
_RETRY_SECONDS = 2
_LENGTH_TOLERANCE_SECONDS = 1  # a header's length is rounded, and may be that of the sound
_MJPEG = cv2.VideoWriter.fourcc(*"MJPG")


class Recording:
    """A video file, read as fast as it decodes. Its frames keep its own timestamps, unless `fps` is given.

    `seconds` is its length as measured. `missing_seconds` is how much longer its header says that it is.
    """

    def __init__(self, path: Path, fps: float | None = None) -> None:
        self._path, self._fps = path, fps
        capture = self._open()
        if not capture.grab():
            raise KernelfaceError(Code.UNSUPPORTED_IMAGE, f"{path} cannot be read as a video.")
        self._frame_seconds = 1 / (fps or capture.get(cv2.CAP_PROP_FPS) or FRAMES_A_SECOND)
        declared_frames = max(capture.get(cv2.CAP_PROP_FRAME_COUNT), 0)
        stamps = self._packet_stamps()
        # FFmpeg reports 25 frames a second for any raw stream, and makes up the stamps of a raw run of JPEGs.
        is_raw = not declared_frames and (max(stamps, default=0) == 0 or capture.get(cv2.CAP_PROP_FOURCC) == _MJPEG)
        if is_raw and not fps and len(stamps) > 1:
            raise KernelfaceError(
                Code.INVALID_REQUEST, f"{path} is a raw stream with no timestamps. Give its frame rate with --fps."
            )
        self.seconds = len(stamps) / fps if fps else max(stamps, default=0) + self._frame_seconds
        missing = declared_frames * self._frame_seconds - self.seconds
        self.missing_seconds = missing if missing > _LENGTH_TOLERANCE_SECONDS else 0

    def frames(self) -> Generator[Frame, None, None]:
        capture, pace, seconds = self._open(), Pace(), None
        try:
            while capture.grab():
                stamp = 0 if self._fps else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                # Some containers give their last frames no stamp.
                seconds = 0.0 if seconds is None else stamp if stamp > seconds else seconds + self._frame_seconds
                if pace.keeps(seconds) and (pixels := _grabbed(capture)) is not None:
                    yield Frame(pixels, seconds)
        finally:
            capture.release()

    def _packet_stamps(self) -> list[float]:
        """Each frame's time in seconds, read without decoding. A header's length can be absent or wrong."""
        packets, stamps = self._open(cv2.CAP_PROP_FORMAT, -1), []
        while packets.grab():
            stamps.append(packets.get(cv2.CAP_PROP_POS_MSEC) / 1000)
        return stamps

    def _open(self, *options: int) -> cv2.VideoCapture:
        return cv2.VideoCapture(str(self._path.absolute()), cv2.CAP_FFMPEG, [*_FILE_OPTIONS, *options])


class Camera:
    """A live source: a stream, or a local camera's number. It never ends, and never gives a stale frame.

    `on_trouble` is given the reason when no frames come, and None when they begin to. The frames' clock starts when
    the camera is made.
    """

    def __init__(self, source: Stream | int, on_trouble: Callable[[str | None], None]) -> None:
        self._source, self._on_trouble = source, on_trouble
        self._origin, self._pace = time.monotonic(), Pace()

    def frames(self) -> Generator[Frame, None, None]:
        reported: str | None = ""
        while True:
            capture = self._open()  # in the caller's thread: macOS asks for a webcam's permission only on the main one
            try:
                trouble = None if capture.grab() else self._diagnose()
                if trouble != reported:
                    self._on_trouble(reported := trouble)
                if not trouble:
                    yield from self._newest_frames(capture)
            finally:
                capture.release()
            # An address that gives one picture for each request is polled at the pace of a stream.
            time.sleep(_RETRY_SECONDS if trouble else 1 / FRAMES_A_SECOND)

    def _newest_frames(self, capture: cv2.VideoCapture) -> Generator[Frame, None, None]:
        """Until the capture ends. A thread takes every frame as it comes, and drops those that nobody waits for."""
        wanted, closed, frames = Event(), Event(), SimpleQueue[Frame | None]()

        def read() -> None:
            try:
                while not closed.is_set():
                    now = round(time.monotonic() - self._origin, 3)
                    if wanted.is_set() and self._pace.keeps(now) and (pixels := _grabbed(capture)) is not None:
                        wanted.clear()
                        frames.put(Frame(pixels, now))
                    if not capture.grab():
                        return
            finally:
                frames.put(None)

        wanted.set()
        # Leaving this waits for the thread: the interpreter aborts if it ends while a thread is inside OpenCV.
        with ThreadPoolExecutor(1, "camera") as pool:
            reader = pool.submit(read)
            try:
                while frame := frames.get():  # the read's timeout bounds this wait, which Ctrl-C cannot end on Windows
                    yield frame
                    wanted.set()
            finally:
                closed.set()
        reader.result()

    def _open(self) -> cv2.VideoCapture:
        if isinstance(self._source, int):
            return cv2.VideoCapture(self._source)
        with self._source.trusted():
            return cv2.VideoCapture(self._source.address, cv2.CAP_FFMPEG, _STREAM_OPTIONS)

    def _diagnose(self) -> str:
        if isinstance(self._source, int):
            return "Check that it is plugged in and free, and that this program is allowed to use cameras."
        return self._source.diagnose()


def _grabbed(capture: cv2.VideoCapture) -> Pixels | None:
    """Only the frames that are kept pay for this change of colours."""
    succeeded, bgr = capture.retrieve()
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, bgr), np.uint8) if succeeded else None
