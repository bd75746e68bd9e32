"""The routes that read the check-in log: by pages, by waiting for new rows, or as a spreadsheet."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextvars import Context
from typing import Annotated, Any, Literal, NamedTuple, Self
from zlib import crc32

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from sqlalchemy import Connection, select

from ...errors import Code, KernelfaceError
from ...gallery.export import MAX_KEEP_DAYS
from ...gallery.names import DEFAULT_GALLERY
from ...spreadsheets import EXCEL, SHEET_SCHEMAS, SheetRow, csv_lines, excel_workbook
from ...store.rows import GalleryRow, find_gallery
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...store.tables import checkins
from ...times import local_time
from ..http.parameters import Gallery, Limit, text_from_cursor, to_cursor
from ..http.roles import Role
from ..http.routing import Router
from ..http.workers import Backend, Queue, server_stopping, wait_for_disconnect
from . import log
from .log import CheckinFilter, CheckinItem

router = Router(tags=["checkins"])

# A gallery's token, last check-in id and last removal id. While these stay the same, the log has nothing new.
_Position = tuple[str, int, int]

# The fields of a `_Cursor`, as LAST_ID.HISTORY.ROW_CHECKSUM.AFTER.BEFORE-LAST_REMOVAL_ID.
_CURSOR = re.compile(r"([0-9]{1,18})(?:\.(\w*)\.(\w*)(?:\.([0-9]{1,18})\.([0-9]{1,18}))?)?(?:-([0-9]{1,18}))?")
_MAX_WAIT_SECONDS = 60
_POLL_SECONDS = 0.2  # any worker or replica may add a row, so the database has to be polled

_ROWS_AT_A_TIME = 2_000  # a write waits for at most one read of this size
MAX_EXCEL_ROWS = 250_000  # a year of 3,000 members. Unlike CSV, the whole file is built before it is sent
# A spreadsheet has the person, the time, and then every other field of a check-in but its ids. The zone has its own
# column, because spreadsheets do not read a time with an offset as a date.
_DETAILS = [
    name for name in CheckinItem.model_fields if name not in ("id", "identity_id", "identity", "external_id", "at")
]
_WIDTHS = {"name": 32, "external_id": 14, "time": 20} | dict.fromkeys(_DETAILS, 16) | {"time_zone": 22}  # characters


class CheckinPage(BaseModel):
    items: list[CheckinItem]
    removed: list[int] = Field(
        description="The ids of the check-ins that staff removed since `cursor`, whatever the filter."
    )
    next_cursor: str | None = Field(description="Null on the last page.")
    follow_cursor: str = Field(
        description="Send it as `cursor`, with either `order`, to get later rows. No row is missed or repeated."
    )


class CheckinCount(BaseModel):
    count: int


@router.get(
    "/checkins",
    response_model=CheckinPage,
    responses={200: {"content": SHEET_SCHEMAS}},
    role=Role.CHECKINS,
    errors=[Code.INVALID_NAME, Code.STALE_CURSOR],
)
async def list_checkins(
    request: Request,
    selection: Annotated[CheckinFilter, Query()],
    gallery: Gallery = DEFAULT_GALLERY,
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
    if output == "xlsx":
        file = await backend.run_in(Queue.SLOW_READ, _excel_file, gallery, selection, cursor)
        return Response(file, media_type=EXCEL, headers=_attachment(gallery, "xlsx"))
    if output == "csv" or request.headers.get("accept", "").startswith("text/csv"):
        return await _csv(backend, gallery, selection, cursor)

    deadline = time.monotonic() + wait
    page, position = await backend.read(_json_page, gallery, selection, cursor, limit)
    while position and not (page.items or page.removed) and (seconds := deadline - time.monotonic()) > 0:
        with backend.moved_to(Queue.SLOW_READ):
            if not await request.app.state.waiting.for_change(request, gallery, position, seconds):
                break
        page, position = await backend.read(_json_page, gallery, selection, page.follow_cursor, limit)
    return page


@router.get("/checkins/count")
def count_checkins(
    store: Store,
    gallery: Gallery = DEFAULT_GALLERY,
    identity_id: log.PersonFilter = None,
    older_than_days: Annotated[int | None, Query(ge=1, le=MAX_KEEP_DAYS)] = None,
) -> CheckinCount:
    """Count the check-ins that would be erased with a gallery, with a person, or by shortening the log."""
    conditions = []
    if identity_id is not None:
        conditions.append(checkins.c.identity_id == identity_id)
    if older_than_days is not None:
        conditions.append(checkins.c.at < log.retention_cutoff(older_than_days))
    with store.database.read() as connection:
        gallery_id = store.reader.within(connection, gallery).gallery.id
        return CheckinCount(count=log.count_checkin_rows(connection, gallery_id, *conditions))


class _Cursor(NamedTuple):
    """A reader's position in the log.

    A restore or an import reuses ids, so a cursor names the history that it came from. A database that was put back
    by other means, such as copying its file, keeps that name. Then the cursor's own row is missing or different.
    """

    last_id: int  # of the newest row that the reader has received
    history: str
    row_checksum: str
    between: tuple[int, int] | None  # while paging newest first: the ids between which the remaining rows lie
    last_removal_id: int  # the audit id of the last removal that the reader has received

    @classmethod
    def parse(cls, store: Store, connection: Connection, gallery: GalleryRow, text: str | None) -> Self:
        """Read a cursor, or raise if it came from another history. Without one, start at the log's beginning."""
        found = _CURSOR.fullmatch(text_from_cursor(text) or "0")
        if not found:
            raise KernelfaceError(
                Code.INVALID_REQUEST, "The cursor did not come from this log. Send a page's cursor unchanged."
            )
        last_id, sent_history, row_checksum, after, before, removal_id = found.groups("")
        history = _checksum(gallery.id, gallery.checkin_history) if gallery.id else ""
        between = (int(after), int(before)) if before else None
        cursor = cls(int(last_id), history, row_checksum, between, int(removal_id or 0))
        if sent_history not in ("", history) or (cursor.last_id and not cursor._matches_its_row(store, connection)):
            raise KernelfaceError(
                Code.STALE_CURSOR,
                "The gallery was restored, imported or deleted after this cursor was given. Start again without the "
                "cursor, with `since` set to the time of the last check-in that you have.",
            )
        return cursor

    def __str__(self) -> str:
        position = ".".join(map(str, (self.last_id, self.history, self.row_checksum, *(self.between or ()))))
        return to_cursor(f"{position}-{self.last_removal_id}")

    def _matches_its_row(self, store: Store, connection: Connection) -> bool:
        if row := connection.execute(select(checkins).where(checkins.c.id == self.last_id)).first():
            return self.row_checksum in ("", _checksum(row.gallery_id, row.at))
        return self.last_id <= store.database.dialect.last_id(connection, checkins.name, "id")  # the row was erased


