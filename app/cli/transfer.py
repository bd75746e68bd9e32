"""`kernelface export` and `kernelface import`. Both work on the store itself, and a server can keep running."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import Code, KernelfaceError
from ..settings import Settings
from .client import describe_store, missing_store
from .local import local_settings, showing_progress, writing
from .terminal import progress_bar, say

if TYPE_CHECKING:
    from ..service.state.store import Store


def export(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The zip to write.")],
    gallery: Annotated[str, typer.Option(help="The gallery to export.")] = "default",
    person: Annotated[str | None, typer.Option(help="Export only the person with this name or id.")] = None,
    external_id: Annotated[str | None, typer.Option(help="Export only the person with this external id.")] = None,
) -> None:
    """Write a gallery, or one person's data, as a zip."""
    from ..service.archives.transfer import export_gallery
    from ..service.names import Who
    from ..service.state.store import Store

    settings = local_settings(existing=True)
    with closing(Store(settings)) as store, writing(file, settings) as output, showing_progress("Exporting") as report:
        who = None
        if person and store.reader.current(gallery).roster.has(person):
            who = Who.of(None, external_id, person)
        elif person is not None or external_id is not None:
            who = Who.of(person, external_id)
        manifest = export_gallery(store, gallery, output, who, report)
    say(f"Exported {len(manifest.images)} images of {len(manifest.identities)} people to {file}.")


def import_(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A zip that `export` wrote.")],
    gallery: Annotated[str | None, typer.Option(help="An empty gallery.", show_default="the one exported")] = None,
) -> None:
    """Restore an export, on either database."""
    from ..service.archives.transfer import import_gallery

    with closing(_local_store()) as store, file.open("rb") as archive, progress_bar() as bar:
        task = bar.add_task("Importing", total=None)
        name, manifest = import_gallery(
            store, gallery, archive, lambda done, total: bar.update(task, completed=done, total=total)
        )
        kind = store.reader.current(name).pipeline.descriptor_kind
    say(
        f"Imported {len(manifest.images)} images of {len(manifest.identities)} people into the gallery "
        f'"{name}" of {describe_store(Settings())}.'
    )
    if kind != manifest.descriptor_kind:
        say("It was exported under other descriptors, and was described again with these, so distances will differ.")


def _local_store(*, existing: bool = False) -> "Store":
    from ..service.state.store import Store

    settings = Settings()
    if settings.url:
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            "This command works on the store itself, not through KERNELFACE_URL. Unset that, and run it where the "
            "store is, or with KERNELFACE_DATABASE_URL.",
        )
    if existing and (absence := missing_store(settings)):
        raise KernelfaceError(Code.GALLERY_NOT_FOUND, absence)
    return Store(settings)
