"""`kernelface enrol` and `kernelface identify`."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, Literal
from zipfile import ZipFile

import typer

from ..errors import Code, KernelfaceError
from .client import Client, CroppedOption, GalleryOption, JsonOption, UrlOption, connect, file_batches, read_upload
from .terminal import print_json, print_table, progress_bar, say, stderr

_FIRST_BATCH_FILES = 24  # a second or two of photos
_FILES_PER_ENROLMENT = 2_000
_NAMES_SHOWN = 20

_PROBES_PER_REQUEST = 500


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
    """Enrol a folder in batches, and return the merged report. `options` are passed to POST /enrol/archive."""
    from ..gallery.folders import read_folder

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
            answer = _send_batch(client, batch, name_from or "folder", options)
            for key, entries in report.items():
                entries += answer.get(key, [])
            progress.update(task, completed=(done := done + len(batch)))
            if not stderr.is_terminal and done < total:  # a log shows no progress bar
                stderr.print(f"Enrolling {done}/{total}")
    # A person whose files took two requests is listed once, as the first response described them.
    first_seen: dict[str, Any] = {}
    report["identities"] = [p for p in report["identities"] if first_seen.setdefault(p["id"], p) is p]
    if not quiet:
        _print_report(report, client.place)
    return report


def _batches(people: dict[str, list[Path]]) -> Iterator[list[Path]]:
    """Yield batches of whole people. Each batch costs a fit, so their sizes grow, and there are only log(n) of them."""
    batch: list[Path] = []
    done = 0
    for paths in people.values():
        batch += paths
        if len(batch) >= max(_FIRST_BATCH_FILES, done // 3):
            yield from file_batches(batch, _FILES_PER_ENROLMENT)
            batch, done = [], done + len(batch)
    yield from file_batches(batch, _FILES_PER_ENROLMENT)


def _send_batch(client: Client, paths: list[Path], name_from: str, options: dict[str, bool]) -> dict[str, Any]:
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


def _print_report(report: dict[str, list[Any]], place: str) -> None:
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


def identify(
    images: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help="Photos or face crops.")],
    gallery: GalleryOption = None,
    cropped: CroppedOption = False,
    reject_unknown: Annotated[bool, typer.Option(help="Answer unknown for a stranger.")] = True,
    top_k: Annotated[int, typer.Option(min=1, max=100, help="How many candidates --json lists.")] = 3,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whose faces are in the images. Exits with 1 if an image cannot be used."""
    options = {"cropped": cropped, "reject_unknown": reject_unknown, "top_k": top_k}
    items = []
    with connect(gallery, url, adds=False) as client:
        for batch in file_batches(images, _PROBES_PER_REQUEST):
            files = [("images", ("image", read_upload(path))) for path in batch]
            items += client.call("POST", "/identify/batch", params=options, files=files)["items"]
    answers = [
        {"file": str(path)} | (item["result"] or {"error": item["error"]})
        for path, item in zip(images, items, strict=True)
    ]
    if as_json:
        print_json(answers)
    else:
        print_table(
            ["file", "identity", "distance", "threshold", "note"], [row for answer in answers for row in _rows(answer)]
        )
    if any("error" in answer for answer in answers):
        raise typer.Exit(1)


def _rows(answer: dict[str, Any]) -> list[list[object]]:
    if "error" in answer:
        return [[answer["file"], "", "", "", answer["error"]["detail"]]]
    rows: list[list[object]] = []
    for face in answer["faces"]:
        notes = ["{width}x{height} at {x},{y}".format(**face["box"])] if face["box"] else []
        if face["identity"] is None and face["candidates"]:  # an identify key receives no candidates
            notes.append(f"nearest is {face['candidates'][0]['identity']}")
        if face["lapsed"]:
            notes.append("lapsed")
        numbers = ["" if face[name] is None else f"{face[name]:.3f}" for name in ("distance", "threshold")]
        rows.append([answer["file"], face["identity"] or "(unknown)", *numbers, "; ".join(notes)])
    return rows
