"""Requests that wait for a gallery's next check-in. They hold no thread, and share one query of the database."""

import asyncio
from contextvars import Context
from typing import Any

from fastapi import Request
from starlette.types import Scope

from ...service.checkins.listing import Head, heads
from ...service.state.store import Store
from .allowance import departure

_LOOK_SECONDS = 0.2  # a row may come from any worker or replica, so the database has to be asked


def server_stopping(scope: Scope) -> asyncio.Event:
    """Set when this request's server begins to stop, which would otherwise wait for it."""
    return scope.setdefault("state", {}).setdefault("stopping", asyncio.Event())


class Waiting:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters: dict[asyncio.Future[None], tuple[str, Head]] = {}
        self._looking: asyncio.Task[None] | None = None

    async def for_change(self, request: Request, gallery: str, seen: Head, seconds: float) -> bool:
        """False if time runs out first, the client leaves, or the server stops."""
        changed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters[changed] = gallery, seen
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look(), context=Context())  # it serves no one caller
        ends: list[asyncio.Future[Any]] = [
            asyncio.create_task(departure(request)),
            asyncio.create_task(server_stopping(request.scope).wait()),
        ]
        try:
            await asyncio.wait([changed, *ends], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            return changed.done()
        finally:
            del self._waiters[changed]
            for end in ends:
                end.cancel()

    async def _look(self) -> None:
        while self._waiters:
            await asyncio.sleep(_LOOK_SECONDS)
            waiters = dict(self._waiters)
            try:
                now = await asyncio.to_thread(heads, self._store, {gallery for gallery, _ in waiters.values()})
            except Exception:  # each request then reads for itself, and answers with the error
                now = {}
            for changed, (gallery, seen) in waiters.items():
                if now.get(gallery) != seen and not changed.done():
                    changed.set_result(None)
