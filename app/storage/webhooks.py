"""Where a gallery's check-ins are posted, and how far that has got. The log itself is the outbox."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, exists, func, select

from .checkins import last_id
from .tables import checkins, galleries, webhooks


class WebhookRow(NamedTuple):
    url: str
    secret: str
    delivered_id: int
    failures: int = 0
    last_error: str | None = None
    not_before: float = 0.0
    lease: str | None = None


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
    free = webhooks.update().where(webhooks.c.gallery_id == gallery_id, webhooks.c.not_before <= now)
    connection.execute(free.values(lease=lease, not_before=now + seconds))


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


_BEHIND = select(galleries.c.name, galleries.c.id, webhooks.c.not_before).where(
    galleries.c.id == webhooks.c.gallery_id,
    exists().where(checkins.c.gallery_id == webhooks.c.gallery_id, checkins.c.id > webhooks.c.delivered_id),
)


def due(connection: Connection, now: float) -> list[Due]:
    """The galleries that have a row to post, and neither wait to try again nor are being served."""
    return [Due(name, gallery_id) for name, gallery_id, not_before in connection.execute(_BEHIND) if not_before <= now]
