"""Interpret the text of a member list's cells: headings, member numbers, dates and corrections of names."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Any

from ...errors import Code, KernelfaceError
from ...gallery.names import caseless, searchable
from ...times import parse_time
from ..http.problems import DateOrder

_FORMATTED_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.00?)?")
_MIN_LETTERS_FOR_A_TYPO = 4  # shorter words that differ by a letter are usually two names, such as Al and Ali

_NO_DATE = re.compile(r"never|none|lifetime|life|unlimited|indefinite|ongoing|no (end|expiry)( date)?|0000-00-00.*")
_YEAR_LAST = re.compile(r"(?:[^\W\d]+[.,]? )?(\d\d?)[./ -] ?(\d\d?)[./ -] ?(\d{4}|\d\d)(?![\d:])(?: ?[^\W\d]?\.)?")
_YEAR_FIRST = re.compile(r"(\d{4})[./年년-] ?(\d\d?)[./月월-] ?(\d\d?)[.日일]?|(\d{4})(\d\d)(\d\d)")
_WITH_MONTH_NAME = re.compile(r"\D{0,25}\d{1,4}\D{1,25}\d{2,4}\D{0,10}")
_CLOCK = re.compile(r"[T ]\d\d?:\d\d.*")
_SERIAL_NUMBER = re.compile(r"([3-7]\d{4})(?:[.,]\d+)?")  # a date cell that lost its format: the years 1982 to 2119
_SERIAL_ZERO = date(1899, 12, 30)
_ZERO_DATES = (date(1900, 1, 1), date(1970, 1, 1))  # databases write these for "no date" and for "long ago" alike
_BUDDHIST_YEARS = range(2400, 2700)  # Thai sheets count 543 years more
# These month names mean one month in Croatian, and the following month in Czech or Polish.
_AMBIGUOUS_MONTH = re.compile(r"\b(listopada?|lis|lip|srp)\b", re.IGNORECASE)


def heading_key(heading: str) -> str:
    return re.sub(r"[\s_-]", "", caseless(heading))


def plain_number(external_id: str) -> str:
    """Undo a spreadsheet's number format, such as 1011.0 or 1,011."""
    match = _FORMATTED_NUMBER.fullmatch(external_id)
    return match[1].replace(",", "") if match else external_id


def name_words(name: str) -> list[str]:
    """Split a name into words, without accents, letter case or punctuation."""
    return re.findall(r"[^\s,.-]+", searchable(name).replace("'", ""))


def is_small_correction(old: str, new: str) -> bool:
    """Accept changes of accents, case, punctuation and word order, an added middle name, or one small typo."""
    if old == new:
        return True
    old_words, new_words = name_words(old), name_words(new)
    if "".join(old_words) == "".join(new_words) or sorted(old_words) == sorted(new_words):
        return True
    if len(old_words) == 2 and new_words[:1] + new_words[-1:] == old_words:
        return True
    if len(old_words) != len(new_words) or old.startswith(new):  # a name that only lost its end was cut off
        return False
    differing = [pair for pair in zip(old_words, new_words, strict=True) if pair[0] != pair[1]]
    return len(differing) == 1 and _is_typo(*differing[0])


def _is_typo(old: str, new: str) -> bool:
    """Whether one letter was added or dropped, or two neighbouring letters were swapped.

    A replaced letter does not count, because it too often makes another name: Mark and Mary, Berg and Borg.
    """
    letters = old + new
    # A digit or a Chinese character is a word in itself, and is not a letter that could be mistyped.
    if not letters.isalpha() or any(unicodedata.east_asian_width(letter) == "W" for letter in letters):
        return False
    # Relatives' names often differ only at one end: Ella and Bella, Ivanov and Ivanova.
    endings = {word[-1] in "a\u0430" for word in (old, new)}
    if max(len(old), len(new)) < _MIN_LETTERS_FOR_A_TYPO or old[0] != new[0] or len(endings) > 1:
        return False
    while old and old[:1] == new[:1]:
        old, new = old[1:], new[1:]
    return old[1:] == new or old == new[1:] or (old[:2] == new[1::-1] and old[2:] == new[2:])


