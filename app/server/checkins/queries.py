"""SQL for the check-in log, the photo check's statistics and the webhook.

Misses are stored like check-ins, so the functions that take a `table` work on either.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import Connection, Row, Select, Table, bindparam, exists, func, literal, or_, select, text

from ...store.rows import Removal, is_removal, read_removals
from ...store.tables import (
    audit,
    batches,
    checkin_logs,
    checkins,
    galleries,
    identities,
    images,
    misses,
    photo_checks,
    removed_stays,
    webhooks,
)

CheckinRow: TypeAlias = Row[*tuple[Any, ...]]  # its attributes are the columns of `checkins`
NewCheckin: TypeAlias = dict[str, Any]  # values for some of those columns

PHOTO_CHECKS_KEPT = 200  # for each gallery
MAX_RETRY_SECONDS = 300.0
# A webhook's `not_before` that is further ahead than this was written while the clock was wrong, and is ignored.
_MAX_NOT_BEFORE_SECONDS = MAX_RETRY_SECONDS + 30

# These queries run for every frame, or several times a second. Building a query takes longer than running it.
_KEEP_DAYS = select(checkin_logs.c.keep_days).where(checkin_logs.c.gallery_id == bindparam("gallery_id"))
_REMOVED_STAY = select(removed_stays.c.last_seen_at).where(removed_stays.c.identity_id == bindparam("identity_id"))
_ROWS = select(checkins)
_STAY = (
    _ROWS.where(checkins.c.identity_id == bindparam("identity_id"), checkins.c.at < bindparam("before"))
    .where(or_(checkins.c.at > bindparam("after"), checkins.c.last_seen_at > bindparam("seen_after")))
    .order_by(checkins.c.id.desc())
    .limit(1)
)
_MAY_BE_TRIED = ~webhooks.c.disabled & (
    (webhooks.c.not_before <= bindparam("now")) | (webhooks.c.not_before - _MAX_NOT_BEFORE_SECONDS > bindparam("now"))
)
_DUE_WEBHOOKS = select(galleries.c.name, galleries.c.id).where(
    galleries.c.id == webhooks.c.gallery_id,
    _MAY_BE_TRIED,
    exists().where(checkins.c.gallery_id == webhooks.c.gallery_id, checkins.c.id > webhooks.c.delivered_id)
    | exists().where(is_removal(galleries.c.name), audit.c.id > webhooks.c.delivered_removal_id),
)


def all_logs(connection: Connection) -> Sequence[Row[str, str, int]]:
    """Return the `gallery`, `gallery_id` and `keep_days` of each gallery whose log is on."""
    return connection.execute(
        select(galleries.c.name.label("gallery"), checkin_logs).join_from(
            checkin_logs, galleries, galleries.c.id == checkin_logs.c.gallery_id
        )
    ).all()


def keep_days(connection: Connection, gallery_id: str) -> int | None:
    return connection.scalar(_KEEP_DAYS, {"gallery_id": gallery_id})


def set_keep_days(connection: Connection, gallery_id: str, days: int | None) -> None:
    """None deletes the log, along with its rows."""
    this_log = checkin_logs.c.gallery_id == gallery_id
    if days is None:
        connection.execute(checkin_logs.delete().where(this_log))
    elif not connection.execute(checkin_logs.update().where(this_log).values(keep_days=days)).rowcount:
        connection.execute(checkin_logs.insert(), {"gallery_id": gallery_id, "keep_days": days})


def lock_log(connection: Connection, gallery_id: str, identity_id: str) -> bool:
    """Stop the log and the person from being deleted until the commit. Return False if it is too late for that."""
    query = select(identities.c.id).join(checkin_logs, checkin_logs.c.gallery_id == identities.c.gallery_id)
    query = query.where(identities.c.id == identity_id, identities.c.gallery_id == gallery_id)
    return connection.scalar(query.with_for_update(read=True, key_share=True, skip_locked=True)) is not None


def insert_checkins(connection: Connection, gallery_id: str, rows: Sequence[NewCheckin]) -> None:
    defaults = {column.name: None for column in checkins.c if not column.primary_key} | {"source": "face"}
    for batch in batches(rows):
        insert_in_log(connection, checkins, gallery_id, [defaults | row for row in batch])


def insert_in_log(connection: Connection, table: Table, gallery_id: str, rows: Sequence[dict[str, Any]]) -> None:
    """Insert rows in any order of time. The log must be on."""
    newest = _first(connection, _in_time_order(table, gallery_id).order_by(table.c.id.desc()))
    latest, complete = newest.at if newest else "", []
    for row in rows:
        complete.append(row | {"gallery_id": gallery_id, "backdated": row["at"] < latest})
        latest = max(latest, row["at"])
    if complete:
        connection.execute(table.insert(), complete)


def recorded_at(row: CheckinRow) -> str:
    """Return when the row was written, which is later than `at` for a backdated check-in."""
    return row.entered_at or row.at


def stay_near(
    connection: Connection, identity_id: str, *, before: str, after: str, seen_after: str
) -> CheckinRow | None:
    """Return the person's last check-in before `before` that began after `after`, or lasted past `seen_after`."""
    values = {"identity_id": identity_id, "before": before, "after": after, "seen_after": seen_after}
    return connection.execute(_STAY, values).first()


