"""A store of any format, table by table. The migrations say what a format holds, so a new column needs nothing here."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from sqlalchemy import JSON, Column, Connection, LargeBinary, MetaData, Table, create_engine, func, select

from .dialect import Dialect
from .rows import new_id
from .versions import migrate

_ROWS_AT_A_TIME, _PICTURES_AT_A_TIME = 2_000, 10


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


def count(connection: Connection, table: Table) -> int:
    return connection.execute(select(func.count()).select_from(table)).scalar_one()


def read(connection: Connection, table: Table) -> Iterator[Sequence[Sequence[Any]]]:
    """In batches."""
    with connection.execute(select(table).execution_options(yield_per=batch_size(table))) as result:
        yield from result.partitions()


def last_ids(connection: Connection, dialect: Dialect, tables: Iterable[Table]) -> dict[str, int]:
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


def lock(connection: Connection) -> None:
    """Wait for every other transaction, and keep new ones out. Each begins by reading this table."""
    if connection.dialect.name == "postgresql":  # SQLite's one write lock is held already
        connection.exec_driver_sql("LOCK TABLE alembic_version")


def drop(connection: Connection, tables: Iterable[Table]) -> None:
    for table in [*reversed(list(tables)), Table("alembic_version", MetaData())]:
        table.drop(connection)


def gallery_names(connection: Connection, galleries: Table) -> dict[str, str]:
    """By id."""
    return dict(connection.execute(select(galleries.c.id, galleries.c.name)).all())


def start_new_history(connection: Connection, galleries: Table, gallery_id: str) -> None:
    """So that neither a worker's memory nor a cursor into the check-ins is taken to describe this gallery."""
    marks = {name: new_id() for name in ("token", "epoch", "checkin_history") if name in galleries.c}
    connection.execute(galleries.update().where(galleries.c.id == gallery_id).values(marks))


def _portable(column: Column[Any]) -> Column[Any]:
    kind = JSON(none_as_null=True) if isinstance(column.type, JSON) else column.type.as_generic()
    return Column(column.name, kind, primary_key=column.primary_key)
