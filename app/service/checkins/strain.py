"""Who the log shows to be hard to name, and so to need a picture from the desk's own camera."""

from typing import Literal

from sqlalchemy import Connection

from ...storage import checkins
from ..state.snapshot import Snapshot

Strain = Literal["often_by_hand", "only_just_named"]

# One hard visit can be a scarf or a cap. Two of the last five are a pattern.
_VISITS, _HARD_VISITS = 5, 2
_ONLY_JUST = 0.9  # of the threshold
_RECENT_ROWS = 20_000  # three weeks of a gym of 3,000, and a bound on the cost


def hard_to_name(connection: Connection, snapshot: Snapshot) -> list[tuple[int, Strain]]:
    """By label, those who come by hand first. Visits from before a person's newest picture do not count."""
    found: dict[int, Strain] = {}
    for identity_id in checkins.strained(
        connection, snapshot.gallery.id, among_last=_RECENT_ROWS, ratio=_ONLY_JUST, times=_HARD_VISITS
    ):
        visits = checkins.since_last_picture(connection, identity_id, _VISITS)
        by_hand = sum(visit.source == "hand" for visit in visits)
        only_just = sum((visit.distance_ratio or 0) >= _ONLY_JUST for visit in visits)
        if by_hand + only_just >= _HARD_VISITS and snapshot.roster.has(identity_id):
            found[snapshot.roster.label_of(identity_id)] = (
                "often_by_hand" if by_hand >= only_just else "only_just_named"
            )
    return sorted(found.items(), key=lambda item: (item[1], item[0]))
