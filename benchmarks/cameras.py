"""What a camera's frames cost, through /identify and in `kernelface watch`, beside OpenCV's own pipeline."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import combinations, product
from math import nan, remainder
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer
from typing import NamedTuple
from unittest.mock import patch

import cv2
import psutil

from kernelface.cli.watch import open_identifier
from kernelface.server.identify.frames import FrameOptions
from kernelface.store.tables import timestamp
from kernelface.tracking.frames import watch
from kernelface.tracking.video import Recording
from tests.support.api import enrol_people
from tests.support.cameras import PASSWORD, rtsp_camera
from tests.support.server import COMMAND, environment

from . import footage
from .load import repeat, upload_request
from .memory import memory_mb
from .opencv import OpenCvPipeline
from .page import Run, duration, in_turns, table, timed
from .service import serving

_CAMERAS, _PATIENCE_SECONDS = 4, 90
_FRAMES_AWAY = 10  # between two visitors, who stay for as many
_ROUND_SECONDS = 16  # of four visitors


class _Heard(NamedTuple):
    at: float
    cpu: float  # the watcher's, so far
    name: str | None


def measure(run: Run) -> str:
    # Each person once, and as many from each session as there are.
    clips = list(dict(footage.clips(run, "same-day") + footage.clips(run, "later")).items())
    shots = [frames[-1] for session in ("same-day", "later") for _, frames in footage.clips(run, session)]
    rooms = footage.empty_rooms(run, shots[::2])
    busy = [picture for _, frames in clips for picture in [*[rooms[0]] * _FRAMES_AWAY, *map(footage.pixels_of, frames)]]
    opencv = OpenCvPipeline(run.weights) if run.weights else None
    weights = {"KERNELFACE_WEIGHTS": str(run.weights)} if run.weights else {}
    with serving(**weights) as (server, client), TemporaryDirectory() as scratch:
        enrol_people(client, footage.enrolled(run))
        client.patch("/galleries/default", json={"keep_checkins_days": 1}).raise_for_status()
        folder, variables = Path(scratch), server.variables
        empty = [cv2.imencode(".jpg", room)[1].tobytes() for room in rooms]
        races = {
            "`/identify`, a frame with a face": _through_http(server.port, shots, 200, opencv),
            "`/identify`, an empty room": _through_http(server.port, empty, 422, opencv),
        }
        scenes = {"an empty room": rooms[:1] * run.size(100, 5), "people coming and going": busy}
        for (scene, frames), fps in product(scenes.items(), run.size((5, 10, 25), (5,))):
            video = footage.record(folder / f"{scene} {fps}.mp4", frames, fps=fps)
            races[f"`watch`, {scene}, {fps} frames a second"] = _watched(video, variables, opencv)
        people = footage.record(folder / "people.mp4", busy)
        decoding = _decoding(people)
        full_hd = footage.record(
            folder / "hd.mp4", busy[: run.size(80, 13)], fps=10, size=run.size("1920:1080", "640:480")
        )
        endurance = _four_cameras(run, footage.looped(full_hd, run.size(5, 8)), variables)
        endurance += _an_hour(run, people, len(busy) / 5, variables)
    rows = [
        [title, duration(ours), *([duration(theirs[0]), f"{theirs[0] / ours:.1f}x"] if theirs else ["", ""])]
        for title, (ours, *theirs) in races.items()
    ]
    return f"""## Camera speed

Real 640x480 webcam frames, with their {len(clips)} people enrolled. An empty room is such a frame with its faces
covered. The baseline is OpenCV {cv2.__version__}, which decodes, detects at the frame's size and embeds one face,
without HTTP. Both run on one thread, in turns. `/identify` is the median of whole requests. `watch --checkin` is CPU
time for each frame of an H.264 file, decoding included and start-up not. Where people come and go, half the frames
show a face.

`watch` looks at five frames a second at most, and only decodes the rest, while the baseline treats every frame alike.
At five a second, decoding alone takes {duration(decoding)} a frame on both sides, which bounds the ratio.

{table(["for each frame", "kernelface", "OpenCV", "ratio"], rows)}

