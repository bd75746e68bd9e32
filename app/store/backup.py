"""Back up a whole store as a zip of its tables, and restore it in the same format."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import IO, Any, Literal, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import JSON, Column, Connection, LargeBinary, MetaData, Table, create_engine, func, select
from sqlalchemy.exc import DataError, IntegrityError

from ..errors import Code, KernelfaceError
from ..gallery.zips import open_member, open_zip, read_member
from ..times import has_passed
from .database import FORMAT_VERSION, Database, migrate, stored_format
from .dialects import Dialect
from .galleries import first_issue, insert_audit_event
from .tables import batches, new_id, now

_ROWS_AT_A_TIME, _PICTURES_AT_A_TIME = 2_000, 10

Progress = Callable[[int, int], None]  # rows done, and in all

CONTENTS = "backup.json"
_MAX_CONTENTS_BYTES = 2**20
_MAX_VALUE_BYTES = 2**30  # neither database holds a longer one


@cache
def tables_of(version: int) -> dict[str, Table]:
    """Each after those that it refers to. A database may be shared, so its own list of tables will not do."""
    made, wanted = MetaData(), MetaData()
    engine = create_engine("sqlite://")
    with engine.begin() as connection:
        migrate(connection, version)
        made.reflect(connection)
    engine.dispose()
    return {
        table.name: Table(table.name, wanted, *(_portable(column) for column in table.c if column.name != "padding"))
        for table in made.sorted_tables
        if table.name != "alembic_version"
    }


def copied_tables(version: int) -> dict[str, Table]:
    """Less the notes by which workers catch up, which triggers write and which a restore outdates."""
    return {name: table for name, table in tables_of(version).items() if name != "changes"}


def is_binary(column: Column[Any]) -> bool:
    return isinstance(column.type, LargeBinary)


def batch_size(table: Table) -> int:
    return _PICTURES_AT_A_TIME if any(map(is_binary, table.c)) else _ROWS_AT_A_TIME


def count_rows(connection: Connection, table: Table) -> int:
    return connection.execute(select(func.count()).select_from(table)).scalar_one()


def read_rows(connection: Connection, table: Table) -> Iterator[Sequence[Sequence[Any]]]:
    """In batches."""
    with connection.execute(select(table).execution_options(yield_per=batch_size(table))) as result:
        yield from result.partitions()


def read_last_ids(connection: Connection, dialect: Dialect, tables: Iterable[Table]) -> dict[str, int]:
    """For each table that numbers its rows, the highest number that it has given."""
    return {
        table.name: max(dialect.last_id(connection, table.name, key.name), connection.scalar(func.max(key)) or 0)
        for table in tables
        if (key := table.autoincrement_column) is not None
    }


def set_last_ids(connection: Connection, dialect: Dialect, tables: Iterable[Table], last: dict[str, int]) -> None:
    for table in tables:
        if (key := table.autoincrement_column) is not None and last.get(table.name):
            dialect.set_last_id(connection, table.name, key.name, last[table.name])


def lock_tables(connection: Connection) -> None:
    """Wait for every other transaction, and keep new ones out. Each begins by reading this table."""
    if connection.dialect.name == "postgresql":  # SQLite's one write lock is held already
        connection.exec_driver_sql("LOCK TABLE alembic_version")


def drop_tables(connection: Connection, tables: Iterable[Table]) -> None:
    for table in [*reversed(list(tables)), Table("alembic_version", MetaData())]:
        table.drop(connection)


def stored_gallery_names(connection: Connection, galleries: Table) -> dict[str, str]:
    """By id."""
    return dict(connection.execute(select(galleries.c.id, galleries.c.name)).all())


def start_new_history(connection: Connection, galleries: Table, gallery_id: str) -> None:
    """So that neither a worker's memory nor a cursor into the check-ins is taken to describe this gallery."""
    marks = {name: new_id() for name in ("token", "epoch", "checkin_history") if name in galleries.c}
    connection.execute(galleries.update().where(galleries.c.id == gallery_id).values(marks))


def _portable(column: Column[Any]) -> Column[Any]:
    kind = JSON(none_as_null=True) if isinstance(column.type, JSON) else column.type.as_generic()
    return Column(column.name, kind, primary_key=column.primary_key)


class Expired(NamedTuple):
    gallery: str
    name: str
    external_id: str | None
    expires_at: str


# Asked before anything is written. True keeps them, with no erase date, and False lets them be erased.
KeepExpired = Callable[[Sequence[Expired]], bool]


class CopyProgress:
    def __init__(self, progress: Progress | None, total: int) -> None:
        self._progress, self._done, self._total = progress, 0, total

    def add(self, rows: int) -> None:
        self._done += rows
        if self._progress:
            self._progress(self._done, self._total)


# Back up a whole store as a zip of its tables, and restore it. Neither changes its format.
#
# A table's file has one JSON list for each row. A binary value is given there by its length, and follows the line.


class CopiedTable(BaseModel):
    columns: list[str]
    rows: int


class Contents(BaseModel):
    format: Literal["kernelface-backup"] = "kernelface-backup"
    store_format: int = Field(ge=1)
    created_at: str
    tables: dict[str, CopiedTable]
    last_ids: dict[str, int]

    def rows(self, table: str) -> int:
        return self.tables[table].rows if table in self.tables else 0


