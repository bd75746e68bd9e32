"""The protocols that split a data set into a gallery and probes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from statistics import median_low
from typing import Literal, Self, get_args

import numpy as np

from ..errors import Code, KernelfaceError
from .dataset import Dataset, Image, Item
from .methods import expand_range

ProtocolName = Literal["given", "first", "random", "leave-one-out", "open-set"]

_MAX_DEFAULT_ENROLLED = 5  # images of each person, as in the papers
_MIN_PEOPLE_FOR_OPEN_SET = 4  # the default 25% of them is then a whole person


@dataclass(frozen=True)
class Split:
    """The images that are enrolled, probed as enrolled people, and probed as strangers."""

    gallery: list[Image]
    members: list[Image]
    strangers: list[Image]
    enrol: int | None = None  # images of each person, or None if the protocol chooses its own gallery


@dataclass(frozen=True)
class SplitProtocol:
    """How to split a data set. The fields are options of `kernelface evaluate`."""

    name: ProtocolName | None = None
    enrol: Sequence[int] = ()  # each count gets its own splits
    splits: int = 10
    seed: int = 0
    stranger_percent: float = 25

    def __post_init__(self) -> None:
        if self.name not in (None, *get_args(ProtocolName)):
            raise ValueError(f"protocol must be one of {', '.join(get_args(ProtocolName))}, not {self.name!r}.")
        for option, counts in (("splits", [self.splits]), ("enrol", self.enrol)):
            if invalid := [count for count in counts if not isinstance(count, Integral) or count < 1]:
                raise ValueError(f"{option} takes whole numbers from 1, not {invalid[0]!r}.")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise ValueError(f"seed is a whole number from 0, not {self.seed!r}.")
        if not 0 < self.stranger_percent < 100:
            raise ValueError("stranger_percent must lie between 0 and 100.")

    def adapted_to(self, dataset: Dataset) -> Self:
        """Fill in the name and the counts that the user left out, and check that the protocol suits the data set.

        The default count is half of a typical person's images, and at most five.
        """
        name = self.name or self._default_name(dataset)
        if self.enrol and name in ("given", "leave-one-out"):
            raise KernelfaceError(Code.INVALID_REQUEST, f"The protocol {name} chooses its own gallery. Drop --enrol.")
        if name == "given" and not dataset.on_side("enrol"):
            raise KernelfaceError(
                Code.INVALID_DATASET, "The protocol given needs the folders enrol/ and probe/. Choose another protocol."
            )
        if name == "open-set" and len(dataset.people) < 2:
            raise KernelfaceError(
                Code.TOO_FEW_IMAGES, "The protocol open-set needs two people: one to enrol, and one as a stranger."
            )
        typical = median_low([len(images) for images in dataset.people.values() if len(images) > 1] or [2])
        counts = sorted(set(map(int, self.enrol))) or [min(_MAX_DEFAULT_ENROLLED, typical // 2)]
        return replace(self, name=name, enrol=counts)

    def split(self, dataset: Dataset) -> list[Split]:
        """Return the splits for each count of enrolled images, in rising order. Call `adapted_to` first."""
        if self.name == "given":
            splits = [Split(dataset.on_side("enrol"), dataset.on_side("probe"), dataset.on_side("stranger"))]
        elif self.name == "leave-one-out":
            splits = _leave_one_out(dataset)
        else:
            splits = [split for count in self.enrol for split in self._draw(dataset, count)]
        if not any(split.members for split in splits if split.enrol == splits[-1].enrol):
            raise KernelfaceError(
                Code.TOO_FEW_IMAGES,
                "No image of an enrolled person is left to probe with. Add more images of each person, or lower "
                "--enrol.",
            )
        return splits

    def describe(self, dataset: Dataset) -> str:
        *fewer, most = self.enrol
        counts = f"{', '.join(map(str, fewer))} or {most}" if fewer else most
        enrolled = f"{counts} {'image' if most == 1 else 'images'} of each person enrolled"
        repeats = f"{self.splits} random {'split' if self.splits == 1 else 'splits'} (seed {self.seed})"
        rounds = max(map(len, dataset.people.values()))
        strangers = f"{self._stranger_count(dataset)} of {len(dataset.people)} people as strangers"
        descriptions: dict[str | None, str] = {
            "given": "enrol/ is the gallery, and probe/ is matched with it",
            "first": f"the first {enrolled}, and the rest probed",
            "random": f"{repeats}, with {enrolled} and the rest probed",
            "leave-one-out": f"{rounds} rounds, each leaving out and probing one image of each person",
            "open-set": f"{repeats}, with {strangers} and {enrolled}",
        }
        return descriptions[self.name]

    def _default_name(self, dataset: Dataset) -> ProtocolName:
        """Choose the protocol that enrols the most people while still testing strangers."""
        if dataset.on_side("enrol") and not self.enrol:
            return "given"
        if dataset.on_side("stranger") or len(dataset.people) < _MIN_PEOPLE_FOR_OPEN_SET:
            return "random"
        return "open-set"

    def _draw(self, dataset: Dataset, count: int) -> list[Split]:
        """Enrol `count` images of each person. Every count gets the same shuffles, so the galleries are nested."""
        random = np.random.default_rng(self.seed)

        def shuffled(items: list[Item]) -> list[Item]:
            return [items[index] for index in random.permutation(len(items))]

        splits = []
        for _ in range(1 if self.name == "first" else self.splits):
            people, strangers = list(dataset.people.values()), dataset.on_side("stranger")
            if self.name != "first":
                people = [shuffled(images) for images in people]
            if self.name == "open-set":
                people, absent = shuffled(people), self._stranger_count(dataset)
                strangers += [image for images in people[:absent] for image in images]
                people = people[absent:]
            gallery = [image for images in people for image in images[:count]]
            members = [image for images in people for image in images[count:]]
            splits.append(Split(gallery, members, strangers, count))
        return splits

    def _stranger_count(self, dataset: Dataset) -> int:
        people = len(dataset.people)
        return min(max(round(self.stranger_percent / 100 * people), 1), people - 1)


def parse_counts(text: str) -> list[int]:
    """Read the counts of images to enrol, from a number, a list or a range."""
    try:
        return [int(count) for word in text.split(",") for count in expand_range(word.strip())]
    except ValueError:
        raise ValueError(f"enrol takes whole numbers, such as 5, 1,2,3 or 1..5, not {text!r}.") from None


def _leave_one_out(dataset: Dataset) -> list[Split]:
    """Leave out one image of every person in each round, so that ORL takes 10 fits and not 400."""
    people, splits = dataset.people.values(), []
    for turn in range(max(map(len, people))):
        left_out = {images[turn] for images in people if len(images) > max(turn, 1)}
        gallery = [image for images in people for image in images if image not in left_out]
        members = [image for image in dataset.images if image in left_out]
        splits.append(Split(gallery, members, dataset.on_side("stranger")))
    return splits
