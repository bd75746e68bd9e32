"""A gallery's webhook: its settings, its signatures, and delivery in order and at least once.

The check-in log is the outbox, and the webhook's row holds the id of the last check-in delivered. Every worker polls
for galleries with undelivered events. The worker that takes a gallery's lease posts them, and advances that id after
each. Removals are read from the audit trail in the same way.
"""

import asyncio
import hashlib
import hmac
import logging
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from functools import cache, partial
from ssl import SSLCertVerificationError, SSLContext, SSLError
from threading import Event, Thread
from typing import Any, Literal, NamedTuple, TypeAlias

import httpx
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json
from sqlalchemy import Connection, Float, Row, Update, bindparam, exists, select

from ...errors import Code, KernelfaceError
from ...process import certificate_advice, proxy_for, tls_context
from ...store.rows import fetch_identities
from ...store.store import Store
from ...store.tables import audit, checkins, galleries, new_id, webhooks
from ...times import seconds_of
from ..http.parameters import GalleryName, IfGalleryVersion, require_gallery_version
from ..http.roles import Role
from ..http.routing import Router
from ..http.workers import in_background, log_failures
from . import log

router = Router("/galleries/{name}/webhook", tags=["checkins"], role=Role.MAIN)

_WebhookRow: TypeAlias = Row[*tuple[Any, ...]]  # the columns of `webhooks`, and the gallery's name as `gallery`

_PREFIX = "whsec_"
_KEY_BYTES = range(24, 65)

_POLL_SECONDS = 0.25  # well within the second that a check-in may take to be posted
ANSWER_SECONDS = 15.0  # the shortest timeout that the Standard Webhooks specification advises
LEASE_SECONDS = ANSWER_SECONDS + 5  # then another worker may take over, in case the lease's holder was killed
FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 5.0, 300.0
_STOPPING_SECONDS = 3.0

_WEBHOOKS = select(webhooks, galleries.c.name.label("gallery")).where(galleries.c.id == webhooks.c.gallery_id)
# The clock is read when a statement runs, so a long wait for the lock does not use up a lease.
_NOW = bindparam("now", type_=Float, callable_=lambda: time.time())
_WAIT_SECONDS = webhooks.c.not_before - _NOW
# A wait that is longer than any retry's was written while the clock was wrong, and is ignored.
_MAY_BE_TRIED = ~webhooks.c.disabled & ((_WAIT_SECONDS <= 0) | (_WAIT_SECONDS > _MAX_RETRY_SECONDS + 30))
_IS_REMOVAL = (audit.c.gallery == galleries.c.name) & (audit.c.action == log.REMOVAL_ACTION)
# The webhooks that have an event to post, and are neither leased nor awaiting a retry.
DUE_WEBHOOKS = _WEBHOOKS.where(
    _MAY_BE_TRIED,
    exists().where(checkins.c.gallery_id == webhooks.c.gallery_id, checkins.c.id > webhooks.c.delivered_id)
    | exists().where(_IS_REMOVAL, audit.c.id > webhooks.c.delivered_removal_id),
)

_logger = logging.getLogger("kernelface")


