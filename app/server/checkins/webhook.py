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
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from functools import cache, partial
from ssl import SSLCertVerificationError, SSLError
from threading import Event, Thread
from typing import NamedTuple

import httpx
from httpx import URL, InvalidURL
from pydantic_core import to_json
from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...process import certificate_advice, proxy_for, tls_context
from ...store.rows import latest_removal_id, person_summaries
from ...store.store import Store
from ...store.tables import new_id
from ...times import seconds_of
from ..http.parameters import require_gallery_version
from ..retention import in_background, log_failures
from . import queries
from .queries import WebhookRow
from .schemas import CheckinItem, Webhook, WebhookStatus, WebhookUpdate

_PREFIX = "whsec_"
_KEY_BYTES = range(24, 65)

_log = logging.getLogger("kernelface")

_POLL_SECONDS = 0.25  # well within the second that a check-in may take to be posted
ANSWER_SECONDS = 15.0  # the shortest timeout that the Standard Webhooks specification advises
LEASE_SECONDS = ANSWER_SECONDS + 5  # then another worker may take over, in case the lease's holder was killed
FIRST_RETRY_SECONDS = 5.0
_STOPPING_SECONDS = 3.0

_tls_context = cache(tls_context)


def _new_secret() -> str:
    return _encode_secret(secrets.token_bytes(32))


def _clean_secret(secret: str) -> str:
    with suppress(ValueError):
        if len(key := _decode_secret(secret.strip())) in _KEY_BYTES:
            return _encode_secret(key)
    raise KernelfaceError(
        Code.INVALID_REQUEST,
        "The secret must be whsec_ and then 24 to 64 bytes in base64, as `openssl rand -base64 32` prints them. "
        "Leave it out, and one is made for you.",
    )


def _signed_headers(secret: str, message_id: str, body: bytes) -> dict[str, str]:
    attempted_at = str(int(time.time()))
    signature = hmac.digest(_decode_secret(secret), f"{message_id}.{attempted_at}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": attempted_at,
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }


def _decode_secret(secret: str) -> bytes:
    text = secret.removeprefix(_PREFIX).rstrip("=")
    return b64decode(text + "=" * (-len(text) % 4), validate=True)


def _encode_secret(key: bytes) -> str:
    return _PREFIX + b64encode(key).decode()


def set_webhook(store: Store, gallery: str, update: WebhookUpdate, if_version: str | None = None) -> Webhook:
    """A new webhook starts at the log's end. An existing webhook resumes at once from its first undelivered event."""
    url, secret = _clean_url(update.url), None if update.secret is None else _clean_secret(update.secret)
    with store.changing(gallery) as change:
        change.before.require_existing()
        require_gallery_version(change.before.gallery, if_version)
        connection, gallery_id = change.connection, change.gallery_id()
        earlier = queries.find_webhook(connection, gallery_id)
        webhook = earlier or WebhookRow(url, _new_secret(), queries.last_checkin_id(connection, gallery_id))
        webhook = webhook._replace(
            url=url, secret=secret or webhook.secret, failures=0, not_before=0, lease=None, disabled=False
        )
        if update.removals is False:
            webhook = webhook._replace(delivered_removal_id=None)
        elif update.removals and webhook.delivered_removal_id is None:
            webhook = webhook._replace(delivered_removal_id=latest_removal_id(connection, gallery))
        if earlier:
            queries.update_webhook_row(connection, gallery_id, **webhook._asdict())
        else:
            queries.insert_webhook(connection, gallery_id, webhook)
        change.audit("set_webhook", host=_host(url))
        change.apply()
    return _settings(webhook)


def get_webhook(store: Store, gallery: str) -> Webhook:
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        snapshot.require_existing()
        webhook = queries.find_webhook(connection, snapshot.gallery.id)
    if webhook is None:
        raise KernelfaceError(Code.WEBHOOK_NOT_FOUND, "This gallery has no webhook. PUT sets one.")
    return _settings(webhook)


def _settings(webhook: WebhookRow) -> Webhook:
    return Webhook(url=webhook.url, secret=webhook.secret, removals=webhook.delivered_removal_id is not None)


