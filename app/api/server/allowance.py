"""Stop a long request's work when its client has left."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Request

from ...service.allowance import Allowance


async def departure(request: Request) -> None:
    """Returns when the client has left."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


@asynccontextmanager
async def allowance_for(request: Request) -> AsyncIterator[Allowance]:
    """Enter it once the body has been read."""
    allowance = Allowance()

    async def listen() -> None:
        await departure(request)
        allowance.abandoned = True

    listening = asyncio.create_task(listen())
    try:
        yield allowance
    finally:
        listening.cancel()
        allowance.abandoned = True  # after a failure, other threads may still be at work
