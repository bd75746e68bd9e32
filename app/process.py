"""What the server and the commands set for their whole process. As a library, kernelface sets none of it."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@cache
def usable_cores() -> int:
    """The size of any pool that computes. It follows a container's CPU quota, which the affinity mask does not."""
    from joblib import cpu_count

    return cpu_count()


def keep_libraries_quiet() -> None:
    """For those that are not loaded yet. Requests are the unit of parallelism, and inner threads only compete."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")


@contextmanager
def loading() -> Iterator[None]:
    """What is made meanwhile lasts as long as the process. Searching it for garbage took a third of a short command."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
