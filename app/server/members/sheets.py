"""Read the cells of a CSV file or a workbook, as the text that a person sees in them.

The readers for .xlsx, .xls and .ods take only visible worksheets, and visit only the cells that the file stores.
python-calamine reads all three formats, but it allocates the whole rectangle up to the last value, so one stray cell
can abort the server. It also reads a formula with no stored value as an empty cell, and drops the number format that
shows 7 as 007.
"""

import csv
import json
import re
import warnings
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from io import BytesIO, StringIO, TextIOWrapper
from itertools import islice
from operator import attrgetter
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element, iterparse

from ...errors import Code, KernelfaceError
from ...gallery.zips import open_zip

_MAX_CELLS = 2_000_000  # that are not empty: 100,000 members with 20 columns
_MAX_LINES = 2**21  # twice the rows of an Excel worksheet
_MAX_LINE_LENGTH = 2**20  # characters
_CUT_LETTER = ("unexpected end of data", "truncated data")  # the reasons that the Unicode codecs give
_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 50
_SAMPLE_NAMES = 3
_CELL_WITH_NON_ASCII = re.compile(r'(?<![^\r\n,;\t|"])[^\r\n,;\t|"\x80-\U0010ffff]*[^\x00-\x7f][^\r\n,;\t|"]*')

_CODE_PAGES = {
    "cp1252": "Western European",
    "cp1250": "Central European",
    "cp1257": "Baltic",
    "cp1254": "Turkish",
    "cp1251": "Cyrillic",
    "cp1253": "Greek",
    "cp1255": "Hebrew",
    "cp1256": "Arabic",
    "cp874": "Thai",
    "cp1258": "Vietnamese",
    "cp932": "Japanese",
    "cp949": "Korean",
    "gb18030": "Chinese, simplified",
    "cp950": "Chinese, traditional",
    "mac_roman": "Western European, from a Mac",
    "cp850": "Western European, from MS-DOS",
}

NO_STORED_VALUE = "#FORMULA!"  # stands for a formula that no spreadsheet program has calculated

_ZIP_SIGNATURE, _XLS_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MAX_UNZIPPED_BYTES = 256 * 2**20
_MAX_ZIP_DIRECTORY_BYTES = 2**20
_ASIAN_DATE_FORMATS = {*range(27, 37), *range(50, 59), *range(71, 82)}  # built into Excel, and unknown to openpyxl
_MAX_ODS_COLUMNS = 16_384
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_ODS_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"


class Line(NamedTuple):
    """A row of a sheet. The last three fields are for a CSV file, where they can show damage."""

    number: int
    cells: dict[int, str]  # by column index, without the empty cells
    width: int = 0  # the number of cells, including the empty ones
    has_stray_quote: bool = False
    lacks_line_break: bool = False


class Sheet:
    """The content of a worksheet, which has a `title`, or of a CSV file, which has an `encoding`."""

    def __init__(self, title: str = "", encoding: str | None = None) -> None:
        self.title, self.encoding = title, encoding
        self.lines: list[Line] = []
        self._cell_count = 0

    def add(self, line: Line) -> None:
        """Keep a line if it has content. Only content counts towards the limit."""
        if cells := {column: text for column, cell in line.cells.items() if (text := cell.strip())}:
            self.lines.append(line._replace(cells=cells))
            self._count_cells(len(cells))

    def fill_merged_cells(self, first_line: int, last_line: int, column: int) -> None:
        """Copy a merged cell to each of its rows, since the file stores it only in the first."""
        number = attrgetter("number")
        start, end = bisect_left(self.lines, first_line, key=number), bisect_right(self.lines, last_line, key=number)
        if start < end and (text := self.lines[start].cells.get(column)):
            self._count_cells(end - start - 1)
            for line in self.lines[start:end]:
                line.cells[column] = text

    def _count_cells(self, count: int) -> None:
        self._cell_count += count
        if self._cell_count > _MAX_CELLS:
            raise _too_large_error(f"A sheet can have {_MAX_CELLS:,} cells that are not empty.")


def read_sheets(data: bytes, code_page: str | None) -> list[Sheet]:
    """Read a workbook's visible worksheets, or a CSV file. The code page is for a CSV file that is not Unicode."""
    if data.startswith((_ZIP_SIGNATURE, _XLS_SIGNATURE)):
        return _read_workbook(data)
    return [_read_csv(data, code_page)]


def _too_large_error(limit: str) -> KernelfaceError:
    return KernelfaceError(Code.TOO_LARGE, f"{limit} Save only the members' rows and columns.")


def cut_off_error(where: str) -> KernelfaceError:
    detail = f"The file is cut off {where}, so nothing was changed. Export it again."
    return KernelfaceError(Code.INVALID_SHEET, detail)