def _checksum(*parts: str) -> str:
    return f"{crc32(' '.join(parts).encode()):08x}"


def _read_rows(
    connection: Connection, snapshot: Snapshot, selection: CheckinFilter, cursor: _Cursor, limit: int
) -> tuple[Sequence[log.CheckinRow], str | None, str]:
    """Return the rows at the cursor, the next page's cursor, and the cursor from which to follow the log."""
    after, before = cursor.between or (cursor.last_id, None)
    conditions = [*selection.conditions(connection, snapshot, checkins), checkins.c.id > after]
    if before is not None:
        conditions.append(checkins.c.id < before)
    newest_first = selection.order == "newest" or before is not None
    found = log.page_of_checkins(
        connection, snapshot.gallery.id, *conditions, limit=limit + 1, newest_first=newest_first
    )
    rows, follow = found[:limit], cursor._replace(between=None)
    if rows and before is None:
        newest = rows[0] if newest_first else rows[-1]
        follow = follow._replace(last_id=newest.id, row_checksum=_checksum(newest.gallery_id, newest.at))
    if len(found) <= limit:
        return rows, None, str(follow)
    return rows, str(follow._replace(between=(after, rows[-1].id)) if newest_first else follow), str(follow)


def _json_page(
    store: Store, gallery: str, selection: CheckinFilter, start: str | None, limit: int
) -> tuple[CheckinPage, _Position | None]:
    """Return the page at the cursor `start`, and the log's position, or None if no new row can join the page."""
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        cursor = _Cursor.parse(store, connection, snapshot.gallery, start)
        position = _, _, newest_removal_id = _position(connection, snapshot.gallery)
        # A reader who has received no row needs no removals.
        removals = log.read_removals(connection, gallery, cursor.last_removal_id, limit) if cursor.last_id else []
        cursor = cursor._replace(last_removal_id=removals[-1].id if removals else newest_removal_id)
        rows, next_cursor, follow_cursor = _read_rows(connection, snapshot, selection, cursor, limit)
    page = CheckinPage(
        items=[CheckinItem.of(row, snapshot.roster.people[row.identity_id]) for row in rows],
        removed=[removal.subjects["checkin_id"] for removal in removals],
        next_cursor=next_cursor,
        follow_cursor=follow_cursor,
    )
    return page, None if cursor.between else position


