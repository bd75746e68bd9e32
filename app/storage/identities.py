"""People: their names and metadata."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from .rows import batches
from .tables import identities


class IdentityRow(NamedTuple):
    id: str
    name: str
    metadata: dict[str, Any]
    created_at: str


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


def names(connection: Connection, ids: Sequence[str]) -> dict[str, str]:
    query = select(identities.c.id, identities.c.name)
    return {
        row.id: row.name
        for batch in batches(ids)
        for row in connection.execute(query.where(identities.c.id.in_(batch)))
    }


def update(connection: Connection, person: IdentityRow) -> None:
    connection.execute(
        identities.update().where(identities.c.id == person.id).values(name=person.name, metadata=person.metadata)
    )


def delete(connection: Connection, identity_id: str) -> None:
    """Their images, pictures and descriptors go with them."""
    connection.execute(identities.delete().where(identities.c.id == identity_id))
