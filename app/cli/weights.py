"""`kernelface weights`, and the same download at a first start."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TimeRemainingColumn

from ..errors import KernelfaceError
from ..networks import download
from ..networks.weights import PHOTO_CHECK, Weights, is_readable, lacking, locate, needed
from ..settings import Settings
from .calibrate import calibrate
from .terminal import say, stdout

weights = typer.Typer(help="The networks that find and describe faces in photos.", no_args_is_help=True)

_PATIENCE = 30  # seconds that a download may stall


@weights.command()
def pull(
    photo_check: Annotated[bool, typer.Option("--photo-check", help="Also the photo check's, from GitHub.")] = False,
) -> None:
    """Download YuNet and SFace from Hugging Face, and check their hashes."""
    settings = Settings()
    for files in (needed(settings), PHOTO_CHECK if photo_check else []):
        _pull(files, settings)
        for file in files:
            say(f"Ready: {locate(file, settings.weights_folders)}")
    say("New galleries use them. To switch an existing one, run `kernelface model set hybrid`.")


weights.command()(calibrate)


def fetch_if_allowed(files: Sequence[Weights], settings: Settings) -> None:
    if download.may_download():
        _pull(files, settings)


def fetch_at_start(settings: Settings) -> None:
    """Get the networks if they are lacking. Without them the service still starts, and this says what is lost."""
    if own := settings.embedding_model:
        _say_if_unfit(own)
    if trouble := _try_to_fetch(needed(settings), settings):
        say(
            f"{trouble}\nWithout them, a new gallery gets the `kfda` recipe. It suits face crops, but with one "
            "ordinary photo of each person it answers unknown to half of their visits or more.\n"
            "To get them, run `kernelface weights pull`. A gallery of photos then switches by itself, with no need to "
            "enrol again."
        )


def fetch_photo_check(settings: Settings) -> None:
    if trouble := _try_to_fetch(PHOTO_CHECK, settings):
        say(
            f"{trouble}\nWithout them the photo check cannot run: galleries that refuse pictures check nobody in, and "
            "those that mark them say `not_judged`. To get them, run `kernelface weights pull --photo-check`."
        )


def _try_to_fetch(files: Sequence[Weights], settings: Settings) -> str | None:
    """What went wrong, if they are still lacking."""
    if not (files := lacking(files, settings.weights_folders)):
        return None
    cause = "The networks are missing or damaged, and HF_HUB_OFFLINE forbids fetching them."
    if download.may_download():
        try:
            _fetch(files, settings, download.BRIEF_PATIENCE)
            return None
        except KernelfaceError as error:
            cause = error.detail
    return f"{cause} {download.other_ways(files, settings)}"


def _pull(files: Sequence[Weights], settings: Settings) -> None:
    if missing := lacking(files, settings.weights_folders):
        try:
            _fetch(missing, settings, _PATIENCE)
        except KernelfaceError as error:
            raise KernelfaceError(error.code, f"{error.detail} {download.other_ways(missing, settings)}") from error


def _say_if_unfit(own: Path) -> None:
    from ..features.records import how_to_calibrate, network_in, record_of

    if not is_readable(own):
        say(f"KERNELFACE_EMBEDDING_MODEL names {own}, which is missing. Until it is there, a new gallery gets `kfda`.")
    elif not record_of(network_in(own)).calibrated:
        say(how_to_calibrate(own))


def _fetch(files: Sequence[Weights], settings: Settings, patience: float) -> None:
    say(f"Downloading the networks, once, from {files[0].source.site} or the mirror that is set.")
    tasks: dict[Path, TaskID] = {}
    columns = "{task.description}", BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with Progress(*columns, console=stdout) as bar:

        def show(target: Path, received: int, expected: int | None) -> None:
            if target not in tasks:
                tasks[target] = bar.add_task(target.name)
            bar.update(tasks[target], completed=received, total=expected)

        download.fetch(files, settings, patience, show)
    for folder in {target.parent for target in tasks}:
        say(f"They are in {folder}, and their hashes are the published ones.")
