"""What `kernelface sync` costs, for a list of members who each have a photo."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.server import COMMAND, Server, environment

from . import faces
from .page import Run, duration, median_time, table, timed

_PHOTOS = "crowd/enrol", "crowd/strangers", "lfw/strangers", "crowd/probe"  # 3,000 of 250x250
_LONG_AGO = 1_600_000_000


def measure(run: Run) -> str:
    photos = [photo for folder in _PHOTOS for _, photo in faces.labelled(faces.folder(run, folder))]
    photos = photos[: run.size(3_000, 3)]
    with TemporaryDirectory() as scratch:
        sheet, folder = Path(scratch, "members.csv"), Path(scratch, "photos")
        folder.mkdir()
        for number, photo in enumerate(photos):
            (folder / f"{number}.jpg").write_bytes(photo)
            os.utime(folder / f"{number}.jpg", (_LONG_AGO, _LONG_AGO))
        variables = {"KERNELFACE_STORE": f"{scratch}/store", "XDG_CACHE_HOME": f"{scratch}/cache"}
        if run.weights and not run.tiny:
            variables["KERNELFACE_WEIGHTS"] = str(run.weights)

        def sync(year: int, *options: str) -> None:
            rows = (f"{number},member {number},{number}.jpg,14.03.2026,31.12.{year}\n" for number in range(len(photos)))
            sheet.write_text("external_id,name,photo,consented_at,valid_until\n" + "".join(rows))
            command = [*COMMAND, "sync", sheet, "--photos", folder, *options]
            subprocess.run(command, env=environment(variables), check=True, capture_output=True)

        repeats = range(run.size(5, 1))
        with Server(variables) as server:
            remote = "--url", server.url
            times = {
                "The first sync": timed(sync, 2036, *remote)[0],
                "A repeat": median_time(lambda _: sync(2036, *remote), repeats),
                "Everyone is renewed": timed(sync, 2037, *remote)[0],
            }
        times["A repeat on the store, with no server"] = median_time(lambda _: sync(2037), repeats)
    return f"""## Syncing a member list

{len(photos):,} members with a photo of 250x250 each. The whole command is timed, against one worker on SQLite.

{table(["sync", "time"], [[name, duration(seconds)] for name, seconds in times.items()])}
"""