def set_last_seen(connection: Connection, checkin_id: int, at: str) -> None:
    connection.execute(checkins.update().where(checkins.c.id == checkin_id).values(last_seen_at=at))


def last_checkin_id(connection: Connection, gallery_id: str) -> int:
    return connection.scalar(select(func.max(checkins.c.id)).where(checkins.c.gallery_id == gallery_id)) or 0


def find_checkin(connection: Connection, checkin_id: int) -> CheckinRow | None:
    return _first(connection, _ROWS.where(checkins.c.id == checkin_id))


def last_id_given(connection: Connection) -> int:
    """Return the highest id that any gallery's check-in has had, even if its row was erased."""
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
    table: Table = checkins,
    identity_ids: Sequence[str] | None = None,
    door: str | None = None,
    since: str | None = None,
    until: str | None = None,
    after: int = 0,
    before: int | None = None,
    newest_first: bool = False,
) -> list[CheckinRow]:
    """Return the matching rows whose ids lie between `after` and `before`."""
    query = select(table).where(table.c.gallery_id == gallery_id, table.c.id > after)
    if before is not None:
        query = query.where(table.c.id < before)
    if identity_ids is not None:
        query = query.where(table.c.identity_id.in_(identity_ids))
    if door is not None:
        query = query.where(table.c.door == door)
    if since is not None:
        query = query.where(table.c.at >= since)
    if until is not None:
        query = query.where(table.c.at < until)
    query = query.order_by(table.c.id.desc() if newest_first else table.c.id).limit(limit)
    return list(connection.execute(query))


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
    """Return the people with at least `times` check-ins that are by hand, or have a `distance_ratio` >= `ratio`."""
    in_gallery = checkins.c.gallery_id == gallery_id
    before = connection.scalar(
        select(checkins.c.id).where(in_gallery).order_by(checkins.c.id.desc()).offset(among_last).limit(1)
    )
    is_weak = or_(checkins.c.source == "hand", checkins.c.distance_ratio >= ratio)
    query = select(checkins.c.identity_id).where(in_gallery, checkins.c.id > (before or 0), is_weak)
    return list(connection.scalars(query.group_by(checkins.c.identity_id).having(func.count() >= times)))


def since_last_picture(connection: Connection, identity_id: str, limit: int) -> list[CheckinRow]:
    """Return the person's last check-ins, without any recorded before their newest picture was enrolled."""
    enrolled = connection.scalar(select(func.max(images.c.created_at)).where(images.c.identity_id == identity_id))
    query = _ROWS.where(checkins.c.identity_id == identity_id).order_by(checkins.c.id.desc()).limit(limit)
    return [row for row in connection.execute(query) if recorded_at(row) >= (enrolled or "")]


def reassign_checkins(connection: Connection, source_id: str, target_id: str) -> None:
    # Lock the source person first, because a check-in recorded after the move would be erased with them.
    connection.execute(select(identities.c.id).where(identities.c.id == source_id).with_for_update())
    for table in (checkins, misses):
        connection.execute(table.update().where(table.c.identity_id == source_id).values(identity_id=target_id))


def delete_checkin_row(connection: Connection, checkin_id: int) -> None:
    connection.execute(checkins.delete().where(checkins.c.id == checkin_id))


def any_checkins_before(connection: Connection, gallery_id: str, cutoff: str, table: Table = checkins) -> bool:
    oldest = _first(connection, _in_time_order(table, gallery_id).order_by(table.c.id))
    backdated = select(table).where(table.c.gallery_id == gallery_id, table.c.backdated, table.c.at < cutoff)
    return bool(oldest and oldest.at < cutoff) or _first(connection, backdated) is not None


def delete_checkins_before(connection: Connection, gallery_id: str, cutoff: str, table: Table = checkins) -> None:
    """Times have no index, so this relies on their order. It reads only the old rows and the backdated rows."""
    old = table.delete().where(table.c.gallery_id == gallery_id, table.c.at < cutoff)
    connection.execute(old.where(table.c.backdated))
    kept = _first(connection, _in_time_order(table, gallery_id).where(table.c.at >= cutoff).order_by(table.c.id))
    connection.execute(old.where(table.c.id < kept.id) if kept else old)


