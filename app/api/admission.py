"""Bound what requests can hold: how many wait, how large their bodies are, and how slowly they arrive."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import Code, KernelfaceError
from ..imaging.decode import MAX_IMAGE_BYTES
from ..settings import Settings
from .access import PROBE_PATHS

_MIB = 2**20
_BODY_LIMITS = {
    "/identify": MAX_IMAGE_BYTES + _MIB,
    "/verify": MAX_IMAGE_BYTES + _MIB,
    "/identify/batch": 256 * _MIB,
    "/enrol": 1024 * _MIB,
    "/enrol/archive": 2048 * _MIB,
}
_JSON_LIMIT = _MIB
_PROBE_BYTES_IN_MEMORY = 512 * _MIB  # probes never go to disk, so all that wait share this
_SILENCE_SECONDS = 30


class Admission:
    """Reads and writes queue apart, so that waiting writers never keep a probe out."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._free = {"read": settings.max_pending_reads, "write": settings.max_pending_writes}
        self._probe_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/healthz":
            return await self._app(scope, receive, send)
        is_probe = scope["path"] in PROBE_PATHS
        queue = "read" if is_probe or scope["method"] in ("GET", "HEAD") else "write"
        limit = _BODY_LIMITS.get(scope["path"], _JSON_LIMIT)
        if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
            raise _too_large(limit)
        if not self._free[queue]:
            raise _overloaded()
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

        self._free[queue] -= 1
        try:
            return await self._app(scope, receive if scope["method"] == "GET" else receive_within_limits, send)
        finally:
            self._free[queue] += 1
            self._probe_bytes -= received * is_probe


def _too_large(limit: int) -> KernelfaceError:
    return KernelfaceError(
        Code.TOO_LARGE, f"This route takes at most {limit // _MIB} MiB. Send fewer or smaller files."
    )


def _overloaded() -> KernelfaceError:
    return KernelfaceError(Code.OVERLOADED, "Too many requests are waiting. Nothing was changed; try again shortly.")
