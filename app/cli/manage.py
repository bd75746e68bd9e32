"""`kernelface people`, `keys`, `model` and `tune`."""

from enum import StrEnum
from itertools import product
from typing import Annotated, Any
from urllib.parse import quote

import typer

from ..errors import Code, KernelfaceError
from ..settings import Settings
from ..times import format_time
from .client import Client, GalleryOption, JsonOption, UrlOption, connect
from .terminal import counted, note, plain, print_json, print_table, progress_bar, say, stderr

people = typer.Typer(help="List and delete people, and move their erase dates.", no_args_is_help=True)
keys = typer.Typer(help="Create, list and revoke keys that each open one gallery.", no_args_is_help=True)
model = typer.Typer(help="Show a gallery's model, or change its recipe.", no_args_is_help=True)

_PEOPLE_COLUMNS = {
    "name": "name",
    "external id": "external_id",
    "valid until": "valid_until",
    "expires": "expires_at",
    "images": "image_count",
    "id": "id",
}


_NO_MAIN_KEY_NOTE = (
    "The server now refuses a request that has no key, so the console will ask for one. Give it a manage key, or "
    "start the server with KERNELFACE_API_KEY. Commands that use the store directly need none."
)


@people.command("list")
def list_people(
    name: Annotated[str, typer.Option(help="Only names that contain this, ignoring accents and case.")] = "",
    gallery: GalleryOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """List who is enrolled."""
    with connect(gallery, url, adds=False) as client:
        found = _fetch_people(client, name)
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
    wanted: Annotated[
        list[str], typer.Argument(metavar="PERSON...", help="Each person's exact name, external id or id.")
    ],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    gallery: GalleryOption = None,
    url: UrlOption = None,
) -> None:
    """Erase people: their details, images and check-ins, and their data in the model."""
    with connect(gallery, url, adds=False) as client:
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
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    gallery: GalleryOption = None,
    url: UrlOption = None,
) -> None:
    """For each person who has only an erase date, make that date the end of their membership, which erases nothing."""
    with connect(gallery, url, adds=False) as client:
        skipped = _find_people(client, excepted) if excepted else {}
        found = [
            person
            for person in _fetch_people(client, "")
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
    used = {heading: field for heading, field in _PEOPLE_COLUMNS.items() if any(person[field] for person in found)}
    print_table(list(used), [[person[field] or "" for field in used.values()] for person in found])


def _localise_dates(client: Client, found: list[dict[str, Any]]) -> None:
    time_zone = client.time_zone()
    for person, field in product(found, ("valid_until", "expires_at")):
        person[field] = person[field] and format_time(person[field], time_zone, end_of_day=True)


def _find_people(client: Client, wanted: list[str]) -> dict[str, dict[str, Any]]:
    """Return the people that the texts name, by id. Raises unless each text matches exactly one person."""
    from ..gallery.names import normalise_text

    known_as: dict[str, list[dict[str, Any]]] = {}
    for person in _fetch_people(client, ""):
        for text in {normalise_text(person["name"]), person["external_id"], person["id"]}:
            known_as.setdefault(text, []).append(person)
    found = {}
    for text in map(normalise_text, wanted):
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


def _fetch_people(client: Client, name: str) -> list[dict[str, Any]]:
    found, cursor = [], ""
    while cursor is not None:
        page = client.call("GET", "/identities", params={"name": name, "limit": 1_000, "cursor": cursor})
        found += page["items"]
        cursor = page["next_cursor"]
    return found


class _KeyRole(StrEnum):
    IDENTIFY = "identify"
    MANAGE = "manage"
    CHECKINS = "checkins"
    METRICS = "metrics"


@keys.command()
def create(
    gallery: Annotated[
        str, typer.Option(help="The only gallery that the key opens. Created if it is new.")
    ] = "default",
    role: Annotated[
        _KeyRole,
        typer.Option(help="Identify and verify only; manage the gallery; read only its check-ins; or only /metrics."),
    ] = _KeyRole.IDENTIFY,
    label: Annotated[str, typer.Option(help="To tell keys apart, such as 'front desk'.")] = "",
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a new key. It is never shown again."""
    with connect(gallery, url) as client:
        created = client.call("POST", "/keys", json={"gallery": gallery, "role": role, "label": label})
    if as_json:
        print_json(created)
        return
    opens = f'reads /metrics, and lasts as long as "{gallery}"' if role is _KeyRole.METRICS else f'opens "{gallery}"'
    note(f"This {role} key {opens}. Its id is {created['id']}.")
    if not Settings().api_keys:
        note(_NO_MAIN_KEY_NOTE)
    say(created["key"])


@keys.command("list")
def list_keys(
    gallery: Annotated[str | None, typer.Option(help="Only this gallery's keys.")] = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the keys by their ids."""
    with connect(gallery, url, adds=False) as client:
        found = client.call("GET", "/keys")["items"]
    if as_json:
        print_json(found)
    elif found:
        columns = ["id", "gallery", "role", "label", "created_at"]
        print_table(columns, [[key[column] for column in columns] for key in found])
    else:
        say(f"No keys found in {client.place}. `kernelface keys create` makes one.")


@keys.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="The key's id, from `kernelface keys list`.")],
    url: UrlOption = None,
) -> None:
    """Revoke a key. Running servers refuse it at once."""
    with connect(None, url, adds=False) as client:
        client.call("DELETE", f"/keys/{quote(key_id, safe='')}")
    say("Revoked.")


