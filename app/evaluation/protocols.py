"""The options of an evaluation, and the protocols that split a data set into a gallery and probes."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from statistics import median_low
from typing import Any, Literal, get_args

import numpy as np

from ..errors import Code, KernelfaceError
from ..gallery.folders import NameFrom
from .dataset import Data, Dataset

ProtocolName = Literal["given", "first", "random", "leave-one-out", "open-set"]

_MAX_DEFAULT_ENROLLED = 5  # images of each person, as in the papers
_MIN_PEOPLE_FOR_OPEN_SET = 4  # the default 25% of them is then a whole person


@dataclass(frozen=True)
class Options:
    """What to measure, and how. The fields are the options of `kernelface evaluate`."""

    recipes: Sequence[Any] = ()  # recipes as text, estimators, or (label, either) pairs
    descriptors: Sequence[str] = ()
    protocol: ProtocolName | None = None
    enrol: Sequence[int] = ()  # each count gets its own splits
    splits: int = 10
    seed: int = 0
    stranger_percent: float = 25
    name_from: NameFrom | None = None
    cropped: bool | None = None  # None takes small images in arrays as crops
    ears: Data | None = None

    def __post_init__(self) -> None:
        for name, choices in (("protocol", get_args(ProtocolName)), ("name_from", get_args(NameFrom))):
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
        for name, counts in (("splits", [self.splits]), ("enrol", self.enrol)):
            if invalid := [count for count in counts if not isinstance(count, Integral) or count < 1]:
                raise ValueError(f"{name} takes whole numbers from 1, not {invalid[0]!r}.")
        if self.seed < 0:
            raise ValueError("seed must not be negative.")
        if not 0 < self.stranger_percent < 100:
            raise ValueError("stranger_percent must lie between 0 and 100.")


@dataclass(frozen=True)
class Split:
    """The rows of a data set that are enrolled, probed as enrolled people, and probed as strangers."""

    gallery: list[int]
    members: list[int]
    strangers: list[int]


@dataclass(frozen=True, eq=False)
class SplitPlan:
    protocol: ProtocolName
    description: str
    enrol: int | None  # images of each person, or None if the protocol chooses its own gallery
    splits: list[Split]


def plan_splits(dataset: Dataset, options: Options) -> list[SplitPlan]:
    """Plan the splits for each count of enrolled images, in rising order.

    The default count is half of a typical person's images, and at most five. Every count uses the same shuffles and
    strangers, so a larger gallery contains the smaller ones.
    """
    typical = median_low([len(rows) for rows in dataset.rows_by_person().values() if len(rows) > 1] or [2])
    counts = sorted(set(map(int, options.enrol))) or [min(_MAX_DEFAULT_ENROLLED, typical // 2)]
    fewer = f"{', '.join(map(str, counts[:-1]))} or " if len(counts) > 1 else ""
    enrolled = f"{fewer}{_pluralise(counts[-1], 'image')} of each person"
    return [_plan(dataset, options, enrol, enrolled) for enrol in counts]


def _plan(dataset: Dataset, options: Options, enrol: int, enrolled: str) -> SplitPlan:
    people = list(dataset.rows_by_person().values())
    strangers = dataset.rows_on("stranger")
    protocol = options.protocol or _default_protocol(dataset, options)
    own_gallery = protocol in ("given", "leave-one-out")
    if options.enrol and own_gallery:
        raise KernelfaceError(Code.INVALID_REQUEST, f"The protocol {protocol} chooses its own gallery. Drop --enrol.")
    random = np.random.default_rng(options.seed)
    repeats = f"{_pluralise(options.splits, 'random split')} (seed {options.seed})"

    def shuffled() -> list[list[int]]:
        return [random.permutation(rows).tolist() for rows in people]

    match protocol:
        case "given":
            description = "enrol/ is the gallery, and probe/ is matched with it"
            splits = [_given_split(dataset)]
        case "first":
            description = f"the first {enrolled} enrolled, and the rest probed"
            splits = [_enrol_first(people, enrol, strangers)]
        case "random":
            description = f"{repeats}, with {enrolled} enrolled and the rest probed"
            splits = [_enrol_first(shuffled(), enrol, strangers) for _ in range(options.splits)]
        case "leave-one-out":
            splits = _leave_one_out(people, strangers)
            description = f"{len(splits)} rounds, each leaving out and probing one image of each person"
        case "open-set":
            absent = _stranger_count(len(people), options.stranger_percent)
            description = f"{repeats}, with {absent} of {len(people)} people as strangers and {enrolled} enrolled"
            splits = [_open_set_split(shuffled(), absent, enrol, strangers, random) for _ in range(options.splits)]
    if not any(split.members for split in splits):
        raise KernelfaceError(
            Code.TOO_FEW_IMAGES,
            "No image of an enrolled person is left to probe with. Add more images of each person, or lower --enrol.",
        )
    return SplitPlan(protocol, description, None if own_gallery else enrol, splits)


def _pluralise(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _default_protocol(dataset: Dataset, options: Options) -> ProtocolName:
    """Choose the protocol that enrols the most people while still testing strangers."""
    if dataset.rows_on("enrol") and not options.enrol:
        return "given"
    if dataset.rows_on("stranger") or len(dataset.rows_by_person()) < _MIN_PEOPLE_FOR_OPEN_SET:
        return "random"
    return "open-set"


def _given_split(dataset: Dataset) -> Split:
    if not dataset.rows_on("enrol"):
        raise KernelfaceError(
            Code.INVALID_DATASET, "The protocol given needs the folders enrol/ and probe/. Choose another protocol."
        )
    return Split(dataset.rows_on("enrol"), dataset.rows_on("probe"), dataset.rows_on("stranger"))


def _enrol_first(people: list[list[int]], enrol: int, strangers: list[int]) -> Split:
    return Split(
        [row for rows in people for row in rows[:enrol]], [row for rows in people for row in rows[enrol:]], strangers
    )


def _leave_one_out(people: list[list[int]], strangers: list[int]) -> list[Split]:
    """Leave out one image of every person in each round, so that ORL takes 10 fits and not 400."""
    splits = []
    for turn in range(max(map(len, people))):
        probes = {rows[turn] for rows in people if len(rows) > max(turn, 1)}
        splits.append(Split([row for rows in people for row in rows if row not in probes], sorted(probes), strangers))
    return splits


def _open_set_split(
    people: list[list[int]], absent: int, enrol: int, strangers: list[int], random: np.random.Generator
) -> Split:
    """Choose `absent` people at random, and add their images to the strangers."""
    order = [people[person] for person in random.permutation(len(people))]
    return _enrol_first(order[absent:], enrol, strangers + [row for rows in order[:absent] for row in rows])


def _stranger_count(people: int, percent: float) -> int:
    if people < 2:
        raise KernelfaceError(
            Code.TOO_FEW_IMAGES, "The protocol open-set needs two people: one to enrol, and one as a stranger."
        )
    return min(max(round(percent / 100 * people), 1), people - 1)
