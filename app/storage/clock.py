"""The last reading of the clock, which all workers and replicas share."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from .tables import clock


class ClockReading(NamedTuple):
    """All three are POSIX times."""

    seen_at: float
    trusted_at: float  # nothing is erased that fell due later. It is `seen_at`, except during a hold
    held_until: float | None = None


def last_reading(connection: Connection) -> ClockReading | None:
    row = connection.execute(select(clock)).first()
    return ClockReading(*row) if row else None


def save_reading(connection: Connection, reading: ClockReading) -> None:
    connection.execute(clock.delete())
    connection.execute(clock.insert(), reading._asdict())
