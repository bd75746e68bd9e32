"""The routes for health, readiness and metrics."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field

from ..errors import Code
from ..gallery.names import GALLERY_PATTERN
from .galleries.service import readiness
from .http.auth import GuardedRoute
from .http.problems import documented
from .http.roles import Policy, Queue, Role
from .http.workers import Backend

router = APIRouter(tags=["operations"], responses=documented(), route_class=GuardedRoute)


class Health(BaseModel):
    status: Literal["ok"]


class Readiness(BaseModel):
    status: Literal["ok", "degraded"] = Field(description="`degraded` if some galleries can answer, and others cannot.")


@router.get("/healthz")
@Policy(Role.ANYONE, Queue.NONE)
async def check_health() -> Health:
    """The process is alive. Needs no key."""
    return Health(status="ok")


@router.get("/readyz", responses=documented(Code.NOT_READY))
@Policy(Role.ANYONE, Queue.CONTROL)
async def check_readiness(
    request: Request,
    gallery: Annotated[str | None, Query(pattern=GALLERY_PATTERN, description="Ask about this one alone.")] = None,
) -> Readiness:
    """The database answers, and this server has the networks that its galleries need. Needs no key.

    It is 503 if the named gallery cannot answer or, with none named, if `default` cannot or none can.
    """
    return Readiness(status=await Backend.of(request).read(readiness, gallery))


@router.get("/metrics", response_class=PlainTextResponse)
@Policy(Role.METRICS, Queue.CONTROL)
async def get_metrics(request: Request) -> PlainTextResponse:
    """Prometheus metrics, summed over this server's workers."""
    backend = Backend.of(request)
    roles = {caller.key_id: caller.role for caller in request.app.state.access.environment_keys.values()}
    return PlainTextResponse(await backend.read(backend.metrics.render, roles), media_type=CONTENT_TYPE_PLAIN_0_0_4)
