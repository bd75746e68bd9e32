"""The input to training: who each image shows, and a way to fetch its descriptors."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints
from ..features.kinds import Channel, Kind, Source

View = tuple[Source, ...]  # what a probe shows
Vectors = Mapping[Channel, Floats]

FACE: View = ("face",)
RECENT = 20  # images, which say what a gallery is made of


@dataclass(frozen=True, eq=False)
class Samples:
    """N images in enrolment order. A large gallery's descriptors are fetched in parts, never all at once."""

    labels: Ints  # people, numbered from 0 in order of first appearance
    kinds: Mapping[Channel, Kind]
    shown: Mapping[Source, NDArray[np.bool_]]  # which images have each source; all have one that is not listed
    fetch: Callable[[Channel, Ints], Floats]  # the float32 descriptors of some rows

    @classmethod
    def of(cls, people: Sequence[Hashable] | Ints, kinds: Mapping[Channel, Kind], vectors: Vectors) -> "Samples":
        """Samples from arrays in memory. Label i is the i-th distinct entry of `people`."""
        present = {channel: kinds[channel] for channel in vectors}
        return cls(number_people(people), present, {}, lambda channel, rows: vectors[channel][rows])

    def rows_of(self, view: View) -> Ints:
        rows = np.ones(len(self.labels), bool)
        for source in view:
            rows &= self.shown.get(source, True)
        return np.flatnonzero(rows)

    def channels_of(self, view: View) -> list[Channel]:
        return [channel for channel in self.kinds if channel.source in view]

    def vectors(self, channels: Iterable[Channel], rows: Ints) -> Vectors:
        return {channel: self.fetch(channel, rows) for channel in channels}

    @property
    def views(self) -> list[View]:
        """What a probe can be matched on: each source alone, then all together."""
        sources = dict.fromkeys(channel.source for channel in self.kinds)
        views = dict.fromkeys([*((source,) for source in sources), tuple(sources)])
        return [view for view in views if len(self.rows_of(view))]


def mostly_photos(detected: Sequence[bool]) -> bool:
    """Given, for each of the recent images, whether its face had to be found."""
    return 2 * sum(detected) >= len(detected) > 0


def kinds_for(kinds: Mapping[Channel, Kind], detected: Sequence[bool]) -> Mapping[Channel, Kind]:
    return {channel: kind.of_photos() for channel, kind in kinds.items()} if mostly_photos(detected) else kinds


def number_people(people: Sequence[Hashable] | Ints) -> Ints:
    """Number the distinct entries from 0, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    entries = people.tolist() if isinstance(people, np.ndarray) else people
    return np.array([numbers.setdefault(person, len(numbers)) for person in entries], np.intp)


def rank_within_person(labels: Ints) -> Ints:
    """For each image, how many images of the same person come before it."""
    counts = np.bincount(labels)
    ranks = np.empty(len(labels), np.intp)
    ranks[np.argsort(labels, kind="stable")] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


def spread_sample(labels: Ints, size: int, per_person: int) -> Ints:
    """At most `size` positions, in order: people picked at random, and each one's images picked at random."""
    random = np.random.default_rng(0)
    people = number_people(labels)
    shuffled = random.permutation(len(people))
    ranks = np.empty(len(people), np.intp)
    ranks[shuffled] = rank_within_person(people[shuffled])
    turn = random.permutation(people.max() + 1)[people]
    return np.sort(np.lexsort((ranks, turn, np.maximum(ranks, per_person - 1)))[:size])
