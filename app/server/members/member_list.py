"""Read a member list: find its header, and check each row. A row that cannot be used is skipped, with the reason."""

import re
from collections import defaultdict
from functools import cache, partial
from statistics import mode
from typing import Any, NamedTuple

from ...errors import Code, KernelfaceError
from ...gallery.names import caseless, clean_external_id, clean_name, normalise_text
from ...times import seconds_of
from ..http.problems import SheetChoices
from ..people.records import TIME_FIELDS
from .cells import find_date_order, heading_key, is_no_date, is_small_correction, parse_date, plain_number
from .schemas import AUTOMATIC_FIELDS, SkippedRow, SyncOptions
from .sheets import NO_STORED_VALUE, Line, Sheet, cut_off_error, read_sheets

_MAX_TITLE_LINES = 50
_MAX_LISTED_HEADINGS = 200
_MAX_UNCLEAR_DATES = 200  # different texts. Each takes about 10 ms to rule out in every language
# What databases write in an empty cell. Letter case matters, because Null and Nan are also names.
_NULL_CELLS = {"NULL", "null", "(null)", "\\N", "N/A", "n/a", "NaN", "nan", "-", "--", "\u2013", "\u2014"}
_YES = {"yes", "y", "true", "1", "x", "✓", "ja", "j", "wahr", "oui", "vrai", "si", "sí", "sì", "sim", "tak", "да", "是"}
_NO = {"no", "n", "false", "0", "nein", "nee", "nej", "falsch", "non", "faux", "não", "nie", "нет", "否"}
_CONSENTS = {"": "blank"} | dict.fromkeys(_YES, "yes") | dict.fromkeys(_NO, "no")
_SPREADSHEET_ERROR = re.compile(r"#(N/[ABD]|NV|GETTING_DATA|#+|\S+[!?])|Err:\d+|\d[.,]\d+E\+\d+")
_PROTECTED_TEXT = re.compile(r"""="(.*)"|'(\d+)""")  # how exports stop Excel from turning 007 into a number
_TOTAL_LABEL = re.compile(
    r"((grand |sub-?)?tota(l|le|al)s?|summe|gesamt|anzahl|итого|合計|合计)\b.*|(count|sum)[\W\d]*"
    r"|\d+ (members?|people|persons?|records?|rows?|entries|results?|mitglieder|membres)\b.*"
)


class Row(NamedTuple):
    line: int
    external_id: str
    details: dict[str, Any]  # validated fields of an IdentityRow. A field that is absent stays as it is
    metadata: dict[str, str]
    photo: str = ""
    consent: str | None = None  # "yes", "no" or "blank". None if the list has no column for consent


class Header:
    """A sheet's line of headings, with the indexes of the columns that the user's choices select."""

    def __init__(self, line: Line, choices: SheetChoices) -> None:
        self.line = line
        self._columns: dict[str, list[int]] = defaultdict(list)
        for column, heading in line.cells.items():
            self._columns[heading_key(heading)].append(column)

        automatic = {field: [field] for field in AUTOMATIC_FIELDS if heading_key(field) in self._columns}
        self.fields: dict[str, list[int]] = {}  # the cells of a field's several columns are joined
        for field, headings in (automatic | choices.columns).items():
            if headings:
                self.fields[field] = [self._column_of(heading, "column") for heading in headings]
        self.kept = [self._column_of(heading, "keep") for heading in choices.keep]
        self.filters: dict[int, set[str]] = defaultdict(set)  # the caseless values of the rows that are taken
        for heading, values in choices.only.items():
            self.filters[self._column_of(heading, "only")].update(map(caseless, values))

    def headings_of(self, field: str) -> list[str]:
        return [self.line.cells[column] for column in self.fields[field]]

    def unused_headings(self) -> list[str]:
        used = set(self.kept).union(self.filters, *self.fields.values())
        return [heading for column, heading in self.line.cells.items() if column not in used]

    def _column_of(self, heading: str, parameter: str) -> int:
        columns = self._columns.get(heading_key(heading))
        if not columns:
            raise _no_column_error(heading, self.line, parameter)
        if len(columns) > 1:
            raise KernelfaceError(Code.INVALID_SHEET, f'Two columns are headed "{heading}". Rename or remove one.')
        return columns[0]


