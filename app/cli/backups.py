"""`kernelface backup`, `restore`, `upgrade`, `export` and `import`, which open the store directly."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

import typer
from rich.prompt import Prompt

from ..errors import Code, KernelfaceError
from ..gallery.names import DEFAULT_GALLERY, PersonSelector
from ..gallery.zips import atomic_private_file
from ..process import is_loopback
from ..settings import Settings
from ..times import format_time
from .client import describe_store, missing_store
from .terminal import CommandError, counted, print_table, progress, say

if TYPE_CHECKING:
    from ..gallery.export import Manifest
    from ..store.backup import Contents, Expired
    from ..store.store import Store

_OutputArgument = Annotated[Path, typer.Argument(dir_okay=False, help="The zip to write.")]
_ExpiredOption = Annotated[
    Literal["keep", "erase"] | None,
    typer.Option(
        help="For people whose erase date has passed: keep them, with no erase date, or erase them.",
        show_default="list them and ask",
    ),
]


def backup(file: _OutputArgument) -> None:
    """Copy the whole store, keys included, without changing it. A server can keep running."""
    from ..store.backup import back_up
    from ..store.database import Database

    settings = _local_settings()
    with closing(Database(settings)) as database, _writing(file, settings) as output, progress("Backing up") as report:
        contents = back_up(database, output, report)
    say(f"Backed up {describe_store(settings)} to {file}: {_backup_summary(contents)}.")


def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A zip that `backup` wrote.")],
    replace: Annotated[bool, typer.Option("--replace", help="Replace what the store holds without asking.")] = False,
    expired: _ExpiredOption = None,
) -> None:
    """Restore the whole store from a backup, on either database."""
    from ..store import backup as backups
    from ..store.database import FORMAT_VERSION, Database

    settings = _local_settings(create=True)
    place, is_new = describe_store(settings), missing_store(settings)
    with file.open("rb") as source:
        copy = backups.BackupReader(source)  # first, so that a wrong file creates no store
        contents, database = copy.contents, Database(settings)
        try:
            if not (replace or is_new) and (names := backups.gallery_names(database)):
                say(f"There are galleries in {place}: {', '.join(names)}. Add --replace to skip this question.")
                typer.confirm(f"Replace them with the backup of {contents.created_at}?", abort=True)
            with progress("Restoring") as report:
                backups.restore(database, copy, partial(_keep_expired, expired), report)
        except KernelfaceError as error:
            if error.code is not Code.DATABASE_UNAVAILABLE or settings.database_url:
                raise
            raise CommandError(  # a damaged SQLite file cannot be overwritten safely
                f"The store in {place} is damaged or cannot be written, and nothing was changed. "
                "Stop its servers, move that folder aside, and restore again."
            ) from error
        finally:
            database.close()
    say(f"Restored the backup of {contents.created_at} to {place}: {_backup_summary(contents)}.")
    say("People who were erased since then are back, and so are keys that were revoked.")
    if not contents.rows("gallery_keys"):
        say("The backup has no keys. A store that needed one still does, and `kernelface keys create` makes one.")
    if contents.store_format < FORMAT_VERSION:
        say(f"The store has the backup's format {contents.store_format}. `kernelface serve` or `upgrade` migrates it.")


def upgrade() -> None:
    """Migrate the store to this release's format, as `serve` does when it starts. Back it up first."""
    from ..store.database import FORMAT_VERSION, Database, stored_format
    from ..store.rows import all_galleries, all_identities

    settings = _local_settings()
    with closing(Database(settings, upgrades=True)) as database:
        with database.copying() as connection:
            found = stored_format(connection)
        database.prepare()
        to_be_erased = []
        with database.read() as connection:
            for gallery in all_galleries(connection):
                for person in all_identities(connection, gallery.id):
                    if person.expires_at and not person.valid_until:
                        day = format_time(person.expires_at, gallery.time_zone, end_of_day=True)
                        to_be_erased.append([gallery.name, person.name, person.external_id or "", day])
    if 0 < found < FORMAT_VERSION:
        say(f"Migrated {describe_store(settings)} from format {found} to format {FORMAT_VERSION}.")
    else:
        say(f"Nothing to migrate: {describe_store(settings)} has format {FORMAT_VERSION}.")
    if to_be_erased:
        say("These people have an erase date and no end of membership:")
        print_table(["gallery", "name", "external id", "erased after"], sorted(to_be_erased))
        say("To end their memberships on those dates instead, run `kernelface people move-erase-dates --gallery NAME`.")


