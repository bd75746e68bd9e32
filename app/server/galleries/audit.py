"""Read a gallery's audit trail. `Change.audit` writes it."""

import json
from datetime import datetime
from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, Text, cast, func, select

from ...gallery.names import DEFAULT_GALLERY
from ...store.rows import find_gallery
from ...store.store import Store
from ...store.tables import audit
from ...times import parse_period
from ..http.parameters import Cursor, Gallery, Limit, Since, Until, number_from_cursor, to_cursor
from ..http.roles import Caller
from ..http.routing import Router

router = Router(tags=["galleries"])


class AuditEvent(BaseModel):
    id: int
    at: datetime
    gallery: str
    action: str = Field(examples=["delete_identity"])
    request_id: str | None = Field(description="Null for a command that ran on the store itself.")
    subjects: dict[str, Any] = Field(description="The ids concerned, or the new recipe. Never a name or a face.")


class AuditPage(BaseModel):
    items: list[AuditEvent]
    next_cursor: str | None


@router.get("/audit")
def list_audit_events(
    store: Store,
    caller: Caller,
    gallery: Gallery = DEFAULT_GALLERY,
    identity_id: Annotated[
        str | None, Query(max_length=64, description="Only the events of this person, even if they have been erased.")
    ] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> AuditPage:
    """List enrolments, edits, deletions, exports, imports and recipe changes, the newest first."""
    query = select(audit).where(audit.c.gallery == gallery).order_by(audit.c.id.desc()).limit(limit + 1)
    if (before := number_from_cursor(cursor)) is not None:
        query = query.where(audit.c.id < before)
    if identity_id is not None:
        query = query.where(_mentions(identity_id))
    with store.database.read() as connection:
        row = find_gallery(connection, gallery)
        since, until = parse_period(since, until, row.time_zone if row else "UTC")
        if since is not None:
            query = query.where(audit.c.at >= since)
        if until is not None:
            query = query.where(audit.c.at < until)
        if caller.gallery:  # a gallery's key must not see the events of a deleted gallery that had the same name
            deletions = select(func.max(audit.c.id)).where(
                audit.c.gallery == gallery, audit.c.action == "delete_gallery"
            )
            query = query.where(audit.c.id > (connection.scalar(deletions) or 0))
        events = [AuditEvent(**event._asdict()) for event in connection.execute(query)]
    next_cursor = to_cursor(events[limit - 1].id) if len(events) > limit else None
    return AuditPage(items=events[:limit], next_cursor=next_cursor)


def history_of(connection: Connection, gallery: str, identity_id: str) -> list[dict[str, Any]]:
    """Return a person's audit events, oldest first, including those of identities that were merged into theirs.

    An event that also concerns other people is reduced to this person's own ids.
    """
    own_ids, events = [identity_id], {}
    for own_id in own_ids:  # the list grows with each merge that is found
        for event in connection.execute(select(audit).where(audit.c.gallery == gallery, _mentions(own_id))):
            events[event.id] = event._asdict()
            if event.action == "merge_identities" and event.subjects["identity_ids"][1] not in own_ids:
                own_ids.append(event.subjects["identity_ids"][1])
    for fields in events.values():
        named = fields["subjects"]["identity_ids"]
        if not set(named) <= set(own_ids):
            fields["subjects"] = {"identity_ids": [named_id for named_id in named if named_id in own_ids]}
    return [events[event_id] for event_id in sorted(events)]


def _mentions(identity_id: str) -> ColumnElement[bool]:
    # Ids are random, so finding one in the JSON's text is exact, and the same on both databases.
    return cast(audit.c.subjects, Text).contains(json.dumps(identity_id), autoescape=True)
