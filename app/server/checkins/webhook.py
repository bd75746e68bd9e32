"""A gallery's webhook: its settings, its signatures, and delivery in order and at least once."""

import asyncio
import hashlib
import hmac
import logging
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from ssl import SSLCertVerificationError, SSLError
from threading import Event, Thread
from typing import Literal, NamedTuple

import httpx
from httpx import URL, InvalidURL
from pydantic_core import to_json
from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...process import advice_on_trust, proxy_for, tls_context
from ...store.galleries import latest_removal_id
from ...store.people import person_summaries
from ...store.store import Store
from ...store.tables import new_id
from ...times import seconds_of
from ..http.parameters import require_gallery_version
from ..retention import in_background, log_failures
from .log import Checkin
from .queries import (
    LONGEST_WAIT_SECONDS,
    DueWebhook,
    WebhookRow,
    count_undelivered,
    delete_webhook_row,
    due_webhooks,
    find_webhook,
    insert_webhook,
    keep_days,
    last_checkin_id,
    page_of_checkins,
    take_lease,
    undelivered_removals,
    update_if_leased,
    update_webhook_row,
)

_PREFIX = "whsec_"
_KEY_BYTES = range(24, 65)

_log = logging.getLogger("kernelface")

_LOOK_SECONDS = 0.25  # well within the second that a check-in may take to be posted
ANSWER_SECONDS = 15.0  # the least that the specification advises
LEASE_SECONDS = ANSWER_SECONDS + 5  # after which another worker takes over from one that was killed
FIRST_RETRY_SECONDS = 5.0
_STOPPING_SECONDS = 3.0

_tls_context = cache(tls_context)


def new_secret() -> str:
    return _written(secrets.token_bytes(32))


def clean_secret(secret: str) -> str:
    with suppress(ValueError):
        if len(key := _key(secret.strip())) in _KEY_BYTES:
            return _written(key)
    raise KernelfaceError(
        Code.INVALID_REQUEST,
        "The secret must be whsec_ and then 24 to 64 bytes in base64, as `openssl rand -base64 32` prints them. "
        "Leave it out, and one is made for you.",
    )


def signed_headers(secret: str, message_id: str, body: bytes) -> dict[str, str]:
    attempted_at = str(int(time.time()))
    signature = hmac.digest(_key(secret), f"{message_id}.{attempted_at}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": attempted_at,
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }


def _key(secret: str) -> bytes:
    text = secret.removeprefix(_PREFIX).rstrip("=")
    return b64decode(text + "=" * (-len(text) % 4), validate=True)


def _written(key: bytes) -> str:
    return _PREFIX + b64encode(key).decode()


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
        require_gallery_version(change.before.gallery, if_version)
        connection, gallery_id = change.connection, change.gallery_id()
        earlier = find_webhook(connection, gallery_id)
        webhook = earlier or WebhookRow(url, new_secret(), last_checkin_id(connection, gallery_id))
        webhook = webhook._replace(
            url=url, secret=secret or webhook.secret, failures=0, not_before=0, lease=None, disabled=False
        )
        if removals is False:
            webhook = webhook._replace(delivered_removal_id=None)
        elif removals and webhook.delivered_removal_id is None:
            webhook = webhook._replace(delivered_removal_id=latest_removal_id(connection, gallery))
        if earlier:
            update_webhook_row(connection, gallery_id, **webhook._asdict())
        else:
            insert_webhook(connection, gallery_id, webhook)
        change.audit("set_webhook", host=_host(url))
        change.renamed()
    return webhook


def get_webhook(store: Store, gallery: str) -> WebhookRow:
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        snapshot.require_existing()
        webhook = find_webhook(connection, snapshot.gallery.id)
    if webhook is None:
        raise KernelfaceError(Code.WEBHOOK_NOT_FOUND, "This gallery has no webhook. PUT sets one.")
    return webhook


def delete_webhook(store: Store, gallery: str, if_version: str | None = None) -> None:
    with store.changing(gallery) as change:
        change.before.require_existing()
        require_gallery_version(change.before.gallery, if_version)
        if find_webhook(change.connection, change.gallery_id()):
            delete_webhook_row(change.connection, change.gallery_id())
            change.audit("delete_webhook")
            change.renamed()


