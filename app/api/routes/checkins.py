"""Read and follow the check-in log, and mend it by hand."""

import time
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from ...enrolment.names import MAX_NAME_LENGTH, clean_external_id
from ...errors import Code, KernelfaceError
from ...gallery_settings import MAX_KEEP_DAYS
from ...service.checkins import by_hand, cursors, keeping, listing, spreadsheets
from ...service.checkins.listing import LogPage, Selection
from ...service.checkins.spreadsheets import HEADINGS, ROWS_AT_A_TIME, csv_lines, rows_of
from ...service.names import DEFAULT_GALLERY, Who
from ..auth.guard import Guarded
from ..auth.policy import Policy, Queue, Role
from ..params.cursors import Limit, text_of
from ..params.options import Gallery
from ..params.times import Since, Until
from ..problems import documented
from ..schemas.checkins import CheckinByHand, CheckinItem, CheckinPage
from ..server.backend import Backend

router = APIRouter(tags=["checkins"], route_class=Guarded)

_EXCEL = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_FILES = {"text/csv": {"schema": {"type": "string"}}, _EXCEL: {"schema": {"type": "string", "format": "binary"}}}
_BY_HAND_CODES = (Code.IDENTITY_NOT_FOUND, Code.INVALID_NAME, Code.EXTERNAL_ID_CONFLICT, Code.LAPSED, Code.LOG_OFF)
_LONGEST_WAIT_SECONDS = 60


@router.get(
    "/checkins",
    response_model=CheckinPage,
    responses={200: {"content": _FILES}} | documented(Code.INVALID_NAME, Code.STALE_CURSOR),
)
@Policy(Role.CHECKINS)
async def list_checkins(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    identity_id: Annotated[str | None, Query(description="Only this person's.")] = None,
    external_id: Annotated[str | None, Query(description="Only this person's.")] = None,
    search: Annotated[
        str, Query(max_length=MAX_NAME_LENGTH, description="Only of those whose name or external id holds this.")
    ] = "",
    since: Since = None,
    until: Until = None,
    order: Annotated[Literal["oldest", "newest"], Query(description="Which come first, as recorded.")] = "oldest",
    limit: Limit = 100,
    cursor: Annotated[
        str | None, Query(max_length=200, description="An earlier page's `next_cursor` or `follow_cursor`.")
    ] = None,
    wait: Annotated[
        int, Query(ge=0, le=_LONGEST_WAIT_SECONDS, description="If no row fits, wait this many seconds for one.")
    ] = 0,
    output: Annotated[
        Literal["json", "csv", "xlsx"],
        Query(alias="format", description="A spreadsheet has every row that fits, whatever `limit`, in local time."),
    ] = "json",
) -> CheckinPage | Response:
    """List who checked in, and when."""
    backend, start = Backend.of(request), cursors.Cursor.parse(text_of(cursor))
    external_id = None if external_id is None else clean_external_id(external_id)
    selection = Selection(identity_id, external_id, search, since, until, newest_first=order == "newest")
    if output == "xlsx":
        file = await backend.export(spreadsheets.excel_file, gallery, selection, start)
        return Response(file, media_type=_EXCEL, headers=_attachment(gallery, "xlsx"))
    if output == "csv" or request.headers.get("accept", "").startswith("text/csv"):
        return await _csv(backend, gallery, selection, start)

    deadline = time.monotonic() + wait
    page = await backend.read(listing.list_checkins, gallery, selection, start, limit)
    while not (page.items or page.removed or start.between) and (seconds := deadline - time.monotonic()) > 0:
        with request.app.state.admission.stepping_aside(Queue.WAIT):
            if not await request.app.state.waiting.for_change(request, gallery, page.head, seconds):
                break
        page = await backend.read(listing.list_checkins, gallery, selection, page.follow_cursor, limit)
    return CheckinPage.of(page)


class CheckinCount(BaseModel):
    count: int


@router.get("/checkins/count", responses=documented())
async def count_checkins(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    identity_id: Annotated[str | None, Query(pattern=r"^[\w-]{1,64}$", description="Only this person's.")] = None,
    older_than_days: Annotated[int | None, Query(ge=1, le=MAX_KEEP_DAYS)] = None,
) -> CheckinCount:
    """Count the check-ins that would be erased with a gallery, with a person, or by shortening the log."""
    count = await Backend.of(request).read(keeping.count_checkins, gallery, identity_id, older_than_days)
    return CheckinCount(count=count)


@router.post(
    "/checkins",
    status_code=201,
    responses={200: {"model": CheckinItem, "description": "This check-in already stood for the visit."}}
    | documented(*_BY_HAND_CODES),
)
@Policy(queue=Queue.CHECKIN)
async def add_checkin(
    request: Request, response: Response, body: CheckinByHand, gallery: Gallery = DEFAULT_GALLERY
) -> CheckinItem:
    """Record a visit by hand. The gallery's least time between two check-ins holds for it too."""
    if body.external_id is None and body.identity_id is None:
        raise KernelfaceError(Code.INVALID_REQUEST, "Say who came: send `external_id` or `identity_id`.")
    backend, who = Backend.of(request), Who.of(None, body.external_id, body.identity_id)
    checkin, is_new = await backend.record(by_hand.add_checkin, gallery, who, body.at)
    backend.metrics.count_checkin(gallery, "recorded" if is_new else "repeat")
    response.status_code = 201 if is_new else 200
    return CheckinItem(**checkin._asdict())


@router.delete("/checkins/{checkin_id}", status_code=204, responses=documented(Code.CHECKIN_NOT_FOUND, Code.NOT_FOUND))
@Policy(queue=Queue.CHECKIN)
async def delete_checkin(
    request: Request,
    checkin_id: Annotated[int, Path(ge=0, le=2**53)],
    gallery: Gallery = DEFAULT_GALLERY,
) -> None:
    """Remove a wrong check-in. Followers are told, and so is a webhook that asks for `removals`."""
    await Backend.of(request).record(by_hand.delete_checkin, gallery, checkin_id)


async def _csv(backend: Backend, gallery: str, selection: Selection, start: cursors.Cursor) -> Response:
    async def lines(page: LogPage) -> AsyncIterator[str]:
        yield "\ufeff" + csv_lines([HEADINGS, *rows_of(page)])  # Excel reads UTF-8 only after this mark
        while page.next_cursor:
            page = await backend.read(listing.list_checkins, gallery, selection, page.next_cursor, ROWS_AT_A_TIME)
            yield csv_lines(rows_of(page))

    # Read before the answer starts, so that a failure can still be a problem document.
    first = await backend.read(listing.list_checkins, gallery, selection, start, ROWS_AT_A_TIME)
    return StreamingResponse(lines(first), media_type="text/csv", headers=_attachment(gallery, "csv"))


def _attachment(gallery: str, extension: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="checkins-{gallery}.{extension}"'}
