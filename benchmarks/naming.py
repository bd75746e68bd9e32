"""Measure who is named from ordinary photos, against OpenCV's pipeline and dlib at their published thresholds."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from kernelface.networks.weights import SFACE, YUNET

from . import faces
from .contenders import Contender, Embed, cosine, nearest_neighbour, own_distances, served
from .described import COSINE
from .faces import People, labelled
from .page import Run, percent, table
from .photos import pasted
from .recognisers import dlib_embedder
from .service import serving

_OPENCV_DISTANCE = (2 - 2 * 0.363) ** 0.5  # its published cosine
_DLIB_DISTANCE = 0.6


class Task(NamedTuple):
    gallery: People
    members: People
    strangers: People


def measure(run: Run) -> str:
    if run.weights is None:
        return "## Naming people\n\nThis needs the networks."
    with serving(KERNELFACE_WEIGHTS=str(run.weights)) as (_, client):
        ours = {"`hybrid`": served(client), COSINE: cosine(run), "`kfda`": served(client, "kfda")}
        peers = {
            "OpenCV": nearest_neighbour(_opencv_embedder(run.weights), _OPENCV_DISTANCE),
            "dlib": nearest_neighbour(_photo_embedder(), _DLIB_DISTANCE),
        }
        rows = [row for title, task in _tasks(run).items() for row in _rows(title, task, ours, peers)]
        headings = ["photos skipped", "rank-1", "members named", "strangers named", "members, at our stranger rate"]
        return f"""## Naming people

In per cent, with default settings and the calibrated threshold. Members count only if they were enrolled, and only
under the right name. A photo in which no face is found gets no name.

- `hybrid` and `kfda` answer through HTTP.
- Plain cosine is the nearest of our own embeddings, with the same calibration, and no model or cohorts.
- OpenCV (YuNet and SFace) and dlib take the largest face and the nearest neighbour, at their published thresholds: a
  cosine of 0.363 and a distance of 0.6.
- The last column gives each the loosest threshold that names as many of these strangers as `hybrid` did. That
  threshold is chosen with hindsight.

{table(["set", "recogniser", *headings], rows)}
"""


def _tasks(run: Run) -> dict[str, Task]:
    def task(name: str) -> Task:
        return Task(*(faces.few(run, faces.folder(run, f"{name}/{side}")) for side in ("enrol", "probe", "strangers")))

    lfw, chance = task("lfw"), np.random.default_rng(0)
    crops, others = (faces.few(run, side) for side in faces.split(faces.orl(run), 5))
    frames = {name: [pasted(crop, chance, (640, 480)) for crop in own] for name, own in others.items()}
    return {
        "`crowd`, 750 people x 1": task("crowd"),
        "`lfw`, 80 x 1": lfw._replace(gallery=faces.split(lfw.gallery, 1)[0]),
        "`lfw`, 80 x 5": lfw,
        "`london`, 51 x 1": _london(run),
        "ORL crops, 40 x 5, probed in 640x480 frames": Task(crops, frames, {}),
    }


def _london(run: Run) -> Task:
    neutral, smiling = (faces.few(run, faces.folder(run, f"london/{side}")) for side in ("enrol", "probe"))
    names = list(neutral)
    inside, outside = names[: len(names) // 2], names[len(names) // 2 :]
    return Task({n: neutral[n] for n in inside}, {n: smiling[n] for n in inside}, {n: smiling[n] for n in outside})


def _rows(title: str, task: Task, ours: dict[str, Contender], peers: dict[str, Contender]) -> Iterator[list[str]]:
    allowed = None
    for name, contender in (ours | peers if task.strangers else ours).items():
        enrolled = contender(task.gallery)
        distances, named = own_distances(enrolled, task.members)
        skipped = 100 - 100 * enrolled.pictures / len(labelled(task.gallery))
        row = [title, name, f"{skipped:.1f}", percent(distances < np.inf), percent(named)]
        if not task.strangers:
            yield [*row, "", ""]
            continue
        strangers = enrolled.guess([image for _, image in labelled(task.strangers)])
        allowed = sum(guess.named for guess in strangers) if allowed is None else allowed
        limit = [*sorted(guess.distance for guess in strangers), np.inf][allowed]
        yield [*row, percent(guess.named for guess in strangers), percent(distances < limit)]


def _opencv_embedder(weights: Path) -> Embed:
    detector = cv2.FaceDetectorYN.create(str(weights / YUNET.filename), "", (320, 320), 0.8)
    aligner = cv2.FaceRecognizerSF.create(str(weights / SFACE.filename), "")
    network = cv2.dnn.readNetFromONNX(str(weights / SFACE.filename))

    def embed(data: bytes) -> np.ndarray | None:
        picture = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
        detector.setInputSize(picture.shape[1::-1])
        if (found := detector.detect(picture)[1]) is None:
            return None
        face = aligner.alignCrop(picture, max(found, key=lambda row: row[2] * row[3]))
        # What `aligner.feature` does, but with the input named, which this file needs.
        network.setInput(cv2.dnn.blobFromImage(face, swapRB=True), "data")
        vector = network.forward()[0]
        return vector / np.linalg.norm(vector)

    return embed


def _photo_embedder() -> Embed:
    embed = dlib_embedder()
    return lambda data: embed(np.asarray(Image.open(BytesIO(data)).convert("RGB")))
