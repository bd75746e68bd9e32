"""The store's format version, and the migrations that reach it."""

from sqlalchemy import Connection, inspect, text

from ..errors import Code, KernelfaceError

FORMAT_VERSION = 2


def needs_migration(connection: Connection) -> bool:
    """Raises for a store from a newer release, which this one must not touch."""
    if not inspect(connection).has_table("alembic_version"):
        return True
    stored = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if stored not in map(str, range(1, FORMAT_VERSION + 1)):
        raise KernelfaceError(
            Code.STORE_TOO_NEW,
            f"The store has format {stored}, from a newer kernelface; this one reads up to {FORMAT_VERSION}. "
            "Nothing was changed. Upgrade kernelface.",
        )
    return stored != str(FORMAT_VERSION)


def migrate(connection: Connection) -> None:
    """The caller holds the lock, so workers that start together take turns."""
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    if needs_migration(connection):
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", f"{__package__}:migrations")
        command.upgrade(config, str(FORMAT_VERSION))
