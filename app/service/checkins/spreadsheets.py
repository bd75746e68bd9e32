"""The log for an office, as CSV and in Excel's format. Times are the gallery's own, and users' text stays text."""

import csv
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from io import BytesIO, StringIO

from ...errors import Code, KernelfaceError
from ..state.store import Store
from ..times import local_time
from .cursors import Cursor
from .listing import LogPage, Selection, list_checkins

ROWS_AT_A_TIME = 2_000  # no write waits for more than one such read
MAX_EXCEL_ROWS = 250_000  # a year of 3,000 members. Unlike CSV, the file is made whole before it is sent
_WIDTHS = {"name": 32, "external_id": 14, "time": 20, "source": 9, "photo_check": 13, "time_zone": 22}
HEADINGS = tuple(_WIDTHS)

# Where the list separator is a semicolon, a spreadsheet starts a new cell at one, even within quotes.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])')
# Excel reads _x0041_ as "A", and the same notation carries the two characters that XML cannot.
_NEEDS_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)|[\ufffe\uffff]")

Row = Sequence[str | datetime | None]


def rows_of(page: LogPage) -> list[Row]:
    """The zone has its own column, because no spreadsheet takes a time with an offset for a date."""
    rows: list[Row] = []
    for item in page.items:
        time = local_time(item.at, page.time_zone).replace(tzinfo=None)
        rows.append((item.identity, item.external_id, time, item.source, item.photo_check, page.time_zone))
    return rows


def csv_lines(rows: Iterable[Row]) -> str:
    """An apostrophe goes before whatever a spreadsheet would take for a formula."""
    text = StringIO()
    csv.writer(text).writerows([_FORMULA_START.sub(r"\1'", str(value or "")) for value in row] for row in rows)
    return text.getvalue()


def excel_file(store: Store, gallery: str, selection: Selection, cursor: Cursor | None) -> bytes:
    rows: list[Row] = []
    while cursor:
        page = list_checkins(store, gallery, selection, cursor, ROWS_AT_A_TIME)
        rows += rows_of(page)
        cursor = page.next_cursor
        if len(rows) > MAX_EXCEL_ROWS:
            raise KernelfaceError(
                Code.TOO_LARGE,
                f"An Excel file takes at most {MAX_EXCEL_ROWS:,} check-ins. Choose fewer days, or take the CSV.",
            )
    return _workbook(rows)


def _workbook(rows: Sequence[Row]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import Cell, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Check-ins")
    sheet.freeze_panes = "A2"
    for letter, width in zip("ABCDEF", _WIDTHS.values(), strict=True):
        sheet.column_dimensions[letter].width = width

    def as_text(value: str) -> Cell:
        cell = WriteOnlyCell(sheet, _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value))
        cell.data_type = "s"  # openpyxl would take "=1+1" for a formula, and "#N/A" for an error
        return cell

    for row in (HEADINGS, *rows):
        sheet.append([as_text(value) if isinstance(value, str) else value for value in row])
    file = BytesIO()
    book.save(file)
    return file.getvalue()