def _read_csv(data: bytes, code_page: str | None) -> Sheet:
    if max(data.count(b"\n"), data.count(b"\r")) > _MAX_LINES:
        raise _too_large_error(f"A CSV file can have {_MAX_LINES:,} lines.")
    encoding = _find_encoding(data, code_page)
    sample = list(islice(filter(str.strip, _text_lines(data, encoding)), _SAMPLE_LINES))
    if sample and re.match(r"\s*<[!?a-zA-Z]", sample[0]):
        detail = "The file is a web page or XML, whatever its name says. Open it in a spreadsheet and save it as .xlsx."
        raise KernelfaceError(Code.INVALID_SHEET, detail)
    delimiter = max(_DELIMITERS, key=lambda candidate: _count_splits(sample, candidate))
    sheet = Sheet(encoding=encoding)
    for line in _parse_csv(_text_lines(data, encoding), delimiter):
        sheet.add(line)
    return sheet


def _find_encoding(data: bytes, code_page: str | None) -> str:
    """Try Unicode, and then the user's code page. A few names cannot show a code page, so none is guessed."""
    unicode_encoding = json.detect_encoding(data)  # UTF-8, UTF-16 or UTF-32, with or without a byte order mark
    for encoding in filter(None, (unicode_encoding, code_page)):
        try:
            TextIOWrapper(BytesIO(data), encoding).read().encode()  # a lone surrogate could not be stored
            return encoding
        except (LookupError, ValueError) as error:
            if encoding == unicode_encoding and str(error).endswith(_CUT_LETTER) and not data[:-3].isascii():
                raise cut_off_error("in the middle of a letter") from None
    if 0 in data:
        raise KernelfaceError(Code.INVALID_SHEET, "The file is not a sheet. Save it as CSV UTF-8 or as .xlsx.")
    cause = f'The file cannot be read as "{code_page}".' if code_page else "The file is not saved as Unicode."
    detail = f"{cause} Choose the encoding in which its names are spelt correctly, or save it as CSV UTF-8."
    raise KernelfaceError(Code.INVALID_SHEET, detail, parameter="encoding", encodings=list(_sample_readings(data)))


def _sample_readings(data: bytes) -> Iterator[dict[str, object]]:
    """Show some of the file's names in each code page that can decode them."""
    lines = (line for line in BytesIO(data) if not line.isascii())
    sample = b"".join(islice(lines, _SAMPLE_LINES))
    for encoding, label in _CODE_PAGES.items():
        with suppress(UnicodeDecodeError):
            cells = islice(_CELL_WITH_NON_ASCII.finditer(sample.decode(encoding)), _SAMPLE_LINES)
            names = list(dict.fromkeys(cell[0].strip()[:40] for cell in cells))
            yield {"encoding": encoding, "label": label, "names": names[:_SAMPLE_NAMES]}


def _text_lines(data: bytes, encoding: str) -> Iterator[str]:
    stream = TextIOWrapper(BytesIO(data), encoding, newline="")
    while line := stream.readline(_MAX_LINE_LENGTH):
        if len(line) == _MAX_LINE_LENGTH:
            raise _too_large_error(f"A line can have {_MAX_LINE_LENGTH:,} characters.")
        yield line.removeprefix("\ufeff")


def _count_splits(sample: list[str], delimiter: str) -> tuple[int, int]:
    """The true delimiter splits the most lines, since it also splits the header. The number of cells breaks a tie."""
    widths = [line.width for line in _parse_csv(iter(sample), delimiter, strict=False) if line.width > 1]
    return len(widths), sum(widths)


def _parse_csv(text_lines: Iterator[str], delimiter: str, *, strict: bool = True) -> Iterator[Line]:
    """Parse CSV rows. An unclosed quotation mark spoils one row, and the lines that it swallowed are parsed again."""
    swallowed: deque[str] = deque()
    record: list[str] = []  # the text lines of the row that is being parsed

    def next_text_line() -> str:
        if record and swallowed:  # only the last swallowed line can start a cell of several lines
            return ""
        record.append(swallowed.popleft() if swallowed else next(text_lines, ""))
        return record[-1]

    def start_reader() -> Iterator[list[str]]:
        return csv.reader(iter(next_text_line, ""), delimiter=delimiter, skipinitialspace=True, strict=strict)

    reader, number = start_reader(), 1
    while True:
        record.clear()
        try:
            cells, has_stray_quote = next(reader), False
        except StopIteration:
            return
        except csv.Error:
            swallowed.extendleft(filter(None, reversed(record[1:])))
            del record[1:]
            cells, has_stray_quote, reader = record[0].replace('"', "").split(delimiter), True, start_reader()
        if any(cells):
            lacks_line_break = not record[-1].endswith(("\r", "\n"))
            yield Line(number, dict(enumerate(cells)), len(cells), has_stray_quote, lacks_line_break)
        number += len(record)


