"""Progress of the evaluation commands, on stderr so that their output can be piped."""

import time
from collections.abc import Iterable, Sequence

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ..evaluation.progress import Step
from .terminal import plain, stderr

_SLOW_SECONDS = 60
# The first steps also pay for loading libraries and networks, so they predict badly.
_SETTLING_SECONDS = 5


def track(steps: Sequence[Step], description: str) -> Iterable[Step]:
    """A bar on a terminal and a line in a log, with a warning once the work is seen to be slow."""
    if not stderr.is_terminal:
        stderr.print(plain(f"{description} ({len(steps):,})"), soft_wrap=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    started, warned = time.monotonic(), False
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as progress:
        for done, step in enumerate(progress.track(steps, description=description), 1):
            yield step
            elapsed = time.monotonic() - started
            remaining = elapsed * (len(steps) - done) / done
            if not warned and elapsed > _SETTLING_SECONDS and remaining > _SLOW_SECONDS:
                stderr.print(plain(f"{description} will take about {remaining / 60:.0f} min more. Ctrl-C stops it."))
                warned = True
