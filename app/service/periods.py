"""The `since` and `until` of a log, as the times that it stores."""

import re

from .times import parse_time


def period(since: str | None, until: str | None, time_zone: str) -> tuple[str | None, str | None]:
    """Logs hold whole seconds, so the second that `since` falls in counts."""
    return (
        None if since is None else re.sub(r"\.\d+", "", parse_time(since, "since", time_zone)),
        None if until is None else parse_time(until, "until", time_zone),
    )
