"""The rows and queries that several features share: galleries, people and images."""

from collections.abc import Iterable, Sequence
from secrets import token_hex
from typing import Any, NamedTuple

from pydantic import ConfigDict, Field
from sqlalchemy import Connection, Row, bindparam, func, select

from ..gallery.export import Consent, GallerySettings
from ..imaging.geometry import Box
from ..imaging.sample import Sample
from ..times import seconds_of
from .tables import batches, distinct_pairs, galleries, identities, images, now, pictures

_DAY_SECONDS = 86_400


class GalleryRow(GallerySettings):
    """A row of `tables.galleries`, which explains the columns. The defaults are those of a new gallery."""

    model_config = ConfigDict(frozen=True)  # snapshots share it

    name: str
    recipe: dict[str, Any]
    network: str
    id: str = ""  # empty until the row is stored
    revision: int = 0
    token: str = ""
    checkin_history: str = ""
    first_expiry: float | None = None
    secret: str = Field(default_factory=token_hex, repr=False)
    recipe_chosen: bool = False


def find_gallery(connection: Connection, name: str) -> GalleryRow | None:
    return next(iter(all_galleries(connection, only=name)), None)


def all_galleries(connection: Connection, only: str | None = None) -> list[GalleryRow]:
    """Return every gallery, or `only` the gallery of that name, in an order that is the same on both databases."""
    query = select(galleries) if only is None else select(galleries).where(galleries.c.name == only)
    # Rows are not validated, so that a gallery still opens if the limits on a setting are tightened.
    found = (GalleryRow.model_construct(**row._asdict()) for row in connection.execute(query))
    return sorted(found, key=lambda gallery: gallery.name)


class IdentityRow(NamedTuple):
    """A row of `tables.identities`, which explains the columns."""

    id: str
    name: str
    metadata: dict[str, Any]
    created_at: str
    external_id: str | None = None
    consented_at: str | None = None
    expires_at: str | None = None
    valid_until: str | None = None
    sheet_photo: dict[str, str] | None = None
    sheet_history: dict[str, Any] | None = None
    consent: Consent | None = None


class PersonSummary(NamedTuple):
    """The fields of a person that every worker keeps in memory."""

    name: str
    external_id: str | None
    expires_at: str | None
    valid_until: str | None


class ImageRow(NamedTuple):
    """A row of `tables.images`, joined with its pictures."""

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

    @classmethod
    def of(cls, image_id: str, identity_id: str, sample: Sample, filename: str) -> "ImageRow":
        """Return the row of an image that is enrolled now."""
        box = list(sample.box) if sample.box else None
        return cls(image_id, identity_id, sample.digest, now(), filename, box, sample.crop, sample.region, sample.ear)

    @property
    def sample(self) -> Sample:
        return Sample(self.digest, self.crop, self.region, Box(*self.box) if self.box else None, self.ear)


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
    query = select(*identities.c[IdentityRow._fields])
    return {
        row.id: IdentityRow(*row)
        for batch in batches(ids)
        for row in connection.execute(query.where(identities.c.id.in_(batch)))
    }


def all_identities(connection: Connection, gallery_id: str) -> list[IdentityRow]:
    query = select(*identities.c[IdentityRow._fields])
    return [IdentityRow(*row) for row in connection.execute(query.where(identities.c.gallery_id == gallery_id))]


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


def images_by_digest(connection: Connection, gallery_id: str, digests: Sequence[str]) -> dict[str, Row[Any]]:
    """Return the rows of `tables.images` that have these digests."""
    query = select(images).where(images.c.gallery_id == gallery_id)
    return {
        row.digest: row
        for batch in batches(digests)
        for row in connection.execute(query.where(images.c.digest.in_(batch)))
    }


def insert_images(connection: Connection, gallery_id: str, rows: Sequence[ImageRow]) -> None:
    """Add images at the end of the gallery's enrolment order."""
    last = connection.scalar(select(func.max(images.c.position)).where(images.c.gallery_id == gallery_id)) or 0
    for batch in batches(list(enumerate(rows, last + 1))):
        values = [
            dict(row._asdict(), image_id=row.id, gallery_id=gallery_id, position=position, has_ear=row.ear is not None)
            for position, row in batch
        ]
        for table in (images, pictures):
            columns = table.c.keys()
            connection.execute(table.insert(), [{name: image[name] for name in columns} for image in values])


def fetch_images(connection: Connection, ids: Sequence[str]) -> list[ImageRow]:
    """Read one batch of images in the order of `ids`, skipping any that no longer exist."""
    columns = ((images if name in images.c else pictures).c[name] for name in ImageRow._fields)
    found = connection.execute(select(*columns).where(images.c.id.in_(ids), pictures.c.image_id == images.c.id))
    rows = {row.id: ImageRow(*row) for row in found}
    return [rows[image_id] for image_id in ids if image_id in rows]
