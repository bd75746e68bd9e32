"""The kinds of descriptor, a face's template, and the samples that a model trains on."""

import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints
from ..imaging.face import Face
from . import embedding, priors, texture
from .priors import Cohorts, Input, cohorts_in, rarity_of, record_of

Source = Literal["face", "ear"]
DescriptorName = Literal["pixels", "texture", "neural"]

# Raise it with anything that changes what a network is shown, such as the alignment.
_NEURAL_VERSION = 2
# A picture of lower clarity than this is no evidence of showing another person.
CLEAR = 0.75
# A face is indistinct if 1 stranger in 1,000 of some cohort comes within this share of the prior's distance. Another
# photo of the same person is then seldom near enough.
_INDISTINCT_RATE, _INDISTINCT_RADIUS = 0.001, 0.9
_ROWS_AT_A_TIME = 2_000

View = tuple[Source, ...]  # what a probe shows

FACE: View = ("face",)
RECENT = 20  # images, which say what a gallery is made of


class Channel(NamedTuple):
    """One thing that a recipe looks at, and how that becomes a vector."""

    source: Source
    descriptor: DescriptorName | Literal["mirror", "views"]

    @property
    def from_network(self) -> bool:
        return self.descriptor not in ("pixels", "texture")

    @property
    def of_probes(self) -> bool:
        """The others are only computed for enrolled images."""
        return self not in (MIRROR, ALTERED_VIEWS)

    @property
    def lazy(self) -> bool:
        """Few images need it, so it is computed when a fit asks."""
        return self == ALTERED_VIEWS


EMBEDDING = Channel("face", "neural")
MIRROR = Channel("face", "mirror")  # the embedding of the mirror image
ALTERED_VIEWS = Channel("face", "views")  # those of the altered views, end to end


@dataclass(frozen=True)
class DescriptorKind:
    """A channel's vectors as this release computes them.

    They are stored under `name`, so that two kinds are never compared. Images that lack it are described again.
    """

    channel: Channel
    name: str
    prior: priors.Prior
    # The lengths of a worthless and of a clear face's vector, if the length says that.
    lengths: tuple[float, float] | None = None
    cohorts: Cohorts | None = None

    @property
    def stored_as(self) -> str:
        """NumPy's name for the type of the stored numbers."""
        return "<f4" if self.unit_length else "u1"

    @property
    def unit_length(self) -> bool:
        """Whether vectors are compared by direction alone."""
        return self.channel.descriptor != "pixels"

    def of_photos(self) -> "DescriptorKind":
        """The same vectors, of faces that were found in photos."""
        framed = self.channel == Channel("face", "texture")
        return replace(self, prior=priors.TEXTURE_OF_PHOTOS) if framed else self

    def comparable(self, vectors: Floats) -> Floats:
        """An embedding is stored with its length, and compared without it."""
        if self.channel.descriptor != "neural":
            return vectors
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)

    def distances(self, first: Floats, second: Floats) -> Floats:
        """Between each row of one and each of the other: sqrt(2 - 2r), for their correlation r."""
        if not self.unit_length:
            first, second = (rows - rows.mean(axis=1, keepdims=True) for rows in (first, second))
        lengths = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
        return np.sqrt(np.maximum(2 - 2 * (first @ second.T) / np.maximum(lengths, 1e-12), 0))

    def radii(self, vectors: Floats, rate: float, size: float = 1.0) -> Floats:
        """For each row, the distance within which `rate` of some group's strangers come to one of `size` rows."""
        radii = np.full(len(vectors), self.prior.at(rate, size))
        if self.cohorts:
            for start in range(0, len(vectors), _ROWS_AT_A_TIME):
                part = slice(start, start + _ROWS_AT_A_TIME)
                squared = self.cohorts.cosines(vectors[part]).squared_radii(rarity_of(rate / size))
                radii[part] = np.minimum(radii[part], np.sqrt(squared))
        return radii

    def indistinct(self, vectors: Floats) -> NDArray[np.bool_]:
        """Which faces lie so near to many strangers' that their own person will seldom be named."""
        return self.radii(vectors, _INDISTINCT_RATE) < _INDISTINCT_RADIUS * self.prior.at(_INDISTINCT_RATE)

    def clarity(self, vectors: Floats) -> Floats:
        """From 0 to 1 for each row, by its length: the part of a face's quality that a stored vector still tells.

        A descriptor that cannot tell takes every face for a clear one.
        """
        if self.lengths is None:
            return np.ones(len(vectors), np.float32)
        return np.asarray(np.interp(np.sqrt(np.vecdot(vectors, vectors)), self.lengths, (0, 1)), np.float32)


def kind_of(channel: Channel, network: str = "") -> DescriptorKind:
    """`network` is the string by which a gallery names its embedding."""
    prefix = "" if channel.source == "face" else f"{channel.source}-"
    if channel.descriptor == "pixels":
        return DescriptorKind(channel, f"{prefix}pixels", priors.PIXELS)
    if channel.descriptor == "texture":
        return DescriptorKind(channel, f"{prefix}texture-{texture.VERSION}", priors.TEXTURE)
    record = record_of(network)
    name = f"neural-{_NEURAL_VERSION}-{record.sha256}"
    if record.input != Input():  # the same file then gives other vectors
        name += f"-{zlib.crc32(record.input.model_dump_json().encode()):08x}"
    if channel != EMBEDDING:
        name = f"{channel.descriptor}-{embedding.VERSION}-{name}"
    return DescriptorKind(channel, name, record.prior, record.lengths, cohorts_in(record.cohorts))


@dataclass(frozen=True, eq=False)
class Template:
    """A vector for each channel, and the faces that they came from, best first. It holds no photo."""

    faces: tuple[Face, ...]  # none for an ear alone
    vectors: Mapping[Channel, Floats]
    blank: frozenset[Source] = frozenset()  # the sources that are blank or noise
    mirror: Callable[[], Floats] | None = None  # embeds the face's mirror image, which only a close call is worth

    @property
    def face(self) -> Face | None:
        return self.faces[0] if self.faces else None

    @property
    def view(self) -> tuple[Source, ...]:
        return tuple(dict.fromkeys(channel.source for channel in self.vectors))

    def with_mirror(self) -> "Template":
        if self.mirror is None:
            return self
        both = (self.vectors[EMBEDDING] + self.mirror()) / 2
        return replace(self, vectors={**self.vectors, EMBEDDING: both}, mirror=None)

    def showing(self, view: tuple[Source, ...]) -> "Template":
        return replace(self, vectors={channel: own for channel, own in self.vectors.items() if channel.source in view})


Vectors = Mapping[Channel, Floats]


@dataclass(frozen=True, eq=False)
class Samples:
    """N images in enrolment order. A large gallery's descriptors are fetched in parts, never all at once."""

    labels: Ints  # people, numbered from 0 in order of first appearance
    kinds: Mapping[Channel, DescriptorKind]
    shown: Mapping[Source, NDArray[np.bool_]]  # which images have each source; all have one that is not listed
    fetch: Callable[[Channel, Ints], Floats]  # the float32 descriptors of some rows

    @classmethod
    def of(
        cls, people: Sequence[Hashable] | Ints, kinds: Mapping[Channel, DescriptorKind], vectors: Vectors
    ) -> "Samples":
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


def kinds_for(kinds: Mapping[Channel, DescriptorKind], detected: Sequence[bool]) -> Mapping[Channel, DescriptorKind]:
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
