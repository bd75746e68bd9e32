"""PostgreSQL, through psycopg 3: the database that replicas share."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from zlib import crc32

from sqlalchemy import Connection, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError

from ..errors import Code, KernelfaceError

_LOCK_SPACE = 0x6B66  # keeps our advisory locks apart from other programs'
# A fit runs between two statements. This only ends a writer that has hung with the lock.
_IDLE_LIMIT = "30min"
# Without these, a database that vanishes holds requests for as long as TCP keeps trying.
_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "30000", "keepalives_idle": "15", "keepalives_interval": "5"}


class Postgres:
    token_query = "SELECT token FROM galleries WHERE name = %s"
    held_tokens: Mapping[str, str] | None = None

    def __init__(self, address: str, lock_timeout: float) -> None:
        try:
            url = make_url(address)
        except (ArgumentError, ValueError):
            url = None
        if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
            raise KernelfaceError(
                Code.DATABASE_UNAVAILABLE,
                "KERNELFACE_DATABASE_URL must look like postgresql://user:password@host/database. "
                "For SQLite, unset it and set KERNELFACE_STORE.",
            )
        if not find_spec("psycopg"):
            raise KernelfaceError(
                Code.DATABASE_UNAVAILABLE, "PostgreSQL needs its driver. Install kernelface with the `postgres` extra."
            )
        self._lock_timeout = f"{max(1, round(lock_timeout * 1000))}ms"
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg", query=_TIMEOUTS | dict(url.query)),
            isolation_level="READ COMMITTED",  # a writer must see what was committed while it waited for the lock
            pool_pre_ping=True,
            pool_size=4,
            max_overflow=-1,  # the request threads are the bound
            hide_parameters=True,
        )

    def turn_to_write(self) -> AbstractContextManager[None]:
        return nullcontext()

    def begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def begin_write(self, connection: Connection, lock: str) -> None:
        connection.execute(
            text(
                "SELECT set_config('lock_timeout', :lock, true),"
                " set_config('idle_in_transaction_session_timeout', :idle, true)"
            ),
            {"lock": self._lock_timeout, "idle": _IDLE_LIMIT},
        )
        # A lock on the name, not on the row, also covers a gallery that does not exist yet.
        connection.execute(
            text("SELECT pg_advisory_xact_lock(CAST(:space AS integer), CAST(:key AS integer))"),
            {"space": _LOCK_SPACE, "key": crc32(lock.encode()) >> 1},
        )

    def token_at_once(self, gallery: str) -> str | None:
        return None

    def close(self) -> None:
        self.engine.dispose()

    def classify(self, error: BaseException) -> Code | None:
        import psycopg

        if isinstance(error, psycopg.errors.DiskFull):
            return Code.STORAGE_FULL
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return Code.OVERLOADED
        lost = (
            psycopg.OperationalError,
            psycopg.InterfaceError,
            psycopg.errors.ReadOnlySqlTransaction,
            psycopg.errors.IdleInTransactionSessionTimeout,
        )
        return Code.DATABASE_UNAVAILABLE if isinstance(error, lost) else None
