"""SQLite: one file in the store's folder, readable by its owner alone."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event, inspect

from ..errors import Code, KernelfaceError
from .keys import EVER_ISSUED

FILENAME = "kernelface.db"
_TURN_FILENAME = "writer.lock"  # always empty: SQLite is only asked to lock it
_OWN_FILES = {FILENAME, f"{FILENAME}-journal", _TURN_FILENAME, "weights", ".gitkeep"}

# Pages of changes that a write holds in memory. Spilling them to the file locks readers out until the commit.
_HELD_PAGES = 180_000  # 700 MB
_HELD_PAGES_IN_BULK = 10_000

# The rollback journal stays: unlike a write-ahead log, it keeps no deleted bytes after a commit.
_PRAGMAS = f"""
PRAGMA page_size = 4096;  -- the padding in the migrations relies on this
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = ON;
PRAGMA synchronous = EXTRA;  -- FULL does not sync the journal's removal, which is the commit
PRAGMA temp_store = MEMORY;
PRAGMA cache_spill = {_HELD_PAGES};
"""


class Sqlite:
    token_query = "SELECT token FROM galleries WHERE name = ?"
    held_tokens: Mapping[str, str] | None = None
    held_has_issued_keys: bool | None = None

    def __init__(self, folder: Path, lock_timeout: float) -> None:
        path = _private_file(folder, FILENAME)
        self._turn_path, self._lock_timeout = _private_file(folder, _TURN_FILENAME), lock_timeout
        self.engine = create_engine(
            URL.create("sqlite", database=str(path)),
            # The driver's own transactions start too late to hold a lock or a snapshot, so we issue BEGIN.
            connect_args={"isolation_level": None, "timeout": lock_timeout},
            max_overflow=-1,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", lambda connection, _: connection.executescript(_PRAGMAS))

    @contextmanager
    def turn_to_write(self) -> Iterator[None]:
        """A commit locks readers out for as long as the disk takes, so this process's readers go around it.

        The turn outlasts the commit, and no write is answered while it is held. Until then, the tokens at its
        start are as new as any reader needs.
        """
        with closing(sqlite3.connect(self._turn_path, timeout=self._lock_timeout, isolation_level=None)) as turn:
            turn.executescript("PRAGMA journal_mode = OFF; BEGIN IMMEDIATE")
            with self.engine.connect() as connection:
                self.held_tokens = dict(connection.exec_driver_sql("SELECT name, token FROM galleries").all())
                self.held_has_issued_keys = bool(connection.exec_driver_sql(EVER_ISSUED).scalar())
            try:
                yield
            finally:
                self.held_tokens = self.held_has_issued_keys = None

    def migrating(self, connection: Connection) -> AbstractContextManager[None]:
        return nullcontext()

    def replacing_tables(self, connection: Connection) -> AbstractContextManager[None]:
        return nullcontext()

    def begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def begin_long_read(self, connection: Connection) -> None:
        """It makes writers wait. One that had begun would wait at its commit, and keep new readers out."""
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def begin_write(self, connection: Connection, lock: str) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    @contextmanager
    def in_bulk(self, connection: Connection) -> Iterator[None]:
        connection.exec_driver_sql(f"PRAGMA cache_spill = {_HELD_PAGES_IN_BULK}")
        try:
            yield
        finally:
            connection.exec_driver_sql(f"PRAGMA cache_spill = {_HELD_PAGES}")

    def last_id(self, connection: Connection, table: str, column: str) -> int:
        if not _has_counters(connection):
            return 0
        return connection.exec_driver_sql("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)).scalar() or 0

    def set_last_id(self, connection: Connection, table: str, column: str, last: int) -> None:
        if _has_counters(connection):
            connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
            connection.exec_driver_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, last))

    def close(self) -> None:
        self.engine.dispose()

    def classify(self, error: BaseException) -> Code | None:
        code = getattr(error, "sqlite_errorcode", 0)
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):  # a quota shows as a failed write
            return Code.STORAGE_FULL
        if code & 0xFF == sqlite3.SQLITE_BUSY:
            return Code.OVERLOADED
        broken = (
            sqlite3.SQLITE_IOERR,
            sqlite3.SQLITE_CANTOPEN,
            sqlite3.SQLITE_READONLY,
            sqlite3.SQLITE_CORRUPT,
            sqlite3.SQLITE_NOTADB,
        )
        return Code.DATABASE_UNAVAILABLE if code & 0xFF in broken else None


def _has_counters(connection: Connection) -> bool:
    return inspect(connection).has_table("sqlite_sequence")  # it comes with the first AUTOINCREMENT table


def _private_file(folder: Path, name: str) -> Path:
    path = folder.absolute() / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Opening and closing an existing file would drop every lock that this process holds on it.
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
        with suppress(PermissionError):  # a mounted volume may belong to someone else
            path.chmod(0o600)
            if {entry.name for entry in folder.iterdir()} <= _OWN_FILES:  # never lock up /tmp or a home folder
                folder.chmod(0o700)
    except OSError as error:
        raise KernelfaceError(
            Code.DATABASE_UNAVAILABLE,
            f"Cannot use {folder} as the store: {error.strerror}. Set KERNELFACE_STORE to a writable folder.",
        ) from error
    return path