@model.command()
def show(gallery: GalleryOption = None, url: UrlOption = None, as_json: JsonOption = False) -> None:
    """Show the recipe, how well it works, and any problems."""
    with connect(gallery, url, adds=False) as client:
        info = client.call("GET", "/model")
    (print_json if as_json else _print_model)(info)


@model.command("set")
def set_(
    recipe: Annotated[str, typer.Argument(help="Such as hybrid, or kpca:degree=3,components=64.")],
    gallery: GalleryOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Refit from the stored images. The old model answers until the new one is ready."""
    from ..evaluation.recipe_list import parse_recipes

    wanted, *others = parse_recipes([recipe]).recipes.values()
    if others:
        raise KernelfaceError(Code.INVALID_REQUEST, "Name one recipe. To compare several, use `kernelface evaluate`.")
    with connect(gallery, url) as client, progress_bar() as bar:
        task = bar.add_task("Describing", total=None)

        def show_progress(info: dict[str, Any]) -> None:
            if refit := info.get("refit"):
                step = "Describing" if refit["done"] < refit["total"] else "Fitting"
                bar.update(task, completed=refit["done"], total=refit["total"] or None, description=step)

        with client.polling("/model", show_progress):
            info = client.call("PUT", "/model", json=wanted.model_dump(exclude_unset=True))
        bar.update(task, completed=info["image_count"], total=info["image_count"], description="Fitted")
    (print_json if as_json else _print_model)(info)


def _print_model(info: dict[str, Any]) -> None:
    rows: list[list[object]] = [
        ["recipe", info["recipe"]],
        ["enrolled", f"{info['image_count']} images of {info['identity_count']} people"],
        ["strangers allowed", f"{100 * info['false_accept_rate']:g}%"],
    ]
    if held_out := info["held_out"]:
        rows += [
            ["answering", info["answering"]],
            ["threshold", f"{info['threshold']:.3f}, from {info['threshold_basis']}"],
        ]
        rows += [
            [f"held-out {side} named", _held_out_rate(held_out, side)]
            for side in ("members", "strangers")
            if held_out[f"{side}_named"] is not None
        ]
    print_table(["gallery", info["gallery"]], rows)
    for image in info["mislabelled"]:
        other = f'looks like "{image["looks_like"]["name"]}"' if image["looks_like"] else "is unlike their others"
        say(f'The image {image["image_id"]} is filed under "{image["identity"]["name"]}", but {other}.')
    for pair in info["look_alikes"]:
        say(f'"{pair["first"]["name"]}" and "{pair["second"]["name"]}" look alike.')
    if total := info["needs_photo_total"]:
        say(f"Another picture would help {total} of the people, whom --json lists.")
    for notice in info["notices"]:
        say(notice["detail"])


def _held_out_rate(held_out: dict[str, Any], side: str) -> str:
    return f"{held_out[f'{side}_named']:.1%} (people: {held_out[side.removesuffix('s') + '_people']})"


def tune(
    apply: Annotated[bool, typer.Option(help="Apply the winner, if it is better by more than noise.")] = True,
    gallery: GalleryOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose the recipe's parameters by cross-validation on the gallery."""
    with connect(gallery, url, adds=False) as client, stderr.status("Cross-validating"):
        result = client.call("POST", "/model/tune", json={"apply": apply})
    if as_json:
        print_json(result)
        return
    trials = result["trials"]
    rows: list[list[object]] = [
        [
            *("all" if value is None else f"{value:g}" for value in trial["parameters"].values()),
            f"{100 * trial['rank1']:.1f}",
            "current" if trial["current"] else f"{100 * trial['gain']:+.1f} ± {100 * trial['noise']:.1f}",
        ]
        for trial in trials
    ]
    print_table([*trials[0]["parameters"], "rank-1 %", "gain ± noise"], rows)
    say(f"\nRecipe {result['recipe']}, on {result['held_out_images']} held-out images.")
    if result["applied"]:
        say("Applied the first row.")
    elif result["improved"]:
        say("The first row is better by more than noise, and was not applied.")
    else:
        say("Nothing beats the current parameters by more than noise, so they stay.")
