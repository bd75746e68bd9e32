"""Ways to divide a data set into a gallery, probes of its members, and strangers."""

from dataclasses import dataclass
from statistics import median_low

import numpy as np

from ..errors import Code, KernelfaceError
from .dataset import Dataset
from .protocol_name import ProtocolName

_USUAL_ENROLLED = 5
_PEOPLE_FOR_OPEN_SET = 4


@dataclass(frozen=True)
class Split:
    """Rows of a data set."""

    gallery: list[int]
    members: list[int]
    strangers: list[int]


@dataclass(frozen=True)
class SplitPlan:
    protocol: ProtocolName
    description: str
    splits: list[Split]


def plan_splits(
    dataset: Dataset,
    protocol: ProtocolName | None = None,
    *,
    enrol: int | None = None,
    splits: int = 10,
    seed: int = 0,
    stranger_share: float = 0.25,
) -> SplitPlan:
    """`enrol` images of each person form the gallery: by default half of a typical person's, and at most five."""
    people = list(dataset.rows_by_person().values())
    strangers = dataset.rows_on("stranger")
    protocol = protocol or _usual_protocol(dataset, len(people), enrol)
    if enrol and protocol in (ProtocolName.GIVEN, ProtocolName.LEAVE_ONE_OUT):
        raise KernelfaceError(Code.INVALID_REQUEST, f"The protocol {protocol} chooses its own gallery. Drop --enrol.")
    typical = median_low([len(rows) for rows in people if len(rows) > 1] or [2])
    enrol = enrol or min(_USUAL_ENROLLED, typical // 2)
    random = np.random.default_rng(seed)
    each = f"{_counted(enrol, 'image')} of each person"
    repeats = f"{_counted(splits, 'random split')} (seed {seed})"

    def shuffled() -> list[list[int]]:
        return [random.permutation(rows).tolist() for rows in people]

    match protocol:
        case ProtocolName.GIVEN:
            description = "enrol/ is the gallery, and probe/ is matched with it"
            made = [_given(dataset)]
        case ProtocolName.FIRST:
            description = f"the first {each} enrolled, and the rest probed"
            made = [_divided(people, enrol, strangers)]
        case ProtocolName.RANDOM:
            description = f"{repeats}, with {each} enrolled and the rest probed"
            made = [_divided(shuffled(), enrol, strangers) for _ in range(splits)]
        case ProtocolName.LEAVE_ONE_OUT:
            made = _left_out(people, strangers)
            description = f"{len(made)} rounds, each leaving out and probing one image of each person"
        case ProtocolName.OPEN_SET:
            absent = _stranger_count(len(people), stranger_share)
            description = f"{repeats}, with {absent} of {len(people)} people as strangers and {each} enrolled"
            made = [_opened(shuffled(), absent, enrol, strangers, random) for _ in range(splits)]
    if not any(split.members for split in made):
        raise KernelfaceError(
            Code.TOO_FEW_IMAGES,
            "No image of an enrolled person is left to probe with. Add more images of each person, or lower --enrol.",
        )
    return SplitPlan(protocol, description, made)


def _usual_protocol(dataset: Dataset, people: int, enrol: int | None) -> ProtocolName:
    """The one that gives every figure, strangers included, with the most people enrolled."""
    if dataset.rows_on("enrol") and not enrol:
        return ProtocolName.GIVEN
    if dataset.rows_on("stranger") or people < _PEOPLE_FOR_OPEN_SET:
        return ProtocolName.RANDOM
    return ProtocolName.OPEN_SET


def _given(dataset: Dataset) -> Split:
    if not dataset.rows_on("enrol"):
        raise KernelfaceError(
            Code.INVALID_DATASET, "The protocol given needs the folders enrol/ and probe/. Choose another protocol."
        )
    return Split(dataset.rows_on("enrol"), dataset.rows_on("probe"), dataset.rows_on("stranger"))


def _divided(people: list[list[int]], enrol: int, strangers: list[int]) -> Split:
    return Split(
        [row for rows in people for row in rows[:enrol]], [row for rows in people for row in rows[enrol:]], strangers
    )


def _left_out(people: list[list[int]], strangers: list[int]) -> list[Split]:
    """Everyone shares a round, so there is a fit for each image of one person, not for each image of all."""
    splits = []
    for turn in range(max(map(len, people))):
        probes = {rows[turn] for rows in people if len(rows) > max(turn, 1)}
        splits.append(Split([row for rows in people for row in rows if row not in probes], sorted(probes), strangers))
    return splits


def _opened(
    people: list[list[int]], absent: int, enrol: int, strangers: list[int], random: np.random.Generator
) -> Split:
    order = [people[person] for person in random.permutation(len(people))]
    return _divided(order[absent:], enrol, strangers + [row for rows in order[:absent] for row in rows])


def _stranger_count(people: int, share: float) -> int:
    if people < 2:
        raise KernelfaceError(
            Code.TOO_FEW_IMAGES, "The protocol open-set needs two people: one to enrol, and one as a stranger."
        )
    return min(max(round(share * people), 1), people - 1)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
