"""Read a member list: one checked row for each member, and the reason for each row that cannot be used."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ...errors import Code, KernelfaceError
from ...gallery.names import caseless, normalise_text, searchable
from ...times import seconds_of
from ..http.problems import DateOrder, SheetChoices
from ..people.service import TIME_FIELDS, validate_details
from .columns import Header, find_date_order, find_header, to_iso
from .schemas import SkippedRow
from .sheets import NO_STORED_VALUE, Line, Table, cut_off_error, is_workbook, read_csv, read_workbook

_MIN_LETTERS_FOR_A_TYPO = 4  # shorter words that differ by a letter are usually two names, such as Al and Ali
_MAX_UNCLEAR_DATES = 200  # different texts. Each takes about 10 ms to rule out in every language
# What databases write in an empty cell. Letter case matters, because Null and Nan are also names.
_NULL_CELLS = {"NULL", "null", "(null)", "\\N", "N/A", "n/a", "NaN", "nan", "-", "--", "\u2013", "\u2014"}
_NO_DATE = re.compile(r"never|none|lifetime|life|unlimited|indefinite|ongoing|no (end|expiry)( date)?|0000-00-00.*")
_YES = {"yes", "y", "true", "1", "x", "✓", "ja", "j", "wahr", "oui", "vrai", "si", "sí", "sì", "sim", "tak", "да", "是"}
_NO = {"no", "n", "false", "0", "nein", "nee", "nej", "falsch", "non", "faux", "não", "nie", "нет", "否"}
_SPREADSHEET_ERROR = re.compile(r"#(N/[ABD]|NV|GETTING_DATA|#+|\S+[!?])|Err:\d+|\d[.,]\d+E\+\d+")
_PROTECTED_TEXT = re.compile(r"""="(.*)"|'(\d+)""")  # how exports stop Excel from turning 007 into a number
_FORMATTED_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.00?)?")  # 1011.0 and 1,011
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
    consent: Literal["yes", "no", "blank"] | None = None  # None if the list has no column for consent


@dataclass
class MemberList:
    header: Header
    encoding: str | None  # of a CSV file
    choices: SheetChoices  # how the list was read, including the date order that its dates showed
    external_ids: list[str] = field(default_factory=list)  # of every row, in the file's order
    rows: list[Row] = field(default_factory=list)
    skipped: list[SkippedRow] = field(default_factory=list)
    skipped_cells: set[str] = field(default_factory=set)  # a member who is named in one of these is not missing
    # By external id, the members who have no row that matches the filter. Only a refusal of consent is read.
    excluded: dict[str, Row] = field(default_factory=dict)
    blank_filter_ids: set[str] = field(default_factory=set)  # the external ids that an empty cell excluded

    def skip(self, line: int, external_id: str, name: str | None, error: KernelfaceError) -> None:
        row = SkippedRow(line=line, external_id=external_id, name=name, code=error.code, detail=error.detail)
        self.skipped.append(row)
        self.skipped_cells.add(external_id)


def read_member_list(data: bytes, remembered: SheetChoices, given: SheetChoices, time_zone: str) -> MemberList:
    """Read a CSV file or a workbook. An error carries the choices that were used, for a form to show."""
    choices = remembered.updated_with(given)
    try:
        tables = read_workbook(data) if is_workbook(data) else [read_csv(data, choices.encoding)]
        table, header = find_header(tables, choices)
        _require_whole(table, header)
        lines = [(line, _field_texts(line, header)) for line in table.lines if _is_about_a_member(line, header)]
        dates = ((line.number, texts.get(name, "")) for line, texts in lines for name in TIME_FIELDS)
        date_order = given.date_order or find_date_order(dates, choices.date_order)
        members = MemberList(header, table.encoding, choices.model_copy(update={"date_order": date_order}))
        _read_rows(members, lines, _RowReader(header, date_order, time_zone))
    except KernelfaceError as error:
        error.extra["choices"] = choices
        raise
    return members


