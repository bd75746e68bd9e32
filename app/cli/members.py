"""`kernelface people`, `invite` and `sync`, which manage a gallery's members."""

import json
import os
import sys
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Literal
from zipfile import ZipFile

import typer
from platformdirs import user_cache_path

from ..errors import Code, KernelfaceError
from ..gallery.folders import is_clutter
from ..gallery.names import normalise_text
from ..gallery.zips import atomic_private_file
from ..settings import Settings
from ..times import format_time
from .client import Client, GalleryOption, Json, JsonOption, UrlOption, connect
from .pictures import read_upload, zip_name
from .terminal import CommandError, abridged, counted, note, plain, print_json, print_table, say, stderr

people = typer.Typer(help="List and delete people, and move their erase dates.", no_args_is_help=True)

_YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]

_MTIME_RESOLUTION = 2  # seconds, on FAT. A file that is newer than this could change again with the same mtime

_MISSING = {"report": "Missing", "lapse": "Missing, lapsed", "erase": "Missing, erased"}
_HELD_ACTIONS = {"add": "would be added", "lapse": "missing, and would lapse", "erase": "missing, and would be erased"}
_DATES = {"consented_at": "consent on", "valid_until": "member until", "expires_at": "erased after"}
# How to give a parameter that an error names, where "Use --NAME." would not say enough.
_HINTS = {
    "column": 'Use --column, as in --column "external_id=Member No".',
    "date_order": "Use --date-order dmy or --date-order mdy.",
    "encoding": "Use --encoding, which the gallery then remembers.",
}
_QUESTIONS = {"date_order": "dmy or mdy", "encoding": "Encoding", "worksheet": "Worksheet"}
_ANY_NUMBER = 2**31 - 1  # sent as `confirm_missing` by --yes


