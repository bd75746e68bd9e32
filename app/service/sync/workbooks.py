"""Read the visible worksheets of an .xlsx, .xls or .ods workbook, as the text that a person sees in them.

Each reader visits only the cells that the file stores. python-calamine reads all three formats, but it allocates the
whole rectangle up to the last value, so one stray cell can abort the server. It also reads a formula with no stored
value as an empty cell, and drops the number format that shows 7 as 007.
"""

import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from datetime import date
from io import BytesIO, StringIO
from typing import IO, Any
from xml.etree.ElementTree import Element, iterparse

from ...errors import Code, KernelfaceError
from ...exports.zips import open_zip
from .cells import MAX_CELLS, Line, Table, collect_lines, too_large

NO_STORED_VALUE = "#FORMULA!"  # stands for a formula that no spreadsheet program has calculated

_ZIP_SIGNATURE, _XLS_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MAX_UNZIPPED_BYTES = 256 * 2**20
_MAX_ZIP_DIRECTORY_BYTES = 2**20
_ASIAN_DATE_FORMATS = {*range(27, 37), *range(50, 59), *range(71, 82)}  # built into Excel, and unknown to openpyxl
_MAX_ODS_COLUMNS = 16_384
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_ODS_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"

MergedColumn = tuple[int, int, int]  # the first line's number, the last line's number and the column index


def is_workbook(data: bytes) -> bool:
    return data.startswith((_ZIP_SIGNATURE, _XLS_SIGNATURE))


def read_workbook(data: bytes) -> list[Table]:
    try:
        if data.startswith(_XLS_SIGNATURE):
            return list(_read_xls(data))
        with open_zip(BytesIO(data), _MAX_ZIP_DIRECTORY_BYTES) as archive:
            if sum(part.file_size for part in archive.infolist()) > _MAX_UNZIPPED_BYTES:
                raise too_large(f"A workbook can unzip to {_MAX_UNZIPPED_BYTES // 2**20} MiB.")
            is_ods = "content.xml" in archive.namelist()
            return list(_read_ods(archive.open("content.xml")) if is_ods else _read_xlsx(data))
    except Exception as error:  # the libraries have no error class for a damaged file
        if isinstance(error, KernelfaceError) and error.code is Code.TOO_LARGE:
            raise
        detail = "The file is damaged, has a password, or is not a workbook. Save it again as .xlsx or CSV."
        raise KernelfaceError(Code.INVALID_SHEET, detail) from error


def _read_xlsx(data: bytes) -> Iterator[Table]:
    """openpyxl's public reader pads every row, and hides merged cells and formulas, so this uses its parser."""
    from openpyxl import load_workbook
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class Parser(WorkSheetParser):  # type: ignore[misc]
        def parse_cell(self, element: Element) -> dict[str, Any]:
            cell = super().parse_cell(element)
            # A formula that gives an empty text has the type "str".
            if cell["value"] is None and element.find(FORMULA_TAG) is not None and element.get("t") != "str":
                cell["value"] = NO_STORED_VALUE
            return cell

    def read_lines(sheet: Any, parser: Parser) -> Iterator[Line]:
        for number, row in parser.parse():
            parser.row_dimensions.clear()  # the parser would keep an entry for each formatted row
            cells = [ReadOnlyCell(sheet, **cell) for cell in row if cell["value"] is not None]
            yield Line(number, {cell.column - 1: _as_text(cell.value, cell.number_format) for cell in cells})

    with warnings.catch_warnings(action="ignore"):  # about styles and rules, which are not read
        book = load_workbook(BytesIO(data), read_only=True)
        styles = enumerate(book._cell_styles)
        date_styles = {
            *book._date_formats,
            *(index for index, style in styles if style.numFmtId in _ASIAN_DATE_FORMATS),
        }
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                parser = Parser(sheet._get_source(), sheet._shared_strings, True, book.epoch, date_styles)
                lines = collect_lines(read_lines(sheet, parser))
                ranges = parser.merged_cells.mergeCell if parser.merged_cells else []
                yield _table(sheet.title, lines, [(area.min_row, area.max_row, area.min_col - 1) for area in ranges])


