"""Read what happened to a gallery, or to one person."""

from sqlalchemy import Connection

from ..storage import audit, galleries
from ..storage.audit import Event, Filter
from .state.store import Store
from .times import parse_period


def list_events(
    store: Store, gallery: str, wanted: Filter, before: int | None, limit: int
) -> tuple[list[Event], int | None]:
    with store.database.read() as connection:
        row = galleries.find(connection, gallery)
        since, until = parse_period(wanted.since, wanted.until, row.time_zone if row else "UTC")
        events = audit.latest(connection, gallery, wanted._replace(since=since, until=until), before, limit + 1)
    return events[:limit], events[limit - 1].id if len(events) > limit else None


def history_of(connection: Connection, gallery: str, identity_id: str) -> list[Event]:
    """Oldest first, with the events of everyone who was merged into them, and without other people's ids."""
    own, events = [identity_id], {}
    for known_as in own:
        for event in audit.latest(connection, gallery, Filter(known_as)):
            events[event.id] = event
            if event.action == "merge_identities" and event.subjects["identity_ids"][1] not in own:
                own.append(event.subjects["identity_ids"][1])
    return [_only_about(own, events[key]) for key in sorted(events)]


def _only_about(own: list[str], event: Event) -> Event:
    named = event.subjects["identity_ids"]
    if set(named) <= set(own):
        return event
    return event._replace(subjects={"identity_ids": [key for key in named if key in own]})
