"""Process images on several threads, with bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Generic, TypeVar

from ..process import usable_cores

T = TypeVar("T")

LARGE_PIXELS = 2_100_000  # more than a 1080p frame
_THREADS = 3

_only_small: ContextVar[bool] = ContextVar("only_small", default=False)

# Each thread may hold a decoded photo, so a large machine's cores are not all worth their memory.
_MAX_THREADS = 16


# Keep large photos to a few threads, however many cores there are.
#
# Each takes some 60 MB while it is worked on, which the allocator then keeps for that thread. So making threads take
# turns would not do.


class _TooLargeHere(BaseException):
    """No failure, so it must pass the decoders' handlers."""


def with_large_image_limit(task: Callable[[], T]) -> T:
    """Run a task that is harmless to repeat. If it comes to a large photo, it starts again on one of those threads."""
    context = copy_context()
    context.run(_only_small.set, True)
    try:
        return context.run(task)
    except _TooLargeHere:
        pass
    return _threads(os.getpid()).submit(task).result()


def about_to_decode(width: int, height: int) -> None:
    if width * height > LARGE_PIXELS and _only_small.get():
        raise _TooLargeHere


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A forked process does not inherit them."""
    return ThreadPoolExecutor(_THREADS, "large")


def picture_threads() -> int:
    return min(usable_cores(), _MAX_THREADS)


def in_parallel(tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Results come in order. `tasks` is drawn on in the caller's thread, a little ahead. A task may start twice."""
    count = picture_threads()
    with ThreadPoolExecutor(count, "describe") as threads:
        running: deque[Future[T]] = deque()
        for task in tasks:
            running.append(threads.submit(with_large_image_limit, task))
            if len(running) > 2 * count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class InstancePool(Generic[T]):
    """Lends each object to one thread at a time, and makes another only when all are lent."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._idle: list[T] = []

    @contextmanager
    def borrow(self) -> Iterator[T]:
        try:
            item = self._idle.pop()
        except IndexError:
            item = self._make()
        try:
            yield item
        finally:
            self._idle.append(item)
