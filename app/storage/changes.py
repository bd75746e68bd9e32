"""Whom a gallery's latest writes concerned, so that a worker catches up by reading those people alone.

Triggers note a person's id whenever their row or one of their images changes, so no write can forget to.
Each token is marked among those notes, at the point where the gallery took it.
"""

from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import Column, Connection, Row, Select, select

from .identities import Heading
from .images import Entry
from .rows import batches
from .tables import changes, identities, images

# A worker that is further behind reads the whole gallery.
_ROWS_KEPT = 5_000


def mark(connection: Connection, gallery_id: str, token: str) -> None:
    connection.execute(changes.insert(), {"gallery_id": gallery_id, "token": token})
    oldest_kept = _latest_first(gallery_id).offset(_ROWS_KEPT).limit(1).scalar_subquery()
    connection.execute(changes.delete().where(changes.c.gallery_id == gallery_id, changes.c.id < oldest_kept))


def people_since(connection: Connection, gallery_id: str, token: str) -> set[str] | None:
    """None if that is not known: the token is too old, or from another history."""
    marked = connection.scalar(_latest_first(gallery_id).where(changes.c.token == token).limit(1))
    if marked is None:
        return None
    later = select(changes.c.identity_id).where(changes.c.gallery_id == gallery_id, changes.c.id > marked)
    return set(connection.scalars(later.where(changes.c.identity_id.is_not(None))))


def forget(connection: Connection, gallery_id: str) -> None:
    connection.execute(changes.delete().where(changes.c.gallery_id == gallery_id))


def headings_of(connection: Connection, gallery_id: str, people: Collection[str] | None) -> dict[str, Heading]:
    """Of those `people` who are in the gallery, or of everyone, in the order of their creation."""
    query = select(identities.c.created_at, identities.c.id, *(identities.c[name] for name in Heading._fields))
    rows = sorted(map(tuple, _rows_of(connection, query, identities.c.id, gallery_id, people)))
    return {row[1]: Heading(*row[2:-1]) for row in rows}


def entries_of(connection: Connection, gallery_id: str, people: Collection[str] | None) -> list[Entry]:
    """The images of those `people` who are in the gallery, or of everyone."""
    query = select(*(images.c[name] for name in Entry._fields))
    return [Entry._make(row[:-1]) for row in _rows_of(connection, query, images.c.identity_id, gallery_id, people)]


def _latest_first(gallery_id: str) -> Select[Any]:
    return select(changes.c.id).where(changes.c.gallery_id == gallery_id).order_by(changes.c.id.desc())


def _rows_of(
    connection: Connection, query: Select[Any], person: Column[str], gallery_id: str, people: Collection[str] | None
) -> Iterator[Row[Any]]:
    """Each row ends with its gallery's id."""
    gallery = person.table.c.gallery_id
    query = query.add_columns(gallery)
    if people is None:
        for rows in connection.execute(query.where(gallery == gallery_id)).partitions(1_000):
            yield from rows
        return
    # Given both conditions, SQLite would go by the gallery's index and read everyone.
    for batch in batches(list(people)):
        yield from (row for row in connection.execute(query.where(person.in_(batch))) if row[-1] == gallery_id)
