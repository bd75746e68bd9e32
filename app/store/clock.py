"""Hold erasure for a while after the clock jumps forward, in case the clock is wrong.

A store that was not used for a while looks the same as a jump, so the hold is short unless the gap is very long.
"""

import time
from typing import NamedTuple

from sqlalchemy import Connection, select

from .database import Database
from .tables import clock

_HOUR, _DAY = 3_600, 86_400
_JUMP_SECONDS = _DAY  # a server that is switched off each night starts no hold
_HOLD_PER_SKIPPED_SECOND = _HOUR / (7 * _DAY)  # an hour for each week
_LONGEST_HOLD_SECONDS = _DAY  # time for an operator to notice
# When one jump follows another before the hold has ended, erasure advances by at most this much. So a server that
# runs for a short while each week still erases, and a clock that is years wrong twice does not erase everything.
_LONGEST_ADVANCE_SECONDS = 14 * _DAY
_SAVE_EVERY_SECONDS = _HOUR


class ClockReading(NamedTuple):
    """The clock's time, and how far erasure trusts it, as POSIX times."""

    seen_at: float
    trusted_at: float  # only data that was due by then is erased. Equal to `seen_at`, except during a hold
    held_until: float | None = None


def read_clock(connection: Connection) -> ClockReading:
    """Read the clock, and compare it with the last saved reading."""
    return _next_reading(_saved_reading(connection), time.time())


def save_clock(database: Database) -> ClockReading:
    """Read the clock, and save the reading if a hold began or ended, or if the saved reading is old."""
    with database.read() as connection:
        last = _saved_reading(connection)
    reading = _next_reading(last, time.time())
    if last and last.held_until == reading.held_until and abs(reading.seen_at - last.seen_at) <= _SAVE_EVERY_SECONDS:
        return reading
    with database.write("/clock") as connection:  # no gallery can have this lock's name
        reading = read_clock(connection)
        connection.execute(clock.delete())
        connection.execute(clock.insert(), reading._asdict())
    return reading


def _saved_reading(connection: Connection) -> ClockReading | None:
    row = connection.execute(select(clock)).first()
    return ClockReading(*row) if row else None


def _next_reading(last: ClockReading | None, now: float) -> ClockReading:
    if last is None:
        return ClockReading(now, now)
    if abs(now - last.seen_at) <= _JUMP_SECONDS:
        is_held = last.held_until is not None and last.trusted_at < now < last.held_until
        return last._replace(seen_at=now) if is_held else ClockReading(now, now)
    trusted_at = last.trusted_at
    if now > last.seen_at:
        trusted_at = min(last.seen_at, trusted_at + _LONGEST_ADVANCE_SECONDS)
    if (skipped := now - trusted_at) <= _JUMP_SECONDS:  # the clock was set back
        return ClockReading(now, now)
    return ClockReading(now, trusted_at, now + min(skipped * _HOLD_PER_SKIPPED_SECOND, _LONGEST_HOLD_SECONDS))
