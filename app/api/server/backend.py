"""What routes call: the store, run in threads so that the event loop only moves bytes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from fastapi import Request

from ...service.state.repairs import RepairPendingError
from ...service.state.store import Store
from .metrics import Metrics

P = ParamSpec("P")
T = TypeVar("T")

_READ_THREADS = 4
_WRITE_THREADS = 2
# Two quick reads at once pass the GIL to and fro at each NumPy call, and take 1.6 times as long as in turn.
# One that outlasts this is in a network, a decoder or the database, where it leaves the GIL free.
_HEAD_START_SECONDS = 0.002


class Backend:
    """Writes and check-ins have their own threads, so a queue of one kind holds up no other, and no probe."""

    def __init__(self, store: Store, metrics: Metrics) -> None:
        self.store, self.metrics = store, metrics
        self._readers = ThreadPoolExecutor(_READ_THREADS, "read")
        self._writers = ThreadPoolExecutor(_WRITE_THREADS, "write")
        self._recorder = ThreadPoolExecutor(1, "checkin")
        self._turn = asyncio.Lock()

    @staticmethod
    def of(request: Request) -> "Backend":
        """A plain attribute: FastAPI's dependency machinery would cost a tenth of an identification."""
        return request.app.state.backend

    async def read(self, use_case: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        async with self._turn:
            reading = asyncio.ensure_future(_run(self._readers, partial(use_case, self.store, *args, **kwargs)))
            await asyncio.wait([reading], timeout=_HEAD_START_SECONDS)
        return await reading

    async def write(self, use_case: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await _run(self._writers, partial(use_case, self.store, *args, **kwargs))

    async def record(self, use_case: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await _run(self._recorder, partial(use_case, self.store, *args, **kwargs))

    def close(self) -> None:
        self._readers.shutdown()
        self._writers.shutdown()
        self._recorder.shutdown()
        self.store.close()


async def _run(threads: ThreadPoolExecutor, work: Callable[[], T]) -> T:
    while True:
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, copy_context().run, work)
        except RepairPendingError as pending:
            await asyncio.shield(asyncio.wrap_future(pending.done))  # others wait for it too
