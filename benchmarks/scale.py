"""The default recipe's costs as a gallery of one picture for each person grows to 100,000 people."""

import statistics
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import numpy as np
import psutil
from matplotlib.figure import Figure

from kernelface.imaging.alignment import CROP_SIZE
from kernelface.imaging.codec import encode_png
from kernelface.store.descriptors import store_descriptors
from kernelface.store.rows import IdentityRow, ImageRow, insert_identities, insert_images
from kernelface.store.tables import batches, new_id, now
from tests.support.api import enrol
from tests.support.server import COMMAND, Server, environment
from tests.support.stores import opened_store

from . import faces
from .load import repeat, upload_request
from .memory import memory_mb
from .page import Run, duration, table, timed


class Size(NamedTuple):
    people: int
    real: int  # the first ones, whose altered views the model is fitted on


_SIZES = Size(300, 300), Size(3_000, 3_000), Size(100_000, 300)
_PHOTOS = "crowd/enrol", "crowd/strangers", "lfw/strangers", "crowd/probe"  # 3,000 of 250x250, of 2,250 people
_RESTART = "restart to the first answer"


def measure(run: Run) -> str:
    if run.weights is None:
        return "## Large galleries\n\nThis needs the networks."
    sizes = run.size(_SIZES, (Size(4, 4), Size(100, 4)))
    photos = [photo for folder in _PHOTOS for _, photo in faces.labelled(faces.folder(run, folder))]
    joiners = [own[0] for own in faces.folder(run, "lfw/enrol").values()][-run.size(15, 1) :]
    times, others, peaks = zip(*(_one_size(run, size, photos[: size.real], joiners) for size in sizes), strict=True)
    to_a_million = (1e6 - sizes[-2].people) / (sizes[-1].people - sizes[-2].people)
    peak, restart = (
        own[-2] + (own[-1] - own[-2]) * to_a_million for own in (peaks, [entry[_RESTART] for entry in times])
    )
    _plot(run, [size.people for size in sizes], times)
    rows = [[name, *(duration(entry[name]) for entry in times)] for name in times[0]]
    rows += [[name, *(entry[name] for entry in others)] for name in others[0]]
    return f"""## Large galleries

The default recipe, with one picture for each person. One worker on SQLite, through HTTP, with photos of 250x250.
Everyone who is not enrolled from a photo has a random embedding and a blank picture, written straight into the store.
So these figures say nothing about accuracy, and real pictures would take more disk.

{table(["people", *(f"{size.people:,}" for size in sizes)], rows)}

A million people are past [the limit](reference.md#limits), and were not measured. A straight line through the last
two columns gives them a peak of {peak / 1000:.1f} GB, and {restart:.0f} s to restart.

![Cost against gallery size](figures/cost-against-size.png)
"""


def _one_size(
    run: Run, size: Size, photos: list[bytes], joiners: list[bytes]
) -> tuple[dict[str, float], dict[str, str], float]:
    """Measure one gallery size. Returns the times, the other figures as text, and the peak memory."""
    with TemporaryDirectory() as store:
        variables = {"KERNELFACE_STORE": store, "KERNELFACE_WEIGHTS": str(run.weights)}
        with Server(variables) as server, server.client(timeout=900) as client:
            bulk = _enrol_all(server, photos)
            seed(variables, size.people - size.real)
            enrolled = client.get("/model").json()["image_count"]
            request = upload_request(server.port, "/identify", joiners[0])
            answers = repeat(server.port, request, run.size(200, 2))
            seconds, written, ids = zip(
                *(_enrol_one(server, client, f"joiner {number}", photo) for number, photo in enumerate(joiners)),
                strict=True,
            )
            deletions = [timed(_delete, client, key)[0] for key in ids[: run.size(5, 1)]]
            peak = memory_mb(server.process.pid, peak=True)

            server.kill()
            restart, _ = timed(lambda: repeat(server.start().wait_until_ready().port, request, 1))
            resting, peak = memory_mb(server.process.pid), max(peak, memory_mb(server.process.pid, peak=True))
        on_disk = sum(path.stat().st_size for path in Path(store).iterdir())
    times = {
        "enrol one photo, median": statistics.median(seconds),
        "delete a person, median": statistics.median(deletions),
        "a photo's answer, median": statistics.median(answers),
        _RESTART: restart,
    }
    others = {
        "written by one enrolment, median": f"{statistics.median(written) / 1e6:.1f} MB",
        "memory while serving": f"{resting:.0f} MB",
        "peak memory": f"{peak:.0f} MB",
        "photos sent by `kernelface enrol`": f"{len(photos):,}",
        "time for those photos, into an empty gallery": duration(bulk),
        "people enrolled in all": f"{enrolled:,}",
        "store on disk": f"{on_disk / 1e6:,.0f} MB",
    }
    return times, others, peak


def seed(variables: dict[str, str], count: int) -> None:
    """Insert people with random embeddings, whose norms are those of clear faces."""
    random, blank = np.random.default_rng(0), encode_png(np.full(CROP_SIZE[::-1], 128, np.uint8))
    with opened_store(variables) as store:
        for numbers in batches(range(count), 20_000):
            people = [IdentityRow(new_id(), f"member {number}", {}, now(), str(number)) for number in numbers]
            rows = [ImageRow(new_id(), person.id, person.id, now(), "", None, blank, None, None) for person in people]
            with store.changing("default") as change:
                pipeline = change.before.pipeline
                insert_identities(change.connection, change.gallery_id(), people)
                insert_images(change.connection, change.gallery_id(), rows)
                embeddings = random.normal(size=(len(rows), 128))
                described = {
                    row.id: dict.fromkeys(pipeline.stored_channels, own)
                    for row, own in zip(rows, embeddings, strict=True)
                }
                store_descriptors(change.connection, pipeline, described)
                change.apply()


def _enrol_all(server: Server, photos: list[bytes]) -> float:
    with TemporaryDirectory() as folder:
        for number, photo in enumerate(photos):
            Path(folder, f"s{number}").mkdir()
            Path(folder, f"s{number}", "1.jpg").write_bytes(photo)
        command = [*COMMAND, "enrol", folder, "--url", server.url]
        # It exits with 1 if it skipped a photo, and the table says how many were enrolled.
        return timed(subprocess.run, command, env=environment({}), capture_output=True)[0]


def _enrol_one(server: Server, client: httpx.Client, name: str, photo: bytes) -> tuple[float, int, str]:
    """Enrol a photo. Returns the time, the bytes that the server wrote meanwhile, and the person's id."""
    process = psutil.Process(server.process.pid)
    before = process.io_counters().write_chars
    seconds, response = timed(enrol, client, name, [photo], force=True)
    return seconds, process.io_counters().write_chars - before, response.raise_for_status().json()["identity"]["id"]


def _delete(client: httpx.Client, identity_id: str) -> None:
    client.delete(f"/identities/{identity_id}").raise_for_status()


def _plot(run: Run, sizes: list[int], times: tuple[dict[str, float], ...]) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name in times[0]:
        axes.loglog(sizes, [entry[name] for entry in times], marker="o", label=name)
    axes.loglog(sizes, [size * 1e-4 for size in sizes], "k:", label="linear growth")
    axes.set(xlabel="people in the gallery", ylabel="seconds")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(run.figures / "cost-against-size.png", dpi=110)
