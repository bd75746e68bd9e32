"""Bound what requests can hold: how many wait, how large their bodies are, and how slowly they arrive."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.types import Message, Receive, Scope

from ...errors import Code, KernelfaceError
from ...settings import Settings
from ..auth.policy import MIB, Queue

_PROBE_BYTES_IN_MEMORY = 512 * MIB  # probes never go to disk, so all that wait share this
_SILENCE_SECONDS = 30


class Admission:
    """Reads and writes queue apart, so that waiting writers never keep a probe out."""

    def __init__(self, settings: Settings) -> None:
        self._free = {
            Queue.READ: settings.max_pending_reads,
            Queue.WRITE: settings.max_pending_writes,
            Queue.CHECKIN: settings.max_pending_reads,
        }
        self._probe_bytes = 0

    @contextmanager
    def place_in(self, queue: Queue) -> Iterator[None]:
        if queue is Queue.NONE:
            yield
            return
        if self._free[queue] <= 0:
            raise _overloaded()
        self._free[queue] -= 1
        try:
            yield
        finally:
            self._free[queue] += 1

    @contextmanager
    def stepping_aside(self) -> Iterator[None]:
        """A probe gives up its place while it waits to record a check-in, so that it keeps no other out."""
        with self.place_in(Queue.CHECKIN):
            self._free[Queue.READ] += 1
            try:
                yield
            finally:
                self._free[Queue.READ] -= 1

    @contextmanager
    def admit(self, queue: Queue, limit: int, scope: Scope, receive: Receive) -> Iterator[Receive]:
        """Hold a place for the request, and give what reads its body."""
        if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
            raise _too_large(limit)
        is_probe = queue is Queue.PROBE
        received = 0

        async def receive_within_limits() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout(_SILENCE_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise KernelfaceError(Code.REQUEST_TIMEOUT, "The upload stalled. Send it again.") from None
            size = len(message.get("body", b""))
            received += size
            self._probe_bytes += size * is_probe
            if received > limit:
                raise _too_large(limit)
            if is_probe and self._probe_bytes > _PROBE_BYTES_IN_MEMORY:
                raise _overloaded()
            return message

        try:
            with self.place_in(Queue.READ if is_probe else queue):
                yield receive if scope["method"] == "GET" else receive_within_limits
        finally:
            self._probe_bytes -= received * is_probe


def _too_large(limit: int) -> KernelfaceError:
    return KernelfaceError(Code.TOO_LARGE, f"This route takes at most {limit // MIB} MiB. Send fewer or smaller files.")


def _overloaded() -> KernelfaceError:
    return KernelfaceError(Code.OVERLOADED, "Too many requests are waiting. Nothing was changed; try again shortly.")
