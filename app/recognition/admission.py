"""Which of the images offered to a gallery join it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, auto
from itertools import compress
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..descriptors.kinds import CLEAR, Kind
from ..imaging.faces import Portrait
from .probes import Probe
from .samples import Vectors

MOST_COMPARED = 1_000  # of one person's pictures, with each other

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


def misfits(kind: Kind, offered: Floats, enrolled: Floats) -> NDArray[np.bool_]:
    """Which of the pictures offered for one person show someone else. A poor picture is no evidence either way.

    The person is whoever the enrolled pictures show or, without any, whoever most of the offered ones do.
    """
    if len(offered) > MOST_COMPARED:
        return _misfits_among_many(kind, offered, enrolled)
    clear, known = kind.quality(offered) >= CLEAR, enrolled[kind.quality(enrolled) >= CLEAR]
    pictures = np.concatenate([offered[clear], known])
    count = len(pictures) - len(known)
    alike = kind.distances(offered[clear], pictures) <= kind.prior.apart_from(max(len(pictures) - 1, 1))
    if len(known):
        person = _linked(alike[:, :count], alike[:, count:].sum(axis=1) > 0)
    else:
        groups, unseen = [np.zeros(count, bool)] * 2, np.ones(count, bool)
        while unseen.any():
            groups.append(_linked(alike, np.arange(count) == unseen.argmax()))
            unseen &= ~groups[-1]
        *_, second, largest = sorted(groups, key=np.count_nonzero)
        person = largest & (2 * largest.sum() >= count and largest.sum() > second.sum())
    strange = clear.copy()
    strange[clear] = ~person
    return strange


def _misfits_among_many(kind: Kind, offered: Floats, enrolled: Floats) -> NDArray[np.bool_]:
    """A sample says who the person is, which keeps the work linear."""
    parts = -(-len(offered) // MOST_COMPARED)
    sample = offered[::parts]
    strange = misfits(kind, sample, enrolled)
    known = np.concatenate([enrolled, sample[~strange]])
    if strange.any() and (kind.quality(known) < CLEAR).all():
        return kind.quality(offered) >= CLEAR
    return np.concatenate([misfits(kind, part, known) for part in np.array_split(offered, parts)])


def _linked(alike: NDArray[np.bool_], reached: NDArray[np.bool_]) -> NDArray[np.bool_]:
    latest = reached
    while latest.any():
        latest = alike[latest].any(axis=0) & ~reached
        reached = reached | latest
    return reached
