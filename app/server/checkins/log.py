"""Read, follow and prune the check-in log, and write it as a spreadsheet."""

import csv
import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from io import BytesIO, StringIO
from typing import Literal, NamedTuple, Self
from zlib import crc32
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, Table

from ...errors import Code, KernelfaceError
from ...gallery.names import search_words, searchable
from ...store.clock import read_clock
from ...store.roster import Roster
from ...store.rows import GalleryRow, find_gallery, latest_removal_id, read_removals
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...store.tables import checkins, misses, timestamp
from ...times import parse_period
from ..http.parameters import text_from_cursor, to_cursor
from . import queries
from .queries import CheckinRow
from .schemas import CheckinCount, CheckinItem, CheckinPage

WeakMatchReason = Literal["often_by_hand", "only_just_named"]
# A gallery's token, last check-in id and last removal id. While these stay the same, the log has nothing new.
LogPosition = tuple[str, int, int]
_SheetRow = Sequence[str | datetime | None]

MISS_DAYS = 7  # misses are kept for this long, or for as long as check-ins if that is shorter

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


def set_retention(connection: Connection, gallery_id: str, days: int | None) -> None:
    """Set how long check-ins are kept, and erase older ones. None turns the log off, and erases it."""
    queries.set_keep_days(connection, gallery_id, days)
    if days:
        _erase_old_rows(connection, gallery_id, days)


def prune_checkins(store: Store, gallery: str | None = None) -> None:
    """Erase the old check-ins and misses of one gallery, or of all. A gallery that has none is not locked."""
    with store.database.read() as connection:
        due = [
            log
            for log in queries.all_logs(connection)
            if gallery in (None, log.gallery)
            and any(
                queries.any_checkins_before(connection, log.gallery_id, cutoff, table)
                for table, cutoff in _erasure_cutoffs(connection, log.keep_days)
            )
        ]
    for log in due:
        with store.database.write(log.gallery) as connection:
            if days := queries.keep_days(connection, log.gallery_id):
                _erase_old_rows(connection, log.gallery_id, days)


def _erase_old_rows(connection: Connection, gallery_id: str, days: int) -> None:
    for table, cutoff in _erasure_cutoffs(connection, days):
        queries.delete_checkins_before(connection, gallery_id, cutoff, table)


def _erasure_cutoffs(connection: Connection, days: int) -> list[tuple[Table, str]]:
    """Return the oldest time that each table keeps. After a clock jump it is earlier than the log shows."""
    now = read_clock(connection).trusted_at
    return [(checkins, retention_cutoff(days, now)), (misses, retention_cutoff(min(days, MISS_DAYS), now))]


def retention_cutoff(days: int, now: float | None = None) -> str:
    """Return the oldest time that the log shows."""
    return timestamp(datetime.fromtimestamp(time.time() if now is None else now, UTC) - timedelta(days=days))


def count_checkins(store: Store, gallery: str, identity_id: str | None, older_than_days: int | None) -> CheckinCount:
    until = None if older_than_days is None else retention_cutoff(older_than_days)
    with store.database.read() as connection:
        gallery_id = store.reader.within(connection, gallery).gallery.id
        return CheckinCount(count=queries.count_checkin_rows(connection, gallery_id, identity_id, until))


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
    def parse(cls, text: str | None) -> Self:
        found = _CURSOR.fullmatch(text_from_cursor(text) or "0")
        if not found:
            raise KernelfaceError(
                Code.INVALID_REQUEST, "The cursor did not come from this log. Send a page's cursor unchanged."
            )
        last_id, history, row_checksum, after, before, removal_id = found.groups("")
        between = (int(after), int(before)) if before else None
        return cls(int(last_id), history, row_checksum, between, int(removal_id or 0))

    def __str__(self) -> str:
        position = ".".join(map(str, (self.last_id, self.history, self.row_checksum, *(self.between or ()))))
        return to_cursor(f"{position}-{self.last_removal_id}")

    def after(self, row: CheckinRow) -> Self:
        return self._replace(last_id=row.id, row_checksum=_checksum(row.gallery_id, row.at))

    def checked(self, connection: Connection, gallery: GalleryRow) -> Self:
        """Return this cursor with the gallery's history, or raise if it came from another history."""
        history = _checksum(gallery.id, gallery.checkin_history) if gallery.id else ""
        if self.history not in ("", history) or not self._matches_its_row(connection):
            raise KernelfaceError(
                Code.STALE_CURSOR,
                "The gallery was restored, imported or deleted after this cursor was given. Start again without the "
                "cursor, with `since` set to the time of the last check-in that you have.",
            )
        return self._replace(history=history)

    def _matches_its_row(self, connection: Connection) -> bool:
        if not self.last_id:
            return True
        if row := queries.find_checkin(connection, self.last_id):
            return self.row_checksum in ("", _checksum(row.gallery_id, row.at))
        return self.last_id <= queries.last_id_given(connection)  # the row existed, and was erased


def _checksum(*parts: str) -> str:
    return f"{crc32(' '.join(parts).encode()):08x}"


@dataclass(frozen=True)
class CheckinFilter:
    identity_id: str | None = None
    external_id: str | None = None
    search: str = ""
    since: str | None = None
    until: str | None = None
    door: str | None = None
    newest_first: bool = False


