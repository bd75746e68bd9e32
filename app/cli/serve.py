"""`kernelface serve` and `kernelface demo`."""

import os
import shlex
import signal
import sys
from contextlib import ExitStack, closing
from logging.config import dictConfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import Code, KernelfaceError
from ..process import is_loopback
from ..settings import Settings
from .client import connect
from .pictures import enrol_folder
from .terminal import say
from .weights import fetch_at_start, fetch_photo_check

if TYPE_CHECKING:
    from ..store.rows import GalleryRow

_SHUTDOWN_SECONDS = 25

_DEMO_STRANGERS = 5
_DEMO_IMAGES_PER_PERSON = 5


def serve(
    host: Annotated[str | None, typer.Option(help="The address to bind.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65_535, help="The port.", show_default="8000")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Worker processes.", show_default="1")] = None,
) -> None:
    """Run the service."""
    options: dict[str, Any] = {"host": host, "port": port, "workers": workers}
    given = {name: value for name, value in options.items() if value is not None}
    settings = Settings(**given)
    # By default, PID 1 ignores SIGTERM, and any other process exits with a status that looks like a crash.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    galleries = _check_startup(settings)
    fetch_at_start(settings)
    if any(gallery.photo_check != "off" for gallery in galleries):
        fetch_photo_check(settings)
    os.environ.update({f"KERNELFACE_{name.upper()}": str(value) for name, value in given.items()})
    _run_server(settings)


def _check_startup(settings: Settings) -> list["GalleryRow"]:
    """Check the settings and open the store before any download or worker starts. Return the store's galleries."""
    from ..server.http.middleware import logging_config
    from ..store.database import Database
    from ..store.rows import all_galleries

    if not settings.api_keys and not is_loopback(settings.host):
        raise KernelfaceError(
            Code.UNAUTHORISED,
            f"Faces are biometric data, so kernelface will not listen on {settings.host or 'every address'} without "
            "a key. Set KERNELFACE_API_KEY, for example to the output of `openssl rand -hex 24`.",
        )
    dictConfig(logging_config(settings.log_level))
    with closing(Database(settings, upgrades=True)) as database:
        if not database.open():
            return []
        with database.read() as connection:
            return all_galleries(connection)


def _run_server(settings: Settings) -> None:
    """Run uvicorn. Each worker reads its own settings from the environment."""
    import uvicorn

    from ..server.http.middleware import logging_config

    with ExitStack() as stack:
        if settings.workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(TemporaryDirectory(prefix="kernelface-"))
        uvicorn.run(
            "kernelface.main:create_app",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            log_config=logging_config(settings.log_level),
            access_log=False,  # it would log query strings, which can hold names
            proxy_headers=False,
            server_header=False,
            http="kernelface.server.http.connection:Connection",
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            timeout_worker_healthcheck=60,
        )


def demo(port: Annotated[int, typer.Option(min=1, max=65_535, help="The port.")] = 8000) -> None:
    """Serve a throwaway store with the ORL faces enrolled, and print requests to try."""
    from ..evaluation.dataset import CREDIT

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
        _run_server(Settings(port=port))


def _write_faces(folder: Path) -> None:
    from ..evaluation.dataset import packaged_orl
    from ..imaging.codec import encode_png

    people = packaged_orl()
    strangers = list(people)[-_DEMO_STRANGERS:]
    for name, faces in people.items():
        for number, face in enumerate(faces, 1):
            role = "strangers" if name in strangers else "enrol" if number <= _DEMO_IMAGES_PER_PERSON else "probe"
            path = folder / role / name / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_png(face))