def read_member_list(data: bytes, remembered: SheetChoices, options: SyncOptions, time_zone: str) -> "MemberList":
    """Read a CSV file or a workbook. An error carries the choices that were used, for a form to show."""
    choices = options.choices(remembered)
    try:
        return MemberList(data, choices, time_zone, checks_date_order=not options.date_order)
    except KernelfaceError as error:
        error.extra["choices"] = choices
        raise


class MemberList:
    """The members in a sheet, with one row for each."""

    def __init__(self, data: bytes, choices: SheetChoices, time_zone: str, *, checks_date_order: bool) -> None:
        sheet, header_index = _find_header(read_sheets(data, choices.encoding), choices)
        self.encoding, self.time_zone = sheet.encoding, time_zone
        self.header = header = Header(sheet.lines[header_index], choices)
        lines = sheet.lines[header_index + 1 :]
        if lines and _is_cut_in_last_line(lines, header):
            raise cut_off_error(f"in line {lines[-1].number}")
        member_lines = [(line, _field_texts(line, header)) for line in lines if _is_about_a_member(line, header)]

        self.choices = choices
        if checks_date_order:
            dates = ((line.number, texts.get(field, "")) for line, texts in member_lines for field in TIME_FIELDS)
            self.choices = choices.model_copy(update={"date_order": find_date_order(dates, choices.date_order)})

        self.external_ids: list[str] = []  # of every line, in the file's order
        self.rows: list[Row] = []
        self.skipped: list[SkippedRow] = []
        self.skipped_cells: set[str] = set()  # a member who is named in one of these cells is not missing
        # By external id, the members who have no row that matches the filter. Of their cells, only consent is read.
        self.excluded: dict[str, Row] = {}
        self.blank_filter_ids: set[str] = set()  # the external ids that an empty cell excluded
        self._headings = {field: f'"{" ".join(header.headings_of(field))}"' for field in header.fields}  # for messages
        self._contracts: dict[str, list[Row]] = {}  # by external id, the rows that match the filter
        self._parse_date = cache(partial(parse_date, self.choices.date_order, time_zone))  # many members share a date
        self._unclear_dates: set[str] = set()
        for line, texts in member_lines:
            self._add_line(line, texts)
        self._keep_latest_contracts()

    def _add_line(self, line: Line, texts: dict[str, str]) -> None:
        external_id = plain_number(normalise_text(texts["external_id"]))
        self.external_ids.append(external_id)
        try:
            _require_aligned(line, self.header)
            if unwanted := _unwanted_cells(line, self.header):
                consent = "no" if caseless(texts.get("consent", "")) in _NO else None
                if consent or external_id not in self.excluded:
                    self.excluded[external_id] = Row(line.number, external_id, {}, {}, consent=consent)
                if "" in unwanted:
                    self.blank_filter_ids.add(external_id)
            else:
                contracts = self._contracts.setdefault(external_id, [])
                contracts.append(self._read_row(line, texts | {"external_id": external_id}))
        except KernelfaceError as error:
            self._skip(line.number, external_id, texts.get("name"), error)
            self.skipped_cells.update(map(normalise_text, [*line.cells.values(), *texts.values()]))
            if len(self._unclear_dates) > _MAX_UNCLEAR_DATES:
                detail = f"Over {_MAX_UNCLEAR_DATES} dates cannot be read. In line {line.number}: {error.detail}"
                raise KernelfaceError(Code.INVALID_SHEET, detail) from error

    def _read_row(self, line: Line, texts: dict[str, str]) -> Row:
        for field, text in texts.items():
            if field != "photo":
                _require_value(text, self._headings[field])
        external_id, name = texts["external_id"], texts.get("name")
        if not external_id:
            raise _bad_row(f"The row has no {self._headings['external_id']}.")
        if name and name != external_id and not name.strip("0123456789., "):
            raise _bad_row(f'"{name[:40]}" is not a name. If it comes from a formula, open the file and save it again.')
        external_id = clean_external_id(external_id)
        details: dict[str, Any] = {"name": clean_name(name)} if name else {}
        details |= {field: self._read_date(field, texts[field]) for field in TIME_FIELDS if field in texts}
        if not details.get("consented_at"):  # an empty cell does not clear a consent that staff recorded
            details.pop("consented_at", None)
        metadata = {self.header.line.cells[column]: _cell(line, column) for column in self.header.kept}
        consent = _CONSENTS.get(caseless(texts["consent"])) if "consent" in texts else None
        if "consent" in texts and consent is None:
            raise _bad_row(f'"{texts["consent"][:40]}" is neither yes nor no, in {self._headings["consent"]}.')
        return Row(line.number, external_id, details, metadata, texts.get("photo", ""), consent)

    def _read_date(self, field: str, text: str) -> str | None:
        if is_no_date(text):
            return None
        if (stored := self._parse_date(text, field)) is None:
            self._unclear_dates.add(text)
            raise _bad_row(f'"{text[:40]}" is not a clear date, in {self._headings[field]}. Write it as 2031-03-14.')
        return stored

    def _keep_latest_contracts(self) -> None:
        """Of the rows with one external id, keep the row that ends last. Rows that conflict are all skipped."""
        unreadable_ids = {row.external_id for row in self.skipped}
        for external_id, rows in self._contracts.items():
            self.excluded.pop(external_id, None)
            if external_id in unreadable_ids:  # the unreadable row may be the member's current contract
                continue
            latest = max(rows, key=end_of)
            if conflicting := [row for row in rows if not _is_superseded(row, latest)]:
                first, second = sorted((conflicting[0].line, latest.line))
                detail = f"Lines {first} and {second} have the same member number, and differ. Keep one."
                error = KernelfaceError(Code.EXTERNAL_ID_CONFLICT, detail)
                for row in rows:
                    self._skip(row.line, external_id, row.details.get("name"), error)
            else:
                self.rows.append(latest)
        self.rows.sort(key=lambda row: row.line)

    def _skip(self, line: int, external_id: str, name: str | None, error: KernelfaceError) -> None:
        row = SkippedRow(line=line, external_id=external_id, name=name, code=error.code, detail=error.detail)
        self.skipped.append(row)
        self.skipped_cells.add(external_id)


