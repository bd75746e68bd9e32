"""`kernelface serve`."""

import os
import signal
import sys
from contextlib import ExitStack, closing
from logging.config import dictConfig
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import Code, KernelfaceError
from ..settings import Settings
from .weights import fetch_at_start, fetch_photo_check

if TYPE_CHECKING:
    from ..storage.galleries import GalleryRow

_SHUTDOWN_SECONDS = 25


def serve(
    host: Annotated[str | None, typer.Option(help="The address to bind.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65_535, help="The port.", show_default="8000")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Worker processes.", show_default="1")] = None,
) -> None:
    """Run the service."""
    options: dict[str, Any] = {"host": host, "port": port, "workers": workers}
    given = {name: value for name, value in options.items() if value is not None}
    settings = Settings(**given)
    # As PID 1 the default is to ignore SIGTERM while starting. Elsewhere it makes a clean stop look like a crash.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    galleries = _check(settings)
    fetch_at_start(settings)
    if any(gallery.photo_check != "off" for gallery in galleries):
        fetch_photo_check(settings)
    os.environ.update({f"KERNELFACE_{name.upper()}": str(value) for name, value in given.items()})
    run_server(settings)


def _check(settings: Settings) -> list["GalleryRow"]:
    """What would stop the service is reported here, in plain words, before any download or worker starts."""
    from ..api.server.logs import logging_config
    from ..proxies import is_loopback
    from ..storage import galleries
    from ..storage.database import Database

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
            return galleries.every(connection)


def run_server(settings: Settings) -> None:
    """Workers read their own settings from the environment."""
    import uvicorn

    from ..api.server.logs import logging_config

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
            http="kernelface.api.server.connection:Connection",
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            timeout_worker_healthcheck=60,
        )
