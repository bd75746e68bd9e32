"""What an enrolment should say about images that it took."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

from ..enrolment.admission import Entry
from ..matching.calibration.held_out import NOBODY, Trials
from ..matching.matcher import Match
from ..matching.review.insights import look_alike_trials
from ..matching.samples import FACE
from .state.snapshot import Snapshot

CautionCode = Literal["looks_like_other", "not_same_person"]


class Caution(NamedTuple):
    """`identity` is whom the image looks like, or does not."""

    image_id: str
    filename: str
    code: CautionCode
    identity_id: str
    identity: str


def cautions_about(
    before: Snapshot, after: Snapshot, added: Mapping[str, Entry], doubtful: Collection[str]
) -> Iterator[tuple[str, CautionCode, int]]:
    """Each new image that needs a look, with the label of whom it is like or unlike."""
    roster, first = after.roster, len(before.roster.image_ids)
    probes = [entry.probe.showing(FACE) for entry in added.values()]
    sightings = before.recogniser.decide(probes) if before.model else []
    matches = {row: seen.match for row, seen in enumerate(sightings, first)}
    for row, label in _resemblances(after, first, matches).items():
        yield roster.image_ids[row], "looks_like_other", label
    # No distance of a weaker descriptor means two people in every gallery, so it goes by who is nearest.
    by_rank = not before.recogniser.main_kind.prior.decisive
    for row, image_id in enumerate(added, first):
        label = int(roster.labels[row])
        known = row in matches and label < len(before.roster.names)
        if image_id in doubtful or (by_rank and known and matches[row].candidates[0].label != label):
            yield image_id, "not_same_person", label


def _resemblances(after: Snapshot, first: int, matches: Mapping[int, Match]) -> dict[int, int]:
    """For each row from `first` on that passes for someone else, their label. They may have come in the same call."""
    roster, matcher = after.roster, after.require_model().matchers[FACE]
    nearest = {row: match.candidates[0].label for row, match in matches.items() if match.accepted}
    found = {row: label for row, label in nearest.items() if label != roster.labels[row]}
    odd = matcher.held_out.doubts.odd
    trials = Trials.joined([odd[odd.nearest != NOBODY], look_alike_trials(matcher)])
    for row, label in zip(trials.rows.tolist(), trials.nearest.tolist(), strict=True):
        if row >= first:
            found.setdefault(row, label)
    expired = roster.expired()
    return {row: label for row, label in sorted(found.items()) if label not in expired}