def end_of(row: Row) -> float:
    return seconds_of(row.details.get("valid_until"))


def _is_superseded(row: Row, latest: Row) -> bool:
    """Whether a row is a copy of `latest`, or an older contract of the same person."""
    name = latest.details.get("name", "")
    is_older_contract = end_of(row) < end_of(latest) and is_small_correction(row.details.get("name", name), name)
    return is_older_contract or row._replace(line=latest.line) == latest


def _find_header(sheets: list[Sheet], choices: SheetChoices) -> tuple[Sheet, int]:
    """Return the sheet that lists the members, and the index of the line with the member numbers' heading."""
    sheets = [sheet for sheet in sheets if sheet.lines]
    if not sheets:
        raise KernelfaceError(Code.INVALID_SHEET, "The sheet is empty. Export it again.")
    titles = [sheet.title for sheet in sheets if sheet.title]
    if choices.worksheet and titles:
        sheets = [sheet for sheet in sheets if caseless(sheet.title) == caseless(choices.worksheet)]
        if not sheets:
            raise _worksheet_error(f'There is no worksheet "{choices.worksheet}".', titles)
    id_heading = choices.columns.get("external_id", ["external_id"])[0]
    found = []
    for sheet in sheets:
        for index, line in enumerate(sheet.lines[:_MAX_TITLE_LINES]):
            if heading_key(id_heading) in map(heading_key, line.cells.values()):
                found.append((sheet, index))
                break
    if len(found) > 1:
        raise _worksheet_error("Several worksheets list members.", [sheet.title for sheet, _ in found])
    if found:
        return found[0]
    # The header is probably the first line of about the usual width. A title is narrower, and a note widens a row.
    lines = sheets[0].lines[:_MAX_TITLE_LINES]
    usual_width = mode(len(line.cells) for line in reversed(lines))
    likely_header = next(line for line in lines if len(line.cells) > 2 / 3 * usual_width)
    raise _no_column_error(id_heading, likely_header, "column", titles if len(titles) > 1 else None)


