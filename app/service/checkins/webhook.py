"""A gallery's webhook: its address and secret, and how its deliveries stand."""

import time
from contextlib import suppress
from typing import Literal, NamedTuple

from httpx import URL, InvalidURL
from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...storage import audit, checkins, webhooks
from ...storage.webhooks import WebhookRow
from ..state.store import Store
from ..times import seconds_of
from ..versions import require_gallery_as_seen
from .signing import clean_secret, new_secret


class WebhookStatus(NamedTuple):
    state: Literal["ok", "failing", "log_off"]
    host: str
    undelivered: int
    lag_seconds: float
    failures: int
    last_error: str | None
    next_attempt_at: float | None
    disabled: bool


def set_webhook(
    store: Store, gallery: str, url: str, secret: str | None, removals: bool | None, if_version: str | None = None
) -> WebhookRow:
    """A new one starts at the log's end. One that is mended goes on from where it was stuck, at once."""
    url, secret = _clean_url(url), None if secret is None else clean_secret(secret)
    with store.changing(gallery) as change:
        change.before.require_existing()
        require_gallery_as_seen(change.before.gallery, if_version)
        connection, gallery_id = change.connection, change.gallery_id()
        earlier = webhooks.find(connection, gallery_id)
        webhook = earlier or WebhookRow(url, new_secret(), checkins.last_id(connection, gallery_id))
        webhook = webhook._replace(
            url=url, secret=secret or webhook.secret, failures=0, not_before=0, lease=None, disabled=False
        )
        if removals is False:
            webhook = webhook._replace(delivered_removal_id=None)
        elif removals and webhook.delivered_removal_id is None:
            webhook = webhook._replace(delivered_removal_id=audit.last_removal_id(connection, gallery))
        if earlier:
            webhooks.update(connection, gallery_id, **webhook._asdict())
        else:
            webhooks.add(connection, gallery_id, webhook)
        change.audit("set_webhook", host=_host(url))
        change.renamed()
    return webhook


def get_webhook(store: Store, gallery: str) -> WebhookRow:
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        snapshot.require_existing()
        webhook = webhooks.find(connection, snapshot.gallery.id)
    if webhook is None:
        raise KernelfaceError(Code.WEBHOOK_NOT_FOUND, "This gallery has no webhook. PUT sets one.")
    return webhook


def delete_webhook(store: Store, gallery: str, if_version: str | None = None) -> None:
    with store.changing(gallery) as change:
        change.before.require_existing()
        require_gallery_as_seen(change.before.gallery, if_version)
        if webhooks.find(change.connection, change.gallery_id()):
            webhooks.delete(change.connection, change.gallery_id())
            change.audit("delete_webhook")
            change.renamed()


def webhook_status(connection: Connection, gallery_id: str) -> WebhookStatus | None:
    webhook = webhooks.find(connection, gallery_id)
    if webhook is None:
        return None
    removals = webhooks.undelivered_removals(connection, gallery_id, webhook)
    first_checkin = checkins.page(connection, gallery_id, after=webhook.delivered_id, limit=1)
    waiting_since = min([row.made_at for row in first_checkin] + [removal.at for removal in removals], default=None)
    failing = webhook.disabled or bool(waiting_since and webhook.failures)
    return WebhookStatus(
        state="log_off" if checkins.keep_days(connection, gallery_id) is None else "failing" if failing else "ok",
        host=_host(webhook.url),
        undelivered=webhooks.count_undelivered(connection, gallery_id, webhook.delivered_id) + len(removals),
        lag_seconds=max(0.0, round(time.time() - seconds_of(waiting_since), 1)) if waiting_since else 0.0,
        failures=webhook.failures if failing else 0,
        last_error=webhook.last_error if failing else None,
        next_attempt_at=webhook.not_before if failing and webhook.lease is None and not webhook.disabled else None,
        disabled=webhook.disabled,
    )


def _clean_url(text: str) -> str:
    with suppress(InvalidURL, ValueError):
        url = URL(text.strip())
        # httpx escapes what a host may not hold, such as a space, in place of refusing it.
        if url.scheme in ("http", "https") and url.host and "%" not in url.host and (url.port or 0) in range(2**16):
            return str(url)
    raise KernelfaceError(
        Code.INVALID_REQUEST, "The address must be a whole http or https URL, such as https://crm.example/checkins."
    )


def _host(url: str) -> str:
    """The rest of an address often holds a password or a token."""
    return URL(url).netloc.decode()
