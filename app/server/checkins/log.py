"""The check-in log: store and select its rows, and find the people whom it shows to be weakly matched.

Misses are stored like check-ins, so the functions that take a `table` work on either.
"""

import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self, TypeAlias

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, Row, Table, bindparam, false, func, select

from ...errors import Code, KernelfaceError
from ...gallery.export import DOOR_PATTERN, MAX_DOOR_LENGTH
from ...gallery.names import MAX_NAME_LENGTH, clean_external_id, search_words
from ...store.roster import Roster, containing_words
from ...store.rows import IdentityRow, PersonSummary
from ...store.snapshot import Snapshot
from ...store.tables import audit, checkin_logs, checkins, identities, images, misses, timestamp
from ...times import parse_period
from ..http.parameters import Since, Until

CheckinRow: TypeAlias = Row[*tuple[Any, ...]]  # its attributes are its table's columns
WeakMatchReason = Literal["often_by_hand", "only_just_named"]
Source = Literal["face", "hand"]
PersonFilter = Annotated[str | None, Query(pattern=r"^[\w-]{1,64}$", description="Only the rows of this person.")]
DoorFilter = Annotated[
    str | None, Query(max_length=MAX_DOOR_LENGTH, pattern=DOOR_PATTERN, description="Only the rows of this door.")
]

REMOVAL_ACTION = "delete_checkin"  # in the audit trail, which is the only record of a removal by staff
_MISS_DAYS = 7  # misses are kept for this long, or for as long as check-ins if that is shorter
# This query runs for most frames, and building a query takes longer than running it.
_KEEP_DAYS = select(checkin_logs.c.keep_days).where(checkin_logs.c.gallery_id == bindparam("gallery_id"))
_MAX_PEOPLE_SEARCHED = 10_000  # each person is a parameter of one query

# One weak match may be due to a scarf or a cap, but two of the last five are a pattern.
_RECENT_VISITS, _WEAK_VISITS = 5, 2
_WEAK_DISTANCE_RATIO = 0.9  # the distance over the threshold
_RECENT_ROWS = 20_000  # limits the search's cost; three weeks of a gym of 3,000


class CheckinItem(BaseModel):
    """A check-in, as the API, the webhook and the spreadsheets give it."""

    id: int
    identity_id: str
    external_id: str | None = Field(examples=["1011"])
    identity: str = Field(description="The person's current name.", examples=["s1"])
    at: datetime
    source: Source = Field(description="Whether a face was recognised, or staff entered the check-in by hand.")
    photo_check: str | None = Field(
        description="`marked` if the face looked like a picture, or else `passed` or `not_judged`. Null if unchecked."
    )
    door: str | None = Field(
        description="The door's name at the time. Null by hand, or if it had no name.", examples=["south site"]
    )

    @classmethod
    def of(cls, row: CheckinRow, person: PersonSummary | IdentityRow) -> Self:
        """Each field other than the person's comes from the column of the same name."""
        return cls(**row._asdict(), identity=person.name, external_id=person.external_id)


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


class CheckinFilter(BaseModel):
    """The query parameters that select rows of the log."""

    identity_id: str | None = Field(None, description="Only this person's check-ins.")
    external_id: str | None = Field(None, description="Only this person's check-ins.")
    search: str = Field(
        "", max_length=MAX_NAME_LENGTH, description="Only people whose name or external id contains this."
    )
    since: Since = None
    until: Until = None
    door: DoorFilter = None
    order: Literal["oldest", "newest"] = Field("oldest", description="The order, by the time of recording.")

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
            owner = snapshot.roster.ids_by_external_id.get(clean_external_id(self.external_id))
            conditions.append(table.c.identity_id == owner if owner else false())
        if words := search_words(self.search):
            conditions.append(table.c.identity_id.in_(_search_people(snapshot.roster, words)))
        return conditions


def _search_people(roster: Roster, words: list[str]) -> list[str]:
    found = [person.identity_id for person in containing_words(roster.alphabetical, words)]
    if len(found) > _MAX_PEOPLE_SEARCHED:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"Over {_MAX_PEOPLE_SEARCHED:,} people match this search. Type more."
        )
    return found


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