def delete_webhook(store: Store, gallery: str, if_version: str | None = None) -> None:
    with store.changing(gallery) as change:
        change.before.require_existing()
        require_gallery_version(change.before.gallery, if_version)
        if queries.find_webhook(change.connection, change.gallery_id()):
            queries.delete_webhook_row(change.connection, change.gallery_id())
            change.audit("delete_webhook")
            change.apply()


def webhook_status(connection: Connection, gallery_id: str) -> WebhookStatus | None:
    webhook = queries.find_webhook(connection, gallery_id)
    if webhook is None:
        return None
    removals = queries.undelivered_removals(connection, gallery_id, webhook)
    first_checkin = queries.page_of_checkins(connection, gallery_id, after=webhook.delivered_id, limit=1)
    waiting_since = min(
        [queries.recorded_at(row) for row in first_checkin] + [removal.at for removal in removals], default=None
    )
    failing = webhook.disabled or bool(waiting_since and webhook.failures)
    awaits_retry = failing and webhook.lease is None and not webhook.disabled
    return WebhookStatus(
        state="log_off" if queries.keep_days(connection, gallery_id) is None else "failing" if failing else "ok",
        host=_host(webhook.url),
        undelivered=queries.count_undelivered(connection, gallery_id, webhook.delivered_id) + len(removals),
        lag_seconds=max(0.0, round(time.time() - seconds_of(waiting_since), 1)) if waiting_since else 0.0,
        failures=webhook.failures if failing else 0,
        last_error=webhook.last_error if failing else None,
        next_attempt_at=datetime.fromtimestamp(webhook.not_before, UTC) if awaits_retry else None,
        disabled=webhook.disabled,
    )


def _clean_url(text: str) -> str:
    with suppress(InvalidURL, ValueError):
        url = URL(text.strip())
        # httpx percent-encodes a character that a host may not contain, such as a space, and does not refuse it.
        if url.scheme in ("http", "https") and url.host and "%" not in url.host and (url.port or 0) in range(2**16):
            return str(url)
    raise KernelfaceError(
        Code.INVALID_REQUEST, "The address must be a whole http or https URL, such as https://crm.example/checkins."
    )


def _host(url: str) -> str:
    """Return only the host, because the rest of a URL often holds a password or a token."""
    return URL(url).netloc.decode()


class _Message(NamedTuple):
    webhook: WebhookRow
    id: str
    body: bytes
    progress: dict[str, int]  # the webhook's columns, once this message is delivered


class _Failure(NamedTuple):
    reason: str
    retry_after: float = 0
    is_gone: bool = False


def run_webhook_delivery(store: Store) -> AbstractContextManager[None]:
    return in_background("webhooks", partial(_poll, store))


def _poll(store: Store, stop: Event) -> None:
    """Start a thread for each gallery with undelivered events, so that a dead receiver delays no other gallery."""
    senders: dict[str, Thread] = {}
    while not stop.wait(_POLL_SECONDS):
        with _logging_failures(stop), store.database.read() as connection:
            for gallery, gallery_id in queries.due_webhooks(connection, time.time()):
                if gallery not in senders or not senders[gallery].is_alive():
                    senders[gallery] = Thread(target=_send, args=(store, gallery, gallery_id, stop), daemon=True)
                    senders[gallery].start()
    deadline = time.monotonic() + _STOPPING_SECONDS
    for sender in senders.values():
        sender.join(max(0, deadline - time.monotonic()))


def _send(store: Store, gallery: str, gallery_id: str, stop: Event) -> None:
    """Post events until none is left, the receiver fails, or the lease is lost."""
    lease, lock = new_id(), f"{gallery}/webhook"
    with _logging_failures(stop):
        with store.database.write(lock) as connection:
            queries.take_lease(connection, gallery_id, lease, time.time(), LEASE_SECONDS)
            message = _next_message(connection, gallery, gallery_id, lease, stop)
        while message:
            failure = asyncio.run(_post(message))
            with store.database.write(lock) as connection:
                _save_result(connection, gallery, gallery_id, message, failure)
                message = _next_message(connection, gallery, gallery_id, lease, stop)


