"""`kernelface backup`, `restore` and `upgrade`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import Code, KernelfaceError
from ..service.times import format_time
from ..settings import Settings
from .client import describe_store, missing_store
from .local import ExpiredOption, ask, counted, keep_expired, local_settings, showing_progress, writing
from .terminal import print_table, say

if TYPE_CHECKING:
    from ..service.archives.backups import Contents
    from ..storage.database import Database


_YES = ("y", "yes")


def backup(file: Annotated[Path, typer.Argument(dir_okay=False, help="The zip to write.")]) -> None:
    """Copy the whole store, keys included, without changing it. A server can keep running."""
    from ..service.archives.backups import back_up
    from ..storage.database import Database

    settings = local_settings(existing=True)
    with (
        closing(Database(settings)) as database,
        writing(file, settings) as output,
        showing_progress("Backing up") as report,
    ):
        contents = back_up(database, output, report)
    say(f"Backed up {describe_store(settings)} to {file}: {_summary(contents)}.")


def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A zip that `backup` wrote.")],
    replace: Annotated[bool, typer.Option("--replace", help="Replace what the store holds without asking.")] = False,
    expired: ExpiredOption = None,
) -> None:
    """Make the store what it was at a backup, on either database."""
    from ..service.archives import backups
    from ..storage.versions import FORMAT_VERSION

    settings = local_settings(existing=False)
    place = describe_store(settings)
    with file.open("rb") as source, backups.open_backup(source) as copy:
        contents, is_new = copy.contents, missing_store(settings)
        with _database_to_restore(settings) as database, showing_progress("Restoring") as report:
            if not (replace or is_new) and (names := backups.gallery_names(database)):
                say(f"There are galleries in {place}: {', '.join(names)}.")
                if ask(f"Replace them with the backup of {contents.created_at}? [y/N]", "--replace") not in _YES:
                    raise KernelfaceError(Code.GALLERY_EXISTS, "Nothing was changed.")
            backups.restore(database, copy, partial(keep_expired, expired), report)
    say(f"Restored the backup of {contents.created_at} to {place}: {_summary(contents)}.")
    say("People who were erased since then are back, and so are keys that were revoked.")
    if not contents.rows("gallery_keys"):
        say("The backup has no keys. A store that needed one still does, and `kernelface keys create` makes one.")
    if contents.store_format < FORMAT_VERSION:
        say(f"The store has format {contents.store_format}, as it had. `kernelface serve` or `upgrade` migrates it.")


def upgrade() -> None:
    """Migrate the store to this release's format, as `serve` does when it starts. Back it up first."""
    from ..storage.database import Database
    from ..storage.versions import FORMAT_VERSION, stored_format

    settings = local_settings(existing=True)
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
    from ..storage import galleries, identities

    rows: list[list[object]] = []
    with database.read() as connection:
        for gallery in galleries.every(connection):
            for person in identities.every(connection, gallery.id):
                if person.expires_at and not person.valid_until:
                    day = format_time(person.expires_at, gallery.time_zone, end_of_day=True)
                    rows.append([gallery.name, person.name, person.external_id or "", day])
    return sorted(rows)


@contextmanager
def _database_to_restore(settings: Settings) -> Iterator["Database"]:
    """Damage is the likeliest reason to restore, and a damaged SQLite file cannot be written over safely."""
    from ..storage.database import Database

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


def _summary(contents: "Contents") -> str:
    rows = contents.rows
    return (
        f"{counted(rows('galleries'), 'gallery', 'galleries')}, {counted(rows('identities'), 'person', 'people')}, "
        f"{counted(rows('images'), 'image')}, {counted(rows('checkins'), 'check-in')} and "
        f"{counted(rows('gallery_keys'), 'key')}"
    )
