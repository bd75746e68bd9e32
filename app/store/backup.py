"""Back up a whole store as a zip of its tables, and restore it. Neither step changes the store's format.

The zip holds `backup.json` and one file for each table, with one line of JSON for each row. A binary value appears
in the line as its length, and its bytes follow the line.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import IO, Any, Literal, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import JSON, Column, Connection, LargeBinary, MetaData, Select, Table, create_engine, func, select
from sqlalchemy.exc import DataError, IntegrityError

from ..errors import Code, KernelfaceError
from ..gallery.zips import open_member, open_zip, read_member
from ..times import has_passed
from .database import FORMAT_VERSION, Database, migrate, stored_format
from .dialects import Dialect
from .tables import CREATE_KEY, audit, batches, insert_audit_event, new_id, now

_CONTENTS = "backup.json"
_MAX_CONTENTS_BYTES = 2**20  # a real one has a few kilobytes
_MAX_VALUE_BYTES = 2**30  # neither database holds a longer value
# Rows in memory at once. A binary value, such as a picture or a model, can take megabytes.
_BATCH_ROWS, _BINARY_BATCH_ROWS = 2_000, 10


class Expired(NamedTuple):
    """A person in a backup or an export whose erase date has passed."""

    gallery: str
    name: str
    external_id: str | None
    expires_at: str


# Called before anything is written. True keeps these people and clears their erase dates; False lets them be erased.
KeepExpired = Callable[[Sequence[Expired]], bool]
Progress = Callable[[int, int], None]  # called with the rows copied so far, and the total


class CopyProgress:
    """Counts copied rows, and reports the running total to a `Progress` callback."""

    def __init__(self, progress: Progress | None, total: int) -> None:
        self._progress, self._done, self._total = progress, 0, total

    def add(self, rows: int) -> None:
        self._done += rows
        if self._progress:
            self._progress(self._done, self._total)


class CopiedTable(BaseModel):
    columns: list[str]
    rows: int


class Contents(BaseModel):
    """The backup's table of contents."""

    format: Literal["kernelface-backup"] = "kernelface-backup"
    store_format: int = Field(ge=1)
    created_at: str
    tables: dict[str, CopiedTable]
    last_ids: dict[str, int]  # the highest id that each table had assigned

    def rows(self, table: str) -> int:
        return self.tables[table].rows if table in self.tables else 0


class BackupReader:
    """Reads a backup from an open file, and checks its table of contents at once."""

    def __init__(self, file: IO[bytes]) -> None:
        self._archive = archive = open_zip(file, _MAX_CONTENTS_BYTES)
        if _CONTENTS not in archive.namelist():
            raise _invalid(f"it lacks {_CONTENTS}. For an export of one gallery, use `kernelface import`")
        try:
            self.contents = Contents.model_validate_json(
                read_member(archive, archive.getinfo(_CONTENTS), _MAX_CONTENTS_BYTES)
            )
        except ValidationError as error:
            raise _invalid(f"{_CONTENTS} is damaged") from error
        if (version := self.contents.store_format) > FORMAT_VERSION:
            raise KernelfaceError(
                Code.STORE_TOO_NEW,
                f"The backup has format {version}, from a newer kernelface; this one reads up to {FORMAT_VERSION}. "
                "Nothing was changed. Upgrade kernelface.",
            )
        self.tables = copied_tables(version)
        listed = {name: table.columns for name, table in self.contents.tables.items()}
        if listed != {name: table.c.keys() for name, table in self.tables.items()}:
            raise _invalid(f"its tables are not those of format {version}")

    def rows(self, name: str) -> Iterator[dict[str, Any]]:
        table, count = self.tables[name], 0
        columns, binary = table.c.keys(), _binary_columns(table)
        try:
            with open_member(self._archive, self._archive.getinfo(f"tables/{name}")) as member:
                while line := member.readline(_MAX_VALUE_BYTES):
                    row = json.loads(line)
                    for index in binary:
                        if row[index] is not None:
                            row[index] = member.read(min(row[index], _MAX_VALUE_BYTES))
                    count += 1
                    yield dict(zip(columns, row, strict=True))
        except (KernelfaceError, LookupError, TypeError) as error:
            raise _invalid(f"its table {name} is damaged") from error
        if count != self.contents.rows(name):
            raise _invalid(f"its table {name} is incomplete")

    def expired(self) -> dict[str, Expired]:
        """Return the people whose erase date has passed, by identity id."""
        galleries = {gallery["id"]: gallery["name"] for gallery in self.rows("galleries")}
        return {
            row["id"]: Expired(galleries[row["gallery_id"]], row["name"], row["external_id"], row["expires_at"])
            for row in self.rows("identities")
            if has_passed(row.get("expires_at"))  # format 1 has no erase dates
        }


