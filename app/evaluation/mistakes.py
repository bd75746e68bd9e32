"""The answers that a user should look at first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .dataset import Dataset, Image
from .runs import ProbeResult, Run

MistakeKind = Literal["wrong_name", "stranger_named", "wrong_nearest", "not_named"]

_MOST_OF_A_KIND = 4


@dataclass(frozen=True)
class Mistake:
    kind: MistakeKind
    probe: Image
    nearest: Image
    distance: float  # as a multiple of the threshold


def worst_mistakes(runs: Sequence[Run], dataset: Dataset) -> list[Mistake]:
    """The gravest kind first. Two people appear once for each kind, so that one bad pair cannot fill the list."""
    members = sorted((answer for run in runs for answer in run.members), key=lambda answer: answer.distance)
    strangers = sorted((answer for run in runs for answer in run.strangers), key=lambda answer: answer.distance)
    kinds: dict[MistakeKind, list[ProbeResult]] = {
        "wrong_name": [answer for answer in members if answer.named and answer.rank != 1],
        "stranger_named": [answer for answer in strangers if answer.named],
        "wrong_nearest": [answer for answer in members if not answer.named and answer.rank != 1],
        "not_named": [answer for answer in reversed(members) if not answer.named and answer.rank == 1],
    }
    mistakes: dict[tuple[MistakeKind, str, str], Mistake] = {}
    for kind, answers in kinds.items():
        room = len(mistakes) + _MOST_OF_A_KIND
        for answer in answers:
            if answer.nearest is not None and len(mistakes) < room:
                probe, nearest = dataset.images[answer.row], dataset.images[answer.nearest]
                who = kind, probe.person or probe.name, nearest.person
                mistakes.setdefault(who, Mistake(kind, probe, nearest, answer.distance))
    return list(mistakes.values())
