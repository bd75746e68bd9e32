"""What the commands print. Results go to stdout, and progress and errors to stderr."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from ..errors import Code, KernelfaceError

Step = TypeVar("Step")

stdout = Console(highlight=False)
stderr = Console(stderr=True, highlight=False)

_PLURALS = {"person": "people", "gallery": "galleries"}
_NAMES_SHOWN = 20
# The first steps include loading libraries and networks, so a log gets no estimate of the remaining time before this.
_WARM_UP_SECONDS = 5


class CommandError(KernelfaceError):
    """A reason why a command cannot go on. Only its message is shown."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.INVALID_REQUEST, message)


def plain(value: object) -> Text:
    """Make a user's text safe to print, with no markup and no terminal escape sequences."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", str(value)))


def say(message: str) -> None:
    stdout.print(plain(message), soft_wrap=True)


def note(message: str) -> None:
    """Print to stderr, so that the message stays out of piped results."""
    stderr.print(plain(message), soft_wrap=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else _PLURALS.get(noun, f'{noun}s')}"


def abridged(names: Sequence[str]) -> str:
    """Join the first names of a long list."""
    more = f", and {len(names) - _NAMES_SHOWN} more, which --json lists" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(plain("" if cell is None else cell) for cell in row))
    # Piped output has no width limit, and a wrapped id could not be copied.
    (stdout if stdout.is_terminal else Console(width=10_000)).print(table)


@contextmanager
def progress(title: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a function that takes the amount done and the total, and shows them with the remaining time.

    A terminal gets a bar, from the first call on, so that it does not overwrite a question. A log gets a line whenever
    the elapsed time has doubled.
    """
    bar = Progress(console=stderr, transient=True, disable=not stderr.is_interactive)
    bar.add_task(escape(plain(title).plain), total=None)
    task, next_line_seconds = bar.tasks[0], 0.0

    def report(done: int, total: int | None) -> None:
        nonlocal next_line_seconds
        bar.update(task.id, completed=done, total=total)
        bar.start()
        if bar.disable and (elapsed := task.elapsed or 0) >= next_line_seconds:
            minutes = ceil((task.time_remaining or 0) / 60)
            note(f"{title}: {task.percentage:.0f}%, about {minutes} min more" if minutes else title)
            next_line_seconds = max(2 * elapsed, _WARM_UP_SECONDS)

    try:
        yield report
    finally:
        bar.stop()


def track(steps: Sequence[Step], description: str) -> Iterator[Step]:
    """Yield the steps, and show the progress through them."""
    with progress(description) as report:
        for done, step in enumerate(steps):
            report(done, len(steps))
            yield step
