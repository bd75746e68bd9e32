"""What differs between SQLite and PostgreSQL: connecting, locking and errors."""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol
from zlib import crc32

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlalchemy.dialects.postgresql import REGCLASS
from sqlalchemy.exc import ArgumentError, DBAPIError

from ..errors import Code, KernelfaceError
from .tables import ANY_KEY_ISSUED_QUERY

FILENAME = "kernelface.db"
_TURN_FILENAME = "writer.lock"  # an empty database, which writers lock to take turns
_OWN_FILES = {FILENAME, f"{FILENAME}-journal", _TURN_FILENAME, "weights", ".gitkeep"}

# Pages of changes that a write holds in memory. Spilling them to the file locks readers out until the commit.
_CACHE_PAGES = 180_000  # 700 MB
_BULK_CACHE_PAGES = 10_000  # 40 MB

# The default rollback journal is used because, unlike a write-ahead log, it keeps no deleted bytes after a commit.
_PRAGMAS = f"""
PRAGMA page_size = 4096;  -- the padding in the migrations relies on this
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = ON;
PRAGMA synchronous = EXTRA;  -- FULL does not sync the journal's removal, which is the commit
PRAGMA temp_store = MEMORY;
PRAGMA cache_spill = {_CACHE_PAGES};
"""

_SQLITE_ERRORS = {
    sqlite3.SQLITE_FULL: Code.STORAGE_FULL,
    sqlite3.SQLITE_IOERR_WRITE: Code.STORAGE_FULL,  # a quota shows as a failed write
    sqlite3.SQLITE_BUSY: Code.OVERLOADED,
    sqlite3.SQLITE_IOERR: Code.DATABASE_UNAVAILABLE,
    sqlite3.SQLITE_CANTOPEN: Code.DATABASE_UNAVAILABLE,
    sqlite3.SQLITE_READONLY: Code.DATABASE_UNAVAILABLE,
    sqlite3.SQLITE_CORRUPT: Code.DATABASE_UNAVAILABLE,
    sqlite3.SQLITE_NOTADB: Code.DATABASE_UNAVAILABLE,
}

_LOCK_SPACE = 0x6B66  # keeps our advisory locks apart from other programs'
# Ends a writer that hangs while it holds the lock. It is long because a fit runs between two statements.
_IDLE_LIMIT = "30min"
# Without these, requests to an unreachable database wait as long as TCP retries. In seconds; tcp_user_timeout in ms.
_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "30000", "keepalives_idle": "15", "keepalives_interval": "5"}
_SEVERAL_HOSTS = re.compile(r"(?P<before>[\w+]+://(?:[^?]*@)?)(?P<hosts>[^/?@]*,[^/?@]*)(?P<after>[/?][^@]*)?")

# For each table, sequence and column of the schema, the statements that give it its present owner and grants.
_PRIVILEGES = """
WITH relation AS (
    SELECT pg_class.oid, quote_ident(relname) AS name, relkind, relowner, relacl
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = current_schema() AND relkind IN ('r', 'S')
), privilege AS (
    SELECT oid, name, NULL AS attname, (aclexplode(relacl)).* FROM relation
    UNION ALL
    SELECT oid, name, attname, (aclexplode(attacl)).* FROM relation JOIN pg_attribute ON attrelid = oid
)
SELECT oid, name, NULL, concat('ALTER TABLE ', name, ' OWNER TO ', CAST(relowner AS regrole))
FROM relation WHERE relkind = 'r'
UNION ALL
SELECT oid, name, attname, concat(
    'GRANT ', privilege_type, ' (' || quote_ident(attname) || ')', ' ON ', name, ' TO ',
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END,
    CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END
) FROM privilege
"""
# False for another program's table, and for a table or column that the backup's format lacks.
_WAS_REPLACED = """
SELECT EXISTS (
    SELECT FROM pg_attribute WHERE attrelid = to_regclass(:name) AND attrelid <> :old_oid
    AND attname = coalesce(CAST(:column AS name), attname)
)
"""


class UnusableDatabaseError(KernelfaceError):
    """The database answers, but cannot serve as the store until someone acts."""


class Dialect(Protocol):
    """What a database must provide. The context managers do nothing unless a database needs them."""

    engine: sa.Engine
    token_query: str  # for a driver connection, with the gallery's name as its one parameter
    begin_read: str  # starts a transaction that sees one snapshot
    begin_long_read: str  # starts a read that may take minutes, and must not block other readers
    # Cached while this process holds SQLite's turn to write, and otherwise None. See `Sqlite.turn_to_write`.
    held_tokens: Mapping[str, str] | None = None
    held_has_issued_keys: bool | None = None

    def begin_write(self, connection: Connection, lock: str) -> None:
        """Start a transaction that excludes every other writer with the same `lock`."""

    def turn_to_write(self) -> AbstractContextManager[None]:
        """Wrap a write's whole transaction, including its commit."""
        return nullcontext()

    def in_bulk(self, connection: Connection) -> AbstractContextManager[None]:
        """Wrap a write of unbounded size, so that its changes do not pile up in memory until the commit."""
        return nullcontext()

    def migrating(self, connection: Connection) -> AbstractContextManager[None]:
        """Wrap the migrations, and raise a clear error if this database cannot run them."""
        return nullcontext()

    def replacing_tables(self, connection: Connection) -> AbstractContextManager[None]:
        """Wrap the dropping and recreation of the tables, and preserve their owners and grants."""
        return nullcontext()

    def last_id(self, connection: Connection, table: str, column: str) -> int:
        """Return the highest id that the table has assigned, even to a deleted row, or 0."""

    def set_last_id(self, connection: Connection, table: str, column: str, last: int) -> None: ...

    def classify(self, error: BaseException) -> Code | None:
        """Return the error code for a driver's error, or None if the error is a bug in this program."""


