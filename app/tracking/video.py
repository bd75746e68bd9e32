"""Read frames from a video file or a camera.

Only the command line uses this module. The server never opens an address that a client supplies.
"""

import os
import re
import socket
import ssl
import struct
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPException, parse_headers
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any, cast
from urllib.parse import urlsplit

import numpy as np

from ..arrays import Pixels
from ..errors import Code, KernelfaceError
from ..imaging import cv2
from ..process import authority_files, certificate_advice, tls_context
from .frames import FRAMES_A_SECOND, Frame, FrameSampler

_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
_OPTIONS_VARIABLE = "OPENCV_FFMPEG_CAPTURE_OPTIONS"  # OpenCV passes options to FFmpeg in no other way
_TIMEOUT_SECONDS = 3
_MAX_LINE_BYTES = 1_024

# A multi-threaded decoder delays frames, and uses more CPU in total.
_FILE_OPTIONS = [cv2.CAP_PROP_N_THREADS, 1]
# A camera that loses power does not close its connection, so reads need a timeout.
_STREAM_OPTIONS = [*_FILE_OPTIONS, cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 10_000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 5_000]
_RETRY_SECONDS = 2
_LENGTH_TOLERANCE_SECONDS = 1  # headers round the duration
_HEADER_BYTES = 4_096
_MATROSKA_SEGMENT = rb"\x18\x53\x80\x67(.{8})"  # the element that holds all the tracks, and its size
_MJPEG = cv2.VideoWriter.fourcc(*"MJPG")


class Webcam:
    """A camera that is attached to this machine."""

    def __init__(self, number: int) -> None:
        self._number, self.name = number, f"camera {number}"

    def open(self) -> cv2.VideoCapture:
        return cv2.VideoCapture(self._number)

    def diagnose(self) -> str:
        return "Check that it is plugged in and free, and that this program is allowed to use cameras."


