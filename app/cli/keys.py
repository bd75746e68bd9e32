"""`kernelface keys`."""

from enum import StrEnum
from typing import Annotated
from urllib.parse import quote

import typer

from ..settings import Settings
from .client import JsonOption, UrlOption, connect
from .terminal import plain, print_json, print_table, say, stderr

keys = typer.Typer(help="Create, list and revoke keys that each open one gallery.", no_args_is_help=True)

_NO_MAIN_KEY = (
    "The server now refuses a request that has no key, so the console will ask for one. Give it a manage key, or "
    "start the server with KERNELFACE_API_KEY. Commands that use the store directly need none."
)


class KeyRole(StrEnum):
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
        KeyRole,
        typer.Option(help="Identify and verify only; manage the gallery; read only its check-ins; or only /metrics."),
    ] = KeyRole.IDENTIFY,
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
    opens = f'reads /metrics, and lasts as long as "{gallery}"' if role is KeyRole.METRICS else f'opens "{gallery}"'
    stderr.print(plain(f"This {role} key {opens}. Its id is {created['id']}."), soft_wrap=True)
    if not Settings().api_keys:
        stderr.print(plain(_NO_MAIN_KEY), soft_wrap=True)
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
