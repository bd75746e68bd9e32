"""What routes call: the store, run in threads so that the event loop only moves bytes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from fastapi import Request

from ...features.parallel import picture_threads
from ...service.keys import require, revoke_key, under_permit
from ...service.state.repairs import RepairPendingError
from ...service.state.store import Store
from ..auth.caller import current_caller
from .metrics import Metrics

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")

# These wait for the database too, and each holds connections to it, so they do not follow the cores.
_READ_THREADS = 4
_WRITE_THREADS = 2
# Two quick reads at once pass the GIL to and fro at each NumPy call, and take 1.6 times as long as in turn.
# One that outlasts this is in a network, a decoder or the database, where it leaves the GIL free.
_HEAD_START_SECONDS = 0.002
_LARGEST_GROUP = 8  # more pictures at a time match no faster, and keep other callers waiting


class _Threads:
    """A pool that callers take in turns, so that one's long queue is not in front of another's request."""

    def __init__(self, count: int, name: str, *, spare: int = 0, head_start: float = 0) -> None:
        """One caller can use `count` threads. A `spare` one lets the others in, however long its work takes."""
        self._count, self._head_start = count, head_start
        self._pool = ThreadPoolExecutor(count + spare, name)
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._starting = asyncio.Lock()

    async def run(self, work: Callable[[], T]) -> T:
        turn = self._turns.setdefault(current_caller.get().key_id, asyncio.Semaphore(self._count))
        while True:
            try:
                async with turn:
                    async with self._starting:
                        running = asyncio.get_running_loop().run_in_executor(self._pool, copy_context().run, work)
                        if self._head_start:
                            await asyncio.wait([running], timeout=self._head_start)
                    return await running
            except RepairPendingError as pending:
                await asyncio.shield(asyncio.wrap_future(pending.done))  # others wait for it too

    def close(self) -> None:
        self._pool.shutdown()


class Backend:
    """Each kind of work has its own threads, so a queue of one kind holds up no other, and no probe.

    A use case runs under its caller's permit, so a key that is revoked while its request waits does nothing.
    """

    def __init__(self, store: Store, metrics: Metrics) -> None:
        self.store, self.metrics = store, metrics
        self._readers = _Threads(_READ_THREADS, "read", spare=1, head_start=_HEAD_START_SECONDS)
        self._writers = _Threads(_WRITE_THREADS, "write", spare=1)
        self._recorder = _Threads(1, "checkin")
        self._exporter = _Threads(1, "export")
        self._revoker = _Threads(1, "revoke")
        self._batches = _Threads(picture_threads(), "batch", spare=1)

    @staticmethod
    def of(request: Request) -> "Backend":
        """A plain attribute: FastAPI's dependency machinery would cost a tenth of an identification."""
        return request.app.state.backend

    async def read(self, use_case: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(self._readers, partial(use_case, self.store, *args, **kwargs))

    async def write(self, use_case: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        def work() -> T:
            self._require_permit()  # minutes of work can come before the lock
            return use_case(self.store, *args, **kwargs)

        return await self._run(self._writers, work)

    async def record(self, use_case: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(self._recorder, partial(use_case, self.store, *args, **kwargs))

    async def spread(self, work: Callable[[list[Item]], T], items: list[Item]) -> list[T]:
        """Share out work that needs no database among the cores. There is a result for each group, in order."""
        size = min(len(items) // (4 * picture_threads()) + 1, _LARGEST_GROUP)

        async def run(group: list[Item]) -> T:
            result = await self._batches.run(partial(work, group))
            await self.confirm_caller()
            return result

        return await asyncio.gather(*(run(items[start : start + size]) for start in range(0, len(items), size)))

    async def export(self, use_case: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A read that can take many seconds, and so must not fill the probes' threads."""
        return await self._run(self._exporter, partial(use_case, self.store, *args, **kwargs))

    async def revoke(self, key_id: str) -> None:
        """Not among the writes, which the key's own may have filled."""
        await self._run(self._revoker, partial(revoke_key, self.store, key_id))

    async def confirm_caller(self) -> None:
        """Raises if the caller's key has stopped working. For long work that calls none of the others."""
        if current_caller.get().permit:
            await self._readers.run(self._require_permit)

    def close(self) -> None:
        for threads in (self._readers, self._writers, self._recorder, self._exporter, self._revoker, self._batches):
            threads.close()
        self.store.close()

    async def _run(self, threads: _Threads, work: Callable[[], T]) -> T:
        permit = current_caller.get().permit
        return await threads.run(partial(under_permit, self.store, permit, work) if permit else work)

    def _require_permit(self) -> None:
        if permit := current_caller.get().permit:
            require(self.store, permit)