def _no_column_error(heading: str, line: Line, parameter: str, worksheets: list[str] | None = None) -> KernelfaceError:
    headings = [cell[:100] for cell in line.cells.values()][:_MAX_LISTED_HEADINGS]
    detail = f'No column is headed "{heading}". The sheet has {_quoted(headings)}. Choose which column is which.'
    return KernelfaceError(Code.INVALID_SHEET, detail, parameter=parameter, headings=headings, worksheets=worksheets)


def _worksheet_error(cause: str, titles: list[str]) -> KernelfaceError:
    detail = f"{cause} Choose one of {_quoted(titles)}."
    return KernelfaceError(Code.INVALID_SHEET, detail, parameter="worksheet", worksheets=titles)


def _quoted(texts: list[str]) -> str:
    return ", ".join(f'"{text}"' for text in texts)


def _cell(line: Line, column: int) -> str:
    text = line.cells.get(column, "")
    match = _PROTECTED_TEXT.fullmatch(text)
    return (match[1] or match[2] or "") if match else text


def _field_texts(line: Line, header: Header) -> dict[str, str]:
    def join(columns: list[int]) -> str:
        cells = [text for column in columns if (text := _cell(line, column)) and text not in _NULL_CELLS]
        return next(filter(_SPREADSHEET_ERROR.fullmatch, cells), " ".join(cells))

    return {field: join(columns) for field, columns in header.fields.items()}


def _unwanted_cells(line: Line, header: Header) -> list[str]:
    """Return the cells because of which the filter excludes a line."""
    cells = {column: _cell(line, column) for column in header.filters}
    for cell in cells.values():
        _require_value(cell, "the filter's column")
    return [cell for column, cell in cells.items() if caseless(cell) not in header.filters[column]]


def _is_about_a_member(line: Line, header: Header) -> bool:
    """Return False for a header that is repeated on each page of a report, and for a line of totals."""
    id_column = header.fields["external_id"][0]
    if line.cells.get(id_column) == header.line.cells[id_column]:
        return False
    first, *others = line.cells.values()
    if not _TOTAL_LABEL.fullmatch(first.casefold()):
        return True
    # A name may begin like a total, but that member's row also has a number, or other words.
    has_no_number = line.cells.get(id_column, first) == first and id_column not in header.fields.get("name", ())
    return not has_no_number and any(any(map(str.isalpha, cell)) for cell in others if cell != NO_STORED_VALUE)


def _is_cut_in_last_line(lines: list[Line], header: Header) -> bool:
    """Whether a CSV file ends inside its last row. A missing line break alone is common, and proves nothing."""
    *others, last = lines
    if not last.lacks_line_break or not _is_about_a_member(last, header):
        return False
    if last.has_stray_quote or last.width < min(line.width for line in [header.line, *others[-10:]]):
        return True
    column = last.width - 1
    if column not in last.cells:
        return False
    cell, other_cells = last.cells[column], {line.cells.get(column, "") for line in others}
    # "Act" would be a status that the filter excludes.
    if cell not in other_cells and _is_unfinished(caseless(cell), header.filters.get(column, set())):
        return True
    # 14/03/2036 that is cut to 14/03/20 is still a date, but it is shorter than the other dates.
    is_date = any(column in header.fields.get(field, ()) for field in TIME_FIELDS)
    return is_date and _is_unfinished(_date_shape(cell), set(map(_date_shape, other_cells)))


def _is_unfinished(text: str, whole_texts: set[str]) -> bool:
    return text not in whole_texts and any(whole.startswith(text) for whole in whole_texts)


def _date_shape(text: str) -> str:
    """Replace each digit by 0. The days and months before the last number may have one digit or two."""
    return re.sub(r"\d", "0", re.sub(r"\b\d(?=\D)", "00", text))


def _require_aligned(line: Line, header: Header) -> None:
    if line.has_stray_quote:
        raise _bad_row("A quotation mark is misplaced, or is never closed.")
    if line.width and max(line.cells) >= header.line.width:
        raise _bad_row("The row has more cells than the header. Put a cell that holds a separator in quotation marks.")


def _require_value(text: str, heading: str) -> None:
    if text == NO_STORED_VALUE:
        raise _bad_row(f"The formula in {heading} has no stored value. Open the file in a spreadsheet and save it.")
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise _bad_row(f'The spreadsheet has put "{text[:40]}" in {heading}. Correct it, or format it as text.')


def _bad_row(detail: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_REQUEST, detail)
