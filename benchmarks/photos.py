"""How fast `hybrid` answers photos, beside OpenCV's own pipeline on the same two networks, and beside dlib."""

import statistics
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import httpx
import numpy as np
import psutil
from PIL import Image

from tests.support.api import enrol_people
from tests.support.server import Server

from . import faces
from .faces import People
from .load import repeat, upload_request
from .memory import memory_mb, reset_peak
from .opencv import OpenCvPipeline
from .page import Run, duration, in_turns, table, timed
from .recognisers import Recogniser, dlib_resnet, kernelface
from .service import answers, named_rightly, serving

Row = list[str]
# Seconds for one image.
Timer = Callable[[bytes], float]

_FRAME, _LARGE = (640, 480), (4000, 3000)


def measure(run: Run) -> str:
    gallery, others = faces.split(faces.orl(run), 5)
    probes = faces.labelled(others)[:: run.size(4, 17)]
    crops = [image for _, image in probes]
    chance = np.random.default_rng(0)
    frames = [pasted(crop, chance, _FRAME) for crop in crops]
    variables = {"KERNELFACE_WEIGHTS": str(run.weights)} if run.weights else {}
    with serving(**variables) as (server, client), TemporaryDirectory() as scratch:
        without_http = _timer(kernelface(Path(scratch), run.weights), faces.labelled(gallery))
        enrol_people(client, gallery)
        server.kill()
        start, _ = timed(lambda: _latency(server.start().wait_until_ready(), frames[0]))
        at_start = memory_mb(server.process.pid)
        opencv = _opencv_pipeline(run.weights) if run.weights else None
        dlib = _timer(dlib_resnet(Path()), faces.labelled(gallery)[:1]) if find_spec("dlib") else None
        races = [
            *_webcam_race(run, server, client, opencv),
            _race("a 640x480 photo", frames, partial(_latency, server), f"OpenCV {cv2.__version__}", opencv),
            _race("a 92x112 crop, from bytes to answer", crops, without_http, "dlib", dlib),
        ]
        joiners = {name: [pasted(crop, chance, _FRAME) for crop in own] for name, own in others.items()}
        rows = [
            *_throughput(run, server, client, frames),
            ["start to the first photo's answer", duration(start)],
            ["memory then", f"{at_start:.0f} MB"],
            *_endurance(run, server, crops),
            *_large(server, [pasted(crop, chance, _LARGE) for crop in crops[: run.size(7, 1)]]),
            *_bulk(server, client, joiners),
        ]
        named = sum(named_rightly(client, [(name, frame) for (name, _), frame in zip(probes, frames, strict=True)]))
        recipe = client.get("/model").json()["recipe"]
    return f"""## Photo speed

One worker on `{recipe}`. The webcam frames are every fourth of `webcam`'s live clips, with its 8 people enrolled.
The other rows have ORL's files 1-5 enrolled (200 images). Their photos are files 6-10, enlarged in
noisy colour JPEG frames; {named} of the {len(frames)} at 640x480 are named rightly. Our times are medians of whole HTTP
requests, but for the crop's. OpenCV and dlib run on one thread and without HTTP, taking turns with us image by image.
OpenCV's pipeline uses the same two networks: it decodes, runs `FaceDetectorYN` at the photo's size, aligns and embeds.

{table(["", "kernelface", "peer", "its time", "ratio"], races)}

{table(["on two cores", "measured"], rows)}
"""


