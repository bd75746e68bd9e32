"""`kernelface enrol`."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, Literal
from zipfile import ZipFile

import typer

from ..errors import Code, KernelfaceError
from .batches import file_batches, read_upload
from .client import Client, CroppedOption, GalleryOption, JsonOption, UrlOption, connect
from .terminal import print_json, progress_bar, say, stderr

_FIRST_STEP = 24  # files: a second or two of photos
_FILES_PER_REQUEST = 2_000
_NAMES_SHOWN = 20


def enrol(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Holds one folder for each person.")],
    gallery: GalleryOption = None,
    name_from: Annotated[
        Literal["folder", "file"] | None,
        typer.Option(help="`file` takes each file's name as its person, as for badge photos.", show_default=False),
    ] = None,
    cropped: CroppedOption = False,
    force: Annotated[bool, typer.Option("--force", help="Enrol pictures that clearly show someone else.")] = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Enrol a folder of people. Running it again adds only what is new."""
    with connect(gallery, url) as client:
        report = enrol_folder(client, folder, name_from, quiet=as_json, cropped=cropped, force=force)
    if as_json:
        print_json(report)
    if not report["enrolled"]:
        raise typer.Exit(1)


def enrol_folder(
    client: Client,
    folder: Path,
    name_from: Literal["folder", "file"] | None = None,
    *,
    quiet: bool = False,
    **options: bool,
) -> dict[str, list[Any]]:
    """`options` go to POST /enrol/archive."""
    from ..enrolment.folders import read_folder

    people, misplaced, reason = read_folder(folder, name_from)
    if not people:
        raise KernelfaceError(
            Code.NO_PERSON_FOLDER,
            f"Nothing in {folder} was enrolled. {reason}"
            if misplaced
            else f"{folder} has no images. Lay it out as {folder / 'NAME' / 'photo.jpg'}.",
        )
    total = sum(map(len, people.values()))
    report: dict[str, list[Any]] = {"identities": [], "enrolled": [], "warnings": []}
    report["skipped"] = [
        {"filename": path.relative_to(folder).as_posix(), "code": Code.NO_PERSON_FOLDER, "detail": reason}
        for path in misplaced
    ]
    with progress_bar() as progress:
        task, done = progress.add_task("Enrolling", total=total), 0
        for batch in _batches(people):
            answer = _send(client, batch, name_from or "folder", options)
            for key, entries in report.items():
                entries += answer.get(key, [])
            progress.update(task, completed=(done := done + len(batch)))
            if not stderr.is_terminal and done < total:  # a log gets no moving bar
                stderr.print(f"Enrolling {done}/{total}")
    # Someone whose files took two requests is as the first found them.
    first_seen: dict[str, Any] = {}
    report["identities"] = [p for p in report["identities"] if first_seen.setdefault(p["id"], p) is p]
    if not quiet:
        _summarise(report, client.place)
    return report


def _batches(people: dict[str, list[Path]]) -> Iterator[list[Path]]:
    """Whole people, in steps that grow with what is done. Each step costs a fit, so there are only log(n) of them."""
    step: list[Path] = []
    done = 0
    for paths in people.values():
        step += paths
        if len(step) >= max(_FIRST_STEP, done // 3):
            yield from file_batches(step, _FILES_PER_REQUEST)
            step, done = [], done + len(step)
    yield from file_batches(step, _FILES_PER_REQUEST)


def _send(client: Client, paths: list[Path], name_from: str, options: dict[str, bool]) -> dict[str, Any]:
    buffer = BytesIO()
    with ZipFile(buffer, "w") as archive:
        for path in paths:
            name = path.name if name_from == "file" else f"{path.parent.name}/{path.name}"
            archive.writestr(name.replace("\\", "_").encode(errors="replace").decode(), read_upload(path))
    try:
        return client.call(
            "POST", "/enrol/archive", params=options | {"name_from": name_from}, files={"archive": buffer}
        )
    except KernelfaceError as error:
        if error.code is not Code.NO_USABLE_IMAGE:
            raise
        return error.extra


def _summarise(report: dict[str, list[Any]], place: str) -> None:
    for heading, key in (("Skipped", "skipped"), ("Warning", "warnings")):
        for file in report[key]:
            say(f"{heading} {file['filename']}: {file['detail']}")
    if new := [person["name"] for person in report["identities"] if person["created"]]:
        more = f", and {len(new) - _NAMES_SHOWN} more (--json lists all)" if len(new) > _NAMES_SHOWN else ""
        say(f"New: {', '.join(new[:_NAMES_SHOWN])}{more}.")
    enrolled = report["enrolled"]
    repeats = sum(image["already_enrolled"] for image in enrolled)
    say(
        f"Enrolled {len(enrolled)} images of {len(report['identities'])} people in {place} "
        f"({repeats} already there, {len(report['skipped'])} skipped)."
    )
