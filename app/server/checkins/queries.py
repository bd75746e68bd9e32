"""SQL for the check-in log, the photo check's statistics and the webhook."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Select, bindparam, exists, func, literal, or_, select, text

from ...store.galleries import Removal, is_removal, read_removals
from ...store.tables import (
    audit,
    batches,
    checkin_logs,
    checkins,
    galleries,
    identities,
    images,
    photo_checks,
    removed_stays,
    webhooks,
)

Source = Literal["face", "hand"]
# Each frame with `checkin=true` asks these two, and building a query takes longer than running it.
_KEEP_DAYS = select(checkin_logs.c.keep_days).where(checkin_logs.c.gallery_id == bindparam("gallery_id"))

_LAST_SEEN = select(removed_stays.c.last_seen_at).where(removed_stays.c.identity_id == bindparam("identity_id"))

KEPT = 200

LONGEST_WAIT_SECONDS = 300.0
# A `not_before` that is further ahead than any wait was written under a wrong clock, and holds nothing back.
_HORIZON_SECONDS = LONGEST_WAIT_SECONDS + 30
_MAY_BE_TRIED = ~webhooks.c.disabled & (
    (webhooks.c.not_before <= bindparam("now")) | (webhooks.c.not_before - _HORIZON_SECONDS > bindparam("now"))
)


_DUE = select(galleries.c.name, galleries.c.id).where(
    galleries.c.id == webhooks.c.gallery_id,
    _MAY_BE_TRIED,
    exists().where(checkins.c.gallery_id == webhooks.c.gallery_id, checkins.c.id > webhooks.c.delivered_id)
    | exists().where(is_removal(galleries.c.name), audit.c.id > webhooks.c.delivered_removal_id),
)


class Log(NamedTuple):
    gallery: str
    gallery_id: str
    keep_days: int


class NewCheckin(NamedTuple):
    identity_id: str
    at: str
    last_seen_at: str | None = None
    source: Source = "face"
    distance_ratio: float | None = None  # the face's distance over the threshold: near 1, it was only just named
    photo_check: str | None = None
    entered_at: str | None = None


class CheckinRow(NamedTuple):
    id: int
    identity_id: str
    at: str
    last_seen_at: str | None
    source: Source
    distance_ratio: float | None
    photo_check: str | None
    entered_at: str | None

    @property
    def made_at(self) -> str:
        return self.entered_at or self.at


_ROWS = select(*(checkins.c[name] for name in CheckinRow._fields))
_STAY = (
    _ROWS.where(checkins.c.identity_id == bindparam("identity_id"), checkins.c.at < bindparam("before"))
    .where(or_(checkins.c.at > bindparam("after"), checkins.c.last_seen_at > bindparam("seen_after")))
    .order_by(checkins.c.id.desc())
    .limit(1)
)


def all_logs(connection: Connection) -> list[Log]:
    query = select(galleries.c.name, galleries.c.id, checkin_logs.c.keep_days)
    return [Log(*row) for row in connection.execute(query.where(galleries.c.id == checkin_logs.c.gallery_id))]


def keep_days(connection: Connection, gallery_id: str) -> int | None:
    return connection.scalar(_KEEP_DAYS, {"gallery_id": gallery_id})


def set_keep_days(connection: Connection, gallery_id: str, days: int | None) -> None:
    """None removes the log, and its rows with it."""
    this_log = checkin_logs.c.gallery_id == gallery_id
    if days is None:
        connection.execute(checkin_logs.delete().where(this_log))
    elif not connection.execute(checkin_logs.update().where(this_log).values(keep_days=days)).rowcount:
        connection.execute(checkin_logs.insert(), {"gallery_id": gallery_id, "keep_days": days})


def lock_log(connection: Connection, gallery_id: str, identity_id: str) -> bool:
    """Keep the log and the person until the commit. False, at once, if either is gone or being removed."""
    query = select(identities.c.id).join(checkin_logs, checkin_logs.c.gallery_id == identities.c.gallery_id)
    query = query.where(identities.c.id == identity_id, identities.c.gallery_id == gallery_id)
    return connection.scalar(query.with_for_update(read=True, key_share=True, skip_locked=True)) is not None


def insert_checkins(connection: Connection, gallery_id: str, visits: Sequence[NewCheckin]) -> None:
    """In any order of time. The log must be on."""
    newest = _first(connection, _in_time_order(gallery_id).order_by(checkins.c.id.desc()))
    latest = newest.at if newest else ""
    for batch in batches(visits):
        rows = []
        for visit in batch:
            rows.append(visit._asdict() | {"gallery_id": gallery_id, "backdated": visit.at < latest})
            latest = max(latest, visit.at)
        connection.execute(checkins.insert(), rows)


def stay_near(
    connection: Connection, identity_id: str, *, before: str, after: str, seen_after: str
) -> CheckinRow | None:
    """The person's last row from `before` that began `after` one time, or had lasted until another."""
    values = {"identity_id": identity_id, "before": before, "after": after, "seen_after": seen_after}
    row = connection.execute(_STAY, values).first()
    return CheckinRow(*row) if row else None


