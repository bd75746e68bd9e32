"""`kernelface people`."""

from typing import Annotated, Any

import typer

from ..errors import Code, KernelfaceError
from .client import Client, GalleryOption, JsonOption, UrlOption, connect
from .terminal import plain, print_json, print_table, say

people = typer.Typer(help="List and delete people.", no_args_is_help=True)


@people.command("list")
def list_people(
    name: Annotated[str, typer.Option(help="Only names that hold this, in any case.")] = "",
    gallery: GalleryOption = "default",
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """List who is enrolled."""
    with connect(gallery, url) as client:
        found = _everyone(client, name)
    if as_json:
        print_json(found)
    elif found:
        print_table(
            ["name", "images", "id"], [[person["name"], person["image_count"], person["id"]] for person in found]
        )
    else:
        say(f'Nobody found in the gallery "{gallery}" of {client.place}.')


@people.command()
def delete(
    person: Annotated[str, typer.Argument(help="Their exact name, or their id.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    gallery: GalleryOption = "default",
    url: UrlOption = None,
) -> None:
    """Erase a person: their name, their images and their part in the model."""
    from ..service.names import clean_name

    wanted = clean_name(person)
    with connect(gallery, url) as client:
        found = next((entry for entry in _everyone(client, "") if wanted in (entry["name"], entry["id"])), None)
        if found is None:
            raise KernelfaceError(
                Code.IDENTITY_NOT_FOUND, f'"{wanted}" is not in {client.place}. `kernelface people list` shows who is.'
            )
        if not yes:
            typer.confirm(plain(f'Erase "{found["name"]}" and their {found["image_count"]} images?').plain, abort=True)
        client.call("DELETE", f"/identities/{found['id']}")
    say(f'Erased "{found["name"]}".')


def _everyone(client: Client, name: str) -> list[dict[str, Any]]:
    found, cursor = [], ""
    while cursor is not None:
        page = client.call("GET", "/identities", params={"name": name, "limit": 1_000, "cursor": cursor})
        found += page["items"]
        cursor = page["next_cursor"]
    return found