{table(["`watch`, as whole processes", "measured"], endurance)}
"""


def _through_http(port: int, frames: list[bytes], status: int, opencv: OpenCvPipeline | None) -> list[float]:
    def ours(frame: bytes) -> float:
        return repeat(port, upload_request(port, "/identify", frame), 1, status=status)[0]

    return in_turns([ours, lambda frame: timed(opencv.embed_file, frame)[0]] if opencv else [ours], frames)


def _watched(video: Path, variables: dict[str, str], opencv: OpenCvPipeline | None) -> list[float]:
    count = cv2.VideoCapture(str(video)).get(cv2.CAP_PROP_FRAME_COUNT)

    def ours(_: object) -> float:
        an_hour_ago = timestamp(datetime.now(UTC) - timedelta(hours=1))
        with open_identifier(None, None, FrameOptions(checkin=True, start=an_hour_ago)) as look:
            look(next(Recording(video).frames()))  # loads the networks and the gallery
            started = time.process_time()
            list(watch(Recording(video).frames(), look))
            return (time.process_time() - started) / count

    def theirs(_: object) -> float:
        capture, started = _opened(video), time.process_time()
        while (picture := capture.read()[1]) is not None:
            opencv.embed(picture)
        return (time.process_time() - started) / count

    with patch.dict("os.environ", variables):
        return in_turns([ours, theirs] if opencv else [ours], [None])


def _decoding(video: Path) -> float:
    capture, started = _opened(video), time.process_time()
    count = sum(iter(capture.grab, False))
    return (time.process_time() - started) / count


def _opened(video: Path) -> cv2.VideoCapture:
    return cv2.VideoCapture(str(video), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])


def _watching(source: object, variables: dict[str, str]) -> psutil.Popen:
    command = [*COMMAND, "watch", str(source), "--json", "--checkin"]
    variables = environment(variables | {"KERNELFACE_CAMERA_PASSWORD": PASSWORD})
    return psutil.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def _four_cameras(run: Run, video: Path, variables: dict[str, str]) -> list[list[str]]:
    """Run four watchers on a looping video. One that falls behind reports the visitors later each round."""
    lines = run.size(12, 1)

    def listen(process: psutil.Popen) -> list[_Heard]:
        heard = []
        for _ in range(lines):
            name = json.loads(process.stdout.readline())["identity"]
            heard.append(_Heard(time.monotonic(), sum(process.cpu_times()[:2]), name))
        return heard

    with ExitStack() as stack, ThreadPoolExecutor(_CAMERAS) as threads:
        source, processes = f"rtsp://admin@127.0.0.1:{stack.enter_context(rtsp_camera(video))}/door", []
        for _ in range(run.size(_CAMERAS, 1)):
            processes.append(stack.enter_context(_watching(source, variables)))
            stack.callback(processes[-1].kill)
            deadline = Timer(_PATIENCE_SECONDS, processes[-1].kill)
            stack.callback(deadline.cancel)
            deadline.start()
        # From the second round on, once every process has started.
        cameras = [heard[lines // 3 :] for heard in threads.map(listen, processes)]
    cores = sum((heard[-1].cpu - heard[0].cpu) / max(heard[-1].at - heard[0].at, 1) for heard in cameras)
    pairs = [(one, later) for heard in cameras for one, later in combinations(heard, 2) if one.name == later.name]
    drift = max((remainder(later.at - one.at, _ROUND_SECONDS) for one, later in pairs if one.name), default=nan)
    title = f"{_CAMERAS} RTSP cameras, 1080p H.264 at 10 frames a second"
    return [
        [f"{title}: cores busy", f"{cores:.2f}"],
        [f"their worst growth in delay over {_ROUND_SECONDS} s", f"{drift:+.2f} s"],
    ]


def _an_hour(run: Run, video: Path, seconds: float, variables: dict[str, str]) -> list[list[str]]:
    memory = []
    with _watching(footage.looped(video, round(run.size(3_600, 16) / seconds)), variables) as process:
        for line in process.stdout:
            if 300 * (len(memory) + 1) * run.size(1, 0) <= json.loads(line)["first_seen"] < run.size(3_550, 3):
                memory.append(memory_mb(process.pid))
    return [["memory after 5 minutes of footage", f"{memory[0]:.0f} MB"], ["after 55 minutes", f"{memory[-1]:.0f} MB"]]
