"""The audit trail. It holds ids, never names or faces, so it can outlive the people in it."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from .rows import now
from .tables import audit


class Event(NamedTuple):
    id: int
    at: str
    gallery: str
    action: str
    request_id: str | None
    subjects: dict[str, Any]


def record(connection: Connection, gallery: str, action: str, request_id: str | None, subjects: dict[str, Any]) -> None:
    values = {"at": now(), "gallery": gallery, "action": action, "request_id": request_id, "subjects": subjects}
    connection.execute(audit.insert(), values)


def latest(connection: Connection, gallery: str, before: int | None, limit: int) -> list[Event]:
    query = select(audit).where(audit.c.gallery == gallery).order_by(audit.c.id.desc()).limit(limit)
    return [Event(*row) for row in connection.execute(query if before is None else query.where(audit.c.id < before))]
