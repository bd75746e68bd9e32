"""The cells of a CSV or Excel file, as the text that a person sees in them."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator
from datetime import date
from io import BytesIO, StringIO
from typing import NamedTuple

from ...errors import Code, KernelfaceError
from ...exports.zips import open_zip

MAX_CELLS = 2_000_000  # 100,000 members with 20 columns
_MAX_WORKBOOK_BYTES = 128 * 2**20  # unzipped
_XLSX, _XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_SNIFFED_LINES, _SNIFFED_LENGTH = 50, 500
_CELL_BEYOND_ASCII = re.compile(rb"(?<![^\n,;\t])[^\n,;\t\x80-\xff]*[\x80-\xff][^\n,;\t]*")


class Line(NamedTuple):
    number: int
    cells: list[str]
    fault: str | None = None  # why its cells cannot be trusted
    unfinished: bool = False  # a text file ends within it


class Table(NamedTuple):
    title: str  # of a worksheet
    lines: list[Line]  # without the empty ones
    encoding: str | None = None  # of a text file


def tables_in(data: bytes, encoding: str | None) -> list[Table]:
    """One for a text file, and one for each visible sheet of a workbook."""
    if not data.startswith((_XLSX, _XLS)):
        text, encoding = _decoded(data, encoding)
        return [Table("", _filled(_csv_lines(text)), encoding)]
    try:
        return list(_xlsx_tables(data) if data.startswith(_XLSX) else _xls_tables(data))
    except KernelfaceError as error:
        if error.code is not Code.INVALID_ARCHIVE:
            raise
        raise _unreadable_workbook() from error
    except Exception as error:  # neither library has an error of its own for damage
        raise _unreadable_workbook() from error


def _decoded(data: bytes, encoding: str | None) -> tuple[str, str]:
    import chardet

    # A list is mostly ASCII, which would drown the few names that tell code pages apart. UTF-16 has zero bytes.
    telling = data if 0 in data else b" ".join(_CELL_BEYOND_ASCII.findall(data))
    encoding = encoding or chardet.detect(telling, prefer_superset=True)["encoding"]
    if encoding is None:
        raise KernelfaceError(Code.INVALID_SHEET, "The file is not a sheet. Save it as CSV or as an Excel workbook.")
    try:
        return data.decode(encoding).removeprefix("\ufeff"), encoding.lower()
    except (LookupError, ValueError):
        raise KernelfaceError(
            Code.INVALID_SHEET,
            f'The sheet cannot be read as "{encoding}". Save it as CSV UTF-8, or give its `encoding`, such as cp1252.',
        ) from None


def _csv_lines(text: str) -> Iterator[Line]:
    import clevercsv

    lines = list(StringIO(text, newline=""))
    sample = "\n".join([line[:_SNIFFED_LENGTH].rstrip("\r\n") for line in lines if line.strip()][:_SNIFFED_LINES])
    # Only the delimiter is taken: an apostrophe in a name is no quote, and a backslash in a path no escape.
    dialect = clevercsv.Sniffer().sniff(sample.replace("\0", ""), delimiters=",;\t|") if sample else None
    delimiter, start = (dialect and dialect.delimiter) or ",", 0
    while start < len(lines):
        rest, first = map(lines.__getitem__, range(start, len(lines))), start
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                end = first + reader.line_num
                yield Line(start + 1, cells, unfinished=not lines[end - 1].endswith(("\r", "\n")))
                start = end
        except csv.Error:
            cells = lines[start].replace('"', "").split(delimiter)
            yield Line(start := start + 1, cells, "A quotation mark is misplaced, or is never closed.")


def _xlsx_tables(data: bytes) -> Iterator[Table]:
    import openpyxl

    with open_zip(BytesIO(data), 2**20) as archive:
        if sum(part.file_size for part in archive.infolist()) > _MAX_WORKBOOK_BYTES:
            raise _too_large()
    with warnings.catch_warnings(action="ignore"):  # about styles and rules, which are not read
        for sheet in openpyxl.load_workbook(BytesIO(data), read_only=True, data_only=True).worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # some programs state them wrongly
                rows = ([_shown(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows())
                yield Table(sheet.title, _filled(Line(*row) for row in enumerate(rows, 1)))


def _xls_tables(data: bytes) -> Iterator[Table]:
    import xlrd

    book = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True, logfile=StringIO())

    def shown(cell: xlrd.sheet.Cell) -> str:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return _shown(xlrd.xldate_as_datetime(cell.value, book.datemode), None)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return _shown(cell.value, book.format_map[book.xf_list[cell.xf_index].format_key].format_str)

    for sheet in book.sheets():
        if not sheet.visibility:
            rows = (list(map(shown, row)) for row in sheet.get_rows())
            yield Table(sheet.name, _filled(Line(*row) for row in enumerate(rows, 1)))


def _shown(value: object, number_format: str | None) -> str:
    if isinstance(value, date):
        return value.isoformat()
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        # The format 000 shows 7 as 007.
        return f"{int(value):0{len(number_format) if number_format and not number_format.strip('0') else 1}}"
    return "" if value is None else str(value)


def _filled(lines: Iterable[Line]) -> list[Line]:
    kept, count = [], 0
    for line in lines:
        if (count := count + max(1, len(line.cells))) > MAX_CELLS:
            raise _too_large()
        if any(cells := [cell.strip() for cell in line.cells]):
            kept.append(line._replace(cells=cells))
    return kept


def _too_large() -> KernelfaceError:
    return KernelfaceError(
        Code.TOO_LARGE,
        f"A sheet can have {MAX_CELLS:,} cells, and a workbook can unzip to {_MAX_WORKBOOK_BYTES // 2**20} MiB. "
        "Save only the members' columns.",
    )


def _unreadable_workbook() -> KernelfaceError:
    return KernelfaceError(
        Code.INVALID_SHEET,
        "The file is damaged, has a password, or is not an Excel workbook. Save it again as .xlsx or CSV.",
    )