def export(
    file: _OutputArgument,
    gallery: Annotated[
        str | None, typer.Option(help="The gallery to export.", show_default="`default`, or the only one")
    ] = None,
    person: Annotated[str | None, typer.Option(help="Export only the person with this name or id.")] = None,
    external_id: Annotated[str | None, typer.Option(help="Export only the person with this external id.")] = None,
) -> None:
    """Write a gallery, or one person's data, as a zip. A server can keep running."""
    from ..server.galleries.transfer import export_gallery
    from ..store.store import Store

    settings = _local_settings()
    with closing(Store(settings)) as store, _writing(file, settings) as output, progress("Exporting") as report:
        gallery, selector = _gallery_to_export(store, gallery), None
        if person and store.reader.current(gallery).roster.has(person):
            selector = PersonSelector.of(None, external_id, person)
        elif person is not None or external_id is not None:
            selector = PersonSelector.of(person, external_id)
        manifest = export_gallery(store, gallery, output, selector, report)
    say(f'Exported {_export_summary(manifest)} from the gallery "{gallery}" of {describe_store(settings)} to {file}.')


def import_(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An export, or a saved Recogniser.")],
    gallery: Annotated[str | None, typer.Option(help="An empty gallery.", show_default="the exported name")] = None,
    expired: _ExpiredOption = None,
) -> None:
    """Import an exported gallery into the store, on either database."""
    from ..server.galleries.transfer import import_gallery
    from ..store.store import Store

    settings = _local_settings(create=True)
    with closing(Store(settings)) as store, file.open("rb") as archive, progress("Importing") as report:
        imported = import_gallery(store, gallery, archive, partial(_keep_expired, expired), report)
        own_kind = store.reader.current(imported.gallery).pipeline.main_kind.name
    say(f'Imported {_export_summary(imported)} into the gallery "{imported.gallery}" of {describe_store(settings)}.')
    if imported.descriptor_kind not in ("", own_kind):
        say("The export used other descriptors than this server does, so distances will differ.")


def _local_settings(*, create: bool = False) -> Settings:
    """Read the settings for a command that opens the store directly. Without `create`, the store must exist.

    If KERNELFACE_URL is set, refuse unless the local store could plausibly be that server's.
    """
    settings = Settings()
    if settings.url and not is_loopback(urlsplit(settings.url).hostname or ""):
        raise CommandError(
            "This command works on the store itself, not through KERNELFACE_URL. Unset that, and run it where the "
            "store is, or with KERNELFACE_DATABASE_URL."
        )
    may_create = create and (not settings.url or "store" in settings.model_fields_set)
    if not may_create and (message := missing_store(settings)):
        raise CommandError(message)
    return settings


@contextmanager
def _writing(path: Path, settings: Settings) -> Iterator[IO[bytes]]:
    """Write a private file atomically. SIGTERM and SIGHUP now unwind like Ctrl-C, so that no partial file remains."""
    from ..store.dialects import FILENAME

    if not path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {path.parent}")
    if path.resolve() == (settings.store / FILENAME).resolve():
        raise typer.BadParameter(f"{path} is the store itself")
    for stop in signal.Signals:
        if stop.name in ("SIGTERM", "SIGHUP") and signal.getsignal(stop) is signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    with atomic_private_file(path) as file:
        yield file


def _keep_expired(choice: str | None, people: Sequence["Expired"]) -> bool:
    """List the people whose erase date has passed, and return whether to keep them. Without a `choice`, ask."""
    say(f"The erase date of {counted(len(people), 'person')} in this file has passed:")
    print_table(["gallery", "name", "external id", "erase date"], people)
    say("They may have renewed since it was written.")
    if choice is None:
        say("To answer in advance, add --expired keep or --expired erase.")
        choice = Prompt.ask("Keep them, with no erase date, or erase them?", choices=["keep", "erase"])
    say("Keeping them. Give each a new erase date, or delete them." if choice == "keep" else "They will be erased.")
    return choice == "keep"


def _gallery_to_export(store: "Store", wanted: str | None) -> str:
    from ..server.galleries.settings import gallery_items

    galleries = gallery_items(store)
    names = [gallery.name for gallery in galleries]
    if not wanted:  # a key or a setting may have made an empty `default`
        names = [gallery.name for gallery in galleries if gallery.identity_count] or names
    name = wanted or (names[0] if len(names) == 1 else DEFAULT_GALLERY)
    if name not in names:
        problem = "There is no gallery" if wanted else "Nobody is in the gallery"
        advice = f"Give --gallery one of: {', '.join(names)}." if names else "The store is empty."
        raise CommandError(f'{problem} "{name}". {advice}')
    return name


def _backup_summary(contents: "Contents") -> str:
    nouns = {"galleries": "gallery", "identities": "person", "images": "image", "checkins": "check-in"}
    counts = [counted(contents.rows(table), noun) for table, noun in nouns.items()]
    return f"{', '.join(counts)} and {counted(contents.rows('gallery_keys'), 'key')}"


def _export_summary(manifest: "Manifest") -> str:
    people, images = counted(len(manifest.identities), "person"), counted(len(manifest.images), "image")
    return f"{people}, {images} and {counted(manifest.checkin_count, 'check-in')}"
