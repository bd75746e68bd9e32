"""A member list: its header, and what each row says of a member."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from ...enrolment.names import caseless, tidy
from ...errors import Code, KernelfaceError
from ..details import TIME_FIELDS, checked, checked_anew
from .cells import Line, Table, tables_in
from .dates import DateOrder, in_iso, order_of

FIELDS = ("external_id", "name", "photo", *TIME_FIELDS)

_HEADER_WITHIN = 50  # lines
_EXCEL_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|#+)")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")
_KEPT_AS_TEXT = re.compile(r"""^="(.*)"$|^'(\d+)$""")  # how exports stop Excel from making 007 a number


@dataclass(frozen=True)
class SheetLayout:
    """What the caller says about a sheet."""

    columns: Sequence[str] = ()  # FIELD=HEADING
    keep: Sequence[str] = ()  # headings whose cells go into metadata
    date_order: DateOrder | None = None
    encoding: str | None = None
    worksheet: str | None = None


class Row(NamedTuple):
    line: int
    external_id: str
    details: dict[str, Any]  # checked, and without the fields on which the row is silent
    metadata: dict[str, str]
    photo: str


class RowFault(NamedTuple):
    line: int
    external_id: str | None
    name: str | None
    code: Code
    detail: str


class Sheet(NamedTuple):
    rows: list[Row]
    faults: list[RowFault]
    in_faults: set[str]  # the cells of those rows. Whoever they name is not missing
    columns: dict[str, list[str]]  # each field's headings
    ignored: list[str]  # the other headings
    encoding: str | None


class _Header(NamedTuple):
    headings: list[str]
    fields: dict[str, list[int]]
    kept: dict[str, int]


def read_sheet(data: bytes, layout: SheetLayout, time_zone: str) -> Sheet:
    wanted = _wanted_headings(layout.columns)
    table = _members_table(tables_in(data, layout.encoding), wanted["external_id"][0], layout.worksheet)
    top, *lines = table.lines
    header = _header(top.cells, wanted, layout)
    lines = [line for line in lines if line.cells != top.cells]  # reports repeat their header on each page
    texts = [_texts(line, header) for line in lines]
    order = layout.date_order or order_of(
        (line.number, text.get(field, "")) for line, text in zip(lines, texts, strict=True) for field in TIME_FIELDS
    )

    @cache  # members share their dates
    def read_time(field: str, text: str) -> Any:
        try:
            return checked_anew({field: in_iso(text, order)}, time_zone)[field]
        except ValueError:
            raise _invalid(f'"{text[:40]}" is not a date, in `{field}`. Write it as 2031-03-14.') from None

    rows: dict[str, list[Row]] = defaultdict(list)
    faults, in_faults = [], set()
    for line, text in zip(lines, texts, strict=True):
        try:
            _require_whole(line, header, is_text=table.encoding is not None)
            row = _row(line, text, header, read_time)
            rows[row.external_id].append(row)
        except KernelfaceError as error:
            faults.append(RowFault(line.number, text.get("external_id"), text.get("name"), error.code, error.detail))
            in_faults |= {tidy(cell) for cell in [*line.cells, *text.values()]}
    for external_id, same in list(rows.items()):
        if any(row[1:] != same[0][1:] for row in same):
            detail = f"Lines {same[0].line} and {same[-1].line} have the same `external_id`, and differ. Keep one."
            faults += [
                RowFault(row.line, external_id, row.details.get("name"), Code.EXTERNAL_ID_CONFLICT, detail)
                for row in rows.pop(external_id)
            ]
            in_faults.add(external_id)
    used = {index for indexes in header.fields.values() for index in indexes} | set(header.kept.values())
    return Sheet(
        [same[0] for same in rows.values()],
        faults,
        in_faults,
        {field: [header.headings[index] for index in indexes] for field, indexes in header.fields.items()},
        [heading for index, heading in enumerate(header.headings) if heading and index not in used],
        table.encoding,
    )


def _key(heading: str) -> str:
    return re.sub(r"[\s_-]", "", caseless(heading))


def _wanted_headings(columns: Sequence[str]) -> dict[str, list[str]]:
    """A field that is given twice joins its cells, as for first and last names. An empty heading leaves it out."""
    fields = {_key(field): field for field in FIELDS}
    given: dict[str, list[str]] = defaultdict(list)
    for column in columns:
        field, equals, heading = column.partition("=")
        if not equals or _key(field) not in fields or not (heading or _key(field) != "externalid"):
            raise _invalid(f'A column is FIELD=HEADING, such as "external_id=Member No". Fields: {", ".join(FIELDS)}.')
        given[fields[_key(field)]] += [heading] if heading else []
    return {field: given.get(field, [field]) for field in FIELDS}