def _positions(store: Store, names: Collection[str]) -> dict[str, _Position]:
    with store.database.read() as connection:
        rows = {name: find_gallery(connection, name) for name in names}
        return {name: _position(connection, row) if row else ("", 0, 0) for name, row in rows.items()}


def _position(connection: Connection, gallery: GalleryRow) -> _Position:
    return gallery.token, log.last_checkin_id(connection, gallery.id), log.last_removal_id(connection, gallery.name)


class LongPolls:
    """The requests that wait for a new check-in. One task polls the database for all of them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters: dict[asyncio.Future[None], tuple[str, _Position]] = {}
        self._polling: asyncio.Task[None] | None = None

    async def for_change(self, request: Request, gallery: str, seen: _Position, seconds: float) -> bool:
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
                now = await asyncio.to_thread(_positions, self._store, {gallery for gallery, _ in waiters.values()})
            except Exception:  # each request then reads for itself, and answers with the error
                now = {}
            for changed, (gallery, seen) in waiters.items():
                if now.get(gallery) != seen and not changed.done():
                    changed.set_result(None)


async def _csv(backend: Backend, gallery: str, selection: CheckinFilter, start: str | None) -> Response:
    # Read the first page before the response starts, so that a failure can still be a problem document.
    first_rows, second_page = await backend.read(_sheet_rows, gallery, selection, start)

    async def lines(cursor: str | None) -> AsyncIterator[str]:
        yield "\ufeff" + csv_lines([tuple(_WIDTHS), *first_rows])  # Excel reads UTF-8 only after this byte order mark
        while cursor:
            rows, cursor = await backend.read(_sheet_rows, gallery, selection, cursor)
            yield csv_lines(rows)

    return StreamingResponse(lines(second_page), media_type="text/csv", headers=_attachment(gallery, "csv"))


def _attachment(gallery: str, extension: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="checkins-{gallery}.{extension}"'}


def _sheet_rows(
    store: Store, gallery: str, selection: CheckinFilter, start: str | None
) -> tuple[list[SheetRow], str | None]:
    """Return one page of spreadsheet rows, in the gallery's local time, and the next page's cursor."""
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        cursor = _Cursor.parse(store, connection, snapshot.gallery, start)
        rows, next_cursor, _ = _read_rows(connection, snapshot, selection, cursor, _ROWS_AT_A_TIME)
    zone, sheet = snapshot.gallery.time_zone, list[SheetRow]()
    for row in rows:
        person, at = snapshot.roster.people[row.identity_id], local_time(row.at, zone).replace(tzinfo=None)
        sheet.append((person.name, person.external_id, at, *(getattr(row, name) for name in _DETAILS), zone))
    return sheet, next_cursor


def _excel_file(store: Store, gallery: str, selection: CheckinFilter, cursor: str | None) -> bytes:
    rows, cursor = _sheet_rows(store, gallery, selection, cursor)
    while cursor:
        more, cursor = _sheet_rows(store, gallery, selection, cursor)
        rows += more
        if len(rows) > MAX_EXCEL_ROWS:
            raise KernelfaceError(
                Code.TOO_LARGE,
                f"An Excel file holds at most {MAX_EXCEL_ROWS:,} check-ins. Choose fewer days, or download the CSV.",
            )
    return excel_workbook("Check-ins", _WIDTHS, rows)
