"""The audit trail. It holds ids, never names or faces, so it can outlive the people in it."""

import json
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Text, cast, func, select

from .rows import now
from .tables import audit

DELETE_CHECKIN = "delete_checkin"


class Event(NamedTuple):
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


class Filter(NamedTuple):
    identity_id: str | None = None
    since: str | None = None  # in the form of `now()`
    until: str | None = None
    with_predecessors: bool = True  # the erased galleries that had this name


def record(connection: Connection, gallery: str, action: str, request_id: str | None, subjects: dict[str, Any]) -> None:
    values = {"at": now(), "gallery": gallery, "action": action, "request_id": request_id, "subjects": subjects}
    connection.execute(audit.insert(), values)


def latest(
    connection: Connection, gallery: str, wanted: Filter, before: int | None = None, limit: int | None = None
) -> list[Event]:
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
    return [Event(*row) for row in connection.execute(query)]


def is_removal(gallery: str | ColumnElement[str]) -> ColumnElement[bool]:
    return (audit.c.gallery == gallery) & (audit.c.action == DELETE_CHECKIN)


def removals(connection: Connection, gallery: str | ColumnElement[str], after: int, limit: int | None) -> list[Removal]:
    query = select(audit).where(is_removal(gallery), audit.c.id > after).order_by(audit.c.id).limit(limit)
    return [Removal(row.id, row.at, row.subjects["checkin_id"]) for row in connection.execute(query)]


def last_removal_id(connection: Connection, gallery: str) -> int:
    return connection.scalar(select(func.max(audit.c.id)).where(is_removal(gallery))) or 0
