"""Dates as spreadsheets write them, put into ISO 8601."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Literal

from ...errors import Code, KernelfaceError

DateOrder = Literal["dmy", "mdy"]

_YEAR_LAST = re.compile(r"(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d)(?![\d:])")
_YEAR_FIRST = re.compile(r"(\d{4})[./-] ?(\d\d?)[./-] ?(\d\d?)\.?|(\d{4})(\d\d)(\d\d)")
_CLOCK = re.compile(r"[T ]\d\d?:\d\d.*")
_WITH_MONTH_NAME = [
    f"{weekday}{layout} {year}"
    for weekday in ("", "%A ", "%a ")
    for layout in ("%d %b", "%d %B", "%b %d", "%B %d")
    for year in ("%Y", "%y")
]
# A date cell that lost its format shows its count of days. These are the years 1982 to 2119.
_DAY_COUNTS, _DAY_ZERO = range(30_000, 80_000), date(1899, 12, 30)
_FIRST_YEAR = 1900


def order_of(cells: Iterable[tuple[int, str]]) -> DateOrder:
    """From each date of a sheet, with its line. Raises if some can be read both ways and the rest do not settle it."""
    shown: set[DateOrder] = set()
    doubtful = None
    for line, text in cells:
        if match := _YEAR_LAST.match(text):
            first, second = int(match[1]), int(match[2])
            if min(first, second) <= 12 < max(first, second) <= 31:
                shown.add("dmy" if first > second else "mdy")
            elif first != second and max(first, second) <= 12:
                doubtful = doubtful or (line, match[0])
    if len(shown) == 1 or not (shown or doubtful):
        return shown.pop() if shown else "dmy"
    trouble = "Some dates have the day first, and others the month."
    if doubtful:
        trouble = f'Day and month cannot be told apart in "{doubtful[1]}", on line {doubtful[0]}.'
    raise KernelfaceError(Code.AMBIGUOUS_DATES, f"{trouble} Say which comes first: `date_order` is dmy or mdy.")


def in_iso(text: str, order: DateOrder) -> str:
    """Raises ValueError. Midnight with no zone is a bare day, since that is how a spreadsheet holds one."""
    clock = _CLOCK.search(text)
    day = _day(text[: clock.start() if clock else None].strip(" ,"), order)
    if day.year < _FIRST_YEAR:
        raise ValueError
    time_of_day = _time(clock[0][1:]) if clock else time.min
    return (day if time_of_day == time.min else datetime.combine(day, time_of_day)).isoformat()


def _day(text: str, order: DateOrder) -> date:
    if match := _YEAR_FIRST.fullmatch(text):
        return date(*(int(number) for number in match.groups() if number))
    if match := _YEAR_LAST.fullmatch(text.removesuffix(".")):
        day, month = match.group(1, 2) if order == "dmy" else match.group(2, 1)
        return date(int(match[3].rjust(3, "0").rjust(4, "2")), int(month), int(day))
    if text.isdecimal() and int(text) in _DAY_COUNTS:
        return _DAY_ZERO + timedelta(int(text))
    return _parsed(re.sub(r"(?:(?<=\d)(?:st|nd|rd|th))?[\s,./-]+", " ", text), _WITH_MONTH_NAME).date()


def _time(text: str) -> time:
    if text[-1] in "mM":
        return _parsed("".join(text.split()), ["%I:%M%p", "%I:%M:%S%p"]).time()
    text = "".join(text.split()).replace("UTC", "Z")
    return time.fromisoformat(text if text[2] == ":" else f"0{text}")


def _parsed(text: str, formats: list[str]) -> datetime:
    for form in formats:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    raise ValueError
