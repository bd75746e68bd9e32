"""Where a gallery's check-ins are posted, and how far that has got. The log and the audit trail are the outbox."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, exists, func, select

from .audit import Removal, is_removal, removals
from .checkins import last_id
from .tables import audit, checkins, galleries, webhooks

LONGEST_WAIT_SECONDS = 300.0
# A `not_before` that is further ahead than any wait was written under a wrong clock, and holds nothing back.
_HORIZON_SECONDS = LONGEST_WAIT_SECONDS + 30
_MAY_BE_TRIED = ~webhooks.c.disabled & (
    (webhooks.c.not_before <= bindparam("now")) | (webhooks.c.not_before - _HORIZON_SECONDS > bindparam("now"))
)


class WebhookRow(NamedTuple):
    url: str
    secret: str
    delivered_id: int
    failures: int = 0
    last_error: str | None = None
    not_before: float = 0.0
    lease: str | None = None
    delivered_removal_id: int | None = None
    disabled: bool = False


class Due(NamedTuple):
    gallery: str
    gallery_id: str


def find(connection: Connection, gallery_id: str) -> WebhookRow | None:
    query = select(*(webhooks.c[name] for name in WebhookRow._fields)).where(webhooks.c.gallery_id == gallery_id)
    row = connection.execute(query).first()
    return WebhookRow(*row) if row else None


def add(connection: Connection, gallery_id: str, webhook: WebhookRow) -> None:
    connection.execute(webhooks.insert(), webhook._asdict() | {"gallery_id": gallery_id})


def update(connection: Connection, gallery_id: str, **values: Any) -> None:
    connection.execute(webhooks.update().where(webhooks.c.gallery_id == gallery_id).values(values))


def take_lease(connection: Connection, gallery_id: str, lease: str, now: float, seconds: float) -> None:
    """Unless another worker has it, or a retry is not yet due."""
    free = webhooks.update().where(webhooks.c.gallery_id == gallery_id, _MAY_BE_TRIED)
    connection.execute(free.values(lease=lease, not_before=now + seconds), {"now": now})


def update_if_leased(connection: Connection, gallery_id: str, lease: str | None, /, **values: Any) -> None:
    leased = webhooks.update().where(webhooks.c.gallery_id == gallery_id, webhooks.c.lease == lease)
    connection.execute(leased.values(values))


def delete(connection: Connection, gallery_id: str) -> None:
    connection.execute(webhooks.delete().where(webhooks.c.gallery_id == gallery_id))


def skip_to_end(connection: Connection, gallery_id: str) -> None:
    """So that imported rows are not posted."""
    update(connection, gallery_id, delivered_id=last_id(connection, gallery_id), lease=None)


def count_undelivered(connection: Connection, gallery_id: str, delivered_id: int) -> int:
    query = select(func.count()).where(checkins.c.gallery_id == gallery_id, checkins.c.id > delivered_id)
    return connection.scalar(query) or 0


_DUE = select(galleries.c.name, galleries.c.id).where(
    galleries.c.id == webhooks.c.gallery_id,
    _MAY_BE_TRIED,
    exists().where(checkins.c.gallery_id == webhooks.c.gallery_id, checkins.c.id > webhooks.c.delivered_id)
    | exists().where(is_removal(galleries.c.name), audit.c.id > webhooks.c.delivered_removal_id),
)


def due(connection: Connection, now: float) -> list[Due]:
    """The galleries that have an event to post, and neither wait to try again nor are being served."""
    return [Due(*row) for row in connection.execute(_DUE, {"now": now})]


def undelivered_removals(
    connection: Connection, gallery_id: str, webhook: WebhookRow, limit: int | None = None
) -> list[Removal]:
    if webhook.delivered_removal_id is None:
        return []
    name = select(galleries.c.name).where(galleries.c.id == gallery_id).scalar_subquery()
    return removals(connection, name, webhook.delivered_removal_id, limit)
