"""`kernelface demo`."""

import os
import shlex
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from ..settings import Settings
from .client import connect
from .enrol import enrol_folder
from .serve import run_server
from .terminal import say
from .weights import fetch_at_start

_STRANGERS = 5
_ENROLLED_EACH = 5


def demo(port: Annotated[int, typer.Option(min=1, max=65_535, help="The port.")] = 8000) -> None:
    """Serve a throwaway store with the ORL faces enrolled, and print requests to try."""
    from ..evaluation.orl import CREDIT

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the folder is removed
    with TemporaryDirectory(prefix="kernelface-demo-") as name:
        folder = Path(name)
        # Keep the demo away from any real store, key or server that the environment names.
        for variable in [key for key in os.environ if key.startswith("KERNELFACE_")]:
            if variable not in ("KERNELFACE_WEIGHTS", "KERNELFACE_EMBEDDING_MODEL"):
                del os.environ[variable]
        os.environ.update(KERNELFACE_STORE=str(folder / "store"), KERNELFACE_LOG_LEVEL="warning")
        fetch_at_start(Settings())
        _write_faces(folder)
        with connect("default", None) as client:
            enrol_folder(client, folder / "enrol", cropped=False)

        address = f"http://127.0.0.1:{port}"
        member, stranger = (
            shlex.quote(f"image=@{folder / path}") for path in ("probe/s1/6.png", "strangers/s40/1.png")
        )
        say(
            f"{CREDIT}.\nUnseen pictures of them: {folder / 'probe'}\nStrangers: {folder / 'strangers'}\n\n"
            f"  curl -F {member} {address}/identify\n"
            f"  curl -F {stranger} {address}/identify\n"
            f"  curl -F {member} -F identity=s1 {address}/verify\n\n"
            f"Console: {address}/\nAPI reference: {address}/docs\nCtrl+C stops the demo and removes its files."
        )
        run_server(Settings(port=port))


def _write_faces(folder: Path) -> None:
    from ..evaluation.orl import packaged_orl
    from ..images.encode import encode_png

    people = packaged_orl()
    strangers = list(people)[-_STRANGERS:]
    for name, faces in people.items():
        for number, face in enumerate(faces, 1):
            role = "strangers" if name in strangers else "enrol" if number <= _ENROLLED_EACH else "probe"
            path = folder / role / name / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_png(face))
