"""Fit again the galleries whose model is damaged, missing or from an older release."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import NamedTuple

from ...errors import KernelfaceError
from ...storage.galleries import GalleryRow

# A failure may have a passing cause, such as a lack of memory or a network's file that is not there yet.
_RETRY_SECONDS = 30


class RepairPendingError(Exception):
    """Wait for `done`, without holding a thread that other probes need, and ask again."""

    def __init__(self, done: Future[None]) -> None:
        self.done = done


class _Attempt(NamedTuple):
    token: str
    done: Future[None]


class Repairs:
    """One attempt serves every request that meets the same state of a gallery, and so does its failure."""

    def __init__(self, repair: Callable[[str], None]) -> None:
        self._repair = repair
        self._thread = ThreadPoolExecutor(1, "repair")
        self._attempts: dict[str, _Attempt] = {}
        self._failures: dict[str, tuple[float, KernelfaceError]] = {}
        self._guard = Lock()

    def obstacle(self, gallery: GalleryRow) -> Exception:
        """Why this gallery cannot answer yet."""
        with self._guard:
            attempt = self._attempts.get(gallery.name)
            if attempt and attempt.token == gallery.token:
                if not attempt.done.done():
                    return RepairPendingError(attempt.done)
                if (failure := self._failures.get(gallery.name)) and time.monotonic() < failure[0]:
                    return KernelfaceError(failure[1].code, failure[1].detail)
            attempt = _Attempt(gallery.token, self._thread.submit(self._attempt, gallery.name))
            self._attempts[gallery.name] = attempt
            return RepairPendingError(attempt.done)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _attempt(self, name: str) -> None:
        self._failures.pop(name, None)
        try:
            self._repair(name)
        except KernelfaceError as error:
            if error.code.status >= 500:  # the database's trouble, which says nothing about the next attempt
                raise
            self._failures[name] = time.monotonic() + _RETRY_SECONDS, KernelfaceError(error.code, error.detail)
