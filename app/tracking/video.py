"""Read frames from a video file or a camera. Only commands use this module: a server opens no address."""

import os
import re
import socket
import ssl
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException, parse_headers
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from ..arrays import Pixels
from ..errors import Code, KernelfaceError
from ..imaging.opencv import cv2
from ..process import advice_on_trust, authority_files, tls_context
from .frames import FRAMES_A_SECOND, Frame, FrameSampler

_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
_OPTIONS_VARIABLE = "OPENCV_FFMPEG_CAPTURE_OPTIONS"  # OpenCV passes options to FFmpeg in no other way
_TIMEOUT_SECONDS = 3
_MAX_LINE_BYTES = 1_024

# The decoder's own threads would hold frames back, and cost more in all.
_FILE_OPTIONS = [cv2.CAP_PROP_N_THREADS, 1]
# A camera that loses its power closes no connection, and only falls silent.
_STREAM_OPTIONS = [*_FILE_OPTIONS, cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 10_000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 5_000]
_RETRY_SECONDS = 2
_LENGTH_TOLERANCE_SECONDS = 1  # a header's length is rounded, and may be that of the sound
_MJPEG = cv2.VideoWriter.fourcc(*"MJPG")


# A network camera's address: which certificates FFmpeg trusts for it, and why it gives no picture.
#
# OpenCV reports only that a stream did not open. The cause comes from one request of our own, sent with no password.


class Stream:
    """With a `certificate`, only that one is trusted, under whatever name the camera's maker gave it."""

    def __init__(self, address: str, certificate: Path | None = None) -> None:
        self.address, self._certificate = address, certificate
        self._parts = urlsplit(address)
        self._tls = None
        if self._parts.scheme in ("rtsps", "https"):
            self._tls = _trusting_only(certificate) if certificate else tls_context()
        elif certificate:
            raise KernelfaceError(Code.INVALID_REQUEST, "--certificate is for an rtsps:// or https:// camera.")

    @contextmanager
    def trusted(self) -> Iterator[None]:
        """Open the stream inside this. The FFmpeg in OpenCV's Linux wheels finds no authorities by itself."""
        if not self._tls:
            yield
            return
        with TemporaryDirectory(prefix="kernelface-") as folder:
            bundle = Path(folder, "trusted.pem")
            files = [self._certificate] if self._certificate else map(Path, authority_files())
            bundle.write_bytes(b"\n".join(file.read_bytes() for file in files))
            options = {"ca_file": str(bundle)}
            if self._certificate:
                with suppress(OSError), self._connect() as connection:
                    assert isinstance(connection, ssl.SSLSocket)
                    options["verifyhost"] = _name_in(connection.getpeercert() or {})
            with _ffmpeg_options(options):
                yield

    def diagnose(self) -> str:
        """The likeliest reason why the stream did not open. It quotes no part of the address."""
        try:
            status, challenges = self._ask()
        except ssl.SSLCertVerificationError as error:
            if self._certificate:
                return f"Its certificate does not pass as the one in {self._certificate} ({error.verify_message})."
            return (
                f"Its certificate is not trusted ({error.verify_message}). Give a self-signed one with --certificate. "
                f"{advice_on_trust()}."
            )
        except ssl.SSLError:
            return "TLS failed. Check that the camera speaks TLS on that port."
        except (OSError, UnicodeError):
            return "Nothing answers there. Check the camera, and the address's host and port."
        except (HTTPException, ValueError):
            return f"It does not answer as {self._parts.scheme}:// does. Check the address's scheme and port."
        digests = [challenge for challenge in challenges if challenge.lower().startswith("digest")]
        # FFmpeg answers the last digest challenge, and knows only MD5.
        if digests and re.search(r'algorithm="?SHA', digests[-1], re.IGNORECASE):
            return "It asks for SHA digest authentication, which FFmpeg lacks. Set the camera's digest to MD5."
        if status == 401:
            return "Check the user, the password and the address's path."
        if status != 200:
            return f"It answered {status}. Check the address's path."
        return "It answers, but sends no video that can be read. Check the address's path, and the stream's codec."

    def _ask(self) -> tuple[int, list[str]]:
        """The status of a request for the stream, and its authentication challenges."""
        parts, host = self._parts, self._parts.netloc.rpartition("@")[2]
        if parts.scheme.startswith("rtsp"):
            request = f"DESCRIBE {parts._replace(netloc=host).geturl()} RTSP/1.0\r\nCSeq: 1"
        else:
            target = parts._replace(scheme="", netloc="", path=parts.path or "/").geturl()
            request = f"GET {target} HTTP/1.1\r\nHost: {host}"
        with self._connect() as connection, connection.makefile("rb") as answer:
            connection.sendall(f"{request}\r\n\r\n".encode())
            _, status, *_ = answer.readline(_MAX_LINE_BYTES).split()
            return int(status), parse_headers(answer).get_all("WWW-Authenticate", [])

    def _connect(self) -> socket.socket:
        host, port = self._parts.hostname, self._parts.port or _PORTS[self._parts.scheme]
        connection = socket.create_connection((host, port), _TIMEOUT_SECONDS)
        return self._tls.wrap_socket(connection, server_hostname=host) if self._tls else connection


def _trusting_only(certificate: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    try:
        context.load_verify_locations(certificate)
    except ssl.SSLError:
        raise KernelfaceError(Code.INVALID_REQUEST, f"{certificate} holds no certificate in PEM format.") from None
    return context


def _name_in(certificate: dict[str, Any]) -> str:
    """A name that a verified certificate is valid for."""
    names = [name for kind, name in certificate.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
    names += [name for part in certificate.get("subject", ()) for kind, name in part if kind == "commonName"]
    return names[0] if names else ""


@contextmanager
def _ffmpeg_options(options: dict[str, str]) -> Iterator[None]:
    """Add to the user's own options for a moment."""
    own = os.environ.get(_OPTIONS_VARIABLE)
    pairs = [name + ";" + re.sub(r"[\\';|]", r"\\\g<0>", value) for name, value in options.items() if value]
    os.environ[_OPTIONS_VARIABLE] = "|".join([*pairs, own] if own else pairs)
    try:
        yield
    finally:
        del os.environ[_OPTIONS_VARIABLE]
        if own:
            os.environ[_OPTIONS_VARIABLE] = own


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
        capture, pace, seconds = self._open(), FrameSampler(), None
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
        self._origin, self._pace = time.monotonic(), FrameSampler()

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
