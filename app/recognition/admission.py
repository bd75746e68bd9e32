"""Which of the images offered to a gallery join it."""

from collections.abc import Hashable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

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
    REPEAT = auto()  # this person has it already
    TAKEN = auto()  # someone else has it


def admit(offers: Sequence[tuple[Hashable, Entry]], owners: Mapping[str, Hashable]) -> list[Verdict]:
    """Each offer is a person and an image. `owners` has the person of each digest among them that is enrolled.

    An image is taken once, for whoever brings it first.
    """
    owners, verdicts = dict(owners), []
    for person, entry in offers:
        if entry.portrait.digest in owners:
            verdicts.append(Verdict.REPEAT if owners[entry.portrait.digest] == person else Verdict.TAKEN)
        else:
            owners[entry.portrait.digest] = person
            verdicts.append(Verdict.NEW)
    return verdicts
