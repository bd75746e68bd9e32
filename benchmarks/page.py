"""The options of a benchmark run, and helpers for timing and for tables."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    data: Path | None
    tiny: bool
    figures: Path

    @property
    def weights(self) -> Path | None:
        return self.data / "weights" if self.data else None

    def size(self, full: T, tiny: T) -> T:
        return tiny if self.tiny else full


def table(headings: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def percent(outcomes: Iterable[bool]) -> str:
    return f"{100 * statistics.fmean(outcomes):.1f}"


def duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 1 else (1000 * seconds, "ms")
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def timed(work: Callable[..., T], *args: object, **kwargs: object) -> tuple[float, T]:
    started = time.perf_counter()
    result = work(*args, **kwargs)
    return time.perf_counter() - started, result


def median_time(work: Callable[[T], object], inputs: Iterable[T]) -> float:
    return statistics.median(timed(work, item)[0] for item in inputs)


def in_turns(timers: Sequence[Callable[[T], float]], inputs: Iterable[T]) -> list[float]:
    """Return each timer's median. Each input runs twice and the second run counts, so all have warm caches."""
    turns = [[[timer(item), timer(item)][1] for timer in timers] for item in inputs]
    return [statistics.median(times) for times in zip(*turns, strict=True)]
