"""A gallery's webhook: its address and secret, and how its deliveries stand."""

import time
from typing import Literal, NamedTuple

from httpx import URL
from sqlalchemy import Connection

from ...storage import checkins, webhooks
from ..times import seconds_of


class WebhookStatus(NamedTuple):
    state: Literal["ok", "failing", "log_off"]
    host: str
    undelivered: int
    lag_seconds: float
    failures: int
    last_error: str | None
    next_attempt_at: float | None


def webhook_status(connection: Connection, gallery_id: str) -> WebhookStatus | None:
    webhook = webhooks.find(connection, gallery_id)
    if webhook is None:
        return None
    waiting = checkins.page(connection, gallery_id, after=webhook.delivered_id, limit=1)
    failing = bool(waiting and webhook.failures)
    return WebhookStatus(
        "log_off" if checkins.keep_days(connection, gallery_id) is None else "failing" if failing else "ok",
        URL(webhook.url).netloc.decode(),
        webhooks.count_undelivered(connection, gallery_id, webhook.delivered_id),
        max(0.0, round(time.time() - seconds_of(waiting[0].at), 1)) if waiting else 0.0,
        webhook.failures if failing else 0,
        webhook.last_error if failing else None,
        webhook.not_before if failing and webhook.lease is None else None,
    )
