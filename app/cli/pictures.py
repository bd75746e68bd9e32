"""`kernelface enrol` and `kernelface identify`, and the reading of files to upload."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Annotated
from zipfile import ZipFile

import typer

from ..errors import Code, KernelfaceError
from ..gallery.folders import NameFrom, read_folder
from .client import Client, CroppedOption, GalleryOption, Json, JsonOption, UrlOption, connect
from .terminal import CommandError, abridged, print_json, print_table, progress, say

_FIRST_BATCH_FILES = 24  # a second or two of photos
_FILES_PER_ENROLMENT, _PROBES_PER_REQUEST = 2_000, 500
_BATCH_BYTES = 48 * 2**20


def read_upload(path: Path) -> bytes:
    """Read a file to upload. Of a file over the size limit, read just enough for the server to refuse it."""
    from ..imaging.formats import MAX_IMAGE_BYTES

    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, MAX_IMAGE_BYTES + 1))


def zip_name(name: str) -> str:
    """Replace what a name in a zip cannot hold: backslashes, and bytes that are not UTF-8."""
    return name.replace("\\", "_").encode(errors="replace").decode()


def _request_batches(paths: Sequence[Path], max_files: int) -> Iterator[list[Path]]:
    """Split files into batches of at most `max_files`, each small enough for one request."""
    batch: list[Path] = []
    size = 0
    for path in paths:
        batch.append(path)
        size += path.stat().st_size
        if len(batch) == max_files or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def enrol(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Holds one folder for each person.")],
    gallery: GalleryOption = None,
    name_from: Annotated[
        NameFrom | None,
        typer.Option(help="`file` takes each file's name as its person, as for badge photos.", show_default=False),
    ] = None,
    cropped: CroppedOption = False,
    force: Annotated[bool, typer.Option("--force", help="Enrol pictures that clearly show someone else.")] = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Enrol a folder of people. Running it again adds only what is new."""
    people, misplaced, reason = read_folder(folder, name_from)
    if not people and misplaced:
        raise CommandError(f"Nothing in {folder} was enrolled. {reason}")
    if not people:
        raise CommandError(f"{folder} has no images. Lay it out as {folder / 'NAME' / 'photo.jpg'}.")
    skipped = [
        {"filename": path.relative_to(folder).as_posix(), "code": Code.NO_PERSON_FOLDER, "detail": reason}
        for path in misplaced
    ]
    report: Json = {"identities": [], "enrolled": [], "warnings": [], "skipped": skipped}
    options = {"name_from": name_from or "folder", "cropped": cropped, "force": force}
    with connect(gallery, url, create=True) as client, progress("Enrolling") as show_progress:
        done, total = 0, sum(map(len, people.values()))
        for batch in _growing_batches(people):
            show_progress(done, total)
            answer = _enrol_batch(client, batch, options)
            for key, entries in report.items():
                entries += answer.get(key, [])
            done += len(batch)
    # A person whose files took two requests is listed once, as the first response described them.
    first_seen: Json = {}
    for person in report["identities"]:
        first_seen.setdefault(person["id"], person)
    report["identities"] = list(first_seen.values())
    if as_json:
        print_json(report)
    else:
        _print_enrolment(report, client.place)
    if not report["enrolled"]:
        raise typer.Exit(1)


def _growing_batches(people: dict[str, list[Path]]) -> Iterator[list[Path]]:
    """Yield batches of whole people. Each batch costs a fit, so their sizes grow, and there are only log(n) of them."""
    batch: list[Path] = []
    done = 0
    for paths in people.values():
        batch += paths
        if len(batch) >= max(_FIRST_BATCH_FILES, done // 3):
            yield from _request_batches(batch, _FILES_PER_ENROLMENT)
            batch, done = [], done + len(batch)
    yield from _request_batches(batch, _FILES_PER_ENROLMENT)


def _enrol_batch(client: Client, paths: list[Path], options: Json) -> Json:
    buffer = BytesIO()
    with ZipFile(buffer, "w") as archive:
        for path in paths:
            name = path.name if options["name_from"] == "file" else f"{path.parent.name}/{path.name}"
            archive.writestr(zip_name(name), read_upload(path))
    try:
        return client.call("POST", "/enrol/archive", params=options, files={"archive": buffer})
    except KernelfaceError as error:
        if error.code is not Code.NO_USABLE_IMAGE:
            raise
        return error.extra


def _print_enrolment(report: Json, place: str) -> None:
    for heading, key in (("Skipped", "skipped"), ("Warning", "warnings")):
        for file in report[key]:
            say(f"{heading} {file['filename']}: {file['detail']}")
    if new := [person["name"] for person in report["identities"] if person["created"]]:
        say(f"New: {abridged(new)}.")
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
    answers = []
    with connect(gallery, url) as client:
        for batch in _request_batches(images, _PROBES_PER_REQUEST):
            files = [("images", ("image", read_upload(path))) for path in batch]
            items = client.call("POST", "/identify/batch", params=options, files=files)["items"]
            for path, item in zip(batch, items, strict=True):
                answers.append({"file": str(path)} | (item["result"] or {"error": item["error"]}))
    if as_json:
        print_json(answers)
    else:
        rows = [row for answer in answers for row in _face_rows(answer)]
        print_table(["file", "identity", "distance", "threshold", "note"], rows)
    if any("error" in answer for answer in answers):
        raise typer.Exit(1)


def _face_rows(answer: Json) -> Iterator[list[str]]:
    if "error" in answer:
        yield [answer["file"], "", "", "", answer["error"]["detail"]]
    for face in answer.get("faces", []):
        notes = ["{width}x{height} at {x},{y}".format(**face["box"])] if face["box"] else []
        if face["identity"] is None and face["candidates"]:  # an identify key receives no candidates
            notes.append(f"nearest is {face['candidates'][0]['identity']}")
        if face["lapsed"]:
            notes.append("lapsed")
        numbers = ["" if face[name] is None else f"{face[name]:.3f}" for name in ("distance", "threshold")]
        yield [answer["file"], face["identity"] or "(unknown)", *numbers, "; ".join(notes)]
