"""The check-in log: who came, and when. A gallery has a log only while it is turned on."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Select, bindparam, func, or_, select, text

from .rows import batches
from .tables import checkin_logs, checkins, galleries, identities, images

Source = Literal["face", "hand"]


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
# Each frame with `checkin=true` asks these two, and building a query takes longer than running it.
_KEEP_DAYS = select(checkin_logs.c.keep_days).where(checkin_logs.c.gallery_id == bindparam("gallery_id"))
_STAY = (
    _ROWS.where(checkins.c.identity_id == bindparam("identity_id"), checkins.c.at < bindparam("before"))
    .where(or_(checkins.c.at > bindparam("after"), checkins.c.last_seen_at > bindparam("seen_after")))
    .order_by(checkins.c.id.desc())
    .limit(1)
)


def logs(connection: Connection) -> list[Log]:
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


def hold(connection: Connection, gallery_id: str, identity_id: str) -> bool:
    """Keep the log and the person until the commit. False, at once, if either is gone or being removed."""
    query = select(identities.c.id).join(checkin_logs, checkin_logs.c.gallery_id == identities.c.gallery_id)
    query = query.where(identities.c.id == identity_id, identities.c.gallery_id == gallery_id)
    return connection.scalar(query.with_for_update(read=True, key_share=True, skip_locked=True)) is not None


def add_many(connection: Connection, gallery_id: str, visits: Sequence[NewCheckin]) -> None:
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


def find(connection: Connection, gallery_id: str, checkin_id: int) -> CheckinRow | None:
    return _first(connection, _ROWS.where(checkins.c.gallery_id == gallery_id, checkins.c.id == checkin_id))


def last_id(connection: Connection, gallery_id: str) -> int:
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


def page(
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


def count(connection: Connection, gallery_id: str, identity_id: str | None = None, until: str | None = None) -> int:
    query = select(func.count()).where(checkins.c.gallery_id == gallery_id)
    if identity_id is not None:
        query = query.where(checkins.c.identity_id == identity_id)
    if until is not None:
        query = query.where(checkins.c.at < until)
    return connection.execute(query).scalar_one()


def strained(connection: Connection, gallery_id: str, *, among_last: int, ratio: float, times: int) -> list[str]:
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


def reassign(connection: Connection, source_id: str, target_id: str) -> None:
    # A check-in that slipped in after the move would be erased with the source, so lock them out first.
    connection.execute(select(identities.c.id).where(identities.c.id == source_id).with_for_update())
    connection.execute(checkins.update().where(checkins.c.identity_id == source_id).values(identity_id=target_id))


def delete(connection: Connection, checkin_id: int) -> None:
    connection.execute(checkins.delete().where(checkins.c.id == checkin_id))


def any_older(connection: Connection, gallery_id: str, cutoff: str) -> bool:
    oldest = _first(connection, _in_time_order(gallery_id).order_by(checkins.c.id))
    backdated = _ROWS.where(checkins.c.gallery_id == gallery_id, checkins.c.backdated, checkins.c.at < cutoff)
    return bool(oldest and oldest.at < cutoff) or _first(connection, backdated) is not None


def delete_older(connection: Connection, gallery_id: str, cutoff: str) -> None:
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
