"""People: their names, the caller's own ids and metadata, and the dates of their consent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from .rows import batches
from .tables import identities


class IdentityRow(NamedTuple):
    id: str
    name: str
    metadata: dict[str, Any]
    created_at: str
    external_id: str | None = None
    consented_at: str | None = None
    expires_at: str | None = None
    valid_until: str | None = None
    sheet_photo: dict[str, str] | None = None  # what became of their photo in the member list
    sheet_history: dict[str, Any] | None = None  # member numbers that were merged into theirs, and a lapse by sync


class Heading(NamedTuple):
    """What is kept in memory of each person."""

    name: str
    external_id: str | None
    expires_at: str | None
    valid_until: str | None


def add(connection: Connection, gallery_id: str, people: Sequence[IdentityRow]) -> None:
    for batch in batches(people):
        connection.execute(identities.insert(), [person._asdict() | {"gallery_id": gallery_id} for person in batch])


def fetch(connection: Connection, ids: Sequence[str]) -> dict[str, IdentityRow]:
    query = select(*(identities.c[name] for name in IdentityRow._fields))
    return {
        row.id: IdentityRow(*row)
        for batch in batches(ids)
        for row in connection.execute(query.where(identities.c.id.in_(batch)))
    }


def every(connection: Connection, gallery_id: str) -> list[IdentityRow]:
    query = select(*(identities.c[name] for name in IdentityRow._fields))
    return [IdentityRow(*row) for row in connection.execute(query.where(identities.c.gallery_id == gallery_id))]


def headings(connection: Connection, ids: Sequence[str]) -> dict[str, Heading]:
    query = select(identities.c.id, *(identities.c[name] for name in Heading._fields))
    return {
        row.id: Heading(*row[1:])
        for batch in batches(ids)
        for row in connection.execute(query.where(identities.c.id.in_(batch)))
    }


def update(connection: Connection, *people: IdentityRow) -> None:
    statement = identities.update().where(identities.c.id == bindparam("key"))
    for batch in batches(people):
        values = [dict(zip(("key", *IdentityRow._fields[1:]), person, strict=True)) for person in batch]
        connection.execute(statement, values)


def delete(connection: Connection, *ids: str) -> None:
    """Their images, pictures and descriptors go with them."""
    for batch in batches(ids):
        connection.execute(identities.delete().where(identities.c.id.in_(batch)))
