"""The routes that read, follow and correct the check-in log, set its webhook, and list doors and misses."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextvars import Context
from typing import Annotated, Any, Literal

from fastapi import Path, Query, Request, Response
from fastapi.responses import StreamingResponse

from ...errors import Code, KernelfaceError
from ...gallery.export import DOOR_PATTERN, MAX_DOOR_LENGTH, MAX_KEEP_DAYS
from ...gallery.names import DEFAULT_GALLERY, MAX_NAME_LENGTH, PersonSelector, clean_external_id
from ...store.store import Store
from ..http.parameters import Cursor, Gallery, GalleryName, IfGalleryVersion, Limit, Since, Until, number_from_cursor
from ..http.roles import Role
from ..http.routing import Router
from ..http.workers import Backend, Queue, server_stopping, wait_for_disconnect
from . import doors, log, recording, webhook
from .log import HEADINGS, CheckinFilter, LogPosition, csv_lines, log_positions
from .recording import Sighting
from .schemas import (
    CheckinByHand,
    CheckinCount,
    CheckinItem,
    CheckinOutcome,
    CheckinPage,
    DoorList,
    MissPage,
    Webhook,
    WebhookUpdate,
)

router = Router(tags=["checkins"])

_EXCEL = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_FILES = {"text/csv": {"schema": {"type": "string"}}, _EXCEL: {"schema": {"type": "string", "format": "binary"}}}
_BY_HAND_CODES = (Code.IDENTITY_NOT_FOUND, Code.INVALID_NAME, Code.EXTERNAL_ID_CONFLICT, Code.LAPSED, Code.LOG_OFF)
_MAX_WAIT_SECONDS = 60
_POLL_SECONDS = 0.2  # any worker or replica may add a row, so the database has to be polled

_WEBHOOK_PATH = "/galleries/{name}/webhook"
_NO_GALLERY = (Code.GALLERY_NOT_FOUND, Code.NOT_FOUND)


_DoorFilter = Annotated[
    str | None, Query(max_length=MAX_DOOR_LENGTH, pattern=DOOR_PATTERN, description="Only this door's.")
]


class LongPolls:
    """The requests that wait for a new check-in. One task polls the database for all of them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters: dict[asyncio.Future[None], tuple[str, LogPosition]] = {}
        self._polling: asyncio.Task[None] | None = None

    async def for_change(self, request: Request, gallery: str, seen: LogPosition, seconds: float) -> bool:
        """Wait until the log changes. Return False if time runs out, the client leaves or the server stops."""
        changed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters[changed] = gallery, seen
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll(), context=Context())  # not in this request's context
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

    async def _poll(self) -> None:
        while self._waiters:
            await asyncio.sleep(_POLL_SECONDS)
            waiters = dict(self._waiters)
            try:
                now = await asyncio.to_thread(log_positions, self._store, {gallery for gallery, _ in waiters.values()})
            except Exception:  # each request then reads for itself, and answers with the error
                now = {}
            for changed, (gallery, seen) in waiters.items():
                if now.get(gallery) != seen and not changed.done():
                    changed.set_result(None)


async def check_in(request: Request, sighting: Sighting) -> CheckinOutcome:
    """Record a sighting. It waits in the check-in queue only if it needs a write."""
    backend = Backend.of(request)
    outcome = await backend.read(recording.known_outcome, sighting)
    if outcome is None:
        outcome = await backend.run_in(Queue.CHECKIN, recording.record, sighting)
    backend.metrics.count_checkin(sighting.gallery.name, outcome.status)
    return outcome


@router.get(
    "/checkins",
    response_model=CheckinPage,
    responses={200: {"content": _FILES}},
    role=Role.CHECKINS,
    errors=[Code.INVALID_NAME, Code.STALE_CURSOR],
)
async def list_checkins(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    identity_id: Annotated[str | None, Query(description="Only this person's.")] = None,
    external_id: Annotated[str | None, Query(description="Only this person's.")] = None,
    search: Annotated[
        str, Query(max_length=MAX_NAME_LENGTH, description="Only people whose name or external id contains this.")
    ] = "",
    since: Since = None,
    until: Until = None,
    door: _DoorFilter = None,
    order: Annotated[Literal["oldest", "newest"], Query(description="The order, by the time of recording.")] = "oldest",
    limit: Limit = 100,
    cursor: Annotated[
        str | None, Query(max_length=200, description="An earlier page's `next_cursor` or `follow_cursor`.")
    ] = None,
    wait: Annotated[
        int, Query(ge=0, le=_MAX_WAIT_SECONDS, description="If no row matches, wait this many seconds for one.")
    ] = 0,
    output: Annotated[
        Literal["json", "csv", "xlsx"],
        Query(alias="format", description="A spreadsheet has every matching row, ignoring `limit`, in local time."),
    ] = "json",
) -> CheckinPage | Response:
    """List who checked in, and when."""
    backend = Backend.of(request)
    external_id = None if external_id is None else clean_external_id(external_id)
    selection = CheckinFilter(identity_id, external_id, search, since, until, door, newest_first=order == "newest")
    if output == "xlsx":
        file = await backend.run_in(Queue.SLOW_READ, log.excel_file, gallery, selection, cursor)
        return Response(file, media_type=_EXCEL, headers=_attachment(gallery, "xlsx"))
    if output == "csv" or request.headers.get("accept", "").startswith("text/csv"):
        return await _csv(backend, gallery, selection, cursor)

    deadline = time.monotonic() + wait
    page, position = await backend.read(log.list_checkins, gallery, selection, cursor, limit)
    while position and not (page.items or page.removed) and (seconds := deadline - time.monotonic()) > 0:
        with backend.moved_to(Queue.SLOW_READ):
            if not await request.app.state.waiting.for_change(request, gallery, position, seconds):
                break
        page, position = await backend.read(log.list_checkins, gallery, selection, page.follow_cursor, limit)
    return page