def _read_rows(members: MemberList, lines: list[tuple[Line, dict[str, str]]], reader: "_RowReader") -> None:
    rows_by_id: dict[str, list[Row]] = defaultdict(list)
    for line, texts in lines:
        external_id = plain_number(normalise_text(texts["external_id"]))
        members.external_ids.append(external_id)
        try:
            _require_aligned(line, members.header)
            if unmatched := [cell for cell, wanted in _filter_cells(line, members.header) if cell not in wanted]:
                consent: Literal["no"] | None = "no" if caseless(texts.get("consent", "")) in _NO else None
                if consent or external_id not in members.excluded:
                    members.excluded[external_id] = Row(line.number, external_id, {}, {}, consent=consent)
                if not all(unmatched):
                    members.blank_filter_ids.add(external_id)
            else:
                rows_by_id[external_id].append(reader.read(line, texts | {"external_id": external_id}))
        except KernelfaceError as error:
            members.skip(line.number, external_id, texts.get("name"), error)
            members.skipped_cells.update(map(normalise_text, [*line.cells.values(), *texts.values()]))
            if reader.unclear_date_count > _MAX_UNCLEAR_DATES:
                detail = f"Over {_MAX_UNCLEAR_DATES} dates cannot be read. In line {line.number}: {error.detail}"
                raise KernelfaceError(Code.INVALID_SHEET, detail) from error
    skipped_ids = {row.external_id for row in members.skipped}
    for external_id, rows in rows_by_id.items():
        members.excluded.pop(external_id, None)
        if external_id not in skipped_ids:  # the unreadable row may be the member's current contract
            _add_latest_contract(members, rows)
    members.rows.sort(key=lambda row: row.line)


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


def plain_number(external_id: str) -> str:
    match = _FORMATTED_NUMBER.fullmatch(external_id)
    return match[1].replace(",", "") if match else external_id


def _cell(line: Line, column: int) -> str:
    text = line.cells.get(column, "")
    match = _PROTECTED_TEXT.fullmatch(text)
    return (match[1] or match[2] or "") if match else text


def _field_texts(line: Line, header: Header) -> dict[str, str]:
    def join(columns: list[int]) -> str:
        cells = [text for column in columns if (text := _cell(line, column)) and text not in _NULL_CELLS]
        return next(filter(_SPREADSHEET_ERROR.fullmatch, cells), " ".join(cells))

    return {name: join(columns) for name, columns in header.fields.items()}


def _filter_cells(line: Line, header: Header) -> list[tuple[str, set[str]]]:
    cells = [(_cell(line, column), wanted) for column, wanted in header.filters.items()]
    for cell, _ in cells:
        _require_value(cell, "the filter's column")
    return [(caseless(cell), wanted) for cell, wanted in cells]


def _is_about_a_member(line: Line, header: Header) -> bool:
    """Rule out the header that a report repeats on each page, and the total with which it ends."""
    id_column = header.fields["external_id"][0]
    if line.cells.get(id_column) == header.line.cells[id_column]:
        return False
    first, *others = line.cells.values()
    if not _TOTAL_LABEL.fullmatch(first.casefold()):
        return True
    # A name may begin like a total, but that member's row also has a number, or other words.
    has_no_number = line.cells.get(id_column, first) == first and id_column not in header.fields.get("name", ())
    return not has_no_number and any(any(map(str.isalpha, cell)) for cell in others if cell != NO_STORED_VALUE)


def _require_whole(table: Table, header: Header) -> None:
    """Refuse a CSV file that ends inside its last row. A missing line break alone is common, and proves nothing."""
    if not (table.lacks_final_line_break and table.lines):
        return
    *others, last = table.lines
    if not _is_about_a_member(last, header):
        return
    is_cut = last.has_stray_quote or last.width < min([header.line.width, *(line.width for line in others[-10:])])
    column = last.width - 1
    if column in last.cells and any(column in header.fields.get(name, ()) for name in TIME_FIELDS):
        # 14/03/2036 that is cut to 14/03/20 is still a date, but it is written unlike the other dates.
        shape = _date_shape(last.cells[column])
        shapes = {_date_shape(line.cells.get(column, "")) for line in others}
        is_cut |= shape not in shapes and any(other.startswith(shape) for other in shapes)
    if column in last.cells and column in header.filters:  # "Act" would be a status that the filter excludes
        cell, wanted = caseless(last.cells[column]), header.filters[column]
        is_known = cell in wanted or any(line.cells.get(column) == last.cells[column] for line in others)
        is_cut |= not is_known and any(value.startswith(cell) for value in wanted)
    if is_cut:
        raise cut_off_error(f"in line {last.number}")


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
        raise _bad_row(f'The spreadsheet has put "{text[:40]}" in {heading}. Mend the cell, or format it as text.')