def list_checkins(
    store: Store, gallery: str, selection: CheckinFilter, start: str | None, limit: int
) -> tuple[CheckinPage, LogPosition | None]:
    """Return the page at the cursor `start`, and the log's position, or None if no new row can join the page."""
    cursor = _Cursor.parse(start)
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        cursor = cursor.checked(connection, snapshot.gallery)
        since, until = parse_period(selection.since, selection.until, snapshot.gallery.time_zone)
        after, before = cursor.between or (cursor.last_id, None)
        newest_first = selection.newest_first or before is not None
        rows = []
        if days := queries.keep_days(connection, snapshot.gallery.id):
            rows = queries.page_of_checkins(
                connection,
                snapshot.gallery.id,
                identity_ids=_selected_people(snapshot.roster, selection),
                door=selection.door,
                since=max(since or "", retention_cutoff(days)),
                until=until,
                after=after,
                before=before,
                newest_first=newest_first,
                limit=limit + 1,
            )
        position = _, _, last_removal_id = _position(connection, snapshot.gallery)
        # A reader who has received no row needs no removals.
        removals = read_removals(connection, gallery, cursor.last_removal_id, limit) if cursor.last_id else []
    follow = cursor._replace(between=None, last_removal_id=removals[-1].id if removals else last_removal_id)
    shown = rows[:limit]
    if shown and before is None:
        follow = follow.after(shown[0] if newest_first else shown[-1])
    next_cursor = None
    if len(rows) > limit:
        next_cursor = str(follow._replace(between=(after, shown[-1].id)) if newest_first else follow)
    page = CheckinPage(
        items=[CheckinItem.of(row, snapshot.roster.people[row.identity_id]) for row in shown],
        removed=[removal.checkin_id for removal in removals],
        next_cursor=next_cursor,
        follow_cursor=str(follow),
    )
    return page, position if before is None else None


def log_positions(store: Store, names: Collection[str]) -> dict[str, LogPosition]:
    with store.database.read() as connection:
        rows = {name: find_gallery(connection, name) for name in names}
        return {name: _position(connection, row) if row else ("", 0, 0) for name, row in rows.items()}


def _position(connection: Connection, gallery: GalleryRow) -> LogPosition:
    return gallery.token, queries.last_checkin_id(connection, gallery.id), latest_removal_id(connection, gallery.name)


def _selected_people(roster: Roster, selection: CheckinFilter) -> list[str] | None:
    """Return the ids of the people whom the filter selects, or None if it does not select by person."""
    chosen: list[set[str]] = []
    if selection.identity_id is not None:
        chosen.append({selection.identity_id} if roster.has(selection.identity_id) else set())
    if selection.external_id is not None:
        identity_id = roster.ids_by_external_id.get(selection.external_id)
        chosen.append({identity_id} if identity_id else set())
    if words := search_words(selection.search):
        chosen.append(_search_people(roster, words))
    return list(set.intersection(*chosen)) if chosen else None


def _search_people(roster: Roster, words: list[str]) -> set[str]:
    texts = ((id_, searchable(f"{person.name} {person.external_id or ''}")) for id_, person in roster.people.items())
    found = {id_ for id_, text in texts if all(word in text for word in words)}
    if len(found) > _MAX_PEOPLE_SEARCHED:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"Over {_MAX_PEOPLE_SEARCHED:,} people match this search. Type more."
        )
    return found


def weakly_matched_people(connection: Connection, snapshot: Snapshot) -> list[tuple[int, WeakMatchReason]]:
    """Return the labels of people who need a better picture, with the reason. "often_by_hand" comes first.

    Check-ins from before a person's newest picture do not count.
    """
    found: dict[int, WeakMatchReason] = {}
    for identity_id in queries.people_with_weak_matches(
        connection, snapshot.gallery.id, among_last=_RECENT_ROWS, ratio=_WEAK_DISTANCE_RATIO, times=_WEAK_VISITS
    ):
        rows = queries.since_last_picture(connection, identity_id, _RECENT_VISITS)
        by_hand = sum(row.source == "hand" for row in rows)
        weak = sum((row.distance_ratio or 0) >= _WEAK_DISTANCE_RATIO for row in rows)
        if by_hand + weak >= _WEAK_VISITS and snapshot.roster.has(identity_id):
            found[snapshot.roster.label_of(identity_id)] = "often_by_hand" if by_hand >= weak else "only_just_named"
    return sorted(found.items(), key=lambda item: (item[1], item[0]))


def sheet_rows(
    store: Store, gallery: str, selection: CheckinFilter, cursor: str | None
) -> tuple[list[_SheetRow], str | None]:
    """Return one page of spreadsheet rows, in the gallery's local time, and the next page's cursor."""
    page, _ = list_checkins(store, gallery, selection, cursor, ROWS_AT_A_TIME)
    zone = ZoneInfo(store.reader.current(gallery).gallery.time_zone)
    rows: list[_SheetRow] = []
    for item in page.items:
        local_time = item.at.astimezone(zone).replace(tzinfo=None)
        rows.append(
            (item.identity, item.external_id, local_time, *(getattr(item, name) for name in _DETAILS), zone.key)
        )
    return rows, page.next_cursor


def csv_lines(rows: Iterable[_SheetRow]) -> str:
    """Write rows as CSV, with an apostrophe before anything that a spreadsheet would run as a formula."""
    text = StringIO()
    csv.writer(text).writerows([_FORMULA_START.sub(r"\1'", str(value or "")) for value in row] for row in rows)
    return text.getvalue()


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

    def as_text(value: str) -> Cell:
        cell = WriteOnlyCell(sheet, _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value))
        cell.data_type = "s"  # or openpyxl would write "=1+1" as a formula, and "#N/A" as an error
        return cell

    for row in (tuple(widths), *rows):
        sheet.append([as_text(value) if isinstance(value, str) else value for value in row])
    file = BytesIO()
    book.save(file)
    return file.getvalue()
