"""Who gets a name from ordinary photos, beside OpenCV's own pipeline and dlib at their published thresholds."""

import csv
from collections.abc import Callable
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import cv2
import httpx
import numpy as np
from PIL import Image

from kernelface.networks.weights import SFACE, YUNET
from tests.support.api import enrol_people

from . import faces
from .faces import People, labelled
from .page import Run, percent, table
from .photos import pasted
from .recognisers import dlib_embedder
from .service import answers, serving

_OPENCV_DISTANCE = (2 - 2 * 0.363) ** 0.5  # its published cosine
_DLIB_DISTANCE = 0.6

Embed = Callable[[bytes], np.ndarray | None]


class Task(NamedTuple):
    gallery: People
    members: People
    strangers: People


class Guess(NamedTuple):
    nearest: str | None
    named: bool


# From a gallery and probes to the people who were enrolled, how many pictures that took, and a guess for each probe.
Contender = Callable[[People, list[bytes]], tuple[set[str], int, list[Guess]]]


def measure(run: Run) -> str:
    if run.weights is None:
        return "## Naming people\n\nThis needs the networks."
    tasks = _tasks(run)
    with serving(KERNELFACE_WEIGHTS=str(run.weights)) as (_, client):
        hybrid = _ours(client, {})
        peers = {
            "OpenCV": _nearest_neighbour(_opencv_embedder(run.weights), _OPENCV_DISTANCE),
            "dlib": _nearest_neighbour(_photo_embedder(), _DLIB_DISTANCE),
        }
        rows = []
        for title, task in tasks.items():
            contenders = {"`hybrid`": hybrid, "`kfda`": _ours(client, {"recipe": "kfda"})}
            if title.startswith("`crowd`"):
                contenders["`hybrid`, bounded"] = _ours(client, {"recipe": "hybrid", "exact_limit": 200})
            if task.strangers:
                contenders |= peers
            for number, (name, contender) in enumerate(contenders.items()):
                rows.append([title if number == 0 else "", name, *_figures(contender, task)])
        return f"""## Naming people

In per cent, through HTTP, with default settings and the calibrated threshold. Members are the people whom a recogniser
enrolled, and count only under the right name. The answer is the largest face's, and a photo with no face found is
nobody's. OpenCV (YuNet and SFace) and dlib take the nearest neighbour at their published thresholds, a cosine of 0.363
and a distance of 0.6. The bounded model is forced on with an `exact_limit` of 200.

{table(["set", "recogniser", "photos skipped", "rank-1", "members named", "strangers named"], rows)}

### By gender and ethnicity

`london` under `hybrid`, by what people reported of themselves. Each half is enrolled in turn, so everyone is once a
member and once a stranger. **These groups are far too small to prove fairness.** Measure your own people.

{_groups(run, hybrid)}
"""


def _tasks(run: Run) -> dict[str, Task]:
    def task(name: str) -> Task:
        return Task(*(_few(run, faces.folder(run, f"{name}/{side}")) for side in ("enrol", "probe", "strangers")))

    lfw, chance = task("lfw"), np.random.default_rng(0)
    crops, others = faces.split(_few(run, faces.orl(run)), 5)
    frames = {name: [pasted(crop, chance, (640, 480)) for crop in own] for name, own in others.items()}
    return {
        "`crowd`, 750 people x 1": task("crowd"),
        "`lfw`, 80 x 1": lfw._replace(gallery=faces.split(lfw.gallery, 1)[0]),
        "`lfw`, 80 x 5": lfw,
        "`london`, 51 x 1": _london(run)[0],
        "ORL crops, 40 x 5, probed in 640x480 frames": Task(crops, frames, {}),
    }


def _few(run: Run, people: People) -> People:
    return {name: images[:6] for name, images in list(people.items())[:2]} if run.tiny else people


def _london(run: Run) -> list[Task]:
    neutral, smiling = (_few(run, faces.folder(run, f"london/{side}")) for side in ("enrol", "probe"))
    names = list(neutral)
    halves = names[: len(names) // 2], names[len(names) // 2 :]
    return [
        Task({n: neutral[n] for n in inside}, {n: smiling[n] for n in inside}, {n: smiling[n] for n in outside})
        for inside, outside in (halves, halves[::-1])
    ]


def _figures(contender: Contender, task: Task) -> list[str]:
    members, strangers = labelled(task.members), labelled(task.strangers)
    enrolled, pictures, guesses = contender(task.gallery, [image for _, image in members + strangers])
    own = [(name, guess) for (name, _), guess in zip(members, guesses, strict=False) if name in enrolled]
    return [
        f"{100 - 100 * pictures / len(labelled(task.gallery)):.1f}",
        percent(guess.nearest == name for name, guess in own),
        percent(guess.nearest == name and guess.named for name, guess in own),
        percent(guess.named for guess in guesses[len(members) :]) if strangers else "",
    ]


def _groups(run: Run, contender: Contender) -> str:
    member, stranger = {}, {}
    for task in _london(run):
        probes = labelled(task.members | task.strangers)
        for (name, _), guess in zip(probes, contender(task.gallery, [image for _, image in probes])[2], strict=True):
            if name in task.gallery:
                member[name] = guess == (name, True)
            else:
                stranger[name] = guess.named
    groups: dict[str, list[str]] = {}
    with (run.data / "faces/london/people.csv").open() as file:
        people = [person for person in csv.DictReader(file) if person["face_id"] in member]
    for column in ("face_gender", "face_eth"):
        for person in sorted(people, key=lambda person: person[column]):
            groups.setdefault(person[column].replace("_", " "), []).append(person["face_id"])
    rows = [[group, len(ids), sum(map(member.get, ids)), sum(map(stranger.get, ids))] for group, ids in groups.items()]
    return table(["group", "people", "named as members", "named as strangers"], rows)


def _ours(client: httpx.Client, recipe: dict[str, object]) -> Contender:
    def contend(gallery: People, probes: list[bytes]) -> tuple[set[str], int, list[Guess]]:
        if recipe:
            client.put("/model", json=recipe).raise_for_status()
        enrolled = set(enrol_people(client, gallery))
        guesses = [
            Guess(answer["candidates"][0]["identity"] if "candidates" in answer else None, bool(answer["identity"]))
            for answer in answers(client, probes)
        ]
        pictures = client.get("/model").json()["image_count"]
        client.delete("/galleries/default").raise_for_status()
        return enrolled, pictures, guesses

    return contend


def _nearest_neighbour(embed: Embed, threshold: float) -> Contender:
    embed = cache(embed)

    def contend(gallery: People, probes: list[bytes]) -> tuple[set[str], int, list[Guess]]:
        names, vectors = zip(
            *((n, embed(image)) for n, image in labelled(gallery) if embed(image) is not None), strict=True
        )

        def guess(image: bytes) -> Guess:
            if embed(image) is None:
                return Guess(None, False)
            distances = np.linalg.norm(np.array(vectors) - embed(image), axis=1)
            return Guess(names[distances.argmin()], distances.min() <= threshold)

        return set(names), len(names), [guess(image) for image in probes]

    return contend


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