def pasted(image: bytes, chance: np.random.Generator, size: tuple[int, int]) -> bytes:
    """A face on a smooth random background with sensor noise, at 40% to 70% of the frame's height."""
    frame = Image.fromarray(chance.integers(40, 200, (6, 8, 3), np.uint8)).resize(size, Image.BICUBIC)
    height = round(size[1] * chance.uniform(0.4, 0.7))
    face = Image.open(BytesIO(image)).resize((height * 92 // 112, height), Image.BICUBIC)
    frame.paste(face, tuple(int(chance.integers(room - taken)) for room, taken in zip(size, face.size, strict=True)))
    noisy = np.asarray(frame) + chance.integers(-2, 3, (*size[::-1], 1), np.int16)
    buffer = BytesIO()
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def _latency(server: Server, image: bytes, path: str = "/identify") -> float:
    return repeat(server.port, upload_request(server.port, path, image), 1)[0]


def _webcam_race(run: Run, server: Server, client: httpx.Client, opencv: Timer | None) -> list[Row]:
    """Real frames cost more than pasted ones: some have a second face, or clutter that needs a close look."""
    if run.data is None or run.tiny:
        return []
    enrol_people(client, faces.folder(run, "webcam/enrol"), gallery="webcam")
    paths = [path for day in ("same-day", "later") for path in sorted(run.data.glob(f"faces/webcam/{day}/**/*.jpg"))]
    frames, ours = (
        [path.read_bytes() for path in paths[::4]],
        partial(_latency, server, path="/identify?gallery=webcam"),
    )
    return [_race("a 640x480 webcam frame", frames, ours, f"OpenCV {cv2.__version__}", opencv)]


def _opencv_pipeline(weights: Path) -> Timer:
    opencv = OpenCvPipeline(weights)
    return lambda data: timed(opencv.embed_file, data)[0]


def _timer(recogniser: Recogniser, enrolled: list[tuple[str, bytes]]) -> Timer:
    predict = recogniser.fit([name for name, _ in enrolled], [recogniser.prepare(image) for _, image in enrolled])
    return lambda data: timed(lambda: predict(recogniser.prepare(data)))[0]


def _race(title: str, images: list[bytes], us: Timer, rival_name: str, rival: Timer | None) -> Row:
    ours, *theirs = in_turns([us, rival] if rival else [us], images)
    beside = [duration(theirs[0]), f"{theirs[0] / ours:.1f}x"] if theirs else ["", ""]
    return [title, duration(ours), rival_name, *beside]


def _throughput(run: Run, server: Server, client: httpx.Client, frames: list[bytes]) -> list[Row]:
    requests = [upload_request(server.port, "/identify", frame) for frame in frames[::5]]

    def by_clients(clients: int) -> int:
        return sum(len(repeat(server.port, request, run.size(10, 2), clients)) for request in requests)

    def rate(send: Callable[[], int]) -> float:
        seconds, photos = timed(send)
        return photos / seconds

    ways = {
        "one client": partial(by_clients, 1),
        "two clients": partial(by_clients, 2),
        f"`/identify/batch` of {len(frames)}": lambda: len(answers(client, frames)),
    }
    rates = np.median([list(map(rate, ways.values())) for _ in range(run.size(5, 1))], axis=0)
    return [[f"640x480 photos a second, {way}", f"{own:.0f}"] for way, own in zip(ways, rates, strict=True)]


def _endurance(run: Run, server: Server, crops: list[bytes]) -> list[Row]:
    """The photos are small, to save time, and of many sizes, since a runtime may keep memory for each size."""
    chance, count, memory = np.random.default_rng(1), run.size(10_000, 12) // len(crops), []
    for number, crop in enumerate(crops):
        photo = pasted(crop, chance, (160 + 2 * number, 160 + number))
        repeat(server.port, upload_request(server.port, "/identify", photo), count - 1, connections=2)
        memory.append(memory_mb(server.process.pid))
    return [
        [f"memory after {count:,} small photos", f"{memory[0]:.0f} MB"],
        [f"memory after {count * len(crops):,}", f"{memory[-1]:.0f} MB"],
    ]


def _large(server: Server, photos: list[bytes]) -> list[Row]:
    reset_peak(server.process.pid)
    before = memory_mb(server.process.pid)
    seconds = statistics.median(_latency(server, photo) for photo in 3 * photos)
    extra = memory_mb(server.process.pid, peak=True) - before
    return [["a 12 MP photo", duration(seconds)], ["its extra memory at the peak", f"{extra:.0f} MB"]]


def _bulk(server: Server, client: httpx.Client, people: People) -> list[Row]:
    process, count = psutil.Process(server.process.pid), len(faces.labelled(people))
    before = sum(process.cpu_times()[:2])
    seconds, _ = timed(enrol_people, client, people, gallery="bulk")
    busy = (sum(process.cpu_times()[:2]) - before) / seconds
    return [[f"enrol {count} photos of 640x480 at once", duration(seconds)], ["cores busy meanwhile", f"{busy:.1f}"]]
