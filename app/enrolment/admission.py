"""Which of the images offered to a gallery join it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, auto
from itertools import compress
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Floats
from ..faces.face import Portrait
from ..features.kinds import Kind
from ..matching.probes import Probe
from ..matching.review.misfits import misfits
from ..matching.samples import Vectors

Person = TypeVar("Person", bound=Hashable)


class Entry(NamedTuple):
    """A usable image: what is kept of it, and one vector for each channel that it has."""

    portrait: Portrait
    ear: bytes | None  # a 92x112 grey PNG
    vectors: Vectors

    @property
    def probe(self) -> Probe:
        return Probe({channel.source: False for channel in self.vectors}, None, None, {}, dict(self.vectors))


class Verdict(Enum):
    NEW = auto()
    DOUBTFUL = auto()  # it joins too, though it seems to show someone else
    STRANGER = auto()  # it clearly shows someone else
    REPEAT = auto()  # this person has it already
    TAKEN = auto()  # someone else has it

    @property
    def joins(self) -> bool:
        return self in (Verdict.NEW, Verdict.DOUBTFUL)


NOT_SAME_PERSON = "This face is clearly not the one in their other pictures, or those do not agree on one person."


def admit(
    offers: Sequence[tuple[Person, Entry]],
    owners: Mapping[str, Person],
    kind: Kind,
    enrolled: Callable[[Person], Sequence[Floats]],
    *,
    force: bool = False,
) -> list[Verdict]:
    """Each offer is a person and an image. An image is taken once, for the first to bring it who has that face.

    `owners` has the person of each digest among them that is enrolled, and `enrolled` gives a person's vectors.
    """
    fresh: dict[Person, dict[str, Floats]] = defaultdict(dict)
    for person, entry in offers:
        if entry.portrait.digest not in owners:
            fresh[person][entry.portrait.digest] = entry.vectors[kind.channel]
    strange = set()
    for person, pictures in fresh.items():
        vectors = np.array(list(pictures.values()))
        marks = misfits(kind, vectors, np.array(enrolled(person), vectors.dtype).reshape(-1, vectors.shape[1]))
        strange |= {(person, digest) for digest in compress(pictures, marks)}

    owners, verdicts = dict(owners), []
    for person, entry in offers:
        digest = entry.portrait.digest
        if digest in owners:
            verdicts.append(Verdict.REPEAT if owners[digest] == person else Verdict.TAKEN)
        elif (person, digest) in strange and kind.prior.decisive and not force:
            verdicts.append(Verdict.STRANGER)
        else:
            owners[digest] = person
            verdicts.append(Verdict.DOUBTFUL if (person, digest) in strange else Verdict.NEW)
    return verdicts
