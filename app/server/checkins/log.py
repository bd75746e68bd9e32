"""Read, follow and prune the check-in log, and write it as a spreadsheet."""

import csv
import re
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from io import BytesIO, StringIO
from typing import Literal, NamedTuple, Self
from zlib import crc32

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...gallery.names import search_words, searchable
from ...store.clock import read_clock
from ...store.galleries import GalleryRow, find_gallery, latest_removal_id, read_removals
from ...store.people import PersonSummary
from ...store.roster import Roster
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...store.tables import timestamp
from ...times import local_time, parse_period
from .queries import (
    CheckinRow,
    Source,
    all_logs,
    any_checkins_before,
    count_checkin_rows,
    delete_checkins_before,
    gallery_and_time,
    keep_days,
    last_checkin_id,
    last_id_given,
    page_of_checkins,
    people_with_weak_matches,
    set_keep_days,
    since_last_picture,
)

_FORM = re.compile(r"([0-9]{1,18})(?:\.(\w*)\.(\w*)(?:\.([0-9]{1,18})\.([0-9]{1,18}))?)?(?:-([0-9]{1,18}))?")

_MOST_SEARCHED = 10_000  # each is a parameter of one query

Strain = Literal["often_by_hand", "only_just_named"]

# One hard visit can be a scarf or a cap. Two of the last five are a pattern.
_VISITS, _HARD_VISITS = 5, 2
_ONLY_JUST = 0.9  # of the threshold
_RECENT_ROWS = 20_000  # three weeks of a gym of 3,000, and a bound on the cost

ROWS_AT_A_TIME = 2_000  # no write waits for more than one such read
MAX_EXCEL_ROWS = 250_000  # a year of 3,000 members. Unlike CSV, the file is made whole before it is sent
_WIDTHS = {"name": 32, "external_id": 14, "time": 20, "source": 9, "photo_check": 13, "time_zone": 22}
HEADINGS = tuple(_WIDTHS)

# Where the list separator is a semicolon, a spreadsheet starts a new cell at one, even within quotes.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])')
# Excel reads _x0041_ as "A", and the same notation carries the two characters that XML cannot.
_NEEDS_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)|[\ufffe\uffff]")

Row = Sequence[str | datetime | None]


def set_retention(connection: Connection, gallery_id: str, days: int | None) -> None:
    """None turns the log off, and erases it."""
    set_keep_days(connection, gallery_id, days)
    if days:
        delete_checkins_before(connection, gallery_id, _erasure_cutoff(connection, days))


def prune_checkins(store: Store, gallery: str | None = None) -> None:
    """Erase the old check-ins of one gallery, or of all. Takes no lock where there are none."""
    with store.database.read() as connection:
        due = [
            log
            for log in all_logs(connection)
            if gallery in (None, log.gallery)
            and any_checkins_before(connection, log.gallery_id, _erasure_cutoff(connection, log.keep_days))
        ]
    for log in due:
        with store.database.write(log.gallery) as connection:
            if days := keep_days(connection, log.gallery_id):
                delete_checkins_before(connection, log.gallery_id, _erasure_cutoff(connection, days))


def count_checkins(store: Store, gallery: str, identity_id: str | None, older_than_days: int | None) -> int:
    until = None if older_than_days is None else retention_cutoff(older_than_days)
    with store.database.read() as connection:
        return count_checkin_rows(connection, store.reader.within(connection, gallery).gallery.id, identity_id, until)


def retention_cutoff(days: int, now: float | None = None) -> str:
    """Return the oldest time that the log shows."""
    return timestamp(datetime.fromtimestamp(time.time() if now is None else now, UTC) - timedelta(days=days))


def _erasure_cutoff(connection: Connection, days: int) -> str:
    """Return the oldest time that is kept. After a clock jump it is earlier than `cutoff`."""
    return retention_cutoff(days, read_clock(connection).trusted_at)


# A reader's place in the log, which holds only in the history that it came from.
#
# A restore or an import gives ids again, so a cursor names its history. A database that was put back by other means,
# such as a copy of its file, keeps that name. It shows by the cursor's own row, which is yet to come or is another.


