"""Health, readiness and metrics."""

from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from ...service.galleries import list_galleries
from ...service.names import DEFAULT_GALLERY
from ..auth.guard import Guarded
from ..auth.policy import Policy, Queue, Role
from ..params.options import Gallery
from ..problems import documented
from ..server.backend import Backend

router = APIRouter(tags=["operations"], responses=documented(), route_class=Guarded)


class Health(BaseModel):
    status: Literal["ok"]


@router.get("/healthz")
@Policy(Role.ANYONE, Queue.NONE)
async def check_health() -> Health:
    """The process is alive. Needs no key."""
    return Health(status="ok")


@router.get("/readyz")
@Policy(Role.ANYONE, Queue.CONTROL)
async def check_readiness(request: Request, gallery: Gallery = DEFAULT_GALLERY) -> Health:
    """The database answers, and the gallery is in memory. Needs no key."""
    await Backend.of(request).read(lambda store: store.reader.current(gallery))
    return Health(status="ok")


@router.get("/metrics", response_class=PlainTextResponse)
@Policy(Role.METRICS, Queue.CONTROL)
async def get_metrics(request: Request) -> PlainTextResponse:
    """Prometheus metrics, summed over this server's workers."""
    backend = Backend.of(request)
    text = await backend.read(lambda store: backend.metrics.render(list_galleries(store)))
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
