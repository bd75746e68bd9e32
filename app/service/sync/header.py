"""Find the worksheet and the header of a member list, and the column of each field."""

from collections import defaultdict
from statistics import mode
from typing import NamedTuple

from ...enrolment.names import caseless
from ...errors import Code, KernelfaceError
from .cells import Line, Table
from .choices import AUTOMATIC_FIELDS, SheetChoices, heading_key

_MAX_TITLE_LINES = 50
_MAX_LISTED_HEADINGS = 200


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
            raise _choose_worksheet(f'There is no worksheet "{choices.worksheet}".', titles)
    id_heading = choices.columns.get("external_id", ["external_id"])[0]
    found = [(table, index) for table in tables if (index := _index_of_header(table, id_heading)) is not None]
    if len(found) > 1:
        raise _choose_worksheet("Several worksheets list members.", [table.title for table, _ in found])
    if not found:
        raise _no_column(id_heading, _likely_header(tables[0]), "column", worksheets=titles if titles[1:] else None)
    table, index = found[0]
    return table._replace(lines=table.lines[index + 1 :]), _read_header(table.lines[index], choices)


def _index_of_header(table: Table, id_heading: str) -> int | None:
    for index, line in enumerate(table.lines[:_MAX_TITLE_LINES]):
        if heading_key(id_heading) in map(heading_key, line.cells.values()):
            return index
    return None


def _likely_header(table: Table) -> Line:
    """The first line that is about as wide as the usual row. A title is narrower, and a note may widen any row."""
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
            raise _no_column(heading, line, parameter)
        if len(matches) > 1:
            raise KernelfaceError(Code.INVALID_SHEET, f'Two columns are headed "{heading}". Rename or remove one.')
        return matches[0]

    headings = {field: [field] for field in AUTOMATIC_FIELDS if heading_key(field) in columns} | choices.columns
    fields = {field: [column_of(each, "column") for each in chosen] for field, chosen in headings.items() if chosen}
    kept = [column_of(heading, "keep") for heading in choices.keep]
    filters: dict[int, set[str]] = defaultdict(set)
    for heading, values in choices.only.items():
        filters[column_of(heading, "only")].update(map(caseless, values))
    return Header(line, fields, {line.cells[column]: column for column in kept}, filters)


def _no_column(heading: str, line: Line, parameter: str, worksheets: list[str] | None = None) -> KernelfaceError:
    headings = [cell[:100] for cell in line.cells.values()][:_MAX_LISTED_HEADINGS]
    detail = f'No column is headed "{heading}". The sheet has {_quoted(headings)}. Choose which column is which.'
    return KernelfaceError(Code.INVALID_SHEET, detail, parameter=parameter, headings=headings, worksheets=worksheets)


def _choose_worksheet(trouble: str, titles: list[str]) -> KernelfaceError:
    detail = f"{trouble} Choose one of {_quoted(titles)}."
    return KernelfaceError(Code.INVALID_SHEET, detail, parameter="worksheet", worksheets=titles)


def _quoted(texts: list[str]) -> str:
    return ", ".join(f'"{text}"' for text in texts)
