"""How long a gallery keeps its check-ins."""

import time
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection

from ...storage import checkins
from ...storage.rows import timestamp
from ..clock import read_clock
from ..state.store import Store


def keep(connection: Connection, gallery_id: str, days: int | None) -> None:
    """None turns the log off, and erases it."""
    checkins.set_keep_days(connection, gallery_id, days)
    if days:
        checkins.delete_older(connection, gallery_id, _erasure_cutoff(connection, days))


def prune(store: Store, gallery: str | None = None) -> None:
    """Erase the old check-ins of one gallery, or of all. Takes no lock where there are none."""
    with store.database.read() as connection:
        due = [
            log
            for log in checkins.logs(connection)
            if gallery in (None, log.gallery)
            and checkins.any_older(connection, log.gallery_id, _erasure_cutoff(connection, log.keep_days))
        ]
    for log in due:
        with store.database.write(log.gallery) as connection:
            if days := checkins.keep_days(connection, log.gallery_id):
                checkins.delete_older(connection, log.gallery_id, _erasure_cutoff(connection, days))


def count_checkins(store: Store, gallery: str, identity_id: str | None, older_than_days: int | None) -> int:
    until = None if older_than_days is None else cutoff(older_than_days)
    with store.database.read() as connection:
        return checkins.count(connection, store.reader.within(connection, gallery).gallery.id, identity_id, until)


def cutoff(days: int, now: float | None = None) -> str:
    """Return the oldest time that the log shows."""
    return timestamp(datetime.fromtimestamp(time.time() if now is None else now, UTC) - timedelta(days=days))


def _erasure_cutoff(connection: Connection, days: int) -> str:
    """Return the oldest time that is kept. After a clock jump it is earlier than `cutoff`."""
    return cutoff(days, read_clock(connection).trusted_at)