def _read_workbook(data: bytes) -> list[Sheet]:
    try:
        if data.startswith(_XLS_SIGNATURE):
            return list(_read_xls(data))
        with open_zip(BytesIO(data), _MAX_ZIP_DIRECTORY_BYTES) as archive:
            if sum(part.file_size for part in archive.infolist()) > _MAX_UNZIPPED_BYTES:
                raise _too_large_error(f"A workbook can unzip to {_MAX_UNZIPPED_BYTES // 2**20} MiB.")
            is_ods = "content.xml" in archive.namelist()
            return list(_read_ods(archive.open("content.xml")) if is_ods else _read_xlsx(data))
    except Exception as error:  # the libraries have no error class for a damaged file
        if isinstance(error, KernelfaceError) and error.code is Code.TOO_LARGE:
            raise
        detail = "The file is damaged, has a password, or is not a workbook. Save it again as .xlsx or CSV."
        raise KernelfaceError(Code.INVALID_SHEET, detail) from error


def _read_xlsx(data: bytes) -> Iterator[Sheet]:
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

    with warnings.catch_warnings(action="ignore"):  # about styles and rules, which are not read
        book = load_workbook(BytesIO(data), read_only=True)
        date_styles = {index for index, style in enumerate(book._cell_styles) if style.numFmtId in _ASIAN_DATE_FORMATS}
        date_styles.update(book._date_formats)
        for source in book.worksheets:
            if source.sheet_state != "visible":
                continue
            sheet = Sheet(source.title)
            parser = Parser(source._get_source(), source._shared_strings, True, book.epoch, date_styles)
            for number, row in parser.parse():
                parser.row_dimensions.clear()  # the parser would keep an entry for each formatted row
                cells = [ReadOnlyCell(source, **cell) for cell in row if cell["value"] is not None]
                sheet.add(Line(number, {cell.column - 1: _as_text(cell.value, cell.number_format) for cell in cells}))
            for area in parser.merged_cells.mergeCell if parser.merged_cells else ():
                sheet.fill_merged_cells(area.min_row, area.max_row, area.min_col - 1)
            yield sheet


def _read_xls(data: bytes) -> Iterator[Sheet]:
    import xlrd

    book = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True, logfile=StringIO())

    def text_of(cell: xlrd.sheet.Cell) -> str:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode).isoformat()
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return _as_text(cell.value, book.format_map[book.xf_list[cell.xf_index].format_key].format_str)

    for source in book.sheets():
        if not source.visibility:  # 0 means visible
            sheet = Sheet(source.name)
            for number, row in enumerate(source.get_rows(), 1):
                sheet.add(Line(number, dict(enumerate(map(text_of, row)))))
            for top, end, left, _ in source.merged_cells:
                sheet.fill_merged_cells(top + 1, end, left)
            yield sheet


def _read_ods(content: IO[bytes]) -> Iterator[Sheet]:
    hidden_styles: set[str | None] = set()
    merged: list[tuple[int, int, int]] = []  # the arguments of `fill_merged_cells`
    sheet, number = Sheet(), 1
    for _, element in iterparse(content):  # which gives each element when it ends
        if element.tag == f"{_ODS_STYLE}style":
            if any(properties.get(f"{_ODS_TABLE}display") == "false" for properties in element):
                hidden_styles.add(element.get(f"{_ODS_STYLE}name"))
        elif element.tag == f"{_ODS_TABLE}table-row":
            cells, column = dict[int, str](), 0
            for cell in element:
                end = min(column + int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1)), _MAX_ODS_COLUMNS)
                if text := _ods_text(cell):
                    cells |= dict.fromkeys(range(column, end), text)
                if rows := cell.get(f"{_ODS_TABLE}number-rows-spanned"):
                    merged.append((number, number + int(rows) - 1, column))
                column = end
            sheet.add(Line(number, cells))  # a repeated row adds nothing
            number += int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1))
            element.clear()
        elif element.tag == f"{_ODS_TABLE}table":
            sheet.title = element.get(f"{_ODS_TABLE}name", "")
            for area in merged:
                sheet.fill_merged_cells(*area)
            if element.get(f"{_ODS_TABLE}style-name") not in hidden_styles:
                yield sheet
            sheet, number, merged = Sheet(), 1, []


def _ods_text(cell: Element) -> str:
    if day := cell.get(f"{_ODS_OFFICE}date-value"):
        return day
    for space in cell.iterfind("{*}p//{*}s"):
        space.text = " "
    if paragraphs := cell.findall("{*}p"):
        return "\n".join("".join(paragraph.itertext()) for paragraph in paragraphs)
    return cell.get(f"{_ODS_OFFICE}value", NO_STORED_VALUE if cell.get(f"{_ODS_TABLE}formula") else "")


def _as_text(value: object, number_format: str | None) -> str:
    if isinstance(value, date):
        return value.isoformat()
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        digits = len(number_format) if number_format and not number_format.strip("0") else 1  # 000 shows 7 as 007
        return f"{int(value):0{digits}}"
    return str(value)