def set_last_seen(connection: Connection, checkin_id: int, at: str) -> None:
    connection.execute(checkins.update().where(checkins.c.id == checkin_id).values(last_seen_at=at))


def find_checkin(connection: Connection, gallery_id: str, checkin_id: int) -> CheckinRow | None:
    return _first(connection, _ROWS.where(checkins.c.gallery_id == gallery_id, checkins.c.id == checkin_id))


def last_checkin_id(connection: Connection, gallery_id: str) -> int:
    return connection.scalar(select(func.max(checkins.c.id)).where(checkins.c.gallery_id == gallery_id)) or 0


def gallery_and_time(connection: Connection, checkin_id: int) -> tuple[str, str] | None:
    row = connection.execute(select(checkins.c.gallery_id, checkins.c.at).where(checkins.c.id == checkin_id)).first()
    return (row.gallery_id, row.at) if row else None


def last_id_given(connection: Connection) -> int:
    """In any gallery, and though its row be erased."""
    query = {
        "sqlite": "SELECT seq FROM sqlite_sequence WHERE name = 'checkins'",
        "postgresql": "SELECT pg_sequence_last_value(pg_get_serial_sequence('checkins', 'id'))",
    }
    return connection.scalar(text(query[connection.dialect.name])) or 0


def page_of_checkins(
    connection: Connection,
    gallery_id: str,
    *,
    limit: int,
    identity_ids: Sequence[str] | None = None,
    since: str | None = None,
    until: str | None = None,
    after: int = 0,
    before: int | None = None,
    newest_first: bool = False,
) -> list[CheckinRow]:
    """The rows whose ids lie between `after` and `before`."""
    query = _ROWS.where(checkins.c.gallery_id == gallery_id, checkins.c.id > after)
    if before is not None:
        query = query.where(checkins.c.id < before)
    if identity_ids is not None:
        query = query.where(checkins.c.identity_id.in_(identity_ids))
    if since is not None:
        query = query.where(checkins.c.at >= since)
    if until is not None:
        query = query.where(checkins.c.at < until)
    query = query.order_by(checkins.c.id.desc() if newest_first else checkins.c.id).limit(limit)
    return [CheckinRow(*row) for row in connection.execute(query)]


def count_checkin_rows(
    connection: Connection, gallery_id: str, identity_id: str | None = None, until: str | None = None
) -> int:
    query = select(func.count()).where(checkins.c.gallery_id == gallery_id)
    if identity_id is not None:
        query = query.where(checkins.c.identity_id == identity_id)
    if until is not None:
        query = query.where(checkins.c.at < until)
    return connection.execute(query).scalar_one()


