"""Bound what requests can hold: how many wait, how large their bodies are, and how slowly they arrive."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.types import Message, Receive, Scope

from ...errors import Code, KernelfaceError
from ...settings import Settings
from ..auth.caller import Caller, current_caller
from ..auth.policy import MIB, Queue, Role
from .backend import Backend

_PROBE_BYTES_IN_MEMORY = 512 * MIB  # probes never go to disk, so all that wait share this
_WAITING_READS = 512  # each holds only its connection
_CONTROL_REQUESTS = 64
_SILENCE_SECONDS = 30
# A body earns time as it comes, at a rate that any mobile link beats. The hour takes 2 GiB at 5 Mbit/s.
_GRACE_SECONDS, _BYTES_A_SECOND, _LONGEST_SECONDS = 30, 16 * 2**10, 3600
_KEY_CHECK_SECONDS = 2  # so that a revoked key's uploads give their places back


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