@people.command("list")
def list_people(
    name: Annotated[str, typer.Option(help="Only names that contain this, ignoring accents and case.")] = "",
    gallery: GalleryOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """List who is enrolled."""
    with connect(gallery, url) as client:
        found = _fetch_people(client, name)
        if as_json:
            print_json(found)
        elif found:
            _print_people(found, client.time_zone())
        else:
            say(f"Nobody found in {client.place}.")


@people.command()
def delete(
    wanted: Annotated[list[str], typer.Argument(metavar="PERSON...", help="An exact name, external id or id.")],
    yes: _YesOption = False,
    gallery: GalleryOption = None,
    url: UrlOption = None,
) -> None:
    """Erase people: their details, images and check-ins, and their data in the model."""
    with connect(gallery, url) as client:
        found = _find_people(client, wanted)
        names = ", ".join(f'"{person["name"]}"' for person in found.values())
        if not yes:
            images = sum(person["image_count"] for person in found.values())
            typer.confirm(plain(f"Erase {names} and their {images} images?").plain, abort=True)
        client.call("POST", "/identities/delete", json={"identity_ids": list(found)})
    say(f"Erased {names}.")


@people.command("move-erase-dates")
def move_erase_dates(
    excepted: Annotated[
        list[str] | None,
        typer.Option("--except", metavar="PERSON", help="Someone who should be erased, such as a day-pass holder."),
    ] = None,
    yes: _YesOption = False,
    gallery: GalleryOption = None,
    url: UrlOption = None,
) -> None:
    """For each person who has only an erase date, make that date the end of their membership, which erases nothing."""
    with connect(gallery, url) as client:
        skipped = _find_people(client, excepted) if excepted else {}
        found = [person for person in _fetch_people(client) if person["expires_at"] and not person["valid_until"]]
        found = [person for person in found if person["id"] not in skipped]
        if not found:
            say(f"There is no erase date to move in {client.place}.")
            return
        _print_people(found, client.time_zone())
        if not yes:
            typer.confirm("End their memberships on these dates, and no longer erase them?", abort=True)
        for person in found:
            dates = {"valid_until": person["expires_at"], "expires_at": None}
            client.call("PATCH", f"/identities/{person['id']}", json=dates, params={"if_version": person["version"]})
    say(f"Moved the erase date of {counted(len(found), 'person')} to the end of their membership.")


def _print_people(found: list[Json], time_zone: str) -> None:
    """Print a table of people, without the columns that are empty for everyone."""

    def local_dates(field: str) -> list[str | None]:
        return [person[field] and format_time(person[field], time_zone, end_of_day=True) for person in found]

    columns = {
        "name": [person["name"] for person in found],
        "external id": [person["external_id"] for person in found],
        "valid until": local_dates("valid_until"),
        "expires": local_dates("expires_at"),
        "images": [person["image_count"] or None for person in found],
        "id": [person["id"] for person in found],
    }
    used = {heading: cells for heading, cells in columns.items() if any(cells)}
    print_table(list(used), list(zip(*used.values(), strict=True)))


def _find_people(client: Client, wanted: list[str]) -> dict[str, Json]:
    """Return the people that the texts name, by id. Raises unless each text matches exactly one person."""
    known_as = defaultdict(list)
    for person in _fetch_people(client):
        for text in {normalise_text(person["name"]), person["external_id"], person["id"]}:
            known_as[text].append(person)
    found = {}
    for text in map(normalise_text, wanted):
        if not (matches := known_as[text]):
            raise CommandError(f'"{text}" is not in {client.place}. `kernelface people list` shows who is.')
        if len(matches) > 1:
            raise CommandError(f'"{text}" fits {len(matches)} people. Give the id that `kernelface people list` shows.')
        found[matches[0]["id"]] = matches[0]
    return found


def _fetch_people(client: Client, name: str = "") -> list[Json]:
    found, cursor = [], ""
    while cursor is not None:
        page = client.call("GET", "/identities", params={"name": name, "limit": 1_000, "cursor": cursor})
        found += page["items"]
        cursor = page["next_cursor"]
    return found


def invite(
    sheet: Annotated[Path, typer.Argument(dir_okay=False, help="The .xlsx or .csv file to write.")],
    address: Annotated[
        str | None, typer.Option(help="Where members' phones reach the server. The gallery remembers it.")
    ] = None,
    consent_text: Annotated[
        str | None, typer.Option(help="The text that members are asked to agree to. The gallery remembers it.")
    ] = None,
    days: Annotated[int, typer.Option(help="How many days the links work for.")] = 14,
    gallery: GalleryOption = None,
    url: UrlOption = None,
) -> None:
    """Invite everyone who has no picture, as a sheet of links for a mail merge. Their earlier links stop working."""
    sheet_format = sheet.suffix.lower().removeprefix(".")
    if sheet_format not in ("xlsx", "csv"):
        raise CommandError("The sheet's name must end in .xlsx or .csv.")
    if sheet.exists():  # it could be the member list, which `kernelface sync` takes in the same position
        raise CommandError(f"{sheet} already exists. Name a new file for the links.")
    # The file is opened first, so that the earlier links keep working if it cannot be written.
    with connect(gallery, url) as client, atomic_private_file(sheet) as file:
        path = client.gallery_path()
        if not (client.call("GET", path)["invitation_url"] or address or url or Settings().url):
            raise CommandError("Say where phones reach the server, such as --address https://join.club.example.")
        settings = {"invitation_url": address, "consent_text": consent_text}
        client.call("PATCH", path, json={name: value for name, value in settings.items() if value is not None})
        response = client.send("POST", "/invitations", params={"days": days, "format": sheet_format})
        file.write(response.content)
    invited = counted(int(response.headers["Invitation-Count"]), "person")
    say(f"Invited {invited}. Send each their own link from {sheet}, and then delete the file.")


def sync(
    context: typer.Context,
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
        bool, typer.Option("--forget-choices", help="Forget the options that said how to read earlier lists.")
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
    # All other options are query parameters of the route, under the same names.
    local_options = ("file", "photos", "yes", "gallery", "url", "as_json")
    given = {name: value for name, value in context.params.items() if value not in (None, False)}
    query = {name: value for name, value in given.items() if name not in local_options}
    if yes:
        query["confirm_missing"] = _ANY_NUMBER
    with connect(gallery, url, create=not dry_run) as client:
        report = _send_list(client, file, photos, query)
    if as_json:
        print_json(report)
    else:
        advice = _advice(report, has_photos=photos is not None)
        say("\n".join([*_member_lines(report), *advice, _summary(report, client.place)]))
    if report["held"] or report["skipped"]:
        raise typer.Exit(1)


def _send_list(client: Client, file: Path, folder: Path | None, query: Json) -> Json:
    """Send the list. If the server asks for photos or for a choice, supply that and send the list again."""
    parts: Json = {"sheet": ("sheet", read_upload(file))}
    if folder:
        photos = _photo_paths(folder.resolve())
        parts["checksums"] = (None, json.dumps(_checksums(folder.resolve(), photos)))
    sent: set[str] = set()
    with TemporaryFile() as zipped:
        while True:
            try:
                with stderr.status("Syncing"):
                    return client.call("POST", "/identities/sync", params=query, files=parts)
            except KernelfaceError as error:
                problem: Json = error.extra
                if error.code is Code.PHOTOS_NEEDED and folder and (needed := set(problem["photos"]) - sent):
                    note(f"Reading {counted(len(needed), 'photo')}")
                    with ZipFile(zipped, "a") as archive:
                        for name in sorted(needed):
                            archive.writestr(name, read_upload(Path(photos[name])))
                    sent |= needed
                    parts["photos"] = ("photos.zip", zipped)
                elif "parameter" in problem:
                    query[problem["parameter"]] = _ask(error.detail, problem, query["missing"])
                else:
                    raise


def _photo_paths(root: Path) -> dict[str, str]:
    """Return each file's path, by its name in a zip of the folder. No link is followed out of the folder."""
    paths, folders = {}, [(str(root), root.name or "photos")]
    for folder, prefix in folders:
        for entry in os.scandir(folder):
            name = zip_name(f"{prefix}/{entry.name}")
            if is_clutter([entry.name]):
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append((entry.path, name))
            elif entry.is_file() and (not entry.is_symlink() or root in Path(entry).resolve().parents):
                paths[name] = entry.path
    return paths


def _checksums(root: Path, paths: dict[str, str]) -> dict[str, str]:
    """Return each file's SIZE-CRC32, by name. A cache avoids reading a file whose size and times are unchanged."""
    cache = user_cache_path("kernelface") / "checksums" / sha256(os.fsencode(root)).hexdigest()
    cached: dict[str, str] = {}
    with suppress(OSError, ValueError):
        cached = json.loads(cache.read_bytes())
    checksums, cacheable = {}, {}
    for name, path in paths.items():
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


def _checksum(data: bytes) -> str:
    return f"{len(data)}-{zlib.crc32(data):08x}"


def _ask(detail: str, problem: Json, missing_action: str) -> object:
    """Ask the user for the parameter that a problem names. If nobody can answer, raise with the option to give."""
    parameter = problem["parameter"]
    if parameter == "confirm_missing":
        note(f"{detail}\n--dry-run names them, and --yes goes on without asking.")
        typer.confirm(f"{missing_action.capitalize()} all of these members?", abort=True, err=True)
        return problem["missing_count"]
    encodings = problem.get("encodings", ())
    examples = [f"  {each['encoding']:<10} {', '.join(each['names'])}  ({each['label']})" for each in encodings]
    if parameter in _QUESTIONS and sys.stdin.isatty():
        note("\n".join([detail, *examples]))
        return typer.prompt(_QUESTIONS[parameter], err=True).strip().lower()
    hints = [_HINTS.get(parameter, f"Use --{parameter}.")]
    if parameter != "worksheet" and "worksheets" in problem:
        hints.append(f"--worksheet chooses among {', '.join(problem['worksheets'])}.")
    if "headings" in problem and any(map(problem.get("choices", {}).get, ("columns", "keep", "only"))):
        hints.append("--forget-choices drops what the gallery remembers of earlier lists.")
    raise CommandError("\n".join([" ".join([detail, *hints]), *examples]))


def _member_lines(report: Json) -> Iterator[str]:
    for person in report["added"]:
        dates = "".join(f", {_DATES[field]} {date}" for field, date in person["dates"].items())
        yield f"New: {_name_and_number(person)}{dates}{'' if person['has_photo'] else ', with no photo'}"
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


def _advice(report: Json, *, has_photos: bool) -> Iterator[str]:
    if unused := report["unused_photos"]:
        yield f"Photos that no row used: {abridged(unused)}"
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
        yield "Correct the list, or apply held changes with --release NUMBER or --release-all."


def _summary(report: Json, place: str) -> str:
    verb = "Stopped syncing" if report["stopped"] else "Synced"
    if report["dry_run"]:
        verb = "Dry run, so nothing was changed in"
    actions = Counter(person["action"] for person in report["missing"])
    lapsed = f" ({actions['lapse']} lapsed)" if actions["lapse"] else ""
    erased = f" ({actions['erase']} erased)" if actions["erase"] else ""
    return (
        f"{verb} {place}: {len(report['added'])} new, {len(report['changed'])} changed, "
        f"{report['unchanged']} unchanged, {len(report['missing'])} missing{lapsed}{erased}, "
        f"{len(report['skipped'])} skipped, {len(report['held'])} held."
    )


def _describe_row(row: Json) -> str:
    return ", ".join(filter(None, [row["line"] and f"line {row['line']}", _name_and_number(row), row.get("photo")]))


def _name_and_number(person: Json) -> str:
    name, number = person["name"], person["external_id"]
    return f"{name} ({number})" if name and number else name or number or ""


def _describe_changes(person: Json) -> str:
    changes = (f"{each['field']} {each['old'] or 'none'} -> {each['new'] or 'none'}" for each in person["changes"])
    return "; ".join(changes)
