"""The check-in log: store, read and follow its rows, and write them as a spreadsheet.

Misses are stored like check-ins, so the functions that take a `table` work on either.
"""

import csv
import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from io import BytesIO, StringIO
from typing import Any, Literal, NamedTuple, Self, TypeAlias
from zlib import crc32

from sqlalchemy import ColumnElement, Connection, Row, Table, bindparam, false, func, select, text

from ...errors import Code, KernelfaceError
from ...gallery.names import search_words, searchable
from ...store.roster import Roster
from ...store.rows import GalleryRow, IdentityRow, PersonSummary, find_gallery
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...store.tables import audit, checkin_logs, checkins, identities, images, misses, timestamp
from ...times import local_time, parse_period
from ..http.parameters import text_from_cursor, to_cursor
from .schemas import CheckinCount, CheckinItem, CheckinPage

CheckinRow: TypeAlias = Row[*tuple[Any, ...]]  # its attributes are its table's columns
WeakMatchReason = Literal["often_by_hand", "only_just_named"]
# A gallery's token, last check-in id and last removal id. While these stay the same, the log has nothing new.
LogPosition = tuple[str, int, int]
_SheetRow = Sequence[str | datetime | None]

REMOVAL_ACTION = "delete_checkin"  # in the audit trail, which is the only record of a removal by staff
_MISS_DAYS = 7  # misses are kept for this long, or for as long as check-ins if that is shorter
# This query runs for most frames, and building a query takes longer than running it.
_KEEP_DAYS = select(checkin_logs.c.keep_days).where(checkin_logs.c.gallery_id == bindparam("gallery_id"))
# The highest id that any gallery's check-in has had, even if its row was erased.
_HIGHEST_ID = {
    "sqlite": text("SELECT seq FROM sqlite_sequence WHERE name = 'checkins'"),
    "postgresql": text("SELECT pg_sequence_last_value(pg_get_serial_sequence('checkins', 'id'))"),
}

_CURSOR = re.compile(r"([0-9]{1,18})(?:\.(\w*)\.(\w*)(?:\.([0-9]{1,18})\.([0-9]{1,18}))?)?(?:-([0-9]{1,18}))?")
_MAX_PEOPLE_SEARCHED = 10_000  # each person is a parameter of one query

# One weak match may be due to a scarf or a cap, but two of the last five are a pattern.
_RECENT_VISITS, _WEAK_VISITS = 5, 2
_WEAK_DISTANCE_RATIO = 0.9  # the distance over the threshold
_RECENT_ROWS = 20_000  # limits the search's cost; three weeks of a gym of 3,000

ROWS_AT_A_TIME = 2_000  # a write waits for at most one read of this size
MAX_EXCEL_ROWS = 250_000  # a year of 3,000 members. Unlike CSV, the whole file is built before it is sent
# A spreadsheet has the person, the time, and then every other field of a check-in but its ids. The zone has its own
# column, because spreadsheets do not read a time with an offset as a date.
_DETAILS = [
    name for name in CheckinItem.model_fields if name not in ("id", "identity_id", "identity", "external_id", "at")
]
_WIDTHS = {"name": 32, "external_id": 14, "time": 20} | dict.fromkeys(_DETAILS, 16) | {"time_zone": 22}  # characters
HEADINGS = tuple(_WIDTHS)
# Where the list separator is a semicolon, a spreadsheet starts a new cell at a semicolon, even within quotes.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])')
# Excel reads _x0041_ as "A". The same notation is needed for the two characters that XML forbids.
_NEEDS_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)|[\ufffe\uffff]")


def keep_days(connection: Connection, gallery_id: str) -> int | None:
    """Return how long the gallery keeps check-ins, or None if its log is off."""
    return connection.scalar(_KEEP_DAYS, {"gallery_id": gallery_id})


def retention_cutoff(days: int, table: Table = checkins, now: float | None = None) -> str:
    """Return the oldest time that the table shows, in a gallery that keeps check-ins for `days`."""
    kept = timedelta(days=min(days, _MISS_DAYS) if table is misses else days)
    return timestamp(datetime.fromtimestamp(time.time() if now is None else now, UTC) - kept)


def lock_person(connection: Connection, gallery_id: str, identity_id: str | None) -> bool:
    """Stop the person and the log from being deleted until the commit. Return False if it is too late for that."""
    query = select(identities.c.id).join(checkin_logs, checkin_logs.c.gallery_id == identities.c.gallery_id)
    query = query.where(identities.c.id == identity_id, identities.c.gallery_id == gallery_id)
    return connection.scalar(query.with_for_update(read=True, key_share=True, skip_locked=True)) is not None