def find_date_order(cells: Iterable[tuple[int, str]], remembered: DateOrder | None) -> DateOrder | None:
    """Find the order of day and month from a sheet's dates, each with its line number.

    Raises if some dates can be read both ways, unless the other dates and the remembered order agree on one way.
    """
    shown: set[DateOrder] = set()
    example = None
    for line, text in cells:
        if match := _YEAR_LAST.match(text):
            first, second = int(match[1]), int(match[2])
            if min(first, second) <= 12 < max(first, second) <= 31:
                shown.add("dmy" if first > second else "mdy")
            elif first != second and max(first, second) <= 12:
                example = example or f'"{match[0]}", on line {line}'
    if remembered in shown or not (shown or (example and not remembered)):
        return remembered
    if len(shown) == 1 and not (remembered and example):
        return shown.pop()
    cause = "Some dates have the day first, and others the month."
    if example:
        cause = f"Day and month cannot be told apart in {example}."
    raise KernelfaceError(Code.AMBIGUOUS_DATES, f"{cause} Choose which comes first.", parameter="date_order")


def is_no_date(text: str) -> bool:
    return not text or bool(_NO_DATE.fullmatch(text.casefold()))


def parse_date(order: DateOrder | None, time_zone: str, text: str, field: str) -> str | None:
    """Return the stored form of a person's date, or None if the text is not a clear date."""
    is_end = field != "consented_at"
    try:
        return parse_time(_to_iso(text, order, is_past=not is_end), field, time_zone, end_of_day=is_end)
    except (ValueError, KernelfaceError):
        return None


def _to_iso(text: str, order: DateOrder | None, *, is_past: bool) -> str:
    """Convert a cell to an ISO 8601 day or time, or raise ValueError. Midnight, in any zone, stands for the day.

    A year of two digits is in this century, unless the date `is_past` and would then lie years ahead.
    """
    clock = _CLOCK.search(text)
    day_text = text[: clock.start() if clock else None].strip(" ,")
    day = _parse_day(day_text, order)
    if not re.search(r"\d{4}", day_text):
        year = 2000 + day.year % 100
        day = day.replace(year=year - 100 if is_past and year > date.today().year + 1 else year)
    if day.year < 1900 or day in _ZERO_DATES or day.year in _BUDDHIST_YEARS:
        raise ValueError
    time_of_day = _parse_time(clock[0][1:]) if clock else time.min
    return (day if time_of_day.replace(tzinfo=None) == time.min else datetime.combine(day, time_of_day)).isoformat()


def _parse_day(text: str, order: DateOrder | None) -> date:
    if match := _YEAR_FIRST.fullmatch(text):
        return date(*(int(number) for number in match.groups() if number))
    if match := _YEAR_LAST.fullmatch(text):
        month, day = match.group(1, 2) if order == "mdy" else match.group(2, 1)
        return date(int(match[3]) + (2000 if len(match[3]) == 2 else 0), int(month), int(day))
    if match := _SERIAL_NUMBER.fullmatch(text):
        return _SERIAL_ZERO + timedelta(int(match[1]))
    is_worth_parsing = _WITH_MONTH_NAME.fullmatch(text) and not _AMBIGUOUS_MONTH.search(text)
    if is_worth_parsing and (parsed := _month_name_parser().get_date_data(text).date_obj):
        return parsed.date()
    raise ValueError


@cache
def _month_name_parser() -> Any:
    """Build a parser that knows the months in about 200 languages, and refuses relative and incomplete dates."""
    from dateparser.date import DateDataParser

    settings = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"], "DATE_ORDER": "DMY", "TIMEZONE": "UTC"}
    return DateDataParser(settings=settings)


def _parse_time(text: str) -> time:
    text = "".join(text.split()).replace("UTC", "Z")
    if text[-1] in "mM":
        return datetime.strptime(text, "%I:%M:%S%p" if text.count(":") == 2 else "%I:%M%p").time()
    return time.fromisoformat(text if text[2] == ":" else f"0{text}")
