"""`kernelface watch`."""

import json
import os
import re
import signal
import sys
import time
from collections.abc import Generator
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote, urlsplit

import typer

from ..errors import Code, KernelfaceError
from ..times import local_time, parse_time
from .client import GalleryOption, UrlOption, connect
from .terminal import plain, say, stderr

if TYPE_CHECKING:
    from ..server.identify.schemas import VisitJson
    from ..tracking.frames import Frame

    Frames = Generator[Frame, None, None]

ADDRESS_VARIABLE, PASSWORD_VARIABLE = "KERNELFACE_CAMERA", "KERNELFACE_CAMERA_PASSWORD"
_SCHEMES = ("rtsp", "rtsps", "http", "https")
# After the user's name, or as some makers have it, in the path or the query.
_PASSWORD = re.compile(r"^[^/]*//[^/:]*:.*@|(?:pass|passwd|password|pwd|loginpas|token)=", re.IGNORECASE)

_CHECKIN_WORDS = {
    "recorded": "checked in",
    "repeat": "already checked in",
    "removed": "check-in removed by staff",
    "log_off": "the check-in log is off",
}


def source_of(argument: str | None) -> Path | str | int:
    """A file, a whole address, or a local camera's number."""
    source = argument or os.environ.get(ADDRESS_VARIABLE)
    if not source:
        raise _invalid(f"Give a camera's address or number, or a video file, or set {ADDRESS_VARIABLE}.")
    if "://" in source:
        if argument and _PASSWORD.search(argument):
            raise _invalid(
                "Every user of this machine can read a command line, so it may not hold the camera's password. Write "
                f"rtsp://USER@HOST/PATH and set {PASSWORD_VARIABLE}, or set {ADDRESS_VARIABLE} to the whole address."
            )
        return _with_password(source)
    if number := re.fullmatch(r"(?:/dev/video)?([0-9]{1,3})", source):
        return int(number[1])
    if not Path(source).is_file():
        raise _invalid("There is no such video file. A camera's address starts with rtsp:// or http://.")
    return Path(source)


def name_of(source: str | int) -> str:
    """The host alone, as any other part of an address may hold a secret."""
    return f"camera {source}" if isinstance(source, int) else urlsplit(source).netloc.rpartition("@")[2]


def _with_password(address: str) -> str:
    try:
        parts = urlsplit(address)
        # A password with a bare / or # ends the host early, and its start would be shown as the port.
        is_valid = parts.scheme in _SCHEMES and parts.hostname and parts.port != 0 and "@" not in parts.fragment
    except ValueError:
        is_valid = False
    if not is_valid or (parts.username is None and _PASSWORD.match(address)):
        raise _invalid(
            "A camera's address is rtsp://USER@HOST:PORT/PATH, or the like with http. A password with signs such as / "
            f"and # goes in {PASSWORD_VARIABLE}."
        )
    if not (password := os.environ.get(PASSWORD_VARIABLE)):
        return parts.geturl()
    if not parts.username:
        raise _invalid(f"{PASSWORD_VARIABLE} needs a user in the address, as in rtsp://admin@HOST/PATH.")
    return parts._replace(netloc=f"{parts.username}:{quote(password, safe='')}@{name_of(address)}").geturl()


def _invalid(detail: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_REQUEST, detail)