class Sqlite(Dialect):
    token_query = "SELECT token FROM galleries WHERE name = ?"
    begin_read = "BEGIN"
    # Takes the write lock. Otherwise a writer would wait at its commit, where it blocks every new reader.
    begin_long_read = "BEGIN IMMEDIATE"

    def __init__(self, folder: Path, lock_timeout: float) -> None:
        path = _private_file(folder, FILENAME)
        self._turn_path, self._lock_timeout = _private_file(folder, _TURN_FILENAME), lock_timeout
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            # The driver's own transactions start too late to hold a lock or a snapshot, so we issue BEGIN.
            connect_args={"isolation_level": None, "timeout": lock_timeout},
            max_overflow=-1,
            hide_parameters=True,
        )
        sa.event.listen(self.engine, "connect", lambda connection, _: connection.executescript(_PRAGMAS))

    @contextmanager
    def turn_to_write(self) -> Iterator[None]:
        """Take the store's writer lock, and cache the tokens so that this process's readers need not wait.

        A commit blocks readers for as long as the disk takes. No write is acknowledged while the lock is held, in
        any process, so the tokens from the moment it was taken stay new enough for every reader.
        """
        with closing(sqlite3.connect(self._turn_path, timeout=self._lock_timeout, isolation_level=None)) as turn:
            turn.executescript("PRAGMA journal_mode = OFF; BEGIN IMMEDIATE")
            with self.engine.connect() as connection:
                self.held_tokens = dict(connection.exec_driver_sql("SELECT name, token FROM galleries").all())
                self.held_has_issued_keys = bool(connection.exec_driver_sql(ANY_KEY_ISSUED_QUERY).scalar())
            try:
                yield
            finally:
                self.held_tokens = self.held_has_issued_keys = None

    def begin_write(self, connection: Connection, lock: str) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    @contextmanager
    def in_bulk(self, connection: Connection) -> Iterator[None]:
        connection.exec_driver_sql(f"PRAGMA cache_spill = {_BULK_CACHE_PAGES}")
        try:
            yield
        finally:
            connection.exec_driver_sql(f"PRAGMA cache_spill = {_CACHE_PAGES}")

    def last_id(self, connection: Connection, table: str, column: str) -> int:
        if not _has_counters(connection):
            return 0
        return connection.exec_driver_sql("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)).scalar() or 0

    def set_last_id(self, connection: Connection, table: str, column: str, last: int) -> None:
        if _has_counters(connection):
            connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
            connection.exec_driver_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, last))

    def classify(self, error: BaseException) -> Code | None:
        code = getattr(error, "sqlite_errorcode", 0)
        return _SQLITE_ERRORS.get(code) or _SQLITE_ERRORS.get(code & 0xFF)  # the extended code, or else its family


def _has_counters(connection: Connection) -> bool:
    return sa.inspect(connection).has_table("sqlite_sequence")  # created with the first AUTOINCREMENT table


def _private_file(folder: Path, name: str) -> Path:
    """Create a file that only its owner can read, if it does not exist, and return its path."""
    path = folder.absolute() / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Opening and closing an existing file would drop every lock that this process holds on it.
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
        with suppress(PermissionError):  # a mounted volume may belong to someone else
            path.chmod(0o600)
            if {entry.name for entry in folder.iterdir()} <= _OWN_FILES:  # never restrict /tmp or a home folder
                folder.chmod(0o700)
    except OSError as error:
        raise KernelfaceError(
            Code.DATABASE_UNAVAILABLE,
            f"Cannot use {folder} as the store: {error.strerror}. Set KERNELFACE_STORE to a writable folder.",
        ) from error
    return path


