"""The `sync` command: send a member list with its new photos, and print the report."""

import json
import os
import sys
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Annotated, Any, Literal
from zipfile import ZipFile

import typer
from platformdirs import user_cache_path

from ..errors import Code, KernelfaceError
from ..gallery.folders import is_clutter
from .client import Client, GalleryOption, JsonOption, UrlOption, connect, read_upload
from .terminal import plain, print_json, say, stderr

_MTIME_RESOLUTION = 2  # seconds, on FAT. A file that is newer than this could change again with the same mtime

_MISSING = {"report": "Missing", "lapse": "Missing, lapsed", "erase": "Missing, erased"}
_HELD_ACTIONS = {"add": "would be added", "lapse": "missing, and would lapse", "erase": "missing, and would be erased"}
_DATES = {"consented_at": "consent on", "valid_until": "member until", "expires_at": "erased after"}
# For each parameter that an error can name, how to give it to this command.
_HINTS = {
    "column": 'Use --column, as in --column "external_id=Member No".',
    "keep": "Use --keep.",
    "only": "Use --only.",
    "worksheet": "Use --worksheet.",
    "date_order": "Use --date-order dmy or --date-order mdy.",
    "encoding": "Use --encoding, which the gallery then remembers.",
}
_UNUSED_PHOTOS_SHOWN = 20
_ANY_NUMBER = 2**31 - 1  # sent as `confirm_missing` by --yes


class PhotoFolder:
    """The files in a folder of photos, named as they would be in a zip of the folder."""

    def __init__(self, folder: Path) -> None:
        self._root = folder.resolve()
        self._files = dict(self._list_files())

    def checksums(self) -> dict[str, str]:
        """Return each file's SIZE-CRC32. A cache spares reading a file whose size and times are unchanged."""
        cache = user_cache_path("kernelface") / "checksums" / sha256(os.fsencode(self._root)).hexdigest()
        cached: dict[str, str] = {}
        with suppress(OSError, ValueError):
            cached = json.loads(cache.read_bytes())
        checksums, cacheable = {}, {}
        for name, path in self._files.items():
            with suppress(OSError):  # the file is then reported as not found
                state = os.stat(path)  # noqa: PTH116 - making a Path for each file would double the cost
                key = f"{zlib.crc32(name.encode())} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"
                checksums[name] = cached.get(key) or _checksum(read_upload(Path(path)))
                if time.time() - state.st_mtime > _MTIME_RESOLUTION:
                    cacheable[key] = checksums[name]
        if cacheable != cached:
            with suppress(OSError):
                cache.parent.mkdir(parents=True, exist_ok=True)
                cache.write_text(json.dumps(cacheable))
        return checksums

    def write_zip(self, names: Iterable[str], file: IO[bytes]) -> None:
        with ZipFile(file, "w") as archive:
            for name in names:
                archive.writestr(name, read_upload(Path(self._files[name])))

    def _list_files(self) -> Iterator[tuple[str, str]]:
        """Yield each file's name and path. No link is followed out of the folder."""
        folders = [(str(self._root), self._root.name or "photos")]
        for folder, prefix in folders:
            with os.scandir(folder) as entries:
                for entry in entries:
                    name = f"{prefix}/{entry.name}".replace("\\", "_").encode(errors="replace").decode()
                    if is_clutter([entry.name]):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append((entry.path, name))
                    elif entry.is_file() and (not entry.is_symlink() or self._root in Path(entry).resolve().parents):
                        yield name, entry.path


def _checksum(data: bytes) -> str:
    return f"{len(data)}-{zlib.crc32(data):08x}"


