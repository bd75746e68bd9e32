"""Open the database, check and migrate its format, and run transactions on it."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from sqlalchemy import Connection, inspect
from sqlalchemy.exc import DBAPIError

from ..errors import Code, KernelfaceError
from ..settings import Settings
from .dialects import Dialect, Postgres, Sqlite, UnusableDatabaseError
from .tables import ANY_KEY_ISSUED_QUERY, schema

FORMAT_VERSION = 4
FORMAT_QUERY = "SELECT version_num FROM alembic_version"

_log = logging.getLogger("kernelface")
_MIGRATION_LOCK = "/migration"  # no gallery can have this name
_MESSAGES = {
    Code.STORAGE_FULL: "The database's disk is full, and nothing was changed. Free some space, then try again.",
    Code.OVERLOADED: "Other writes held the gallery for too long, and nothing was changed. Try again.",
    Code.INVALID_REQUEST: "The database's encoding cannot hold this text. Export the gallery to a UTF8 database.",
    Code.DATABASE_UNAVAILABLE: "The database cannot be used just now. Try again; repeating a write is harmless.",
}

# Called at the start of each write, under the lock. It raises if the caller's authorisation has been revoked.
write_check: ContextVar[Callable[[Connection], None] | None] = ContextVar("write_check", default=None)


def stored_format(connection: Connection) -> int:
    """Return the store's format version, or 0 for an empty database.

    Raises for a newer release's store or another program's tables, which must not be touched.
    """
    tables = set(inspect(connection).get_table_names())
    if not {"alembic_version", "galleries", "identities"} <= tables:
        if taken := tables & {"alembic_version", *schema.tables}:
            raise UnusableDatabaseError(
                Code.DATABASE_UNAVAILABLE,
                f"Another program's tables ({', '.join(sorted(taken))}) are in this database, so give kernelface a "
                "database of its own, or a schema with ?options=-csearch_path%3DNAME in KERNELFACE_DATABASE_URL.",
            )
        return 0
    stored = connection.exec_driver_sql(FORMAT_QUERY).scalar()
    if stored is None:  # PostgreSQL shows a restore's new tables as empty to a snapshot from before its commit
        raise KernelfaceError(Code.DATABASE_UNAVAILABLE, "The store was being restored just now. Try again.")
    if stored not in map(str, range(1, FORMAT_VERSION + 1)):
        raise UnusableDatabaseError(
            Code.STORE_TOO_NEW,
            f"The store has format {stored}, from a newer kernelface; this one reads up to {FORMAT_VERSION}. "
            "Nothing was changed. Upgrade kernelface.",
        )
    return int(stored)


def migrate(connection: Connection, version: int = FORMAT_VERSION) -> None:
    """Create the store, or migrate it to `version`. The caller must hold the migration lock."""
    from alembic.migration import MigrationContext  # slow to import, and seldom needed
    from alembic.operations import Operations

    if 0 < (found := stored_format(connection)) < version:
        message = "Migrating the store from format %d to format %d, which older releases cannot open."
        _log.warning(message, found, version)
    with Operations.context(MigrationContext.configure(connection)):
        for next_version in range(found + 1, version + 1):
            import_module(f".migrations.format_{next_version}", __package__).upgrade()
            connection.exec_driver_sql("DELETE FROM alembic_version")
            connection.exec_driver_sql(f"INSERT INTO alembic_version VALUES ('{next_version}')")


class Database:
    """A SQLite or PostgreSQL store, whose driver errors are raised as `KernelfaceError`.

    A new store is created on first use. An old store is migrated only with `upgrades`, because that cannot be undone.
    """

    def __init__(self, settings: Settings, *, upgrades: bool = False) -> None:
        self.dialect: Dialect = (
            Postgres(settings.database_url.get_secret_value(), settings.lock_timeout)
            if settings.database_url
            else Sqlite(settings.store, settings.lock_timeout)
        )
        self._upgrades, self._migrated = upgrades, False
        self._migrating = threading.Lock()
        self._driver_connections: dict[int, Any] = {}  # by thread id

    def open(self) -> bool:
        """Prepare the store. Return False if PostgreSQL is down, and raise for any fault that waiting cannot fix."""
        try:
            self.prepare()
        except KernelfaceError as error:
            if isinstance(error, UnusableDatabaseError) or isinstance(self.dialect, Sqlite):
                raise
        return self._migrated

    def prepare(self) -> None:
        """Check the format, and migrate if needed. Every transaction calls this, so the database may start late."""
        if self._migrated:
            return
        with self._migrating:
            with self._transaction(None) as connection:
                found = stored_format(connection)
            if 0 < found < FORMAT_VERSION and not self._upgrades:
                raise UnusableDatabaseError(
                    Code.DATABASE_UNAVAILABLE,
                    f"The store has format {found}, from an older kernelface, and was left as it is. Back it up "
                    f"with `kernelface backup FILE`, then migrate it to format {FORMAT_VERSION} with `kernelface "
                    "upgrade`.",
                )
            if found < FORMAT_VERSION:
                with self.rebuilding() as connection:
                    migrate(connection)
            self._migrated = True

    @contextmanager
    def copying(self) -> Iterator[Connection]:
        """Open a long read transaction on a store of any format. It does not block other readers."""
        with self._translating_errors(), self.dialect.engine.connect() as connection:
            connection.exec_driver_sql(self.dialect.begin_long_read)
            yield connection

    @contextmanager
    def rebuilding(self) -> Iterator[Connection]:
        """Open a transaction that may create, alter and drop tables. Workers that start together take turns."""
        with self._transaction(_MIGRATION_LOCK) as connection, self.dialect.migrating(connection):
            yield connection

    def read(self) -> AbstractContextManager[Connection]:
        """Open a transaction that sees one committed state."""
        return self._checked_transaction(None)

    @contextmanager
    def write(self, lock: str) -> Iterator[Connection]:
        """Hold a write lock, usually named after a gallery, and commit on exit. Readers are not blocked."""
        self.prepare()
        with self._translating_errors(), self.dialect.turn_to_write(), self._checked_transaction(lock) as connection:
            if check := write_check.get():
                check(connection)
            yield connection

    def token(self, gallery: str) -> str | None:
        """Return the gallery's committed token, or None if the gallery does not exist."""
        self.prepare()
        if (held := self.dialect.held_tokens) is not None:
            return held.get(gallery)
        return self._quick_value(self.dialect.token_query, gallery)

    def has_issued_keys(self) -> bool:
        self.prepare()
        held = self.dialect.held_has_issued_keys
        return bool(self._quick_value(ANY_KEY_ISSUED_QUERY)) if held is None else held

    def close(self) -> None:
        while self._driver_connections:
            self._driver_connections.popitem()[1].close()
        self.dialect.engine.dispose()

    def _quick_value(self, query: str, *parameters: str) -> Any:
        """Run a query that every request needs, on a driver connection. SQLAlchemy would cost several times more."""
        try:
            return self._driver_value(query, parameters)
        except Exception:
            # Retry once on a new connection, in case the database was restarted.
            with self._translating_errors():
                return self._driver_value(query, parameters)

    def _driver_value(self, query: str, parameters: tuple[str, ...]) -> Any:
        thread = threading.get_ident()
        connection = self._driver_connections.pop(thread, None) or self._driver_connection()
        try:
            rows = connection.execute(query, parameters).fetchall()
        except Exception:
            connection.close()
            raise
        self._driver_connections[thread] = connection
        return rows[0][0] if rows else None

    def _driver_connection(self) -> Any:
        pooled = self.dialect.engine.raw_connection()
        connection = pooled.dbapi_connection
        pooled.detach()
        self.dialect.engine.dialect.set_isolation_level(connection, "AUTOCOMMIT")  # type: ignore[arg-type]
        return connection

    @contextmanager
    def _checked_transaction(self, lock: str | None) -> Iterator[Connection]:
        """Open a transaction, and check in it that a restore has not changed the store's format.

        On PostgreSQL the check also waits for a restore in progress. A transaction that began before the restore
        committed sees every new table as empty, so it finds no format and starts again.
        """
        while True:
            self.prepare()
            with self._transaction(lock) as connection:
                if connection.exec_driver_sql(FORMAT_QUERY).scalar() == str(FORMAT_VERSION):
                    yield connection
                    return
            self._migrated = False

    @contextmanager
    def _transaction(self, lock: str | None) -> Iterator[Connection]:
        with self._translating_errors(), self.dialect.engine.connect() as connection:
            if lock is None:
                connection.exec_driver_sql(self.dialect.begin_read)
            else:
                self.dialect.begin_write(connection, lock)
            yield connection
            connection.commit()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
            code = self.dialect.classify(cause)
            if code is None:
                raise
            # The first line of an error about connections, locks or disks quotes no personal data.
            if code is not Code.INVALID_REQUEST:
                fields = {"code": code, "cause": str(cause).partition("\n")[0]}
                _log.warning("database error", extra={"fields": fields})
            raise KernelfaceError(code, _MESSAGES[code]) from cause
