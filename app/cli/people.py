"""`kernelface people`."""

from itertools import product
from typing import Annotated, Any

import typer

from ..errors import Code, KernelfaceError
from ..service.times import format_time
from .client import Client, GalleryOption, JsonOption, UrlOption, connect
from .local import counted
from .terminal import plain, print_json, print_table, say

people = typer.Typer(help="List and delete people, and move their erase dates.", no_args_is_help=True)

_COLUMNS = {
    "name": "name",
    "external id": "external_id",
    "valid until": "valid_until",
    "expires": "expires_at",
    "images": "image_count",
    "id": "id",
}


@people.command("list")
def list_people(
    name: Annotated[str, typer.Option(help="Only names that hold this, whatever their accents and case.")] = "",
    gallery: GalleryOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """List who is enrolled."""
    with connect(gallery, url, adds=False) as client:
        found = _everyone(client, name)
        if found and not as_json:
            _localise_dates(client, found)
    if as_json:
        print_json(found)
    elif found:
        _print_people(found)
    else:
        say(f"Nobody found in {client.gallery_place}.")


@people.command()
def delete(
    wanted: Annotated[list[str], typer.Argument(metavar="PERSON...", help="Each one's exact name, external id or id.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    gallery: GalleryOption = None,
    url: UrlOption = None,
) -> None:
    """Erase people: their details, images and check-ins, and their part in the model."""
    with connect(gallery, url, adds=False) as client:
        found = _one_each(client, wanted)
        names = ", ".join(f'"{person["name"]}"' for person in found.values())
        if not yes:
            images = sum(person["image_count"] for person in found.values())
            typer.confirm(plain(f"Erase {names} and their {images} images?").plain, abort=True)
        client.call("POST", "/identities/delete", json={"identity_ids": list(found)})
    say(f"Erased {names}.")


@people.command("move-erase-dates")
def move_erase_dates(
    spared: Annotated[
        list[str] | None,
        typer.Option("--except", metavar="PERSON", help="Someone who should be erased, such as a day-pass holder."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    gallery: GalleryOption = None,
    url: UrlOption = None,
) -> None:
    """For each person who has only an erase date, make that date the end of their membership, which erases nothing."""
    with connect(gallery, url, adds=False) as client:
        skipped = _one_each(client, spared) if spared else {}
        found = [
            person
            for person in _everyone(client, "")
            if person["expires_at"] and not person["valid_until"] and person["id"] not in skipped
        ]
        if not found:
            say(f"There is no erase date to move in {client.gallery_place}.")
            return
        _localise_dates(client, found)
        _print_people(found)
        if not yes:
            typer.confirm("End their memberships on these dates, and no longer erase them?", abort=True)
        for person in found:
            dates = {"valid_until": person["expires_at"], "expires_at": None}
            client.call("PATCH", f"/identities/{person['id']}", json=dates, params={"if_version": person["version"]})
    say(f"Moved the erase date of {counted(len(found), 'person', 'people')} to the end of their membership.")


def _print_people(found: list[dict[str, Any]]) -> None:
    used = {heading: field for heading, field in _COLUMNS.items() if any(person[field] for person in found)}
    print_table(list(used), [[person[field] or "" for field in used.values()] for person in found])


def _localise_dates(client: Client, found: list[dict[str, Any]]) -> None:
    time_zone = client.time_zone()
    for person, field in product(found, ("valid_until", "expires_at")):
        person[field] = person[field] and format_time(person[field], time_zone, end_of_day=True)


def _one_each(client: Client, wanted: list[str]) -> dict[str, dict[str, Any]]:
    """By id. Raises unless each text fits exactly one person."""
    from ..enrolment.names import tidy

    known_as: dict[str, list[dict[str, Any]]] = {}
    for person in _everyone(client, ""):
        for text in {tidy(person["name"]), person["external_id"], person["id"]}:
            known_as.setdefault(text, []).append(person)
    found = {}
    for text in map(tidy, wanted):
        match known_as.get(text, []):
            case [person]:
                found[person["id"]] = person
            case []:
                detail = f'"{text}" is not in {client.place}. `kernelface people list` shows who is.'
                raise KernelfaceError(Code.IDENTITY_NOT_FOUND, detail)
            case several:
                detail = f'"{text}" fits {len(several)} people. Give the id that `kernelface people list` shows.'
                raise KernelfaceError(Code.AMBIGUOUS_NAME, detail)
    return found


def _everyone(client: Client, name: str) -> list[dict[str, Any]]:
    found, cursor = [], ""
    while cursor is not None:
        page = client.call("GET", "/identities", params={"name": name, "limit": 1_000, "cursor": cursor})
        found += page["items"]
        cursor = page["next_cursor"]
    return found
