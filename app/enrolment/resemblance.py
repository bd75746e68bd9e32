"""Whose face an offered image shows, going by the descriptors alone.

No model is asked, so the library warns as the server does without a fit for each enrolment.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..features.kinds import Kind
from ..features.priors import SEVERAL
from ..matching.review.misfits import clear_misfits, misfits
from ..matching.samples import number_people
from .offers import Offer

_ROWS_AT_A_TIME = 256


class Misfit(Enum):
    POSSIBLE = auto()
    CLEAR = auto()


class Neighbour(NamedTuple):
    person: str
    distance: float


def misfits_among(
    offers: Sequence[Offer], enrolled: Callable[[str], Sequence[Floats]], kind: Kind
) -> dict[tuple[str, str], Misfit]:
    """By person and digest, the images that are unlike that person's others."""
    by_person: dict[str, dict[str, Floats]] = defaultdict(dict)
    for offer in offers:
        by_person[offer.person][offer.sample.digest] = offer.vectors[kind.channel]
    found = {}
    for person, pictures in by_person.items():
        offered = np.array(list(pictures.values()))
        known = np.array(enrolled(person), offered.dtype).reshape(-1, offered.shape[1])
        strange = misfits(kind, offered, known)
        for digest, possible, clear in zip(
            pictures, strange, clear_misfits(kind, offered, known, strange), strict=True
        ):
            if possible:
                found[person, digest] = Misfit.CLEAR if clear else Misfit.POSSIBLE
    return found


def hard_to_recognise(offers: Sequence[Offer], enrolled: Callable[[str], Sequence[Floats]], kind: Kind) -> list[Offer]:
    """The last offer of each person who will have only a few pictures, all of them indistinct."""
    by_person: dict[str, list[Offer]] = defaultdict(list)
    for offer in offers if kind.cohorts else ():
        by_person[offer.person].append(offer)
    found = []
    for person, own in by_person.items():
        pictures = np.array([*enrolled(person), *(offer.vectors[kind.channel] for offer in own)])
        if len(pictures) < SEVERAL and kind.indistinct(pictures).all():
            found.append(own[-1])
    return found


def nearest_others(offers: Sequence[Offer], enrolled: Sequence[tuple[str, Floats]], kind: Kind) -> Iterator[Neighbour]:
    """For each offer, the nearest image of anyone else, enrolled or offered. Without one, the distance is infinite."""
    people = [offer.person for offer in offers] + [person for person, _ in enrolled]
    vectors = np.array([offer.vectors[kind.channel] for offer in offers] + [vector for _, vector in enrolled])
    labels = number_people(people)
    for start in range(0, len(offers), _ROWS_AT_A_TIME):
        rows = slice(start, min(start + _ROWS_AT_A_TIME, len(offers)))
        distances = np.where(labels[rows, None] == labels, np.inf, kind.distances(vectors[rows], vectors))
        yield from (Neighbour(people[row.argmin()], row.min()) for row in distances)