def insert_checkins(
    connection: Connection, gallery_id: str, rows: Iterable[dict[str, Any]], table: Table = checkins
) -> None:
    """Insert rows that have the same columns, in any order of time. The log must be on."""
    newest = page_of_checkins(connection, gallery_id, ~table.c.backdated, table=table, limit=1, newest_first=True)
    latest, complete = newest[0].at if newest else "", []
    for row in rows:
        complete.append(row | {"gallery_id": gallery_id, "backdated": row["at"] < latest})
        latest = max(latest, row["at"])
    if complete:
        connection.execute(table.insert(), complete)


def reassign_checkins(connection: Connection, source_id: str, target_id: str) -> None:
    # Lock the source person first, because a check-in recorded after the move would be erased with them.
    connection.execute(select(identities.c.id).where(identities.c.id == source_id).with_for_update())
    for table in (checkins, misses):
        connection.execute(table.update().where(table.c.identity_id == source_id).values(identity_id=target_id))


def page_of_checkins(
    connection: Connection,
    gallery_id: str,
    *conditions: ColumnElement[bool],
    limit: int,
    table: Table = checkins,
    newest_first: bool = False,
) -> Sequence[CheckinRow]:
    """Return the gallery's rows that meet the conditions, in the order of recording."""
    query = select(table).where(table.c.gallery_id == gallery_id, *conditions)
    return connection.execute(query.order_by(table.c.id.desc() if newest_first else table.c.id).limit(limit)).all()


def last_checkin_id(connection: Connection, gallery_id: str) -> int:
    return connection.scalar(select(func.max(checkins.c.id)).where(checkins.c.gallery_id == gallery_id)) or 0


def count_checkin_rows(connection: Connection, gallery_id: str, *conditions: ColumnElement[bool]) -> int:
    return connection.scalar(select(func.count()).where(checkins.c.gallery_id == gallery_id, *conditions)) or 0


def count_checkins(store: Store, gallery: str, identity_id: str | None, older_than_days: int | None) -> CheckinCount:
    conditions = []
    if identity_id is not None:
        conditions.append(checkins.c.identity_id == identity_id)
    if older_than_days is not None:
        conditions.append(checkins.c.at < retention_cutoff(older_than_days))
    with store.database.read() as connection:
        gallery_id = store.reader.within(connection, gallery).gallery.id
        return CheckinCount(count=count_checkin_rows(connection, gallery_id, *conditions))


def read_removals(connection: Connection, gallery: str, after: int, limit: int | None = None) -> Sequence[Row[Any]]:
    """Return the audit events of removals. They are written under the log's lock, so their ids commit in order."""
    query = select(audit).where(audit.c.gallery == gallery, audit.c.action == REMOVAL_ACTION, audit.c.id > after)
    return connection.execute(query.order_by(audit.c.id).limit(limit)).all()


def last_removal_id(connection: Connection, gallery: str) -> int:
    query = select(func.max(audit.c.id)).where(audit.c.gallery == gallery, audit.c.action == REMOVAL_ACTION)
    return connection.scalar(query) or 0


def recorded_at(row: CheckinRow) -> str:
    """Return when the row was written, which is later than `at` for a backdated check-in."""
    return row.entered_at or row.at


def checkin_item(row: CheckinRow, person: PersonSummary | IdentityRow) -> CheckinItem:
    """Each field other than the person's comes from the column of the same name."""
    return CheckinItem(**row._asdict(), identity=person.name, external_id=person.external_id)


@dataclass(frozen=True)
class CheckinFilter:
    identity_id: str | None = None
    external_id: str | None = None
    search: str = ""
    since: str | None = None
    until: str | None = None
    door: str | None = None
    newest_first: bool = False

    def conditions(self, connection: Connection, snapshot: Snapshot, table: Table) -> list[ColumnElement[bool]]:
        """Return the filter as SQL. It also hides the rows that are due to be erased."""
        since, until = parse_period(self.since, self.until, snapshot.gallery.time_zone)
        cutoff = retention_cutoff(keep_days(connection, snapshot.gallery.id) or 0, table)
        conditions = [table.c.at >= max(since or "", cutoff)]
        if until is not None:
            conditions.append(table.c.at < until)
        if self.door is not None:
            conditions.append(table.c.door == self.door)
        if self.identity_id is not None:
            conditions.append(
                table.c.identity_id == self.identity_id if snapshot.roster.has(self.identity_id) else false()
            )
        if self.external_id is not None:
            conditions.append(table.c.identity_id == snapshot.roster.ids_by_external_id.get(self.external_id, ""))
        if words := search_words(self.search):
            conditions.append(table.c.identity_id.in_(_search_people(snapshot.roster, words)))
        return conditions


