"""How far a long copy has got."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # rows done, and in all


class Tally:
    def __init__(self, progress: Progress | None, total: int) -> None:
        self._progress, self._done, self._total = progress, 0, total

    def add(self, rows: int) -> None:
        self._done += rows
        if self._progress:
            self._progress(self._done, self._total)
