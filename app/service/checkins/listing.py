"""Read and follow the check-in log."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Self

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...storage import audit, checkins, galleries
from ...storage.checkins import CheckinRow, Source
from ...storage.galleries import GalleryRow
from ...storage.identities import Heading
from ..names import search_words, searchable
from ..state.roster import Roster
from ..state.store import Store
from ..times import parse_period
from .cursors import Cursor
from .keeping import cutoff

_MOST_SEARCHED = 10_000  # each is a parameter of one query


class Checkin(NamedTuple):
    id: int
    identity_id: str
    external_id: str | None
    identity: str
    at: str
    source: Source
    photo_check: str | None

    @classmethod
    def of(cls, row: CheckinRow, person: Heading) -> Self:
        return cls(row.id, row.identity_id, person.external_id, person.name, row.at, row.source, row.photo_check)


@dataclass(frozen=True)
class Selection:
    identity_id: str | None = None
    external_id: str | None = None
    search: str = ""
    since: str | None = None
    until: str | None = None
    newest_first: bool = False


class Head(NamedTuple):
    """How far a gallery has got. While this stays the same, so does every page's end."""

    token: str = ""
    last_id: int = 0
    last_removal_id: int = 0

    @classmethod
    def of(cls, connection: Connection, gallery: GalleryRow) -> Self:
        last_removal_id = audit.last_removal_id(connection, gallery.name)
        return cls(gallery.token, checkins.last_id(connection, gallery.id), last_removal_id)


class LogPage(NamedTuple):
    items: list[Checkin]
    removed: list[int]
    next_cursor: Cursor | None
    follow_cursor: Cursor
    head: Head
    time_zone: str


def list_checkins(store: Store, gallery: str, selection: Selection, cursor: Cursor, limit: int) -> LogPage:
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        row, roster = snapshot.gallery, snapshot.roster
        cursor = cursor.checked(connection, row)
        since, until = parse_period(selection.since, selection.until, row.time_zone)
        after, before = cursor.between or (cursor.last_id, None)
        newest_first = selection.newest_first or before is not None
        rows = []
        if days := checkins.keep_days(connection, row.id):
            rows = checkins.page(
                connection,
                row.id,
                identity_ids=_selected_people(roster, selection),
                since=max(since or "", cutoff(days)),
                until=until,
                after=after,
                before=before,
                newest_first=newest_first,
                limit=limit + 1,
            )
        head = Head.of(connection, row)
        # A reader who has been given no row has none to take back.
        removals = audit.removals(connection, gallery, cursor.last_removal_id, limit) if cursor.last_id else []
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


def heads(store: Store, names: Collection[str]) -> dict[str, Head]:
    with store.database.read() as connection:
        rows = {name: galleries.find(connection, name) for name in names}
        return {name: Head.of(connection, row) if row else Head() for name, row in rows.items()}


def _selected_people(roster: Roster, selection: Selection) -> list[str] | None:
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
