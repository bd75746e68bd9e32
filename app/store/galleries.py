"""SQL for galleries, their models, their change logs, their API keys and the audit trail."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from secrets import token_hex
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Text, cast, func, select

from .tables import audit, changes, galleries, gallery_keys, identities, images, models, now

# Rows of the change log that are kept for each gallery. A worker that is further behind reads the whole gallery.
CHANGE_LOG_ROWS = 5_000

# Actions of the audit trail that queries look for.
DELETE_CHECKIN = "delete_checkin"
CREATE_KEY = "create_key"
ANY_KEY_ISSUED_QUERY = f"SELECT EXISTS (SELECT 1 FROM audit WHERE action = '{CREATE_KEY}')"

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


class AuditFilter(NamedTuple):
    identity_id: str | None = None
    since: str | None = None  # in the form of `now()`
    until: str | None = None
    with_predecessors: bool = True  # include the events of deleted galleries that had the same name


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