class _RowReader:
    def __init__(self, header: Header, date_order: DateOrder | None, time_zone: str) -> None:
        self._header, self._date_order, self._time_zone = header, date_order, time_zone
        self._headings = {name: f'"{" ".join(header.headings_of(name))}"' for name in header.fields}
        self._times: dict[tuple[str, str], str | None] = {}  # a cache, since many members share a date
        self.unclear_date_count = 0

    def read(self, line: Line, texts: dict[str, str]) -> Row:
        for field_name, text in texts.items():
            if field_name != "photo":
                _require_value(text, self._headings[field_name])
        external_id, name = texts["external_id"], texts.get("name")
        if not external_id:
            raise _bad_row(f"The row has no {self._headings['external_id']}.")
        if name and name != external_id and not name.strip("0123456789., "):
            raise _bad_row(f'"{name[:40]}" is not a name. If it comes from a formula, open the file and save it again.')
        details = validate_details({"external_id": external_id} | ({"name": name} if name else {}), self._time_zone)
        for time_field in TIME_FIELDS:
            if time_field in texts:
                details[time_field] = self._read_time(time_field, texts[time_field])
        if not details.get("consented_at"):  # consent that was recorded at the desk stands
            details.pop("consented_at", None)
        metadata = {heading: _cell(line, column) for heading, column in self._header.kept.items()}
        consent = self._read_consent(texts["consent"]) if "consent" in texts else None
        return Row(line.number, details.pop("external_id"), details, metadata, texts.get("photo", ""), consent)

    def _read_time(self, name: str, text: str) -> str | None:
        if not text or _NO_DATE.fullmatch(text.casefold()):
            return None
        if (name, text) not in self._times:
            try:
                iso = to_iso(text, self._date_order, is_past=name == "consented_at")
                self._times[name, text] = validate_details({name: iso}, self._time_zone)[name]
            except (ValueError, KernelfaceError):
                self._times[name, text] = None
                self.unclear_date_count += 1
        if (stored := self._times[name, text]) is None:
            raise _bad_row(f'"{text[:40]}" is not a clear date, in {self._headings[name]}. Write it as 2031-03-14.')
        return stored

    def _read_consent(self, text: str) -> Literal["yes", "no", "blank"]:
        if not text:
            return "blank"
        if caseless(text) not in _YES | _NO:
            raise _bad_row(f'"{text[:40]}" is neither yes nor no, in {self._headings["consent"]}.')
        return "yes" if caseless(text) in _YES else "no"


def _add_latest_contract(members: MemberList, rows: list[Row]) -> None:
    """Of the rows with one external id, take the row that ends last. Rows that conflict are all skipped."""

    def end_of(row: Row) -> float:
        return seconds_of(row.details.get("valid_until"))

    latest = max(rows, key=end_of)
    name = latest.details.get("name", "")
    for row in rows:
        is_old_contract = end_of(row) < end_of(latest) and is_small_correction(row.details.get("name", name), name)
        if not is_old_contract and row._replace(line=latest.line) != latest:
            first, second = sorted((row.line, latest.line))
            detail = f"Lines {first} and {second} have the same member number, and differ. Keep one."
            for each in rows:
                error = KernelfaceError(Code.EXTERNAL_ID_CONFLICT, detail)
                members.skip(each.line, each.external_id, each.details.get("name"), error)
            return
    members.rows.append(latest)


def _bad_row(detail: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_REQUEST, detail)
