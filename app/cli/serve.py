"""`kernelface serve`, `demo` and `keys`: run the service, and give access to it."""

import os
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from logging.config import dictConfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal
from urllib.parse import quote

import typer

from ..errors import KernelfaceError
from ..networks import weights
from ..process import is_loopback
from ..settings import Settings
from .client import Json, JsonOption, UrlOption, connect
from .model import download
from .pictures import enrol
from .terminal import CommandError, note, print_json, print_table, say

keys = typer.Typer(help="Create, list and revoke keys that each open one gallery.", no_args_is_help=True)

_SHUTDOWN_SECONDS = 25
_DEMO_STRANGERS, _DEMO_IMAGES_PER_PERSON = 5, 5

_WITHOUT_NETWORKS = (
    "Without them, a new gallery gets the `kfda` recipe. It suits face crops, but with one ordinary photo of each "
    "person it answers unknown to half of their visits or more.\nTo get them, run `kernelface weights pull`. A gallery "
    "of photos then switches by itself, with no need to enrol again."
)
_WITHOUT_PHOTO_CHECK = (
    "Without them the photo check cannot run: galleries that refuse pictures check nobody in, and those that mark them "
    "say `not_judged`. To get them, run `kernelface weights pull --photo-check`."
)


def serve(
    host: Annotated[str | None, typer.Option(help="The address to bind.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65_535, help="The port.", show_default="8000")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Worker processes.", show_default="1")] = None,
) -> None:
    """Run the service."""
    from ..server.http.middleware import logging_config
    from ..store.database import Database
    from ..store.rows import all_galleries

    options: Json = {"host": host, "port": port, "workers": workers}
    given = {name: value for name, value in options.items() if value is not None}
    settings = Settings(**given)
    # By default, PID 1 ignores SIGTERM, and any other process exits with a status that looks like a crash.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if not settings.api_keys and not is_loopback(settings.host):
        raise CommandError(
            f"Faces are biometric data, so kernelface will not listen on {settings.host or 'every address'} without "
            "a key. Set KERNELFACE_API_KEY, for example to the output of `openssl rand -hex 24`."
        )
    dictConfig(logging_config(settings.log_level))
    galleries = []
    with closing(Database(settings, upgrades=True)) as database:  # a bad store fails before any download or worker
        if database.open():
            with database.read() as connection:
                galleries = all_galleries(connection)
    prepare_networks(settings)
    if any(gallery.photo_check != "off" for gallery in galleries):
        _download_or_warn(weights.PHOTO_CHECK, settings, _WITHOUT_PHOTO_CHECK)
    os.environ.update({f"KERNELFACE_{name.upper()}": str(value) for name, value in given.items()})
    _run_server(settings)


def prepare_networks(settings: Settings) -> None:
    """Download any missing networks, and warn of any that cannot be used. The service starts either way."""
    if own := settings.embedding_model:
        from ..recognition.priors import how_to_calibrate, network_in, record_of

        if not weights.is_readable(own):
            say(f"KERNELFACE_EMBEDDING_MODEL names {own}, which is missing. Until it exists, new galleries get `kfda`.")
        elif not record_of(network_in(own)).calibrated:
            say(how_to_calibrate(own))
    _download_or_warn(weights.required_weights(settings), settings, _WITHOUT_NETWORKS)


def _download_or_warn(files: Sequence[weights.Weights], settings: Settings, consequence: str) -> None:
    try:
        download(files, settings, weights.STARTUP_TIMEOUT_SECONDS)
    except KernelfaceError as error:
        say(f"{error.detail}\n{consequence}")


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
        prepare_networks(Settings())
        _write_faces(folder)
        enrol(folder / "enrol", gallery="default")

        address = f"http://127.0.0.1:{port}"
        member = shlex.quote(f"image=@{folder / 'probe/s1/6.png'}")
        stranger = shlex.quote(f"image=@{folder / 'strangers/s40/1.png'}")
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


@keys.command()
def create(
    gallery: Annotated[str, typer.Option(help="The only gallery that the key opens. Created if new.")] = "default",
    role: Annotated[
        Literal["identify", "manage", "checkins", "metrics"],
        typer.Option(help="Identify and verify only; manage the gallery; read only its check-ins; or only /metrics."),
    ] = "identify",
    label: Annotated[str, typer.Option(help="To tell keys apart, such as 'front desk'.")] = "",
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a new key. It is never shown again."""
    with connect(gallery, url, create=True) as client:
        created = client.call("POST", "/keys", json={"gallery": gallery, "role": role, "label": label})
    if as_json:
        print_json(created)
        return
    opens = f'reads /metrics, and lasts as long as "{gallery}"' if role == "metrics" else f'opens "{gallery}"'
    note(f"This {role} key {opens}. Its id is {created['id']}.")
    if not Settings().api_keys:
        note(
            "The server now refuses a request that has no key, so the console will ask for one. Give it a manage key, "
            "or start the server with KERNELFACE_API_KEY. Commands that use the store directly need none."
        )
    say(created["key"])


@keys.command("list")
def list_keys(
    gallery: Annotated[str | None, typer.Option(help="Only this gallery's keys.")] = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the keys by their ids."""
    with connect(gallery, url) as client:
        found = client.call("GET", "/keys")["items"]
    if as_json:
        print_json(found)
    elif found:
        columns = ["id", "gallery", "role", "label", "created_at"]
        print_table(columns, [[key[column] for column in columns] for key in found])
    else:
        say(f"No keys found in {client.place}. `kernelface keys create` makes one.")


@keys.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="The key's id, from `kernelface keys list`.")],
    url: UrlOption = None,
) -> None:
    """Revoke a key. Running servers refuse it at once."""
    with connect(None, url) as client:
        client.call("DELETE", f"/keys/{quote(key_id, safe='')}")
    say("Revoked.")
