"""What an enrolment should say about images that it took."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from ..recognition.admission import Entry
from ..recognition.held_out import NOBODY, Trials
from ..recognition.insights import look_alike_trials
from ..recognition.samples import FACE
from .snapshot import Snapshot


class Caution(NamedTuple):
    """`identity` is whom the image looks like, or does not."""

    image_id: str
    filename: str
    code: Literal["looks_like_other", "not_same_person"]
    identity_id: str
    identity: str


def resemblances(before: Snapshot, after: Snapshot, added: Mapping[str, Entry]) -> dict[str, int]:
    """For each new image that passes for someone else, their label. They may have come in the same call."""
    roster, first = after.roster, len(before.roster.image_ids)
    found: dict[int, int] = {}
    if before.model:
        sightings = before.recogniser.decide([entry.probe.showing(FACE) for entry in added.values()])
        found = {
            row: seen.match.candidates[0].label for row, seen in enumerate(sightings, first) if seen.match.accepted
        }
    matcher = after.require_model().matchers[FACE]
    odd = matcher.held_out.doubts.odd
    trials = Trials.joined([odd[odd.nearest != NOBODY], look_alike_trials(matcher)])
    found = {row: label for row, label in found.items() if label != roster.labels[row]}
    for row, label in zip(trials.rows.tolist(), trials.nearest.tolist(), strict=True):
        if row >= first:
            found.setdefault(row, label)
    expired = roster.expired()
    return {roster.image_ids[row]: label for row, label in sorted(found.items()) if label not in expired}
