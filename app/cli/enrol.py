"""`kernelface enrol`."""

from io import BytesIO
from pathlib import Path
from typing import Annotated, Any
from zipfile import ZipFile

import typer

from ..errors import Code, KernelfaceError
from .batches import file_batches, read_upload
from .client import Client, CroppedOption, GalleryOption, JsonOption, UrlOption, connect
from .terminal import print_json, progress_bar, say

_FILES_PER_REQUEST = 2_000


def enrol(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Holds one folder for each person.")],
    gallery: GalleryOption = "default",
    cropped: CroppedOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Enrol a folder of people. Running it again adds only what is new."""
    with connect(gallery, url) as client:
        report = enrol_folder(client, folder, cropped=cropped, quiet=as_json)
    if as_json:
        print_json(report)
    if not report["enrolled"]:
        raise typer.Exit(1)


def enrol_folder(client: Client, folder: Path, *, cropped: bool, quiet: bool = False) -> dict[str, list[Any]]:
    from ..imaging.folders import MISPLACED, files_in, owners

    files = files_in(folder)
    owner_of = dict(zip(files, owners([path.relative_to(folder).parts for path in files]), strict=True))
    placed = [path for path in files if owner_of[path]]
    if not placed:
        raise KernelfaceError(
            Code.NO_PERSON_FOLDER,
            f"{folder} has no images in person folders. Lay it out as {folder / 'NAME' / 'photo.jpg'}.",
        )
    report: dict[str, list[Any]] = {"enrolled": [], "warnings": []}
    report["skipped"] = [
        {"filename": path.relative_to(folder).as_posix(), "code": Code.NO_PERSON_FOLDER, "detail": MISPLACED}
        for path in files
        if not owner_of[path]
    ]
    with progress_bar() as progress:
        task = progress.add_task("Enrolling", total=len(placed))
        for batch in file_batches(placed, _FILES_PER_REQUEST):
            for key, entries in _send(client, batch, cropped).items():
                if key in report:
                    report[key] += entries
            progress.advance(task, len(batch))
    if not quiet:
        _summarise(report, client.place)
    return report


def _send(client: Client, paths: list[Path], cropped: bool) -> dict[str, Any]:
    buffer = BytesIO()
    with ZipFile(buffer, "w") as archive:
        for path in paths:
            name = f"{path.parent.name}/{path.name}".replace("\\", "_").encode(errors="replace").decode()
            archive.writestr(name, read_upload(path))
    try:
        return client.call("POST", "/enrol/archive", params={"cropped": cropped}, files={"archive": buffer})
    except KernelfaceError as error:
        if error.code is not Code.NO_USABLE_IMAGE:
            raise
        return error.extra


def _summarise(report: dict[str, list[Any]], place: str) -> None:
    for heading, key in (("Skipped", "skipped"), ("Warning", "warnings")):
        for file in report[key]:
            say(f"{heading} {file['filename']}: {file['detail']}")
    enrolled = report["enrolled"]
    repeats = sum(image["already_enrolled"] for image in enrolled)
    people = len({image["identity_id"] for image in enrolled})
    say(
        f"Enrolled {len(enrolled)} images of {people} people in {place} "
        f"({repeats} already there, {len(report['skipped'])} skipped)."
    )
