"""Which of the images offered to a gallery join it."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from enum import Enum, auto
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..descriptors.kinds import CLEAR, Kind
from ..imaging.faces import Portrait
from .probes import Probe
from .samples import Vectors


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
    offers: Sequence[tuple[Hashable, Entry]],
    owners: Mapping[str, Hashable],
    kind: Kind,
    enrolled: Mapping[Hashable, Floats],
    *,
    force: bool = False,
) -> list[Verdict]:
    """Each offer is a person and an image. An image is taken once, for the first to bring it who has that face.

    `owners` has the person of each digest among them that is enrolled, and `enrolled` those people's vectors.
    """
    fresh: dict[Hashable, dict[str, Floats]] = defaultdict(dict)
    for person, entry in offers:
        if entry.portrait.digest not in owners:
            fresh[person][entry.portrait.digest] = entry.vectors[kind.channel]
    strange = set()
    for person, pictures in fresh.items():
        vectors = np.array(list(pictures.values()))
        marks = misfits(kind, vectors, enrolled.get(person, vectors[:0]))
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


def _linked(alike: NDArray[np.bool_], reached: NDArray[np.bool_]) -> NDArray[np.bool_]:
    latest = reached
    while latest.any():
        latest = alike[latest].any(axis=0) & ~reached
        reached = reached | latest
    return reached
