"""The check-in log: who was named, and when. A gallery has a log only while it is turned on."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from .rows import batches
from .tables import checkin_logs, checkins, galleries, identities


class Log(NamedTuple):
    gallery: str
    gallery_id: str
    keep_days: int


class CheckinRow(NamedTuple):
    id: int
    identity_id: str
    at: str


_ROWS = select(checkins.c.id, checkins.c.identity_id, checkins.c.at)


def logs(connection: Connection) -> list[Log]:
    query = select(galleries.c.name, galleries.c.id, checkin_logs.c.keep_days)
    return [Log(*row) for row in connection.execute(query.where(galleries.c.id == checkin_logs.c.gallery_id))]


def keep_days(connection: Connection, gallery_id: str) -> int | None:
    return connection.scalar(select(checkin_logs.c.keep_days).where(checkin_logs.c.gallery_id == gallery_id))


def set_keep_days(connection: Connection, gallery_id: str, days: int | None) -> None:
    """None removes the log, and its rows with it."""
    this_log = checkin_logs.c.gallery_id == gallery_id
    if days is None:
        connection.execute(checkin_logs.delete().where(this_log))
    elif not connection.execute(checkin_logs.update().where(this_log).values(keep_days=days)).rowcount:
        connection.execute(checkin_logs.insert(), {"gallery_id": gallery_id, "keep_days": days})


def hold(connection: Connection, gallery_id: str, identity_id: str) -> bool:
    """Keep the log and the person until the commit. False, at once, if either is gone or being removed."""
    query = select(identities.c.id).join(checkin_logs, checkin_logs.c.gallery_id == identities.c.gallery_id)
    query = query.where(identities.c.id == identity_id, identities.c.gallery_id == gallery_id)
    return connection.scalar(query.with_for_update(read=True, key_share=True, skip_locked=True)) is not None


def add_many(connection: Connection, gallery_id: str, visits: Sequence[tuple[str, str]]) -> None:
    """Each visit is a person's id and a time, the oldest first. The log must be on."""
    for batch in batches(visits):
        rows = [{"gallery_id": gallery_id, "identity_id": identity_id, "at": at} for identity_id, at in batch]
        connection.execute(checkins.insert(), rows)


def latest_time(connection: Connection, identity_id: str) -> str | None:
    query = select(checkins.c.at).where(checkins.c.identity_id == identity_id)
    return connection.scalar(query.order_by(checkins.c.id.desc()).limit(1))


def page(
    connection: Connection,
    gallery_id: str,
    *,
    limit: int,
    identity_id: str | None = None,
    since: str | None = None,
    until: str | None = None,
    after: int | None = None,
    newest_first: bool = False,
) -> list[CheckinRow]:
    """The rows that follow the id `after`, in the order asked for."""
    query = _ROWS.where(checkins.c.gallery_id == gallery_id)
    if identity_id is not None:
        query = query.where(checkins.c.identity_id == identity_id)
    if since is not None:
        query = query.where(checkins.c.at >= since)
    if until is not None:
        query = query.where(checkins.c.at < until)
    if after is not None:
        query = query.where(checkins.c.id < after if newest_first else checkins.c.id > after)
    query = query.order_by(checkins.c.id.desc() if newest_first else checkins.c.id).limit(limit)
    return [CheckinRow(*row) for row in connection.execute(query)]


def of_people(connection: Connection, identity_ids: Sequence[str]) -> list[CheckinRow]:
    """The oldest first."""
    queries = (_ROWS.where(checkins.c.identity_id.in_(ids)) for ids in batches(identity_ids))
    return sorted(CheckinRow(*row) for query in queries for row in connection.execute(query))


def reassign(connection: Connection, source_id: str, target_id: str) -> None:
    # A check-in that slipped in after the move would be erased with the source, so lock them out first.
    connection.execute(select(identities.c.id).where(identities.c.id == source_id).with_for_update())
    connection.execute(checkins.update().where(checkins.c.identity_id == source_id).values(identity_id=target_id))


def delete_older(connection: Connection, gallery_id: str, cutoff: str) -> None:
    """Times have no index, but rise with the ids, so only the rows that go are read."""
    query = checkins.delete().where(checkins.c.gallery_id == gallery_id)
    if first_kept := page(connection, gallery_id, limit=1, since=cutoff):
        query = query.where(checkins.c.id < first_kept[0].id)
    connection.execute(query)