def watch(
    source: Annotated[
        str | None,
        typer.Argument(
            help="An rtsp(s):// or http(s):// stream, a local camera's number, or a video file. A stream's password "
            f"goes in {PASSWORD_VARIABLE}.",
            show_default=ADDRESS_VARIABLE,
        ),
    ] = None,
    checkin: Annotated[bool, typer.Option("--checkin", help="Record each member in the check-in log.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each visit as a line of JSON.")] = False,
    min_face: Annotated[
        int | None,
        typer.Option(
            min=32,
            max=10_000,
            help="A face that is narrower, in pixels, is a passer-by's.",
            show_default="a tenth of the frame's short side, and at least 70",
        ),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="When a file's recording began, such as 2026-03-01T08:00:00. Without a zone, it is in the gallery's.",
            show_default="the file's time, less its length",
        ),
    ] = None,
    fps: Annotated[
        float | None, typer.Option(min=0.01, max=1_000, help="The frame rate of a file that has no timestamps.")
    ] = None,
    certificate: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="The PEM file of a camera's self-signed certificate, to trust."),
    ] = None,
    gallery: GalleryOption = None,
    url: UrlOption = None,
) -> None:
    """Print each visit to a camera, until Ctrl-C or the end of the file."""
    # Their messages can quote the address, with its password.
    os.environ.update(OPENCV_LOG_LEVEL="SILENT", OPENCV_FFMPEG_LOGLEVEL="-8")
    from ..server.identify.service import FrameOptions
    from ..tracking import frames as watching
    from .watchers import watcher

    chosen = source_of(source)
    if (start or fps) and not isinstance(chosen, Path):
        raise KernelfaceError(Code.INVALID_REQUEST, "--start and --fps are for a file. A camera is timed as it comes.")
    began = _start_time(start, gallery, url) if start else None
    if isinstance(chosen, Path):
        frames, origin = _recorded_frames(chosen, began, fps)
    else:
        frames, origin = _live_frames(chosen, certificate)
    recorded_at = datetime.fromtimestamp(origin, UTC).isoformat() if isinstance(chosen, Path) else None
    options = FrameOptions(checkin, min_face, recorded_at)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), watcher(gallery, url, options) as look, closing(frames):
        for visit in watching.watch(frames, look):
            at = datetime.fromtimestamp(origin + visit.first_seen, UTC)
            if as_json:
                print(json.dumps({"at": f"{at:%Y-%m-%dT%H:%M:%SZ}"} | visit.model_dump(mode="json")))
            else:
                say(f"{at.astimezone(began.tzinfo if began else None):%Y-%m-%d %H:%M:%S}  {_in_words(visit)}")
            sys.stdout.flush()


def _start_time(text: str, gallery: str | None, url: str | None) -> datetime:
    """Read `--start` in the gallery's zone, in which the visits are then printed."""
    with connect(gallery, url, adds=False) as client:
        zone = client.time_zone()
    return local_time(parse_time(text, "--start", zone), zone)


def _recorded_frames(path: Path, start: datetime | None, fps: float | None) -> tuple["Frames", float]:
    """A file's frames, and the POSIX time at which their clock was at 0."""
    from ..tracking.video import Recording

    recording = Recording(path, fps)
    if recording.missing_seconds:
        _note(
            f"The video in {path} ends after {recording.seconds:,.0f} s, which is {recording.missing_seconds:,.0f} s "
            "before its header says. The file may be cut short, and later visits missing."
        )
    return recording.frames(), start.timestamp() if start else path.stat().st_mtime - recording.seconds


def _live_frames(source: str | int, certificate: Path | None) -> tuple["Frames", float]:
    """A camera's frames, and the POSIX time at which their clock was at 0."""
    from ..tracking.video import Camera, Stream

    def report(trouble: str | None) -> None:
        name = name_of(source)
        _note(f"No picture from {name}. {trouble} Still trying." if trouble else f"Watching {name}.")

    return Camera(source if isinstance(source, int) else Stream(source, certificate), report).frames(), time.time()


def _note(message: str) -> None:
    stderr.print(plain(message), soft_wrap=True)


def _in_words(visit: "VisitJson") -> str:
    words = [visit.identity or f"({visit.status})"]
    if visit.external_id:
        words[0] += f" ({visit.external_id})"
    if visit.lapsed:
        words.append("lapsed")
    if visit.photo_check and visit.photo_check.reason:
        words.append(f"photo check: {visit.photo_check.reason.replace('_', ' ')}")
    if visit.identity and visit.checkin and visit.checkin.status in _CHECKIN_WORDS:
        words.append(_CHECKIN_WORDS[visit.checkin.status])
    return "  ".join(words)
