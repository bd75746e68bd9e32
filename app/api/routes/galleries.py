"""List, set and erase galleries, and read what happened to them."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request

from ...errors import Code, KernelfaceError
from ...service import audit_trail, checkins, galleries
from ...service.names import DEFAULT_GALLERY, GALLERY_PATTERN
from ...storage.audit import Filter
from ..auth.caller import Caller
from ..auth.guard import Guarded
from ..auth.policy import Policy, Role
from ..params.cursors import Cursor, Limit, number_of, to_cursor
from ..params.options import Gallery
from ..params.times import Since, Until
from ..problems import documented
from ..schemas.galleries import AuditEvent, AuditPage, GalleryItem, GalleryList, GalleryUpdate
from ..server.backend import Backend

router = APIRouter(tags=["galleries"], route_class=Guarded)

Name = Annotated[str, Path(pattern=GALLERY_PATTERN)]
_NO_GALLERY = (Code.GALLERY_NOT_FOUND, Code.NOT_FOUND)


@router.get("/galleries", responses=documented())
@Policy(Role.MANAGE)
async def list_galleries(request: Request) -> GalleryList:
    """List the galleries that the key opens. The first enrolment, PUT /model or POST /keys creates one."""
    return GalleryList(items=await _opened_by_caller(request))


@router.patch("/galleries/{name}", responses=documented(*_NO_GALLERY))
@Policy(Role.MANAGE)
async def update_gallery(request: Request, name: Name, body: GalleryUpdate) -> GalleryItem:
    """Turn the check-in log on or off, or change how long it keeps its rows."""
    Caller.of(request).require_gallery(name)
    if "keep_checkins_days" in body.model_fields_set:
        await Backend.of(request).write(checkins.keep_checkins, name, body.keep_checkins_days)
    for item in await _opened_by_caller(request):
        if item.name == name:
            return item
    raise KernelfaceError(Code.GALLERY_NOT_FOUND, f'There is no gallery "{name}". GET /galleries lists them.')


@router.delete("/galleries/{name}", status_code=204, responses=documented(*_NO_GALLERY))
@Policy(Role.MANAGE)
async def delete_gallery(request: Request, name: Name) -> None:
    """Erase a gallery, everyone in it, its check-ins and its keys. Its audit trail stays."""
    Caller.of(request).require_gallery(name)
    await Backend.of(request).write(galleries.delete_gallery, name)


@router.get("/audit", responses=documented())
async def list_audit_events(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    identity_id: Annotated[
        str | None, Query(max_length=64, description="Only the events of this person, who may be erased by now.")
    ] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> AuditPage:
    """Enrolments, edits, deletions, exports, imports and recipe changes, the newest first."""
    wanted = Filter(identity_id, since, until, with_predecessors=Caller.of(request).gallery is None)
    events, last = await Backend.of(request).read(audit_trail.list_events, gallery, wanted, number_of(cursor), limit)
    return AuditPage(items=[AuditEvent(**event._asdict()) for event in events], next_cursor=to_cursor(last))


async def _opened_by_caller(request: Request) -> list[GalleryItem]:
    backend = Backend.of(request)
    days = await backend.read(checkins.days_kept)
    return [
        GalleryItem(**summary._asdict(), keep_checkins_days=days.get(summary.name))
        for summary in await backend.read(galleries.list_galleries)
        if Caller.of(request).opens(summary.name)
    ]
