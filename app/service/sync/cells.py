"""The cells of a sheet as text, and the reader for CSV files. workbooks.py reads the other formats."""

import csv
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO, TextIOWrapper
from itertools import islice
from typing import NamedTuple

from ...errors import Code, KernelfaceError

MAX_CELLS = 2_000_000  # that are not empty: 100,000 members with 20 columns
_MAX_LINES = 2**21  # twice the rows of an Excel worksheet
_MAX_LINE_LENGTH = 2**20  # characters
_CUT_LETTER = ("unexpected end of data", "truncated data")  # the reasons that the Unicode codecs give
_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 50
_SAMPLE_NAMES = 3
_CELL_WITH_NON_ASCII = re.compile(r'(?<![^\r\n,;\t|"])[^\r\n,;\t|"\x80-\U0010ffff]*[^\x00-\x7f][^\r\n,;\t|"]*')

CODE_PAGES = {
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


class Line(NamedTuple):
    number: int
    cells: dict[int, str]  # by column index, without the empty cells
    width: int = 0  # in a CSV file, the number of cells including the empty ones
    has_stray_quote: bool = False


class Table(NamedTuple):
    title: str  # of a worksheet
    lines: list[Line]  # without the empty lines
    encoding: str | None = None  # None for a worksheet
    lacks_final_line_break: bool = False


def collect_lines(lines: Iterable[Line]) -> list[Line]:
    """Keep the lines that have content. Only content counts towards the limit."""
    kept, cell_count = [], 0
    for line in lines:
        if cells := {column: text for column, cell in line.cells.items() if (text := cell.strip())}:
            kept.append(line._replace(cells=cells))
            cell_count += len(cells)
            if cell_count > MAX_CELLS:
                raise too_large(f"A sheet can have {MAX_CELLS:,} cells that are not empty.")
    return kept


def too_large(limit: str) -> KernelfaceError:
    return KernelfaceError(Code.TOO_LARGE, f"{limit} Save only the members' rows and columns.")


def read_csv(data: bytes, code_page: str | None) -> Table:
    if max(data.count(b"\n"), data.count(b"\r")) > _MAX_LINES:
        raise too_large(f"A CSV file can have {_MAX_LINES:,} lines.")
    encoding, last_character = _choose_encoding(data, code_page)
    sample = list(islice(filter(str.strip, _text_lines(data, encoding)), _SAMPLE_LINES))
    if sample and re.match(r"\s*<[!?a-zA-Z]", sample[0]):
        detail = "The file is a web page or XML, whatever its name says. Open it in a spreadsheet and save it as .xlsx."
        raise KernelfaceError(Code.INVALID_SHEET, detail)
    delimiter = max(_DELIMITERS, key=lambda candidate: _count_splits(sample, candidate))
    lines = collect_lines(_parse(_text_lines(data, encoding), delimiter))
    return Table("", lines, encoding, lacks_final_line_break=last_character not in "\r\n")


def _choose_encoding(data: bytes, code_page: str | None) -> tuple[str, str]:
    """Return the file's encoding and its last character. A few names cannot show a code page, so none is guessed."""
    unicode_encoding = json.detect_encoding(data)  # UTF-8, UTF-16 or UTF-32, with or without a byte order mark
    for encoding in filter(None, (unicode_encoding, code_page)):
        try:
            text = TextIOWrapper(BytesIO(data), encoding, newline="").read()
            text.encode()  # some codecs give lone surrogates, which cannot be stored or reported
        except UnicodeDecodeError as error:
            if encoding == unicode_encoding and error.reason in _CUT_LETTER and not data[:-3].isascii():
                raise cut_off("in the middle of a letter") from None
        except (LookupError, ValueError):
            break
        else:
            return encoding, text[-1:]
    if 0 in data:
        raise KernelfaceError(Code.INVALID_SHEET, "The file is not a sheet. Save it as CSV UTF-8 or as .xlsx.")
    detail = f'The file cannot be read as "{code_page}".' if code_page else "The file is not saved as Unicode."
    raise KernelfaceError(
        Code.INVALID_SHEET,
        f"{detail} Choose the encoding in which its names are spelt correctly, or save it as CSV UTF-8.",
        parameter="encoding",
        encodings=list(_sample_readings(data)),
    )


def cut_off(where: str) -> KernelfaceError:
    detail = f"The file is cut off {where}, so nothing was changed. Export it again."
    return KernelfaceError(Code.INVALID_SHEET, detail)


def _sample_readings(data: bytes) -> Iterator[dict[str, object]]:
    """Show some of the file's names in each code page that can decode them."""
    lines = (line for line in BytesIO(data) if not line.isascii())
    sample = b"".join(islice(lines, _SAMPLE_LINES))
    for encoding, label in CODE_PAGES.items():
        with suppress(UnicodeDecodeError):
            cells = islice(_CELL_WITH_NON_ASCII.finditer(sample.decode(encoding)), _SAMPLE_LINES)
            names = list(dict.fromkeys(cell[0].strip()[:40] for cell in cells))
            yield {"encoding": encoding, "label": label, "names": names[:_SAMPLE_NAMES]}


def _text_lines(data: bytes, encoding: str) -> Iterator[str]:
    stream = TextIOWrapper(BytesIO(data), encoding, newline="")
    while line := stream.readline(_MAX_LINE_LENGTH):
        if len(line) == _MAX_LINE_LENGTH:
            raise too_large(f"A line can have {_MAX_LINE_LENGTH:,} characters.")
        yield line.removeprefix("\ufeff")


def _count_splits(sample: list[str], delimiter: str) -> tuple[int, int]:
    """The true delimiter splits the most lines, since it also splits the header. The number of cells breaks a tie."""
    widths = [line.width for line in _parse(iter(sample), delimiter, strict=False) if line.width > 1]
    return len(widths), sum(widths)


def _parse(text_lines: Iterator[str], delimiter: str, *, strict: bool = True) -> Iterator[Line]:
    """A stray quotation mark spoils only its own line. The lines that it swallowed are parsed again."""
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
            yield Line(number, dict(enumerate(cells)), len(cells), has_stray_quote)
        number += len(record)
