"""Work that no request asks for, and that no failure may end."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from ..errors import KernelfaceError

_log = logging.getLogger("kernelface")


@contextmanager
def in_background(name: str, run: Callable[[Event], None]) -> Iterator[None]:
    """Leaving sets the event that `run` is given, and waits for it to return."""
    stop = Event()
    thread = Thread(target=run, args=(stop,), name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def failure_logged(
    message: str, gallery: str | None = None, then: Callable[[], object] = lambda: None
) -> Iterator[None]:
    """An unforeseen error's text may hold a name, so only its type is logged."""
    try:
        yield
    except Exception as error:
        cause = error.code if isinstance(error, KernelfaceError) else type(error).__name__
        _log.error(message, extra={"fields": {"gallery": gallery, "cause": cause}})
        then()