def _search_people(roster: Roster, words: list[str]) -> list[str]:
    texts = ((id_, searchable(f"{person.name} {person.external_id or ''}")) for id_, person in roster.people.items())
    found = [id_ for id_, text in texts if all(word in text for word in words)]
    if len(found) > _MAX_PEOPLE_SEARCHED:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"Over {_MAX_PEOPLE_SEARCHED:,} people match this search. Type more."
        )
    return found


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
    def parse(cls, connection: Connection, gallery: GalleryRow, text: str | None) -> Self:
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
        if sent_history not in ("", history) or (cursor.last_id and not cursor._matches_its_row(connection)):
            raise KernelfaceError(
                Code.STALE_CURSOR,
                "The gallery was restored, imported or deleted after this cursor was given. Start again without the "
                "cursor, with `since` set to the time of the last check-in that you have.",
            )
        return cursor

    def __str__(self) -> str:
        position = ".".join(map(str, (self.last_id, self.history, self.row_checksum, *(self.between or ()))))
        return to_cursor(f"{position}-{self.last_removal_id}")

    def _matches_its_row(self, connection: Connection) -> bool:
        if row := connection.execute(select(checkins).where(checkins.c.id == self.last_id)).first():
            return self.row_checksum in ("", _checksum(row.gallery_id, row.at))
        return self.last_id <= (connection.scalar(_HIGHEST_ID[connection.dialect.name]) or 0)  # the row was erased


def _checksum(*parts: str) -> str:
    return f"{crc32(' '.join(parts).encode()):08x}"


def _read_page(
    connection: Connection, snapshot: Snapshot, selection: CheckinFilter, cursor: _Cursor, limit: int
) -> tuple[Sequence[CheckinRow], str | None, str]:
    """Return the rows at the cursor, the next page's cursor, and the cursor from which to follow the log."""
    after, before = cursor.between or (cursor.last_id, None)
    conditions = [*selection.conditions(connection, snapshot, checkins), checkins.c.id > after]
    if before is not None:
        conditions.append(checkins.c.id < before)
    newest_first = selection.newest_first or before is not None
    found = page_of_checkins(connection, snapshot.gallery.id, *conditions, limit=limit + 1, newest_first=newest_first)
    rows, follow = found[:limit], cursor._replace(between=None)
    if rows and before is None:
        newest = rows[0] if newest_first else rows[-1]
        follow = follow._replace(last_id=newest.id, row_checksum=_checksum(newest.gallery_id, newest.at))
    if len(found) <= limit:
        return rows, None, str(follow)
    return rows, str(follow._replace(between=(after, rows[-1].id)) if newest_first else follow), str(follow)


def list_checkins(
    store: Store, gallery: str, selection: CheckinFilter, start: str | None, limit: int
) -> tuple[CheckinPage, LogPosition | None]:
    """Return the page at the cursor `start`, and the log's position, or None if no new row can join the page."""
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        cursor = _Cursor.parse(connection, snapshot.gallery, start)
        position = _, _, newest_removal_id = _position(connection, snapshot.gallery)
        # A reader who has received no row needs no removals.
        removals = read_removals(connection, gallery, cursor.last_removal_id, limit) if cursor.last_id else []
        cursor = cursor._replace(last_removal_id=removals[-1].id if removals else newest_removal_id)
        rows, next_cursor, follow_cursor = _read_page(connection, snapshot, selection, cursor, limit)
    page = CheckinPage(
        items=[checkin_item(row, snapshot.roster.people[row.identity_id]) for row in rows],
        removed=[removal.subjects["checkin_id"] for removal in removals],
        next_cursor=next_cursor,
        follow_cursor=follow_cursor,
    )
    return page, None if cursor.between else position


def log_positions(store: Store, names: Collection[str]) -> dict[str, LogPosition]:
    with store.database.read() as connection:
        rows = {name: find_gallery(connection, name) for name in names}
        return {name: _position(connection, row) if row else ("", 0, 0) for name, row in rows.items()}


def _position(connection: Connection, gallery: GalleryRow) -> LogPosition:
    return gallery.token, last_checkin_id(connection, gallery.id), last_removal_id(connection, gallery.name)