def _next_message(connection: Connection, gallery: str, gallery_id: str, lease: str, stop: Event) -> _Message | None:
    """Return the next message, or release the lease. Rows are read one by one, so an erased person is not sent."""
    webhook = queries.find_webhook(connection, gallery_id)
    if webhook is None or webhook.lease != lease:
        return None
    message = _next_removal(connection, gallery, gallery_id, webhook) or _next_checkin(
        connection, gallery, gallery_id, webhook
    )
    if message is None or stop.is_set():
        queries.update_if_leased(connection, gallery_id, lease, lease=None, not_before=0)
        return None
    return message


def _next_removal(connection: Connection, gallery: str, gallery_id: str, webhook: WebhookRow) -> _Message | None:
    """Removals are posted before check-ins, so that a wrong check-in is withdrawn before its correction arrives."""
    for removal in queries.undelivered_removals(connection, gallery_id, webhook, limit=1):
        body = _body("checkin.removed", removal.at, {"gallery": gallery, "id": removal.checkin_id})
        message_id = _message_id(gallery_id, "removed", removal.checkin_id, removal.at)
        return _Message(webhook, message_id, body, {"delivered_removal_id": removal.id})
    return None


def _next_checkin(connection: Connection, gallery: str, gallery_id: str, webhook: WebhookRow) -> _Message | None:
    rows = queries.page_of_checkins(connection, gallery_id, after=webhook.delivered_id, limit=1)
    if not (people := person_summaries(connection, [row.identity_id for row in rows])):
        return None
    row = rows[0]
    item = CheckinItem.of(row, people[row.identity_id])
    body = _body("checkin.recorded", row.at, {"gallery": gallery} | item.model_dump())
    return _Message(webhook, _message_id(gallery_id, row.id, row.at), body, {"delivered_id": row.id})


def _body(event_type: str, at: str, data: Mapping[str, object]) -> bytes:
    return to_json({"type": event_type, "timestamp": datetime.fromisoformat(at), "data": data})


def _message_id(*parts: object) -> str:
    """Hash more than the row's id: receivers drop a repeated message id, and a restore can reuse a row's id."""
    return "msg_" + hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:32]


def _save_result(
    connection: Connection, gallery: str, gallery_id: str, message: _Message, failure: _Failure | None
) -> None:
    values: dict[str, object]
    if failure:
        failures = message.webhook.failures + 1
        wait = min(
            max(FIRST_RETRY_SECONDS * 2 ** min(failures - 1, 20), failure.retry_after), queries.MAX_RETRY_SECONDS
        )
        values = {"failures": failures, "last_error": failure.reason, "not_before": time.time() + wait}
        values |= {"lease": None, "disabled": failure.is_gone}
        _log.warning("a webhook failed", extra={"fields": {"gallery": gallery, "cause": failure.reason}})
    else:
        values = {**message.progress, "failures": 0, "last_error": None, "not_before": time.time() + LEASE_SECONDS}
    queries.update_if_leased(connection, gallery_id, message.webhook.lease, **values)


async def _post(message: _Message) -> _Failure | None:
    """Post a message, without reading the response's body. asyncio allows one deadline for the whole exchange."""
    url = message.webhook.url
    headers = {"content-type": "application/json", "user-agent": "kernelface"}
    headers |= _signed_headers(message.webhook.secret, message.id, message.body)
    try:
        async with (
            asyncio.timeout(ANSWER_SECONDS),
            httpx.AsyncClient(proxy=proxy_for(url), verify=_tls_context(), trust_env=False, timeout=None) as client,
            client.stream("POST", url, content=message.body, headers=headers) as answer,
        ):
            return None if answer.is_success else _refusal(answer)
    except TimeoutError:
        return _Failure(f"The receiver did not answer within {ANSWER_SECONDS:g} s.")
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        return _Failure(_unreachable(error))


def _refusal(answer: httpx.Response) -> _Failure:
    if answer.status_code == httpx.codes.GONE:
        return _Failure("The receiver answered 410, so posting has stopped. Save the webhook to resume.", is_gone=True)
    advice = " Redirects are not followed: set the address that it moved to." if answer.is_redirect else ""
    wait = answer.headers.get("retry-after", "")
    return _Failure(f"The receiver answered {answer.status_code}.{advice}", float(wait) if wait.isdecimal() else 0)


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
