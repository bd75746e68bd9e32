"""Write CSV and Excel files. A spreadsheet program never runs their text as a formula."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from io import BytesIO, StringIO

SheetRow = Sequence[str | float | datetime | None]

EXCEL = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
SHEET_SCHEMAS = {"text/csv": {"schema": {"type": "string"}}, EXCEL: {"schema": {"type": "string", "format": "binary"}}}

# Where the list separator is a semicolon, a spreadsheet starts a new cell at a semicolon, even within quotes.
_FORMULA_START = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])')
# Excel reads _x0041_ as "A". The same notation is needed for the two characters that XML forbids.
_NEEDS_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)|[\ufffe\uffff]")


def csv_lines(rows: Iterable[SheetRow]) -> str:
    """Write rows as CSV, with an apostrophe before anything that a spreadsheet would run as a formula."""
    file = StringIO()
    csv.writer(file).writerows(
        [_FORMULA_START.sub("'", value) if isinstance(value, str) else value for value in row] for row in rows
    )
    return file.getvalue()


def excel_workbook(title: str, widths: Mapping[str, int], rows: Sequence[SheetRow]) -> bytes:
    """Write one sheet, whose headings are the keys of `widths`. Text is never read as a formula."""
    from openpyxl import Workbook
    from openpyxl.cell import Cell, WriteOnlyCell
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    sheet = book.create_sheet(title)
    sheet.freeze_panes = "A2"
    for number, width in enumerate(widths.values(), 1):
        sheet.column_dimensions[get_column_letter(number)].width = width

    def as_text(value: str) -> str | Cell:
        """openpyxl takes "=1+1" for a formula, and "#N/A" for an error. Other text needs no `Cell`, which is slow."""
        value = _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
        if not value.startswith(("=", "#")):
            return value
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"
        return cell

    for row in (tuple(widths), *rows):
        sheet.append([as_text(value) if isinstance(value, str) else value for value in row])
    file = BytesIO()
    book.save(file)
    return file.getvalue()
