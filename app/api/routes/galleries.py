"""List, set and erase galleries, and read what happened to them."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...errors import Code
from ...service import audit_trail, galleries
from ...service.names import DEFAULT_GALLERY
from ...storage.audit import Filter
from ..auth.caller import Caller
from ..auth.guard import Guarded
from ..auth.policy import Policy, Role
from ..params.cursors import Cursor, Limit, number_of, to_cursor
from ..params.options import Gallery, GalleryName, IfGalleryVersion
from ..params.times import Since, Until
from ..problems import documented
from ..schemas.galleries import AuditEvent, AuditPage, GalleryItem, GalleryList, GalleryUpdate
from ..server.backend import Backend

router = APIRouter(tags=["galleries"], route_class=Guarded)

_NO_GALLERY = (Code.GALLERY_NOT_FOUND, Code.NOT_FOUND)


@router.get("/galleries", responses=documented())
@Policy(Role.MANAGE)
async def list_galleries(request: Request) -> GalleryList:
    """List the galleries that the key opens. The first enrolment, sync, recipe or key creates one, as PATCH can."""
    statuses = await Backend.of(request).read(galleries.gallery_statuses, Caller.of(request).gallery)
    return GalleryList(items=[GalleryItem.of(status) for status in statuses])


@router.get("/galleries/{name}", responses=documented(*_NO_GALLERY))
@Policy(Role.MANAGE)
async def get_gallery(request: Request, name: GalleryName) -> GalleryItem:
    """A gallery's size, its settings, and how its webhook stands."""
    Caller.of(request).require_gallery(name)
    return GalleryItem.of(await Backend.of(request).read(galleries.gallery_status, name))


@router.patch(
    "/galleries/{name}", responses=documented(*_NO_GALLERY, Code.STALE_REVISION, Code.PHOTO_CHECK_UNAVAILABLE)
)
@Policy(Role.MANAGE)
async def update_gallery(
    request: Request,
    name: GalleryName,
    body: GalleryUpdate,
    create: Annotated[bool, Query(description="Make the gallery if it is new. `default` is made without it.")] = False,
    if_version: IfGalleryVersion = None,
) -> GalleryItem:
    """Change a gallery's settings, such as its time zone and how long it keeps check-ins."""
    Caller.of(request).require_gallery(name)
    settings = body.model_dump(exclude_unset=True)
    status = await Backend.of(request).write(galleries.update_gallery, name, settings, if_version, create)
    return GalleryItem.of(status)


@router.delete("/galleries/{name}", status_code=204, responses=documented(*_NO_GALLERY, Code.STALE_REVISION))
@Policy(Role.MANAGE)
async def delete_gallery(request: Request, name: GalleryName, if_version: IfGalleryVersion = None) -> None:
    """Erase a gallery, everyone in it, its check-ins, its webhook and its keys. Its audit trail stays."""
    Caller.of(request).require_gallery(name)
    await Backend.of(request).write(galleries.delete_gallery, name, if_version)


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
