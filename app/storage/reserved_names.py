"""Names that a gallery lists though nobody with a face has them."""

from collections.abc import Iterable

from sqlalchemy import Connection, select

from .rows import batches, new_id
from .tables import reserved_names


def every(connection: Connection, gallery_id: str) -> dict[str, str]:
    """Each row's id, with its name."""
    query = select(reserved_names.c.id, reserved_names.c.name).where(reserved_names.c.gallery_id == gallery_id)
    return dict(connection.execute(query).all())


def add(connection: Connection, gallery_id: str, names: Iterable[str]) -> None:
    if rows := [{"id": new_id(), "gallery_id": gallery_id, "name": name} for name in names]:
        connection.execute(reserved_names.insert(), rows)


def delete(connection: Connection, ids: Iterable[str]) -> None:
    for batch in batches(list(ids)):
        connection.execute(reserved_names.delete().where(reserved_names.c.id.in_(batch)))