def _members_table(tables: list[Table], id_heading: str, worksheet: str | None) -> Table:
    """From its header on."""
    titles = [table.title for table in tables]
    if worksheet and not (tables := [table for table in tables if caseless(table.title) == caseless(worksheet)]):
        raise KernelfaceError(Code.INVALID_SHEET, f'There is no worksheet "{worksheet}".', worksheets=titles)
    found = []
    for table in tables:
        for index, line in enumerate(table.lines[:_HEADER_WITHIN]):
            if _key(id_heading) in map(_key, line.cells):
                found.append(table._replace(lines=table.lines[index:]))
                break
    if len(found) > 1:
        titles = [table.title for table in found]
        detail = f"Several worksheets list members: {_quoted(titles)}. Say which, with `worksheet`."
        raise KernelfaceError(Code.INVALID_SHEET, detail, worksheets=titles)
    if found:
        return found[0]
    tops = [[cell for cell in line.cells if cell] for table in tables for line in table.lines[:_HEADER_WITHIN]]
    if not tops:
        raise KernelfaceError(Code.INVALID_SHEET, "The sheet is empty. Export it again.")
    raise _no_column(id_heading, max(tops, key=len))


def _header(headings: list[str], wanted: dict[str, list[str]], layout: SheetLayout) -> _Header:
    keys = [_key(heading) for heading in headings]

    def index_of(heading: str) -> int:
        if _key(heading) not in keys:
            raise _no_column(heading, headings)
        if keys.count(_key(heading)) > 1:
            raise KernelfaceError(Code.INVALID_SHEET, f'Two columns are headed "{heading}". Rename or remove one.')
        return keys.index(_key(heading))

    fields = {
        field: [index_of(heading) for heading in names]
        for field, names in wanted.items()
        if names and (names != [field] or _key(field) in keys)
    }
    return _Header(headings, fields, {headings[index]: index for index in map(index_of, layout.keep)})


def _texts(line: Line, header: _Header) -> dict[str, str]:
    return {
        field: " ".join([_cell(line, index) for index in indexes]).strip() for field, indexes in header.fields.items()
    }


def _cell(line: Line, index: int) -> str:
    """Programs leave out the empty cells at a row's end."""
    cell = line.cells[index] if index < len(line.cells) else ""
    match = _KEPT_AS_TEXT.match(cell) if cell.startswith(("=", "'")) else None
    return (match[1] or match[2] or "") if match else cell


def _require_whole(line: Line, header: _Header, *, is_text: bool) -> None:
    if line.fault:
        raise _invalid(line.fault)
    if is_text and any(line.cells[len(header.headings) :]):
        raise _invalid("The row has more cells than the header. Put a cell that holds a separator in quotation marks.")
    if line.unfinished and len(line.cells) < len(header.headings):
        raise _invalid("The file ends in the middle of this row. Export it again.")


def _row(line: Line, texts: dict[str, str], header: _Header, read_time: Callable[[str, str], Any]) -> Row:
    for field, text in texts.items():
        if field != "photo" and (_EXCEL_ERROR.fullmatch(text) or _ROUNDED.fullmatch(text)):
            raise _invalid(f'Excel has put "{text[:40]}" in place of the `{field}`. Mend the cell, or make it text.')
    if not texts["external_id"]:
        raise _invalid("The row has no `external_id`.")
    details = checked({field: texts[field] for field in ("external_id", "name") if texts.get(field)}, "UTC")
    for field in TIME_FIELDS:
        if texts.get(field):
            details[field] = read_time(field, texts[field])
        elif field in texts and field != "consented_at":  # consent that was given at the desk stands
            details[field] = None
    metadata = {key: _cell(line, index) for key, index in header.kept.items()}
    return Row(line.number, details.pop("external_id"), details, metadata, texts.get("photo", ""))


def _no_column(heading: str, headings: list[str]) -> KernelfaceError:
    headings = [heading[:100] for heading in headings if heading][:100]
    return KernelfaceError(
        Code.INVALID_SHEET,
        f'No column is headed "{heading}". The sheet has {_quoted(headings)}. Say which is which with `column`, as in '
        '"external_id=Member No".',
        headings=headings,
    )


def _quoted(texts: list[str]) -> str:
    return ", ".join(f'"{text}"' for text in texts)


def _invalid(detail: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_REQUEST, detail)
