"""Work through many images on every core. The decoders and networks release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from ..images.large import sparing_memory
from ..process import usable_cores

T = TypeVar("T")

# Each thread may hold a decoded photo, so a large machine's cores are not all worth their memory.
_MAX_THREADS = 16


def picture_threads() -> int:
    return min(usable_cores(), _MAX_THREADS)


def in_parallel(tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Results come in order. `tasks` is drawn on in the caller's thread, a little ahead. A task may start twice."""
    count = picture_threads()
    with ThreadPoolExecutor(count, "describe") as threads:
        running: deque[Future[T]] = deque()
        for task in tasks:
            running.append(threads.submit(sparing_memory, task))
            if len(running) > 2 * count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