class Stream:
    """A network camera's address, and the certificates that are trusted for it.

    If `certificate` is given, only that certificate is trusted, whatever host name the camera's maker put in it.
    """

    def __init__(self, address: str, certificate: Path | None = None) -> None:
        self._address, self._parts, self._certificate = address, urlsplit(address), certificate
        self.name = self._parts.netloc.rpartition("@")[2]  # the host and port; any other part may hold a secret
        self._tls = None
        if self._parts.scheme in ("rtsps", "https"):
            self._tls = _context_trusting_only(certificate) if certificate else tls_context()
        elif certificate:
            raise KernelfaceError(Code.INVALID_REQUEST, "--certificate is for an rtsps:// or https:// camera.")

    def open(self) -> cv2.VideoCapture:
        if not self._tls:
            return cv2.VideoCapture(self._address, cv2.CAP_FFMPEG, _STREAM_OPTIONS)
        # In OpenCV's Linux wheels, FFmpeg finds no trusted certificates by itself, and takes them only as one file.
        with TemporaryDirectory(prefix="kernelface-") as folder:
            bundle = Path(folder, "trusted.pem")
            files = [self._certificate] if self._certificate else map(Path, authority_files())
            bundle.write_bytes(b"\n".join(file.read_bytes() for file in files))
            with _ffmpeg_options(ca_file=str(bundle), verifyhost=self._certified_name() if self._certificate else ""):
                return cv2.VideoCapture(self._address, cv2.CAP_FFMPEG, _STREAM_OPTIONS)

    def _certified_name(self) -> str:
        """Return a host name that the camera's certificate is valid for, or "" if it cannot be verified."""
        try:
            with self._connect() as connection:
                peer: Any = cast(ssl.SSLSocket, connection).getpeercert()
        except OSError:
            return ""
        names = [name for kind, name in peer.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
        names += [name for part in peer.get("subject", ()) for kind, name in part if kind == "commonName"]
        return names[0] if names else ""

    def diagnose(self) -> str:
        """Explain why the stream did not open, without quoting its address.

        OpenCV reports no cause, so this sends one request of its own, with no password.
        """
        try:
            status, challenges = self._probe()
        except ssl.SSLCertVerificationError as error:
            if self._certificate:
                return f"Its certificate does not match the one in {self._certificate} ({error.verify_message})."
            return (
                f"Its certificate is not trusted ({error.verify_message}). Give a self-signed one with --certificate. "
                f"{certificate_advice()}."
            )
        except ssl.SSLError:
            return "TLS failed. Check that the camera speaks TLS on that port."
        except (OSError, UnicodeError):
            return "Nothing answers there. Check the camera, and the address's host and port."
        except (HTTPException, ValueError):
            return f"The reply is not {self._parts.scheme.upper()}. Check the address's scheme and port."
        digests = [challenge for challenge in challenges if challenge.lower().startswith("digest")]
        # FFmpeg answers the last digest challenge, and knows only MD5.
        if digests and re.search(r'algorithm="?SHA', digests[-1], re.IGNORECASE):
            return "It asks for SHA digest authentication, which FFmpeg lacks. Set the camera's digest to MD5."
        if status == 401:
            return "Check the user, the password and the address's path."
        if status != 200:
            return f"It answered {status}. Check the address's path."
        return "It answers, but sends no video that can be read. Check the address's path, and the stream's codec."

    def _probe(self) -> tuple[int, list[str]]:
        """Request the stream, and return the reply's status and authentication challenges."""
        parts = self._parts
        if parts.scheme.startswith("rtsp"):
            request = f"DESCRIBE {parts._replace(netloc=self.name).geturl()} RTSP/1.0\r\nCSeq: 1"
        else:
            target = parts._replace(scheme="", netloc="", path=parts.path or "/").geturl()
            request = f"GET {target} HTTP/1.1\r\nHost: {self.name}"
        with self._connect() as connection, connection.makefile("rb") as answer:
            connection.sendall(f"{request}\r\n\r\n".encode())
            _, status, *_ = answer.readline(_MAX_LINE_BYTES).split()
            return int(status), parse_headers(answer).get_all("WWW-Authenticate", [])

    def _connect(self) -> socket.socket:
        host, port = self._parts.hostname, self._parts.port or _PORTS[self._parts.scheme]
        connection = socket.create_connection((host, port), _TIMEOUT_SECONDS)
        return self._tls.wrap_socket(connection, server_hostname=host) if self._tls else connection


def _context_trusting_only(certificate: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    try:
        context.load_verify_locations(certificate)
    except ssl.SSLError:
        raise KernelfaceError(Code.INVALID_REQUEST, f"{certificate} holds no certificate in PEM format.") from None
    return context


@contextmanager
def _ffmpeg_options(**options: str) -> Iterator[None]:
    """Temporarily add to the FFmpeg options that the user has set in the environment."""
    previous = os.environ.get(_OPTIONS_VARIABLE)
    pairs = [name + ";" + re.sub(r"[\\';|]", r"\\\g<0>", value) for name, value in options.items() if value]
    os.environ[_OPTIONS_VARIABLE] = "|".join([*pairs, previous] if previous else pairs)
    try:
        yield
    finally:
        del os.environ[_OPTIONS_VARIABLE]
        if previous:
            os.environ[_OPTIONS_VARIABLE] = previous


class Recording:
    """A video file, read as fast as it decodes. Its frames keep its own timestamps, unless `fps` is given.

    `seconds` is the measured duration. `missing_seconds` is how much of the declared duration a truncated file lacks.
    """

    def __init__(self, path: Path, fps: float | None = None) -> None:
        self.path, self._fps = path, fps
        capture = self._open()
        if not capture.grab():
            raise KernelfaceError(Code.UNSUPPORTED_IMAGE, f"{path} cannot be read as a video.")
        self._frame_seconds = 1 / (fps or capture.get(cv2.CAP_PROP_FPS) or FRAMES_A_SECOND)
        declared_frames = max(capture.get(cv2.CAP_PROP_FRAME_COUNT), 0)
        timestamps = self._packet_timestamps()
        # FFmpeg reports 25 frames a second for any raw stream, and invents timestamps for concatenated JPEGs.
        is_raw = not declared_frames and (max(timestamps, default=0) == 0 or capture.get(cv2.CAP_PROP_FOURCC) == _MJPEG)
        if is_raw and not fps and len(timestamps) > 1:
            raise KernelfaceError(
                Code.INVALID_REQUEST, f"{path} is a raw stream with no timestamps. Give its frame rate with --fps."
            )
        self.seconds = len(timestamps) / fps if fps else max(timestamps, default=0) + self._frame_seconds
        missing = declared_frames * self._frame_seconds - self.seconds
        # A header's duration is often that of the longest track, so sound that outlasts the picture also exceeds it.
        self.missing_seconds = missing if missing > _LENGTH_TOLERANCE_SECONDS and _is_truncated(path) else 0

    def frames(self) -> Generator[Frame, None, None]:
        capture, sampler = self._open(), FrameSampler()
        seconds: float | None = None
        try:
            while capture.grab():
                timestamp = 0 if self._fps else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                if seconds is None:
                    seconds = 0.0
                else:  # some containers give their last frames no timestamp
                    seconds = timestamp if timestamp > seconds else seconds + self._frame_seconds
                if sampler.keeps(seconds) and (pixels := _retrieve_rgb(capture)) is not None:
                    yield Frame(pixels, seconds)
        finally:
            capture.release()

    def _packet_timestamps(self) -> list[float]:
        """Read each frame's time in seconds, without decoding. The duration in a header can be absent or wrong."""
        packets, timestamps = self._open(cv2.CAP_PROP_FORMAT, -1), []
        while packets.grab():
            timestamps.append(packets.get(cv2.CAP_PROP_POS_MSEC) / 1000)
        return timestamps

    def _open(self, *options: int) -> cv2.VideoCapture:
        return cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG, [*_FILE_OPTIONS, *options])


def _is_truncated(path: Path) -> bool:
    """Return whether a video file has fewer bytes than its container declares.

    Other containers, such as MPEG-TS, declare neither size nor duration, so their truncation cannot be detected.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_HEADER_BYTES)
        if head[4:8] == b"ftyp":  # MP4 and QuickTime are a series of boxes, each starting with its size
            end = 0
            while end < size:
                file.seek(end)
                short_size, long_size = struct.unpack(">I4xQ", file.read(16).ljust(16, b"\0"))
                end += (long_size if short_size == 1 else short_size) or size - end
            return end > size
    if head.startswith(b"\x1a\x45\xdf\xa3") and (found := re.search(_MATROSKA_SEGMENT, head, re.DOTALL)):
        length = 9 - found[1][0].bit_length()  # the leading zero bits give the length of the size field
        return found.start(1) + length + int.from_bytes(found[1][:length]) % 2 ** (7 * length) > size
    if head.startswith(b"FLV") and (found := re.search(rb"filesize\0(.{8})", head, re.DOTALL)):
        return bool(struct.unpack(">d", found[1])[0] > size)
    return head.startswith(b"RIFF")  # AVI counts the frames of the video track itself, so a shortfall is real


def live_frames(camera: Webcam | Stream, on_problem: Callable[[str | None], None]) -> Generator[Frame, None, None]:
    """Yield a camera's newest frames, and reconnect for ever. Timestamps count from the request for the first frame.

    `on_problem` is called with the reason when frames stop, and with None when they start.
    """
    origin, sampler = time.monotonic(), FrameSampler()
    reported: str | None = ""
    while True:
        capture = camera.open()  # in the caller's thread: macOS asks for a webcam's permission only on the main one
        try:
            problem = None if capture.grab() else camera.diagnose()
            if problem != reported:
                on_problem(reported := problem)
            if not problem:
                yield from _newest_frames(capture, sampler, origin)
        finally:
            capture.release()
        # A snapshot address returns one picture per request, so poll it at the usual frame rate.
        time.sleep(_RETRY_SECONDS if problem else 1 / FRAMES_A_SECOND)


def _newest_frames(capture: cv2.VideoCapture, sampler: FrameSampler, origin: float) -> Iterator[Frame]:
    """Yield frames until the capture ends. A thread drops the frames that arrive while the caller is busy."""
    wanted, closed, frames = Event(), Event(), SimpleQueue[Frame | None]()

    def read() -> None:
        try:
            while not closed.is_set():
                now = round(time.monotonic() - origin, 3)
                if wanted.is_set() and sampler.keeps(now) and (pixels := _retrieve_rgb(capture)) is not None:
                    wanted.clear()
                    frames.put(Frame(pixels, now))
                if not capture.grab():
                    return
        finally:
            frames.put(None)

    wanted.set()
    # The block waits for the thread, because the interpreter aborts if it exits while a thread is inside OpenCV.
    with ThreadPoolExecutor(1, "camera") as pool:
        reader = pool.submit(read)
        try:
            while frame := frames.get():  # the read's timeout bounds this wait, which Ctrl-C cannot end on Windows
                yield frame
                wanted.set()
        finally:
            closed.set()
    reader.result()


def _retrieve_rgb(capture: cv2.VideoCapture) -> Pixels | None:
    """Convert the frame that was last grabbed to RGB. Dropped frames skip this cost."""
    succeeded, bgr = capture.retrieve()
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, bgr), np.uint8) if succeeded else None
