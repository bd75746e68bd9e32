"""The server's threads: work queues, which bound requests and run their use cases, and background work."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from enum import Enum, auto
from functools import partial
from threading import Event, Lock, Thread
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from fastapi import Request
from starlette.types import Scope

from ...errors import Code, KernelfaceError
from ...process import picture_threads
from ...settings import Settings
from ...store.store import Store
from .middleware import Metrics
from .roles import ANYONE, Caller, Role

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")

_logger = logging.getLogger("kernelface")

# Each of these threads holds database connections, so their number does not follow the number of cores.
READ_THREADS = 4
_WRITE_THREADS = 2
# Two quick reads that run at once exchange the GIL at each NumPy call, and take 1.6 times as long as in turn.
# A read that outlasts this delay is in a network, a decoder or the database, where it leaves the GIL free.
_HEAD_START_SECONDS = 0.002
_IDLE_REQUESTS = 512  # the capacity of a queue whose requests hold nothing but their connection
_CONTROL_REQUESTS = 64
_MAX_GROUP_SIZE = 8  # pictures; larger groups match no faster, and keep other callers waiting

# One request's work. Both limits leave room for 1,000 ordinary photos on a slow CPU.
MAX_FACES = 2_000
MAX_CPU_SECONDS = 60


class Queue(Enum):
    """The work queues. Each has its own slots and threads, so a backlog in one delays no other."""

    NONE = auto()  # for a route that answers at once, and must do so under any load
    KEY_CHECK = auto()  # looking a key up in the store
    READ = auto()
    BATCH = auto()  # many pictures, on every core
    SLOW_READ = auto()  # long polls and Excel files
    WRITE = auto()
    CHECKIN = auto()  # writes to the check-in log, which must not wait behind enrolments
    CONTROL = auto()  # what an operator needs when the other queues are full: keys, readiness and metrics


class Capacity:
    """A limited resource that callers share, such as a queue's slots or bytes of memory.

    An API key is refused once it holds as much as is free, so one key alone gets half. The main key may take all.
    """

    def __init__(self, size: int) -> None:
        self.size, self.used = size, 0
        self._used_by_key: Counter[str] = Counter()

    def take(self, caller: Caller, amount: int = 1) -> None:
        free = self.size - self.used
        if amount > free:
            raise _overloaded("Too many requests are waiting.")
        if caller.role is not Role.MAIN and self._used_by_key[caller.key_id] >= free:
            raise _overloaded("This key has too many requests waiting.")
        self.add(caller, amount)

    def add(self, caller: Caller, amount: int) -> None:
        """Change what the caller holds, without checking the limits."""
        self.used += amount
        self._used_by_key[caller.key_id] += amount


def _overloaded(cause: str) -> KernelfaceError:
    return KernelfaceError(Code.OVERLOADED, f"{cause} Nothing was changed; try again shortly.")


class WorkQueue:
    """Slots for `capacity` requests, and the threads that do their work.

    Each key uses at most `threads` threads, so its backlog never stands in front of another key's request. A `spare`
    thread lets other keys in however long that work takes. A task gets `head_start` seconds before the next begins.
    """

    def __init__(self, name: str, capacity: int, threads: int, *, spare: int = 0, head_start: float = 0) -> None:
        self.slots = Capacity(capacity)
        self._threads_per_key, self._head_start = threads, head_start
        self._pool = ThreadPoolExecutor(threads + spare, name)
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._starting = asyncio.Lock()
        self._latest: set[asyncio.Future[Any]] = set()  # the task that started last, until it ends
        self._next_start = 0.0

    @contextmanager
    def slot(self, caller: Caller) -> Iterator[None]:
        self.slots.take(caller)
        try:
            yield
        finally:
            self.slots.add(caller, -1)

    async def run(self, caller: Caller, task: Callable[[], T]) -> T:
        async with self._turns.setdefault(caller.key_id, asyncio.Semaphore(self._threads_per_key)):
            async with self._starting:
                # The newcomer does the waiting, so that no timer interrupts a task that runs alone.
                if self._latest and (delay := self._next_start - time.monotonic()) > 0:
                    await asyncio.wait(self._latest, timeout=delay)
                running = asyncio.get_running_loop().run_in_executor(self._pool, copy_context().run, task)
                self._latest, self._next_start = {running}, time.monotonic() + self._head_start
                running.add_done_callback(self._latest.discard)
            return await running

    def close(self) -> None:
        self._pool.shutdown()


def create_queues(settings: Settings) -> dict[Queue, WorkQueue]:
    reads, writes = settings.max_pending_reads, settings.max_pending_writes
    return {
        Queue.KEY_CHECK: WorkQueue("key", _IDLE_REQUESTS, 1),
        Queue.READ: WorkQueue("read", reads, READ_THREADS, spare=1, head_start=_HEAD_START_SECONDS),
        Queue.BATCH: WorkQueue("batch", reads, picture_threads(), spare=1),
        Queue.SLOW_READ: WorkQueue("export", _IDLE_REQUESTS, 1),
        Queue.WRITE: WorkQueue("write", writes, _WRITE_THREADS, spare=1),
        Queue.CHECKIN: WorkQueue("checkin", reads, 1),
        Queue.CONTROL: WorkQueue("control", _CONTROL_REQUESTS, 1),
    }


class Backend:
    """The store and the work queues, as one caller uses them.

    A use case takes the store as its first argument. It runs under the caller's authorisation, so a request does
    nothing if its key is revoked while it waits.
    """

    def __init__(
        self,
        store: Store,
        metrics: Metrics,
        queues: Mapping[Queue, WorkQueue],
        caller: Caller = ANYONE,
        queue: Queue = Queue.NONE,
    ) -> None:
        self.store, self.metrics, self.queues = store, metrics, queues
        self._caller, self._queue = caller, queue

    @staticmethod
    def of(request: Request) -> "Backend":
        """Return the request's backend. A FastAPI dependency would add a tenth to the time of an identification."""
        return request.scope["backend"]

    @contextmanager
    def admit(self, caller: Caller, queue: Queue) -> Iterator["Backend"]:
        """Hold a slot in a queue, and yield the backend that works for the caller."""
        backend = Backend(self.store, self.metrics, self.queues, caller, queue)
        if queue is Queue.NONE:
            yield backend
        else:
            with self.queues[queue].slot(caller):
                yield backend

    @contextmanager
    def moved_to(self, queue: Queue) -> Iterator[None]:
        """Exchange the request's slot for one in another queue, so that a long wait keeps no reads out."""
        if queue is self._queue:
            yield
            return
        own_slots = self.queues[self._queue].slots
        with self.queues[queue].slot(self._caller):
            own_slots.add(self._caller, -1)
            try:
                yield
            finally:
                own_slots.add(self._caller, 1)

    async def run(self, use_case: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a use case in the route's own queue."""
        return await self._run(self._queue, partial(use_case, self.store, *args, **kwargs))

    async def read(self, use_case: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a use case that only reads on the read queue's threads, whatever the route's queue."""
        return await self._run(Queue.READ, partial(use_case, self.store, *args, **kwargs))

    async def read_model(
        self, use_case: Callable[Concatenate[Store, str, P], T], gallery: str, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a read that calls `Store.fitted`."""
        await self.await_repair(gallery)
        return await self.read(use_case, gallery, *args, **kwargs)

    async def await_repair(self, gallery: str) -> None:
        """Wait for any repair of the gallery's model. `Store.fitted` would hold a thread while it waited."""
        cached = self.store.reader.cached(gallery)
        if cached and not (cached.needs_repair or cached.should_switch_to_default):
            return
        snapshot = await self.read(lambda store: store.reader.current(gallery))
        with suppress(KernelfaceError):  # the use case meets the same failure, and reports it in its own way
            if repair := await self.read(Store.start_repair, snapshot):
                await asyncio.shield(asyncio.wrap_future(repair))  # other requests wait for the same repair

    async def run_in(
        self, queue: Queue, use_case: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a use case in another queue, and hold a slot there in place of the route's own."""
        with self.moved_to(queue):
            return await self._run(queue, partial(use_case, self.store, *args, **kwargs))

    async def spread(self, work: Callable[[list[Item]], T], items: list[Item]) -> list[T]:
        """Divide work that needs no database among the cores. Return a result for each group of items, in order."""
        size = min(len(items) // (4 * picture_threads()) + 1, _MAX_GROUP_SIZE)

        async def run(group: list[Item]) -> T:
            result = await self.queues[Queue.BATCH].run(self._caller, partial(work, group))
            await self.confirm_caller()
            return result

        return await asyncio.gather(*(run(items[start : start + size]) for start in range(0, len(items), size)))

    async def confirm_caller(self) -> None:
        """Raise if the caller's key has been revoked. Call this during long work that runs no use case."""
        if self._caller.authorisation:
            await self.queues[Queue.KEY_CHECK].run(self._caller, partial(self._caller.require_authorised, self.store))

    def close(self) -> None:
        for queue in self.queues.values():
            queue.close()
        self.store.close()

    async def _run(self, queue: Queue, task: Callable[[], T]) -> T:
        def authorised_task() -> T:
            if queue is Queue.WRITE:  # minutes of work can come before the check under the lock
                self._caller.require_authorised(self.store)
            return self._caller.run_authorised(self.store, task)

        return await self.queues[queue].run(self._caller, authorised_task)


class WorkBudget:
    """The faces and CPU time that one request may use, shared by its threads and checked between pictures."""

    def __init__(self) -> None:
        self.abandoned = False  # the client has disconnected, or the request has ended
        self._faces, self._seconds = 0, 0.0
        self._lock = Lock()

    @contextmanager
    def picture(self) -> Iterator[None]:
        """Count the work on one picture, or raise before it starts if the budget is spent."""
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
            with self._lock:
                self._seconds += time.thread_time() - started

    def count_faces(self, count: int) -> None:
        with self._lock:
            self._faces += count


@asynccontextmanager
async def work_budget(request: Request) -> AsyncIterator[WorkBudget]:
    """Yield a budget that ends when the client disconnects. Enter this after the body has been read."""
    budget = WorkBudget()

    async def listen() -> None:
        await wait_for_disconnect(request)
        budget.abandoned = True

    listening = asyncio.create_task(listen())
    try:
        yield budget
    finally:
        listening.cancel()
        budget.abandoned = True  # after a failure, other threads may still be working


async def wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def server_stopping(scope: Scope) -> asyncio.Event:
    """Return an event that is set when the server begins to stop, so that a long poll does not delay it."""
    return scope.setdefault("state", {}).setdefault("stopping", asyncio.Event())


@contextmanager
def in_background(name: str, run: Callable[[Event], None]) -> Iterator[None]:
    """Call `run` in a thread. On exit, set the event that `run` was given, and wait for the thread."""
    stop = Event()
    thread = Thread(target=run, args=(stop,), name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def log_failures(message: str, gallery: str | None = None, then: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Log and suppress any error, and call `then`. Only the error's type is logged, as its text may hold a name."""
    try:
        yield
    except Exception as error:
        cause = error.code if isinstance(error, KernelfaceError) else type(error).__name__
        _logger.error(message, extra={"fields": {"gallery": gallery, "cause": cause}})
        then()
