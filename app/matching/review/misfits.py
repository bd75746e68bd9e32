"""Which of one person's pictures show someone else."""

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
