"""Enrolled images: who they show, their stored pixels, and their descriptors."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from .rows import batches
from .tables import images, pictures


class Entry(NamedTuple):
    id: str
    identity_id: str
    position: int
    has_ear: bool


class ImageRow(NamedTuple):
    id: str
    identity_id: str
    digest: str
    created_at: str
    filename: str
    box: list[int] | None
    crop: bytes
    region: bytes | None
    ear: bytes | None


_ENTRY = select(images.c.id, images.c.identity_id, images.c.position, images.c.has_ear)
_JOINED = images.join(pictures, pictures.c.image_id == images.c.id)


def by_digest(connection: Connection, gallery_id: str, digests: Sequence[str]) -> dict[str, Entry]:
    query = _ENTRY.add_columns(images.c.digest).where(images.c.gallery_id == gallery_id)
    return {
        row.digest: Entry(*row[:-1])
        for batch in batches(digests)
        for row in connection.execute(query.where(images.c.digest.in_(batch)))
    }


def add(connection: Connection, gallery_id: str, rows: Sequence[ImageRow]) -> None:
    last = connection.scalar(select(func.max(images.c.position)).where(images.c.gallery_id == gallery_id)) or 0
    for batch in batches(list(enumerate(rows, last + 1))):
        connection.execute(
            images.insert(),
            [
                {name: getattr(row, name) for name in ("id", "identity_id", "digest", "created_at")}
                | {"gallery_id": gallery_id, "position": position, "has_ear": row.ear is not None}
                for position, row in batch
            ],
        )
        connection.execute(
            pictures.insert(),
            [
                {name: getattr(row, name) for name in ("filename", "box", "crop", "region", "ear")}
                | {"image_id": row.id}
                for _, row in batch
            ],
        )


def fetch(connection: Connection, ids: Sequence[str]) -> list[ImageRow]:
    """Those of one batch of `ids` that exist, in that order."""
    columns = ((images if name in images.c else pictures).c[name] for name in ImageRow._fields)
    found = connection.execute(select(*columns).select_from(_JOINED).where(images.c.id.in_(ids)))
    rows = {row.id: ImageRow(*row) for row in found}
    return [rows[image_id] for image_id in ids if image_id in rows]


def were_detected(connection: Connection, ids: Sequence[str]) -> Sequence[bool]:
    """For each of one batch of images, in any order, whether its face had to be found."""
    return connection.scalars(select(pictures.c.box.is_not(None)).where(pictures.c.image_id.in_(ids))).all()


def any_exist(connection: Connection, ids: Sequence[str]) -> bool:
    return any(connection.scalar(select(images.c.id).where(images.c.id.in_(batch)).limit(1)) for batch in batches(ids))


def attach_ear(connection: Connection, image_id: str, ear: bytes) -> None:
    connection.execute(images.update().where(images.c.id == image_id).values(has_ear=True))
    connection.execute(pictures.update().where(pictures.c.image_id == image_id).values(ear=ear))


def reassign(connection: Connection, source_id: str, target_id: str) -> None:
    connection.execute(images.update().where(images.c.identity_id == source_id).values(identity_id=target_id))


def move(connection: Connection, image_id: str, target_id: str) -> None:
    connection.execute(images.update().where(images.c.id == image_id).values(identity_id=target_id))


def filenames(connection: Connection, identity_id: str) -> dict[str, str]:
    query = select(images.c.id, pictures.c.filename).select_from(_JOINED).where(images.c.identity_id == identity_id)
    return dict(connection.execute(query).all())


def set_filename(connection: Connection, image_id: str, filename: str) -> None:
    connection.execute(pictures.update().where(pictures.c.image_id == image_id).values(filename=filename))


def delete(connection: Connection, *ids: str) -> None:
    for batch in batches(ids):
        connection.execute(images.delete().where(images.c.id.in_(batch)))
