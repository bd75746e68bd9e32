"""Stays whose check-in was removed while the person was still there. Each is kept only until the stay has ended."""

from sqlalchemy import Connection, bindparam, select

from .tables import removed_stays

_LAST_SEEN = select(removed_stays.c.last_seen_at).where(removed_stays.c.identity_id == bindparam("identity_id"))


def last_seen(connection: Connection, identity_id: str) -> str | None:
    return connection.scalar(_LAST_SEEN, {"identity_id": identity_id})


def save(connection: Connection, gallery_id: str, identity_id: str, last_seen_at: str) -> None:
    connection.execute(removed_stays.delete().where(removed_stays.c.identity_id == identity_id))
    row = {"gallery_id": gallery_id, "identity_id": identity_id, "last_seen_at": last_seen_at}
    connection.execute(removed_stays.insert(), row)


def any_older(connection: Connection, cutoff: str) -> bool:
    return connection.execute(select(removed_stays).where(removed_stays.c.last_seen_at < cutoff)).first() is not None


def delete_older(connection: Connection, cutoff: str) -> None:
    connection.execute(removed_stays.delete().where(removed_stays.c.last_seen_at < cutoff))
