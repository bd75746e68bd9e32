"""`kernelface invite`."""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import Code, KernelfaceError
from ..settings import Settings
from .client import GalleryOption, UrlOption, connect
from .terminal import counted, say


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
    from ..gallery.zips import atomic_private_file

    sheet_format = sheet.suffix.lower().removeprefix(".")
    if sheet_format not in ("xlsx", "csv"):
        raise KernelfaceError(Code.INVALID_REQUEST, "The sheet's name must end in .xlsx or .csv.")
    if sheet.exists():  # it could be the member list, which `kernelface sync` takes in the same position
        raise KernelfaceError(Code.INVALID_REQUEST, f"{sheet} already exists. Name a new file for the links.")
    # The file is opened first, so that a folder that cannot be written to ends nobody's earlier link.
    with connect(gallery, url, adds=False) as client, atomic_private_file(sheet) as file:
        path = f"/galleries/{client.gallery_name()}"
        if not (client.call("GET", path)["invitation_url"] or address or url or Settings().url):
            detail = "Say where members' phones reach the server, such as --address https://join.club.example."
            raise KernelfaceError(Code.INVALID_REQUEST, detail)
        settings = {"invitation_url": address, "consent_text": consent_text}
        client.call("PATCH", path, json={name: value for name, value in settings.items() if value is not None})
        response = client.send("POST", "/invitations", params={"days": days, "format": sheet_format})
        file.write(response.content)
    invited = counted(int(response.headers["Invitation-Count"]), "person", "people")
    say(f"Invited {invited}. Send each their own link from {sheet}, and then delete the file.")
