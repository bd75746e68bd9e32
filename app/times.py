"""Parse and write the times that users give. They are stored as ISO 8601 text in UTC.

A day is stored as its first or last second in the gallery's zone, and a time on that boundary is treated as a day.
"""

import re
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, date, datetime, time
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from tzlocal import get_localzone_name

from .errors import Code, KernelfaceError

# `fold=1` picks the second 23:59:59 of a night on which the clocks go back at midnight.
_LAST_SECOND = time(23, 59, 59, fold=1)
# Other systems write "never" as 9999-12-31. In UTC, the end of that day may overflow the year 9999.
_LAST_DAY = date(9999, 12, 30)

caller_time_zone: ContextVar[str] = ContextVar("caller_time_zone", default="")  # the request's Time-Zone header


def parse_time(text: str, field: str, time_zone: str, *, end_of_day: bool = False) -> str:
    """Convert a user's text to the stored form. A bare day, or a time without a zone, is read in `time_zone`."""
    try:
        moment = _parse_day_or_time(text.strip(), _LAST_SECOND if end_of_day else time.min)
        return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(time_zone)).astimezone(UTC).isoformat()
    except (ValueError, OverflowError):
        detail = f"`{field}` must be a day, such as 2031-07-01, or a time, such as 2031-07-01T09:30:00+02:00."
        raise KernelfaceError(Code.INVALID_REQUEST, detail) from None


def _parse_day_or_time(text: str, time_of_day: time) -> datetime:
    try:
        return datetime.combine(min(date.fromisoformat(text), _LAST_DAY), time_of_day)
    except ValueError:
        return datetime.fromisoformat(text)


def parse_period(since: str | None, until: str | None, time_zone: str) -> tuple[str | None, str | None]:
    """Parse a log's filter. Logs hold whole seconds, so `since` is rounded down."""
    return (
        None if since is None else re.sub(r"\.\d+", "", parse_time(since, "since", time_zone)),
        None if until is None else parse_time(until, "until", time_zone),
    )


def local_time(stored: str, time_zone: str) -> datetime:
    return datetime.fromisoformat(stored).astimezone(ZoneInfo(time_zone))


def format_time(stored: str, time_zone: str, *, end_of_day: bool = False) -> str:
    """Write a stored time as a user would type it: as a bare day if it is one, or else as the local time."""
    if stored.startswith(("0001", "9999")):  # these years may have no local time
        return stored
    local = local_time(stored, time_zone)
    day = local.date().isoformat()
    is_day = seconds_of(parse_time(day, "day", time_zone, end_of_day=end_of_day)) == local.timestamp()
    return day if is_day else local.isoformat()


def seconds_of(stored: str | None) -> float:
    """Return the POSIX time. A missing date is infinitely far away."""
    return float("inf") if stored is None else datetime.fromisoformat(stored).timestamp()


def has_passed(stored: str | None) -> bool:
    return seconds_of(stored) <= datetime.now(UTC).timestamp()


def check_time_zone(name: str) -> str:
    """Return the zone's name as the IANA database spells it."""
    if (known := _known_zone(name)) is None:
        detail = "`time_zone` must be an IANA name, such as Europe/Berlin, America/New_York or UTC."
        raise KernelfaceError(Code.INVALID_REQUEST, detail)
    return known


def default_time_zone() -> str:
    """Return the zone that a new gallery takes: the caller's, or else this machine's."""
    name = _known_zone(caller_time_zone.get())
    with suppress(LookupError, ValueError, OSError):  # the system's settings are missing, or contradict each other
        name = name or _known_zone(get_localzone_name() or "")
    return "UTC" if name in (None, "Etc/UTC") else name


def _known_zone(name: str) -> str | None:
    return _time_zones().get(name.strip().casefold().replace(" ", "_"))


@cache
def _time_zones() -> dict[str, str]:
    # "localtime" means this machine's own zone, which may differ between replicas.
    return {name.casefold(): name for name in available_timezones() - {"localtime"}}