@router.get("/checkins/count")
async def count_checkins(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    identity_id: Annotated[str | None, Query(pattern=r"^[\w-]{1,64}$", description="Only this person's.")] = None,
    older_than_days: Annotated[int | None, Query(ge=1, le=MAX_KEEP_DAYS)] = None,
) -> CheckinCount:
    """Count the check-ins that would be erased with a gallery, with a person, or by shortening the log."""
    return await Backend.of(request).read(log.count_checkins, gallery, identity_id, older_than_days)


@router.post(
    "/checkins",
    status_code=201,
    responses={200: {"model": CheckinItem, "description": "An existing check-in already covers the visit."}},
    queue=Queue.CHECKIN,
    errors=_BY_HAND_CODES,
)
async def add_checkin(
    request: Request, response: Response, body: CheckinByHand, gallery: Gallery = DEFAULT_GALLERY
) -> CheckinItem:
    """Record a visit by hand. The gallery's `checkin_interval_seconds` applies, so repeating it is harmless."""
    if body.external_id is None and body.identity_id is None:
        raise KernelfaceError(Code.INVALID_REQUEST, "Say who came: send `external_id` or `identity_id`.")
    backend, who = Backend.of(request), PersonSelector.of(None, body.external_id, body.identity_id)
    checkin, is_new = await backend.run_in(Queue.CHECKIN, recording.add_checkin, gallery, who, body.at)
    backend.metrics.count_checkin(gallery, "recorded" if is_new else "repeat")
    response.status_code = 201 if is_new else 200
    return checkin


@router.delete(
    "/checkins/{checkin_id}", status_code=204, queue=Queue.CHECKIN, errors=[Code.CHECKIN_NOT_FOUND, Code.NOT_FOUND]
)
async def delete_checkin(
    request: Request,
    checkin_id: Annotated[int, Path(ge=0, le=2**53)],
    gallery: Gallery = DEFAULT_GALLERY,
) -> None:
    """Remove a wrong check-in. Followers are told, and so is a webhook that asks for `removals`."""
    await Backend.of(request).run_in(Queue.CHECKIN, recording.delete_checkin, gallery, checkin_id)


@router.get("/doors")
async def list_doors(request: Request, gallery: Gallery = DEFAULT_GALLERY) -> DoorList:
    """List each door's state, and its counts of named and missed visits."""
    return await Backend.of(request).read(doors.list_doors, gallery, request.app.state.doors)


@router.delete("/doors", status_code=204)
async def forget_door(
    request: Request,
    door: Annotated[str, Query(max_length=MAX_DOOR_LENGTH, pattern=DOOR_PATTERN, description="The door's name.")],
    gallery: Gallery = DEFAULT_GALLERY,
) -> None:
    """Forget a door that is no longer used. Its check-ins and misses stay, and it returns if it sends frames."""
    await Backend.of(request).write(doors.forget_door, gallery, door)


@router.get("/misses")
async def list_misses(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    door: _DoorFilter = None,
    identity_id: Annotated[
        str | None, Query(pattern=r"^[\w-]{1,64}$", description="Only this lapsed member's.")
    ] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> MissPage:
    """List the visits that ended without a check-in, newest first. They are kept for at most seven days."""
    selection, before = CheckinFilter(identity_id, since=since, until=until, door=door), number_from_cursor(cursor)
    return await Backend.of(request).read(doors.list_misses, gallery, request.app.state.doors, selection, before, limit)


async def _csv(backend: Backend, gallery: str, selection: CheckinFilter, start: str | None) -> Response:
    # Read the first page before the response starts, so that a failure can still be a problem document.
    first_rows, second_page = await backend.read(log.sheet_rows, gallery, selection, start)

    async def lines(cursor: str | None) -> AsyncIterator[str]:
        yield "\ufeff" + csv_lines([HEADINGS, *first_rows])  # Excel reads UTF-8 only after this byte order mark
        while cursor:
            rows, cursor = await backend.read(log.sheet_rows, gallery, selection, cursor)
            yield csv_lines(rows)

    return StreamingResponse(lines(second_page), media_type="text/csv", headers=_attachment(gallery, "csv"))


def _attachment(gallery: str, extension: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="checkins-{gallery}.{extension}"'}


@router.put(_WEBHOOK_PATH, role=Role.MAIN, errors=[*_NO_GALLERY, Code.STALE_REVISION])
async def set_webhook(
    request: Request, name: GalleryName, body: WebhookUpdate, if_version: IfGalleryVersion = None
) -> Webhook:
    """Post each check-in from now on. Setting the webhook again retries its undelivered events at once."""
    return await Backend.of(request).write(webhook.set_webhook, name, body, if_version)


@router.get(_WEBHOOK_PATH, role=Role.MAIN, errors=[*_NO_GALLERY, Code.WEBHOOK_NOT_FOUND])
async def get_webhook(request: Request, name: GalleryName) -> Webhook:
    """Get the webhook's URL and secret. GET /galleries/{name} gives the status of its deliveries."""
    return await Backend.of(request).read(webhook.get_webhook, name)


@router.delete(_WEBHOOK_PATH, status_code=204, role=Role.MAIN, errors=[*_NO_GALLERY, Code.STALE_REVISION])
async def delete_webhook(request: Request, name: GalleryName, if_version: IfGalleryVersion = None) -> None:
    """Stop posting. Undelivered check-ins stay in the log."""
    await Backend.of(request).write(webhook.delete_webhook, name, if_version)
