"""Keep large photos to a few threads, however many cores there are.

Each takes some 60 MB while it is worked on, which the allocator then keeps for that thread. So making threads take
turns would not do.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

T = TypeVar("T")

LARGE_PIXELS = 2_100_000  # more than a 1080p frame
_THREADS = 3

_only_small: ContextVar[bool] = ContextVar("only_small", default=False)


class _TooLargeHere(BaseException):
    """No failure, so it must pass the decoders' handlers."""


def sparing_memory(task: Callable[[], T]) -> T:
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
