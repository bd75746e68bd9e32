"""What an enrolment should say about images that it took."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from ..enrolment.plan import Action, EnrolmentPlan
from ..features.template import Template
from ..matching.calibration.held_out import NOBODY, Trials
from ..matching.probes import decide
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


class _Match(NamedTuple):
    label: int
    accepted: bool


def cautions_about(before: Snapshot, after: Snapshot, plan: EnrolmentPlan) -> list[Caution]:
    """For each new image that needs a look."""
    added = [step for step in plan.steps if step.action is Action.ADD]
    if not added:
        return []
    roster, first = after.roster, len(after.roster.image_ids) - len(added)
    probes = [Template((), step.offer.vectors).showing(FACE) for step in added]
    # Labels change as pictures come and go, and a picture that was replaced is no evidence.
    rows_after = before.roster.rows_in(roster)
    matches = {
        row: _Match(int(roster.labels[nearest]), decision.accepted)
        for row, decision in enumerate(decide(before.model, probes) if before.model else [], first)
        if (nearest := rows_after[decision.candidates[0].row]) >= 0
    }

    def caution(row: int, code: CautionCode, label: int) -> Caution:
        filename = added[row - first].offer.image
        return Caution(roster.image_ids[row], filename, code, roster.identity_ids[label], roster.names[label])

    cautions = [caution(row, "looks_like_other", label) for row, label in _resemblances(after, first, matches).items()]
    # No distance of a weaker descriptor means two people in every gallery, so it goes by who is nearest.
    by_rank = not before.pipeline.main_kind.prior.decisive
    for row, step in enumerate(added, first):
        label = int(roster.labels[row])
        known = row in matches and roster.first_rows[label] < first
        if step.doubtful or (by_rank and known and matches[row].label != label):
            cautions.append(caution(row, "not_same_person", label))
    return cautions


def _resemblances(after: Snapshot, first: int, matches: Mapping[int, _Match]) -> dict[int, int]:
    """For each row from `first` on that passes for someone else, their label. They may have come in the same call."""
    roster, matcher = after.roster, after.require_model().matchers[FACE]
    nearest = {row: match.label for row, match in matches.items() if match.accepted}
    found = {row: label for row, label in nearest.items() if label != roster.labels[row]}
    odd = matcher.held_out.doubts.odd
    trials = Trials.joined([odd[odd.nearest != NOBODY], look_alike_trials(matcher)])
    for row, label in zip(trials.rows.tolist(), trials.nearest.tolist(), strict=True):
        if row >= first:
            found.setdefault(row, label)
    expired = roster.expired()
    return {row: label for row, label in sorted(found.items()) if label not in expired}