def _in_time_order(table: Table, gallery_id: str) -> Select[*tuple[Any, ...]]:
    """Select the rows that are not backdated, whose times rise with their ids."""
    return select(table).where(table.c.gallery_id == gallery_id, ~table.c.backdated)


def _first(connection: Connection, query: Select[*tuple[Any, ...]]) -> CheckinRow | None:
    return connection.execute(query.limit(1)).first()


def removed_stay_last_seen(connection: Connection, identity_id: str) -> str | None:
    return connection.scalar(_REMOVED_STAY, {"identity_id": identity_id})


def save_removed_stay(connection: Connection, gallery_id: str, identity_id: str, last_seen_at: str) -> None:
    connection.execute(removed_stays.delete().where(removed_stays.c.identity_id == identity_id))
    row = {"gallery_id": gallery_id, "identity_id": identity_id, "last_seen_at": last_seen_at}
    connection.execute(removed_stays.insert(), row)


def any_removed_stays_before(connection: Connection, cutoff: str) -> bool:
    return connection.execute(select(removed_stays).where(removed_stays.c.last_seen_at < cutoff)).first() is not None


def delete_removed_stays_before(connection: Connection, cutoff: str) -> None:
    connection.execute(removed_stays.delete().where(removed_stays.c.last_seen_at < cutoff))


def insert_photo_check(connection: Connection, gallery_id: str, finding: str) -> None:
    """The caller must hold the log's lock."""
    in_gallery = photo_checks.c.gallery_id == gallery_id
    number = 1 + (connection.scalar(select(func.max(photo_checks.c.number)).where(in_gallery)) or 0)
    # If the gallery was deleted since the visit, nothing is selected, and so nothing added.
    row = select(galleries.c.id, literal(number), literal(finding)).where(galleries.c.id == gallery_id)
    locked = row.with_for_update(read=True, key_share=True)
    connection.execute(photo_checks.insert().from_select(list(photo_checks.c), locked))
    connection.execute(photo_checks.delete().where(in_gallery, photo_checks.c.number <= number - PHOTO_CHECKS_KEPT))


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


def find_webhook(connection: Connection, gallery_id: str) -> WebhookRow | None:
    query = select(*(webhooks.c[name] for name in WebhookRow._fields)).where(webhooks.c.gallery_id == gallery_id)
    row = connection.execute(query).first()
    return WebhookRow(*row) if row else None


def insert_webhook(connection: Connection, gallery_id: str, webhook: WebhookRow) -> None:
    connection.execute(webhooks.insert(), webhook._asdict() | {"gallery_id": gallery_id})


def update_webhook_row(connection: Connection, gallery_id: str, **values: Any) -> None:
    connection.execute(webhooks.update().where(webhooks.c.gallery_id == gallery_id).values(values))


def take_lease(connection: Connection, gallery_id: str, lease: str, now: float, seconds: float) -> None:
    """Take the webhook's lease, unless another worker holds it or a retry is not yet due."""
    free = webhooks.update().where(webhooks.c.gallery_id == gallery_id, _MAY_BE_TRIED)
    connection.execute(free.values(lease=lease, not_before=now + seconds), {"now": now})


def update_if_leased(connection: Connection, gallery_id: str, lease: str | None, /, **values: Any) -> None:
    leased = webhooks.update().where(webhooks.c.gallery_id == gallery_id, webhooks.c.lease == lease)
    connection.execute(leased.values(values))


def delete_webhook_row(connection: Connection, gallery_id: str) -> None:
    connection.execute(webhooks.delete().where(webhooks.c.gallery_id == gallery_id))


def skip_to_end(connection: Connection, gallery_id: str) -> None:
    """Mark every check-in as delivered, so that imported check-ins are not posted."""
    update_webhook_row(connection, gallery_id, delivered_id=last_checkin_id(connection, gallery_id), lease=None)


def count_undelivered(connection: Connection, gallery_id: str, delivered_id: int) -> int:
    query = select(func.count()).where(checkins.c.gallery_id == gallery_id, checkins.c.id > delivered_id)
    return connection.scalar(query) or 0


def due_webhooks(connection: Connection, now: float) -> list[tuple[str, str]]:
    """Return the name and id of each gallery that has an event to post, and is neither leased nor awaiting a retry."""
    return [(name, gallery_id) for name, gallery_id in connection.execute(_DUE_WEBHOOKS, {"now": now})]


def undelivered_removals(
    connection: Connection, gallery_id: str, webhook: WebhookRow, limit: int | None = None
) -> list[Removal]:
    if webhook.delivered_removal_id is None:
        return []
    name = select(galleries.c.name).where(galleries.c.id == gallery_id).scalar_subquery()
    return read_removals(connection, name, webhook.delivered_removal_id, limit)
