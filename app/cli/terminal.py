"""Terminal output. Results go to stdout, and progress and errors to stderr."""

import json
import re
import sys
import time
from collections.abc import Iterable, Sequence
from io import TextIOWrapper
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

Step = TypeVar("Step")

stdout = Console(highlight=False)
stderr = Console(stderr=True, highlight=False)

_SLOW_SECONDS = 60
# The first steps include loading libraries and networks, so the remaining time is not estimated before this.
_WARM_UP_SECONDS = 5


def write_utf8() -> None:
    """Write redirected output as UTF-8. On Windows it would get a code page that lacks the letters of many names."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def plain(value: object) -> Text:
    """Make a user's text safe to print, with no markup and no terminal escape sequences."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", str(value)))


def say(message: str) -> None:
    stdout.print(plain(message), soft_wrap=True)


def note(message: str) -> None:
    """Print to stderr, so that the message stays out of piped results."""
    stderr.print(plain(message), soft_wrap=True)


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(headings: list[str], rows: list[list[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    # Piped output has no width limit, and a wrapped id could not be copied.
    (stdout if stdout.is_terminal else Console(width=10_000)).print(table)


def progress_bar() -> Progress:
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=stderr)


def track(steps: Sequence[Step], description: str) -> Iterable[Step]:
    """Show progress as a bar on a terminal, or as one line in a log. Warn if the work turns out to be slow."""
    if not stderr.is_terminal:
        stderr.print(plain(f"{description} ({len(steps):,})"), soft_wrap=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    started, warned = time.monotonic(), False
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as progress:
        for done, step in enumerate(progress.track(steps, description=description), 1):
            yield step
            elapsed = time.monotonic() - started
            remaining = elapsed * (len(steps) - done) / done
            if not warned and elapsed > _WARM_UP_SECONDS and remaining > _SLOW_SECONDS:
                stderr.print(plain(f"{description} will take about {remaining / 60:.0f} min more. Ctrl-C stops it."))
                warned = True
