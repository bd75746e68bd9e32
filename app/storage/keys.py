"""The keys that each open one gallery. Only a key's hash is stored."""

from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, select

from .tables import audit, galleries, gallery_keys

KeyRole = Literal["identify", "manage", "checkins", "metrics"]
ISSUED = "create_key"  # the audit trail's action
EVER_ISSUED = f"SELECT EXISTS (SELECT 1 FROM audit WHERE action = '{ISSUED}')"


class KeyRow(NamedTuple):
    id: str
    gallery: str
    role: KeyRole
    label: str
    created_at: str


_keys = gallery_keys.c
_ROWS = select(_keys.id, galleries.c.name, _keys.role, _keys.label, _keys.created_at).where(
    galleries.c.id == _keys.gallery_id
)


def add(connection: Connection, gallery_id: str, key: KeyRow, digest: str) -> None:
    values = {"id": key.id, "role": key.role, "label": key.label, "created_at": key.created_at}
    connection.execute(gallery_keys.insert(), values | {"gallery_id": gallery_id, "digest": digest})


def find(connection: Connection, digest: str) -> tuple[KeyRow, str] | None:
    """The key, and its gallery's token."""
    row = connection.execute(_ROWS.add_columns(galleries.c.token).where(_keys.digest == digest)).first()
    return (KeyRow(*row[:-1]), row[-1]) if row else None


def every(connection: Connection) -> list[KeyRow]:
    return [KeyRow(*row) for row in connection.execute(_ROWS.order_by(galleries.c.name, _keys.created_at, _keys.id))]


def delete(connection: Connection, key_id: str) -> bool:
    return bool(connection.execute(gallery_keys.delete().where(_keys.id == key_id)).rowcount)


def first_issue(connection: Connection) -> dict[str, Any] | None:
    """The audit event that closed the store to requests with no key, without its id."""
    row = connection.execute(select(audit).where(audit.c.action == ISSUED).order_by(audit.c.id).limit(1)).first()
    return {name: value for name, value in row._asdict().items() if name != "id"} if row else None
