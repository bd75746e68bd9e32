"""The limits on requests, and the threads that run use cases off the event loop."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from contextvars import copy_context
from functools import partial
from threading import Lock
from typing import Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from fastapi import Request
from starlette.types import Message, Receive, Scope

from ...errors import Code, KernelfaceError
from ...imaging.parallel import picture_threads
from ...settings import Settings
from ...store.store import RepairPendingError, Store
from .metrics import Metrics
from .roles import MIB, Caller, Queue, Role, current_caller, require_authorised, revoke_key, run_authorised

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

_PROBE_BYTES_IN_MEMORY = 512 * MIB  # probes never go to disk, so all that wait share this
_WAITING_READS = 512  # each holds only its connection
_CONTROL_REQUESTS = 64
_SILENCE_SECONDS = 30
# A body earns time as it comes, at a rate that any mobile link beats. The hour takes 2 GiB at 5 Mbit/s.
_GRACE_SECONDS, _BYTES_A_SECOND, _LONGEST_SECONDS = 30, 16 * 2**10, 3600
_KEY_CHECK_SECONDS = 2  # so that a revoked key's uploads give their places back

# Both leave room for the most files that a request takes, each an ordinary photo, on a slow CPU.
MAX_FACES = 2_000
MAX_CPU_SECONDS = 60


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
        return await threads.run(partial(run_authorised, self.store, permit, work) if permit else work)

    def _require_permit(self) -> None:
        if permit := current_caller.get().permit:
            require_authorised(self.store, permit)


class _Capacity:
    """A key gets more only while it holds less than is free: one alone gets half, and leaves half for the others.

    The main key may take all that is free.
    """

    def __init__(self, size: int) -> None:
        self._free = size
        self._held: Counter[str] = Counter()

    def take(self, caller: Caller, amount: int = 1) -> None:
        if amount > self._free:
            raise _overloaded("Too many requests are waiting.")
        if caller.role is not Role.MAIN and self._held[caller.key_id] >= self._free:
            raise _overloaded("This key has too many requests waiting.")
        self.release(caller, -amount)

    def release(self, caller: Caller, amount: int = 1) -> None:
        self._free += amount
        self._held[caller.key_id] -= amount


class Admission:
    """Each kind of request queues apart, so that waiting writers never keep a probe out, nor either a revocation."""

    def __init__(self, settings: Settings) -> None:
        reads = _Capacity(settings.max_pending_reads)
        self._places = {
            Queue.LOOK_UP: _Capacity(_WAITING_READS),
            Queue.READ: reads,
            Queue.PROBE: reads,
            Queue.WRITE: _Capacity(settings.max_pending_writes),
            Queue.CHECKIN: _Capacity(settings.max_pending_reads),
            Queue.WAIT: _Capacity(_WAITING_READS),
            Queue.CONTROL: _Capacity(_CONTROL_REQUESTS),
        }
        self._probe_bytes = _Capacity(_PROBE_BYTES_IN_MEMORY)

    @contextmanager
    def place_in(self, queue: Queue, caller: Caller) -> Iterator[None]:
        if queue is Queue.NONE:
            yield
            return
        self._places[queue].take(caller)
        try:
            yield
        finally:
            self._places[queue].release(caller)

    @contextmanager
    def stepping_aside(self, queue: Queue = Queue.CHECKIN) -> Iterator[None]:
        """A read gives up its place while it waits in another queue, so that it keeps no other out."""
        caller = current_caller.get()
        with self.place_in(queue, caller):
            self._places[Queue.READ].release(caller)
            try:
                yield
            finally:
                self._places[Queue.READ].release(caller, -1)

    @contextmanager
    def admit(self, queue: Queue, limit: int, scope: Scope, receive: Receive) -> Iterator[Receive]:
        """Hold a place for the request, and give what reads its body."""
        if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
            raise _too_large(limit)
        caller, held = current_caller.get(), 0
        body = _Body(receive, limit, scope["app"].state.backend)

        async def receive_into_memory() -> Message:
            nonlocal held
            message = await body.receive()
            if size := len(message.get("body", b"")):
                self._probe_bytes.take(caller, size)
                held += size
            return message

        try:
            with self.place_in(queue, caller):
                yield receive_into_memory if queue is Queue.PROBE else body.receive
        finally:
            self._probe_bytes.release(caller, held)


class _Body:
    def __init__(self, receive: Receive, limit: int, backend: Backend) -> None:
        self._receive, self._limit, self._backend = receive, limit, backend
        self._started = self._key_checked = time.monotonic()
        self._received, self._whole = 0, False

    async def receive(self) -> Message:
        if self._whole:  # what is left to hear is that the client has gone, which has no deadline
            return await self._receive()
        allowed = min(_GRACE_SECONDS + self._received / _BYTES_A_SECOND, _LONGEST_SECONDS)
        try:
            async with asyncio.timeout(min(self._started + allowed - time.monotonic(), _SILENCE_SECONDS)):
                message = await self._receive()
        except TimeoutError:
            raise KernelfaceError(Code.REQUEST_TIMEOUT, "The upload stalled, or is too slow. Send it again.") from None
        self._received += len(message.get("body", b""))
        self._whole = not message.get("more_body")
        if self._received > self._limit:
            raise _too_large(self._limit)
        if not self._whole and time.monotonic() > self._key_checked + _KEY_CHECK_SECONDS:
            await self._backend.confirm_caller()
            self._key_checked = time.monotonic()
        return message


def _too_large(limit: int) -> KernelfaceError:
    return KernelfaceError(Code.TOO_LARGE, f"This route takes at most {limit // MIB} MiB. Send fewer or smaller files.")


def _overloaded(cause: str) -> KernelfaceError:
    return KernelfaceError(Code.OVERLOADED, f"{cause} Nothing was changed; try again shortly.")


class WorkBudget:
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


async def wait_for_disconnect(request: Request) -> None:
    """Returns when the client has left."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


@asynccontextmanager
async def work_budget(request: Request) -> AsyncIterator[WorkBudget]:
    """Enter it once the body has been read."""
    allowance = WorkBudget()

    async def listen() -> None:
        await wait_for_disconnect(request)
        allowance.abandoned = True

    listening = asyncio.create_task(listen())
    try:
        yield allowance
    finally:
        listening.cancel()
        allowance.abandoned = True  # after a failure, other threads may still be at work
