"""Times that users give. They are stored as ISO 8601 text in UTC."""

from datetime import UTC, date, datetime, time
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from ..errors import Code, KernelfaceError

# Of its two passes where clocks go back at midnight, the second.
_LAST_SECOND = time(23, 59, 59, fold=1)
# Other systems write "never" as 9999-12-31, whose end in UTC may be past the last year that can be written.
_LAST_DAY = date(9999, 12, 30)


def parse_time(text: str, field: str, time_zone: str = "UTC", *, end_of_day: bool = False) -> str:
    """A bare day means its start in `time_zone`, or its last second. A time without a zone is local to it too."""
    try:
        moment = _moment(text.strip(), _LAST_SECOND if end_of_day else time.min)
        return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(time_zone)).astimezone(UTC).isoformat()
    except (ValueError, OverflowError):
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            f"`{field}` must be a day, such as 2031-07-01, or a time, such as 2031-07-01T09:30:00+02:00.",
        ) from None


def _moment(text: str, time_of_day: time) -> datetime:
    try:
        return datetime.combine(min(date.fromisoformat(text), _LAST_DAY), time_of_day)
    except ValueError:
        return datetime.fromisoformat(text)


def format_time(stored: str, time_zone: str, *, end_of_day: bool = False) -> str:
    """As a user would type it: a bare day where `parse_time` would read that the same, or else the local time."""
    if stored.startswith(("0001", "9999")):  # which may have no local time
        return stored
    local = datetime.fromisoformat(stored).astimezone(ZoneInfo(time_zone))
    is_bare_day = local.time() == (_LAST_SECOND if end_of_day else time.min)
    return local.date().isoformat() if is_bare_day else local.isoformat()


def seconds_of(stored: str | None) -> float:
    """Since the epoch. No time at all never comes."""
    return float("inf") if stored is None else datetime.fromisoformat(stored).timestamp()


def has_passed(stored: str | None) -> bool:
    return seconds_of(stored) <= datetime.now(UTC).timestamp()


def check_time_zone(name: str) -> str:
    """Its name as the IANA database spells it."""
    if (known := _time_zones().get(name.strip().casefold().replace(" ", "_"))) is None:
        raise KernelfaceError(
            Code.INVALID_REQUEST, "`time_zone` must be an IANA name, such as Europe/Berlin, America/New_York or UTC."
        )
    return known


@cache
def _time_zones() -> dict[str, str]:
    # "localtime" is whatever this machine is set to, on which replicas could disagree.
    return {name.casefold(): name for name in available_timezones() - {"localtime"}}
