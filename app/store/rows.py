"""The rows and queries that several features share: galleries, people, images and the audit trail."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from secrets import token_hex
from typing import Any, Literal, NamedTuple
from zlib import crc32

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Row,
    Select,
    Table,
    Text,
    bindparam,
    cast,
    exists,
    func,
    select,
)

from ..gallery.export import Consent
from ..imaging.geometry import Box
from ..imaging.sample import Sample
from ..times import seconds_of
from .galleries import AuditFilter
from .tables import (
    audit,
    batches,
    changes,
    descriptors,
    distinct_pairs,
    galleries,
    gallery_keys,
    identities,
    images,
    models,
    now,
    pictures,
)

# Rows of the change log that are kept for each gallery. A worker that is further behind reads the whole gallery.
CHANGE_LOG_ROWS = 5_000

# Actions of the audit trail that queries look for.
DELETE_CHECKIN = "delete_checkin"
CREATE_KEY = "create_key"
ANY_KEY_ISSUED_QUERY = f"SELECT EXISTS (SELECT 1 FROM audit WHERE action = '{CREATE_KEY}')"

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)  # recorded with each audit event

KeyRole = Literal["identify", "manage", "checkins", "metrics"]

_keys = gallery_keys.c
_KEY_ROWS = select(
    _keys.id, galleries.c.name, _keys.role, _keys.label, _keys.created_at, _keys.identity_id, _keys.expires_at
).where(galleries.c.id == _keys.gallery_id)


@dataclass(frozen=True)
class GalleryRow:
    id: str
    name: str
    recipe: dict[str, Any]
    network: str
    revision: int
    token: str
    time_zone: str = "UTC"
    checkin_interval_seconds: int = 60
    compreface_checkins: bool = False
    checkin_history: str = ""
    first_expiry: float | None = None
    secret: str = field(default_factory=token_hex, repr=False)
    recipe_chosen: bool = False
    photo_check: Literal["off", "mark", "refuse"] = "off"
    photo_check_threshold: float = 0.5
    consent_text: str = ""
    invitation_url: str = ""


class GallerySummary(NamedTuple):
    name: str
    recipe: str
    revision: int
    identity_count: int
    image_count: int


class ModelHeader(NamedTuple):
    fit_id: str
    image_count: int
    fingerprint: str


def find_gallery(connection: Connection, name: str) -> GalleryRow | None:
    row = connection.execute(select(galleries).where(galleries.c.name == name)).first()
    return GalleryRow(**row._asdict()) if row else None


def all_galleries(connection: Connection) -> list[GalleryRow]:
    return [GalleryRow(**row._asdict()) for row in connection.execute(select(galleries))]


def insert_gallery(connection: Connection, gallery: GalleryRow) -> None:
    connection.execute(galleries.insert(), asdict(gallery))


def update_gallery_row(connection: Connection, gallery: GalleryRow) -> None:
    # Setting the id, even to itself, would make SQLite check every row that refers to the gallery.
    values = {name: value for name, value in asdict(gallery).items() if name != "id"}
    connection.execute(galleries.update().where(galleries.c.id == gallery.id), values)


def delete_gallery_row(connection: Connection, gallery_id: str) -> None:
    connection.execute(galleries.delete().where(galleries.c.id == gallery_id))
    connection.execute(changes.delete().where(changes.c.gallery_id == gallery_id))


def galleries_with_expired_people(connection: Connection, now: float) -> Sequence[str]:
    """Return the names of the galleries in which someone's erase date has passed."""
    return connection.scalars(select(galleries.c.name).where(galleries.c.first_expiry <= now)).all()


def gallery_summaries(connection: Connection) -> list[GallerySummary]:
    counts = (
        select(func.count()).where(t.c.gallery_id == galleries.c.id).scalar_subquery() for t in (identities, images)
    )
    rows = connection.execute(select(galleries.c.name, galleries.c.recipe, galleries.c.revision, *counts))
    return sorted(GallerySummary(name, recipe["recipe"], *numbers) for name, recipe, *numbers in rows)


def mark_change(connection: Connection, gallery_id: str, token: str) -> None:
    """Append the gallery's new token to its change log, and trim the log.

    Triggers append a person's id whenever their row or one of their images changes, so no write can forget to.
    A worker catches up by reading only the people who were logged after its snapshot's token.
    """
    connection.execute(changes.insert(), {"gallery_id": gallery_id, "token": token})
    latest_first = select(changes.c.id).where(changes.c.gallery_id == gallery_id).order_by(changes.c.id.desc())
    oldest_kept = latest_first.offset(CHANGE_LOG_ROWS).limit(1).scalar_subquery()
    connection.execute(changes.delete().where(changes.c.gallery_id == gallery_id, changes.c.id < oldest_kept))


def people_changed_since(connection: Connection, gallery_id: str, token: str) -> set[str] | None:
    """Return the ids logged after `token`, or None if the token is too old or from before a restore."""
    in_gallery = changes.c.gallery_id == gallery_id
    marks = select(changes.c.id).where(in_gallery, changes.c.token == token)
    if (mark := connection.scalar(marks.order_by(changes.c.id.desc()).limit(1))) is None:
        return None
    later = select(changes.c.identity_id).where(in_gallery, changes.c.id > mark)
    return set(connection.scalars(later.where(changes.c.identity_id.is_not(None))))


