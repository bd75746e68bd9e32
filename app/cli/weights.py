"""`kernelface weights`, and the download of the networks at the first start."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TimeRemainingColumn

from ..errors import Code, KernelfaceError
from ..networks import weights as download
from ..networks.weights import (
    PHOTO_CHECK,
    SFACE,
    YUNET,
    Weights,
    is_readable,
    locate,
    missing_weights,
    required_weights,
)
from ..settings import Settings
from .client import CroppedOption
from .terminal import print_table, say, stdout, track

if TYPE_CHECKING:
    from ..evaluation.network_calibration import Calibration, Faces

weights = typer.Typer(help="The networks that find and describe faces in photos.", no_args_is_help=True)

_PULL_TIMEOUT_SECONDS = 30  # seconds that a download may stall


def calibrate(
    network: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An ONNX face embedding.")],
    faces: Annotated[
        Path,
        typer.Option(exists=True, file_okay=False, help="A folder for each person, with two pictures or more of each."),
    ],
    groups: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="A folder for each group of people, such as children of 4 to 7, with one picture of each person.",
        ),
    ] = None,
    cropped: CroppedOption = False,
) -> None:
    """Calibrate a network of your own for KERNELFACE_EMBEDDING_MODEL, and write the result beside its file."""
    from threadpoolctl import threadpool_limits

    from ..evaluation import network_calibration
    from ..evaluation.dataset import read_dataset
    from ..recognition.pipeline import Extractor
    from ..recognition.priors import record_path

    target = record_path(network)
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise KernelfaceError(Code.INVALID_REQUEST, f"{target} cannot be written. Copy the network to another folder.")
    settings = Settings(embedding_model=None)
    if network.resolve() in [(folder / SFACE.filename).resolve() for folder in settings.weights_folders]:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"{network} is where SFace is kept. Give your own network another name or folder."
        )
    fetch_if_allowed([YUNET, SFACE], settings)
    extractor = Extractor(settings)
    sface = extractor.embedder(extractor.preferred_network())
    with threadpool_limits(1):
        found = network_calibration.read_faces(read_dataset(faces, track=track), sface, cropped=cropped, track=track)
        files = network_calibration.group_files(groups) if groups else {}
        by_group = network_calibration.read_groups(files, sface, cropped=cropped, track=track)
        result = network_calibration.calibrate(network, found, sface, track, by_group)
    target.write_text(result.record.model_dump_json(indent=2) + "\n", "utf-8")
    _print_calibration(result, found)
    say(
        f"\nWrote {target}. With KERNELFACE_EMBEDDING_MODEL={network.absolute()}, new galleries use the network, and "
        "`kernelface model set hybrid` switches an existing one."
    )


def _print_calibration(result: "Calibration", faces: "Faces") -> None:
    from ..evaluation.network_calibration import ENOUGH_PEOPLE
    from ..recognition.priors import LACKS_COHORTS

    record, wants = result.record, result.record.input
    say(f"{len(faces.people):,} faces of {len(set(faces.people)):,} people; {faces.unusable:,} pictures were unusable.")
    say(f"{record.file} takes {wants.size[0]}x{wants.size[1]}, {wants.channels}, {result.levels}.\n")
    print_table(
        ["network", "rank-1", "pairs matched at 1% false matches", "at 0.1%"],
        [
            [name, *(f"{share:.1%}" for share in (measured.rank_1, measured.matched(0.01), measured.matched(0.001)))]
            for name, measured in ((record.file, result.own), ("SFace", result.sface))
        ],
    )
    notes = {
        f"These faces are few: {faces.repeated_people} people have two pictures or more. With {ENOUGH_PEOPLE}, the "
        "record and these figures would be steadier.": faces.repeated_people < ENOUGH_PEOPLE,
        "The faces are grey, so RGB is assumed. If the network may want BGR, use colour photos.": not faces.in_colour,
        "Its vectors' lengths say nothing of a face's quality, so answers have no `quality`.": not record.lengths,
        "It is too unsure to refuse a picture as `not_same_person`, and will only warn.": not record.prior.decisive,
        LACKS_COHORTS: not record.cohorts,
    }
    for note in filter(notes.get, notes):
        say(f"\n{note}")


@weights.command()
def pull(
    photo_check: Annotated[
        bool, typer.Option("--photo-check", help="Also the photo check's networks, from GitHub.")
    ] = False,
) -> None:
    """Download YuNet and SFace from Hugging Face, and check their hashes."""
    settings = Settings()
    for files in (required_weights(settings), PHOTO_CHECK if photo_check else []):
        _pull(files, settings)
        for file in files:
            say(f"Ready: {locate(file, settings.weights_folders)}")
    say("New galleries use them. To switch an existing one, run `kernelface model set hybrid`.")


weights.command()(calibrate)


def fetch_if_allowed(files: Sequence[Weights], settings: Settings) -> None:
    if download.may_download():
        _pull(files, settings)


def fetch_at_start(settings: Settings) -> None:
    """Download any missing networks. If that fails, explain the consequences and let the service start anyway."""
    if own := settings.embedding_model:
        _warn_if_unusable(own)
    if problem := _try_to_fetch(required_weights(settings), settings):
        say(
            f"{problem}\nWithout them, a new gallery gets the `kfda` recipe. It suits face crops, but with one "
            "ordinary photo of each person it answers unknown to half of their visits or more.\n"
            "To get them, run `kernelface weights pull`. A gallery of photos then switches by itself, with no need to "
            "enrol again."
        )


def fetch_photo_check(settings: Settings) -> None:
    if problem := _try_to_fetch(PHOTO_CHECK, settings):
        say(
            f"{problem}\nWithout them the photo check cannot run: galleries that refuse pictures check nobody in, and "
            "those that mark them say `not_judged`. To get them, run `kernelface weights pull --photo-check`."
        )


def _try_to_fetch(files: Sequence[Weights], settings: Settings) -> str | None:
    """Download any missing files. Return an explanation if that fails."""
    if not (files := missing_weights(files, settings.weights_folders)):
        return None
    cause = "The networks are missing or damaged, and HF_HUB_OFFLINE forbids fetching them."
    if download.may_download():
        try:
            _fetch(files, settings, download.STARTUP_TIMEOUT_SECONDS)
            return None
        except KernelfaceError as error:
            cause = error.detail
    return f"{cause} {download.download_alternatives(files, settings)}"


def _pull(files: Sequence[Weights], settings: Settings) -> None:
    if missing := missing_weights(files, settings.weights_folders):
        try:
            _fetch(missing, settings, _PULL_TIMEOUT_SECONDS)
        except KernelfaceError as error:
            raise KernelfaceError(
                error.code, f"{error.detail} {download.download_alternatives(missing, settings)}"
            ) from error


def _warn_if_unusable(own: Path) -> None:
    """Warn if the user's own network is missing or has not been calibrated."""
    from ..recognition.priors import how_to_calibrate, network_in, record_of

    if not is_readable(own):
        say(f"KERNELFACE_EMBEDDING_MODEL names {own}, which is missing. Until it is there, a new gallery gets `kfda`.")
    elif not record_of(network_in(own)).calibrated:
        say(how_to_calibrate(own))


def _fetch(files: Sequence[Weights], settings: Settings, timeout: float) -> None:
    say(f"Downloading the networks, once, from {files[0].source.site} or the mirror that is set.")
    tasks: dict[Path, TaskID] = {}
    columns = "{task.description}", BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with Progress(*columns, console=stdout) as bar:

        def show(target: Path, received: int, expected: int | None) -> None:
            if target not in tasks:
                tasks[target] = bar.add_task(target.name)
            bar.update(tasks[target], completed=received, total=expected)

        download.fetch_weights(files, settings, timeout, show)
    for folder in {target.parent for target in tasks}:
        say(f"They are in {folder}, and their hashes are the published ones.")
