"""Ordinary photos, under the default recipe and the neural one."""

from io import BytesIO
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

from kernelface.descriptors.describer import Describers
from kernelface.errors import KernelfaceError
from kernelface.imaging.faces import find_faces, restore_face, take_portrait
from kernelface.imaging.weights import SFACE
from tests.support.api import enrol_people, identify

from . import faces
from .faces import labelled
from .memory import memory_mb, reset_peak
from .page import Run, duration, median_time, percent, table
from .service import named_at_all, named_rightly, nearest_is_right, serving

Probes = list[tuple[str, bytes]]


def measure(run: Run) -> str:
    weights = run.data / "weights" if run.data else None
    # SFace where it is there, and otherwise whichever other embedding is.
    networks = sorted(weights.glob("*.onnx"), key=lambda path: path.name != SFACE.filename) if weights else []
    embedding = next((path for path in networks if "yunet" not in path.name), None)
    variables = {"KERNELFACE_WEIGHTS": str(weights), "KERNELFACE_EMBEDDING_MODEL": str(embedding)} if embedding else {}
    with serving(**variables) as (server, client):
        return f"""## Photos

Through HTTP. A probe in which no face is found counts as wrong. Times are medians of whole requests.

### ORL in frames

Files 1-5 are enrolled as crops. Files 6-10 are enlarged and pasted into JPEG frames. The regressor that frames a
detected face was fitted on files 1-5, so it has seen these people, though not these pictures.

{_frames(run, client, server.process.pid)}

### News photos

Labeled Faces in the Wild: 80 people with 5 photos enrolled and 5 as probes, and 500 strangers.

{_news(run, client, embedding)}
"""


def pasted(image: bytes, chance: np.random.Generator, size: tuple[int, int], tilt: float, at_edge: bool) -> bytes:
    """A face on a smooth random background with sensor noise, at 40% to 70% of the frame's height."""
    frame = Image.fromarray(chance.integers(40, 200, (6, 8, 3), np.uint8)).resize(size, Image.BICUBIC)
    height = round(size[1] * chance.uniform(0.4, 0.7))
    face = Image.open(BytesIO(image)).resize((height * 92 // 112, height), Image.BICUBIC).convert("RGBA")
    face = face.rotate(tilt * chance.choice([-1, 1]), Image.BICUBIC, expand=True)
    left, top = (int(chance.integers(room - taken)) for room, taken in zip(size, face.size, strict=True))
    frame.paste(face, (0 if at_edge else left, top), face)
    noisy = np.asarray(frame) + chance.integers(-2, 3, (*size[::-1], 1), np.int16)
    buffer = BytesIO()
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def _frames(run: Run, client: httpx.Client, pid: int) -> str:
    gallery, probes = faces.split(faces.orl(run), 5)
    enrol_people(client, gallery)
    chance, rows = np.random.default_rng(0), []
    other = np.random.default_rng(1)
    framed = {name: [pasted(image, other, (640, 480), 0, False) for image in gallery[name]] for name in gallery}
    enrol_people(client, framed, gallery="frames")
    for title, name, size, tilt, at_edge, step in (
        ("640x480", "default", (640, 480), 0, False, 1),
        ("640x480, tilted by 15 degrees", "default", (640, 480), 15, False, 1),
        ("640x480, at the edge", "default", (640, 480), 0, True, 1),
        ("12 MP", "default", (4000, 3000), 0, False, 5),
        ("640x480, enrolled from such frames too", "frames", (640, 480), 0, False, 1),
    ):
        chosen = labelled(probes)[:: run.size(step, 25)]
        photos = [(person, pasted(image, chance, size, tilt, at_edge)) for person, image in chosen]
        identify(client, pasted(chosen[0][1], chance, (640, 480), 0, False))  # loads the detector
        reset_peak(pid)
        before = memory_mb(pid)
        seconds = median_time(lambda probe, name=name: identify(client, probe[1], gallery=name), photos[:40])
        extra = memory_mb(pid, peak=True) - before
        shares = (percent(outcomes(client, photos, gallery=name)) for outcomes in (nearest_is_right, named_rightly))
        rows.append([title, len(photos), *shares, duration(seconds), f"{extra:.0f} MB"])
    return table(["frame", "probes", "rank-1 %", "members named %", "time", "extra memory"], rows)


def _news(run: Run, client: httpx.Client, embedding: Path | None) -> str:
    gallery = faces.folder(run, "lfw/enrol")
    probes = labelled(faces.folder(run, "lfw/probe"))[: run.size(None, 5)]
    strangers = [image for _, image in labelled(faces.folder(run, "lfw/strangers"))][: run.size(None, 5)]
    rows = []
    for recipe in ("kfda", "neural") if embedding else ("kfda",):
        client.put("/model", json={"recipe": recipe}, params={"gallery": recipe}).raise_for_status()
        enrol_people(client, gallery, gallery=recipe)
        seconds = median_time(lambda probe, name=recipe: identify(client, probe[1], gallery=name), probes[::4])
        rows.append(
            [
                f"`{recipe}`",
                percent(nearest_is_right(client, probes, gallery=recipe)),
                percent(named_rightly(client, probes, gallery=recipe)),
                percent(named_at_all(client, strangers, gallery=recipe)),
                duration(seconds),
            ]
        )
    note = ""
    if embedding:
        rows.append(_plain_neighbour(embedding, labelled(gallery), probes, strangers, float(rows[-1][3]) / 100))
        note = (
            f"\n\nThe last two rows were measured with `{embedding.name}`"
            + ("." if embedding.name == SFACE.filename else " as the embedding. **SFace, the default, is unmeasured.**")
            + " The plain neighbour's\nthreshold is chosen afterwards, to name as many strangers as `neural` did."
        )
    return table(["", "rank-1 %", "members named %", "strangers named %", "time"], rows) + note


def _plain_neighbour(
    embedding: Path, gallery: Probes, probes: Probes, strangers: list[bytes], rate: float
) -> list[str]:
    describer = Describers(embedding.parent, embedding)["neural"]

    def vector(image: bytes, *, enrolling: bool = False) -> np.ndarray | None:
        try:
            if enrolling:
                return describer.faces([restore_face(take_portrait(image, describer.finder, cropped=False))])[0]
            return describer.faces(find_faces(image, describer.finder, cropped=False)[:1])[0]
        except KernelfaceError:
            return None

    enrolled = [(name, found) for name, image in gallery if (found := vector(image, enrolling=True)) is not None]
    vectors = np.array([found for _, found in enrolled])

    def nearest(image: bytes) -> tuple[str | None, float]:
        if (found := vector(image)) is None:
            return None, np.inf
        distances = np.linalg.norm(vectors - found, axis=1)
        return enrolled[distances.argmin()][0], distances.min()

    far = sorted(nearest(image)[1] for image in strangers)
    threshold = [*far, np.inf][round(rate * len(far))]
    outcomes = [(guess == name, distance < threshold) for name, image in probes for guess, distance in [nearest(image)]]
    return [
        "plain nearest neighbour on the same embedding",
        percent(right for right, _ in outcomes),
        percent(right and near for right, near in outcomes),
        percent(distance < threshold for distance in far),
        "",
    ]