def back_up(database: Database, file: IO[bytes], progress: Progress) -> Contents:
    """Write one consistent state of the store to `file`."""
    with database.copying() as connection, ZipFile(file, "w", compresslevel=1) as archive:
        if not (version := stored_format(connection)):
            raise KernelfaceError(Code.GALLERY_NOT_FOUND, "This database holds no store, so nothing was backed up.")
        tables = copied_tables(version)
        contents = Contents(
            store_format=version,
            created_at=now(),
            tables={name: _describe_table(connection, table) for name, table in tables.items()},
            last_ids=_last_ids(connection, database.dialect, tables.values()),
        )
        archive.writestr(_CONTENTS, contents.model_dump_json(indent=1))
        copied = CopyProgress(progress, sum(map(contents.rows, tables)))
        for name, table in tables.items():
            binary, query = _binary_columns(table), _copied_rows(table).execution_options(yield_per=_batch_size(table))
            archive.compression = ZIP_STORED if binary else ZIP_DEFLATED  # pictures and vectors do not compress
            with archive.open(f"tables/{name}", "w", force_zip64=True) as member, connection.execute(query) as result:
                for rows in result.partitions():
                    member.write(b"".join(part for row in rows for part in _encode_row(row, binary)))
                    copied.add(len(rows))
    return contents


def gallery_names(database: Database) -> list[str]:
    """Return the names of the galleries that a restore would replace."""
    with database.copying() as connection:
        if not (version := stored_format(connection)):
            return []
        return sorted(connection.scalars(select(_tables_of(version)["galleries"].c.name)))


def restore(database: Database, backup: BackupReader, keep_expired: KeepExpired, progress: Progress) -> None:
    """Replace everything in the store, in one transaction. A store that required an API key still does."""
    expired = backup.expired()
    kept = expired if expired and keep_expired(list(expired.values())) else {}
    tables, dialect, last_ids = backup.tables, database.dialect, Counter(backup.contents.last_ids)
    with database.rebuilding() as connection, dialect.in_bulk(connection):
        first_key = None
        with dialect.replacing_tables(connection):
            if old_version := stored_format(connection):
                old_tables = _tables_of(old_version).values()
                if connection.dialect.name == "postgresql":  # on SQLite, the write lock already excludes others
                    connection.exec_driver_sql("LOCK TABLE alembic_version")  # every transaction reads it first
                # Keep the higher of each last id, since clients may have seen the ids assigned after the backup.
                last_ids |= Counter(_last_ids(connection, dialect, old_tables))
                first_key = _first_key_event(connection)
                for table in [*reversed(old_tables), Table("alembic_version", MetaData())]:
                    table.drop(connection)
            migrate(connection, backup.contents.store_format)

        _insert_rows(connection, backup, progress)
        for name, table in tables.items():
            if (key := table.autoincrement_column) is not None and last_ids[name]:
                dialect.set_last_id(connection, name, key.name, last_ids[name])
        if first_key and not _first_key_event(connection):
            connection.execute(tables["audit"].insert(), first_key)
        if (keys := tables.get("gallery_keys")) is not None:
            # An invitation may have been used or replaced since the backup, and its link must not work again.
            connection.execute(keys.delete().where(keys.c.role == "invitation"))

        people, galleries = tables["identities"], tables["galleries"]
        for ids in batches(list(kept)):
            connection.execute(people.update().where(people.c.id.in_(ids)).values(expires_at=None))
        for gallery_id, name in connection.execute(select(galleries.c.id, galleries.c.name)).all():
            # New random values invalidate the workers' snapshots and the clients' check-in cursors.
            tokens = {column: new_id() for column in ("token", "epoch", "checkin_history") if column in galleries.c}
            connection.execute(galleries.update().where(galleries.c.id == gallery_id).values(tokens))
            kept_ids = [identity_id for identity_id, person in kept.items() if person.gallery == name]
            insert_audit_event(connection, name, "restore", identity_ids=kept_ids)


