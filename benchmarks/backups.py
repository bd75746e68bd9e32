"""Time and peak memory of the four commands that copy a store, as its check-in log grows.

`python -m benchmarks.backups 2750000` measures other sizes. On SQLite, a million check-ins need 10 GB of free disk.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelface.server.checkins.log import insert_checkins
from kernelface.store.tables import timestamp
from tests.support.api import enrol_people, running_app
from tests.support.patterns import patterned_people
from tests.support.server import NO_WEIGHTS, environment

from .page import Run, duration, table, timed

_PEOPLE = 20
_CAP_MB = 512
_CAPPED_COMMAND = f"""
import atexit, resource
from benchmarks.memory import memory_mb
from kernelface.cli.commands import main
resource.setrlimit(resource.RLIMIT_DATA, ({_CAP_MB} * 10**6,) * 2)
atexit.register(lambda: print(memory_mb(peak=True)))
main()
"""


def measure(run: Run) -> str:
    return _section(run.size((25_000, 400_000), (100,)))


def _section(sizes: Sequence[int]) -> str:
    rows = [row for size in sizes for row in _measured(size)]
    return f"""## Backups and exports

Each command ran on a SQLite store of {_PEOPLE} people under `kfda`, with its memory capped at {_CAP_MB} MB. The
times include starting it.

{table(["check-ins", "command", "time", "peak memory, MB", "file, MB"], rows)}
"""


def _measured(size: int) -> Iterator[list[object]]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        _fill(folder / "store", size)
        for command, file in (("backup", "a.zip"), ("export", "b.zip"), ("restore", "a.zip"), ("import", "b.zip")):
            if command in ("restore", "import"):
                shutil.rmtree(folder / "store")
            seconds, printed = timed(
                subprocess.check_output,
                [sys.executable, "-c", _CAPPED_COMMAND, command, folder / file],
                env=environment({"KERNELFACE_STORE": str(folder / "store")}),
                text=True,
            )
            if f"{size:,} check-ins" not in printed:
                raise RuntimeError(f"{command} lost check-ins: {printed}")
            peak, megabytes = float(printed.split()[-1]), (folder / file).stat().st_size / 1e6
            yield [f"{size:,}", f"`{command}`", duration(seconds), f"{peak:.0f}", f"{megabytes:.1f}"]


def _fill(folder: Path, size: int) -> None:
    with running_app(store=folder, weights=NO_WEIGHTS) as api:
        ids = list(enrol_people(api, patterned_people(_PEOPLE, shots=1)).values())
        api.patch("/galleries/default", json={"keep_checkins_days": 3_650}).raise_for_status()
        store, first = api.app.state.backend.store, datetime.now(UTC) - timedelta(seconds=10 * size)
        with store.changing("default") as change, store.database.dialect.in_bulk(change.connection):
            for start in range(0, size, 10_000):
                visits = [
                    {"identity_id": ids[number % _PEOPLE], "at": timestamp(first + timedelta(seconds=10 * number))}
                    for number in range(start, min(size, start + 10_000))
                ]
                insert_checkins(change.connection, change.gallery_id(), visits)


if __name__ == "__main__":
    print(_section([int(size) for size in sys.argv[1:]]))
