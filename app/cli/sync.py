"""`kernelface sync`."""

import json
import re
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..errors import Code, KernelfaceError
from .batches import read_upload
from .client import Client, GalleryOption, JsonOption, UrlOption, connect
from .terminal import plain, print_json, say, stderr

if TYPE_CHECKING:
    from .photo_folder import PhotoFolder

_MISSING = {"report": "Missing", "lapse": "Missing, lapsed", "erase": "Missing, erased"}


def sync(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The member list, as CSV or Excel.")],
    photos: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="The folder that the `photo` column points into.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=HEADING",
            help="The sheet's own heading for external_id, name, photo, consented_at, valid_until or expires_at. "
            "Give `name` twice to join two columns.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="HEADING", help="Store this column too, in each person's metadata.")
    ] = None,
    missing: Annotated[
        Literal["report", "lapse", "erase"], typer.Option(help="What to do with members who are not in the file.")
    ] = "report",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and make none.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, however many are missing.")] = False,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="Whether 03/04/2031 has its day or its month first.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="Of a CSV file whose names come out wrong: cp1254, say.")] = None,
    worksheet: Annotated[str | None, typer.Option(help="Of a workbook in which several list members.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Take photos that clearly show someone else.")] = False,
    gallery: GalleryOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a gallery agree with a member list. The exit status is 1 if a row was skipped."""
    from .photo_folder import PhotoFolder

    options: dict[str, Any] = {"column": column, "keep": keep, "missing": missing, "dry_run": dry_run, "force": force}
    options |= {"date_order": date_order, "encoding": encoding, "worksheet": worksheet}
    with connect(gallery, url, adds=not dry_run) as client:
        given = {name: value for name, value in options.items() if value}
        report = _send(client, file, PhotoFolder(photos) if photos else None, given, yes=yes)
    if as_json:
        print_json(report)
    else:
        _describe(report, client.gallery_place, has_photos=photos is not None)
    if report["skipped"]:
        raise typer.Exit(1)


def _send(client: Client, file: Path, folder: "PhotoFolder | None", options: dict[str, Any], *, yes: bool) -> Any:
    """Each refusal that asks for something is answered, and the request is sent again."""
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
                extra: dict[str, Any] = error.extra
                if error.code is Code.PHOTOS_NEEDED and folder and not needed.issuperset(extra["photos"]):
                    needed.update(extra["photos"])
                    stderr.print(f"Reading {len(needed)} photos")
                    folder.write_zip(sorted(needed), archive := stack.enter_context(TemporaryFile()))
                    parts["photos"] = ("photos.zip", archive)
                elif error.code is Code.MANY_MISSING:
                    if not yes:
                        stderr.print(plain(error.detail.partition(" To go on")[0]), soft_wrap=True)
                        stderr.print("--dry-run names them, and --yes goes on without asking.")
                        typer.confirm(f"{options['missing'].capitalize()} all of those?", abort=True, err=True)
                    options["confirm_missing"] = extra["missing_count"]
                elif error.code is Code.AMBIGUOUS_DATES and sys.stdin.isatty():
                    stderr.print(plain(_in_options(error.detail)), soft_wrap=True)
                    options["date_order"] = typer.prompt("dmy or mdy", err=True).strip().lower()
                else:
                    raise KernelfaceError(error.code, _in_options(error.detail)) from error


def _in_options(detail: str) -> str:
    """The API's words for its parameters, as this command's."""
    options = r"`(column|date_order|encoding|worksheet|force)`"
    return re.sub(options, lambda match: "--" + match[1].replace("_", "-"), detail)


def _describe(report: dict[str, Any], place: str, *, has_photos: bool) -> None:
    lines = [f"New: {_who(person)}{'' if person['has_photo'] else ', with no photo'}" for person in report["added"]]
    for person in report["changed"]:
        lines.append(f"Changed: {_who(person)}: {'; '.join(map(_change, person['changes']))}")
    lines += [f"{_MISSING[person['action']]}: {_who(person)}" for person in report["missing"]]
    for heading, key in (("Photo", "photo_problems"), ("Skipped", "skipped")):
        for row in report[key]:
            about = ", ".join(filter(None, [f"line {row['line']}", _who(row), row.get("photo")]))
            lines.append(f"{heading}: {about}: {_in_options(row['detail'])}")
    if report["ignored_columns"]:
        lines.append(f"Columns not read: {', '.join(report['ignored_columns'])}. See --column and --keep.")
    if "photo" in report["columns"] and not has_photos:
        lines.append("No photos were read. Give their folder with --photos.")
    if report["encoding"] and not report["encoding"].startswith(("ascii", "utf")):
        lines.append(f"The file was read as {report['encoding']}. If names look wrong, give --encoding.")
    if report["time_zone"] == "UTC" and report["added"] and report["columns"].keys() & {"valid_until", "expires_at"}:
        lines.append("Days end at midnight UTC. Set the gallery's time zone under Settings in the console.")
    actions = Counter(person["action"] for person in report["missing"])
    acted = [f" ({actions[key]} {word})" for key, word in (("lapse", "lapsed"), ("erase", "erased")) if actions[key]]
    lines.append(
        f"{'Dry run, so nothing was changed in' if report['dry_run'] else 'Synced'} {place}: {len(report['added'])} "
        f"new, {len(report['changed'])} changed, {report['unchanged']} unchanged, {len(report['missing'])} "
        f"missing{''.join(acted)}, {len(report['skipped'])} skipped."
    )
    say("\n".join(lines))


def _who(person: dict[str, Any]) -> str:
    name, number = person["name"], person["external_id"]
    return f"{name} ({number})" if name and number else name or number or ""


def _change(change: dict[str, Any]) -> str:
    return f"{change['field']} {change['old'] or 'none'} -> {change['new'] or 'none'}"