def copied_tables(version: int) -> dict[str, Table]:
    """Return the tables that a backup holds: all but the change log, which a restore makes obsolete."""
    return {name: table for name, table in _tables_of(version).items() if name != "changes"}


@cache
def _tables_of(version: int) -> dict[str, Table]:
    """Return a format's tables in dependency order, with column types that suit both databases.

    They are reflected from a scratch database, because the real one may also hold another program's tables.
    """
    reflected, portable = MetaData(), MetaData()
    engine = create_engine("sqlite://")
    with engine.begin() as connection:
        migrate(connection, version)
        reflected.reflect(connection)
    engine.dispose()
    return {
        table.name: Table(table.name, portable, *(_portable(column) for column in table.c if column.name != "padding"))
        for table in reflected.sorted_tables
        if table.name != "alembic_version"
    }


def _portable(column: Column[Any]) -> Column[Any]:
    kind = JSON(none_as_null=True) if isinstance(column.type, JSON) else column.type.as_generic()
    return Column(column.name, kind, primary_key=column.primary_key)


def _copied_rows(table: Table) -> Select[Any]:
    """Select all rows but the invitations, which a restore would delete, and which must not be counted as keys."""
    return select(table).where(table.c.role != "invitation") if table.name == "gallery_keys" else select(table)


def _describe_table(connection: Connection, table: Table) -> CopiedTable:
    rows = connection.execute(select(func.count()).select_from(_copied_rows(table).subquery())).scalar_one()
    return CopiedTable(columns=table.c.keys(), rows=rows)


def _last_ids(connection: Connection, dialect: Dialect, tables: Iterable[Table]) -> dict[str, int]:
    return {
        table.name: max(dialect.last_id(connection, table.name, key.name), connection.scalar(func.max(key)) or 0)
        for table in tables
        if (key := table.autoincrement_column) is not None
    }


def _first_key_event(connection: Connection) -> dict[str, Any] | None:
    """Return the audit event of the store's first key, without its id. This event makes the store require keys."""
    row = connection.execute(select(audit).where(audit.c.action == CREATE_KEY).order_by(audit.c.id).limit(1)).first()
    return {name: value for name, value in row._asdict().items() if name != "id"} if row else None


def _insert_rows(connection: Connection, backup: BackupReader, progress: Progress) -> None:
    copied = CopyProgress(progress, sum(map(backup.contents.rows, backup.tables)))
    for name, table in backup.tables.items():
        rows, size = backup.rows(name), _batch_size(table)
        while batch := list(islice(rows, size)):
            try:
                connection.execute(table.insert(), batch)
            except (DataError, IntegrityError) as error:  # the zip's checksum is verified only after the last row
                raise _invalid(f"its table {name} is damaged") from error
            copied.add(len(batch))


def _binary_columns(table: Table) -> list[int]:
    return [index for index, column in enumerate(table.c) if isinstance(column.type, LargeBinary)]


def _batch_size(table: Table) -> int:
    return _BINARY_BATCH_ROWS if _binary_columns(table) else _BATCH_ROWS


def _encode_row(row: Sequence[Any], binary: Sequence[int]) -> list[bytes]:
    values, attached = list(row), []
    for index in binary:
        if (data := values[index]) is not None:
            values[index] = len(data)
            attached.append(data)
    return [f"{json.dumps(values)}\n".encode(), *attached]


def _invalid(reason: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_ARCHIVE, f"This is not a backup that can be restored: {reason}.")
