"""Back up a whole store as a zip of its tables, and restore it. Neither changes its format.

A table's file has one JSON list for each row. A binary value is given there by its length, and follows the line.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any, Literal
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import Connection, Table
from sqlalchemy.exc import DataError, IntegrityError

from ...errors import Code, KernelfaceError
from ...exports.zips import open_member, open_zip, read_member
from ...storage import audit, keys, whole
from ...storage.database import Database
from ...storage.rows import batches, now
from ...storage.versions import FORMAT_VERSION, migrate, stored_format
from ..times import has_passed
from .expired import Expired, KeepExpired
from .progress import Progress, Tally

CONTENTS = "backup.json"
_MAX_CONTENTS_BYTES = 2**20
_MAX_VALUE_BYTES = 2**30  # neither database holds a longer one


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
        tables = whole.copied_tables(version)
        contents = Contents(
            store_format=version,
            created_at=now(),
            tables={
                name: CopiedTable(columns=table.c.keys(), rows=whole.count(connection, table))
                for name, table in tables.items()
            },
            last_ids=whole.last_ids(connection, database.dialect, tables.values()),
        )
        archive.writestr(CONTENTS, contents.model_dump_json(indent=1))
        tally = Tally(progress, sum(map(contents.rows, tables)))
        for table in tables.values():
            binary = _binary_columns(table)
            archive.compression = ZIP_STORED if binary else ZIP_DEFLATED  # pictures and vectors do not shrink
            with archive.open(f"tables/{table.name}", "w", force_zip64=True) as member:
                for rows in whole.read(connection, table):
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
        self.tables = whole.copied_tables(version)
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
        return sorted(whole.gallery_names(connection, whole.tables_of(version)["galleries"]).values())


def restore(database: Database, backup: Backup, keep_expired: KeepExpired, progress: Progress) -> None:
    """Replace all that the store holds, in one transaction. A store that needed a key still does."""
    expired = backup.expired()
    kept = expired if expired and keep_expired(list(expired.values())) else {}
    tables, dialect, last_ids = backup.tables, database.dialect, Counter(backup.contents.last_ids)
    with database.rebuilding() as connection, dialect.in_bulk(connection):
        first_key = None
        with dialect.replacing_tables(connection):
            if replaced := stored_format(connection):
                old_tables = whole.tables_of(replaced).values()
                whole.lock(connection)
                # The greater of each: another system may have seen the numbers that were given since the backup.
                last_ids |= Counter(whole.last_ids(connection, dialect, old_tables))
                first_key = keys.first_issue(connection)
                whole.drop(connection, old_tables)
            migrate(connection, backup.contents.store_format)
        _fill(connection, backup, progress)
        whole.set_last_ids(connection, dialect, tables.values(), last_ids)
        if first_key and not keys.first_issue(connection):
            connection.execute(tables["audit"].insert(), first_key)
        people = tables["identities"]
        for ids in batches(list(kept)):
            connection.execute(people.update().where(people.c.id.in_(ids)).values(expires_at=None))
        for gallery_id, name in whole.gallery_names(connection, tables["galleries"]).items():
            whole.start_new_history(connection, tables["galleries"], gallery_id)
            own = [identity_id for identity_id, person in kept.items() if person.gallery == name]
            audit.record(connection, name, "restore", None, {"identity_ids": own})


def _fill(connection: Connection, backup: Backup, progress: Progress) -> None:
    tally = Tally(progress, sum(map(backup.contents.rows, backup.tables)))
    for name, table in backup.tables.items():
        rows, size = backup.rows(name), whole.batch_size(table)
        while batch := list(islice(rows, size)):
            try:
                connection.execute(table.insert(), batch)
            except (DataError, IntegrityError) as error:  # a file's checksum is known only at its end
                raise _invalid(f"its table {name} is damaged") from error
            tally.add(len(batch))


def _binary_columns(table: Table) -> list[int]:
    return [index for index, column in enumerate(table.c) if whole.is_binary(column)]


def _encoded(row: Sequence[Any], binary: Sequence[int]) -> list[bytes]:
    values, attached = list(row), []
    for index in binary:
        if (data := values[index]) is not None:
            values[index] = len(data)
            attached.append(data)
    return [f"{json.dumps(values)}\n".encode(), *attached]


def _invalid(reason: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_ARCHIVE, f"This is not a backup that can be restored: {reason}.")
