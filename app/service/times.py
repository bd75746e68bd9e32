"""Times that users give. They are stored as ISO 8601 text in UTC."""

from datetime import UTC, datetime

from ..errors import Code, KernelfaceError


def parse_time(text: str, field: str) -> str:
    """A time erases people, so a bare date or a missing zone is not guessed at."""
    try:
        moment = datetime.fromisoformat(text.strip())
        if moment.tzinfo is not None:
            return moment.astimezone(UTC).isoformat()
    except (ValueError, OverflowError):
        pass
    raise KernelfaceError(
        Code.INVALID_REQUEST,
        f"`{field}` must be a date with a time and its zone, such as 2031-07-01T00:00:00Z or "
        "2031-07-01T00:00:00+02:00.",
    )


def seconds_of(stored: str | None) -> float:
    """Since the epoch. No time at all never comes."""
    return float("inf") if stored is None else datetime.fromisoformat(stored).timestamp()
