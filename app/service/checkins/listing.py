"""Read the check-in log."""

from dataclasses import dataclass
from typing import NamedTuple

from ...storage import checkins
from ..state.roster import Roster
from ..state.store import Store
from .keeping import cutoff


class Checkin(NamedTuple):
    id: int
    identity_id: str
    external_id: str | None
    identity: str
    at: str


@dataclass(frozen=True)
class Selection:
    identity_id: str | None = None
    external_id: str | None = None
    since: str | None = None
    until: str | None = None
    newest_first: bool = False


def list_checkins(
    store: Store, gallery: str, selection: Selection, after: int | None, limit: int
) -> tuple[list[Checkin], bool]:
    """A page, and whether more follow."""
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        roster, days = snapshot.roster, checkins.keep_days(connection, snapshot.gallery.id)
        people = _selected_people(roster, selection)
        if days is None or not people:
            return [], False
        rows = checkins.page(
            connection,
            snapshot.gallery.id,
            identity_ids=None if people[0] is None else people[:1],
            since=max(selection.since or "", cutoff(days)),
            until=selection.until,
            after=0 if selection.newest_first else after or 0,
            before=after if selection.newest_first else None,
            newest_first=selection.newest_first,
            limit=limit + 1,
        )
    labelled = ((row, roster.label_of(row.identity_id)) for row in rows[:limit])
    return [
        Checkin(row.id, row.identity_id, roster.external_ids[label], roster.names[label], row.at)
        for row, label in labelled
    ], len(rows) > limit


def _selected_people(roster: Roster, selection: Selection) -> list[str | None]:
    """The one person's id, or None for everyone, or nothing if nobody fits."""
    if selection.identity_id is None and selection.external_id is None:
        return [None]
    return [
        identity_id
        for identity_id, external_id in zip(roster.identity_ids, roster.external_ids, strict=True)
        if selection.identity_id in (None, identity_id) and selection.external_id in (None, external_id)
    ]
