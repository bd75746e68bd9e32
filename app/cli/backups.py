"""`kernelface backup`, `restore`, `upgrade`, `export` and `import`, which open the store directly."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from ..errors import Code, KernelfaceError
from ..process import is_loopback
from ..settings import Settings
from ..times import format_time
from .client import describe_store, missing_store
from .terminal import counted, print_table, progress_bar, say

if TYPE_CHECKING:
    from ..store.backup import Contents, Expired
    from ..store.database import Database
    from ..store.store import Store

_YES = ("y", "yes")


class _ExpiredPolicy(StrEnum):
    KEEP = "keep"
    ERASE = "erase"


_ExpiredOption = Annotated[
    _ExpiredPolicy | None,
    typer.Option(
        "--expired",
        help="For people whose erase date has passed: keep them, with no erase date, or erase them.",
        show_default="name them and ask",
    ),
]


def _local_settings(*, existing: bool) -> Settings:
    """Read the settings for a command that opens the store directly. With `existing`, the store must exist.

    If KERNELFACE_URL is set, refuse unless the local store could plausibly be that server's.
    """
    settings = Settings()
    absence = missing_store(settings)
    if settings.url and not is_loopback(urlsplit(settings.url).hostname or ""):
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            "This command works on the store itself, not through KERNELFACE_URL. Unset that, and run it where the "
            "store is, or with KERNELFACE_DATABASE_URL.",
        )
    if absence and (existing or (settings.url and "store" not in settings.model_fields_set)):
        raise KernelfaceError(Code.GALLERY_NOT_FOUND, absence)
    return settings


@contextmanager
def _output_file(path: Path, settings: Settings) -> Iterator[IO[bytes]]:
    """Write a private file atomically. SIGTERM and SIGHUP unwind like Ctrl-C, so that no partial file remains."""
    from ..gallery.zips import atomic_private_file
    from ..store.dialects import FILENAME

    if not path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {path.parent}")
    if path.resolve() == (settings.store / FILENAME).resolve():
        raise typer.BadParameter(f"{path} is the store itself")
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    stops = [stop for stop in stops if signal.getsignal(stop) is signal.SIG_DFL]  # nohup ignores SIGHUP
    for stop in stops:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        with atomic_private_file(path) as file:
            yield file
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)


@contextmanager
def _progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a progress callback. The bar appears on the first call, so that it does not overwrite a question."""
    bar = progress_bar()
    task = bar.add_task(title, total=None)

    def report(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()


def _keep_expired(policy: _ExpiredPolicy | None, people: Sequence["Expired"]) -> bool:
    """List the people whose erase date has passed, and return whether to keep them. Without a `policy`, ask."""
    say(f"The erase date of {counted(len(people), 'person', 'people')} in this file has passed:")
    print_table(["gallery", "name", "external id", "erase date"], [[v or "" for v in person] for person in people])
    say("They may have renewed since it was written.")
    while policy is None:
        answer = ask("Keep them, with no erase date, or erase them? [keep/erase]", "--expired keep or --expired erase")
        policy = next((option for option in _ExpiredPolicy if option == answer), None)
    say(
        "Keeping them. Give each a new erase date, or delete them."
        if policy is _ExpiredPolicy.KEEP
        else "They will be erased."
    )
    return policy is _ExpiredPolicy.KEEP


def ask(question: str, options: str) -> str:
    try:
        return input(f"{question} ").strip().lower()
    except EOFError:
        print()
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"Nothing was changed. To answer in advance, add {options}."
        ) from None


def backup(file: Annotated[Path, typer.Argument(dir_okay=False, help="The zip to write.")]) -> None:
    """Copy the whole store, keys included, without changing it. A server can keep running."""
    from ..store.backup import back_up
    from ..store.database import Database

    settings = _local_settings(existing=True)
    with (
        closing(Database(settings)) as database,
        _output_file(file, settings) as output,
        _progress("Backing up") as report,
    ):
        contents = back_up(database, output, report)
    say(f"Backed up {describe_store(settings)} to {file}: {_backup_summary(contents)}.")


def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A zip that `backup` wrote.")],
    replace: Annotated[bool, typer.Option("--replace", help="Replace what the store holds without asking.")] = False,
    expired: _ExpiredOption = None,
) -> None:
    """Restore the whole store from a backup, on either database."""
    from ..store import backup as backups
    from ..store.database import FORMAT_VERSION

    settings = _local_settings(existing=False)
    place = describe_store(settings)
    with file.open("rb") as source, backups.open_backup(source) as copy:
        contents, is_new = copy.contents, missing_store(settings)
        with _database_to_restore(settings) as database, _progress("Restoring") as report:
            if not (replace or is_new) and (names := backups.gallery_names(database)):
                say(f"There are galleries in {place}: {', '.join(names)}.")
                if ask(f"Replace them with the backup of {contents.created_at}? [y/N]", "--replace") not in _YES:
                    raise KernelfaceError(Code.GALLERY_EXISTS, "Nothing was changed.")
            backups.restore(database, copy, partial(_keep_expired, expired), report)
    say(f"Restored the backup of {contents.created_at} to {place}: {_backup_summary(contents)}.")
    say("People who were erased since then are back, and so are keys that were revoked.")
    if not contents.rows("gallery_keys"):
        say("The backup has no keys. A store that needed one still does, and `kernelface keys create` makes one.")
    if contents.store_format < FORMAT_VERSION:
        say(f"The store has format {contents.store_format}, as it had. `kernelface serve` or `upgrade` migrates it.")


