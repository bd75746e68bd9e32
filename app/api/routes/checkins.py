"""Read the check-in log."""

from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from ...enrolment.names import clean_external_id
from ...errors import Code
from ...service.checkins import listing as checkins
from ...service.checkins.listing import Checkin, Selection
from ...service.names import DEFAULT_GALLERY
from ..auth.guard import Guarded
from ..auth.policy import Policy, Role
from ..params.cursors import Cursor, Limit, number_of, to_cursor
from ..params.options import Gallery
from ..params.times import Since, Until
from ..problems import documented
from ..schemas.checkins import CheckinItem, CheckinPage, csv_lines
from ..server.backend import Backend

router = APIRouter(tags=["checkins"], route_class=Guarded)

_CSV_ROWS_AT_A_TIME = 2_000


@router.get(
    "/checkins",
    response_model=CheckinPage,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}} | documented(Code.INVALID_NAME),
)
@Policy(Role.CHECKINS)
async def list_checkins(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    identity_id: Annotated[str | None, Query(description="Only this person's.")] = None,
    external_id: Annotated[str | None, Query(description="Only this person's.")] = None,
    since: Since = None,
    until: Until = None,
    order: Annotated[Literal["oldest", "newest"], Query(description="Which come first.")] = "oldest",
    limit: Limit = 100,
    cursor: Cursor = None,
    output: Annotated[
        Literal["json", "csv"],
        Query(alias="format", description="`csv`, or Accept: text/csv, gives every row that fits, whatever `limit`."),
    ] = "json",
) -> CheckinPage | Response:
    """List who checked in, and when."""
    backend, after = Backend.of(request), number_of(cursor)
    external_id = None if external_id is None else clean_external_id(external_id)
    selection = Selection(identity_id, external_id, since, until, newest_first=order == "newest")
    if output == "csv" or request.headers.get("accept", "").startswith("text/csv"):
        return await _csv(backend, gallery, selection, after)
    page, more = await backend.read(checkins.list_checkins, gallery, selection, after, limit)
    return CheckinPage(
        items=[CheckinItem(**checkin._asdict()) for checkin in page],
        next_cursor=to_cursor(page[-1].id if more else None),
        follow_cursor=to_cursor(max((checkin.id for checkin in page), default=after or 0)),
    )


async def _csv(backend: Backend, gallery: str, selection: Selection, after: int | None) -> Response:
    async def lines(page: list[Checkin], more: bool) -> AsyncIterator[str]:
        yield "\ufeff" + csv_lines([Checkin._fields, *page])  # Excel reads UTF-8 only after this mark
        while more:
            page, more = await backend.read(checkins.list_checkins, gallery, selection, page[-1].id, len(page))
            yield csv_lines(page)

    # Read before the answer starts, so that a failure can still be a problem document.
    first = await backend.read(checkins.list_checkins, gallery, selection, after, _CSV_ROWS_AT_A_TIME)
    headers = {"Content-Disposition": f'attachment; filename="checkins-{gallery}.csv"'}
    return StreamingResponse(lines(*first), media_type="text/csv", headers=headers)