class WebhookUpdate(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: str = Field(max_length=2_000, examples=["https://crm.example/checkins"])
    secret: str | None = Field(
        None,
        max_length=200,
        description="`whsec_` and 24 to 64 bytes in base64. If left out, the webhook keeps its secret, or gets one.",
    )
    removals: bool | None = Field(
        None, description="Whether to post `checkin.removed` too. If left out, it is unchanged. It starts as false."
    )


class Webhook(BaseModel):
    url: str
    secret: str = Field(description="Any Standard Webhooks library can check a message's signature with this.")
    removals: bool


class WebhookStatus(BaseModel):
    state: Literal["ok", "failing", "log_off"] = Field(description="`log_off`: there are no check-ins to post.")
    host: str = Field(description="The URL's host. Only the main key can read the rest.", examples=["crm.example"])
    undelivered: int
    lag_seconds: float = Field(description="The age of the oldest undelivered event, or 0.")
    failures: int = Field(description="How many attempts to deliver that event have failed.")
    last_error: str | None = Field(examples=["The receiver answered 500."])
    next_attempt_at: datetime | None
    disabled: bool = Field(description="The receiver answered 410. Nothing is tried until the webhook is set again.")


@router.put("", errors=[Code.GALLERY_NOT_FOUND, Code.STALE_REVISION])
def set_webhook(store: Store, name: GalleryName, update: WebhookUpdate, if_version: IfGalleryVersion = None) -> Webhook:
    """Post each check-in from now on. Setting the webhook again retries its undelivered events at once."""
    url, secret = _clean_url(update.url), None if update.secret is None else _clean_secret(update.secret)
    with store.changing(name) as change:
        change.before.require_existing()
        require_gallery_version(change.before.gallery, if_version)
        connection, gallery_id = change.connection, change.gallery_id()
        if earlier := _find_webhook(connection, gallery_id):
            secret, removal_id = secret or earlier.secret, earlier.delivered_removal_id
        else:
            secret, removal_id = secret or _encode_secret(secrets.token_bytes(32)), None
        if update.removals is False:
            removal_id = None
        elif update.removals and removal_id is None:
            removal_id = log.last_removal_id(connection, name)
        values = {"url": url, "secret": secret, "delivered_removal_id": removal_id}
        values |= {"failures": 0, "not_before": 0, "lease": None, "disabled": False}
        if earlier:
            connection.execute(_update(gallery_id).values(values))
        else:
            start = {"gallery_id": gallery_id, "delivered_id": log.last_checkin_id(connection, gallery_id)}
            connection.execute(webhooks.insert(), values | start)
        change.audit("set_webhook", host=_host(url))
        change.apply()
    return Webhook(url=url, secret=secret, removals=removal_id is not None)


@router.get("", errors=[Code.GALLERY_NOT_FOUND, Code.WEBHOOK_NOT_FOUND])
def get_webhook(store: Store, name: GalleryName) -> Webhook:
    """Get the webhook's URL and secret. GET /galleries/{name} gives the status of its deliveries."""
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, name)
        snapshot.require_existing()
        webhook = _find_webhook(connection, snapshot.gallery.id)
    if webhook is None:
        raise KernelfaceError(Code.WEBHOOK_NOT_FOUND, "This gallery has no webhook. PUT sets one.")
    return Webhook(url=webhook.url, secret=webhook.secret, removals=webhook.delivered_removal_id is not None)


@router.delete("", status_code=204, errors=[Code.GALLERY_NOT_FOUND, Code.STALE_REVISION])
def delete_webhook(store: Store, name: GalleryName, if_version: IfGalleryVersion = None) -> None:
    """Stop posting. Undelivered check-ins stay in the log."""
    with store.changing(name) as change:
        change.before.require_existing()
        require_gallery_version(change.before.gallery, if_version)
        if change.connection.execute(webhooks.delete().where(webhooks.c.gallery_id == change.gallery_id())).rowcount:
            change.audit("delete_webhook")
            change.apply()


def skip_to_end(connection: Connection, gallery_id: str) -> None:
    """Mark every check-in as delivered, so that imported check-ins are not posted."""
    connection.execute(_update(gallery_id).values(delivered_id=log.last_checkin_id(connection, gallery_id), lease=None))


def webhook_status(connection: Connection, gallery_id: str) -> WebhookStatus | None:
    webhook = _find_webhook(connection, gallery_id)
    if webhook is None:
        return None
    removals, is_undelivered = _undelivered_removals(connection, webhook), checkins.c.id > webhook.delivered_id
    first_checkin = log.page_of_checkins(connection, gallery_id, is_undelivered, limit=1)
    waiting_since = min([*map(log.recorded_at, first_checkin), *(removal.at for removal in removals)], default=None)
    failing = webhook.disabled or bool(waiting_since and webhook.failures)
    awaits_retry = failing and webhook.lease is None and not webhook.disabled
    return WebhookStatus(
        state="log_off" if log.keep_days(connection, gallery_id) is None else "failing" if failing else "ok",
        host=_host(webhook.url),
        undelivered=log.count_checkin_rows(connection, gallery_id, is_undelivered) + len(removals),
        lag_seconds=max(0.0, round(time.time() - seconds_of(waiting_since), 1)) if waiting_since else 0.0,
        failures=webhook.failures if failing else 0,
        last_error=webhook.last_error if failing else None,
        next_attempt_at=datetime.fromtimestamp(webhook.not_before, UTC) if awaits_retry else None,
        disabled=webhook.disabled,
    )


