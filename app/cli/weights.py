"""`kernelface weights`, and the same download at a first start."""

import os

import typer
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TimeRemainingColumn

from ..errors import KernelfaceError
from ..networks import weights as files
from ..settings import Settings
from .terminal import say, stdout

weights = typer.Typer(help="The networks that find and describe faces in photos.", no_args_is_help=True)

_PATIENCE = 30  # seconds that a download may stall


@weights.command()
def pull() -> None:
    """Download YuNet and SFace from Hugging Face, and check their hashes."""
    settings = Settings()
    try:
        _fetch(settings, _PATIENCE)
    except KernelfaceError as error:
        raise KernelfaceError(error.code, f"{error.detail} {_other_ways(settings)}") from error
    for network in files.needed(settings):
        say(f"Ready: {files.locate(network, settings.weights_folders)}")
    say("New galleries use them. To switch an existing one, run `kernelface model set hybrid`.")


def fetch_at_start(settings: Settings) -> None:
    """Get the networks if they are lacking. Without them the service still starts, and this says what is lost."""
    if (own := settings.embedding_model) and not os.path.isfile(own):  # noqa: PTH113 (Path.is_file may raise)
        say(f"KERNELFACE_EMBEDDING_MODEL names {own}, which is missing. Until it is there, a new gallery gets `kfda`.")
    try:
        if files.may_download():
            _fetch(settings, files.PATIENCE_AT_START)
            return
        if not files.lacking(files.needed(settings), settings.weights_folders):
            return
        cause = "The networks are missing, and HF_HUB_OFFLINE forbids fetching them."
    except KernelfaceError as error:
        cause = error.detail
    except OSError as error:
        cause = f"Cannot read {error.filename}: {error.strerror}."
    say(
        f"{cause}\nWithout them, a new gallery gets the `kfda` recipe. It suits face crops, but with one ordinary "
        "photo of each person it answers unknown to half of their visits or more.\n"
        f"To get them, run `kernelface weights pull`. {_other_ways(settings)} "
        "Then `kernelface model set hybrid` switches a gallery, with no need to enrol again."
    )


def _fetch(settings: Settings, patience: float) -> None:
    if not (lacking := files.lacking(files.needed(settings), settings.weights_folders)):
        return
    folder = files.writable(settings.weights_folders)
    source = "the mirror in HF_ENDPOINT" if os.environ.get("HF_ENDPOINT") else "Hugging Face"
    say(f"Downloading the face networks (11 MB, once) from {source} to {folder}.")
    tasks: dict[str, TaskID] = {}
    columns = "{task.description}", BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with Progress(*columns, console=stdout) as bar:

        def show(name: str, received: int, expected: int | None) -> None:
            if name not in tasks:
                tasks[name] = bar.add_task(name, total=expected)
            bar.update(tasks[name], completed=received)

        for network in lacking:
            files.pull(network, folder, patience, show)
    say("Their hashes are the published ones.")


def _other_ways(settings: Settings) -> str:
    names = " and ".join(f"{network.filename} (from {network.repository})" for network in files.needed(settings))
    return (
        f"If Hugging Face is out of reach, set HF_ENDPOINT to a mirror, or copy {names} into "
        f"{settings.weights_folders[0].absolute()} or a folder that KERNELFACE_WEIGHTS names."
    )
