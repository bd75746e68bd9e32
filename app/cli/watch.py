"""`kernelface watch`: read a camera or a video file, and print each visit."""

import json
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote, urlsplit

import typer

from ..errors import Code, KernelfaceError
from ..gallery.names import DEFAULT_GALLERY
from ..settings import Settings
from ..times import local_time, parse_time
from .client import Client, GalleryOption, UrlOption, connect, missing_store
from .terminal import CommandError, note, say

if TYPE_CHECKING:
    from ..server.identify.frames import FrameOptions, Visit
    from ..tracking.frames import Frame
    from ..tracking.video import Recording, Stream, Webcam

    Identifier = Callable[[Frame], list[Visit]]  # takes the next frame, and returns the current visits

_ADDRESS_VARIABLE, _PASSWORD_VARIABLE = "KERNELFACE_CAMERA", "KERNELFACE_CAMERA_PASSWORD"
_CHECK_SECONDS = 30
_SCHEMES = ("rtsp", "rtsps", "http", "https")
# A password follows the user name. Some cameras take it in the path or the query instead.
_PASSWORD = re.compile(r"^[^/]*//[^/:]*:.*@|(?:pass|passwd|password|pwd|loginpas|token)=", re.IGNORECASE)

_REQUEST_TIMEOUT_SECONDS = 30
# Retrying cannot fix these errors.
_FATAL_CODES = (Code.UNAUTHORISED, Code.KEY_NOT_ALLOWED, Code.FOREIGN_ORIGIN, Code.NOT_FOUND, Code.STORE_TOO_NEW)

_CHECKIN_LABELS = {
    "recorded": "checked in",
    "repeat": "already checked in",
    "removed": "check-in removed by staff",
    "log_off": "the check-in log is off",
}


def watch(
    source: Annotated[
        str | None,
        typer.Argument(
            help="An rtsp(s):// or http(s):// stream, a local camera's number, or a video file. A stream's password "
            f"goes in {_PASSWORD_VARIABLE}.",
            show_default=_ADDRESS_VARIABLE,
        ),
    ] = None,
    checkin: Annotated[bool, typer.Option("--checkin", help="Record each member in the check-in log.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each visit as a line of JSON.")] = False,
    names: Annotated[
        bool | None,
        typer.Option(
            "--names/--no-names",
            help="Print who each member is. A log keeps a name after the person is deleted.",
            show_default="on a terminal, and with --json",
        ),
    ] = None,
    min_face: Annotated[
        int | None,
        typer.Option(
            min=32,
            max=10_000,
            help="Ignore faces narrower than this many pixels, as passers-by.",
            show_default="a tenth of the frame's short side, and at least 70",
        ),
    ] = None,
    door: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="This camera's name in the log, unless its key has a label."),
    ] = None,
    region: Annotated[
        str | None,
        typer.Option(
            metavar="LEFT,TOP,WIDTH,HEIGHT",
            help="Watch only this part of the picture, in percent. 0,0,60,100 leaves out the right 40%.",
        ),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="When the recording began, such as 2026-03-01T08:00:00. The default time zone is the gallery's.",
            show_default="the file's modification time minus its duration",
        ),
    ] = None,
    fps: Annotated[
        float | None, typer.Option(min=0.01, max=1_000, help="The frame rate of a file that has no timestamps.")
    ] = None,
    certificate: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="The PEM file of a camera's self-signed certificate, to trust."),
    ] = None,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Test the camera's placement while someone walks past, with no gallery. Exits with 1 if people may "
            "be missed.",
        ),
    ] = False,
    seconds: Annotated[
        float | None,
        typer.Option(
            min=1, max=3_600, help="How long --check looks.", show_default=f"{_CHECK_SECONDS}, or the whole of a file"
        ),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Save one annotated frame of --check in this .jpg or .png file.")
    ] = None,
    gallery: GalleryOption = None,
    url: UrlOption = None,
) -> None:
    """Print each visit to a camera, until Ctrl-C or the end of the file."""
    # OpenCV's and FFmpeg's log messages can quote the address, including its password.
    os.environ.update(OPENCV_LOG_LEVEL="SILENT", OPENCV_FFMPEG_LOGLEVEL="-8")
    from ..server.checkins.doors import clean_door
    from ..server.identify.frames import FrameOptions
    from ..tracking.frames import Region, watch
    from ..tracking.tracker import until_visits_end
    from ..tracking.video import Recording, live_frames

    if as_json and names is False:
        raise CommandError("--json always prints names. Leave out --json or --no-names.")
    if check and (checkin or as_json or start):
        raise CommandError("--check only reports on the camera. Leave out --checkin, --json and --start.")
    if not check and (seconds or save):
        raise CommandError("--seconds and --save apply only to --check.")
    door, area = clean_door(door), Region.parse(region) if region else None
    video = open_source(source, fps, certificate)
    if isinstance(video, Recording):
        frames, recorded_at = video.frames(), _recording_time(video, start, gallery, url)
    elif start or fps:
        raise CommandError("--start and --fps apply only to a video file. A camera's frames are timed as they arrive.")
    else:
        frames, recorded_at = live_frames(video, partial(_report_camera, video.name, keeps_trying=not check)), None
    if check:
        from .placement import check_placement

        seconds = seconds or (None if recorded_at else _CHECK_SECONDS)
        raise typer.Exit(0 if check_placement(frames, seconds, min_face, area, save) else 1)

    start = recorded_at.isoformat() if recorded_at else None
    options = FrameOptions(checkin=checkin, min_face=min_face, start=start, door=door, region=region)
    shows_names = sys.stdout.isatty() if names is None else names
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), open_identifier(gallery, url, options) as identify, closing(frames):
        origin = recorded_at.timestamp() if recorded_at else time.time()
        for visit in watch(until_visits_end(frames), identify if recorded_at else _surviving_outages(identify)):
            at = datetime.fromtimestamp(origin + visit.first_seen, UTC)
            if as_json:
                print(json.dumps({"at": f"{at:%Y-%m-%dT%H:%M:%SZ}"} | visit.model_dump(mode="json")), flush=True)
            else:
                local = at.astimezone(recorded_at.tzinfo if recorded_at and start else None)
                say(f"{local:%Y-%m-%d %H:%M:%S}  {_describe(visit, shows_names=shows_names)}")


