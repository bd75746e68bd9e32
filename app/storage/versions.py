"""The store's format version, and the migrations that reach it."""

from sqlalchemy import Connection, inspect

from ..errors import Code, KernelfaceError
from .dialect import UnusableDatabaseError
from .tables import schema

FORMAT_VERSION = 4
FORMAT_QUERY = "SELECT version_num FROM alembic_version"


def stored_format(connection: Connection) -> int:
    """0 where there is no store yet. Raises for a newer release's or another program's, which we must not touch."""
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
    """The caller holds the lock."""
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    if stored_format(connection) < version:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", f"{__package__}:migrations")
        command.upgrade(config, str(version))