def weakly_matched_people(connection: Connection, snapshot: Snapshot) -> list[tuple[int, WeakMatchReason]]:
    """Return the labels of people who need a better picture, with the reason. "often_by_hand" comes first.

    Check-ins from before a person's newest picture do not count.
    """
    in_gallery = checkins.c.gallery_id == snapshot.gallery.id
    newest_ids = select(checkins.c.id).where(in_gallery).order_by(checkins.c.id.desc())
    is_recent = checkins.c.id > (connection.scalar(newest_ids.offset(_RECENT_ROWS).limit(1)) or 0)
    is_weak = (checkins.c.source == "hand") | (checkins.c.distance_ratio >= _WEAK_DISTANCE_RATIO)
    people = select(checkins.c.identity_id).where(in_gallery, is_recent, is_weak).group_by(checkins.c.identity_id)
    found: dict[int, WeakMatchReason] = {}
    for identity_id in connection.scalars(people.having(func.count() >= _WEAK_VISITS)).all():
        enrolled = connection.scalar(select(func.max(images.c.created_at)).where(images.c.identity_id == identity_id))
        own = select(checkins).where(checkins.c.identity_id == identity_id).order_by(checkins.c.id.desc())
        rows = [row for row in connection.execute(own.limit(_RECENT_VISITS)) if recorded_at(row) >= (enrolled or "")]
        by_hand = sum(row.source == "hand" for row in rows)
        weak = sum((row.distance_ratio or 0) >= _WEAK_DISTANCE_RATIO for row in rows)
        if by_hand + weak >= _WEAK_VISITS and snapshot.roster.has(identity_id):
            found[snapshot.roster.label_of(identity_id)] = "often_by_hand" if by_hand >= weak else "only_just_named"
    return sorted(found.items(), key=lambda item: (item[1], item[0]))


def sheet_rows(
    store: Store, gallery: str, selection: CheckinFilter, start: str | None
) -> tuple[list[_SheetRow], str | None]:
    """Return one page of spreadsheet rows, in the gallery's local time, and the next page's cursor."""
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        cursor = _Cursor.parse(connection, snapshot.gallery, start)
        rows, next_cursor, _ = _read_page(connection, snapshot, selection, cursor, ROWS_AT_A_TIME)
    zone, sheet = snapshot.gallery.time_zone, list[_SheetRow]()
    for row in rows:
        person, at = snapshot.roster.people[row.identity_id], local_time(row.at, zone).replace(tzinfo=None)
        sheet.append((person.name, person.external_id, at, *(getattr(row, name) for name in _DETAILS), zone))
    return sheet, next_cursor


def csv_lines(rows: Iterable[_SheetRow]) -> str:
    """Write rows as CSV, with an apostrophe before anything that a spreadsheet would run as a formula."""
    file = StringIO()
    csv.writer(file).writerows(
        [_FORMULA_START.sub(r"\1'", value) if isinstance(value, str) else value for value in row] for row in rows
    )
    return file.getvalue()


def excel_file(store: Store, gallery: str, selection: CheckinFilter, cursor: str | None) -> bytes:
    rows, cursor = sheet_rows(store, gallery, selection, cursor)
    while cursor:
        more, cursor = sheet_rows(store, gallery, selection, cursor)
        rows += more
        if len(rows) > MAX_EXCEL_ROWS:
            raise KernelfaceError(
                Code.TOO_LARGE,
                f"An Excel file holds at most {MAX_EXCEL_ROWS:,} check-ins. Choose fewer days, or download the CSV.",
            )
    return excel_workbook("Check-ins", _WIDTHS, rows)


def excel_workbook(title: str, widths: Mapping[str, int], rows: Sequence[_SheetRow]) -> bytes:
    """Write one sheet, whose headings are the keys of `widths`. Text is never read as a formula."""
    from openpyxl import Workbook
    from openpyxl.cell import Cell, WriteOnlyCell
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    sheet = book.create_sheet(title)
    sheet.freeze_panes = "A2"
    for number, width in enumerate(widths.values(), 1):
        sheet.column_dimensions[get_column_letter(number)].width = width

    def as_text(value: str) -> str | Cell:
        """openpyxl takes "=1+1" for a formula, and "#N/A" for an error. Other text needs no `Cell`, which is slow."""
        value = _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
        if not value.startswith(("=", "#")):
            return value
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"
        return cell

    for row in (tuple(widths), *rows):
        sheet.append([as_text(value) if isinstance(value, str) else value for value in row])
    file = BytesIO()
    book.save(file)
    return file.getvalue()