def webhook_status(connection: Connection, gallery_id: str) -> WebhookStatus | None:
    webhook = find_webhook(connection, gallery_id)
    if webhook is None:
        return None
    removals = undelivered_removals(connection, gallery_id, webhook)
    first_checkin = page_of_checkins(connection, gallery_id, after=webhook.delivered_id, limit=1)
    waiting_since = min([row.made_at for row in first_checkin] + [removal.at for removal in removals], default=None)
    failing = webhook.disabled or bool(waiting_since and webhook.failures)
    return WebhookStatus(
        state="log_off" if keep_days(connection, gallery_id) is None else "failing" if failing else "ok",
        host=_host(webhook.url),
        undelivered=count_undelivered(connection, gallery_id, webhook.delivered_id) + len(removals),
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


# Post each check-in, and each removal if asked, to the gallery's webhook: in order, and at least once.
#
# The log is the outbox, and the webhook's row holds the id of the last check-in that the receiver took. Every worker
# looks for galleries that are behind. The one that takes a gallery's lease posts its rows, and moves that id after
# each. Removals are read from the audit trail in the same way.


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
    return in_background("webhooks", partial(_look, store))


def _look(store: Store, stop: Event) -> None:
    """Each gallery that is behind gets a thread, so that a dead receiver holds up no other."""
    senders: dict[str, Thread] = {}
    while not stop.wait(_LOOK_SECONDS):
        with _surviving(stop), store.database.read() as connection:
            for due in due_webhooks(connection, time.time()):
                if due.gallery not in senders or not senders[due.gallery].is_alive():
                    senders[due.gallery] = Thread(target=_send, args=(store, due, stop), daemon=True)
                    senders[due.gallery].start()
    deadline = time.monotonic() + _STOPPING_SECONDS
    for sender in senders.values():
        sender.join(max(0, deadline - time.monotonic()))


def _send(store: Store, due: DueWebhook, stop: Event) -> None:
    """Until the gallery has caught up, the receiver fails, or the lease is lost."""
    lease, lock = new_id(), f"{due.gallery}/webhook"
    with _surviving(stop):
        with store.database.write(lock) as connection:
            take_lease(connection, due.gallery_id, lease, time.time(), LEASE_SECONDS)
            message = _next_message(connection, due, lease, stop)
        while message:
            failure = asyncio.run(_post(message))
            with store.database.write(lock) as connection:
                _settle(connection, due, message, failure)
                message = _next_message(connection, due, lease, stop)


def _next_message(connection: Connection, due: DueWebhook, lease: str, stop: Event) -> _Message | None:
    """Gives the lease up if there is none. The row is read only now, so whoever was erased meanwhile is not sent."""
    webhook = find_webhook(connection, due.gallery_id)
    if webhook is None or webhook.lease != lease:
        return None
    message = _next_removal(connection, due, webhook) or _next_checkin(connection, due, webhook)
    if message is None or stop.is_set():
        update_if_leased(connection, due.gallery_id, lease, lease=None, not_before=0)
        return None
    return message


def _next_removal(connection: Connection, due: DueWebhook, webhook: WebhookRow) -> _Message | None:
    """Removals go first: the removed check-in has been posted already or never will be, and its correction follows."""
    for removal in undelivered_removals(connection, due.gallery_id, webhook, limit=1):
        body = _body("checkin.removed", removal.at, {"gallery": due.gallery, "id": removal.checkin_id})
        message_id = _message_id(due.gallery_id, "removed", removal.checkin_id, removal.at)
        return _Message(webhook, message_id, body, {"delivered_removal_id": removal.id})
    return None


def _next_checkin(connection: Connection, due: DueWebhook, webhook: WebhookRow) -> _Message | None:
    rows = page_of_checkins(connection, due.gallery_id, after=webhook.delivered_id, limit=1)
    if not (people := person_summaries(connection, [row.identity_id for row in rows])):
        return None
    item = Checkin.of(rows[0], people[rows[0].identity_id])
    body = _body("checkin.recorded", item.at, {"gallery": due.gallery} | item._asdict() | {"at": _zulu(item.at)})
    return _Message(webhook, _message_id(due.gallery_id, item.id, item.at), body, {"delivered_id": item.id})


def _body(event_type: str, at: str, data: Mapping[str, object]) -> bytes:
    return to_json({"type": event_type, "timestamp": _zulu(at), "data": data})


def _zulu(at: str) -> str:
    return at.replace("+00:00", "Z")


def _message_id(*parts: object) -> str:
    """Receivers drop an id that they have seen, and after a restore a row's own id can be another visit's."""
    return "msg_" + hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:32]


def _settle(connection: Connection, due: DueWebhook, message: _Message, failure: _Failure | None) -> None:
    values: dict[str, object]
    if failure:
        failures = message.webhook.failures + 1
        wait = min(max(FIRST_RETRY_SECONDS * 2 ** min(failures - 1, 20), failure.retry_after), LONGEST_WAIT_SECONDS)
        values = {"failures": failures, "last_error": failure.reason, "not_before": time.time() + wait}
        values |= {"lease": None, "disabled": failure.is_gone}
        _log.warning("a webhook failed", extra={"fields": {"gallery": due.gallery, "cause": failure.reason}})
    else:
        values = {**message.progress, "failures": 0, "last_error": None, "not_before": time.time() + LEASE_SECONDS}
    update_if_leased(connection, due.gallery_id, message.webhook.lease, **values)


async def _post(message: _Message) -> _Failure | None:
    """Asynchronous for the sake of one deadline over the whole exchange. The answer's body is never read."""
    url = message.webhook.url
    headers = {"content-type": "application/json", "user-agent": "kernelface"}
    headers |= signed_headers(message.webhook.secret, message.id, message.body)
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
    """In our own words, since an error's text may quote the address, and that may hold a password."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, SSLError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, SSLCertVerificationError):
        return f"The receiver's certificate is not trusted ({cause.verify_message}). {advice_on_trust()}."
    if cause:
        return "TLS failed. Check that the receiver speaks HTTPS on that port."
    if isinstance(error, httpx.ConnectError):
        return "Nothing could be reached at the address. Check its host and port."
    return f"The connection failed ({type(error).__name__})."


def _surviving(stop: Event) -> AbstractContextManager[None]:
    """The pause keeps an outage of the database from filling the log."""
    return log_failures("check-ins could not be posted", then=partial(stop.wait, FIRST_RETRY_SECONDS))