def open_source(argument: str | None, fps: float | None, certificate: Path | None) -> "Recording | Stream | Webcam":
    """Interpret SOURCE as a stream's address, a local camera's number, or a video file."""
    from ..tracking.video import Recording, Stream, Webcam

    source = argument or os.environ.get(_ADDRESS_VARIABLE)
    if not source:
        raise CommandError(f"Give a camera's address or number, or a video file, or set {_ADDRESS_VARIABLE}.")
    if "://" in source:
        if argument and _PASSWORD.search(argument):
            raise CommandError(
                "Every user of this machine can read a command line, so it may not hold the camera's password. Write "
                f"rtsp://USER@HOST/PATH and set {_PASSWORD_VARIABLE}, or set {_ADDRESS_VARIABLE} to the whole address."
            )
        return Stream(_with_password(source), certificate)
    if number := re.fullmatch(r"(?:/dev/video)?([0-9]{1,3})", source):
        return Webcam(int(number[1]))
    if not Path(source).is_file():
        raise CommandError("There is no such video file. A camera's address starts with rtsp:// or http://.")
    recording = Recording(Path(source), fps)
    if recording.missing_seconds:
        note(
            f"The video in {source} ends after {recording.seconds:,.0f} s, which is {recording.missing_seconds:,.0f} s "
            "before its header says. The file may be cut short, and later visits missing."
        )
    return recording


def _with_password(address: str) -> str:
    """Validate a stream's address, and insert the password from the environment."""
    try:
        parts = urlsplit(address)
        # An unescaped / or # in a password ends the host early, so messages would show the password as a port.
        is_valid = parts.scheme in _SCHEMES and parts.hostname and parts.port != 0 and "@" not in parts.fragment
    except ValueError:
        is_valid = False
    if not is_valid or (parts.username is None and _PASSWORD.match(address)):
        raise CommandError(
            "Write a camera's address as rtsp://USER@HOST:PORT/PATH or http://USER@HOST:PORT/PATH. Put a password "
            f"that contains / or # in {_PASSWORD_VARIABLE}."
        )
    if not (password := os.environ.get(_PASSWORD_VARIABLE)):
        return parts.geturl()
    if not parts.username:
        raise CommandError(f"{_PASSWORD_VARIABLE} needs a user in the address, as in rtsp://admin@HOST/PATH.")
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=f"{parts.username}:{quote(password, safe='')}@{host}").geturl()


