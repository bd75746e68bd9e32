"""What one request of many pictures may cost."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from ..errors import Code, KernelfaceError

# Both leave room for the most files that a request takes, each an ordinary photo, on a slow CPU.
MAX_FACES = 2_000
MAX_CPU_SECONDS = 60


class Allowance:
    """Shared by the request's threads. It is checked between pictures, each of which has its own limits."""

    def __init__(self) -> None:
        self.abandoned = False  # the client has left
        self._faces, self._seconds = 0, 0.0
        self._counting = Lock()

    @contextmanager
    def picture(self) -> Iterator[None]:
        """Around the work on one picture. Raises in place of starting it once the allowance is spent."""
        if self.abandoned:
            raise KernelfaceError(Code.MALFORMED_REQUEST, "The connection was closed before the answer.")
        if self._faces >= MAX_FACES or self._seconds >= MAX_CPU_SECONDS:
            raise KernelfaceError(
                Code.TOO_MUCH_WORK,
                f"A request stops after {MAX_FACES:,} faces or {MAX_CPU_SECONDS} s of CPU time. Send fewer pictures "
                "at a time.",
            )
        started = time.thread_time()
        try:
            yield
        finally:
            with self._counting:
                self._seconds += time.thread_time() - started

    def count_faces(self, count: int) -> None:
        with self._counting:
            self._faces += count
