"""`kernelface export` and `kernelface import`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import Code, KernelfaceError
from .client import describe_store
from .local import ExpiredOption, counted, keep_expired, local_settings, showing_progress, writing
from .terminal import say

if TYPE_CHECKING:
    from ..service.state.store import Store


def export(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The zip to write.")],
    gallery: Annotated[
        str | None, typer.Option(help="The gallery to export.", show_default="`default`, or the only one")
    ] = None,
    person: Annotated[str | None, typer.Option(help="Export only the person with this name or id.")] = None,
    external_id: Annotated[str | None, typer.Option(help="Export only the person with this external id.")] = None,
) -> None:
    """Write a gallery, or one person's data, as a zip. A server can keep running."""
    from ..service.archives.exporting import export_gallery
    from ..service.names import Who
    from ..service.state.store import Store

    settings = local_settings(existing=True)
    with closing(Store(settings)) as store, writing(file, settings) as output, showing_progress("Exporting") as report:
        gallery, who = _existing_gallery(store, gallery), None
        if person and store.reader.current(gallery).roster.has(person):
            who = Who.of(None, external_id, person)
        elif person is not None or external_id is not None:
            who = Who.of(person, external_id)
        manifest = export_gallery(store, gallery, output, who, report)
    summary = _summary(len(manifest.identities), len(manifest.images), manifest.checkin_count)
    say(f'Exported {summary} from the gallery "{gallery}" of {describe_store(settings)} to {file}.')


def import_(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="A zip that `export` or `Recogniser.save` wrote.")
    ],
    gallery: Annotated[str | None, typer.Option(help="An empty gallery.", show_default="the one exported")] = None,
    expired: ExpiredOption = None,
) -> None:
    """Bring an exported gallery into the store, on either database."""
    from ..service.archives.importing import import_gallery
    from ..service.state.store import Store

    settings = local_settings(existing=False)
    with closing(Store(settings)) as store, file.open("rb") as archive, showing_progress("Importing") as report:
        imported = import_gallery(store, gallery, archive, partial(keep_expired, expired), report)
    summary = _summary(imported.people, imported.images, imported.checkins)
    say(f'Imported {summary} into the gallery "{imported.gallery}" of {describe_store(settings)}.')
    if imported.described_otherwise:
        say("It was exported under other descriptors, and was described again with these, so distances will differ.")


def _existing_gallery(store: "Store", wanted: str | None) -> str:
    from ..service.galleries import gallery_statuses
    from ..service.names import DEFAULT_GALLERY

    statuses = gallery_statuses(store)
    names = [status.row.name for status in statuses]
    if not wanted:  # a key or a setting may have made an empty `default`
        names = [status.row.name for status in statuses if status.summary.identity_count] or names
    name = wanted or (names[0] if len(names) == 1 else DEFAULT_GALLERY)
    if name not in names:
        lack = "There is no gallery" if wanted else "Nobody is in the gallery"
        advice = f"Give --gallery one of: {', '.join(names)}." if names else "The store is empty."
        raise KernelfaceError(Code.GALLERY_NOT_FOUND, f'{lack} "{name}". {advice}')
    return name


def _summary(people: int, images: int, checkins: int) -> str:
    return f"{counted(people, 'person', 'people')}, {counted(images, 'image')} and {counted(checkins, 'check-in')}"
