"""Process images on several threads, with bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from math import prod
from typing import Generic, TypeVar

from ..process import usable_cores
from .formats import declared_size

T = TypeVar("T")

# Each thread may hold a decoded photo, so using every core of a large machine would cost too much memory.
_MAX_THREADS = 16
_LARGE_IMAGE_PIXELS = 2_100_000  # just over a 1080p frame
_LARGE_IMAGE_THREADS = 3


def run_by_size(image: object, task: Callable[[], T]) -> T:
    """Run a task that decodes `image`: in this thread if the image is small, and otherwise in a small shared pool.

    A large photo needs about 60 MB, which the allocator then keeps for that thread, so a semaphore would not bound
    memory. A file whose size is costly to read counts as large. Arrays and Pillow images are already in memory.
    """
    if not isinstance(image, bytes) or ((size := declared_size(image)) and prod(size) <= _LARGE_IMAGE_PIXELS):
        return task()
    return _large_image_pool(os.getpid()).submit(task).result()


@cache
def _large_image_pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked process does not inherit threads, so it needs its own."""
    return ThreadPoolExecutor(_LARGE_IMAGE_THREADS, "large")


def picture_threads() -> int:
    return min(usable_cores(), _MAX_THREADS)


def in_parallel(tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Run tasks on all cores, and yield their results in order. `tasks` is read slightly ahead, in this thread."""
    count = picture_threads()
    with ThreadPoolExecutor(count, "extract") as threads:
        running: deque[Future[T]] = deque()
        for task in tasks:
            running.append(threads.submit(task))
            if len(running) > 2 * count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class InstancePool(Generic[T]):
    """A pool of objects that are not thread-safe. It creates another object only when all of them are in use."""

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
