"""Terminal output. Results go to stdout, and progress and errors to stderr."""

import json
import re
import sys
from io import TextIOWrapper

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

stdout = Console(highlight=False)
stderr = Console(stderr=True, highlight=False)


def write_utf8() -> None:
    """Windows gives redirected output a code page that lacks most names' letters. A terminal keeps its encoding."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def plain(value: object) -> Text:
    """Users' text stays text: no markup, and no escape sequences."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", str(value)))


def say(message: str) -> None:
    stdout.print(plain(message), soft_wrap=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(headings: list[str], rows: list[list[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    # Piped output has no width to fit, and a folded id cannot be copied.
    (stdout if stdout.is_terminal else Console(width=10_000)).print(table)


def progress_bar() -> Progress:
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=stderr)
