"""Descriptors, by image and kind. They can always be computed again from the stored pixels."""

from collections.abc import Collection, Mapping, Sequence
from zlib import crc32

from sqlalchemy import Connection, exists, select

from .rows import batches
from .tables import descriptors, images


def put(connection: Connection, kind: str, vectors: Mapping[str, bytes]) -> None:
    """Set the descriptors of some images, replacing any that they had. Images that are gone are passed over."""
    for batch in batches(list(vectors)):
        connection.execute(descriptors.delete().where(descriptors.c.kind == kind, descriptors.c.image_id.in_(batch)))
        if present := connection.scalars(select(images.c.id).where(images.c.id.in_(batch))).all():
            connection.execute(
                descriptors.insert(),
                [
                    {"image_id": key, "kind": kind, "checksum": crc32(vectors[key]), "vector": vectors[key]}
                    for key in present
                ],
            )


def fetch(connection: Connection, kind: str, ids: Sequence[str]) -> dict[str, bytes]:
    """The descriptors of one batch of `ids`, less any that fail their checksum."""
    query = select(descriptors.c.image_id, descriptors.c.checksum, descriptors.c.vector).where(
        descriptors.c.kind == kind, descriptors.c.image_id.in_(ids)
    )
    return {key: vector for key, checksum, vector in connection.execute(query).all() if crc32(vector) == checksum}


def of_every_kind(connection: Connection, ids: Sequence[str]) -> dict[str, dict[str, bytes]]:
    """All that is stored for one batch of `ids`, by image and kind, whether or not the recipe uses it."""
    query = select(descriptors.c.image_id, descriptors.c.kind, descriptors.c.vector)
    found: dict[str, dict[str, bytes]] = {}
    for key, kind, vector in connection.execute(query.where(descriptors.c.image_id.in_(ids))):
        found.setdefault(key, {})[kind] = vector
    return found


def lacking(connection: Connection, gallery_id: str, kind: str) -> set[str]:
    """The gallery's images that have no descriptor of this kind."""
    described = exists().where(descriptors.c.image_id == images.c.id, descriptors.c.kind == kind)
    return set(connection.scalars(select(images.c.id).where(images.c.gallery_id == gallery_id, ~described)))


def keep_only(connection: Connection, gallery_id: str, kinds: Collection[str]) -> None:
    own = select(images.c.id).where(images.c.gallery_id == gallery_id)
    connection.execute(descriptors.delete().where(descriptors.c.image_id.in_(own), descriptors.c.kind.not_in(kinds)))