def people_with_weak_matches(
    connection: Connection, gallery_id: str, *, among_last: int, ratio: float, times: int
) -> list[str]:
    """Those who have at least `times` rows that were made by hand, or with a `distance_ratio` of `ratio` or more."""
    ours = checkins.c.gallery_id == gallery_id
    before = connection.scalar(
        select(checkins.c.id).where(ours).order_by(checkins.c.id.desc()).offset(among_last).limit(1)
    )
    hard = or_(checkins.c.source == "hand", checkins.c.distance_ratio >= ratio)
    query = select(checkins.c.identity_id).where(ours, checkins.c.id > (before or 0), hard)
    return list(connection.scalars(query.group_by(checkins.c.identity_id).having(func.count() >= times)))


def since_last_picture(connection: Connection, identity_id: str, limit: int) -> list[CheckinRow]:
    """The person's last rows, less those made before their newest picture was enrolled."""
    enrolled = connection.scalar(select(func.max(images.c.created_at)).where(images.c.identity_id == identity_id))
    query = _ROWS.where(checkins.c.identity_id == identity_id).order_by(checkins.c.id.desc()).limit(limit)
    rows = (CheckinRow(*row) for row in connection.execute(query))
    return [row for row in rows if row.made_at >= (enrolled or "")]


def reassign_checkins(connection: Connection, source_id: str, target_id: str) -> None:
    # A check-in that slipped in after the move would be erased with the source, so lock them out first.
    connection.execute(select(identities.c.id).where(identities.c.id == source_id).with_for_update())
    connection.execute(checkins.update().where(checkins.c.identity_id == source_id).values(identity_id=target_id))


def delete_checkin_row(connection: Connection, checkin_id: int) -> None:
    connection.execute(checkins.delete().where(checkins.c.id == checkin_id))


def any_checkins_before(connection: Connection, gallery_id: str, cutoff: str) -> bool:
    oldest = _first(connection, _in_time_order(gallery_id).order_by(checkins.c.id))
    backdated = _ROWS.where(checkins.c.gallery_id == gallery_id, checkins.c.backdated, checkins.c.at < cutoff)
    return bool(oldest and oldest.at < cutoff) or _first(connection, backdated) is not None


def delete_checkins_before(connection: Connection, gallery_id: str, cutoff: str) -> None:
    """Times have no index. Only the rows that go are read, and the backdated."""
    old = checkins.delete().where(checkins.c.gallery_id == gallery_id, checkins.c.at < cutoff)
    connection.execute(old.where(checkins.c.backdated))
    kept = _first(connection, _in_time_order(gallery_id).where(checkins.c.at >= cutoff).order_by(checkins.c.id))
    connection.execute(old.where(checkins.c.id < kept.id) if kept else old)


def _in_time_order(gallery_id: str) -> Select[*tuple[Any, ...]]:
    """The rows whose times rise with their ids."""
    return _ROWS.where(checkins.c.gallery_id == gallery_id, ~checkins.c.backdated)


def _first(connection: Connection, query: Select[*tuple[Any, ...]]) -> CheckinRow | None:
    row = connection.execute(query.limit(1)).first()
    return CheckinRow(*row) if row else None


def removed_stay_last_seen(connection: Connection, identity_id: str) -> str | None:
    return connection.scalar(_LAST_SEEN, {"identity_id": identity_id})


def save_removed_stay(connection: Connection, gallery_id: str, identity_id: str, last_seen_at: str) -> None:
    connection.execute(removed_stays.delete().where(removed_stays.c.identity_id == identity_id))
    row = {"gallery_id": gallery_id, "identity_id": identity_id, "last_seen_at": last_seen_at}
    connection.execute(removed_stays.insert(), row)


def any_removed_stays_before(connection: Connection, cutoff: str) -> bool:
    return connection.execute(select(removed_stays).where(removed_stays.c.last_seen_at < cutoff)).first() is not None