def upgrade() -> None:
    """Migrate the store to this release's format, as `serve` does when it starts. Back it up first."""
    from ..store.database import FORMAT_VERSION, Database, stored_format

    settings = _local_settings(existing=True)
    with closing(Database(settings, upgrades=True)) as database:
        with database.copying() as connection:
            found = stored_format(connection)
        database.prepare()
        to_be_erased = _people_with_only_an_erase_date(database)
    if 0 < found < FORMAT_VERSION:
        say(f"Migrated {describe_store(settings)} from format {found} to format {FORMAT_VERSION}.")
    else:
        say(f"Nothing to migrate: {describe_store(settings)} has format {FORMAT_VERSION}.")
    if to_be_erased:
        say("These people have an erase date and no end of membership:")
        print_table(["gallery", "name", "external id", "erased after"], to_be_erased)
        say("To end their memberships on those dates instead, run `kernelface people move-erase-dates --gallery NAME`.")


def _people_with_only_an_erase_date(database: "Database") -> list[list[object]]:
    from ..store.rows import all_galleries, all_identities

    rows: list[list[object]] = []
    with database.read() as connection:
        for gallery in all_galleries(connection):
            for person in all_identities(connection, gallery.id):
                if person.expires_at and not person.valid_until:
                    day = format_time(person.expires_at, gallery.time_zone, end_of_day=True)
                    rows.append([gallery.name, person.name, person.external_id or "", day])
    return sorted(rows)


@contextmanager
def _database_to_restore(settings: Settings) -> Iterator["Database"]:
    """Open the database, and explain a damaged SQLite file, which cannot be overwritten safely."""
    from ..store.database import Database

    with closing(Database(settings)) as database:
        try:
            yield database
        except KernelfaceError as error:
            if error.code is not Code.DATABASE_UNAVAILABLE or settings.database_url:
                raise
            raise KernelfaceError(
                error.code,
                f"The store in {describe_store(settings)} is damaged or cannot be written, and nothing was changed. "
                "Stop its servers, move that folder aside, and restore again.",
            ) from error


def _backup_summary(contents: "Contents") -> str:
    rows = contents.rows
    return (
        f"{counted(rows('galleries'), 'gallery', 'galleries')}, {counted(rows('identities'), 'person', 'people')}, "
        f"{counted(rows('images'), 'image')}, {counted(rows('checkins'), 'check-in')} and "
        f"{counted(rows('gallery_keys'), 'key')}"
    )


def export(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The zip to write.")],
    gallery: Annotated[
        str | None, typer.Option(help="The gallery to export.", show_default="`default`, or the only one")
    ] = None,
    person: Annotated[str | None, typer.Option(help="Export only the person with this name or id.")] = None,
    external_id: Annotated[str | None, typer.Option(help="Export only the person with this external id.")] = None,
) -> None:
    """Write a gallery, or one person's data, as a zip. A server can keep running."""
    from ..gallery.names import PersonSelector
    from ..server.galleries.transfer import export_gallery
    from ..store.store import Store

    settings = _local_settings(existing=True)
    with (
        closing(Store(settings)) as store,
        _output_file(file, settings) as output,
        _progress("Exporting") as report,
    ):
        gallery, who = _existing_gallery(store, gallery), None
        if person and store.reader.current(gallery).roster.has(person):
            who = PersonSelector.of(None, external_id, person)
        elif person is not None or external_id is not None:
            who = PersonSelector.of(person, external_id)
        manifest = export_gallery(store, gallery, output, who, report)
    summary = _export_summary(len(manifest.identities), len(manifest.images), manifest.checkin_count)
    say(f'Exported {summary} from the gallery "{gallery}" of {describe_store(settings)} to {file}.')


def import_(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="A zip that `export` or `Recogniser.save` wrote.")
    ],
    gallery: Annotated[str | None, typer.Option(help="An empty gallery.", show_default="the one exported")] = None,
    expired: _ExpiredOption = None,
) -> None:
    """Bring an exported gallery into the store, on either database."""
    from ..server.galleries.transfer import import_gallery
    from ..store.store import Store

    settings = _local_settings(existing=False)
    with closing(Store(settings)) as store, file.open("rb") as archive, _progress("Importing") as report:
        imported = import_gallery(store, gallery, archive, partial(_keep_expired, expired), report)
    summary = _export_summary(imported.people, imported.images, imported.checkins)
    say(f'Imported {summary} into the gallery "{imported.gallery}" of {describe_store(settings)}.')
    if imported.described_otherwise:
        say("It was exported under other descriptors, and was described again with these, so distances will differ.")


def _existing_gallery(store: "Store", wanted: str | None) -> str:
    from ..gallery.names import DEFAULT_GALLERY
    from ..server.galleries.service import list_galleries

    galleries = list_galleries(store)
    names = [gallery.name for gallery in galleries]
    if not wanted:  # a key or a setting may have made an empty `default`
        names = [gallery.name for gallery in galleries if gallery.identity_count] or names
    name = wanted or (names[0] if len(names) == 1 else DEFAULT_GALLERY)
    if name not in names:
        lack = "There is no gallery" if wanted else "Nobody is in the gallery"
        advice = f"Give --gallery one of: {', '.join(names)}." if names else "The store is empty."
        raise KernelfaceError(Code.GALLERY_NOT_FOUND, f'{lack} "{name}". {advice}')
    return name


def _export_summary(people: int, images: int, checkins: int) -> str:
    return f"{counted(people, 'person', 'people')}, {counted(images, 'image')} and {counted(checkins, 'check-in')}"