def _recording_time(recording: "Recording", start: str | None, gallery: str | None, url: str | None) -> datetime:
    """Return when a recording began. `start` is read in the gallery's zone, in which the visits are then printed."""
    if not start:
        return datetime.fromtimestamp(recording.path.stat().st_mtime - recording.seconds, UTC)
    with connect(gallery, url) as client:
        zone = client.time_zone()
    return local_time(parse_time(start, "--start", zone), zone)


def _report_camera(name: str, problem: str | None, *, keeps_trying: bool) -> None:
    if problem and not keeps_trying:
        raise CommandError(f"No picture from {name}. {problem}")
    note(f"No picture from {name}. {problem} Still trying." if problem else f"Watching {name}.")


@contextmanager
def open_identifier(gallery: str | None, url: str | None, options: "FrameOptions") -> Iterator["Identifier"]:
    """Identify frames through a server or else directly on the store, which spares encoding the frames and tracks."""
    from ..server.checkins.doors import DoorRecorder
    from ..server.checkins.webhook import run_webhook_delivery
    from ..server.identify.frames import Camera
    from ..server.retention import run_sweeper
    from ..store.store import Store

    settings = Settings()
    if url or settings.url:
        with connect(gallery, url) as client:
            yield _remote_identifier(client, options)
        return
    if message := missing_store(settings):
        raise CommandError(message)
    with closing(Store(settings)) as store, ExitStack() as stack:
        store.database.open()
        if options.checkin:  # in case no server runs, post to the webhook and erase what has expired
            stack.enter_context(run_webhook_delivery(store))
            stack.enter_context(run_sweeper(store))
        doors = stack.enter_context(closing(DoorRecorder(store)))
        yield partial(Camera(doors, options).identify, store, gallery or DEFAULT_GALLERY)


def _remote_identifier(client: Client, options: "FrameOptions") -> "Identifier":
    """Identify frames through a server. Each answer holds the tracker's state, to be sent with the next frame."""
    from ..imaging.codec import encode_jpeg
    from ..server.identify.frames import Visit

    query = {"follow": "true"} | {name: str(value) for name, value in options.model_dump().items() if value}
    if not options.checkin:
        query.pop("start", None)
    elif options.start and client.call("GET", "/key")["role"] == "identify":
        note("An identify key cannot backdate, so the file's check-ins are dated now.")
        del query["start"]
    send = partial(client.call, "POST", "/identify/frames", params=query, timeout=_REQUEST_TIMEOUT_SECONDS)
    state = ""

    def identify(frame: "Frame") -> list[Visit]:
        nonlocal state
        form = {"times": f"{frame.seconds:.3f}", "state": state}
        files = {"images": ("frame.jpg", encode_jpeg(frame.pixels))}
        try:
            answer = send(data=form, files=files)
        except KernelfaceError as error:
            if error.code is Code.INVALID_REQUEST:  # the gallery was replaced, so the state is no longer valid
                state = ""
            raise
        state = answer["state"]
        return [Visit.model_validate(visit) for visit in answer["visits"]]

    return identify


def _surviving_outages(identify: "Identifier") -> "Identifier":
    """Keep going while the server or the database is away. Report each outage when it starts, and when it ends."""
    visits: list[Visit] = []
    reported = None

    def try_to_identify(frame: "Frame") -> list["Visit"]:
        nonlocal visits, reported
        try:
            visits, problem = identify(frame), None
        except KernelfaceError as error:
            if error.code in _FATAL_CODES:
                raise
            problem = error.detail
        if problem != reported:
            note(f"{problem} Still watching." if problem else "Identifying again.")
        reported = problem
        return visits

    return try_to_identify


def _describe(visit: "Visit", *, shows_names: bool) -> str:
    words = [visit.identity if visit.identity and shows_names else f"({visit.status})"]
    if visit.external_id and shows_names:
        words[0] += f" ({visit.external_id})"
    if visit.lapsed:
        words.append("lapsed")
    if visit.photo_check and visit.photo_check.reason:
        words.append(f"photo check: {visit.photo_check.reason.replace('_', ' ')}")
    if visit.identity and visit.checkin and visit.checkin.status in _CHECKIN_LABELS:
        words.append(_CHECKIN_LABELS[visit.checkin.status])
    return "  ".join(words)