class Cursor(NamedTuple):
    last_id: int = 0  # of the newest row that the reader has been given
    history: str = ""
    row_stamp: str = ""
    # While paging newest first: the rows that are still to come lie between these ids.
    between: tuple[int, int] | None = None
    last_removal_id: int = 0  # the audit id of the last removal that the reader has been given

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _FORM.fullmatch(text or "0")
        if not found:
            raise KernelfaceError(
                Code.INVALID_REQUEST, "The cursor is not one of this log's. Send a page's cursor unchanged."
            )
        last_id, history, row_stamp, after, before, removal_id = found.groups("")
        between = (int(after), int(before)) if before else None
        return cls(int(last_id), history, row_stamp, between, int(removal_id or 0))

    def __str__(self) -> str:
        place = ".".join(map(str, (self.last_id, self.history, self.row_stamp, *(self.between or ()))))
        return f"{place}-{self.last_removal_id}"

    def past(self, gallery: GalleryRow, row: CheckinRow) -> Self:
        return self._replace(last_id=row.id, row_stamp=_stamp(gallery.id, row.at))

    def checked(self, connection: Connection, gallery: GalleryRow) -> Self:
        """This cursor, with the gallery's history."""
        history = _stamp(gallery.id, gallery.checkin_history) if gallery.id else ""
        if self.history not in ("", history) or not self._fits_its_row(connection):
            raise KernelfaceError(
                Code.STALE_CURSOR,
                "The cursor is from another history of the log: since then the gallery was restored, imported or "
                "deleted. Start again without it, with `since` set to the time of the last check-in that you have.",
            )
        return self._replace(history=history)

    def _fits_its_row(self, connection: Connection) -> bool:
        if not self.last_id:
            return True
        if origin := gallery_and_time(connection, self.last_id):
            return self.row_stamp in ("", _stamp(*origin))
        return self.last_id <= last_id_given(connection)  # then it was erased


def _stamp(*parts: str) -> str:
    return f"{crc32(' '.join(parts).encode()):08x}"


class Checkin(NamedTuple):
    id: int
    identity_id: str
    external_id: str | None
    identity: str
    at: str
    source: Source
    photo_check: str | None

    @classmethod
    def of(cls, row: CheckinRow, person: PersonSummary) -> Self:
        return cls(row.id, row.identity_id, person.external_id, person.name, row.at, row.source, row.photo_check)


@dataclass(frozen=True)
class CheckinFilter:
    identity_id: str | None = None
    external_id: str | None = None
    search: str = ""
    since: str | None = None
    until: str | None = None
    newest_first: bool = False


class LogPosition(NamedTuple):
    """How far a gallery has got. While this stays the same, so does every page's end."""

    token: str = ""
    last_id: int = 0
    last_removal_id: int = 0

    @classmethod
    def of(cls, connection: Connection, gallery: GalleryRow) -> Self:
        last_removal_id = latest_removal_id(connection, gallery.name)
        return cls(gallery.token, last_checkin_id(connection, gallery.id), last_removal_id)


class LogPage(NamedTuple):
    items: list[Checkin]
    removed: list[int]
    next_cursor: Cursor | None
    follow_cursor: Cursor
    head: LogPosition
    time_zone: str


def list_checkins(store: Store, gallery: str, selection: CheckinFilter, cursor: Cursor, limit: int) -> LogPage:
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        row, roster = snapshot.gallery, snapshot.roster
        cursor = cursor.checked(connection, row)
        since, until = parse_period(selection.since, selection.until, row.time_zone)
        after, before = cursor.between or (cursor.last_id, None)
        newest_first = selection.newest_first or before is not None
        rows = []
        if days := keep_days(connection, row.id):
            rows = page_of_checkins(
                connection,
                row.id,
                identity_ids=_selected_people(roster, selection),
                since=max(since or "", retention_cutoff(days)),
                until=until,
                after=after,
                before=before,
                newest_first=newest_first,
                limit=limit + 1,
            )
        head = LogPosition.of(connection, row)
        # A reader who has been given no row has none to take back.
        removals = read_removals(connection, gallery, cursor.last_removal_id, limit) if cursor.last_id else []
    cursor = cursor._replace(last_removal_id=removals[-1].id if removals else head.last_removal_id)
    shown = rows[:limit]
    follow = cursor.past(row, max(shown)) if shown and before is None else cursor._replace(between=None)
    following = None
    if len(rows) > limit:
        following = follow._replace(between=(after, shown[-1].id)) if newest_first else follow
    labels = roster.identity_ids.find_all(item.identity_id for item in shown)
    people = {roster.identity_ids[label]: roster.headings[label] for label in labels}
    items = [Checkin.of(item, people[item.identity_id]) for item in shown]
    return LogPage(items, [removal.checkin_id for removal in removals], following, follow, head, row.time_zone)