def _find_webhook(connection: Connection, gallery_id: str) -> _WebhookRow | None:
    return connection.execute(_WEBHOOKS.where(webhooks.c.gallery_id == gallery_id)).first()


def _update(gallery_id: str) -> Update:
    return webhooks.update().where(webhooks.c.gallery_id == gallery_id)


def _undelivered_removals(connection: Connection, webhook: _WebhookRow, limit: int | None = None) -> Sequence[Row[Any]]:
    if webhook.delivered_removal_id is None:
        return []
    return log.read_removals(connection, webhook.gallery, webhook.delivered_removal_id, limit)


def _clean_url(text: str) -> str:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text.strip())
        # httpx percent-encodes a character that a host may not contain, such as a space, and does not refuse it.
        if url.scheme in ("http", "https") and url.host and "%" not in url.host and (url.port or 0) in range(2**16):
            return str(url)
    raise KernelfaceError(
        Code.INVALID_REQUEST, "The address must be a whole http or https URL, such as https://crm.example/checkins."
    )


def _host(url: str) -> str:
    """Return only the host, because the rest of a URL often holds a password or a token."""
    return httpx.URL(url).netloc.decode()


def _clean_secret(secret: str) -> str:
    with suppress(ValueError):
        if len(key := _decode_secret(secret.strip())) in _KEY_BYTES:
            return _encode_secret(key)
    raise KernelfaceError(
        Code.INVALID_REQUEST,
        "The secret must be whsec_ and then 24 to 64 bytes in base64, as `openssl rand -base64 32` prints them. "
        "Leave it out, and one is made for you.",
    )


def _decode_secret(secret: str) -> bytes:
    text = secret.removeprefix(_PREFIX).rstrip("=")
    return b64decode(text + "=" * (-len(text) % 4), validate=True)


def _encode_secret(key: bytes) -> str:
    return _PREFIX + b64encode(key).decode()


class _Event(NamedTuple):
    type: str
    at: str
    data: dict[str, object]
    key: str  # unique among the gallery's events. A row's id alone is not, because a restore can reuse it
    progress: dict[str, int]  # the webhook's columns, once the event is delivered


def run_webhook_delivery(store: Store) -> AbstractContextManager[None]:
    return in_background("webhooks", partial(_poll, store))


def _poll(store: Store, stop: Event) -> None:
    """Start a thread for each gallery with undelivered events, so that a dead receiver delays no other gallery."""
    senders: dict[str, Thread] = {}
    tls = cache(tls_context)  # loading the certificates is slow, and most servers never post
    while not stop.wait(_POLL_SECONDS):
        with _logging_failures(stop), store.database.read() as connection:
            for webhook in connection.execute(DUE_WEBHOOKS).all():
                if (sender := senders.get(webhook.gallery)) is None or not sender.is_alive():
                    senders[webhook.gallery] = Thread(target=_send, args=(store, webhook, tls, stop), daemon=True)
                    senders[webhook.gallery].start()
    deadline = time.monotonic() + _STOPPING_SECONDS
    for sender in senders.values():
        sender.join(max(0, deadline - time.monotonic()))


def _send(store: Store, due: _WebhookRow, tls: Callable[[], SSLContext], stop: Event) -> None:
    """Post events until none is left, the receiver fails, or the lease is lost.

    The first transaction takes the lease, and each later one saves a post's result. Each also reads a single event,
    so that a person who has been erased meanwhile is not sent.
    """
    lease, gallery_id = new_id(), due.gallery_id
    if_leased = _update(gallery_id).where(webhooks.c.lease == lease)
    update = _update(gallery_id).where(_MAY_BE_TRIED).values(lease=lease, not_before=_NOW + LEASE_SECONDS)
    with _logging_failures(stop):
        while True:
            with store.database.write(f"{due.gallery}/webhook") as connection:
                connection.execute(update)
                webhook = _find_webhook(connection, gallery_id)
                if webhook is None or webhook.lease != lease:
                    return
                event = _next_event(connection, webhook)
                if event is None or stop.is_set():
                    connection.execute(if_leased.values(lease=None, not_before=0))
                    return
            update = if_leased.values(asyncio.run(_post(webhook, event, tls())))


