"""How a member list is read: its header, the column of each field, its date order and the user's choices."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from functools import cache
from statistics import mode
from typing import TYPE_CHECKING, Any, NamedTuple

from ...errors import Code, KernelfaceError
from ...gallery.names import caseless
from ..http.problems import DateOrder, SheetChoices
from .sheets import Line, Table

if TYPE_CHECKING:
    from dateparser.date import DateDataParser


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

# A column whose heading is one of these fields is read without being chosen.
_AUTOMATIC_FIELDS = ("external_id", "name", "photo", "consented_at", "valid_until")
# The last two fields erase data, so a heading alone never selects them.
FIELDS = (*_AUTOMATIC_FIELDS, "consent", "expires_at")

_MAX_TITLE_LINES = 50
_MAX_LISTED_HEADINGS = 200


def parse_choices(columns: Sequence[str], keep: Sequence[str], only: Sequence[str], **others: Any) -> SheetChoices:
    """Parse a request's options. An option that is absent stays unset, and an option that is blank is cleared."""
    given = {name: value.strip() or None for name, value in others.items() if value is not None}
    if keep:
        given["keep"] = [heading for heading in keep if heading.strip()]
    if only:
        given["only"] = _parse_filter(only)
    return SheetChoices(columns=_parse_columns(columns), **given)


def heading_key(heading: str) -> str:
    return re.sub(r"[\s_-]", "", caseless(heading))


def _parse_columns(columns: Sequence[str]) -> dict[str, list[str]]:
    fields = {heading_key(field): field for field in FIELDS}
    headings: dict[str, list[str]] = defaultdict(list)
    for column in columns:
        name, equals, heading = column.partition("=")
        field = fields.get(heading_key(name))
        if not equals or field is None or (field == "external_id" and not heading):
            detail = f'A column is FIELD=HEADING, such as "external_id=Member No". Fields: {", ".join(FIELDS)}.'
            raise KernelfaceError(Code.INVALID_REQUEST, detail, parameter="column")
        headings[field] += [heading] if heading else []
    return headings


def _parse_filter(conditions: Sequence[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = defaultdict(list)
    for condition in filter(str.strip, conditions):
        heading, equals, value = condition.partition("=")
        if not equals:
            detail = 'A filter is HEADING=VALUE, such as "Status=Active".'
            raise KernelfaceError(Code.INVALID_REQUEST, detail, parameter="only")
        values[heading.strip()].append(value.strip())
    return values


class Header(NamedTuple):
    line: Line
    fields: dict[str, list[int]]  # each field's column indexes. The cells of several columns are joined
    kept: dict[str, int]  # by heading, the columns that are stored in metadata
    filters: dict[int, set[str]]  # by column index, the caseless values of the rows that are taken

    def headings_of(self, field: str) -> list[str]:
        return [self.line.cells[column] for column in self.fields[field]]

    def unused_headings(self) -> list[str]:
        used = {*self.kept.values(), *self.filters, *(column for each in self.fields.values() for column in each)}
        return [heading for column, heading in self.line.cells.items() if column not in used]


def find_header(tables: list[Table], choices: SheetChoices) -> tuple[Table, Header]:
    """Return the table that lists the members, without the lines down to its header, and that header."""
    tables = [table for table in tables if table.lines]
    if not tables:
        raise KernelfaceError(Code.INVALID_SHEET, "The sheet is empty. Export it again.")
    titles = [table.title for table in tables if table.title]
    if choices.worksheet and titles:
        tables = [table for table in tables if caseless(table.title) == caseless(choices.worksheet)]
        if not tables:
            raise _worksheet_error(f'There is no worksheet "{choices.worksheet}".', titles)
    id_heading = choices.columns.get("external_id", ["external_id"])[0]
    found = [(table, index) for table in tables if (index := _index_of_header(table, id_heading)) is not None]
    if len(found) > 1:
        raise _worksheet_error("Several worksheets list members.", [table.title for table, _ in found])
    if not found:
        raise _no_column_error(
            id_heading, _likely_header(tables[0]), "column", worksheets=titles if titles[1:] else None
        )
    table, index = found[0]
    return table._replace(lines=table.lines[index + 1 :]), _read_header(table.lines[index], choices)


def _index_of_header(table: Table, id_heading: str) -> int | None:
    for index, line in enumerate(table.lines[:_MAX_TITLE_LINES]):
        if heading_key(id_heading) in map(heading_key, line.cells.values()):
            return index
    return None


def _likely_header(table: Table) -> Line:
    """Find the first line that is about as wide as most. A title is narrower, and a note may widen any row."""
    lines = table.lines[:_MAX_TITLE_LINES]
    usual_width = mode(len(line.cells) for line in reversed(lines))
    return next(line for line in lines if len(line.cells) > 2 / 3 * usual_width)


def _read_header(line: Line, choices: SheetChoices) -> Header:
    columns: dict[str, list[int]] = defaultdict(list)
    for column, heading in line.cells.items():
        columns[heading_key(heading)].append(column)

    def column_of(heading: str, parameter: str) -> int:
        matches = columns.get(heading_key(heading))
        if not matches:
            raise _no_column_error(heading, line, parameter)
        if len(matches) > 1:
            raise KernelfaceError(Code.INVALID_SHEET, f'Two columns are headed "{heading}". Rename or remove one.')
        return matches[0]

    headings = {field: [field] for field in _AUTOMATIC_FIELDS if heading_key(field) in columns} | choices.columns
    fields = {field: [column_of(each, "column") for each in chosen] for field, chosen in headings.items() if chosen}
    kept = [column_of(heading, "keep") for heading in choices.keep]
    filters: dict[int, set[str]] = defaultdict(set)
    for heading, values in choices.only.items():
        filters[column_of(heading, "only")].update(map(caseless, values))
    return Header(line, fields, {line.cells[column]: column for column in kept}, filters)


def _no_column_error(heading: str, line: Line, parameter: str, worksheets: list[str] | None = None) -> KernelfaceError:
    headings = [cell[:100] for cell in line.cells.values()][:_MAX_LISTED_HEADINGS]
    detail = f'No column is headed "{heading}". The sheet has {_quoted(headings)}. Choose which column is which.'
    return KernelfaceError(Code.INVALID_SHEET, detail, parameter=parameter, headings=headings, worksheets=worksheets)


def _worksheet_error(cause: str, titles: list[str]) -> KernelfaceError:
    detail = f"{cause} Choose one of {_quoted(titles)}."
    return KernelfaceError(Code.INVALID_SHEET, detail, parameter="worksheet", worksheets=titles)


def _quoted(texts: list[str]) -> str:
    return ", ".join(f'"{text}"' for text in texts)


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


def to_iso(text: str, order: DateOrder | None, *, is_past: bool) -> str:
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
def _month_name_parser() -> "DateDataParser":
    """Build a parser that knows the months in about 200 languages, and refuses relative and incomplete dates."""
    from dateparser.date import DateDataParser

    settings = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"], "DATE_ORDER": "DMY", "TIMEZONE": "UTC"}
    return DateDataParser(settings=settings)


def _parse_time(text: str) -> time:
    text = "".join(text.split()).replace("UTC", "Z")
    if text[-1] in "mM":
        return datetime.strptime(text, "%I:%M:%S%p" if text.count(":") == 2 else "%I:%M%p").time()
    return time.fromisoformat(text if text[2] == ":" else f"0{text}")