def sync(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The member list: CSV, Excel or .ods.")],
    photos: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="The folder that the `photo` column points into.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=HEADING",
            help="The sheet's own heading for external_id, name, photo, consent, consented_at, valid_until or "
            "expires_at. Give `name` twice to join two columns.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="HEADING", help="Store this column too, in each person's metadata.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="HEADING=VALUE", help="Take only the matching rows. The others count as missing."),
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="Whether 03/04/2031 has its day or its month first.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="For a CSV file that is not Unicode, such as cp1252.")] = None,
    worksheet: Annotated[str | None, typer.Option(help="The worksheet to read, if several list members.")] = None,
    forget_choices: Annotated[
        bool, typer.Option("--forget-choices", help="Drop the six options above, which the gallery remembers.")
    ] = False,
    missing: Annotated[
        Literal["report", "lapse", "erase"], typer.Option(help="What to do with members who are not in the file.")
    ] = "report",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, however many are missing.")] = False,
    release: Annotated[
        list[str] | None, typer.Option(metavar="NUMBER", help="Apply this member's held change.")
    ] = None,
    release_all: Annotated[bool, typer.Option("--release-all", help="Apply every held change.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Release photos that are held as a different face.")] = False,
    bring_back: Annotated[
        list[str] | None,
        typer.Option(metavar="NUMBER", help="Take this member's erased photo or merged record again."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and make none.")] = False,
    gallery: GalleryOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a gallery agree with a member list. The exit status is 1 if a change was held or a row was skipped."""

    options: dict[str, Any] = {
        "column": column,
        "keep": keep,
        "only": only,
        "date_order": date_order,
        "encoding": encoding,
        "worksheet": worksheet,
        "forget_choices": forget_choices,
        "missing": missing,
        "confirm_missing": _ANY_NUMBER if yes else None,
        "release": release,
        "release_all": release_all,
        "force": force,
        "bring_back": bring_back,
        "dry_run": dry_run,
    }
    with connect(gallery, url, adds=not dry_run) as client:
        given = {name: value for name, value in options.items() if value not in (None, False)}
        report = _send(client, file, PhotoFolder(photos) if photos else None, given)
    if as_json:
        print_json(report)
    else:
        notes = _notes(report, has_photos=photos is not None)
        say("\n".join([*_member_lines(report), *notes, _summary(report, client.gallery_place)]))
    if report["held"] or report["skipped"]:
        raise typer.Exit(1)


def _send(client: Client, file: Path, folder: PhotoFolder | None, options: dict[str, Any]) -> Any:
    """Send the list. If the server asks for photos or for a choice, supply that and send the list again."""
    parts: dict[str, Any] = {"sheet": ("sheet", read_upload(file))}
    if folder:
        parts["checksums"] = (None, json.dumps(folder.checksums()))
    needed: set[str] = set()
    with ExitStack() as stack:
        while True:
            try:
                with stderr.status("Syncing"):
                    return client.call("POST", "/identities/sync", params=options, files=parts)
            except KernelfaceError as error:
                problem: dict[str, Any] = error.extra
                if error.code is Code.PHOTOS_NEEDED and folder and not needed.issuperset(problem["photos"]):
                    needed.update(problem["photos"])
                    stderr.print(f"Reading {len(needed)} photos")
                    folder.write_zip(sorted(needed), archive := stack.enter_context(TemporaryFile()))
                    parts["photos"] = ("photos.zip", archive)
                elif "parameter" in problem:
                    options[problem["parameter"]] = _ask(error, options)
                else:
                    raise


def _ask(error: KernelfaceError, options: dict[str, Any]) -> object:
    """Ask the user for the parameter that the error names. If nobody can answer, raise with the option to give."""
    problem: dict[str, Any] = error.extra
    parameter = problem["parameter"]
    if parameter == "confirm_missing":
        stderr.print(plain(error.detail), soft_wrap=True)
        stderr.print("--dry-run names them, and --yes goes on without asking.")
        typer.confirm(f"{options['missing'].capitalize()} all of these members?", abort=True, err=True)
        return problem["missing_count"]
    readings = [
        f"  {reading['encoding']:<10} {', '.join(reading['names'])}  ({reading['label']})"
        for reading in problem.get("encodings", ())
    ]
    prompts = {"date_order": "dmy or mdy", "encoding": "Encoding", "worksheet": "Worksheet"}
    if parameter in prompts and sys.stdin.isatty():
        stderr.print(plain("\n".join([error.detail, *readings])), soft_wrap=True)
        return typer.prompt(prompts[parameter], err=True).strip().lower()
    hints = [_HINTS.get(parameter, "")]
    if parameter != "worksheet" and "worksheets" in problem:
        hints.append(f"--worksheet chooses among {', '.join(problem['worksheets'])}.")
    if "headings" in problem and any(map(problem.get("choices", {}).get, ("columns", "keep", "only"))):
        hints.append("--forget-choices drops what the gallery remembers of earlier lists.")
    raise KernelfaceError(error.code, "\n".join([" ".join([error.detail, *hints]), *readings])) from error


def _member_lines(report: dict[str, Any]) -> Iterator[str]:
    for person in report["added"]:
        dates = [f"{_DATES[field]} {date}" for field, date in person["dates"].items()]
        yield ", ".join(
            [f"New: {_name_and_number(person)}", *dates, *([] if person["has_photo"] else ["with no photo"])]
        )
    for person in report["changed"]:
        yield f"Changed: {_name_and_number(person)}: {_describe_changes(person)}"
    for person in report["missing"]:
        yield f"{_MISSING[person['action']]}: {_name_and_number(person)}"
    for heading, key in (("Photo", "photo_problems"), ("Left out", "left_out"), ("Skipped", "skipped")):
        for row in report[key]:
            yield f"{heading}: {_describe_row(row)}: {row['detail']}"
    for row in report["held"]:
        change = _HELD_ACTIONS.get(row["action"]) or _describe_changes(row)
        yield f"Held: {_describe_row(row)}: {change}. {row['detail']}"


def _notes(report: dict[str, Any], *, has_photos: bool) -> Iterator[str]:
    if unused := report["unused_photos"]:
        rest = len(unused) - _UNUSED_PHOTOS_SHOWN
        more = f" and {rest} more, which --json lists" if rest > 0 else ""
        yield f"Photos that no row used: {', '.join(unused[:_UNUSED_PHOTOS_SHOWN])}{more}"
    if report["ignored_columns"]:
        yield f"Columns not read: {', '.join(report['ignored_columns'])}. See --column and --keep."
    if "photo" in report["columns"] and not has_photos:
        yield "No photos were read. Give their folder with --photos."
    if only := report["choices"]["only"]:
        conditions = " and ".join(f"{heading}={' or '.join(values)}" for heading, values in only.items())
        yield f"Only rows with {conditions} were taken, which leaves out {report['filtered_out']}."
    if report["left_out"]:
        yield "To take a row that was left out, add --bring-back NUMBER."
    if report["stopped"]:
        yield f"So many rows are held that the file may be damaged. {report['postponed']} other changes wait too."
    if report["held"]:
        yield "Mend the list, or apply held changes with --release NUMBER or --release-all."


def _summary(report: dict[str, Any], place: str) -> str:
    actions = Counter(person["action"] for person in report["missing"])
    acted = [f" ({actions[key]} {word})" for key, word in (("lapse", "lapsed"), ("erase", "erased")) if actions[key]]
    verb = "Stopped syncing" if report["stopped"] else "Synced"
    return (
        f"{'Dry run, so nothing was changed in' if report['dry_run'] else verb} {place}: {len(report['added'])} new, "
        f"{len(report['changed'])} changed, {report['unchanged']} unchanged, {len(report['missing'])} "
        f"missing{''.join(acted)}, {len(report['skipped'])} skipped, {len(report['held'])} held."
    )


def _describe_row(row: dict[str, Any]) -> str:
    return ", ".join(filter(None, [row["line"] and f"line {row['line']}", _name_and_number(row), row.get("photo")]))


def _name_and_number(person: dict[str, Any]) -> str:
    name, number = person["name"], person["external_id"]
    return f"{name} ({number})" if name and number else name or number or ""


def _describe_changes(person: dict[str, Any]) -> str:
    return "; ".join(
        f"{each['field']} {each['old'] or 'none'} -> {each['new'] or 'none'}" for each in person["changes"]
    )