def log_positions(store: Store, names: Collection[str]) -> dict[str, LogPosition]:
    with store.database.read() as connection:
        rows = {name: find_gallery(connection, name) for name in names}
        return {name: LogPosition.of(connection, row) if row else LogPosition() for name, row in rows.items()}


def _selected_people(roster: Roster, selection: CheckinFilter) -> list[str] | None:
    """None stands for everyone."""
    chosen: list[set[int]] = []
    if selection.identity_id is not None:
        chosen.append({roster.label_of(selection.identity_id)} if roster.has(selection.identity_id) else set())
    if selection.external_id is not None:
        label = roster.labels_by_external_id.get(selection.external_id)
        chosen.append(set() if label is None else {label})
    if words := search_words(selection.search):
        chosen.append(_matching(roster, words))
    return [roster.identity_ids[label] for label in set.intersection(*chosen)] if chosen else None


def _matching(roster: Roster, words: list[str]) -> set[int]:
    texts = (searchable(f"{person.name} {person.external_id or ''}") for person in roster.headings)
    labels = {label for label, text in enumerate(texts) if all(word in text for word in words)}
    if len(labels) > _MOST_SEARCHED:
        raise KernelfaceError(Code.INVALID_REQUEST, f"Over {_MOST_SEARCHED:,} people fit this search. Type more.")
    return labels


def hard_to_name(connection: Connection, snapshot: Snapshot) -> list[tuple[int, Strain]]:
    """By label, those who come by hand first. Visits from before a person's newest picture do not count."""
    found: dict[int, Strain] = {}
    for identity_id in people_with_weak_matches(
        connection, snapshot.gallery.id, among_last=_RECENT_ROWS, ratio=_ONLY_JUST, times=_HARD_VISITS
    ):
        visits = since_last_picture(connection, identity_id, _VISITS)
        by_hand = sum(visit.source == "hand" for visit in visits)
        only_just = sum((visit.distance_ratio or 0) >= _ONLY_JUST for visit in visits)
        if by_hand + only_just >= _HARD_VISITS and snapshot.roster.has(identity_id):
            found[snapshot.roster.label_of(identity_id)] = (
                "often_by_hand" if by_hand >= only_just else "only_just_named"
            )
    return sorted(found.items(), key=lambda item: (item[1], item[0]))


def rows_of(page: LogPage) -> list[Row]:
    """The zone has its own column, because no spreadsheet takes a time with an offset for a date."""
    rows: list[Row] = []
    for item in page.items:
        time = local_time(item.at, page.time_zone).replace(tzinfo=None)
        rows.append((item.identity, item.external_id, time, item.source, item.photo_check, page.time_zone))
    return rows


def csv_lines(rows: Iterable[Row]) -> str:
    """An apostrophe goes before whatever a spreadsheet would take for a formula."""
    text = StringIO()
    csv.writer(text).writerows([_FORMULA_START.sub(r"\1'", str(value or "")) for value in row] for row in rows)
    return text.getvalue()


def excel_file(store: Store, gallery: str, selection: CheckinFilter, cursor: Cursor | None) -> bytes:
    rows: list[Row] = []
    while cursor:
        page = list_checkins(store, gallery, selection, cursor, ROWS_AT_A_TIME)
        rows += rows_of(page)
        cursor = page.next_cursor
        if len(rows) > MAX_EXCEL_ROWS:
            raise KernelfaceError(
                Code.TOO_LARGE,
                f"An Excel file takes at most {MAX_EXCEL_ROWS:,} check-ins. Choose fewer days, or take the CSV.",
            )
    return _workbook(rows)


def _workbook(rows: Sequence[Row]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import Cell, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Check-ins")
    sheet.freeze_panes = "A2"
    for letter, width in zip("ABCDEF", _WIDTHS.values(), strict=True):
        sheet.column_dimensions[letter].width = width

    def as_text(value: str) -> Cell:
        cell = WriteOnlyCell(sheet, _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value))
        cell.data_type = "s"  # openpyxl would take "=1+1" for a formula, and "#N/A" for an error
        return cell

    for row in (HEADINGS, *rows):
        sheet.append([as_text(value) if isinstance(value, str) else value for value in row])
    file = BytesIO()
    book.save(file)
    return file.getvalue()