def model_header(connection: Connection, gallery_id: str) -> ModelHeader | None:
    columns = models.c.fit_id, models.c.image_count, models.c.fingerprint
    row = connection.execute(select(*columns).where(models.c.gallery_id == gallery_id)).first()
    return ModelHeader(*row) if row else None


def model_data(connection: Connection, gallery_id: str) -> bytes:
    return connection.execute(select(models.c.data).where(models.c.gallery_id == gallery_id)).scalar_one()


def delete_model(connection: Connection, gallery_id: str) -> None:
    connection.execute(models.delete().where(models.c.gallery_id == gallery_id))


def replace_model(connection: Connection, gallery_id: str, header: ModelHeader, data: bytes) -> None:
    """Overwrite the gallery's model. No earlier model is kept, because a kernel model contains its training faces.

    An UPDATE lets SQLite reuse the pages of a value of the same length, where a DELETE would first zero them.
    """
    values = {"data": data} | header._asdict()
    if not connection.execute(models.update().where(models.c.gallery_id == gallery_id), values).rowcount:
        connection.execute(models.insert(), {"gallery_id": gallery_id} | values)


class AuditRow(NamedTuple):
    id: int
    at: str
    gallery: str
    action: str
    request_id: str | None
    subjects: dict[str, Any]


class Removal(NamedTuple):
    """The removal of a check-in by staff. It does not say whose the check-in was."""

    id: int  # of the audit event. The log's lock is held, so these commit in order
    at: str
    checkin_id: int


def insert_audit_event(connection: Connection, gallery: str, action: str, **subjects: Any) -> None:
    values = {"at": now(), "gallery": gallery, "action": action, "request_id": request_id.get(), "subjects": subjects}
    connection.execute(audit.insert(), values)


def latest_audit_events(
    connection: Connection, gallery: str, wanted: AuditFilter, before: int | None = None, limit: int | None = None
) -> list[AuditRow]:
    query = select(audit).where(audit.c.gallery == gallery).order_by(audit.c.id.desc()).limit(limit)
    if before is not None:
        query = query.where(audit.c.id < before)
    if wanted.identity_id is not None:
        # Ids are random, so finding one in the JSON's text is exact, and the same on both databases.
        query = query.where(cast(audit.c.subjects, Text).contains(json.dumps(wanted.identity_id), autoescape=True))
    if wanted.since is not None:
        query = query.where(audit.c.at >= wanted.since)
    if wanted.until is not None:
        query = query.where(audit.c.at < wanted.until)
    if not wanted.with_predecessors:
        erasures = select(func.max(audit.c.id)).where(audit.c.gallery == gallery, audit.c.action == "delete_gallery")
        query = query.where(audit.c.id > (connection.scalar(erasures) or 0))
    return [AuditRow(*row) for row in connection.execute(query)]


def is_removal(gallery: str | ColumnElement[str]) -> ColumnElement[bool]:
    return (audit.c.gallery == gallery) & (audit.c.action == DELETE_CHECKIN)


def read_removals(
    connection: Connection, gallery: str | ColumnElement[str], after: int, limit: int | None
) -> list[Removal]:
    query = select(audit).where(is_removal(gallery), audit.c.id > after).order_by(audit.c.id).limit(limit)
    return [Removal(row.id, row.at, row.subjects["checkin_id"]) for row in connection.execute(query)]


def latest_removal_id(connection: Connection, gallery: str) -> int:
    return connection.scalar(select(func.max(audit.c.id)).where(is_removal(gallery))) or 0


class KeyRow(NamedTuple):
    id: str
    gallery: str
    role: KeyRole
    label: str
    created_at: str
    identity_id: str | None = None  # only an invitation's key has a person and an expiry
    expires_at: str | None = None


def insert_key(connection: Connection, gallery_id: str, key: KeyRow, digest: str) -> None:
    values = {"id": key.id, "role": key.role, "label": key.label, "created_at": key.created_at}
    connection.execute(gallery_keys.insert(), values | {"gallery_id": gallery_id, "digest": digest})


def find_key(connection: Connection, digest: str) -> tuple[KeyRow, str] | None:
    """Return the key that has this digest, and its gallery's token."""
    row = connection.execute(_KEY_ROWS.add_columns(galleries.c.token).where(_keys.digest == digest)).first()
    return (KeyRow(*row[:-1]), row[-1]) if row else None


def all_keys(connection: Connection) -> list[KeyRow]:
    """Return every key except the invitations' keys."""
    query = _KEY_ROWS.where(_keys.identity_id.is_(None)).order_by(galleries.c.name, _keys.created_at, _keys.id)
    return [KeyRow(*row) for row in connection.execute(query)]


def delete_key_row(connection: Connection, key_id: str) -> bool:
    return bool(connection.execute(gallery_keys.delete().where(_keys.id == key_id)).rowcount)


def first_key_event(connection: Connection) -> dict[str, Any] | None:
    """Return the audit event of the first key, without its id. From that event on, every request needs a key."""
    row = connection.execute(select(audit).where(audit.c.action == CREATE_KEY).order_by(audit.c.id).limit(1)).first()
    return {name: value for name, value in row._asdict().items() if name != "id"} if row else None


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
