"""`kernelface weights calibrate`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import Code, KernelfaceError
from ..settings import Settings
from .client import CroppedOption
from .terminal import print_table, say

if TYPE_CHECKING:
    from ..evaluation.network_calibration import Calibration, Faces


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
    """Measure what a network of your own needs, and write that beside it for KERNELFACE_EMBEDDING_MODEL."""
    from threadpoolctl import threadpool_limits

    from ..evaluation import network_calibration
    from ..evaluation.dataset import read_dataset
    from ..features.extractor import Extractor
    from ..features.records import record_path
    from ..networks.weights import SFACE, YUNET
    from .evaluation_progress import track
    from .weights import fetch_if_allowed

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
    _report(result, found)
    say(
        f"\nWrote {target}. With KERNELFACE_EMBEDDING_MODEL={network.absolute()}, new galleries use the network, and "
        "`kernelface model set hybrid` switches an existing one."
    )


def _report(result: "Calibration", faces: "Faces") -> None:
    from ..evaluation.network_calibration import ENOUGH_PEOPLE
    from ..features.records import LACKS_COHORTS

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