def _read_xls(data: bytes) -> Iterator[Table]:
    import xlrd

    book = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True, logfile=StringIO())

    def text_of(cell: xlrd.sheet.Cell) -> str:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode).isoformat()
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return _as_text(cell.value, book.format_map[book.xf_list[cell.xf_index].format_key].format_str)

    for sheet in book.sheets():
        if not sheet.visibility:
            rows = enumerate(sheet.get_rows(), 1)
            lines = collect_lines(Line(number, dict(enumerate(map(text_of, row)))) for number, row in rows)
            yield _table(sheet.name, lines, [(top + 1, end, left) for top, end, left, _ in sheet.merged_cells])


def _read_ods(content: IO[bytes]) -> Iterator[Table]:
    elements = (element for _, element in iterparse(content))
    hidden_styles: set[str | None] = set()
    merged: list[MergedColumn] = []
    finished: list[Element] = []

    def read_next_table() -> Iterator[Line]:
        number = 1
        for element in elements:
            if element.tag == f"{_ODS_STYLE}style":
                if any(properties.get(f"{_ODS_TABLE}display") == "false" for properties in element):
                    hidden_styles.add(element.get(f"{_ODS_STYLE}name"))
            elif element.tag == f"{_ODS_TABLE}table-row":
                yield Line(number, dict(_ods_cells(element, number, merged)))  # a repeated row adds nothing
                number += int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1))
                element.clear()
            elif element.tag == f"{_ODS_TABLE}table":
                finished.append(element)
                return

    while (lines := collect_lines(read_next_table())) or finished:
        table = finished.pop()
        if table.get(f"{_ODS_TABLE}style-name") not in hidden_styles:
            yield _table(table.get(f"{_ODS_TABLE}name", ""), lines, merged)
        merged.clear()


def _ods_cells(row: Element, number: int, merged: list[MergedColumn]) -> Iterator[tuple[int, str]]:
    """Yield each cell's column and text, and add the row's merged cells to `merged`."""
    column = 0
    for cell in row:
        end = min(column + int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1)), _MAX_ODS_COLUMNS)
        paragraphs = cell.findall("{*}p")
        for space in cell.iterfind("{*}p//{*}s"):
            space.text = " "
        text = cell.get(f"{_ODS_OFFICE}date-value") or "\n".join("".join(each.itertext()) for each in paragraphs)
        if not paragraphs and not text:
            text = cell.get(f"{_ODS_OFFICE}value", NO_STORED_VALUE if cell.get(f"{_ODS_TABLE}formula") else "")
        if text:
            yield from ((index, text) for index in range(column, end))
        if rows := cell.get(f"{_ODS_TABLE}number-rows-spanned"):
            merged.append((number, number + int(rows) - 1, column))
        column = end


def _as_text(value: object, number_format: str | None) -> str:
    if isinstance(value, date):
        return value.isoformat()
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        digits = len(number_format) if number_format and not number_format.strip("0") else 1  # 000 shows 7 as 007
        return f"{int(value):0{digits}}"
    return str(value)


def _table(title: str, lines: list[Line], merged: Iterable[MergedColumn]) -> Table:
    """A cell that is merged over several rows applies to each of them, though the file stores it only in the first."""
    numbers, copies = [line.number for line in lines], 0
    for first, last, column in merged:
        spanned = lines[bisect_left(numbers, first) : bisect_right(numbers, last)]
        if (copies := copies + len(spanned)) > MAX_CELLS:
            raise too_large(f"A sheet can have {MAX_CELLS:,} merged cells.")
        if spanned and column in spanned[0].cells:
            for line in spanned[1:]:
                line.cells[column] = spanned[0].cells[column]
    return Table(title, lines)
