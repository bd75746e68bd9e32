"""SQL for galleries, their models, their recent changes, their keys and the audit trail."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from secrets import token_hex
from typing import Any, Literal, NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Row, Select, Text, cast, func, select

from .people import ImageEntry, PersonSummary
from .tables import audit, batches, changes, galleries, gallery_keys, identities, images, models, now

# A worker that is further behind reads the whole gallery.
_ROWS_KEPT = 5_000

DELETE_CHECKIN = "delete_checkin"

KeyRole = Literal["identify", "manage", "checkins", "metrics"]
ISSUED = "create_key"  # the audit trail's action
EVER_ISSUED = f"SELECT EXISTS (SELECT 1 FROM audit WHERE action = '{ISSUED}')"


_keys = gallery_keys.c
_ROWS = select(_keys.id, galleries.c.name, _keys.role, _keys.label, _keys.created_at).where(
    galleries.c.id == _keys.gallery_id
)


# Whom a gallery's latest writes concerned, so that a worker catches up by reading those people alone.
#
# Triggers note a person's id whenever their row or one of their images changes, so no write can forget to.
# Each token is marked among those notes, at the point where the gallery took it.


def mark_change(connection: Connection, gallery_id: str, token: str) -> None:
    connection.execute(changes.insert(), {"gallery_id": gallery_id, "token": token})
    oldest_kept = _latest_first(gallery_id).offset(_ROWS_KEPT).limit(1).scalar_subquery()
    connection.execute(changes.delete().where(changes.c.gallery_id == gallery_id, changes.c.id < oldest_kept))


def people_changed_since(connection: Connection, gallery_id: str, token: str) -> set[str] | None:
    """None if that is not known: the token is too old, or from another history."""
    marked = connection.scalar(_latest_first(gallery_id).where(changes.c.token == token).limit(1))
    if marked is None:
        return None
    later = select(changes.c.identity_id).where(changes.c.gallery_id == gallery_id, changes.c.id > marked)
    return set(connection.scalars(later.where(changes.c.identity_id.is_not(None))))


def forget_changes(connection: Connection, gallery_id: str) -> None:
    connection.execute(changes.delete().where(changes.c.gallery_id == gallery_id))


def read_person_summaries(
    connection: Connection, gallery_id: str, people: Collection[str] | None
) -> dict[str, PersonSummary]:
    """Of those `people` who are in the gallery, or of everyone, in the order of their creation."""
    query = select(identities.c.created_at, identities.c.id, *(identities.c[name] for name in PersonSummary._fields))
    rows = sorted(map(tuple, _rows_of(connection, query, identities.c.id, gallery_id, people)))
    return {row[1]: PersonSummary(*row[2:-1]) for row in rows}


def read_image_entries(connection: Connection, gallery_id: str, people: Collection[str] | None) -> list[ImageEntry]:
    """The images of those `people` who are in the gallery, or of everyone."""
    query = select(*(images.c[name] for name in ImageEntry._fields))
    return [ImageEntry._make(row[:-1]) for row in _rows_of(connection, query, images.c.identity_id, gallery_id, people)]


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
    """Setting the id, even to itself, would make SQLite check every row that refers to it."""
    values = {name: value for name, value in asdict(gallery).items() if name != "id"}
    connection.execute(galleries.update().where(galleries.c.id == gallery.id), values)


def delete_gallery_row(connection: Connection, gallery_id: str) -> None:
    connection.execute(galleries.delete().where(galleries.c.id == gallery_id))
    forget_changes(connection, gallery_id)


def galleries_with_expired_people(connection: Connection, now: float) -> Sequence[str]:
    """Their names."""
    return connection.scalars(select(galleries.c.name).where(galleries.c.first_expiry <= now)).all()


def gallery_summaries(connection: Connection) -> list[GallerySummary]:
    counts = (
        select(func.count()).where(t.c.gallery_id == galleries.c.id).scalar_subquery() for t in (identities, images)
    )
    rows = connection.execute(select(galleries.c.name, galleries.c.recipe, galleries.c.revision, *counts))
    return sorted(GallerySummary(name, recipe["recipe"], *numbers) for name, recipe, *numbers in rows)


def model_header(connection: Connection, gallery_id: str) -> ModelHeader | None:
    columns = models.c.fit_id, models.c.image_count, models.c.fingerprint
    row = connection.execute(select(*columns).where(models.c.gallery_id == gallery_id)).first()
    return ModelHeader(*row) if row else None


def model_data(connection: Connection, gallery_id: str) -> bytes:
    return connection.execute(select(models.c.data).where(models.c.gallery_id == gallery_id)).scalar_one()


def delete_model(connection: Connection, gallery_id: str) -> None:
    connection.execute(models.delete().where(models.c.gallery_id == gallery_id))


def replace_model(connection: Connection, gallery_id: str, header: ModelHeader, data: bytes) -> None:
    """A kernel model contains its training faces, so no earlier one is kept.

    SQLite overwrites one of the same length where it lies, which saves writing zeros over it.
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


class AuditFilter(NamedTuple):
    identity_id: str | None = None
    since: str | None = None  # in the form of `now()`
    until: str | None = None
    with_predecessors: bool = True  # the erased galleries that had this name


def insert_audit_event(
    connection: Connection, gallery: str, action: str, request_id: str | None, subjects: dict[str, Any]
) -> None:
    values = {"at": now(), "gallery": gallery, "action": action, "request_id": request_id, "subjects": subjects}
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


def insert_key(connection: Connection, gallery_id: str, key: KeyRow, digest: str) -> None:
    values = {"id": key.id, "role": key.role, "label": key.label, "created_at": key.created_at}
    connection.execute(gallery_keys.insert(), values | {"gallery_id": gallery_id, "digest": digest})


def find_key(connection: Connection, digest: str) -> tuple[KeyRow, str] | None:
    """The key, and its gallery's token."""
    row = connection.execute(_ROWS.add_columns(galleries.c.token).where(_keys.digest == digest)).first()
    return (KeyRow(*row[:-1]), row[-1]) if row else None


def all_keys(connection: Connection) -> list[KeyRow]:
    return [KeyRow(*row) for row in connection.execute(_ROWS.order_by(galleries.c.name, _keys.created_at, _keys.id))]


def delete_key_row(connection: Connection, key_id: str) -> bool:
    return bool(connection.execute(gallery_keys.delete().where(_keys.id == key_id)).rowcount)


def first_issue(connection: Connection) -> dict[str, Any] | None:
    """The audit event that closed the store to requests with no key, without its id."""
    row = connection.execute(select(audit).where(audit.c.action == ISSUED).order_by(audit.c.id).limit(1)).first()
    return {name: value for name, value in row._asdict().items() if name != "id"} if row else None