def back_up(database: Database, file: IO[bytes], progress: Progress) -> Contents:
    with database.copying() as connection, ZipFile(file, "w", compresslevel=1) as archive:
        if not (version := stored_format(connection)):
            raise KernelfaceError(Code.GALLERY_NOT_FOUND, "This database holds no store, so nothing was backed up.")
        tables = copied_tables(version)
        contents = Contents(
            store_format=version,
            created_at=now(),
            tables={
                name: CopiedTable(columns=table.c.keys(), rows=count_rows(connection, table))
                for name, table in tables.items()
            },
            last_ids=read_last_ids(connection, database.dialect, tables.values()),
        )
        archive.writestr(CONTENTS, contents.model_dump_json(indent=1))
        tally = CopyProgress(progress, sum(map(contents.rows, tables)))
        for table in tables.values():
            binary = _binary_columns(table)
            archive.compression = ZIP_STORED if binary else ZIP_DEFLATED  # pictures and vectors do not shrink
            with archive.open(f"tables/{table.name}", "w", force_zip64=True) as member:
                for rows in read_rows(connection, table):
                    member.write(b"".join(part for row in rows for part in _encoded(row, binary)))
                    tally.add(len(rows))
    return contents


class Backup:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        if CONTENTS not in archive.namelist():
            raise _invalid(f"it lacks {CONTENTS}. For an export of one gallery, use `kernelface import`")
        try:
            self.contents = Contents.model_validate_json(
                read_member(archive, archive.getinfo(CONTENTS), _MAX_CONTENTS_BYTES)
            )
        except ValidationError as error:
            raise _invalid(f"{CONTENTS} is damaged") from error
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
        table, found = self.tables[name], 0
        columns, binary = table.c.keys(), _binary_columns(table)
        try:
            with open_member(self._archive, self._archive.getinfo(f"tables/{name}")) as member:
                while line := member.readline(_MAX_VALUE_BYTES):
                    row = json.loads(line)
                    for index in binary:
                        if row[index] is not None:
                            row[index] = member.read(min(row[index], _MAX_VALUE_BYTES))
                    found += 1
                    yield dict(zip(columns, row, strict=True))
        except (KernelfaceError, LookupError, TypeError) as error:
            raise _invalid(f"its table {name} is damaged") from error
        if found != self.contents.rows(name):
            raise _invalid(f"its table {name} is not whole")

    def expired(self) -> dict[str, Expired]:
        """By id."""
        galleries = {gallery["id"]: gallery["name"] for gallery in self.rows("galleries")}
        return {
            row["id"]: Expired(galleries[row["gallery_id"]], row["name"], row["external_id"], row["expires_at"])
            for row in self.rows("identities")
            if has_passed(row.get("expires_at"))  # format 1 has no erase dates
        }


@contextmanager
def open_backup(file: IO[bytes]) -> Iterator[Backup]:
    with open_zip(file, _MAX_CONTENTS_BYTES) as archive:
        yield Backup(archive)


def gallery_names(database: Database) -> list[str]:
    """Those that a restore would replace."""
    with database.copying() as connection:
        if not (version := stored_format(connection)):
            return []
        return sorted(stored_gallery_names(connection, tables_of(version)["galleries"]).values())


def restore(database: Database, backup: Backup, keep_expired: KeepExpired, progress: Progress) -> None:
    """Replace all that the store holds, in one transaction. A store that needed a key still does."""
    expired = backup.expired()
    kept = expired if expired and keep_expired(list(expired.values())) else {}
    tables, dialect, last_ids = backup.tables, database.dialect, Counter(backup.contents.last_ids)
    with database.rebuilding() as connection, dialect.in_bulk(connection):
        first_key = None
        with dialect.replacing_tables(connection):
            if replaced := stored_format(connection):
                old_tables = tables_of(replaced).values()
                lock_tables(connection)
                # The greater of each: another system may have seen the numbers that were given since the backup.
                last_ids |= Counter(read_last_ids(connection, dialect, old_tables))
                first_key = first_issue(connection)
                drop_tables(connection, old_tables)
            migrate(connection, backup.contents.store_format)
        _fill(connection, backup, progress)
        set_last_ids(connection, dialect, tables.values(), last_ids)
        if first_key and not first_issue(connection):
            connection.execute(tables["audit"].insert(), first_key)
        people = tables["identities"]
        for ids in batches(list(kept)):
            connection.execute(people.update().where(people.c.id.in_(ids)).values(expires_at=None))
        for gallery_id, name in stored_gallery_names(connection, tables["galleries"]).items():
            start_new_history(connection, tables["galleries"], gallery_id)
            own = [identity_id for identity_id, person in kept.items() if person.gallery == name]
            insert_audit_event(connection, name, "restore", None, {"identity_ids": own})


def _fill(connection: Connection, backup: Backup, progress: Progress) -> None:
    tally = CopyProgress(progress, sum(map(backup.contents.rows, backup.tables)))
    for name, table in backup.tables.items():
        rows, size = backup.rows(name), batch_size(table)
        while batch := list(islice(rows, size)):
            try:
                connection.execute(table.insert(), batch)
            except (DataError, IntegrityError) as error:  # a file's checksum is known only at its end
                raise _invalid(f"its table {name} is damaged") from error
            tally.add(len(batch))


def _binary_columns(table: Table) -> list[int]:
    return [index for index, column in enumerate(table.c) if is_binary(column)]


def _encoded(row: Sequence[Any], binary: Sequence[int]) -> list[bytes]:
    values, attached = list(row), []
    for index in binary:
        if (data := values[index]) is not None:
            values[index] = len(data)
            attached.append(data)
    return [f"{json.dumps(values)}\n".encode(), *attached]


def _invalid(reason: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_ARCHIVE, f"This is not a backup that can be restored: {reason}.")
