"""SQL for people, their images and the images' descriptors."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from sqlalchemy import Column, Connection, Row, Select, Table, bindparam, exists, func, select

from ..gallery.export import Consent
from ..times import seconds_of
from .tables import batches, descriptors, distinct_pairs, identities, images, pictures

_DAY_SECONDS = 86_400
_IMAGES_WITH_PICTURES = images.join(pictures, pictures.c.image_id == images.c.id)


class IdentityRow(NamedTuple):
    id: str
    name: str
    metadata: dict[str, Any]
    created_at: str
    external_id: str | None = None
    consented_at: str | None = None
    expires_at: str | None = None
    valid_until: str | None = None
    sheet_photo: dict[str, str] | None = None  # the photo that the member list last supplied
    sheet_history: dict[str, Any] | None = None  # merged member numbers, and any lapse set by sync
    consent: Consent | None = None  # their own latest answer to an invitation


class PersonSummary(NamedTuple):
    """The fields of a person that every worker keeps in memory."""

    name: str
    external_id: str | None
    expires_at: str | None
    valid_until: str | None


class ImageEntry(NamedTuple):
    """The fields of an image that every worker keeps in memory."""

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
    by_invitation: bool = False


def has_declined(person: IdentityRow) -> bool:
    """Whether a person declined their invitation, and has no consent that is dated on that day or later."""
    if person.consent is None or person.consent["given"]:
        return False
    day_before = seconds_of(person.consent["at"]) - _DAY_SECONDS  # a day of consent is stored as its first second
    return person.consented_at is None or seconds_of(person.consented_at) <= day_before


def insert_identities(connection: Connection, gallery_id: str, people: Sequence[IdentityRow]) -> None:
    for batch in batches(people):
        connection.execute(identities.insert(), [person._asdict() | {"gallery_id": gallery_id} for person in batch])


def fetch_identities(connection: Connection, ids: Sequence[str]) -> dict[str, IdentityRow]:
    query = select(*_columns(identities, IdentityRow._fields))
    return {
        row.id: IdentityRow(*row)
        for batch in batches(ids)
        for row in connection.execute(query.where(identities.c.id.in_(batch)))
    }


def all_identities(connection: Connection, gallery_id: str) -> list[IdentityRow]:
    query = select(*_columns(identities, IdentityRow._fields))
    return [IdentityRow(*row) for row in connection.execute(query.where(identities.c.gallery_id == gallery_id))]


def person_summaries(connection: Connection, ids: Sequence[str]) -> dict[str, PersonSummary]:
    query = select(identities.c.id, *_columns(identities, PersonSummary._fields))
    return {
        row.id: PersonSummary(*row[1:])
        for batch in batches(ids)
        for row in connection.execute(query.where(identities.c.id.in_(batch)))
    }


def read_person_summaries(
    connection: Connection, gallery_id: str, identity_ids: Collection[str] | None
) -> dict[str, PersonSummary]:
    """Read the given people of a gallery, or everyone for None, in order of creation."""
    query = select(identities.c.created_at, identities.c.id, *_columns(identities, PersonSummary._fields))
    rows = sorted(map(tuple, _rows_of_people(connection, query, identities.c.id, gallery_id, identity_ids)))
    return {row[1]: PersonSummary(*row[2:-1]) for row in rows}


def read_image_entries(
    connection: Connection, gallery_id: str, identity_ids: Collection[str] | None
) -> list[ImageEntry]:
    """Read the images of the given people of a gallery, or of everyone for None."""
    query = select(*_columns(images, ImageEntry._fields))
    rows = _rows_of_people(connection, query, images.c.identity_id, gallery_id, identity_ids)
    return [ImageEntry._make(row[:-1]) for row in rows]


def update_identity_row(connection: Connection, *people: IdentityRow) -> None:
    statement = identities.update().where(identities.c.id == bindparam("key"))
    for batch in batches(people):
        values = [dict(zip(("key", *IdentityRow._fields[1:]), person, strict=True)) for person in batch]
        connection.execute(statement, values)


def delete_identity_rows(connection: Connection, *ids: str) -> None:
    """Delete people. The deletion cascades to their images, pictures and descriptors."""
    for batch in batches(ids):
        connection.execute(identities.delete().where(identities.c.id.in_(batch)))


def all_distinct_pairs(connection: Connection, gallery_id: str) -> set[frozenset[str]]:
    """Return each pair as the set of its two identity ids."""
    query = select(distinct_pairs.c.first_id, distinct_pairs.c.second_id)
    return {frozenset(row) for row in connection.execute(query.where(distinct_pairs.c.gallery_id == gallery_id))}


def insert_distinct_pairs(connection: Connection, gallery_id: str, pairs: Iterable[frozenset[str]]) -> None:
    """Store the pairs that are not stored yet."""
    for pair in set(pairs) - all_distinct_pairs(connection, gallery_id):
        row = {"gallery_id": gallery_id, "first_id": min(pair), "second_id": max(pair)}
        connection.execute(distinct_pairs.insert(), row)


def images_by_digest(connection: Connection, gallery_id: str, digests: Sequence[str]) -> dict[str, ImageEntry]:
    query = select(*_columns(images, ImageEntry._fields), images.c.digest).where(images.c.gallery_id == gallery_id)
    return {
        row.digest: ImageEntry(*row[:-1])
        for batch in batches(digests)
        for row in connection.execute(query.where(images.c.digest.in_(batch)))
    }


def insert_images(connection: Connection, gallery_id: str, rows: Sequence[ImageRow]) -> None:
    last = connection.scalar(select(func.max(images.c.position)).where(images.c.gallery_id == gallery_id)) or 0
    for batch in batches(list(enumerate(rows, last + 1))):
        connection.execute(
            images.insert(),
            [
                {name: getattr(row, name) for name in ("id", "identity_id", "digest", "created_at", "by_invitation")}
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


def fetch_images(connection: Connection, ids: Sequence[str]) -> list[ImageRow]:
    """Read one batch of images in the order of `ids`, skipping any that no longer exist."""
    columns = ((images if name in images.c else pictures).c[name] for name in ImageRow._fields)
    found = connection.execute(select(*columns).select_from(_IMAGES_WITH_PICTURES).where(images.c.id.in_(ids)))
    rows = {row.id: ImageRow(*row) for row in found}
    return [rows[image_id] for image_id in ids if image_id in rows]


def were_detected(connection: Connection, ids: Sequence[str]) -> Sequence[bool]:
    """Return, in no order, whether each image of one batch was a photo in which a face was detected, or a crop."""
    return connection.scalars(select(pictures.c.box.is_not(None)).where(pictures.c.image_id.in_(ids))).all()


def any_images_exist(connection: Connection, ids: Sequence[str]) -> bool:
    return any(connection.scalar(select(images.c.id).where(images.c.id.in_(batch)).limit(1)) for batch in batches(ids))


def attach_ear(connection: Connection, image_id: str, ear: bytes) -> None:
    connection.execute(images.update().where(images.c.id == image_id).values(has_ear=True))
    connection.execute(pictures.update().where(pictures.c.image_id == image_id).values(ear=ear))


def reassign_images(connection: Connection, source_id: str, target_id: str) -> None:
    connection.execute(images.update().where(images.c.identity_id == source_id).values(identity_id=target_id))


def move_image_row(connection: Connection, image_id: str, target_id: str) -> None:
    connection.execute(images.update().where(images.c.id == image_id).values(identity_id=target_id))


def filenames(connection: Connection, identity_id: str) -> dict[str, str]:
    query = (
        select(images.c.id, pictures.c.filename)
        .select_from(_IMAGES_WITH_PICTURES)
        .where(images.c.identity_id == identity_id)
    )
    return dict(connection.execute(query).all())


def set_filename(connection: Connection, image_id: str, filename: str) -> None:
    connection.execute(pictures.update().where(pictures.c.image_id == image_id).values(filename=filename))


def delete_image_rows(connection: Connection, *ids: str) -> None:
    for batch in batches(ids):
        connection.execute(images.delete().where(images.c.id.in_(batch)))


def insert_descriptors(connection: Connection, kind: str, vectors: Mapping[str, bytes]) -> None:
    """Store or replace descriptors, given by image id. Images that were deleted meanwhile are skipped."""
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


def fetch_descriptors(connection: Connection, kind: str, ids: Sequence[str]) -> dict[str, bytes]:
    """Read the descriptors of one batch of images, leaving out any that fail their checksum."""
    query = select(descriptors.c.image_id, descriptors.c.checksum, descriptors.c.vector).where(
        descriptors.c.kind == kind, descriptors.c.image_id.in_(ids)
    )
    return {key: vector for key, checksum, vector in connection.execute(query).all() if crc32(vector) == checksum}


def descriptors_of_every_kind(connection: Connection, ids: Sequence[str]) -> dict[str, dict[str, bytes]]:
    """Read every stored descriptor of one batch of images, by image id and then by kind."""
    query = select(descriptors.c.image_id, descriptors.c.kind, descriptors.c.vector)
    found: dict[str, dict[str, bytes]] = {}
    for key, kind, vector in connection.execute(query.where(descriptors.c.image_id.in_(ids))):
        found.setdefault(key, {})[kind] = vector
    return found


def images_without_descriptor(connection: Connection, gallery_id: str, kind: str) -> set[str]:
    has_descriptor = exists().where(descriptors.c.image_id == images.c.id, descriptors.c.kind == kind)
    return set(connection.scalars(select(images.c.id).where(images.c.gallery_id == gallery_id, ~has_descriptor)))


def delete_other_descriptors(connection: Connection, gallery_id: str, kinds: Collection[str]) -> None:
    """Delete the gallery's descriptors of every kind but the given ones."""
    image_ids = select(images.c.id).where(images.c.gallery_id == gallery_id)
    unused = descriptors.c.image_id.in_(image_ids) & descriptors.c.kind.not_in(kinds)
    connection.execute(descriptors.delete().where(unused))


def _columns(table: Table, names: Iterable[str]) -> list[Column[Any]]:
    return [table.c[name] for name in names]


def _rows_of_people(
    connection: Connection,
    query: Select[Any],
    id_column: Column[str],
    gallery_id: str,
    identity_ids: Collection[str] | None,
) -> Iterator[Row[Any]]:
    """Run `query` for some or all of a gallery's people. The gallery's id is appended to each row."""
    gallery_column = id_column.table.c.gallery_id
    query = query.add_columns(gallery_column)
    if identity_ids is None:
        for rows in connection.execute(query.where(gallery_column == gallery_id)).partitions(1_000):
            yield from rows
        return
    # The gallery is tested here, because given both conditions SQLite uses the gallery's index and reads everyone.
    for batch in batches(list(identity_ids)):
        yield from (row for row in connection.execute(query.where(id_column.in_(batch))) if row[-1] == gallery_id)
