"""Rates, curves and the worst mistakes of a set of runs."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats
from .dataset import Dataset, Image
from .runs import DEEPEST_RANK, ProbeResult, Run

_MOST_PAIRS = 10
_OF_MEMBERS: dict[str, Callable[[ProbeResult], bool]] = {
    "rank1": lambda answer: answer.rank == 1,
    "rank5": lambda answer: answer.rank is not None and answer.rank <= 5,
    "members_named": lambda answer: answer.named and answer.rank == 1,
    "members_misnamed": lambda answer: answer.named and answer.rank != 1,
}
RATES = (*_OF_MEMBERS, "strangers_admitted")

MistakeKind = Literal["wrong_name", "stranger_named", "wrong_nearest", "not_named"]

_MOST_OF_A_KIND = 4


@dataclass(frozen=True)
class Rate:
    """`spread` is the standard deviation between splits. For one split it is the standard error, with people as
    the unit, because one person's images succeed or fail together. One person in one split gives neither.
    """

    count: int
    total: int
    rate: float
    spread: float | None


@dataclass(frozen=True)
class Confusion:
    people: tuple[str, str]
    count: int


class OpenSetCurve(NamedTuple):
    """As the threshold rises: the share of strangers admitted, and the most members named without admitting more."""

    strangers_admitted: Floats
    members_named: Floats
    below: Floats  # the distance, as a multiple of the calibrated threshold, that admits the next stranger


def rates_of(runs: Sequence[Run], dataset: Dataset) -> dict[str, Rate | None]:
    """Each of RATES."""
    members, strangers = [run.members for run in runs], [run.strangers for run in runs]
    rates = {name: rate_of(members, counts, dataset) for name, counts in _OF_MEMBERS.items()}
    return rates | {"strangers_admitted": rate_of(strangers, lambda answer: answer.named, dataset)}


def rate_of(
    splits: Sequence[Sequence[ProbeResult]], counts: Callable[[ProbeResult], bool], dataset: Dataset
) -> Rate | None:
    """The share of all answers that count, or None if there are no answers."""
    filled = [answers for answers in splits if answers]
    if not filled:
        return None
    groups = filled if len(filled) > 1 else _by_person(filled[0], dataset)
    hits = np.array([sum(map(counts, group)) for group in groups])
    sizes = np.array([len(group) for group in groups])
    rate = float(hits.sum() / sizes.sum())
    spread = None
    if len(groups) > 1:
        squares = np.square(hits - rate * sizes) * len(groups) / (len(groups) - 1)
        variance = (squares / sizes).sum() / sizes.sum() if len(filled) > 1 else squares.sum() / sizes.sum() ** 2
        spread = float(np.sqrt(variance))
    return Rate(int(hits.sum()), int(sizes.sum()), rate, spread)


def _by_person(answers: Sequence[ProbeResult], dataset: Dataset) -> list[Sequence[ProbeResult]]:
    groups: dict[str, list[ProbeResult]] = {}
    for answer in answers:
        image = dataset.images[answer.row]
        groups.setdefault(image.person or image.name, []).append(answer)
    return list(groups.values())


def cumulative_match(runs: Sequence[Run]) -> list[float]:
    """The CMC curve: the share of members whose own person is among the nearest 1, 2, 3... people."""
    ranks = np.array([answer.rank or np.inf for run in runs for answer in run.members])
    deepest = min(DEEPEST_RANK, max(run.people for run in runs))
    return [float(np.mean(ranks <= rank)) for rank in range(1, deepest + 1)]


def open_set_curve(runs: Sequence[Run]) -> OpenSetCurve:
    members = [answer for run in runs for answer in run.members]
    strangers = [answer for run in runs for answer in run.strangers]
    right = np.sort([answer.distance for answer in members if answer.rank == 1 and not answer.barred])
    steps = np.append(np.sort([answer.distance for answer in strangers if not answer.barred]), np.inf)
    return OpenSetCurve(np.arange(len(steps)) / len(strangers), np.searchsorted(right, steps) / len(members), steps)


def confusions(runs: Sequence[Run], dataset: Dataset) -> list[Confusion]:
    """The pairs in which a probe of one was most often nearest to the other, or as a stranger got their name."""
    pairs: Counter[tuple[str, str]] = Counter()
    for run in runs:
        wrong = [answer for answer in run.members if answer.rank != 1] + [a for a in run.strangers if a.named]
        for answer in wrong:
            if answer.nearest is not None:
                probe, taken_for = dataset.images[answer.row], dataset.images[answer.nearest]
                first, second = sorted([probe.person or probe.name, taken_for.person])
                pairs[first, second] += 1
    return [Confusion(people, count) for people, count in pairs.most_common(_MOST_PAIRS)]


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
