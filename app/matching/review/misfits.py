"""Which of one person's pictures show someone else."""

from math import exp

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats
from ...features.kinds import CLEAR, Kind

MOST_COMPARED = 1_000  # of one person's pictures, with each other


def misfits(kind: Kind, offered: Floats, enrolled: Floats) -> NDArray[np.bool_]:
    """Which of the pictures offered for one person show someone else. A poor picture is no evidence either way.

    The person is whoever the enrolled pictures show or, without any, whoever most of the offered ones do.
    """
    if len(offered) > MOST_COMPARED:
        return _misfits_among_many(kind, offered, enrolled)
    clear, known = kind.clarity(offered) >= CLEAR, enrolled[kind.clarity(enrolled) >= CLEAR]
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


def clear_misfits(kind: Kind, offered: Floats, enrolled: Floats, strange: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which of the `strange` pictures lie too far off to be a hard picture of the person.

    That goes by the mean distance, which unlike the least does not shrink as a person gains pictures.
    """
    if not (kind.prior.decisive and strange.any()):
        return np.zeros(len(offered), bool)
    person = np.concatenate([enrolled, offered[~strange]])
    person = person[kind.clarity(person) >= CLEAR][:MOST_COMPARED]
    distances = kind.distances(offered[strange], person if len(person) else offered[strange][:MOST_COMPARED])
    # Where the pictures agree on nobody, each is measured against those of the other faces.
    counted = np.ones_like(distances, bool) if len(person) else distances > kind.prior.radius
    # One tail length past `apart` lie over 9 in 10 of other people's clear pictures, even from one studio.
    limit = kind.prior.apart * exp(kind.prior.tail)
    clear = strange.copy()
    clear[strange] = distances.sum(axis=1, where=counted) > limit * counted.sum(axis=1)
    return clear


def _misfits_among_many(kind: Kind, offered: Floats, enrolled: Floats) -> NDArray[np.bool_]:
    """A sample says who the person is, which keeps the work linear."""
    parts = -(-len(offered) // MOST_COMPARED)
    sample = offered[::parts]
    strange = misfits(kind, sample, enrolled)
    known = np.concatenate([enrolled, sample[~strange]])
    if strange.any() and (kind.clarity(known) < CLEAR).all():
        return kind.clarity(offered) >= CLEAR
    return np.concatenate([misfits(kind, part, known) for part in np.array_split(offered, parts)])


def _linked(alike: NDArray[np.bool_], reached: NDArray[np.bool_]) -> NDArray[np.bool_]:
    latest = reached
    while latest.any():
        latest = alike[latest].any(axis=0) & ~reached
        reached = reached | latest
    return reached