class Postgres(Dialect):
    token_query = "SELECT token FROM galleries WHERE name = %s"
    begin_read = begin_long_read = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"

    def __init__(self, address: str, lock_timeout: float) -> None:
        if not find_spec("psycopg"):
            raise KernelfaceError(
                Code.DATABASE_UNAVAILABLE, "PostgreSQL needs its driver. Install kernelface with the `postgres` extra."
            )
        self._lock_timeout = f"{max(1, round(lock_timeout * 1000))}ms"
        self.engine = sa.create_engine(
            _engine_url(address),
            # A prepared statement belongs to a session, which PgBouncer swaps between transactions.
            connect_args={"prepare_threshold": None, "client_encoding": "UTF8"},
            isolation_level="READ COMMITTED",  # a writer must see what was committed while it waited for the lock
            pool_pre_ping=True,
            pool_size=4,
            max_overflow=-1,  # the number of request threads already limits the connections
            hide_parameters=True,
        )

    @contextmanager
    def migrating(self, connection: Connection) -> Iterator[None]:
        import psycopg

        encoding, in_use = connection.execute(
            sa.text("SELECT current_setting('server_encoding'), to_regclass('galleries') IS NOT NULL")
        ).one()
        # A database that already holds a store must still open, so that it can be exported.
        if encoding != "UTF8" and not in_use:
            raise UnusableDatabaseError(
                Code.DATABASE_UNAVAILABLE,
                f"The database's encoding is {encoding}, which cannot hold every name, so create one with "
                "`createdb --encoding UTF8 --template template0 --locale C`.",
            )
        try:
            yield
        except DBAPIError as error:
            if not isinstance(error.orig, psycopg.errors.InsufficientPrivilege | psycopg.errors.InvalidSchemaName):
                raise
            raise UnusableDatabaseError(
                Code.DATABASE_UNAVAILABLE,
                f"This role cannot create or alter kernelface's tables ({error.orig.diag.message_primary}), so make it "
                "the owner of the database, or run `GRANT USAGE, CREATE ON SCHEMA public TO` the role.",
            ) from error

    @contextmanager
    def replacing_tables(self, connection: Connection) -> Iterator[None]:
        import psycopg

        privileges = connection.execute(sa.text(_PRIVILEGES)).all()
        try:
            yield
        except DBAPIError as error:
            if not isinstance(error.orig, psycopg.errors.DependentObjectsStillExist):
                raise
            raise UnusableDatabaseError(
                Code.DATABASE_UNAVAILABLE,
                f"A restore replaces kernelface's tables, but {error.orig.diag.message_detail}. Nothing was changed. "
                "Drop what depends on them, and make it again after the restore.",
            ) from error
        for old_oid, name, column, statement in privileges:
            if connection.scalar(sa.text(_WAS_REPLACED), {"old_oid": old_oid, "name": name, "column": column}):
                connection.exec_driver_sql(statement.replace("%", "%%"))

    def begin_write(self, connection: Connection, lock: str) -> None:
        lock_timeout = sa.func.set_config("lock_timeout", self._lock_timeout, True)  # True: for this transaction only
        idle_timeout = sa.func.set_config("idle_in_transaction_session_timeout", _IDLE_LIMIT, True)
        connection.execute(sa.select(lock_timeout, idle_timeout))
        # A lock on the name, not on the row, also covers a gallery that does not exist yet.
        space, key = sa.cast(_LOCK_SPACE, sa.Integer), sa.cast(crc32(lock.encode()) >> 1, sa.Integer)
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(space, key)))

    def last_id(self, connection: Connection, table: str, column: str) -> int:
        return connection.scalar(sa.select(sa.func.pg_sequence_last_value(_sequence(table, column)))) or 0

    def set_last_id(self, connection: Connection, table: str, column: str, last: int) -> None:
        connection.execute(sa.select(sa.func.setval(_sequence(table, column), last)))

    def classify(self, error: BaseException) -> Code | None:
        import psycopg

        if isinstance(error, psycopg.errors.DiskFull):
            return Code.STORAGE_FULL
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return Code.OVERLOADED
        if isinstance(error, psycopg.errors.UntranslatableCharacter):
            return Code.INVALID_REQUEST
        lost = (
            psycopg.OperationalError,
            psycopg.InterfaceError,
            psycopg.errors.ReadOnlySqlTransaction,
            psycopg.errors.IdleInTransactionSessionTimeout,
        )
        return Code.DATABASE_UNAVAILABLE if isinstance(error, lost) else None


def _sequence(table: str, column: str) -> sa.ColumnElement[str]:
    return sa.cast(sa.func.pg_get_serial_sequence(table, column), REGCLASS)


def _engine_url(address: str) -> sa.URL:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict, make_conninfo

    options = dict(_TIMEOUTS)
    try:
        # SQLAlchemy takes libpq's list of hosts only as options. Among several hosts, pick the primary.
        if several := _SEVERAL_HOSTS.fullmatch(address):
            hosts = conninfo_to_dict(f"postgresql://{several['hosts']}")
            options |= {name: str(value) for name, value in hosts.items()} | {"target_session_attrs": "read-write"}
            address = several["before"] + (several["after"] or "")
        url = sa.make_url(address)
        if url.get_backend_name() not in ("postgresql", "postgres"):
            raise ValueError
        make_conninfo("", **dict.fromkeys(url.query, ""))  # refuses an option that libpq does not know
    except (ArgumentError, ValueError, psycopg.ProgrammingError):
        raise KernelfaceError(
            Code.DATABASE_UNAVAILABLE,
            "KERNELFACE_DATABASE_URL must look like postgresql://user:password@host/database, with only libpq's "
            "options after a ?. For SQLite, unset it and set KERNELFACE_STORE.",
        ) from None
    return url.set(drivername="postgresql+psycopg", query=options | dict(url.query))