def _next_event(connection: Connection, webhook: _WebhookRow) -> _Event | None:
    """Removals are posted before check-ins, so that a wrong check-in is withdrawn before its correction arrives."""
    for removal in _undelivered_removals(connection, webhook, limit=1):
        checkin_id, progress = removal.subjects["checkin_id"], {"delivered_removal_id": removal.id}
        return _Event("checkin.removed", removal.at, {"id": checkin_id}, f"removed {checkin_id} {removal.at}", progress)
    for row in log.page_of_checkins(connection, webhook.gallery_id, checkins.c.id > webhook.delivered_id, limit=1):
        if person := fetch_identities(connection, [row.identity_id]).get(row.identity_id):
            data = log.CheckinItem.of(row, person).model_dump()
            return _Event("checkin.recorded", row.at, data, f"{row.id} {row.at}", {"delivered_id": row.id})
    return None


async def _post(webhook: _WebhookRow, event: _Event, tls: SSLContext) -> dict[str, object]:
    """Post an event, and return the webhook's new columns. asyncio allows one deadline for the whole exchange."""
    url, data = webhook.url, {"gallery": webhook.gallery} | event.data
    body = to_json({"type": event.type, "timestamp": datetime.fromisoformat(event.at), "data": data})
    try:
        async with (
            asyncio.timeout(ANSWER_SECONDS),
            httpx.AsyncClient(proxy=proxy_for(url), verify=tls, trust_env=False, timeout=None) as client,
            client.stream("POST", url, content=body, headers=_signed_headers(webhook, event, body)) as answer,
        ):
            pass  # the response's body is never read
    except TimeoutError:
        return _failure(webhook, f"The receiver did not answer within {ANSWER_SECONDS:g} s.")
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        return _failure(webhook, _unreachable(error))
    if answer.is_success:
        return {**event.progress, "failures": 0, "last_error": None, "not_before": _NOW + LEASE_SECONDS}
    if answer.status_code == httpx.codes.GONE:
        reason = "The receiver answered 410, so posting has stopped. Save the webhook to resume."
        return _failure(webhook, reason) | {"disabled": True}
    advice = " Redirects are not followed: set the address that it moved to." if answer.is_redirect else ""
    reason, wait = f"The receiver answered {answer.status_code}.{advice}", answer.headers.get("retry-after", "")
    return _failure(webhook, reason, float(wait) if wait.isdecimal() else 0)


def _signed_headers(webhook: _WebhookRow, event: _Event, body: bytes) -> dict[str, str]:
    """A receiver drops a message whose id it has seen, so every attempt at one event has the same id."""
    message_id = "msg_" + hashlib.sha256(f"{webhook.gallery_id} {event.key}".encode()).hexdigest()[:32]
    attempted_at = str(int(time.time()))
    signature = hmac.digest(_decode_secret(webhook.secret), f"{message_id}.{attempted_at}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "user-agent": "kernelface",
        "webhook-id": message_id,
        "webhook-timestamp": attempted_at,
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }


def _failure(webhook: _WebhookRow, reason: str, retry_after: float = 0) -> dict[str, object]:
    """Log a failed post, and return the columns that release the lease and plan the retry."""
    _logger.warning("a webhook failed", extra={"fields": {"gallery": webhook.gallery, "cause": reason}})
    backoff = FIRST_RETRY_SECONDS * 2 ** min(webhook.failures, 20)
    retry_at = time.time() + min(max(backoff, retry_after), _MAX_RETRY_SECONDS)
    return {"failures": webhook.failures + 1, "last_error": reason, "not_before": retry_at, "lease": None}


def _unreachable(error: Exception) -> str:
    """Describe a connection error without its own text, which may quote a password in the URL."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, SSLError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, SSLCertVerificationError):
        return f"The receiver's certificate is not trusted ({cause.verify_message}). {certificate_advice()}."
    if cause:
        return "TLS failed. Check that the receiver speaks HTTPS on that port."
    if isinstance(error, httpx.ConnectError):
        return "Nothing could be reached at the address. Check its host and port."
    return f"The connection failed ({type(error).__name__})."


def _logging_failures(stop: Event) -> AbstractContextManager[None]:
    """Log any failure, and then pause, so that a database outage does not fill the server's log."""
    return log_failures("check-ins could not be posted", then=partial(stop.wait, FIRST_RETRY_SECONDS))
