"""Costs as a gallery grows to 100,000 images."""

import statistics
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib.figure import Figure

from tests.support.api import enrol
from tests.support.server import COMMAND, environment

from . import faces
from .load import repeat, upload_request
from .memory import memory_mb
from .page import Run, duration, median_time, table, timed
from .service import serving

_IMAGES_EACH = 10


def measure(run: Run) -> str:
    sizes = run.size((1_000, 10_000, 100_000), (100,))
    times, others = zip(*(_one_size(run, size) for size in sizes), strict=True)
    rows = [[name, *(duration(entry[name]) for entry in times)] for name in times[0]]
    rows += [[name, *(entry[name] for entry in others)] for name in others[0]]

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name in times[0]:
        axes.loglog(sizes, [entry[name] for entry in times], marker="o", label=name.replace("`", ""))
    axes.loglog(sizes, [size * 1e-5 for size in sizes], "k:", label="linear growth")
    axes.set(xlabel="images in the gallery (synthetic)", ylabel="seconds")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(run.figures / "cost-against-size.png", dpi=110)
    return f"""## Large galleries

Synthetic images, {_IMAGES_EACH} of each person, so these figures say nothing about accuracy. One worker on SQLite
under `kfda`, through HTTP. The bounded model refits its axes at each deletion and whenever the gallery has grown by a
quarter, so the enrolment that crosses that line takes as long as a deletion.

{table(["images", *(f"{size:,}" for size in sizes)], rows)}

![Cost against gallery size](figures/cost-against-size.png)
"""


def _one_size(run: Run, size: int) -> tuple[dict[str, float], dict[str, str]]:
    spare = []
    with TemporaryDirectory() as folder, serving() as (server, client):
        for name, images in faces.synthetic(size // _IMAGES_EACH, _IMAGES_EACH + 1):
            Path(folder, name).mkdir()
            for number, image in enumerate(images[1:]):
                Path(folder, name, f"{number}.pgm").write_bytes(image)
            spare += [(name, images[:1])] if len(spare) < run.size(9, 2) else []
        command = [*COMMAND, "enrol", folder, "--url", server.url]
        times = {}
        times["`kernelface enrol` of all"], _ = timed(
            subprocess.run, command, env=environment({}), check=True, capture_output=True
        )
        model = client.get("/model").json()
        request = upload_request(server.port, "/identify", spare[0][1][0])
        times["identify, median"] = statistics.median(repeat(server.port, request, run.size(300, 5)))
        times["enrol one image, median"] = median_time(lambda person: enrol(client, *person).raise_for_status(), spare)
        peak = memory_mb(server.process.pid, peak=True)

        server.kill()
        times["restart to the first answer"], _ = timed(
            lambda: repeat(server.start().wait_until_ready().port, request, 1)
        )
        resting = memory_mb(server.process.pid)
        person = client.get("/identities", params={"limit": 1}).json()["items"][0]["id"]
        times["delete a person"], _ = timed(lambda: client.delete(f"/identities/{person}").raise_for_status())
        peak = max(peak, memory_mb(server.process.pid, peak=True))
        stored = sum(path.stat().st_size for path in Path(server.variables["KERNELFACE_STORE"]).iterdir())
    return times, {
        "images enrolled": f"{model['image_count']:,}",
        "mode": model["mode"],
        "memory while serving": f"{resting:.0f} MB",
        "peak memory": f"{peak:.0f} MB",
        "store on disk": f"{stored / 1e6:,.0f} MB",
    }
