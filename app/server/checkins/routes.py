"""The routes that read, follow and correct the check-in log, and that set its webhook."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextvars import Context
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from ...errors import Code, KernelfaceError
from ...gallery.export import MAX_KEEP_DAYS
from ...gallery.names import DEFAULT_GALLERY, MAX_NAME_LENGTH, PersonSelector, clean_external_id
from ...store.snapshot import Snapshot
from ...store.store import Store
from ..http.auth import GuardedRoute
from ..http.parameters import Gallery, GalleryName, IfGalleryVersion, Limit, Since, Until, text_from_cursor
from ..http.problems import documented
from ..http.roles import Policy, Queue, Role
from ..http.workers import Backend, server_stopping, wait_for_disconnect
from . import log, recording, webhook
from .log import HEADINGS, ROWS_AT_A_TIME, CheckinFilter, LogPage, LogPosition, csv_lines, log_positions, rows_of
from .queries import WebhookRow
from .recording import Outcome, Sighting
from .schemas import CheckinByHand, CheckinItem, CheckinPage

_LOOK_SECONDS = 0.2  # a row may come from any worker or replica, so the database has to be asked

router = APIRouter(tags=["checkins"], route_class=GuardedRoute)

_EXCEL = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_FILES = {"text/csv": {"schema": {"type": "string"}}, _EXCEL: {"schema": {"type": "string", "format": "binary"}}}
_BY_HAND_CODES = (Code.IDENTITY_NOT_FOUND, Code.INVALID_NAME, Code.EXTERNAL_ID_CONFLICT, Code.LAPSED, Code.LOG_OFF)
_LONGEST_WAIT_SECONDS = 60

_PATH = "/galleries/{name}/webhook"
_NO_GALLERY = (Code.GALLERY_NOT_FOUND, Code.NOT_FOUND)


class LongPolls:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters: dict[asyncio.Future[None], tuple[str, LogPosition]] = {}
        self._looking: asyncio.Task[None] | None = None

    async def for_change(self, request: Request, gallery: str, seen: LogPosition, seconds: float) -> bool:
        """False if time runs out first, the client leaves, or the server stops."""
        changed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters[changed] = gallery, seen
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look(), context=Context())  # it serves no one caller
        ends: list[asyncio.Future[Any]] = [
            asyncio.create_task(wait_for_disconnect(request)),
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
                now = await asyncio.to_thread(log_positions, self._store, {gallery for gallery, _ in waiters.values()})
            except Exception:  # each request then reads for itself, and answers with the error
                now = {}
            for changed, (gallery, seen) in waiters.items():
                if now.get(gallery) != seen and not changed.done():
                    changed.set_result(None)


async def check_in(request: Request, snapshot: Snapshot, reports: Sequence[Sighting]) -> list[Outcome]:
    """Record the reports. Only those that need a write wait for the log's thread."""
    if not reports:
        return []
    backend = Backend.of(request)
    outcomes = await backend.read(recording.check_in_without_writing, snapshot, reports)
    if outcomes is None:
        outcomes = await backend.record(recording.check_in, snapshot, reports)
    for outcome in outcomes:
        backend.metrics.count_checkin(snapshot.gallery.name, outcome.status)
    return outcomes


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
    backend, start = Backend.of(request), log.Cursor.parse(text_from_cursor(cursor))
    external_id = None if external_id is None else clean_external_id(external_id)
    selection = CheckinFilter(identity_id, external_id, search, since, until, newest_first=order == "newest")
    if output == "xlsx":
        file = await backend.export(log.excel_file, gallery, selection, start)
        return Response(file, media_type=_EXCEL, headers=_attachment(gallery, "xlsx"))
    if output == "csv" or request.headers.get("accept", "").startswith("text/csv"):
        return await _csv(backend, gallery, selection, start)

    deadline = time.monotonic() + wait
    page = await backend.read(log.list_checkins, gallery, selection, start, limit)
    while not (page.items or page.removed or start.between) and (seconds := deadline - time.monotonic()) > 0:
        with backend.moved_to(Queue.SLOW_READ):
            if not await request.app.state.waiting.for_change(request, gallery, page.head, seconds):
                break
        page = await backend.read(log.list_checkins, gallery, selection, page.follow_cursor, limit)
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
    count = await Backend.of(request).read(log.count_checkins, gallery, identity_id, older_than_days)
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
    backend, who = Backend.of(request), PersonSelector.of(None, body.external_id, body.identity_id)
    checkin, is_new = await backend.record(recording.add_checkin, gallery, who, body.at)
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
    await Backend.of(request).record(recording.delete_checkin, gallery, checkin_id)


async def _csv(backend: Backend, gallery: str, selection: CheckinFilter, start: log.Cursor) -> Response:
    async def lines(page: LogPage) -> AsyncIterator[str]:
        yield "\ufeff" + csv_lines([HEADINGS, *rows_of(page)])  # Excel reads UTF-8 only after this mark
        while page.next_cursor:
            page = await backend.read(log.list_checkins, gallery, selection, page.next_cursor, ROWS_AT_A_TIME)
            yield csv_lines(rows_of(page))

    # Read before the answer starts, so that a failure can still be a problem document.
    first = await backend.read(log.list_checkins, gallery, selection, start, ROWS_AT_A_TIME)
    return StreamingResponse(lines(first), media_type="text/csv", headers=_attachment(gallery, "csv"))


def _attachment(gallery: str, extension: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="checkins-{gallery}.{extension}"'}


class WebhookUpdate(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: str = Field(max_length=2_000, examples=["https://crm.example/checkins"])
    secret: str | None = Field(
        None,
        max_length=200,
        description="`whsec_` and 24 to 64 bytes in base64. Left out, the webhook keeps its own, or gets a new one.",
    )
    removals: bool | None = Field(
        None, description="Whether to post `checkin.removed` too. Left out, it stays as it is, and is off at first."
    )


class Webhook(BaseModel):
    url: str
    secret: str = Field(description="With it, any Standard Webhooks library checks a message's signature.")
    removals: bool

    @classmethod
    def of(cls, row: WebhookRow) -> Self:
        return cls(url=row.url, secret=row.secret, removals=row.delivered_removal_id is not None)


@router.put(_PATH, responses=documented(*_NO_GALLERY, Code.STALE_REVISION))
@Policy(Role.MAIN)
async def set_webhook(
    request: Request, name: GalleryName, body: WebhookUpdate, if_version: IfGalleryVersion = None
) -> Webhook:
    """Post each check-in from now on. Setting it again keeps what is undelivered, and tries that at once."""
    row = await Backend.of(request).write(webhook.set_webhook, name, body.url, body.secret, body.removals, if_version)
    return Webhook.of(row)


@router.get(_PATH, responses=documented(*_NO_GALLERY, Code.WEBHOOK_NOT_FOUND))
@Policy(Role.MAIN)
async def get_webhook(request: Request, name: GalleryName) -> Webhook:
    """Its address and secret. GET /galleries/{name} says how its deliveries stand."""
    return Webhook.of(await Backend.of(request).read(webhook.get_webhook, name))


@router.delete(_PATH, status_code=204, responses=documented(*_NO_GALLERY, Code.STALE_REVISION))
@Policy(Role.MAIN)
async def delete_webhook(request: Request, name: GalleryName, if_version: IfGalleryVersion = None) -> None:
    """Stop posting. What was undelivered stays in the log."""
    await Backend.of(request).write(webhook.delete_webhook, name, if_version)