def delete_removed_stays_before(connection: Connection, cutoff: str) -> None:
    connection.execute(removed_stays.delete().where(removed_stays.c.last_seen_at < cutoff))


def insert_photo_check(connection: Connection, gallery_id: str, finding: str) -> None:
    """Under the log's lock."""
    own = photo_checks.c.gallery_id == gallery_id
    number = 1 + (connection.scalar(select(func.max(photo_checks.c.number)).where(own)) or 0)
    # If the gallery was deleted since the visit, nothing is selected, and so nothing added.
    row = select(galleries.c.id, literal(number), literal(finding)).where(galleries.c.id == gallery_id)
    held = row.with_for_update(read=True, key_share=True)
    connection.execute(photo_checks.insert().from_select(list(photo_checks.c), held))
    connection.execute(photo_checks.delete().where(own, photo_checks.c.number <= number - KEPT))


def count_photo_checks(connection: Connection, gallery_id: str) -> dict[str, int]:
    query = select(photo_checks.c.finding, func.count()).where(photo_checks.c.gallery_id == gallery_id)
    return dict(connection.execute(query.group_by(photo_checks.c.finding)).all())


def delete_photo_checks(connection: Connection, gallery_id: str) -> None:
    connection.execute(photo_checks.delete().where(photo_checks.c.gallery_id == gallery_id))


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


class DueWebhook(NamedTuple):
    gallery: str
    gallery_id: str


def find_webhook(connection: Connection, gallery_id: str) -> WebhookRow | None:
    query = select(*(webhooks.c[name] for name in WebhookRow._fields)).where(webhooks.c.gallery_id == gallery_id)
    row = connection.execute(query).first()
    return WebhookRow(*row) if row else None


def insert_webhook(connection: Connection, gallery_id: str, webhook: WebhookRow) -> None:
    connection.execute(webhooks.insert(), webhook._asdict() | {"gallery_id": gallery_id})


def update_webhook_row(connection: Connection, gallery_id: str, **values: Any) -> None:
    connection.execute(webhooks.update().where(webhooks.c.gallery_id == gallery_id).values(values))


def take_lease(connection: Connection, gallery_id: str, lease: str, now: float, seconds: float) -> None:
    """Unless another worker has it, or a retry is not yet due."""
    free = webhooks.update().where(webhooks.c.gallery_id == gallery_id, _MAY_BE_TRIED)
    connection.execute(free.values(lease=lease, not_before=now + seconds), {"now": now})


def update_if_leased(connection: Connection, gallery_id: str, lease: str | None, /, **values: Any) -> None:
    leased = webhooks.update().where(webhooks.c.gallery_id == gallery_id, webhooks.c.lease == lease)
    connection.execute(leased.values(values))


def delete_webhook_row(connection: Connection, gallery_id: str) -> None:
    connection.execute(webhooks.delete().where(webhooks.c.gallery_id == gallery_id))


def skip_to_end(connection: Connection, gallery_id: str) -> None:
    """So that imported rows are not posted."""
    update_webhook_row(connection, gallery_id, delivered_id=last_checkin_id(connection, gallery_id), lease=None)


def count_undelivered(connection: Connection, gallery_id: str, delivered_id: int) -> int:
    query = select(func.count()).where(checkins.c.gallery_id == gallery_id, checkins.c.id > delivered_id)
    return connection.scalar(query) or 0


def due_webhooks(connection: Connection, now: float) -> list[DueWebhook]:
    """The galleries that have an event to post, and neither wait to try again nor are being served."""
    return [DueWebhook(*row) for row in connection.execute(_DUE, {"now": now})]


def undelivered_removals(
    connection: Connection, gallery_id: str, webhook: WebhookRow, limit: int | None = None
) -> list[Removal]:
    if webhook.delivered_removal_id is None:
        return []
    name = select(galleries.c.name).where(galleries.c.id == gallery_id).scalar_subquery()
    return read_removals(connection, name, webhook.delivered_removal_id, limit)
