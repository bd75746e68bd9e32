"""List and erase galleries, and read what happened to them."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request

from ...errors import Code
from ...service import audit_trail, galleries
from ...service.names import DEFAULT_GALLERY, GALLERY_PATTERN
from ...storage.audit import Filter
from ..backend import Backend
from ..cursors import Cursor, Limit, number_of, to_cursor
from ..guard import Guarded
from ..options import Gallery
from ..problems import documented
from ..schemas.galleries import AuditEvent, AuditPage, GalleryItem, GalleryList
from ..times import Since, Until

router = APIRouter(tags=["galleries"], route_class=Guarded)


@router.get("/galleries", responses=documented())
async def list_galleries(request: Request) -> GalleryList:
    """List the galleries. The first enrolment or PUT /model creates one."""
    summaries = await Backend.of(request).read(galleries.list_galleries)
    return GalleryList(items=[GalleryItem(**summary._asdict()) for summary in summaries])


@router.delete("/galleries/{name}", status_code=204, responses=documented(Code.GALLERY_NOT_FOUND, Code.NOT_FOUND))
async def delete_gallery(request: Request, name: Annotated[str, Path(pattern=GALLERY_PATTERN)]) -> None:
    """Erase a gallery and everyone in it. Its audit trail stays."""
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
    wanted = Filter(identity_id, since, until)
    events, last = await Backend.of(request).read(audit_trail.list_events, gallery, wanted, number_of(cursor), limit)
    return AuditPage(items=[AuditEvent(**event._asdict()) for event in events], next_cursor=to_cursor(last))
